"""Ingest: an OTF2 archive becomes a store. Tasks survey runs of locations, then read them, then match messages."""

import json
import shutil
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from dask.delayed import Delayed

from traceprism.formats import numbering
from traceprism.formats.otf2 import originals, regions
from traceprism.formats.otf2.archive import Archive
from traceprism.formats.otf2.definitions import Definitions, read_definitions
from traceprism.formats.otf2.locations import file_sizes
from traceprism.formats.otf2.matching import match
from traceprism.formats.otf2.planning import Plan, batches, make_plan
from traceprism.formats.otf2.shards import Shard, write_shard
from traceprism.formats.otf2.survey import join_surveys, survey
from traceprism.formats.otf2.teams import TEAMS, link_teams
from traceprism.model.contexts import Frame
from traceprism.model.vocabulary import EventType, StateType
from traceprism.runtime.graph import compute, map_tasks, reduce_tree, task, worker_threads
from traceprism.store import manifest
from traceprism.store.store import LABELS, LINKS, MESSAGES, PAIRS, STATES, THREADS
from traceprism.store.tables import Part, Table, TableWriter
from traceprism.support.atomic import write_json

MIN_SHARD, MAX_SHARD = 8 << 20, 4 << 30  # bytes of events, unless one location has more
_SCRATCH = "shards"
_MESSAGE_FAULTS = ("unmatched_sends", "unmatched_receives", "receives_never_completed", "messages_received_before_sent")


def write_store(archive: Archive, root: Path, shard_size: int | None = None, *, salvage: bool = False) -> None:
    """Fill the folder `root`. Shards that an interrupted run finished there are kept."""
    definitions, scratch = read_definitions(archive.definitions, archive.definition_chunk), root / _SCRATCH
    scratch.mkdir(exist_ok=True)
    sizes = file_sizes(archive, definitions.threads["location"])
    size, shared = shard_size or _shard_size(int(sizes.sum()), scratch), _shared(definitions)
    surveyed = [(first, sizes[first:end]) for first, end in batches(sizes, size)]
    found = reduce_tree(join_surveys, map_tasks(survey, surveyed, shared, archive=archive), fan_in=32)
    plan = compute("survey", task(make_plan, found, shared, archive=archive, size=size, salvage=salvage))

    places = {"archive": archive, "root": root, "scratch": scratch}
    shards = compute("ingest", map_tasks(write_shard, range(len(plan.batches)), shared, _shared(plan), **places))
    sources: dict[int, list[int]] = {}
    for index, shard in enumerate(shards):
        for matcher in shard.matchers:
            sources.setdefault(matcher, []).append(index)
    matched = compute("messages", map_tasks(match, sorted(sources.items()), folder=scratch, root=root))
    total = int(sizes.clip(min=0).sum()) + archive.definitions.stat().st_size
    contents = _contents(archive, total, definitions, plan, shards, matched)
    contents.parts[LINKS.name] += link_teams(Table(scratch, TEAMS, tuple(contents.parts.pop(TEAMS.name))), root)
    _finish(archive, definitions, plan, contents, root)
    shutil.rmtree(scratch)


def _shared(value: Any) -> Delayed:
    """It travels to each worker once, not with each task."""
    return task(_given, value=value)


def _given(*, value: Any) -> Any:
    return value


def _shard_size(total: int, scratch: Path) -> int:
    """A resumed run keeps its size."""
    if not (chosen := scratch / "size.json").exists():
        write_json(chosen, min(max(total // (4 * worker_threads()), MIN_SHARD), MAX_SHARD))
    return json.loads(chosen.read_text())


def _contents(
    archive: Archive, size: int, definitions: Definitions, plan: Plan, shards: list[Shard], matched: list
) -> manifest.Manifest:
    parts = {name: [Part(*part) for shard in shards for part in shard.parts[name]] for name in shards[0].parts}
    parts[MESSAGES.name] = [part for written, _ in matched for part in written]
    counts, faults = Counter[int](), Counter[str](tasks_without_threads=definitions.idle_processes)
    for shard in shards:
        counts.update(dict(shard.event_types))
    for found in (*(shard.faults for shard in shards), *(totals for _, totals in matched)):
        faults.update(found)
    known = regions.EVENT_TYPES | {event.type: event for event in definitions.metric_types}
    named, states = {"states": STATES, "events": PAIRS, "messages": MESSAGES}, {n for s in shards for n in s.states}
    return manifest.Manifest(
        format="otf2",
        name=archive.path.name,
        text_bytes=size,
        ranks=definitions.lookup.ranks,
        threads=len(definitions.threads["rank"]),
        begin_ns=min((part.begin for part in parts[STATES.name]), default=None),
        end_ns=max((part.end for part in parts[STATES.name]), default=None),
        records={name: sum(part.rows for part in parts[layout.name]) for name, layout in named.items()}
        | {"other": sum(plan.facts()["left_out"].values()), "otf2": sum(plan.records.values())},
        message_bytes=faults.pop("message_bytes", 0),
        faults=dict.fromkeys(_MESSAGE_FAULTS, 0) | faults,
        event_types=[replace(known[event_type], count=count) for event_type, count in sorted(counts.items())],
        state_types=[StateType(n, numbering.STATE_NAMES[n], regions.STANDING_IN.get(n, 0)) for n in sorted(states)],
        parts=parts,
        salvaged=plan.salvaged,
    )


def _finish(archive: Archive, definitions: Definitions, plan: Plan, contents: manifest.Manifest, root: Path) -> None:
    labels = {event.type: _value_labels(definitions, event) for event in contents.event_types}
    rows = [(event_type, value, text.encode()) for event_type, texts in labels.items() for value, text in texts.items()]
    columns = definitions.threads | plan.threads | {"application": 0 * definitions.threads["rank"]}
    label_columns = dict(zip(LABELS.columns, np.array(rows, object).reshape(-1, 3).T, strict=True))
    label_columns = {name: column.astype(LABELS.columns[name]) for name, column in label_columns.items()}
    for layout, table in ((THREADS, columns), (originals.LOCATIONS, columns), (LABELS, label_columns)):
        writer = TableWriter(root, layout, "000000")
        writer.write(table)
        contents.parts[layout.name] = writer.close()
    clock = {"ticks_per_second": definitions.ticks_per_second, "global_offset": definitions.global_offset}
    originals.keep_originals(archive, root, {"creator": archive.creator, **clock, **plan.facts()})
    write_json(root / manifest.FILE, contents.to_json(), readable=True)


def _value_labels(definitions: Definitions, event: EventType) -> dict[int, str]:
    callees = definitions.callees
    if event.type == numbering.KERNEL:
        return {callee.value: callee.region.name for callee in callees if not regions.is_mpi(callee.type)}
    if event.type == regions.CALLER:
        functions = {c.value: c.region.described for c in callees if c.type == numbering.USER_FUNCTION}
        return functions | dict(enumerate(map(_line_label, definitions.lines), regions.FIRST_LINE))
    if event.type in (numbering.SAMPLE, regions.CALLING_CONTEXT):
        places = enumerate(definitions.contexts["region"].tolist(), 1)
        return {value: definitions.regions[region].name for value, region in places if region >= 0}
    return {callee.value: callee.region.name for callee in callees if callee.type == event.type}


def _line_label(line: Frame) -> str:
    """As Extrae writes it."""
    return f"{line.line} ({(line.file or '').rpartition('/')[2]})" if line.line else line.file or ""
