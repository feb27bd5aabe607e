"""Records that stay in OTF2's own encoding, held as arrays so that they can be picked, joined and written again.

Nothing here depends on what a record means, so kinds and fields that we do not know pass through unchanged.
"""

import struct
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from traceprism.formats.otf2 import records as r
from traceprism.formats.otf2.decoder import PADDING, extent, full, number, put_full, put_number, read_fields
from traceprism.support.arrays import offsets
from traceprism.support.errors import InputError
from traceprism.support.jit import kernel, rare_kernel, tight_kernel

U = np.uint64
ALL = 1 << 62  # as a number of records
_ENDING = bytes([r.END_OF_FILE, r.END_OF_BUFFER])
_CHUNK_MARGIN = 32  # OTF2's reader wants room for the longest number after a record's last field


class Encoded(NamedTuple):
    """Record n is `data[starts[n]:starts[n + 1]]`. It includes an event's attributes, but not its time stamp."""

    data: np.ndarray  # padded
    starts: np.ndarray
    kinds: np.ndarray
    ticks: np.ndarray

    def attributes(self, row: int) -> bytes:
        start = at = self.starts[row]
        while self.data[at] < r.FIRST_EVENT:
            at = extent(self.data, at, r.EVENT_LAYOUTS)[1]
        return self.data[start:at].tobytes()

    def content(self) -> bytes:
        return self.data[: self.starts[-1]].tobytes()

    def take(self, rows: np.ndarray) -> Encoded:
        return Encoded(*_gather(self.data, self.starts, rows), self.kinds[rows], self.ticks[rows])

    def inserted(self, places: np.ndarray, others: Encoded, without: np.ndarray | None = None) -> Encoded:
        """With each of `others` before the row at its place, which must not fall, and the rows `without` left out."""
        count = len(self.kinds)
        return join([self, others]).take(_interleaved(count, places, _NO_ROWS if without is None else without))

    def replaced(self, rows: np.ndarray, others: Encoded) -> Encoded:
        return self.inserted(rows, others, rows) if len(rows) else self

    def fields(self, rows: np.ndarray, layouts: np.ndarray) -> np.ndarray:
        """For each of `rows` its fields, and last its kind. Those of a malformed record are undefined."""
        return _fields(self.data, self.starts, rows, layouts)


NOTHING = Encoded(np.zeros(PADDING, np.uint8), np.zeros(1, np.int64), np.empty(0, np.uint8), np.empty(0, np.int64))


_NO_ROWS = np.empty(0, np.int64)


def kind_mask(*kinds: int) -> np.ndarray:
    """Indexed by kind: whether it is one of these."""
    return np.isin(np.arange(256), kinds)


def padded(content: bytes) -> np.ndarray:
    return np.concatenate([np.frombuffer(content, np.uint8), NOTHING.data])


def parse(content: bytes, layouts: np.ndarray = r.EVENT_LAYOUTS, ticks: np.ndarray | int = 0) -> Encoded:
    """Whole records that follow each other, as `Encoded.content` or `encode` gives them."""
    if not content:
        return NOTHING
    data, timed = padded(content), layouts is r.EVENT_LAYOUTS
    found = Encoded(*split(data, 0, len(content), layouts, timed, ALL, 0)[:4])
    found.ticks[:] = ticks
    return found


def parse_definitions(content: bytes, chunk: int, layouts: np.ndarray) -> Encoded:
    """The records in a whole file of definitions."""
    data, ends = padded(content), range(chunk, len(content) + chunk, chunk)
    chunks = (split(data, end - chunk + r.HEADER_SIZE, min(end, len(content)), layouts, False, ALL, 0) for end in ends)
    return join([Encoded(*found[:4]) for found in chunks])


def join(parts: Sequence[Encoded]) -> Encoded:
    if len(parts := [part for part in parts if len(part.kinds)] or [NOTHING]) == 1:
        return parts[0]
    shifts = offsets(np.array([part.starts[-1] for part in parts]))
    return Encoded(
        np.concatenate([*(part.data[: part.starts[-1]] for part in parts), np.zeros(PADDING, np.uint8)]),
        np.concatenate([*(part.starts[:-1] + shifts[at] for at, part in enumerate(parts)), shifts[-1:]]),
        np.concatenate([part.kinds for part in parts]),
        np.concatenate([part.ticks for part in parts]),
    )


def encode(kind: int, letters: str, fields: Iterable) -> bytes:
    """One record with a length, from the fields that `letters` describe. This is for the few that we make up."""
    body = b"".join(_FIELDS[letter](field) for letter, field in zip(letters.lower(), fields, strict=True))
    return (bytes([kind, len(body)]) if len(body) < 255 else struct.pack("<BBQ", kind, 255, len(body))) + body


def _number(value: int) -> bytes:
    size = ((value % 2**64).bit_length() + 7) // 8
    return b"\xff" if value == r.UNDEFINED else bytes([size]) + (value % 2**64).to_bytes(size, "little")


_FIELDS: dict[str, Callable] = {
    "b": lambda value: bytes([value]),
    "n": _number,
    "l": lambda values: b"".join(map(_number, values)),
    "v": lambda values: b"".join(bytes([value_type]) + _number(value) for value_type, value in values),
    "s": lambda text: text.replace("\0", " ").encode(errors="replace") + b"\0",
}


class ChunkedFile:
    """Lays records out in chunks, and hands each chunk to `write`. Events are `timed`, and definitions are not."""

    def __init__(self, write: Callable[[memoryview], object], chunk: int, *, timed: bool) -> None:
        self._write, self._chunk, self._timed = write, chunk, timed
        self._buffer, self._filled = np.empty(chunk + PADDING, np.uint8), r.HEADER_SIZE
        self._ticks = -1  # of the chunk's last time stamp
        self._written = self.records = self.size = 0  # `_written` counts the records in earlier chunks

    def add(self, records: Encoded) -> None:
        row = 0
        while True:
            first, room = row, self._chunk - _CHUNK_MARGIN
            row, self._filled, self._ticks = _fill(
                self._buffer,
                self._filled,
                room,
                self._ticks,
                self._timed,
                records.data,
                records.starts,
                records.ticks,
                row,
            )
            self.records += row - first
            if row == len(records.kinds):
                return
            if self._filled == r.HEADER_SIZE:
                raise InputError(f"a record does not fit in an OTF2 chunk of {self._chunk:,} bytes; write a .prv")
            self._buffer[self._filled : self._chunk] = r.END_OF_CHUNK
            self._end_chunk(self._chunk)

    def close(self) -> int:
        """Returns the file's size."""
        self._buffer.data[self._filled : self._filled + len(_ENDING)] = _ENDING
        self._end_chunk(self._filled + len(_ENDING))
        return self.size

    def _end_chunk(self, size: int) -> None:
        events = (self._written + 1, self.records) if self._timed else (1, 0)
        struct.pack_into("<BBQQ", self._buffer.data, 0, r.CHUNK_HEADER, r.LITTLE_ENDIAN, *events)
        self._write(self._buffer.data[:size])
        self._filled, self._ticks, self._written, self.size = r.HEADER_SIZE, -1, self.records, self.size + size


def definitions_file(records: Encoded, chunk: int) -> bytes:
    content = bytearray()
    file = ChunkedFile(content.extend, chunk, timed=False)
    file.add(records)
    file.close()
    return bytes(content)


def chunk_for(records: Encoded) -> int:
    """The least size of a chunk that holds any of `records`."""
    longest = int(np.diff(records.starts).max(initial=0)) + r.HEADER_SIZE + _CHUNK_MARGIN
    return min(max(r.MIN_CHUNK, 1 << longest.bit_length()), r.MAX_CHUNK)


@tight_kernel
def copy_bytes(source: np.ndarray, at: int, end: int, target: np.ndarray, to: int) -> int:
    """Eight bytes at a time, so both arrays must be padded. Returns where the copy ends."""
    for shift in range(0, end - at, 8):
        put_full(target, to + shift, full(source, at + shift))
    return to + end - at


@kernel
def split(source: np.ndarray, at: int, end: int, layouts: np.ndarray, timed: bool, most: int, now: int) -> tuple:
    """The fields of an `Encoded` with at most `most` records from `source[at:end]`, and where they stop.

    They stop early at the end of a chunk, and at a record that does not fit. `now` is the last time stamp before.
    """
    most = min(most, max(end - at, 0) // 2)
    data, starts = np.empty(max(end - at, 0) + PADDING, np.uint8), np.zeros(most + 1, np.int64)
    kinds, ticks = np.empty(most, np.uint8), np.empty(most, np.int64)
    count, at = _split(source, at, end, layouts, timed, now, data, starts, kinds, ticks)
    return data, starts[: count + 1], kinds[:count], ticks[:count], at


@rare_kernel
def _split(
    source: np.ndarray,
    at: int,
    end: int,
    layouts: np.ndarray,
    timed: bool,
    now: int,
    data: np.ndarray,
    starts: np.ndarray,
    kinds: np.ndarray,
    ticks: np.ndarray,
) -> tuple[int, int]:
    count, filled = 0, 0
    while at < end and count < len(kinds) and source[U(at)] >= r.TIMESTAMP:
        kind = source[U(at)]
        if timed and kind == r.TIMESTAMP:
            now, at = full(source, at + 1), at + 9
            continue
        after = extent(source, at, layouts)[1]
        if after > end:
            break
        filled, at = copy_bytes(source, at, after, data, filled), after
        if kind >= r.FIRST_EVENT or not timed:
            kinds[U(count)], ticks[U(count)], starts[U(count + 1)] = kind, now, filled
            count += 1
    return count, at


@kernel
def _interleaved(count: int, places: np.ndarray, without: np.ndarray) -> np.ndarray:
    """The rows 0 to `count` but the sorted `without`, with the rows after them at their places."""
    rows, filled, added, skipped = np.empty(count + len(places), np.int64), 0, 0, 0
    for row in range(count + 1):
        while added < len(places) and places[added] <= row:
            rows[filled] = count + added
            filled, added = filled + 1, added + 1
        if skipped < len(without) and without[skipped] == row:
            skipped += 1
        elif row < count:
            rows[filled] = row
            filled += 1
    return rows[:filled]


@kernel
def _gather(source: np.ndarray, starts: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    moved = np.zeros(len(rows) + 1, np.int64)
    for at in range(len(rows)):
        moved[at + 1] = moved[at] + starts[rows[at] + 1] - starts[rows[at]]
    data = np.empty(moved[-1] + PADDING, np.uint8)
    for at in range(len(rows)):
        copy_bytes(source, starts[rows[at]], starts[rows[at] + 1], data, moved[at])
    return data, moved


@tight_kernel
def locate(data: np.ndarray, start: int, end: int, layouts: np.ndarray) -> tuple[int, int]:
    """The kind of the record in `data[start:end]`, and where its fields begin: past any attributes."""
    while True:
        begin, after = extent(data, start, layouts)
        if after >= end:
            return np.int64(data[U(start)]), begin  # type: ignore[return-value]
        start = after


@kernel
def _fields(data: np.ndarray, starts: np.ndarray, rows: np.ndarray, layouts: np.ndarray) -> np.ndarray:
    fields = np.full((len(rows), r.MAX_FIELDS + 1), r.UNDEFINED)
    for at in range(len(rows)):
        end = starts[rows[at] + 1]
        kind, begin = locate(data, starts[rows[at]], end, layouts)
        if not read_fields(data, begin, end, layouts[kind], fields[at]):
            fields[at] = r.UNDEFINED
        fields[at, -1] = kind
    return fields


@rare_kernel
def _fill(
    chunk: np.ndarray,
    at: int,
    room: int,
    now: int,
    timed: bool,
    data: np.ndarray,
    starts: np.ndarray,
    ticks: np.ndarray,
    row: int,
) -> tuple[int, int, int]:
    """Add records from `row` on while they fit. Returns the next row, how full the chunk is, and its last time."""
    while row < len(ticks) and at + 9 * timed + starts[U(row + 1)] - starts[U(row)] <= room:
        if timed and ticks[U(row)] > now:
            chunk[U(at)], now = r.TIMESTAMP, ticks[U(row)]
            at = put_full(chunk, at + 1, now)
        at, row = copy_bytes(data, starts[U(row)], starts[U(row + 1)], chunk, at), row + 1
    return row, at, now


@kernel
def pack_ticks(ticks: np.ndarray) -> np.ndarray:
    """Each time as the compressed number of ticks since the one before."""
    packed, at, before = np.empty(9 * len(ticks), np.uint8), 0, 0
    for now in ticks:
        at, before = put_number(packed, at, now - before), now
    return packed[:at]


@kernel
def unpack_ticks(packed: np.ndarray, ticks: np.ndarray) -> None:
    at, now = 0, 0
    for row in range(len(ticks)):
        step, at = number(packed, min(at, len(packed) - PADDING))
        now += step
        ticks[row] = now
