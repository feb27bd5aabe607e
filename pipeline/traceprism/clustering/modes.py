"""The peaks of a sample's density that chance does not explain: the tuner's stand-in for labels.

As eps grows, DBSCAN's clusters merge along the edges of the spanning tree. A merge crosses a real valley if both
sides stand out from it. A side stands out if, for some k, the smallest ball that holds k of its points holds
significantly fewer at the middle of the edge, or if the edge is several times longer than any within that side.
Comparing counts at one radius needs no estimate of dimension, so thin streaks are judged like round clusters.
"""

import math
from dataclasses import dataclass

import numpy as np

from traceprism.clustering.neighbours import Ordering, nearest

SCALES = np.array([8, 12, 16, 24, 32, 48, 64])  # the k that valleys are tested at
_SIGNIFICANCE = 2.5  # standard deviations between two Poisson counts,
_SEARCH = 1.1  # plus this many times sqrt(log(size / k)), as the peak is the best of size / k balls
_GAP = 2.0  # an edge this many times a side's longest is a gap; small sides need more
_REACH = 3.0  # times a mode's typical core radius: further points are outliers, unless the mode is wide


@dataclass(frozen=True)
class Modes:
    points: np.ndarray
    labels: np.ndarray  # from 0; -1 is an outlier
    peaks: np.ndarray  # per mode, its densest row
    reach: np.ndarray  # per mode, how far from its points another may be and still belong to it

    def label(self, points: np.ndarray) -> np.ndarray:
        """The mode of the nearest point that has one, or -1 out of its reach."""
        members = np.flatnonzero(self.labels >= 0)
        if not len(members):
            return np.full(len(points), -1)
        distances, rows = nearest(self.points[members], points, 1)
        labels = self.labels[members[rows]]
        return np.where(distances[:, 0] <= self.reach[labels], labels, -1)


def find_modes(points: np.ndarray, radii: np.ndarray, ordering: Ordering, min_points: int, apart: float) -> Modes:
    """`radii[row, k - 1]` is the distance to a row's k-th nearest point. Points `apart` or more never share a mode."""
    core = radii[:, min_points - 1]
    cut = _valleys(points, radii[:, SCALES - 1], ordering, min_points, apart)
    pieces = [0] * len(points)
    for place, (row, parent) in enumerate(zip(ordering.rows.tolist(), ordering.parents.tolist(), strict=True)):
        pieces[row] = place if cut[place] else pieces[parent]
    piece = np.array(pieces)

    labels, peaks, reach = np.full(len(points), -1), [], []
    for number in np.flatnonzero(np.bincount(piece[core < apart], minlength=1) >= min_points):
        rows = np.flatnonzero((piece == number) & (core < apart))
        width = np.median(np.linalg.norm(points[rows] - np.median(points[rows], axis=0), axis=1))
        typical = np.median(core[rows])
        reach.append(min(max(_REACH * typical, min(1.5 * width, 4 * _REACH * typical)), apart))
        labels[rows[core[rows] <= reach[-1]]] = len(peaks)
        peaks.append(rows[np.argmin(core[rows] + 1e-3 * np.minimum(radii[rows, -1], apart))])
    return Modes(points, labels, np.array(peaks, np.int64), np.array(reach))


@dataclass(slots=True)
class _Side:
    size: int
    peak: list[float]  # per scale, the smallest radius that holds that many points
    level: float  # of its longest edge
    divided: bool = False  # it already holds a valley


def _valleys(points: np.ndarray, radii: np.ndarray, ordering: Ordering, min_points: int, apart: float) -> list[bool]:
    """Which edges of the tree cross a valley."""
    rows, parents, levels = (column.tolist() for column in ordering)
    sides = [_Side(1, peak, 0.0) for peak in radii.tolist()]
    leader = list(range(len(points)))
    cut = [level >= apart for level in levels]

    def find(row: int) -> int:
        while leader[row] != row:
            leader[row] = leader[leader[row]]
            row = leader[row]
        return row

    for edge in np.argsort(ordering.levels, kind="stable").tolist():
        if cut[edge]:
            break
        kept, joined = find(parents[edge]), find(rows[edge])
        one, other = sides[kept], sides[joined]
        if min(one.size, other.size) >= min_points:
            distances = np.linalg.norm(points - (points[rows[edge]] + points[parents[edge]]) / 2, axis=1)
            cut[edge] = _stands_out(one, distances, levels[edge]) and _stands_out(other, distances, levels[edge])
        leader[joined] = kept
        divided = one.divided or other.divided or cut[edge]
        sides[kept] = _Side(one.size + other.size, list(map(min, one.peak, other.peak)), levels[edge], divided)
    return cut


def _stands_out(side: _Side, distances: np.ndarray, level: float) -> bool:
    if side.divided or level > (_GAP + 12 / side.size) * side.level:
        return True
    for k, radius in zip(SCALES.tolist(), side.peak, strict=True):
        if k <= side.size and (fewer := int(np.count_nonzero(distances <= radius))) < k / 2:
            mean = (k + fewer) / 2
            deviance = 2 * (k * math.log(k / mean) + (fewer and fewer * math.log(fewer / mean)))
            if math.sqrt(deviance) > _SIGNIFICANCE + _SEARCH * math.sqrt(math.log(side.size / k)):
                return True
    return False
