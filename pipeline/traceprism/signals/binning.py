"""Signals over any stretch of the run, at any resolution, as a Dask graph."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from dask.delayed import Delayed

from traceprism.model.operations import MPI_KINDS, PERTURBING_KINDS, kind_mask
from traceprism.model.tracks import TrackKind
from traceprism.model.window import Window
from traceprism.runtime.graph import MAX_TASKS, map_tasks, reduce_tree, task
from traceprism.signals.kernels import integrate
from traceprism.spans.activity import Activity
from traceprism.store.store import MESSAGES, Store
from traceprism.store.tables import Table
from traceprism.support.arrays import Columns

MEANINGS = {
    "computing": "threads computing",
    "devices_computing": "streams of devices that run a computing kernel",
    "burst_length": "summed length in ns of the bursts in progress",
    "ipc": "instructions per cycle of the bursts in progress",
    "in_mpi": "threads in an MPI call",
    "perturbed": "threads flushing the trace, in I/O or not traced",
    "bytes_in_flight": "bytes sent and not yet received",
}
_TASK_ROWS = 1 << 20


@dataclass(frozen=True)
class Grid:
    """Equal bins from `begin`; the last may be shorter. With `ranks`, one row for each; else one row for all."""

    begin: int
    end: int
    width: int
    ranks: range | None = None

    @classmethod
    def over(cls, begin: int, end: int, bins: int, ranks: range | None = None) -> Grid:
        return cls(begin, end, max(1, -(-(end - begin) // bins)), ranks)

    @property
    def edges(self) -> np.ndarray:
        return np.append(np.arange(self.begin, self.end, self.width), self.end)

    @property
    def shape(self) -> tuple[int, int]:
        return 1 if self.ranks is None else len(self.ranks), -(-(self.end - self.begin) // self.width)

    def rows_of(self, rank: np.ndarray) -> np.ndarray:
        if self.ranks is None:
            return np.zeros_like(rank)
        return np.where((rank >= self.ranks.start) & (rank < self.ranks.stop), rank - self.ranks.start, -1)


@dataclass(frozen=True)
class _Source:
    """A table whose rows are intervals, and the signals that they feed."""

    table: Table
    columns: tuple[str, ...]  # thread, begin and end come first
    heights: Callable[[Columns], np.ndarray]
    largest: dict[str, Callable[[int], float]]  # per signal, a bound on its integral over a bin of this width

    def scales(self, grid: Grid) -> np.ndarray:
        """Powers of two that use an int64's range without passing it."""
        return np.array([2.0 ** (61 - int(bound(grid.width) + 1).bit_length()) for bound in self.largest.values()])


def signal_graph(store: Store, activity: Activity, grids: Sequence[Grid]) -> list[Delayed]:
    """Per grid, the lazy signals by name: the mean over each bin, as float32 of the grid's shape.

    The grids share one pass over the data. A signal that the trace cannot give is left out.
    """
    rank = store.threads["rank"]
    window = Window(min(grid.begin for grid in grids), max(grid.end for grid in grids))
    if all(grid.ranks is not None for grid in grids):
        ranks = [bound for grid in grids if grid.ranks for bound in (grid.ranks.start, grid.ranks.stop)]
        window = Window(window.begin, window.end, *np.searchsorted(rank, [min(ranks), max(ranks)]).tolist())
    rows = max(_TASK_ROWS, 4 * sum(grid.shape[0] * grid.shape[1] for grid in grids))
    sources, sums, shared_rank = _sources(store, activity), [], task(np.copy, a=rank)
    for source in sources:
        constants = {"columns": source.columns, "heights": source.heights, "window": window}
        scaled = [(grid, source.scales(grid)) for grid in grids]
        table = source.table.within(window)
        blocks = table.split(max(rows, table.rows // MAX_TASKS))
        parts = map_tasks(_integrate, blocks, shared_rank, grids=scaled, **constants)
        sums.append(reduce_tree(_add, parts, fan_in=3))
    scales = [[dict(zip(source.largest, source.scales(grid), strict=True)) for source in sources] for grid in grids]
    return [task(_finalise, *sums, index=at, grid=grid, scales=scales[at]) for at, grid in enumerate(grids)]


def signal_names(store: Store, activity: Activity) -> list[str]:
    summed = {name for source in _sources(store, activity) for name in source.largest}
    return [name for name in MEANINGS if name in summed or (name == "ipc" and "cycles" in summed)]


def _sources(store: Store, activity: Activity) -> list[_Source]:
    manifest, span, interval = store.manifest, store.span, ("thread", "begin_ns", "end_ns")
    counters = ("instructions", "cycles") if {"instructions", "cycles"} <= {*activity.counters} else ()

    def times(factor: int | None) -> Callable[[int], float]:
        return lambda width: width * (factor or 0)

    def total(count: int | None) -> Callable[[int], float]:
        return lambda width: count or 0

    largest = {"computing": times(manifest.threads), "burst_length": times(manifest.threads * (span.end - span.begin))}
    largest |= {name: total(activity.index.counter_totals[name]) for name in counters}
    burst_heights: Callable[[Columns], np.ndarray] = _burst_heights
    if (is_stream := activity.tracks["kind"] == TrackKind.DEVICE_STREAM).any():
        largest["devices_computing"], burst_heights = largest["computing"], partial(_with_devices, is_stream)
    sources = [_Source(activity.bursts, interval + counters, burst_heights, largest)]
    kinds = {site.kind for site in activity.index.sites}
    shown = {name: own for name, own in (("in_mpi", MPI_KINDS), ("perturbed", PERTURBING_KINDS)) if kinds & {*own}}
    if shown:
        heights = partial(_call_heights, np.array([kind_mask(own) for own in shown.values()], float))
        largest = dict.fromkeys(shown, times(manifest.threads * 64))  # calls of several types can be open at once
        sources.append(_Source(activity.calls, (*interval, "kind"), heights, largest))
    if manifest.records["messages"]:
        columns = "sender", "logical_send_ns", "physical_receive_ns", "size"
        largest = {"bytes_in_flight": times(manifest.message_bytes)}
        sources.append(_Source(store.table(MESSAGES), columns, _message_heights, largest))
    return sources


def _burst_heights(bursts: Columns) -> np.ndarray:
    heights = np.empty((4 if "cycles" in bursts else 2, len(bursts["thread"])))
    heights[0], heights[1] = 1, bursts["end_ns"] - bursts["begin_ns"]
    if "cycles" in bursts:
        per_ns = ((bursts["instructions"] >= 0) & (bursts["cycles"] >= 0)) / heights[1]
        heights[2], heights[3] = bursts["instructions"] * per_ns, bursts["cycles"] * per_ns
    return heights


def _with_devices(is_stream: np.ndarray, bursts: Columns) -> np.ndarray:
    """A kernel counts in a last signal of its own, and in none of the hosts'."""
    kernels = is_stream[bursts["thread"]]
    return np.vstack([_burst_heights(bursts) * ~kernels, kernels])


def _call_heights(by_kind: np.ndarray, calls: Columns) -> np.ndarray:
    return by_kind.take(calls["kind"], axis=1)


def _message_heights(messages: Columns) -> np.ndarray:
    return messages["size"].clip(min=0).astype(float)[None]


def _integrate(
    table: Table,
    rank: np.ndarray,
    *,
    columns: tuple[str, ...],
    heights: Callable[[Columns], np.ndarray],
    window: Window,
    grids: list[tuple[Grid, np.ndarray]],
) -> list[np.ndarray]:
    rows = [grid.rows_of(rank) for grid, _ in grids]
    steps = [np.zeros((grid.shape[0], grid.shape[1] + 1, len(scales)), np.int64) for grid, scales in grids]
    for file, index in table.row_groups(window):
        touched = [at for at, (grid, _) in enumerate(grids) if file.groups[index].touches(Window(grid.begin, grid.end))]
        if touched:
            intervals = file.read(index, columns)
            (thread, begin, end), tops = (intervals[name] for name in columns[:3]), heights(intervals)
            for at in touched:
                grid, scales = grids[at]
                integrate(thread, begin, end, tops, rows[at], (grid.begin, grid.end, grid.width), scales, steps[at])
    return steps


def _add(parts: list[list[np.ndarray]]) -> list[np.ndarray]:
    return [sum(steps[1:], steps[0]) for steps in zip(*parts, strict=True)]


def _finalise(*sums: list[np.ndarray], index: int, grid: Grid, scales: list[dict[str, float]]) -> Columns:
    means, widths = {}, np.diff(grid.edges)
    for steps, own in zip(sums, scales, strict=True):
        for signal, (name, scale) in enumerate(own.items()):
            means[name] = (steps[index][:, :-1, signal].cumsum(axis=1) / (scale * widths)).astype(np.float32)
    if "cycles" in means:
        instructions, cycles = means.pop("instructions"), means.pop("cycles")
        means["ipc"] = np.divide(instructions, cycles, out=np.full_like(cycles, np.nan), where=cycles > 0)
    return means
