"""Clustering with no parameters: tune on a sample, run DBSCAN on all bursts, and refine.

Features are logarithms, so a distance is a ratio and no outlier can change the scale. They are rounded to a fine
lattice, which turns any number of bursts into a bounded set of weighted points in one pass.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from traceprism.clustering import tuner
from traceprism.clustering.features import APART, DURATION, Space, durations
from traceprism.clustering.fitted import Fitted, fit_by_pass
from traceprism.clustering.grid import Grid, dbscan
from traceprism.clustering.lookup import KeyedSums, Lookup
from traceprism.clustering.sampling import Sample
from traceprism.model.results.clustering import ClusteringParameters
from traceprism.runtime.graph import compute, map_tasks, reduce_tree, task
from traceprism.store.tables import Table
from traceprism.support.arrays import length


class _Scale(NamedTuple):
    """Distances between logarithms. Durations are noisier than counters."""

    step: float  # of the lattice
    resolution: float  # smaller differences never split a cluster
    near: float  # noise this near a cluster joins it, and this near other noise is grouped with it


_COUNTERS, _DURATIONS = _Scale(1 / 128, 0.02, 0.1), _Scale(1 / 32, 0.1, 0.4)


_ROW = 1 << 20  # more nodes than any logarithm spans
_Nodes = tuple[np.ndarray, np.ndarray, np.ndarray]  # the lattice's occupied keys in order, their bursts and time


def fit_automatic(blocks: Sequence[Table], space: Space, kept: Sample) -> Fitted:
    """`kept` samples the bursts that `space` lets through."""
    scale = _COUNTERS if space.counters else _DURATIONS
    kept = kept.subset(np.arange(length(kept.bursts)), tuner.SAMPLE)
    sample = space.screen(kept.bursts).points
    tuning = task(_tune, sample=sample, scale=scale, apart=np.inf if space.contexts is None else APART)
    if space.dimensions > 2:
        tuned = compute("tuning", tuning)
        how: ClusteringParameters = {
            **_parameters(tuned),
            "fitted_on": "sample",
            "sampled_because": f"{space.dimensions} features are too many for a lattice",
        }
        fitted = fit_by_pass(blocks, space, tuned.modes.label, len(tuned.modes.peaks), how)
        return replace(fitted, landmarks=(sample, kept.counts))

    lattice = Grid(scale.step, 1, np.full(space.dimensions, -APART), scale.step, _ROW ** np.arange(space.dimensions))
    nodes = reduce_tree(_merge, map_tasks(_occupy, blocks, space=space, lattice=lattice), fan_in=16)
    tuned, (keys, bursts, times) = compute("DBSCAN", (tuning, nodes))
    points = lattice.low + (np.column_stack([keys % _ROW, keys // _ROW][: space.dimensions]) + 0.5) * lattice.side
    weights = bursts * kept.chances(times / bursts)  # what each node would weigh in the sample that was tuned on
    labels, eps, found = tuner.cluster(points, weights, tuned)
    how = {
        **_parameters(tuned),
        "fitted_on": "all bursts",
        "eps": eps,
        "rounding": scale.step,
        "dbscan_clusters": found,
    }
    ids = 1 + _add_rare(labels, points, bursts, scale.near)
    find, totals = partial(_find_nodes, lattice, Lookup.of(keys)), (np.bincount(ids, bursts), np.bincount(ids, times))
    fitted = Fitted(space, find, ids, *totals, how, (points, bursts))
    return fitted.regrouped(np.arange(ids.max() + 1))[0]


def _tune(*, sample: np.ndarray, scale: _Scale, apart: float) -> tuner.Tuning:
    tuned = tuner.tune(sample, resolution=scale.resolution, apart=apart)
    return replace(tuned, modes=replace(tuned.modes, reach=np.maximum(tuned.modes.reach, scale.near)))


def _parameters(tuned: tuner.Tuning) -> ClusteringParameters:
    return {
        "method": "automatic",
        "chosen": "tuned",
        "eps": tuned.eps,
        "min_points": tuned.min_points,
        "fscm": tuned.curvature is not None,
        "agreement": tuned.agreement,
        "sample_bursts": len(tuned.modes.points),
    }


def _find_nodes(lattice: Grid, nodes: Lookup, points: np.ndarray) -> np.ndarray:
    return nodes(lattice.keys(points))


def _occupy(block: Table, *, space: Space, lattice: Grid) -> _Nodes:
    sums = KeyedSums()
    for bursts in block.scan(space.columns):
        bursts[DURATION] = durations(bursts)
        _, rows, points = space.screen(bursts)
        sums.add(lattice.keys(points), bursts[DURATION].take(rows).astype(float))
    return sums.result()


def _merge(parts: Sequence[_Nodes]) -> _Nodes:
    sums = KeyedSums()
    for keys, bursts, times in parts:
        sums.add(keys, times, bursts)
    return sums.result()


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
