"""Useful time, counters and call time in any stretches of the run, such as a loop's iterations."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from traceprism.arrays import Columns, concat
from traceprism.bursts.activity import Activity
from traceprism.efficiency.factors import Usage, factors
from traceprism.efficiency.kernels import share_out
from traceprism.runtime.graph import compute, map_tasks, reduce_tree, task
from traceprism.store.model import IO_KINDS, MPI_KINDS, CallKind, Window, kind_mask
from traceprism.store.tables import Table

MAX_CELLS = 1 << 21  # stretches x threads in one task
_TASK_ROWS = 1 << 20
_COUNTERS = ("instructions", "cycles")
_CALL_TIMES = {
    "mpi_ns": MPI_KINDS,
    "io_ns": IO_KINDS,
    "flush_ns": (CallKind.FLUSH,),
    "untraced_ns": (CallKind.UNTRACED,),
}

Piece = tuple[np.ndarray, np.ndarray]  # begins and ends of some consecutive stretches of one series
Sums = list[tuple[np.ndarray, np.ndarray]]  # per piece: time by stretch and column, and counts by stretch


@dataclass(frozen=True)
class Measured:
    rows: Columns  # one per stretch; a counter that was not read there is NaN
    usage: Usage  # of all the stretches together


def measure(activity: Activity, series: Sequence[np.ndarray], label: str, *, calls: bool = True) -> list[Measured]:
    """Measure each series: an (n, 2) array of sorted, disjoint stretches. Series share passes over the data.

    A burst split by an edge gives each side its share of the counters.
    """
    if not series:
        return []
    threads = len(activity.thread_totals["has_state"])
    step = max(1, MAX_CELLS // threads)
    owners = [(owner, at) for owner, edges in enumerate(series) for at in range(0, len(edges), step)]
    owners.sort(key=lambda own: series[own[0]][own[1], 0])
    pieces = [tuple(series[owner][at : at + step].T.copy()) for owner, at in owners]
    counters = [name for name in _COUNTERS if name in activity.counters]

    graph = []
    for bundle in _bundles(pieces, step):
        window = Window(int(bundle[0][0][0]), int(max(ends[-1] for _, ends in bundle)))
        rows = max(_TASK_ROWS, threads * sum(len(starts) for starts, _ in bundle))
        tables = [(activity.bursts, "thread", threads, counters)] + [
            (activity.calls, "kind", max(CallKind) + 1, [])
        ] * calls
        sums = []
        for table, by, width, counts in tables:
            parts = map_tasks(
                _share_out, table.within(window).split(rows), pieces=bundle, by=by, width=width, counts=counts
            )
            sums.append(reduce_tree(_add, parts, fan_in=3))
        graph.append(task(_finalise, *sums, pieces=bundle, counters=counters))

    results = [result for bundle in compute(label, graph) for result in bundle]
    by_owner: list[list] = [[] for _ in series]
    for (owner, _), result in zip(owners, results, strict=True):
        by_owner[owner].append(result)
    return [_assemble(own, activity.active_threads) for own in by_owner]


def _bundles(pieces: list, stretches: int) -> Iterator[list[Piece]]:
    bundle: list[Piece] = []
    for piece in pieces:
        if sum(len(starts) for starts, _ in [*bundle, piece]) > stretches:
            yield bundle
            bundle = []
        bundle.append(piece)
    yield from filter(None, [bundle])


def _share_out(table: Table, *, pieces: list[Piece], by: str, width: int, counts: list[str]) -> Sums:
    sums = [(np.zeros((len(ends), width), np.int64), np.zeros((len(ends), len(counts)))) for _, ends in pieces]
    for file, index in table.row_groups():
        group = file.groups[index]
        touched = [
            at
            for at, (starts, ends) in enumerate(pieces)
            if ends.searchsorted(group.begin, "right") < starts.searchsorted(group.end)
        ]
        if touched:
            rows = file.read(index, [by, "begin_ns", "end_ns", *counts])
            values = np.array([rows[name] for name in counts], np.int64).reshape(len(counts), group.rows)
            for at in touched:
                share_out(rows[by], rows["begin_ns"], rows["end_ns"], values, pieces[at], *sums[at])
    return sums


def _add(parts: list[Sums]) -> Sums:
    return [tuple(sum(own[1:], own[0]) for own in zip(*piece, strict=True)) for piece in zip(*parts, strict=True)]


def _finalise(bursts: Sums, calls: Sums | None = None, *, pieces: list[Piece], counters: list[str]) -> list:
    """Per piece: its rows, and each thread's useful time in all of it."""
    results = []
    for at, ((starts, ends), (useful, counts)) in enumerate(zip(pieces, bursts, strict=True)):
        rows = {"begin_ns": starts, "end_ns": ends, "runtime_ns": ends - starts}
        rows |= {"useful_total_ns": useful.sum(axis=1, dtype=float), "useful_max_ns": useful.max(axis=1)}
        read = dict(zip(counters, np.where(counts > 0, counts, np.nan).T, strict=True))
        rows |= {f"useful_{name}": read.get(name, np.full(len(ends), np.nan)) for name in _COUNTERS}
        if calls:
            rows |= {
                name: calls[at][0][:, kind_mask(own)].sum(axis=1, dtype=float) for name, own in _CALL_TIMES.items()
            }
        results.append((rows, useful.sum(axis=0)))
    return results


def _assemble(pieces: list[tuple[Columns, np.ndarray]], active: np.ndarray) -> Measured:
    rows = concat([own for own, _ in pieces])
    useful = np.sum([own for _, own in pieces], axis=0)[active]
    instructions, cycles = (int(np.nansum(rows[f"useful_{name}"])) or None for name in _COUNTERS)
    return Measured(
        rows | factors(rows, len(active)), Usage(int(rows["runtime_ns"].sum()), useful, instructions, cycles)
    )
