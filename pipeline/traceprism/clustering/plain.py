"""Plain DBSCAN with the analyst's parameters, on features scaled to 0..1 as ClusteringSuite scales them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
lazy from scipy.spatial import KDTree
lazy from sklearn.cluster import DBSCAN

from traceprism.clustering import tuner
from traceprism.clustering.exact import dbscan_graph
from traceprism.clustering.features import Space
from traceprism.clustering.fitted import Fitted, fit_by_pass
from traceprism.clustering.grid import Grid, GridUseless, bounds
from traceprism.clustering.sampling import Sample
from traceprism.model.results.clustering import ClusteringParameters
from traceprism.runtime.graph import compute, map_tasks, reduce_tree
from traceprism.store.tables import Table

_SAMPLE = 8192  # scikit-learn's DBSCAN may hold its square
_RESOLUTION = 0.002  # of a feature's range, when eps is tuned


def fit_plain(blocks: Sequence[Table], space: Space, kept: Sample, eps: float | None, min_points: int | None) -> Fitted:
    """`kept` samples the bursts that `space` lets through. A parameter that is not given is tuned on it."""
    low, high = compute("scaling features", reduce_tree(_widest, map_tasks(_bounds, blocks, space=space)))
    space = replace(space, bounds=(low, high))
    parameters: ClusteringParameters = {
        "method": "plain",
        "chosen": "given" if eps and min_points else "partly tuned" if eps or min_points else "tuned",
    }
    if not (eps and min_points):
        points = space.screen(kept.bursts).points[: tuner.SAMPLE]
        tuned = tuner.tune(points, resolution=_RESOLUTION, min_points=min_points, curvature=False)
        eps, min_points = eps or tuned.eps, min_points or tuned.min_points
    parameters |= {"eps": eps, "min_points": min_points, "fscm": False}
    try:
        factors = np.array([feature.factor for feature in space.features])
        grid = Grid.over(np.outer([0, 1], factors), eps, min_points)
        clusters = compute("DBSCAN", dbscan_graph([partial(_points, block, space) for block in blocks], grid))
    except GridUseless as reason:
        kept = kept.subset(np.arange(len(kept.counts)), _SAMPLE)
        cores = _fit_sample(space.screen(kept.bursts).points, kept.counts, eps, min_points)
        parameters |= {"fitted_on": "sample", "sample_bursts": len(kept.counts), "sampled_because": str(reason)}
        return fit_by_pass(blocks, space, cores.label, int(cores.labels.max()) + 1, parameters)
    return fit_by_pass(blocks, space, clusters.label, clusters.count, parameters | {"fitted_on": "all bursts"})


def _points(block: Table, space: Space) -> np.ndarray:
    parts = [space.screen(bursts).points for bursts in block.scan(space.columns)]
    return np.concatenate([np.empty((0, space.dimensions)), *parts])


def _bounds(block: Table, *, space: Space) -> np.ndarray:
    return bounds(_points(block, space))


def _widest(parts: Sequence[np.ndarray]) -> np.ndarray:
    return np.array([np.min(parts, axis=0)[0], np.max(parts, axis=0)[1]])


@dataclass(frozen=True)
class _Cores:
    tree: Any
    labels: np.ndarray  # per core point, and then -1
    eps: float

    def label(self, points: np.ndarray) -> np.ndarray:
        return self.labels[self.tree.query(points, distance_upper_bound=np.nextafter(self.eps, np.inf))[1]]


def _fit_sample(points: np.ndarray, weights: np.ndarray, eps: float, min_points: int) -> _Cores:
    fitted = DBSCAN(eps, min_samples=min_points).fit(points, sample_weight=weights)
    return _Cores(KDTree(fitted.components_), np.append(fitted.labels_[fitted.core_sample_indices_], -1), eps)
