"""Useful time, counters and call time in any stretches of the run, such as a loop's iterations."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from operator import attrgetter, itemgetter
from typing import NamedTuple

import numpy as np
from dask.delayed import Delayed

from traceprism.efficiency.factors import Usage, factors
from traceprism.efficiency.kernels import share_out
from traceprism.model.operations import IO_KINDS, MPI_KINDS, CallKind, kind_mask
from traceprism.model.window import Window
from traceprism.runtime.graph import MAX_TASKS, compute, map_tasks, reduce_tree, task
from traceprism.spans.activity import Activity
from traceprism.spans.sums import paired_counts
from traceprism.store.tables import Table
from traceprism.support.arrays import Columns, concat, take

BATCH_ROWS = 1 << 18  # measured stretches that the client holds at once
MAX_CELLS = 1 << 21  # stretches x threads in one task
_TASK_ROWS = 1 << 20
_COUNTERS = ("instructions", "cycles")
_CALL_TIMES = {
    "mpi_ns": MPI_KINDS,
    "io_ns": IO_KINDS,
    "flush_ns": (CallKind.FLUSH,),
    "untraced_ns": (CallKind.UNTRACED,),
}

Sums = list[tuple[np.ndarray, np.ndarray]]  # per piece: time by stretch and column, and counts by stretch
Found = dict[int, tuple[list[Columns], np.ndarray]]  # per series: its pieces' rows, and each thread's useful time


@dataclass(frozen=True)
class Measured:
    rows: Columns  # one per stretch; a counter that was not read there is NaN
    usage: Usage  # of all the stretches together


class _Piece(NamedTuple):
    """Some consecutive stretches of one series."""

    series: int
    starts: np.ndarray
    ends: np.ndarray
    columns: int  # one per thread, or one for all

    @property
    def cells(self) -> int:
        return len(self.starts) * (self.columns + 16)  # call kinds and counters take about as much as 16 threads


def measure(
    activity: Activity, series: Sequence[np.ndarray], label: str, *, calls: bool = True, pooled: Collection[int] = ()
) -> list[Measured]:
    """Measure each series: an (n, 2) array of sorted, disjoint stretches. Series share passes over the data.

    A burst split by an edge gives each side its share of the counters. The series numbered in `pooled` count all
    threads as one, which is far cheaper on a wide run and leaves only their totals meaningful.
    """
    pieces = []
    for number, edges in enumerate(series):
        columns = 1 if number in pooled else len(activity.thread_totals["has_state"])
        step = max(1, MAX_CELLS // (columns + 16))
        starts, ends = edges.T.copy()
        pieces += [
            _Piece(number, starts[at : at + step], ends[at : at + step], columns) for at in range(0, len(edges), step)
        ]
    pieces.sort(key=lambda piece: piece.starts[0])
    graph = [_bundle_graph(activity, bundle, calls) for bundle in _batches(pieces, attrgetter("cells"), MAX_CELLS)]
    found = compute(label, reduce_tree(_collect, graph, fan_in=32)) if graph else {}
    return [_assemble(found[number], activity.active_threads, number in pooled) for number in range(len(series))]


def measure_in_batches(
    activity: Activity, series: Sequence[np.ndarray], label: str, *, pooled: Collection[int] = ()
) -> Iterator[Iterator[tuple[slice, Measured]]]:
    """As `measure`, for any number of stretches: per series, its consecutive slices, each measured when asked for."""

    def measured() -> Iterator[tuple[int, slice, Measured]]:
        for batch in _batches(slices, lambda own: own[1].stop - own[1].start, BATCH_ROWS):
            together = [at for at, (number, _) in enumerate(batch) if number in pooled]
            found = measure(activity, [series[number][rows] for number, rows in batch], label, pooled=together)
            yield from ((*own, found.pop(0)) for own in batch)

    slices = [
        (number, slice(*bounds))
        for number, edges in enumerate(series)
        for bounds in pairwise(np.linspace(0, len(edges), -(-len(edges) // BATCH_ROWS) + 1).astype(int).tolist())
    ]
    return ((own[1:] for own in parts) for _, parts in groupby(measured(), itemgetter(0)))


def _batches[T](items: Iterable[T], size: Callable[[T], int], limit: int) -> Iterator[list[T]]:
    """Runs of items whose sizes add up to at most `limit`, or single larger ones."""
    batch: list[T] = []
    held = 0
    for item in items:
        if batch and held + size(item) > limit:
            yield batch
            batch, held = [], 0
        batch.append(item)
        held += size(item)
    yield from filter(None, [batch])


def _bundle_graph(activity: Activity, pieces: list[_Piece], calls: bool) -> Delayed:
    window = Window(int(pieces[0].starts[0]), int(max(piece.ends[-1] for piece in pieces)))
    rows = max(_TASK_ROWS, sum(piece.cells for piece in pieces))
    counters, sums = [name for name in _COUNTERS if name in activity.counters], []
    uncounted = (activity.thread_totals["has_state"] == 0) & (activity.thread_totals["bursts"] > 0)  # device streams
    skipped = uncounted if uncounted.any() else None
    # Functions nest, so in a deep recursion each iteration would be visited once for every function around it.
    functions = np.array(kind_mask([CallKind.FUNCTION]))
    sources = [(activity.bursts, "thread", counters, skipped), *[(activity.calls, "kind", [], functions)] * calls]
    for table, by, counts, left_out in sources:
        blocks = table.within(window).split(max(rows, table.rows // MAX_TASKS))
        parts = map_tasks(_share_out, blocks, pieces=pieces, by=by, counts=counts, skipped=left_out)
        sums.append(reduce_tree(_add, parts, fan_in=3))
    return task(_finalise, *sums, pieces=pieces, counters=counters)


def _share_out(table: Table, *, pieces: list[_Piece], by: str, counts: list[str], skipped: np.ndarray | None) -> Sums:
    widths = [piece.columns if by == "thread" else max(CallKind) + 1 for piece in pieces]
    sums = [
        (np.zeros((len(piece.ends), width), np.int64), np.zeros((len(piece.ends), len(counts))))
        for piece, width in zip(pieces, widths, strict=True)
    ]
    for file, index in table.row_groups():
        group = file.groups[index]
        touched = [
            at
            for at, piece in enumerate(pieces)
            if piece.ends.searchsorted(group.begin, "right") < piece.starts.searchsorted(group.end)
        ]
        if touched:
            rows = file.read(index, [by, "begin_ns", "end_ns", *counts])
            if skipped is not None:
                rows = take(rows, ~skipped[rows[by]])
            values = np.array([read for read in paired_counts(rows) if len(read)], np.int64).reshape(
                len(counts), len(rows[by])
            )
            for at in touched:
                column, stretches = rows[by] * (widths[at] > 1), (pieces[at].starts, pieces[at].ends)
                share_out(column, rows["begin_ns"], rows["end_ns"], values, stretches, *sums[at])
    return sums


def _add(parts: list[Sums]) -> Sums:
    return [tuple(sum(own[1:], own[0]) for own in zip(*piece, strict=True)) for piece in zip(*parts, strict=True)]


def _finalise(bursts: Sums, calls: Sums | None = None, *, pieces: list[_Piece], counters: list[str]) -> Found:
    results = []
    for at, ((number, starts, ends, _), (useful, counts)) in enumerate(zip(pieces, bursts, strict=True)):
        rows = {"begin_ns": starts, "end_ns": ends, "runtime_ns": ends - starts}
        rows |= {"useful_total_ns": useful.sum(axis=1, dtype=float), "useful_max_ns": useful.max(axis=1)}
        read = dict(zip(counters, np.where(counts > 0, counts, np.nan).T, strict=True))
        rows |= {f"useful_{name}": read.get(name, np.full(len(ends), np.nan)) for name in _COUNTERS}
        if calls:
            rows |= {
                name: calls[at][0][:, kind_mask(own)].sum(axis=1, dtype=float) for name, own in _CALL_TIMES.items()
            }
        results.append({number: ([rows], useful.sum(axis=0))})
    return _collect(results)


def _collect(parts: list[Found]) -> Found:
    """On the workers, so that one total per thread reaches the client, and not one for every piece."""
    whole: Found = {}
    for part in parts:
        for number, (rows, useful) in part.items():
            earlier_rows, earlier_useful = whole.get(number, ([], 0))
            whole[number] = earlier_rows + rows, earlier_useful + useful
    return whole


def _assemble(found: tuple[list[Columns], np.ndarray], active: np.ndarray, pooled: bool) -> Measured:
    rows, useful = concat(found[0]), found[1] if pooled else found[1][active]
    instructions, cycles = (int(np.nansum(rows[f"useful_{name}"])) or None for name in _COUNTERS)
    return Measured(
        rows | factors(rows, len(active)), Usage(int(rows["runtime_ns"].sum()), useful, instructions, cycles)
    )
