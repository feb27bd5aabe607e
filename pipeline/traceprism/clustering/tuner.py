"""DBSCAN's parameters from a sample, without labels, and the refinement that completes its clusters."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from traceprism.clustering.fscm import CurvatureMap, fit_curvature
from traceprism.clustering.grid import dbscan
from traceprism.clustering.modes import SCALES, Modes, find_modes
from traceprism.clustering.neighbours import Ordering, nearest, order_points

SAMPLE = 2048  # tuning is quadratic in it
_MIN_POINTS = (4, 8, 16)
_SAFETY = 1.25  # eps stays this far below the first merge of two modes: the whole data fill gaps that a sample leaves
_RETREAT, _ATTEMPTS = 0.7, 6
_CURVATURE_GAIN = 0.02  # of agreement, for FSCM to be used


@dataclass(frozen=True)
class Tuning:
    eps: float
    min_points: int
    agreement: float  # share of the modes' points that DBSCAN puts in their mode's largest cluster
    modes: Modes
    curvature: CurvatureMap | None = None  # the space that eps applies in

    def space(self, points: np.ndarray) -> np.ndarray:
        return self.curvature(points) if self.curvature else points


def tune(
    sample: np.ndarray,
    *,
    resolution: float,
    apart: float = np.inf,
    min_points: int | None = None,
    curvature: bool = True,
    seed: int = 0,
) -> Tuning:
    """Choose eps, min_points and whether to homogenise, so that DBSCAN best reproduces the sample's modes.

    The modes are the finest that any candidate min_points finds. For each candidate, eps is the largest that keeps
    them apart; the spanning tree gives it without a search. Differences below `resolution` never split a cluster.
    """
    choices = [min(count, len(sample)) for count in ([min_points] if min_points else _MIN_POINTS)]
    radii = np.maximum(nearest(sample, sample, max(SCALES[-1], *choices))[0], resolution)
    orderings = {count: order_points(sample, radii[:, count - 1]) for count in choices}
    candidates = [find_modes(sample, radii, orderings[count], count, apart) for count in reversed(orderings)]
    modes = max(candidates, key=lambda found: len(found.peaks))
    fits = [_fit(ordering, count, modes, resolution, apart) for count, ordering in orderings.items()]
    best = max(fits, key=lambda fit: fit.agreement)
    if curvature and sample.shape[1] == 2 and apart == np.inf and best.agreement < 1 - _CURVATURE_GAIN:
        warp = fit_curvature(sample, np.random.default_rng(seed))
        warped = warp(sample)
        core = np.maximum(nearest(warped, warped, best.min_points)[0][:, -1], resolution)
        fit = _fit(order_points(warped, core), best.min_points, modes, resolution, apart)
        if fit.agreement >= best.agreement + _CURVATURE_GAIN:
            return Tuning(fit.eps, fit.min_points, fit.agreement, modes, warp)
    return best


def _fit(ordering: Ordering, min_points: int, modes: Modes, resolution: float, apart: float) -> Tuning:
    members = modes.labels >= 0
    if not members.any():
        return Tuning(resolution, min_points, 0.0, modes)
    places = np.sort(np.argsort(ordering.rows)[modes.peaks])
    merges = np.maximum.reduceat(ordering.levels[: places[-1] + 1], places[:-1] + 1) if len(places) > 1 else np.empty(0)
    eps = max(min(merges.min(initial=apart) / _SAFETY, modes.reach.max()), resolution * (1 + 1e-6))
    pairs, counts = np.unique((modes.labels * len(members) + ordering.clusters(eps))[members], return_counts=True)
    largest = np.zeros(len(modes.peaks))
    np.maximum.at(largest, pairs // len(members), counts)
    return Tuning(float(eps), min_points, float(largest.sum() / members.sum()), modes)


class Clustered(NamedTuple):
    labels: np.ndarray  # not consecutive; -1 is noise
    eps: float
    dbscan_clusters: int


def cluster(points: np.ndarray, weights: np.ndarray, tuned: Tuning) -> Clustered:
    """DBSCAN on all points, refined by the sample's modes. `weights` are what the points would weigh in the sample.

    Should points that the sample missed bridge two modes, eps is lowered. Then the clusters that lie in one mode are
    merged, and each mode takes the noise within its reach. A cluster that the sample missed keeps a label of its own.
    """
    mode, moved, modes = tuned.modes.label(points), tuned.space(points), len(tuned.modes.peaks)
    for eps in tuned.eps * _RETREAT ** np.arange(_ATTEMPTS):
        labels = dbscan(moved, eps, tuned.min_points, weights)
        homes = _heaviest(mode, labels, weights)
        if np.bincount(homes[homes >= 0]).max(initial=0) <= 1:
            break
    winners = _heaviest(labels, mode, weights)
    winners = np.where(winners >= 0, winners, modes + np.arange(len(winners)))
    return Clustered(np.where(labels >= 0, np.append(winners, -1)[labels], mode), float(eps), len(winners))


def _heaviest(groups: np.ndarray, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each group from 0, the value (from -1) that holds most of its weight."""
    inside, choices = groups >= 0, int(values.max()) + 2
    pairs, inverse = np.unique((groups.astype(np.int64) * choices + values + 1)[inside], return_inverse=True)
    pairs = pairs[np.argsort(-np.bincount(inverse, weights[inside]), kind="stable")]
    seen, first = np.unique(pairs // choices, return_index=True)
    heaviest = np.full(groups.max() + 1, -1)
    heaviest[seen] = pairs[first] % choices - 1
    return heaviest
