"""Ingest: an OTF2 archive becomes a store. Tasks survey runs of locations, then read them, then match messages."""

import json
import shutil
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from dask.delayed import Delayed

from traceprism.errors import InputError
from traceprism.otf2 import originals, records, regions
from traceprism.otf2.archive import Archive
from traceprism.otf2.clocks import align
from traceprism.otf2.definitions import Definitions, read_definitions
from traceprism.otf2.interpreter import REQUEST, Clock
from traceprism.otf2.locations import BUFFER_BYTES, MIN_WINDOW, file_sizes
from traceprism.otf2.matching import match
from traceprism.otf2.shards import Plan, Shard, request_slots, write_shard
from traceprism.otf2.survey import Survey, join_surveys, survey
from traceprism.paraver import extrae
from traceprism.paraver.originals import FLOAT_DECIMALS, keep_paraver_parts
from traceprism.paraver.pcf import event_type_block
from traceprism.runtime.graph import compute, map_tasks, reduce_tree, task, worker_threads
from traceprism.runtime.workspace import write_json
from traceprism.store import manifest
from traceprism.store.model import EventType, StateType
from traceprism.store.store import LABELS, MESSAGES, PAIRS, STATES, THREADS
from traceprism.store.tables import Part, TableWriter

MIN_SHARD, MAX_SHARD = 8 << 20, 4 << 30  # bytes of events, unless one location has more
MAX_SHARD_LOCATIONS = 4096
_SCRATCH = "shards"
_MESSAGE_FAULTS = ("unmatched_sends", "unmatched_receives", "receives_never_completed", "messages_received_before_sent")


def write_store(archive: Archive, root: Path, shard_size: int | None = None, *, salvage: bool = False) -> None:
    """Fill the folder `root`. Shards that an interrupted run finished there are kept."""
    definitions, scratch = read_definitions(archive.definitions, archive.definition_chunk), root / _SCRATCH
    scratch.mkdir(exist_ok=True)
    sizes = file_sizes(archive, definitions.threads["location"])
    size, shared = shard_size or _shard_size(int(sizes.sum()), scratch), _shared(definitions)
    batches = [(first, sizes[first:end]) for first, end in _batches(sizes, sizes.clip(0, MIN_WINDOW), size)]
    surveys = reduce_tree(join_surveys, map_tasks(survey, batches, shared, archive=archive), fan_in=32)
    planning = task(_plan, surveys, shared, archive=archive, size=size, salvage=salvage)
    plan, batches, facts = compute("survey", planning)

    jobs = [(index, *batch) for index, batch in enumerate(batches)]
    places = {"archive": archive, "root": root, "scratch": scratch}
    shards = compute("ingest", map_tasks(write_shard, jobs, _shared(definitions), _shared(plan), **places))
    sources: dict[int, list[int]] = {}
    for index, shard in enumerate(shards):
        for matcher in shard.matchers:
            sources.setdefault(matcher, []).append(index)
    matched = compute("messages", map_tasks(match, sorted(sources.items()), folder=scratch, root=root))
    _finish(archive, definitions, plan, facts | {"bytes": int(sizes.clip(min=0).sum())}, shards, matched, root)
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


def _batches(sizes: np.ndarray, memory: np.ndarray, size: int) -> list[tuple[int, int]]:
    """Runs of threads, each of about `size` bytes at most and within a task's memory."""
    share = np.maximum(np.maximum(sizes / size, memory / BUFFER_BYTES), 1 / MAX_SHARD_LOCATIONS).clip(max=1)
    edges = [0, *(np.flatnonzero(np.diff((np.cumsum(share) - share / 2) // 1)) + 1).tolist(), len(sizes)]
    return list(zip(edges, edges[1:], strict=False))  # noqa: RUF007


def _plan(
    found: Survey, definitions: Definitions, *, archive: Archive, size: int, salvage: bool
) -> tuple[Plan, list[tuple[int, int]], dict[str, Any]]:
    """How to read the archive, in which runs of threads, and the facts to keep of it."""
    own, rank, damage = found.findings, definitions.threads["rank"], dict(found.damage)
    for thread in found.undefined * found.has_local_definitions:  # its times and ids could be anything
        damage[thread] = f"{archive.location_file(int(definitions.threads['location'][thread]), '.def')}: is missing"
        own["events"][thread] = 0
    problem = damage and damage[min(damage)] + f" (and {len(damage) - 1} more locations)" * (len(damage) > 1)
    if problem and not (salvage and own["events"].any()):
        raise InputError(problem + "; --salvage analyses what can be read" * bool(own["events"].any()))

    origin = int(own["first"][own["events"] > 0].min()) if own["events"].any() else definitions.global_offset
    ns_per_tick = 1e9 / definitions.ticks_per_second
    origin_ns = max(round((origin - definitions.global_offset) * 10**9 // definitions.ticks_per_second), -(2**61))
    first_threads = np.unique(rank, return_index=True)[1]
    offset, drift = np.zeros(definitions.lookup.ranks, np.int64), np.zeros(definitions.lookup.ranks)
    offset[rank[first_threads]], drift[rank[first_threads]] = align(
        found.collectives[first_threads], ns_per_tick, origin
    )
    threads = {"events": own["events"], "offset_ns": offset[rank], "drift": drift[rank]}
    for name in ("first", "last"):
        elapsed = np.where(own["events"], own[name] - origin, 0) * ns_per_tick * (1 + drift[rank])
        threads[f"{name}_ns"] = origin_ns + offset[rank] + np.rint(elapsed.clip(-3e18, 3e18)).astype(np.int64)
    horizon, kept = _salvage(threads, definitions.threads["type"] == records.CPU_THREAD, list(damage))
    threads |= {
        "size": np.where(kept, own["size"], 0),
        "request_slots": request_slots(own["most_open"] * (own["receives"] > 0)),
    }

    batches = _batches(
        threads["size"], threads["size"].clip(0, MIN_WINDOW) + REQUEST.itemsize * threads["request_slots"], size
    )
    matcher = np.searchsorted([end for _, end in batches], np.searchsorted(rank, np.arange(len(offset))), side="right")
    receives_any = np.bincount(rank, own["receives"], len(offset)) > 0
    counts = {
        records.EVENT_NAMES.get(kind, f"record {kind}"): int(found.counts[kind])
        for kind in found.counts.nonzero()[0].tolist()
    }
    read = {records.EVENT_NAMES[kind] for kind in records.EVENT_FIELDS}
    facts = {"creator": archive.creator, "ticks_per_second": definitions.ticks_per_second}
    facts |= {"global_offset": definitions.global_offset, "origin_ns": origin_ns, "records": counts}
    facts["left_out"] = {name: count for name, count in counts.items() if name not in read}
    facts["salvaged"] = (
        (problem + (f"; the run is read up to {horizon:,} ns" * (horizon < 2**63 - 1))) if problem else None
    )
    return Plan(Clock(origin, origin_ns, ns_per_tick, horizon), threads, receives_any, matcher), batches, facts


def _salvage(threads: dict[str, np.ndarray], on_cpu: np.ndarray, damaged: list[int]) -> tuple[int, np.ndarray]:
    """Until when to read, and which threads. A thread that stops early would pass for an idle one.

    So either the whole run ends where a thread is damaged, or that thread is left out: whichever keeps more.
    """
    kept, last = threads["events"] > 0, threads["last_ns"]
    broken = kept & on_cpu & np.isin(np.arange(len(kept)), damaged)
    if not broken.any():
        return 2**63 - 1, kept
    whole, ends = kept & on_cpu & ~broken, np.sort(last[broken])
    begin = float(threads["first_ns"][kept].min())
    worth = (ends - begin) * (whole.sum() + len(ends) - np.searchsorted(ends, ends))
    if whole.any() and (last[whole].max() - begin) * whole.sum() > worth.max():
        return 2**63 - 1, kept & ~broken
    horizon = int(ends[worth.argmax()])
    return max(horizon, 0), kept & ~(broken & (last < horizon))


def _finish(
    archive: Archive, definitions: Definitions, plan: Plan, facts: dict, shards: list[Shard], matched: list, root: Path
) -> None:
    parts = {name: [Part(*part) for shard in shards for part in shard.parts[name]] for name in shards[0].parts}
    parts[MESSAGES.name] = [part for own, _ in matched for part in own]
    counts, faults = Counter[int](), Counter[str](tasks_without_threads=definitions.idle_processes)
    for shard in shards:
        counts.update(dict(shard.event_types))
    for own in (*(shard.faults for shard in shards), *(totals for _, totals in matched)):
        faults.update(own)
    known = regions.EVENT_TYPES | {event.type: event for event in definitions.metric_types}
    event_types = [replace(known[event_type], count=count) for event_type, count in sorted(counts.items())]
    labels = {event.type: _value_labels(definitions, event) for event in event_types}
    rows = [(event_type, value, text.encode()) for event_type, own in labels.items() for value, text in own.items()]
    tables = {
        THREADS.name: definitions.threads | {"application": 0 * definitions.threads["rank"]},
        LABELS.name: {
            name: np.array([row[at] for row in rows], own) for at, (name, own) in enumerate(LABELS.columns.items())
        },
        originals.LOCATIONS.name: definitions.threads | plan.threads,
    }
    for layout in (THREADS, LABELS, originals.LOCATIONS):
        writer = TableWriter(root, layout, "000000")
        writer.write(tables[layout.name])
        parts[layout.name] = writer.close()

    named = {"states": STATES, "events": PAIRS, "messages": MESSAGES}
    contents = manifest.Manifest(
        format="otf2",
        name=archive.path.name,
        text_bytes=facts["bytes"] + archive.definitions.stat().st_size,
        ranks=definitions.lookup.ranks,
        threads=len(definitions.threads["rank"]),
        begin_ns=min((part.begin for part in parts[STATES.name]), default=None),
        end_ns=max((part.end for part in parts[STATES.name]), default=None),
        records={name: sum(part.rows for part in parts[layout.name]) for name, layout in named.items()}
        | {"other": sum(facts["left_out"].values()), "otf2": sum(facts["records"].values())},
        message_bytes=faults.pop("message_bytes", 0),
        faults=dict.fromkeys(_MESSAGE_FAULTS, 0) | faults,
        event_types=event_types,
        state_types=[
            StateType(state, extrae.STATE_NAMES[state], regions.STANDING_IN.get(state, 0))
            for state in sorted({state for shard in shards for state in shard.states})
        ],
        parts=parts,
        salvaged=facts["salvaged"],
    )
    originals.keep_originals(archive, root, facts)
    header = originals.paraver_header(definitions, contents.end_ns or 0, contents.salvaged)
    keep_paraver_parts(root, header, {".pcf": _pcf(event_types, labels), ".row": originals.paraver_row(definitions)})
    write_json(root / manifest.FILE, contents.to_json())


def _value_labels(definitions: Definitions, event: EventType) -> dict[int, str]:
    if event.type == regions.KERNEL:
        return {own.value: own.region.name for own in definitions.callees if not regions.is_mpi(own.type)}
    if event.type == regions.CALLER:
        functions = (own for own in definitions.callees if own.type == extrae.USER_FUNCTION)
        return {own.value: own.region.described for own in functions}
    return {own.value: own.region.name for own in definitions.callees if own.type == event.type}


def _pcf(event_types: list[EventType], labels: dict[int, dict[int, str]]) -> bytes:
    blocks = ["STATES\n", *(f"{state}    {name}\n" for state, name in extrae.STATE_NAMES.items())]
    for event in event_types:
        label = f"{event.label} [{event.unit}]" if event.unit else event.label
        block = event_type_block(event.type, label, labels[event.type] and {0: "End", **labels[event.type]})
        blocks.append(f"{block[:-1]}PRECISION {FLOAT_DECIMALS}\n\n" if event.floating else block)
    return "".join(blocks).encode()
