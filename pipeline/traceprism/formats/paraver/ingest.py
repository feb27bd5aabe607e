"""Ingest: a .prv file becomes a store, in parallel shards."""

import json
import shutil
import threading
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import count, islice
from pathlib import Path

import numpy as np

from traceprism.formats.paraver import extrae
from traceprism.formats.paraver.damage import settle_ending
from traceprism.formats.paraver.header import Header
from traceprism.formats.paraver.originals import keep_originals
from traceprism.formats.paraver.pcf import Labels, parse_pcf
from traceprism.formats.paraver.shard import RECEIPTS, Shards, combine, ingest_shard, require_few
from traceprism.formats.paraver.source import Source, skip_line
from traceprism.model.vocabulary import EventType
from traceprism.runtime.graph import compute, map_tasks, reduce_tree, task, thread_count, worker_threads
from traceprism.store import manifest
from traceprism.store.store import LABELS, MESSAGES, OTHER, PAIRS, RECORD_LAYOUTS, STATES, THREADS
from traceprism.store.tables import TableWriter
from traceprism.support.arrays import Columns
from traceprism.support.atomic import write_json
from traceprism.support.compression import Damage, damage_of

BLOCK_SIZE = 16 << 20  # text parsed at once; it becomes one row group per table
STREAM_SHARD_SIZE = 32 << 20  # held in memory while it is parsed
MAX_STREAM_PARSERS = 8  # one stream cannot feed more
MAX_SHARDS, MAX_SHARD_SIZE = 4096, 4 << 30  # the size wins
_COUNTED = ("backward_states", "records_out_of_order", "messages_received_before_sent", "bad_lines")


def write_store(source: Source, root: Path, shard_size: int | None = None, *, salvage: bool = False) -> None:
    """Fill the folder `root`. Shards that an interrupted run finished there are kept.

    With `salvage`, a damaged file gives its readable part and not an InputError, and the manifest says so.
    """
    source, header, stream_damage = replace(source, forgiving=salvage), source.header(), None
    (root / RECEIPTS).mkdir(exist_ok=True)
    if source.codec:
        size = min(shard_size or STREAM_SHARD_SIZE, STREAM_SHARD_SIZE)
        graph = task(_ingest_compressed, source=source, root=root, size=size, parsers=thread_count())
        shards, stream_damage = compute("ingest", graph)
    else:
        size = shard_size or _shard_size(source, root)
        starts = range(header.size, max(source.size, header.size + 1), size)
        ranges = [(index, start, start + size) for index, start in enumerate(starts)]
        parts = map_tasks(_ingest_range, ranges, task(_read_header, source=source), source=source, root=root)
        shards = compute("ingest", reduce_tree(combine, parts, fan_in=32))
    shards, damage = settle_ending(source, header, root, combine([shards]), stream_damage)
    require_few(source, len(shards.event_types), len(shards.states))
    _finish(source, header.marked_partial(damage) if damage else header, root, shards)


def _shard_size(source: Source, root: Path) -> int:
    """A few shards for every thread, but not so many that files and tasks pile up. A resumed run keeps its size."""
    if not (chosen := root / RECEIPTS / "size.json").exists():
        shards = min(max(4 * worker_threads(), 16), MAX_SHARDS)
        write_json(chosen, min(max(source.size // shards, BLOCK_SIZE // 4), MAX_SHARD_SIZE))
    return json.loads(chosen.read_text())


def _read_header(*, source: Source) -> Header:
    return replace(source.header(), lines=())  # every worker gets a copy, and communicators can be large


def _ingest_range(shard: tuple[int, int, int], header: Header, *, source: Source, root: Path) -> Shards:
    """A shard owns the lines that start in its byte range."""
    index, begin, end = shard
    with source.open() as stream:
        stream.seek(begin - 1)
        first = begin - 1 + skip_line(stream, end - begin + 1)[0]
        return ingest_shard(f"{index:06}", source.blocks(stream, first, end, BLOCK_SIZE), source, header, root)


def _ingest_compressed(*, source: Source, root: Path, size: int, parsers: int) -> tuple[Shards, Damage | None]:
    shards, damage = _ingest_stream(source, root, size, parsers)
    if damage and damage.garbled and shards.first_bad:
        # A decoder that has lost its way splices earlier text into lines, and many of those look like records.
        for name in (RECEIPTS, *(layout.name for layout in RECORD_LAYOUTS)):
            shutil.rmtree(root / name, ignore_errors=True)
        (root / RECEIPTS).mkdir()
        shards = _ingest_stream(source, root, size, parsers, shards.first_bad[0])[0]
    return shards, damage


def _ingest_stream(
    source: Source, root: Path, size: int, parsers: int, end: int | None = None
) -> tuple[Shards, Damage | None]:
    """Parsers take turns to decompress their next shard."""
    done: dict[int, Shards] = {}
    header, block_size = _read_header(source=source), min(size, BLOCK_SIZE)
    turn, stop, indexes = threading.Lock(), threading.Event(), count()

    def parse_shards() -> None:
        try:
            while True:
                with turn:
                    if stop.is_set():
                        return
                    stop.set()  # stays set if reading fails
                    index, shard = next(indexes), list(islice(blocks, size // block_size))
                    if index and not shard:
                        return
                    stop.clear()
                done[index] = ingest_shard(f"{index:06}", shard, source, header, root)
        finally:
            with turn:
                stop.set()

    with source.open() as stream, ThreadPoolExecutor(parsers := min(parsers, MAX_STREAM_PARSERS)) as pool:
        stream.read(header.size)
        blocks = source.blocks(stream, header.size, end, block_size)
        for parser in [pool.submit(parse_shards) for _ in range(parsers)]:
            parser.result()
        return combine([done[index] for index in sorted(done)]), damage_of(stream)


def _finish(source: Source, header: Header, root: Path, shards: Shards) -> None:
    labels = parse_pcf(keep_originals(source, header, root).get(".pcf", b""))
    event_types, states = extrae.describe_events(dict(shards.event_types), labels), shards.files(STATES)
    threads = header.threads()
    for layout, columns in ((THREADS, threads), (LABELS, _label_rows(labels, event_types))):
        writer = TableWriter(root, layout, "000000")
        writer.write(columns)
        shards.parts[layout.name] = writer.close()

    named = {"states": STATES, "events": PAIRS, "messages": MESSAGES, "other": OTHER}
    contents = manifest.Manifest(
        format="prv",
        name=source.path.name,
        text_bytes=shards.end,
        ranks=header.ranks,
        threads=len(threads["rank"]),
        begin_ns=min((part.begin for part in states), default=None),
        end_ns=max((part.end for part in states), default=None),
        records={name: sum(part.rows for part in shards.files(layout)) for name, layout in named.items()},
        message_bytes=shards.totals["message_bytes"],
        faults=_faults(header, shards, labels),
        event_types=event_types,
        state_types=extrae.describe_states(shards.states, event_types, labels),
        parts=shards.parts,
        salvaged=header.salvaged,
    )
    write_json(root / manifest.FILE, contents.to_json(), readable=True)
    shutil.rmtree(root / RECEIPTS)


def _faults(header: Header, shards: Shards, labels: Labels) -> dict[str, int]:
    """A tracer writes no record of a message that it could not match, so those show as sends with none."""
    sending = extrae.send_calls(labels)
    sends = sum(calls for value, calls in enumerate(shards.p2p_calls) if value in sending)
    return {name: shards.totals[name] for name in _COUNTED} | {
        "sends_without_message": max(0, sends - sum(part.rows for part in shards.files(MESSAGES))),
        "tasks_without_threads": int(np.count_nonzero(np.diff(header.first_thread) == 0)),
    }


def _label_rows(labels: Labels, events: Iterable[EventType]) -> Columns:
    named = {event.type: extrae.value_labels(event, labels) for event in events}
    rows = [(key, value, text.encode()) for key, own in named.items() for value, text in own.items()]
    return {name: np.array([row[at] for row in rows], dtype) for at, (name, dtype) in enumerate(LABELS.columns.items())}
