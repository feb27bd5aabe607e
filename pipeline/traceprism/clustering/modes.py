"""The peaks of a sample's density that chance does not explain: the tuner's stand-in for labels.

As eps grows, DBSCAN's clusters merge along the edges of the spanning tree. A merge crosses a real valley if both
sides stand out from it. A side stands out if, for some k, a ball that holds k points in its dense part holds
significantly fewer anywhere on the border, or if the edge is several times longer than any within that side.
Comparing counts at one radius needs no estimate of the dimension.
"""

import math
from dataclasses import dataclass

import numpy as np

from traceprism.clustering.neighbours import Ordering, nearest

SCALES = np.array([8, 12, 16, 24, 32, 48, 64])  # the k that valleys are tested at
_SIGNIFICANCE = 3.0  # standard deviations between two Poisson counts
_DEPTH = 0.5  # a valley holds less than this share of the peak's count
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

    labels, reach = np.full(len(points), -1), []
    peaks: list[int] = []
    for number in np.flatnonzero(np.bincount(piece[core < apart], minlength=1) >= min_points):
        rows = np.flatnonzero((piece == number) & (core < apart))
        width = np.median(np.linalg.norm(points[rows] - np.median(points[rows], axis=0), axis=1))
        typical = np.median(core[rows])
        reach.append(min(max(_REACH * typical, min(1.5 * width, 4 * _REACH * typical)), apart))
        labels[rows[core[rows] <= reach[-1]]] = len(peaks)
        peaks.append(int(rows[np.argmin(core[rows] + 1e-3 * np.minimum(radii[rows, -1], apart))]))
    return Modes(points, labels, np.array(peaks, np.int64), np.array(reach))


@dataclass(slots=True)
class _Side:
    rows: list[int]
    level: float = 0.0  # of its longest edge
    divided: bool = False  # it already holds a valley


def _valleys(points: np.ndarray, radii: np.ndarray, ordering: Ordering, min_points: int, apart: float) -> list[bool]:
    """Which edges of the tree cross a valley."""
    rows, parents, levels = (column.tolist() for column in ordering)
    side_of = [_Side([row]) for row in range(len(points))]
    cut = [level >= apart for level in levels]
    for edge in np.argsort(ordering.levels, kind="stable").tolist():
        if cut[edge]:
            break
        large, small = side_of[parents[edge]], side_of[rows[edge]]
        if len(large.rows) < len(small.rows):
            large, small = small, large
        if len(small.rows) >= min_points:
            middle = (points[rows[edge]] + points[parents[edge]]) / 2
            cut[edge] = _is_valley(points, radii, (small, large), middle, levels[edge])
        for row in small.rows:
            side_of[row] = large
        large.rows += small.rows
        large.level, large.divided = levels[edge], large.divided or small.divided or cut[edge]
    return cut


def _is_valley(
    points: np.ndarray, radii: np.ndarray, sides: tuple[_Side, _Side], middle: np.ndarray, level: float
) -> bool:
    doubtful = [side for side in sides if not side.divided and level <= (_GAP + 12 / len(side.rows)) * side.level]
    if not doubtful:
        return True
    if len(doubtful[0].rows) < SCALES[0]:
        return False

    def all_stand_out(passes: np.ndarray) -> bool:
        distances = nearest(points, passes, SCALES[-1])[0].min(axis=0)  # counts as the densest pass does
        return all(_stands_out(radii[side.rows], distances) for side in doubtful)

    # The edge is tried first as it is cheap, but by chance it may cross a hole in an otherwise dense border.
    return all_stand_out(middle[None]) and all_stand_out(_border(*(points[side.rows] for side in sides)))


def _border(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """The middles of the pairs of points that face each other."""
    facing = other[np.unique(nearest(other, one, 1)[1])]
    return (facing + one[nearest(one, facing, 1)[1]]) / 2


def _stands_out(radii: np.ndarray, distances: np.ndarray) -> bool:
    """A likelihood-ratio test of two Poisson counts at each scale: the side's, and that of a pass whose neighbours
    are at the rising `distances`."""
    typical = np.sort(radii, axis=0)[len(radii) // 10]  # not the smallest, which is small by chance
    for k, fewer in zip(SCALES.tolist(), np.searchsorted(distances, typical, "right").tolist(), strict=True):
        if k <= len(radii) and fewer < k * _DEPTH:
            mean = (k + fewer) / 2
            if 2 * (k * math.log(k / mean) + (fewer and fewer * math.log(fewer / mean))) > _SIGNIFICANCE**2:
                return True
    return False
