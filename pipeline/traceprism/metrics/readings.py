"""One pass over the events: each sample of a series, joined to the previous one of its thread."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from traceprism.metrics.series import Series
from traceprism.model.operations import CallKind
from traceprism.model.window import Window
from traceprism.runtime.graph import MAX_TASKS, compute, map_tasks, reduce_tree, task
from traceprism.store.store import EVENTS, UNSIGNED_VALUES, Store, scan_events
from traceprism.store.tables import Layout, Part, Table, TableWriter
from traceprism.store.tiling import tile
from traceprism.support.arrays import Columns, concat, length, offsets, take

WINDOW_ROWS = 250_000  # event rows read at once
_FILE_ROWS = 1 << 20  # of all series together
_MAX_VALUE = 1e30  # a signal is float32
# A thread's first sample has no `before`, and begins where it ends.
_READINGS = Layout("", {"begin_ns": "i8", "end_ns": "i8", "before": "f8", "after": "f8"}, ("begin_ns", "end_ns"), None)
_SAMPLES = Layout("", {"series": "i4", "thread": "i4", "time_ns": "i8", "value": "f8", "joined": "?"})


@dataclass(frozen=True)
class Readings:
    """Of one series."""

    table: Table
    threads: int
    falls: int  # readings lower than the one before


class _Joiner:
    """Consecutive windows. It writes the readings within them, and carries each thread's first and last sample."""

    def __init__(self, folder: Path, name: tuple[int, int], series: int) -> None:
        self.folder, self.name, self.carry = folder, name, _SAMPLES.empty()
        self.parts: list[list[Part]] = [[] for _ in range(series)]
        self.falls = np.zeros(series, np.int64)
        self._pending: list[Columns] = []

    def add(self, samples: Sequence[Columns]) -> None:
        rows = concat([self.carry, *samples])
        rows = take(rows, np.lexsort((rows["time_ns"], rows["thread"], rows["series"])))
        first = (np.diff(rows["thread"], prepend=-1) != 0) | (np.diff(rows["series"], prepend=-1) != 0)
        new = np.flatnonzero(~first & ~rows["joined"])
        self._keep(take(rows, new), rows["time_ns"][new - 1], rows["value"][new - 1])
        self.carry = take(rows | {"joined": ~first}, first | np.roll(first, -1))

    def add_firsts(self) -> np.ndarray:
        """Once the whole run is here. Returns the number of threads in each series."""
        firsts = take(self.carry, ~self.carry["joined"])
        self._keep(firsts, firsts["time_ns"], np.full(length(firsts), np.nan))
        return np.bincount(firsts["series"], minlength=len(self.parts))

    def _keep(self, samples: Columns, begin: np.ndarray, before: np.ndarray) -> None:
        series, after = samples["series"], samples["value"]
        self.falls += np.bincount(series[after < before], minlength=len(self.falls))
        readings = dict(zip(_READINGS.columns, (begin, samples["time_ns"], before, after), strict=True))
        self._pending.append(readings | {"series": series})
        if sum(map(length, self._pending)) > _FILE_ROWS:
            self.flush()

    def flush(self) -> _Joiner:
        readings = concat(self._pending or [_SAMPLES.empty()])
        self._pending, order = [], np.argsort(readings["series"], kind="stable")
        starts = offsets(np.bincount(readings["series"], minlength=len(self.parts)))
        for number, parts in enumerate(self.parts):
            writer = TableWriter(self.folder, _layout(number), "{}-{}-{}".format(*self.name, len(parts)))
            writer.write(take(readings, order[starts[number] : starts[number + 1]]))
            parts += writer.close()
        return self


def _layout(number: int) -> Layout:
    return replace(_READINGS, name=str(number))


def collect_readings(store: Store, series: Sequence[Series], folder: Path) -> list[Readings]:
    """Write a table for each series under `folder`."""
    events = store.table(EVENTS)
    rows = max(WINDOW_ROWS, 3 * max(part.rows for part in events.parts), events.rows // MAX_TASKS)
    jobs = [(at, window, events.within(window)) for at, window in enumerate(tile(events.parts, Window(), rows))]
    types = [(event.type, number, event.floating) for number, chosen in enumerate(series) for event in chosen.events]
    io_calls = [event.type for event in store.manifest.event_types if event.kind == CallKind.MPI_IO]
    parts = map_tasks(_collect, jobs, types=np.array(sorted(types), np.int64).T, io_calls=io_calls, folder=folder)
    return compute("metrics", task(_finish, reduce_tree(_join, parts)))


def _collect(job: tuple[int, Window, Table], *, types: np.ndarray, io_calls: list[int], folder: Path) -> _Joiner:
    number, whole, events = job
    joiner = _Joiner(folder, (number, number), int(types[1].max()) + 1)
    for window in tile([file.groups[index] for file, index in events.row_groups(whole)], whole, WINDOW_ROWS):
        groups = scan_events(events, ["thread", "time_ns", "pairs", "signs"], window)
        joiner.add([_samples(rows, pairs, io_calls, *types) for rows, pairs in groups])
    return joiner.flush()


def _samples(
    rows: Columns, pairs: Columns, io_calls: list[int], types: np.ndarray, series: np.ndarray, floating: np.ndarray
) -> Columns:
    found = np.flatnonzero(np.isin(pairs["type"], types.astype(np.uint32), kind="sort"))
    before = (found - 1).clip(min=0)  # a call's size comes on entry, and again with its exit
    found = found[~np.isin(pairs["type"][before], io_calls) | (pairs["value"][before] != 0)]
    row, bits = np.searchsorted(offsets(rows["pairs"]), found, "right") - 1, pairs["value"][found]
    type_row = np.searchsorted(types, pairs["type"][found])
    whole = np.where(rows["signs"][row] & UNSIGNED_VALUES, bits.view(np.uint64), bits)
    value = np.where(floating[type_row], bits.view(np.float64), whole)
    samples = (
        series[type_row].astype(np.int32),
        rows["thread"][row],
        rows["time_ns"][row],
        value,
        np.zeros(len(row), bool),
    )
    return take(dict(zip(_SAMPLES.columns, samples, strict=True)), np.abs(value) < _MAX_VALUE)


def _join(joiners: list[_Joiner]) -> _Joiner:
    whole = _Joiner(joiners[0].folder, (joiners[0].name[0], joiners[-1].name[1]), len(joiners[0].parts))
    for joiner in joiners:
        whole.falls += joiner.falls
        for parts, more in zip(whole.parts, joiner.parts, strict=True):
            parts += more
    whole.add([joiner.carry for joiner in joiners])
    return whole.flush()


def _finish(run: _Joiner) -> list[Readings]:
    threads = run.add_firsts()
    return [
        Readings(Table(run.folder, _layout(number), tuple(parts)), int(threads[number]), int(run.falls[number]))
        for number, parts in enumerate(run.flush().parts)
    ]
