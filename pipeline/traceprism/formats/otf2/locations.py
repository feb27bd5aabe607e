"""Some locations' files, open side by side: a window on each one's events, and its local definitions."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from traceprism.formats.otf2 import records
from traceprism.formats.otf2.archive import Archive
from traceprism.formats.otf2.decoder import CURSOR, LOOKAHEAD, PADDING, find, numbers, read_definitions_file
from traceprism.support.arrays import offsets
from traceprism.support.errors import InputError
from traceprism.support.jit import tight_kernel

MIN_WINDOW, MAX_WINDOW = 1 << 15, 1 << 20
BUFFER_BYTES = 1 << 25  # for all windows of a task
REGIONS, METRICS, COMMS, CONTEXTS, LINES, WINDOWS, CLOCK, _TABLES = range(8)  # a location's tables
METRIC_MAPPING = 5
_TABLE_OF_MAPPING = {3: REGIONS, METRIC_MAPPING: METRICS, 6: COMMS, 8: WINDOWS, 9: LINES, 10: CONTEXTS}
_NO_TABLE = np.empty((2, 0), np.int64)


class Files(NamedTuple):
    data: np.ndarray
    cursors: np.ndarray
    chunk: int
    layouts: np.ndarray
    tables: np.ndarray  # where each location's tables start in `keys` and `values`
    keys: np.ndarray  # local ids, or the times of clock offsets
    values: np.ndarray


class Locations:
    """No file stays open, so a task may hold thousands of locations."""

    def __init__(self, archive: Archive, ids: np.ndarray, sizes: np.ndarray) -> None:
        self._archive, self._ids = archive, ids.tolist()
        self.damage: dict[int, str] = {}  # of the locations that cannot be read at all
        self.undefined: list[int] = []  # those with no file of local definitions
        self._widths = np.minimum(sizes, np.clip(BUFFER_BYTES // len(ids), MIN_WINDOW, MAX_WINDOW))
        self._starts = offsets(self._widths)
        cursors = np.zeros(len(ids), CURSOR)
        tables = [table for at in range(len(ids)) for table in self._local_tables(at, sizes[at] > 0)]
        cursors["size"], cursors["ticks"] = sizes, -1
        cursors["size"][list(self.damage)] = 0
        data, starts = np.zeros(self._starts[-1] + PADDING, np.uint8), offsets(np.array([t.shape[1] for t in tables]))
        keys, values = np.ascontiguousarray(np.concatenate(tables, axis=1))
        self.files = Files(data, cursors, archive.event_chunk, records.EVENT_LAYOUTS, starts, keys, values)

    def _local_tables(self, at: int, wanted: bool) -> list[np.ndarray]:
        tables, path = [_NO_TABLE] * _TABLES, Path(self._archive.location_file(self._ids[at], ".def"))
        if not wanted:
            return tables
        if not path.is_file():
            self.undefined.append(at)
            return tables
        try:
            data, rows = read_definitions_file(path, records.LOCAL_LAYOUTS, self._archive.definition_chunk)
        except InputError as error:
            self.damage[at] = str(error)
            return tables
        return local_tables(data, rows)

    def refill(self, among: np.ndarray) -> bool:
        """Move on the windows that have run dry, among those of a mask. False if none has."""
        cursors, data = self.files.cursors, self.files.data.data
        dry = among & (cursors["at"] + LOOKAHEAD > cursors["loaded"]) & (cursors["loaded"] < cursors["size"])
        rows = np.flatnonzero(dry)
        begin, start = np.minimum(cursors["at"][rows], cursors["size"][rows]), self._starts[rows]
        width = np.minimum(self._widths[rows], cursors["size"][rows] - begin)
        for row, at, into, size in zip(*(column.tolist() for column in (rows, begin, start, width)), strict=True):
            path = self._archive.location_file(self._ids[row], ".evt")
            try:
                with open(path, "rb") as file:  # noqa: PTH123
                    file.seek(at)
                    if file.readinto(data[into : into + size]) < size:
                        raise InputError(f"{path}: changed while it was read")
            except OSError as error:
                raise InputError(f"{path}: {error.strerror}") from None
        cursors["shift"][rows], cursors["loaded"][rows] = start - begin, begin + width
        return len(rows) > 0


def local_tables(data: np.ndarray, rows: np.ndarray) -> list[np.ndarray]:
    """A location's tables, each as sorted keys above their values, given the fields of its local definitions."""
    tables = [_NO_TABLE] * _TABLES
    clock = {}
    for first, size, sparse, place, *_, kind in rows.tolist():
        if kind == records.CLOCK_OFFSET:
            clock[first] = size
        elif first in _TABLE_OF_MAPPING:
            ids = numbers(data, place, 2 * size if sparse else size)
            pairs = ids.reshape(-1, 2)[ids[::2].argsort()].T if sparse else np.array([np.arange(size), ids])
            tables[_TABLE_OF_MAPPING[first]] = pairs
    if len(clock) > 1:  # as in OTF2's own reader, one offset alone corrects nothing
        tables[CLOCK] = np.array(sorted(clock.items())).T
    return tables


def file_sizes(archive: Archive, ids: np.ndarray) -> np.ndarray:
    """Of each location's events, or -1 if it has no such file."""
    paths = (Path(archive.location_file(location, ".evt")) for location in ids.tolist())
    return np.array([path.stat().st_size if path.is_file() else -1 for path in paths], np.int64)


@tight_kernel
def mapped(files: Files, location: int, table: int, local: int) -> int:
    """The global id of what a location calls `local`."""
    at = find(files.keys, files.tables[_TABLES * location + table], files.tables[_TABLES * location + table + 1], local)
    return files.values[at] if at >= 0 else local


@tight_kernel
def resolve(files: Files, location: int, table: int, ids: np.ndarray, local: int) -> int:
    """The place among the global `ids` of what a location calls `local`, or -1."""
    return find(ids, 0, len(ids), mapped(files, location, table, local))


def has_offsets(files: Files, location: int) -> bool:
    """Whether `corrected` changes any of its times."""
    return bool(files.tables[_TABLES * location + CLOCK + 1] > files.tables[_TABLES * location + CLOCK])


@tight_kernel
def corrected(files: Files, location: int, ticks: int) -> int:
    """A time with the location's clock offsets applied: linear between them, and beyond the first and the last."""
    low, high = files.tables[_TABLES * location + CLOCK], files.tables[_TABLES * location + CLOCK + 1] - 1
    if high < low:
        return ticks
    while high - low > 1:
        middle = (low + high) >> 1
        low, high = (middle, high) if files.keys[middle] < ticks else (low, middle)
    slope = (files.values[high] - files.values[low]) / (files.keys[high] - files.keys[low])
    return ticks + files.values[low] + np.int64(np.rint(min(max(slope * (ticks - files.keys[low]), -4e18), 4e18)))
