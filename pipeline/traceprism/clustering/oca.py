"""Organization component analysis (OCA, Mahdavi et al.): which counters vary along a cluster's shape.

A self-organising map is laid over the cluster in the features that were clustered on. Its two directions are the
cluster's axes, which may bend. The other features are read along each axis: end to end, and by how closely their path
follows that of the clustered features (the authors' influence).

We depart from the authors' program in three ways. The map is trained in batches from the principal axes, so there is
no random start. Its own rows and columns are the axes, where the authors join its farthest nodes, which in a thin
cluster gives the long axis twice. Drivers are ranked by signed correlation, because influence alone ranks last a
counter that falls along the axis, such as the misses that lower IPC.
"""

from typing import NamedTuple

import numpy as np

MIN_ROWS = 16
_SIDE = 6


class Axis(NamedTuple):
    extent: np.ndarray  # end-to-end change of each active feature; the largest is positive
    correlation: np.ndarray  # of each passive feature with the position along the axis; NaN if it is not measured
    significant: np.ndarray
    change: np.ndarray  # end to end, as a share of the passive feature's range
    influence: np.ndarray


def organization_axes(active: np.ndarray, passive: np.ndarray) -> list[Axis]:
    """The primary and, if the cluster has width, the secondary axis. `passive` may hold NaN."""
    offset = np.abs(active - np.median(active, axis=0))
    inliers = (offset <= 3 * np.quantile(offset, 0.9, axis=0)).all(axis=1)
    active, passive = active[inliers] - active[inliers].mean(axis=0), passive[inliers]
    if len(active) < MIN_ROWS // 2:
        return []
    variances, directions = np.linalg.eigh(active.T @ active / len(active))
    wide = np.flatnonzero(variances > max(1e-6 * variances[-1], 1e-18))[::-1][:2]
    if not len(wide):
        return []
    places = _self_organise(active, (directions[:, wide] * np.sqrt(variances[wide])).T)
    axes = [_read_axis(place, active, passive) for place in places.T if np.ptp(place)]
    if len(axes) == 2:
        one, other = (axis.extent for axis in axes)
        if abs(one @ other) >= 0.7 * np.linalg.norm(one) * np.linalg.norm(other):  # too thin: the map has folded
            return axes[:1]
    return axes


def _self_organise(points: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """Each point's lattice coordinates on a batch-trained map."""
    lattice = np.indices((_SIDE,) * len(spread)).reshape(len(spread), -1).T
    nodes = (lattice / (_SIDE - 1) - 0.5) * 3 @ spread
    apart = np.square(lattice[:, None] - lattice).sum(axis=2)
    for width in (1.0, 0.8, 0.6, 0.5):
        winners = (np.square(nodes).sum(axis=1) - 2 * points @ nodes.T).argmin(axis=1)
        pull = np.exp(-apart / (2 * width**2))[:, winners]
        nodes = pull @ points / pull.sum(axis=1, keepdims=True)
    return lattice[(np.square(nodes).sum(axis=1) - 2 * points @ nodes.T).argmin(axis=1)]


def _read_axis(place: np.ndarray, active: np.ndarray, passive: np.ndarray) -> Axis:
    stops = (place == np.unique(place)[:, None]).astype(float)
    path = stops @ active / stops.sum(axis=1, keepdims=True)
    extent = path[-1] - path[0]
    if extent[np.abs(extent).argmax()] < 0:
        stops, path, extent = stops[::-1], path[::-1], -extent
    position = np.append(0, np.cumsum(np.linalg.norm(np.diff(path, axis=0), axis=1))) @ stops

    measured = ~np.isnan(passive)
    values, rows = np.where(measured, passive, 0), measured.sum(axis=0)
    with np.errstate(divide="ignore", invalid="ignore"):
        span = np.where(measured, passive, -np.inf).max(axis=0) - np.where(measured, passive, np.inf).min(axis=0)
        values = (values - values.sum(axis=0) / rows) * measured
        along = (position[:, None] - position @ measured / rows) * measured
        correlation = (values * along).sum(axis=0) / np.linalg.norm(values, axis=0) / np.linalg.norm(along, axis=0)
        correlation = np.where((span > 0) & (rows >= MIN_ROWS // 2), correlation, np.nan)
        passive_path = np.nan_to_num(stops @ values / (stops @ measured))
        shapes = [np.nan_to_num(columns / np.linalg.norm(columns, axis=0)) for columns in (passive_path, path)]
        distance = np.linalg.norm(shapes[0][:, :, None] - shapes[1][:, None], axis=0) @ np.abs(extent)
        influence = np.where(np.isnan(correlation), 0, 1 / np.maximum(distance, 1e-12))
        significant = np.abs(correlation) > np.maximum(0.3, np.tanh(3.3 / np.sqrt(rows - 3)))  # Fisher's z
        change = (passive_path[-1] - passive_path[0]) / span
        return Axis(extent, correlation, significant, change, influence / np.linalg.norm(influence))
