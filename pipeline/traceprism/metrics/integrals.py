"""The integral of a series over each bin, and over each stretch between given edges."""

from dataclasses import dataclass
from math import frexp
from typing import NamedTuple

import numpy as np
from dask.delayed import Delayed

from traceprism.efficiency.kernels import share_out
from traceprism.metrics.series import Form
from traceprism.model.operations import IO_KINDS, kind_mask
from traceprism.runtime.graph import map_tasks, reduce_tree, task
from traceprism.signals.binning import Grid
from traceprism.signals.kernels import integrate
from traceprism.store.tables import Table
from traceprism.support.arrays import Columns

NS_PER_S = 1e9
_TASK_ROWS = 1 << 20


class Integral(NamedTuple):
    area: np.ndarray  # height x ns
    covered_ns: np.ndarray  # summed over threads


@dataclass(frozen=True)
class Heights:
    """Turns the rows of a table into intervals with a height. With no form, the rows are calls and I/O counts 1."""

    form: Form | None = None
    factor: float = 1
    lag_ns: int = 0

    def __call__(self, rows: Columns) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        begin, end = rows["begin_ns"], rows["end_ns"]
        if self.form is None:
            kept = np.array(kind_mask(IO_KINDS))[rows["kind"]]
            return begin[kept], end[kept], np.ones(np.count_nonzero(kept))
        before, after, length = rows["before"], rows["after"], np.maximum(end - begin, 1)
        kept = end > begin
        if self.form in (Form.LEVEL, Form.PAST_LEVEL):
            height = before if self.form == Form.LEVEL else after
        elif self.form == Form.POWER:
            # A sensor that smooths exponentially reads r where lag * dr/dt = power - r.
            height = (before + after) / 2 + self.lag_ns * (after - before) / length
        elif self.form == Form.AMOUNT:
            begin, end, height, kept = end, end + 1, after * NS_PER_S, after >= 0
        else:  # a count that falls was reset or has wrapped, and says nothing about that interval
            gain = after - before if self.form == Form.TOTAL else after
            begin, height, kept = end - length, gain * NS_PER_S / length, (gain >= 0) & ~np.isnan(before)
        return begin[kept], end[kept], height[kept] * self.factor

    @property
    def columns(self) -> list[str] | None:
        return None if self.form else ["begin_ns", "end_ns", "kind"]


def integral_graph(table: Table, heights: Heights, grid: Grid, edges: Delayed, tasks: int) -> Delayed:
    """The lazy Integrals over the bins of `grid`, and between the rising `edges`. Both are the same however the rows
    are divided: every term is rounded to about 2^-52 of the whole area, and then added exactly."""
    blocks = table.split(max(_TASK_ROWS, table.rows // tasks))
    scale = task(_scale, reduce_tree(sum, map_tasks(_whole_area, blocks, heights=heights), fan_in=32))
    parts = map_tasks(_integrate, blocks, scale, edges, heights=heights, grid=grid)
    return task(_finalise, reduce_tree(_add, parts, fan_in=4), scale)


def _whole_area(table: Table, *, heights: Heights) -> float:
    intervals = map(heights, table.scan(heights.columns))
    return sum(float((np.abs(height) * (end - begin)).sum()) for begin, end, height in intervals)


def _scale(whole_area: float) -> float:
    return 2.0 ** min(52 - frexp(whole_area * 1.01)[1], 1000)  # round numbers stay clear of a power of two


def _integrate(table: Table, scale: float, edges: np.ndarray, *, heights: Heights, grid: Grid) -> list[np.ndarray]:
    steps, stretches = np.zeros((1, grid.shape[1] + 1, 2), np.int64), max(len(edges) - 1, 0)
    covered, areas = np.zeros((stretches, 1), np.int64), np.zeros((stretches, 2))
    for begin, end, height in map(heights, table.scan(heights.columns)):
        zeros, bins = np.zeros(len(begin), np.int32), (grid.begin, grid.end, grid.width)
        tops = np.array([height, np.ones(len(begin))])
        integrate(zeros, begin, end, tops, np.zeros(1, np.int32), bins, np.array([scale, 1]), steps)
        if stretches:
            area = np.rint(height * (end - begin) * scale).astype(np.int64)
            share_out(zeros, begin, end, np.array([area, -area]), (edges[:-1], edges[1:]), covered, areas)
    return [steps[0], areas[:, 0] - areas[:, 1], covered[:, 0]]


def _add(parts: list[list[np.ndarray]]) -> list[np.ndarray]:
    return [sum(arrays[1:], arrays[0]) for arrays in zip(*parts, strict=True)]


def _finalise(sums: list[np.ndarray], scale: float) -> tuple[Integral, Integral]:
    steps, areas, covered = sums
    bins = steps[:-1].cumsum(axis=0)
    return Integral(bins[:, 0] / scale, bins[:, 1]), Integral(areas / scale, covered)
