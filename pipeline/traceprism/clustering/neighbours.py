"""Nearest neighbours within a sample, and the ordering that holds its DBSCAN clusters at every eps.

SciPy's k-d tree is no faster on samples of this size, and importing `scipy.spatial` takes 0.2 s, which every analysis
would pay. scikit-learn takes 0.9 s.
"""

from typing import NamedTuple

import numpy as np

from traceprism.support.jit import kernel


def nearest(sample: np.ndarray, queries: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The rising distances from each query to its `count` nearest sample points (inf where there are fewer),
    and the row of the nearest."""
    axis = int(np.argmax(sample.std(axis=0)))
    order = np.argsort(sample[:, axis], kind="stable")
    squares, rows = np.full((len(queries), count), np.inf), np.zeros(len(queries), np.int64)
    _sweep(sample[order], queries, axis, np.searchsorted(sample[order, axis], queries[:, axis]), squares, rows)
    return np.sqrt(squares, out=squares), order[rows]


@kernel
def _sweep(
    sample: np.ndarray, queries: np.ndarray, axis: int, starts: np.ndarray, best: np.ndarray, rows: np.ndarray
) -> None:
    """Walk both ways along the sorted axis, until that axis alone puts a point out of the running."""
    last = best.shape[1] - 1
    for query in range(len(queries)):
        for step in range(-1, 2, 2):
            row = starts[query] - (step < 0)
            while 0 <= row < len(sample) and (sample[row, axis] - queries[query, axis]) ** 2 < best[query, last]:
                square = 0.0
                for other in range(sample.shape[1]):
                    square += (sample[row, other] - queries[query, other]) ** 2
                if square < best[query, last]:
                    place = last
                    while place > 0 and best[query, place - 1] > square:
                        best[query, place] = best[query, place - 1]
                        place -= 1
                    best[query, place] = square
                    if place == 0:
                        rows[query] = row
                row += step


class Ordering(NamedTuple):
    """A minimum spanning tree under mutual reachability, in the order that Prim's algorithm grows it.

    DBSCAN's clusters of core points at any eps are the runs of `rows` between levels above eps.
    """

    rows: np.ndarray
    parents: np.ndarray  # the row that each of `rows` hangs from
    levels: np.ndarray  # the eps at which it does so; inf for the first

    def clusters(self, eps: float) -> np.ndarray:
        """Each row's run. Points that are not core are alone in theirs."""
        runs = np.empty(len(self.rows), np.int64)
        runs[self.rows] = np.cumsum(self.levels > eps) - 1
        return runs


def order_points(points: np.ndarray, core_radii: np.ndarray) -> Ordering:
    """O(n^2) time, O(n) memory."""
    ordering = Ordering(np.arange(len(points)), np.zeros(len(points), np.int64), np.full(len(points), np.inf))
    _grow_tree(np.vstack([points.T, np.square(core_radii)]).copy(), np.empty(len(points)), *ordering)
    return ordering._replace(levels=np.sqrt(ordering.levels))


@kernel
def _grow_tree(
    columns: np.ndarray, squares: np.ndarray, rows: np.ndarray, parents: np.ndarray, levels: np.ndarray
) -> None:
    """`columns` has a row per axis and then the squared core radii. Points are swapped forward as they join."""
    core = len(columns) - 1
    for last in range(len(rows) - 1):
        for slot in range(len(rows)):
            squares[slot] = 0.0
        for axis in range(core):
            here = columns[axis, last]
            for point in range(np.uint64(last + 1), np.uint64(len(rows))):  # unsigned, so that the loop vectorises
                squares[point] += (columns[axis, point] - here) ** 2
        radius, row = columns[core, last], rows[last]
        for point in range(np.uint64(last + 1), np.uint64(len(rows))):
            # Core radii tie many edges; the small term prefers the shortest of them.
            level = max(squares[point], columns[core, point], radius) + 1e-9 * squares[point]
            parents[point] = row if level < levels[point] else parents[point]
            levels[point] = min(level, levels[point])
        best, lowest = last + 1, np.inf
        for other in range(last + 1, len(rows)):
            if levels[other] < lowest:
                best, lowest = other, levels[other]
        joins = last + 1
        rows[joins], rows[best] = rows[best], rows[joins]
        parents[joins], parents[best] = parents[best], parents[joins]
        levels[joins], levels[best] = levels[best], levels[joins]
        for axis in range(core + 1):
            columns[axis, joins], columns[axis, best] = columns[axis, best], columns[axis, joins]
