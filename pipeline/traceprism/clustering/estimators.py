"""The reusable parts of the clustering, as scikit-learn estimators. Importing this module imports scikit-learn."""

from functools import partial
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClusterMixin, OneToOneFeatureMixin, TransformerMixin
from sklearn.cluster import DBSCAN
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import check_scalar
from sklearn.utils.validation import check_is_fitted, validate_data

from traceprism.clustering import fscm, grid, rifs, tuner
from traceprism.clustering.exact import dbscan_graph
from traceprism.runtime.graph import compute, map_tasks

_BLOCK_ROWS = 1 << 19


def _points(estimator: BaseEstimator, X: ArrayLike, **options: Any) -> np.ndarray:
    return validate_data(estimator, X, dtype=np.float64, order="C", **options)


class GridDBSCAN(ClusterMixin, BaseEstimator):
    """Exact DBSCAN on Dask's scheduler, in time linear in the points and memory that follows the occupied cells.

    Core points, their clusters and noise are those of `sklearn.cluster.DBSCAN`, to which it hands over where a grid
    is useless, as above three features. A border point joins its nearest core point.

    Attributes: `labels_` (-1 is noise) and `core_mask_`.
    """

    def __init__(self, eps: float = 0.5, *, min_samples: int = 5) -> None:
        self.eps = eps
        self.min_samples = min_samples

    def fit(self, X: ArrayLike, y: None = None) -> Self:
        check_scalar(self.eps, "eps", Real, min_val=0, include_boundaries="neither")
        check_scalar(self.min_samples, "min_samples", Integral, min_val=1)
        points = _points(self, X)
        blocks = [points[start : start + _BLOCK_ROWS] for start in range(0, len(points), _BLOCK_ROWS)]
        try:
            cells = grid.Grid.over(grid.bounds(points), self.eps, self.min_samples)
            clusters = dbscan_graph([partial(np.asarray, block) for block in blocks], cells)
            labels, core = zip(*compute("DBSCAN", map_tasks(_label, blocks, clusters)), strict=True)
            self.labels_, self.core_mask_ = np.concatenate(labels), np.concatenate(core)
        except grid.GridUseless:
            fitted = DBSCAN(self.eps, min_samples=self.min_samples).fit(points)
            self.labels_, self.core_mask_ = fitted.labels_, np.isin(np.arange(len(points)), fitted.core_sample_indices_)
        return self


def _label(points: np.ndarray, clusters: grid.GridClusters) -> tuple[np.ndarray, np.ndarray]:
    owners = clusters.owners(points)
    return clusters.labels.take(owners), clusters.core.take(owners)


class AutoDBSCAN(ClusterMixin, BaseEstimator):
    """DBSCAN that tunes itself on a sample, with FSCM where that helps, and then refines its clusters.

    Distances are taken as given, so scale the features first. `resolution` is the distance below which no cluster is
    split; by default a thousandth of the widest feature's standard deviation. Where a grid is useless, the sample's
    modes are the clusters.

    Attributes: `labels_` (-1 is noise), `eps_`, `min_samples_` (in the sample) and `fscm_` (whether eps applies
    after FSCM).
    """

    def __init__(self, *, resolution: float | None = None, fscm: bool = True, random_state: int = 0) -> None:
        self.resolution = resolution
        self.fscm = fscm
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: None = None) -> Self:
        if self.resolution is not None:
            check_scalar(self.resolution, "resolution", Real, min_val=0, include_boundaries="neither")
        points = _points(self, X)
        sample = np.random.default_rng(self.random_state).permutation(points)[: tuner.SAMPLE]
        resolution = self.resolution or 1e-3 * sample.std(axis=0).max() or 1.0
        tuned = tuner.tune(sample, resolution=resolution, curvature=self.fscm, seed=self.random_state)
        try:
            labels, self.eps_, _ = tuner.cluster(points, np.full(len(points), len(sample) / len(points)), tuned)
        except grid.GridUseless:
            labels, self.eps_ = tuned.modes.label(points), tuned.eps
        self.labels_ = np.unique(np.append(-1, labels), return_inverse=True)[1][1:] - 1
        self.min_samples_, self.fscm_ = tuned.min_points, tuned.curvature is not None
        return self


class FSCM(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Expands the dense areas of two features: a lattice of `side` x `side` nodes, trained for `steps` steps."""

    def __init__(self, *, side: int = 12, steps: int = 3500, rate: float = 0.001, random_state: int = 0) -> None:
        self.side = side
        self.steps = steps
        self.rate = rate
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: None = None) -> Self:
        check_scalar(self.side, "side", Integral, min_val=3)
        check_scalar(self.steps, "steps", Integral, min_val=0)
        check_scalar(self.rate, "rate", Real, min_val=0, max_val=1)
        if (points := _points(self, X)).shape[1] != 2:
            raise ValueError(f"FSCM takes 2 features, not {points.shape[1]}; reduce them first, as with PCA")
        rng = np.random.default_rng(self.random_state)
        self.map_ = fscm.fit_curvature(points, rng, side=self.side, steps=self.steps, rate=self.rate)
        return self

    def transform(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        return self.map_(_points(self, X, reset=False))


class RIFS(SelectorMixin, BaseEstimator):
    """Keeps one feature for each of `n_sources` hidden sources (by default, as many as the data show).

    Attributes: `groups_` (the kept feature that stands for each feature, or -1 for noise) and `communality_`.
    """

    def __init__(self, n_sources: int | None = None) -> None:
        self.n_sources = n_sources

    def fit(self, X: ArrayLike, y: None = None) -> Self:
        if self.n_sources is not None:
            check_scalar(self.n_sources, "n_sources", Integral, min_val=1)
        _, self.groups_, self.communality_ = rifs.select_features(_points(self, X), self.n_sources)
        return self

    def _get_support_mask(self) -> np.ndarray:
        check_is_fitted(self)
        return self.groups_ == np.arange(len(self.groups_))
