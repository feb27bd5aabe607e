"""Clustering with no parameters: tune on a sample, run DBSCAN on all bursts, and refine.

Features are logarithms, so a distance is a ratio and no outlier can change the scale. They are rounded to a fine
lattice, which turns any number of bursts into a bounded set of weighted points in one pass.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from traceprism.arrays import factorize, length
from traceprism.clustering import tuner
from traceprism.clustering.features import APART, Space, durations
from traceprism.clustering.fitted import Fitted, fit_by_pass
from traceprism.clustering.grid import Grid, dbscan
from traceprism.clustering.sampling import Sample
from traceprism.runtime.graph import compute, map_tasks, reduce_tree
from traceprism.store.tables import Table


class _Scale(NamedTuple):
    """Distances between logarithms. Durations are noisier than counters."""

    step: float  # of the lattice
    resolution: float  # smaller differences never split a cluster
    near: float  # noise this near a cluster joins it, and this near other noise is grouped with it


_COUNTERS, _DURATIONS = _Scale(1 / 128, 0.02, 0.1), _Scale(1 / 32, 0.1, 0.4)


@dataclass(frozen=True)
class Lattice:
    """The occupied nodes in key order, with their bursts and time."""

    grid: Grid
    keys: np.ndarray
    totals: np.ndarray  # (2, node)

    @property
    def points(self) -> np.ndarray:
        steps = self.keys[:, None] // self.grid.strides
        steps[:, :-1] %= self.grid.strides[1:]
        return self.grid.low + (steps + 0.5) * self.grid.side

    def find(self, points: np.ndarray) -> np.ndarray:
        keys, codes, _ = self.grid.cells_of(points)
        return np.searchsorted(self.keys, keys).take(codes)


def fit_automatic(blocks: Sequence[Table], space: Space, kept: Sample) -> Fitted:
    """`kept` samples the bursts that `space` lets through."""
    by_context = space.contexts is not None
    scale = _COUNTERS if space.counters else _DURATIONS
    kept = kept.subset(np.arange(length(kept.bursts)), tuner.SAMPLE)
    sample = space.screen(kept.bursts).points
    on_grid = space.dimensions <= 2
    tuned = tuner.tune(sample, resolution=scale.resolution, apart=APART if by_context else np.inf, curvature=on_grid)
    parameters = {"method": "automatic", "chosen": "tuned", "eps": tuned.eps, "min_points": tuned.min_points}
    parameters |= {"fscm": tuned.curvature is not None, "agreement": tuned.agreement, "sample_bursts": len(sample)}
    modes = replace(tuned.modes, reach=np.maximum(tuned.modes.reach, scale.near))
    if not on_grid:
        reason = f"{space.dimensions} features are too many for a lattice"
        parameters |= {"fitted_on": "sample", "sampled_because": reason}
        fitted = fit_by_pass(blocks, space, modes.label, len(modes.peaks), parameters)
        return replace(fitted, landmarks=(sample, kept.counts))

    grid = Grid(scale.step, 1, np.full(space.dimensions, -APART), scale.step, 1 << 31 * np.arange(space.dimensions))
    lattice = compute("DBSCAN", reduce_tree(_merge, map_tasks(_occupy, blocks, space=space, grid=grid)))
    points, (bursts, times) = lattice.points, lattice.totals
    weights = bursts * kept.chances(times / bursts)  # what each node would weigh in the sample that was tuned on
    labels = dbscan(tuned.space(points), tuned.eps, tuned.min_points, weights)
    parameters |= {"fitted_on": "all bursts", "rounding": scale.step, "dbscan_clusters": int(labels.max()) + 1}
    labels = tuner.complete(labels, points, weights, modes)
    ids = 1 + _add_rare(labels, points, bursts, scale.near)
    fitted = Fitted(
        space, lattice.find, ids, np.bincount(ids, bursts), np.bincount(ids, times), parameters, (points, bursts)
    )
    return fitted.regrouped(np.arange(ids.max() + 1))[0]


def _occupy(block: Table, *, space: Space, grid: Grid) -> Lattice:
    parts = [Lattice(grid, np.empty(0, np.int64), np.empty((2, 0)))]
    for bursts in block.scan(space.columns):
        _, rows, points = space.screen(bursts)
        keys, codes, _ = grid.cells_of(points)
        parts.append(Lattice(grid, keys, np.array([np.bincount(codes), np.bincount(codes, durations(bursts)[rows])])))
    return _merge(parts)


def _merge(parts: Sequence[Lattice]) -> Lattice:
    keys = np.concatenate([part.keys for part in parts])
    codes, first = factorize(keys)
    totals = np.array([np.bincount(codes, row) for row in np.concatenate([part.totals for part in parts], axis=1)])
    order = np.argsort(keys[first])
    return Lattice(parts[0].grid, keys[first[order]], totals[:, order])


def _add_rare(labels: np.ndarray, points: np.ndarray, bursts: np.ndarray, eps: float) -> np.ndarray:
    """Label the compact groups in the noise: a phase that runs once has too few bursts for a peak of density."""
    rows = np.flatnonzero(labels < 0)
    groups, points, bursts = dbscan(points[rows], eps, 1), points[rows], bursts[rows]
    sizes = np.bincount(groups, bursts)
    centres = np.column_stack([np.bincount(groups, bursts * axis) / sizes for axis in points.T])
    variances = np.bincount(groups, bursts * np.square(points - centres[groups]).sum(axis=1)) / sizes
    labels = labels.copy()
    labels[rows] = np.where(variances[groups] <= (3 * eps) ** 2, labels.max() + 1 + groups, -1)
    return labels
