"""Exact DBSCAN (Ester et al.) on a grid, in steps that each see one block of points.

Cells have diagonal eps, so a cell that weighs `min_points` is all core ("dense"), and only the few points of the other
("sparse") cells need their neighbours counted. Memory follows the number of cells, not of points.

1. `summarise` and `merge_cells`: each cell's weight and extreme points, and the points of the sparse cells.
2. `plan`: link dense cells whose extreme points are within eps; bounding boxes rule most other links out.
3. `probe` and `merge_probes`: count the sparse points' neighbours, and fetch witnesses to the undecided links.
4. `resolve`: clusters. A border point joins its nearest core point, so the order of points changes nothing.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from traceprism.clustering import grid_kernels as kernels
from traceprism.clustering.lookup import Lookup
from traceprism.support.arrays import factorize, offsets

MAX_DIMENSIONS = 3  # a cell has 21 neighbours in two dimensions, 117 in three and over 600 in four
MAX_HELD = 1 << 21  # cells, sparse points or witnesses in one task
UNWEIGHTED = np.empty(0)
_MARGIN = 3  # empty cells around the bounds, so that a neighbour's key never wraps into another row


class GridUseless(Exception):
    """The grid would not be smaller than the points. The message says why."""


def bounds(points: np.ndarray) -> np.ndarray:
    """The lowest and the highest value on each axis. A column at a time is ten times faster than `min(axis=0)`."""
    return np.array([[axis.min(initial=np.inf), axis.max(initial=-np.inf)] for axis in points.T]).T


@dataclass(frozen=True)
class Grid:
    eps: float
    min_points: float
    low: np.ndarray
    side: float
    strides: np.ndarray

    @classmethod
    def over(cls, limits: np.ndarray, eps: float, min_points: float) -> Grid:
        (low, high), eps = limits, min(eps, 1e100)  # its square must be finite
        if len(low) > MAX_DIMENSIONS:
            raise GridUseless(f"{len(low)} features are too many for a grid")
        side = eps / np.sqrt(len(low)) * (1 - 1e-6)  # rounding must not put points further than eps in one cell
        spans = np.floor((high - low) / side) + 2 * _MARGIN + 1
        if spans.max() > 2**28 or np.log2(spans).sum() > 62:
            raise GridUseless("eps is too small for a grid over the features' range")
        strides = np.cumprod([1, *spans[:-1].astype(np.int64)])
        return cls(float(eps), min_points, low - _MARGIN * side, float(side), strides)

    @cached_property
    def steps(self) -> np.ndarray:
        """The differences between a cell's key and those of the cells within eps of it, its own included."""
        moves = np.array(list(itertools.product(range(-2, 3), repeat=len(self.low))))
        gaps = np.square(np.maximum(np.abs(moves) - 1, 0) * self.side).sum(axis=1)
        return moves[gaps <= self.eps**2] @ self.strides

    def keys(self, points: np.ndarray) -> np.ndarray:
        keys = np.empty(len(points), np.int64)
        kernels.cell_keys(points, self.low, 1 / self.side, self.strides, keys)
        return keys

    def cells_of(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The distinct cell keys, each point's position among them, and a point of each."""
        codes, first = factorize(keys := self.keys(points))
        return keys[first], codes, first


class Cells(NamedTuple):
    keys: np.ndarray
    weights: np.ndarray
    extremes: np.ndarray  # (cell, 2 x axes, axis): the lowest point along each axis, then the highest
    sparse: np.ndarray  # every point of the cells lighter than `min_points`
    sparse_weights: np.ndarray


def summarise(grid: Grid, points: np.ndarray, weights: np.ndarray = UNWEIGHTED) -> Cells:
    keys, codes, first = grid.cells_of(points)
    totals, extremes = np.zeros(len(keys)), np.repeat(points[first, None], 2 * points.shape[1], axis=1)
    kernels.weigh_cells(points, weights, codes, totals, extremes)
    rows = np.flatnonzero((totals < grid.min_points)[codes])
    return Cells(keys, totals, extremes, points[rows], weights[rows] if len(weights) else np.ones(len(rows)))


def merge_cells(parts: Sequence[Cells], grid: Grid) -> Cells:
    _, totals, extremes, sparse, sparse_weights = map(np.concatenate, zip(*parts, strict=True))
    weights = np.zeros(extremes.shape[:2])
    weights[:, 0] = totals
    cells = summarise(grid, extremes.reshape(-1, len(grid.low)), weights.ravel())
    _require_bounded(len(cells.keys))
    keys, codes, _ = grid.cells_of(sparse)
    rows = np.flatnonzero(np.isin(keys, cells.keys[cells.weights < grid.min_points])[codes])
    _require_bounded(len(rows))
    return cells._replace(sparse=sparse[rows], sparse_weights=sparse_weights[rows])


def _require_bounded(held: int) -> None:
    if held > MAX_HELD:
        raise GridUseless(f"with this eps and min_points the grid would hold over {MAX_HELD:,} cells or points")


@dataclass(frozen=True)
class CellIndex:
    """The occupied cells in key order, and the sparse points: those of cell c are rows starts[c] to starts[c + 1]."""

    grid: Grid
    keys: np.ndarray
    lookup: Lookup
    starts: np.ndarray
    sparse: np.ndarray

    def locate(self, points: np.ndarray) -> np.ndarray:
        return self.lookup(self.grid.keys(points))

    def by_cell(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The order that groups points by cell, and where each cell starts in it."""
        cells = self.locate(points)
        return np.argsort(cells, kind="stable"), offsets(np.bincount(cells, minlength=len(self.keys)))


@dataclass(frozen=True)
class Plan:
    index: CellIndex
    extremes: np.ndarray
    dense: np.ndarray
    parent: np.ndarray  # the dense cells joined so far
    undecided: np.ndarray  # pairs of dense cells that may yet be linked
    watched: tuple[np.ndarray, np.ndarray, np.ndarray]  # per cell, its sparse and undecided neighbours and their steps


def plan(cells: Cells, grid: Grid) -> Plan:
    order = np.argsort(cells.keys)
    keys, extremes, dense = cells.keys[order], cells.extremes[order], cells.weights[order] >= grid.min_points
    index = CellIndex(grid, keys, Lookup.of(keys), np.empty(0), cells.sparse)
    order, starts = index.by_cell(cells.sparse)
    index = replace(index, starts=starts, sparse=cells.sparse[order])

    dimensions = len(grid.low)
    low, high = (np.diagonal(half, axis1=1, axis2=2) for half in np.split(extremes, 2, axis=1))
    links = []
    for direction, step in enumerate(grid.steps):
        other = index.lookup(keys + step)
        one = np.flatnonzero(other < len(keys))
        other = other[one]
        gaps = np.maximum(np.maximum(low[one] - high[other], low[other] - high[one]), 0)
        near = np.square(gaps).sum(axis=1) <= grid.eps**2
        links.append(np.column_stack([one, other, np.full(len(one), direction)])[near].astype(np.int32))
    one, other, directions = np.concatenate(links).T

    parent, both_dense = np.arange(len(keys)), dense[one] & dense[other]
    corners = 2 * dimensions * np.arange(len(keys) + 1), extremes.reshape(-1, dimensions)
    kernels.join_cells(_pairs(one, other, both_dense & (one < other)), *corners, grid.eps**2, parent)
    undecided = both_dense & (parent[one] != parent[other])
    rows = np.flatnonzero(undecided | ~dense[other])
    rows = rows[np.argsort(one[rows], kind="stable")]
    watched = offsets(np.bincount(one[rows], minlength=len(keys))), other[rows], directions[rows]
    return Plan(index, extremes, dense, parent, _pairs(one, other, undecided & (one < other)), watched)


def _pairs(one: np.ndarray, other: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    return np.column_stack([one[chosen], other[chosen]]).astype(np.int64)


class Probe(NamedTuple):
    """What some points mean to each sparse point, and those of them that may link two dense cells."""

    counts: np.ndarray  # weight within eps
    touches: np.ndarray  # (point, step): the cell that is this step behind has a core point within eps
    nearest: np.ndarray  # squared distance to the nearest core point
    nearest_cell: np.ndarray
    witnesses: np.ndarray


def probe(plan: Plan, points: np.ndarray, weights: np.ndarray = UNWEIGHTED, *, all_core: bool = False) -> Probe:
    index, queries = plan.index, len(plan.index.sparse)
    touches, witness = np.zeros((queries, len(index.grid.steps)), bool), np.zeros(len(points), bool)
    found = np.zeros(queries), touches, np.full(queries, np.inf), np.full(queries, -1)
    block = points, weights, index.locate(points), plan.dense | all_core
    sparse = index.starts, index.sparse
    kernels.probe_cells(block, plan.watched, sparse, plan.extremes, index.grid.eps**2, (*found, witness))
    return Probe(*found, _distinct(points[witness]))


def _distinct(points: np.ndarray) -> np.ndarray:
    return np.unique(points, axis=0) if len(points) > 1 else points


def merge_probes(parts: Sequence[Probe]) -> Probe:
    whole = parts[0]
    for part in parts[1:]:
        tied = (part.nearest == whole.nearest) & (part.nearest_cell < whole.nearest_cell)
        cell = np.where((part.nearest < whole.nearest) | tied, part.nearest_cell, whole.nearest_cell)
        nearest = np.minimum(whole.nearest, part.nearest)
        whole = Probe(whole.counts + part.counts, whole.touches | part.touches, nearest, cell, whole.witnesses)
    witnesses = _distinct(np.concatenate([part.witnesses for part in parts]))
    _require_bounded(len(witnesses))
    return whole._replace(witnesses=witnesses)


@dataclass(frozen=True)
class GridClusters:
    """The result, for the points that were clustered: a label and core flag per cell, then per sparse point."""

    index: CellIndex
    labels: np.ndarray  # from 0, in the order of each cluster's lowest cell; -1 is noise
    core: np.ndarray

    def owners(self, points: np.ndarray) -> np.ndarray:
        """Each point's position in `labels` and `core`."""
        cells = self.index.locate(points)
        kernels.find_owners(points, cells, self.index.starts, self.index.sparse)
        return cells

    def label(self, points: np.ndarray) -> np.ndarray:
        return self.labels.take(self.owners(points))

    @property
    def count(self) -> int:
        return int(self.labels.max(initial=-1)) + 1


def resolve(plan: Plan, found: Probe) -> GridClusters:
    index, grid, parent = plan.index, plan.index.grid, plan.parent.copy()
    core = found.counts >= grid.min_points
    found = merge_probes([found, probe(plan, index.sparse[core], all_core=True)])

    order, starts = index.by_cell(found.witnesses)
    kernels.join_cells(plan.undecided, starts, found.witnesses[order], grid.eps**2, parent)
    home = np.repeat(np.arange(len(parent)), np.diff(index.starts))
    query, direction = np.nonzero(found.touches & core[:, None])
    touched = np.column_stack([home[query], index.lookup(index.keys[home[query]] - grid.steps[direction])])
    kernels.join_cells(touched, np.arange(len(parent) + 1), plan.extremes[:, 0].copy(), np.inf, parent)

    has_core = plan.dense.copy()
    has_core[home[core]] = True
    number = np.cumsum(has_core & (parent == np.arange(len(parent)))) - 1
    labels = np.append(np.where(has_core, number[parent], -1), -1)  # the last stands for "no core point within eps"
    labels = np.concatenate([labels[:-1], labels[np.where(core, home, found.nearest_cell)]]).astype(np.int32)
    return GridClusters(index, labels, np.concatenate([plan.dense, core]))


def dbscan(points: np.ndarray, eps: float, min_points: float, weights: np.ndarray = UNWEIGHTED) -> np.ndarray:
    """The labels of one block of points."""
    if not len(points):
        return np.empty(0, np.int32)
    grid = Grid.over(bounds(points), eps, min_points)
    planned = plan(summarise(grid, points, weights), grid)
    return resolve(planned, probe(planned, points, weights)).label(points)
