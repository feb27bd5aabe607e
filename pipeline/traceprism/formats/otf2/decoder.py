"""The compiled decoder of OTF2's records. It checks every length, so no file makes it read out of bounds."""

from pathlib import Path

import numpy as np

from traceprism.formats.otf2.records import (
    CHUNK_HEADER,
    END_OF_CHUNK,
    END_OF_FILE,
    FIRST_EVENT,
    HEADER_SIZE,
    LITTLE_ENDIAN,
    MAX_FIELDS,
    TIMESTAMP,
    UNDEFINED,
)
from traceprism.support.errors import InputError
from traceprism.support.jit import kernel, rare_kernel, tight_kernel

U = np.uint64
LOOKAHEAD = 4096  # more than the fields of any event take
PADDING = 32  # a field is loaded before its end is checked

# What `next_record` returns in place of a record's number.
DRY, END, CUT_OFF, BAD_HEADER, BAD_RECORD, MISCOUNTED, BAD_TIME = range(-1, -8, -1)
CAUSES = {
    CUT_OFF: "the file is cut off",
    BAD_HEADER: "no chunk starts here",
    BAD_RECORD: "the record is malformed",
    MISCOUNTED: "the chunk before does not hold the events that it declares",
    BAD_TIME: "the time is missing, runs backwards or is out of range",
}

# A place in a file, of which the bytes up to `loaded` are in a buffer, `shift` further on.
CURSOR = np.dtype([(name, "i8") for name in ("at", "shift", "loaded", "size", "chunk_end", "ticks", "events", "due")])
_BYTE, _FULL, _ONLY, _TEXT, _LIST, _VALUES, _REST = b"bqoslvr"
_LOWER_CASE = 32


@tight_kernel
def full(data: np.ndarray, at: int) -> int:
    """Eight bytes, least significant first. The compiler makes one load of this."""
    value = U(0)
    for place in range(8):
        value |= U(data[U(at + place)]) << U(8 * place)
    return np.int64(value)  # type: ignore[return-value]


@tight_kernel
def number(data: np.ndarray, at: int) -> tuple[int, int]:
    """A compressed number, and where it ends: beyond any record if it is malformed."""
    size = np.int64(data[U(at)])
    if size < 8:
        return full(data, at + 1) & ((1 << 8 * size) - 1), at + 1 + size  # type: ignore[return-value]
    if size == 8:
        return full(data, at + 1), at + 9
    return UNDEFINED, at + 1 if size == 255 else 1 << 62


@tight_kernel
def put_full(data: np.ndarray, at: int, value: int) -> int:
    """The inverse of `full`. Returns where the value ends."""
    for place in range(8):
        data[U(at + place)] = U(value) >> U(8 * place)
    return at + 8


@tight_kernel
def put_number(data: np.ndarray, at: int, value: int) -> int:
    """The inverse of `number`. It may overwrite nine bytes, however short the number is."""
    size = 0
    while size < 8 and U(value) >> U(8 * size):
        size += 1
    put_full(data, at + 1, value)
    data[U(at)] = 255 if value == UNDEFINED else size
    return at + 1 + size * (value != UNDEFINED)


@tight_kernel
def extent(data: np.ndarray, at: int, layouts: np.ndarray) -> tuple[int, int]:
    """Where the fields of the record at `at` begin and end. It must be no time stamp."""
    size: int = np.int64(data[U(at + 1)])  # type: ignore[assignment]
    if layouts[data[U(at)], 0] == _ONLY:
        return at + 1, at + 2 + size if size <= 8 else at + 2 if size == 255 else 1 << 62
    if size == 255:
        return at + 10, at + 10 + (full(data, at + 2) & (1 << 60) - 1)
    return at + 2, at + 2 + size


@tight_kernel
def next_record(
    data: np.ndarray, cursor: np.void, layouts: np.ndarray, chunk: int, timed: bool, fields: np.ndarray
) -> int:
    """Decode the record at `cursor` into `fields` and move on. Text and lists are given by their place.

    Returns the record's number. If that is negative, the cursor stays where the trouble is.
    """
    while True:
        if cursor["at"] + LOOKAHEAD > cursor["loaded"] and cursor["loaded"] < cursor["size"]:
            return DRY
        if cursor["at"] >= cursor["size"]:
            return CUT_OFF
        at = cursor["at"] + cursor["shift"]
        kind = np.int64(data[U(at)])
        if cursor["at"] == cursor["chunk_end"]:
            trouble = _begin_chunk(data, cursor, chunk, timed)
            if trouble < 0:
                return trouble
        elif kind == END_OF_CHUNK:
            cursor["at"] = cursor["chunk_end"]
        else:
            break
    if kind == END_OF_FILE:
        return MISCOUNTED if timed and cursor["events"] != cursor["due"] else END
    stamp, bare = timed and kind == TIMESTAMP, layouts[U(kind), 0] == _ONLY
    body, end = at + 2, at + 2 + np.int64(data[U(at + 1)])
    if stamp:
        end = at + 9
    elif bare:
        fields[0], end = number(data, at + 1)
    elif data[U(at + 1)] == 255:
        body, end = at + 10, at + 10 + (full(data, at + 2) & (1 << 60) - 1)
    if kind < TIMESTAMP or end - cursor["shift"] > cursor["chunk_end"]:
        return BAD_RECORD
    if end - cursor["shift"] > cursor["size"]:
        return CUT_OFF
    if stamp:
        if full(data, at + 1) < max(cursor["ticks"], 0):
            return BAD_TIME
        cursor["ticks"] = full(data, at + 1)
    elif not bare and layouts[U(kind), 0] and not read_fields(data, body, end, layouts[U(kind)], fields):
        return BAD_RECORD
    elif timed and kind >= FIRST_EVENT:
        if cursor["ticks"] < 0:
            return BAD_TIME
        cursor["events"] += 1
    cursor["at"] = end - cursor["shift"]
    return kind  # type: ignore[return-value]


@rare_kernel
def _begin_chunk(data: np.ndarray, cursor: np.void, chunk: int, timed: bool) -> int:
    at = cursor["at"] + cursor["shift"]
    if cursor["at"] + HEADER_SIZE > cursor["size"]:
        return CUT_OFF
    if data[at] != CHUNK_HEADER or data[at + 1] != LITTLE_ENDIAN:
        return BAD_HEADER
    if timed and cursor["events"] != cursor["due"]:
        return MISCOUNTED
    cursor["due"], cursor["chunk_end"], cursor["at"] = (
        full(data, at + 10),
        cursor["at"] + chunk,
        cursor["at"] + HEADER_SIZE,
    )
    return 0


@rare_kernel
def read_fields(data: np.ndarray, at: int, end: int, letters: np.ndarray, fields: np.ndarray) -> bool:
    """Decode the fields in `data[at:end]` that `letters` describe. False if they do not fit."""
    count = 0
    for field in range(MAX_FIELDS):
        if not letters[field]:
            break
        letter = letters[field] | _LOWER_CASE
        if at == end and letter != letters[field]:
            fields[field] = UNDEFINED
        elif letter == _BYTE:
            fields[field], at = data[U(at)], at + 1
        elif letter == _FULL:
            fields[field], at = full(data, at), at + 8
        elif letter == _REST:
            fields[field] = at
        elif letter == _TEXT:
            fields[field] = at
            while at < end and data[U(at)]:
                at += 1
            at += 1
        elif letter == _LIST or letter == _VALUES:  # noqa: SIM109
            count = fields[field - 1]
            if field == 3:  # a mapping, whose ids come in pairs if it is sparse
                count = fields[1] * (1 + (fields[2] != 0)) if 0 <= fields[1] <= end - at else -1
            fields[field] = at
            while count > 0 and at < end:
                at, count = number(data, at + (letter == _VALUES))[1], count - 1
        else:
            fields[field], at = number(data, at)
        if at > end or count:
            return False
    return True


@kernel
def numbers(data: np.ndarray, at: int, count: int) -> np.ndarray:
    """A list that `next_record` has checked."""
    values = np.empty(count, np.int64)
    for row in range(count):
        values[row], at = number(data, at)
    return values


@tight_kernel
def find(keys: np.ndarray, low: int, high: int, key: int) -> int:
    """The place of `key` in the sorted `keys[low:high]`, or -1. Immediate if they count up from 0."""
    if 0 <= key < high - low and keys[U(low + key)] == key:
        return low + key
    while low < high:
        middle = (low + high) >> 1
        if keys[U(middle)] == key:
            return middle
        low, high = (middle + 1, high) if keys[U(middle)] < key else (low, middle)
    return -1


@rare_kernel
def _tabulate(
    data: np.ndarray, cursor: np.ndarray, layouts: np.ndarray, chunk: int, rows: np.ndarray
) -> tuple[int, int]:
    """Fill `rows`, as far as they go, with each known record's fields and last its number. Counts them all."""
    count = 0
    while True:
        row = rows[min(count, len(rows) - 1)]
        kind = next_record(data, cursor[0], layouts, chunk, False, row)
        if kind < 0:
            return count, kind
        row[MAX_FIELDS] = kind
        count += layouts[kind, 0] != 0


def read_definitions_file(path: Path, layouts: np.ndarray, chunk: int) -> tuple[np.ndarray, np.ndarray]:
    """The file's bytes, and a row per known record: its fields, and last its number."""
    try:
        data = np.frombuffer(bytearray(path.read_bytes()) + bytes(PADDING), np.uint8)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    count = 63
    while True:
        cursor, rows = np.zeros(1, CURSOR), np.zeros((count + 1, MAX_FIELDS + 1), np.int64)
        cursor["size"] = cursor["loaded"] = len(data) - PADDING
        count, outcome = _tabulate(data, cursor, layouts, chunk, rows)
        if outcome != END:
            raise InputError(f"{path}: byte {min(cursor['at'][0], cursor['size'][0])}: {CAUSES[outcome]}")
        if count < len(rows):
            return data, rows[:count]
