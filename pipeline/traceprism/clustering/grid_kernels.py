"""The loops of the grid DBSCAN. Points are C-ordered float64 rows; empty `weights` mean that each point counts once."""

import numpy as np

from traceprism.support.jit import kernel, tight_kernel


@tight_kernel
def _squared_distance(these: np.ndarray, this: int, those: np.ndarray, that: int) -> float:
    total = 0.0
    for axis in range(these.shape[1]):
        total += (these[this, axis] - those[that, axis]) ** 2
    return total


@tight_kernel
def _root(parent: np.ndarray, cell: int) -> int:
    while parent[cell] != cell:
        parent[cell] = parent[parent[cell]]
        cell = parent[cell]
    return cell


@kernel
def cell_keys(points: np.ndarray, low: np.ndarray, per_unit: float, strides: np.ndarray, keys: np.ndarray) -> None:
    for row in range(len(points)):
        key = 0
        for axis in range(points.shape[1]):
            key += int((points[row, axis] - low[axis]) * per_unit) * strides[axis]
        keys[row] = key


@kernel
def weigh_cells(
    points: np.ndarray, weights: np.ndarray, codes: np.ndarray, totals: np.ndarray, extremes: np.ndarray
) -> None:
    """Add up each cell's weight, and keep its lowest and highest point along every axis."""
    dimensions = points.shape[1]
    for row in range(len(points)):
        cell = codes[row]
        totals[cell] += weights[row] if len(weights) else 1.0
        for axis in range(dimensions):
            lower = points[row, axis] < extremes[cell, axis, axis]
            if lower or points[row, axis] > extremes[cell, dimensions + axis, axis]:
                for other in range(dimensions):
                    extremes[cell, axis if lower else dimensions + axis, other] = points[row, other]


@kernel
def join_cells(pairs: np.ndarray, starts: np.ndarray, points: np.ndarray, limit: float, parent: np.ndarray) -> None:
    """Unite each pair of cells that has two points within the squared distance `limit`. Cell c's points are rows
    starts[c] to starts[c + 1]. Afterwards `parent` holds the lowest cell of each set."""
    for pair in range(len(pairs)):
        one, other = pairs[pair, 0], pairs[pair, 1]
        root, other_root = _root(parent, one), _root(parent, other)
        this = starts[one]
        while root != other_root and this < starts[one + 1]:
            for that in range(starts[other], starts[other + 1]):
                if _squared_distance(points, this, points, that) <= limit:
                    parent[max(root, other_root)] = min(root, other_root)
                    root = other_root
                    break
            this += 1
    for cell in range(len(parent)):
        parent[cell] = parent[parent[cell]]


@kernel
def probe_cells(
    block: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    watched: tuple[np.ndarray, np.ndarray, np.ndarray],
    sparse: tuple[np.ndarray, np.ndarray],
    extremes: np.ndarray,
    limit: float,
    found: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray],
) -> None:
    """Hold a block of points against the neighbouring cells that their own cell watches.

    The points of a sparse neighbour count them, and note the cells and the nearest of those known to be core.
    A point within reach of a dense neighbour's bounding box is marked as a witness to a possible link.
    """
    points, weights, cells, core_cell = block
    first_watched, neighbours, directions = watched
    starts, queries = sparse
    counts, touches, nearest, nearest_cell, witness = found
    dimensions = points.shape[1]
    for row in range(len(points)):
        cell = cells[row]
        for link in range(first_watched[cell], first_watched[cell + 1]):
            other = neighbours[link]
            gap = 0.0
            for axis in range(dimensions):
                below = extremes[other, axis, axis] - points[row, axis]
                gap += max(0.0, below, points[row, axis] - extremes[other, dimensions + axis, axis]) ** 2
            if gap > limit:
                continue
            if starts[other] == starts[other + 1]:
                witness[row] = True
            for query in range(starts[other], starts[other + 1]):
                distance = _squared_distance(points, row, queries, query)
                if distance <= limit:
                    counts[query] += weights[row] if len(weights) else 1.0
                    if core_cell[cell]:
                        touches[query, directions[link]] = True
                        if distance < nearest[query] or (distance == nearest[query] and cell < nearest_cell[query]):
                            nearest[query], nearest_cell[query] = distance, cell


@kernel
def find_owners(points: np.ndarray, cells: np.ndarray, starts: np.ndarray, sparse: np.ndarray) -> None:
    """Replace each point's cell, if that is sparse, by the number of cells plus the point's row in `sparse`."""
    for row in range(len(points)):
        for query in range(starts[cells[row]], starts[cells[row] + 1]):
            if _squared_distance(points, row, sparse, query) == 0:
                cells[row] = len(starts) - 1 + query
                break
