"""The archive's own records in the store, from which an export or a cut gives them back.

Each location's events are kept in *segments* of a few thousand, as they came but for the time stamps. Those are taken
out, corrected by the location's clock offsets, and kept as differences, which leaves the rest highly repetitive.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from traceprism.formats.otf2 import records as r
from traceprism.formats.otf2.archive import Archive
from traceprism.formats.otf2.decoder import PADDING, full, put_full
from traceprism.formats.otf2.encoded import (
    NOTHING,
    Encoded,
    join,
    pack_ticks,
    padded,
    parse,
    parse_definitions,
    split,
    unpack_ticks,
)
from traceprism.formats.otf2.locations import Files, corrected, has_offsets, local_tables
from traceprism.formats.otf2.pairing import outline
from traceprism.formats.otf2.ticks import LocationClock
from traceprism.model.window import EVERYTHING, Window
from traceprism.store.store import Store
from traceprism.store.tables import Layout, Part, TableWriter
from traceprism.support.arrays import Columns, offsets, take
from traceprism.support.errors import InputError
from traceprism.support.jit import rare_kernel

SEGMENT_EVENTS = 1 << 14  # a cut reads a whole segment at each edge of each location
_GROUP_BYTES = 1 << 18  # of a row group
_CODEC = pa.Codec("zstd", -1)  # on these records as fast as the tables' LZ4, and two fifths smaller

# One task writes a file of each, with the same name, in the order of threads and then of time.
SEGMENTS = Layout(  # `records` is compressed from `size` bytes
    "otf2_segments", {"records": "O", "size": "i8", "ticks": "O"}, thread=None, repetitive=("records", "ticks")
)
# Row for row beside SEGMENTS: its outline, and pairs of a series and a count. See `pairing.outline`.
OUTLINES = Layout(
    "otf2_outlines",
    {"thread": "i4", "begin_ns": "i8", "end_ns": "i8", "records": "O", "ticks": "O", "series": "O"},
    ("begin_ns", "end_ns"),
    repetitive=("records", "ticks", "series"),
)
LOCAL = Layout("otf2_local", {"thread": "i4", "definitions": "O"}, repetitive=("definitions",))  # but clock offsets


class _RowWriter:
    """Gathers single rows into row groups."""

    def __init__(self, root: Path, layout: Layout, stem: str) -> None:
        self._writer, self._rows, self._size = TableWriter(root, layout, stem), list[tuple](), 0

    def add(self, *row: Any) -> None:
        self._rows.append(row)
        self._size += sum(len(field) if isinstance(field, bytes) else 8 for field in row)
        if self._size >= _GROUP_BYTES:
            self._flush()

    def _flush(self) -> None:
        types, columns = self._writer.layout.columns, zip(*self._rows, strict=True)
        self._writer.write({name: np.array(column, types[name]) for name, column in zip(types, columns, strict=True)})
        self._rows, self._size = [], 0

    def close(self) -> list[Part]:
        if self._rows:
            self._flush()
        return self._writer.close()


class SegmentWriter:
    """Keeps the records of one task's locations."""

    def __init__(self, archive: Archive, root: Path, stem: str, rules: np.ndarray) -> None:
        self._archive, self._rules = archive, rules
        self._tables = {layout.name: _RowWriter(root, layout, stem) for layout in (SEGMENTS, OUTLINES, LOCAL)}

    def keep(
        self, thread: int, location: int, events: int, clock: LocationClock, horizon: int, files: Files, row: int
    ) -> None:
        """Keep its first `events` events, as far as the time `horizon`. `files` has its clock offsets, in `row`."""
        try:
            self._tables[LOCAL.name].add(thread, self._local_definitions(location) if events else b"")
            latest = -(2**63)
            for segment in self._segments(location, events):
                latest = _correct(files, row, latest, *segment) if has_offsets(files, row) else latest
                begin, end = clock.nanoseconds(segment.ticks[[0, -1]]).tolist()
                if begin > horizon:
                    break
                if end > horizon:
                    segment, end = segment.take(np.flatnonzero(clock.nanoseconds(segment.ticks) <= horizon)), horizon
                self._add(thread, begin, end, segment)
        except FileNotFoundError as error:
            raise InputError(f"{error.filename}: changed while it was read") from None

    def _add(self, thread: int, begin: int, end: int, segment: Encoded) -> None:
        content, (unpaired, counts) = segment.data[: segment.starts[-1]], outline(segment, self._rules)
        ticks, outline_ticks = (pack_ticks(events.ticks).tobytes() for events in (segment, unpaired))
        self._tables[SEGMENTS.name].add(_CODEC.compress(content, asbytes=True), len(content), ticks)
        self._tables[OUTLINES.name].add(thread, begin, end, unpaired.content(), outline_ticks, counts.tobytes())

    def _local_definitions(self, location: int) -> bytes:
        if not (path := Path(self._archive.location_file(location, ".def"))).is_file():
            return b""
        found = parse_definitions(path.read_bytes(), self._archive.definition_chunk, r.LOCAL_LAYOUTS)
        return found.take(np.flatnonzero(found.kinds != r.CLOCK_OFFSET)).content()

    def _segments(self, location: int, events: int) -> Iterator[Encoded]:
        if not events:
            return
        path, now = Path(self._archive.location_file(location, ".evt")), 0
        chunk = np.empty(self._archive.event_chunk + PADDING, np.uint8)
        with path.open("rb") as file:
            while events and (size := file.readinto(chunk.data[:-PADDING])):
                at = r.HEADER_SIZE
                while events:
                    *arrays, at = split(chunk, at, size, r.EVENT_LAYOUTS, True, min(events, SEGMENT_EVENTS), now)
                    if not len((segment := Encoded(*arrays)).kinds):
                        break
                    events, now = events - len(segment.kinds), int(segment.ticks[-1])
                    yield segment

    def close(self) -> dict[str, list[Part]]:
        return {name: table.close() for name, table in self._tables.items()}


def _unpacked(records: bytes, ticks: bytes) -> Encoded:
    events = parse(records)
    unpack_ticks(padded(ticks), events.ticks)
    return events


@rare_kernel
def _correct(
    files: Files, row: int, latest: int, data: np.ndarray, starts: np.ndarray, kinds: np.ndarray, ticks: np.ndarray
) -> int:
    """Apply the clock offsets in place, so that no time falls before `latest`. Returns the last time."""
    for event in range(len(ticks)):
        ticks[event] = latest = max(corrected(files, row, ticks[event]), latest)
        if kinds[event] == r.BUFFER_FLUSH:
            put_full(data, starts[event + 1] - 8, corrected(files, row, full(data, starts[event + 1] - 8)))
    return latest


def has_segments(store: Store) -> bool:
    """Stores of the first release lack them."""
    return LOCAL.name in store.manifest.parts


class _SegmentFile:
    """Reads single rows. The last row group is kept, as the next row is mostly in it."""

    def __init__(self, store: Store, name: str) -> None:
        self._file, self._held = store.table(SEGMENTS).open(name), (-1, SEGMENTS.empty())
        self._starts = offsets(np.array([group.rows for group in self._file.groups]))

    def read(self, row: int) -> Encoded:
        group = int(np.searchsorted(self._starts, row, side="right")) - 1
        if group != self._held[0]:
            self._held = group, self._file.read(group)
        records, size, ticks = (column[row - self._starts[group]] for column in self._held[1].values())
        return _unpacked(_CODEC.decompress(records, size), ticks)


class StoredLocation:
    """One location's records. Segments are counted from 0, and read only on demand."""

    def __init__(self, thread: int, definitions: bytes, outlines: Columns, file: _SegmentFile | None) -> None:
        self.thread, self._definitions, self._outlines, self._file = thread, definitions, outlines, file
        self.begin_ns, self.end_ns = outlines["begin_ns"], outlines["end_ns"]  # of each segment

    @cached_property
    def definitions(self) -> Encoded:
        return parse(self._definitions, r.LOCAL_LAYOUTS)

    @cached_property
    def mappings(self) -> list[np.ndarray]:
        """See `locations.local_tables`."""
        rows = (self.definitions.kinds == r.MAPPING).nonzero()[0]
        return local_tables(self.definitions.data, self.definitions.fields(rows, r.LOCAL_LAYOUTS))

    def global_ids(self, table: int, ids: np.ndarray) -> np.ndarray:
        keys, values = self.mappings[table]
        if not len(keys):
            return ids
        at = np.searchsorted(keys, ids).clip(max=len(keys) - 1)
        return np.where(keys[at] == ids, values[at], ids)

    def events(self, segments: range) -> Encoded:
        return join(
            [self._file.read(row) for row in self._outlines["row"][segments]] if self._file and segments else []
        )

    def outlines(self, segments: range) -> Encoded:
        if not segments:
            return NOTHING
        rows = take(self._outlines, slice(segments.start, segments.stop))
        return join(list(map(_unpacked, rows["records"], rows["ticks"], strict=True)))

    def series_counts(self, segments: range) -> np.ndarray:
        """Series above their counts, of what the outlines of `segments` leave out. A series may recur."""
        return np.frombuffer(b"".join(self._outlines["series"][segments]), np.int64).reshape(-1, 2).T


def stored_batches(store: Store, threads: Window = EVERYTHING) -> list[str]:
    """The names of the files that `stored_locations` reads, in the order of threads."""
    return [part.file for part in store.table(LOCAL).within(threads).parts]


def stored_locations(store: Store, batch: str, threads: Window = EVERYTHING) -> Iterator[StoredLocation]:
    outlines, file = OUTLINES.empty(), None
    if parts := tuple(part for part in store.table(OUTLINES).parts if part.file == batch):
        outlines, file = replace(store.table(OUTLINES), parts=parts).read(), _SegmentFile(store, batch)
    outlines["row"] = np.arange(len(outlines["thread"]))
    local = store.table(LOCAL)
    for rows in replace(local, parts=tuple(part for part in local.parts if part.file == batch)).scan(None, threads):
        for thread, definitions in zip(rows["thread"].tolist(), rows["definitions"], strict=True):
            its_rows = slice(*np.searchsorted(outlines["thread"], [thread, thread + 1]))
            yield StoredLocation(thread, definitions, take(outlines, its_rows), file)
