"""Ingest: a .prv file becomes a store, in parallel shards."""

import json
import shutil
import threading
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from itertools import count, islice
from pathlib import Path

import numpy as np

from traceprism.arrays import Columns, exact_sum
from traceprism.errors import InputError
from traceprism.paraver import extrae
from traceprism.paraver.header import Header
from traceprism.paraver.originals import keep_originals
from traceprism.paraver.parser import MAX_DISTINCT, BadRecordError, Census, Parser
from traceprism.paraver.pcf import Labels, parse_pcf
from traceprism.paraver.source import MAX_RECORD_LINE, Block, Source
from traceprism.runtime.graph import compute, map_tasks, reduce_tree, task, thread_count, worker_threads
from traceprism.runtime.workspace import write_json
from traceprism.store import manifest
from traceprism.store.store import EVENTS, LABELS, MESSAGES, OTHER, PAIRS, STATES, THREADS, RecordWriter
from traceprism.store.tables import Layout, Part, TableWriter

BLOCK_SIZE = 8 << 20  # text parsed at once; it becomes one row group per table
GZIP_SHARD_SIZE = 32 << 20  # held in memory while it is parsed
MAX_GZIP_PARSERS = 8  # one stream cannot feed more
MAX_SHARDS, MAX_SHARD_SIZE = 4096, 4 << 30  # the size wins
_DONE = "shards"


@dataclass
class _Shards:
    """What some consecutive shards hold."""

    parts: dict[str, list]
    event_types: list[tuple[int, int]]
    states: list[int]
    message_bytes: int
    backward_states: int
    applications_ended: int
    end: int  # offset in the text
    unterminated: bool


def write_store(source: Source, root: Path, shard_size: int | None = None, *, salvage: bool = False) -> None:
    """Fill the folder `root`. Shards that an interrupted run finished there are kept."""
    header = source.header()
    (root / _DONE).mkdir(exist_ok=True)
    if source.compressed:
        size = min(shard_size or GZIP_SHARD_SIZE, GZIP_SHARD_SIZE)
        graph = task(_ingest_stream, source=source, header=header, root=root, size=size, parsers=thread_count())
    else:
        size = shard_size or _shard_size(source, root)
        starts = range(header.size, max(source.size, header.size + 1), size)
        ranges = [(index, start, start + size) for index, start in enumerate(starts)]
        shared = task(_read_header, source=source)
        graph = reduce_tree(_combine, map_tasks(_ingest_range, ranges, shared, source=source, root=root), fan_in=32)
    shards = compute("ingest", graph)
    _require_whole(source, header, shards)
    _finish(source, header, root, shards)


def _shard_size(source: Source, root: Path) -> int:
    """A few shards for every thread, but not so many that files and tasks pile up. A resumed run keeps its size."""
    if not (chosen := root / _DONE / "size.json").exists():
        shards = min(max(4 * worker_threads(), 32), MAX_SHARDS)
        write_json(chosen, min(max(source.size // shards, BLOCK_SIZE // 2), MAX_SHARD_SIZE))
    return json.loads(chosen.read_text())


def _read_header(*, source: Source) -> Header:
    return source.header()


def _ingest_range(shard: tuple[int, int, int], header: Header, *, source: Source, root: Path) -> _Shards:
    """A shard owns the lines that start in its byte range."""
    index, begin, end = shard
    with source.open() as stream:
        stream.seek(begin - 1)
        if len(skipped := stream.readline(MAX_RECORD_LINE + 1)) > MAX_RECORD_LINE:
            raise source.too_long(begin)
        blocks = source.blocks(stream, begin - 1 + len(skipped), end, BLOCK_SIZE)
        return _ingest_shard(index, blocks, source, header, root)


def _ingest_stream(*, source: Source, header: Header, root: Path, size: int, parsers: int) -> _Shards:
    """Parsers take turns to decompress their next shard."""
    done: dict[int, _Shards] = {}
    turn, stop, indexes, block_size = threading.Lock(), threading.Event(), count(), min(size, BLOCK_SIZE)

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
                done[index] = _ingest_shard(index, shard, source, header, root)
        finally:
            with turn:
                stop.set()

    with source.open() as stream, ThreadPoolExecutor(parsers := min(parsers, MAX_GZIP_PARSERS)) as pool:
        stream.read(header.size)
        blocks = source.blocks(stream, header.size, None, block_size)
        for parser in [pool.submit(parse_shards) for _ in range(parsers)]:
            parser.result()
    return _combine([done[index] for index in sorted(done)])


def _ingest_shard(index: int, blocks: Iterable[Block], source: Source, header: Header, root: Path) -> _Shards:
    receipt = root / _DONE / f"{index:06}.json"
    if receipt.exists():
        return _Shards(**json.loads(receipt.read_text()))
    parser, writer, event_types, states = Parser(header), RecordWriter(root, f"{index:06}"), Census(), Census()
    shard = _Shards({}, [], [], 0, 0, 0, header.size, False)
    try:
        for block in blocks:
            tables = _parse(parser, block, source)
            pairs, intervals = tables[PAIRS.name], tables[STATES.name]
            if not (event_types.add(pairs["type"]) and states.add(intervals["state"])):
                raise InputError(f"{source.path}: more event types or states than the limit of {MAX_DISTINCT:,}")
            writer.write(tables)
            shard.message_bytes += exact_sum(np.maximum(tables[MESSAGES.name]["size"], 0))
            shard.backward_states += int(np.count_nonzero(intervals["end_ns"] < intervals["begin_ns"]))
            shard.applications_ended += int((pairs["value"][pairs["type"] == extrae.APPLICATION] == 0).sum())
            shard.end, shard.unterminated = block.offset + len(block.text) - block.unterminated, block.unterminated
    finally:
        shard.parts = writer.close()
    shard.event_types = event_types.items()
    shard.states = [(state + 2**31) % 2**32 - 2**31 for state, _ in states.items()]
    write_json(receipt, asdict(shard))
    return shard


def _parse(parser: Parser, block: Block, source: Source) -> dict[str, Columns]:
    try:
        return parser.parse(block)
    except BadRecordError as error:
        line, _, rest = block.text[error.at :].tobytes().partition(b"\n")
        cause = "the file is cut off in this line" if block.unterminated and not rest else error.cause
        shown = line[:80].decode("ascii", "replace").strip() + "..." * (len(line) > 80)
        raise InputError(f"{source.place(block.offset + error.at)}: {cause}: {shown!r}") from None


def _combine(shards: list[_Shards]) -> _Shards:
    event_types: Counter[int] = Counter()
    for shard in shards:
        event_types.update(dict(shard.event_types))
    return _Shards(
        {name: [part for shard in shards for part in shard.parts[name]] for name in shards[0].parts},
        list(event_types.items()),
        list({state for shard in shards for state in shard.states}),
        sum(shard.message_bytes for shard in shards),
        sum(shard.backward_states for shard in shards),
        sum(shard.applications_ended for shard in shards),
        max(shard.end for shard in shards),
        any(shard.unterminated for shard in shards),
    )


def _parts(shards: _Shards, *layouts: Layout) -> list[Part]:
    return [Part(*part) for layout in layouts for part in shards.parts[layout.name]]


def _require_whole(source: Source, header: Header, shards: _Shards) -> None:
    """A file that stops early may still end in a valid record.

    The header's duration is too often wrong to prove that alone. It takes a second sign: no final newline, or an
    application that began and never ended in a trace that no cutter has signed.
    """
    last = max((part.end for part in _parts(shards, STATES, EVENTS, MESSAGES)), default=0)
    began = extrae.APPLICATION in dict(shards.event_types) and not header.was_cut
    if last < header.end_ns and (shards.unterminated or (began and not shards.applications_ended)):
        raise InputError(
            f"{source.place(shards.end - 1)}: the file is cut off after this line: "
            f"its records stop at {last:,} ns of the {header.end_ns:,} ns in its header"
        )


def _finish(source: Source, header: Header, root: Path, shards: _Shards) -> None:
    labels = parse_pcf(keep_originals(source, header, root).get(".pcf", b""))
    counts = dict(shards.event_types)
    threads = header.threads()
    for layout, columns in ((THREADS, threads), (LABELS, _label_rows(labels, counts))):
        writer = TableWriter(root, layout, "000000")
        writer.write(columns)
        shards.parts[layout.name] = writer.close()

    event_types, states = extrae.describe_events(counts, labels), _parts(shards, STATES)
    named = {"states": STATES, "events": PAIRS, "messages": MESSAGES, "other": OTHER}
    contents = manifest.Manifest(
        format="prv",
        name=source.path.name,
        text_bytes=shards.end,
        ranks=header.ranks,
        threads=len(threads["rank"]),
        begin_ns=min((part.begin for part in states), default=None),
        end_ns=max((part.end for part in states), default=None),
        records={name: sum(part.rows for part in _parts(shards, layout)) for name, layout in named.items()},
        message_bytes=shards.message_bytes,
        faults={"backward_states": shards.backward_states},
        event_types=event_types,
        state_types=extrae.describe_states(shards.states, event_types, labels),
        parts=shards.parts,
    )
    write_json(root / manifest.FILE, contents.to_json())
    shutil.rmtree(root / _DONE)


def _label_rows(labels: Labels, used_types: Iterable[int]) -> Columns:
    known = extrae.MPI_CALLS | labels.values
    rows = [(key, value, text.encode()) for key in sorted(used_types) for value, text in known.get(key, {}).items()]
    return {name: np.array([row[at] for row in rows], dtype) for at, (name, dtype) in enumerate(LABELS.columns.items())}
