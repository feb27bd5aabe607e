"""Density homogenisation by a feature space curvature map (FSCM, Mahdavi et al.).

A lattice is drawn towards the points by a self-organising map whose nodes gain mass as they win. Straightening the
lattice again expands the dense areas, so that one eps suits clusters of different densities. Two dimensions only.
We depart from the authors' program by refusing any move that would leave a cell concave: the map stays one to one.
"""

from dataclasses import dataclass

import numpy as np

from traceprism.support.jit import kernel, tight_kernel

_RIM = 0.2  # the lattice reaches this share of the range beyond the points


@dataclass(frozen=True)
class CurvatureMap:
    low: np.ndarray  # of the straight lattice
    spacing: np.ndarray
    nodes: np.ndarray  # (side, side, 2): the bent lattice, in units of the straight one's spacing

    def __call__(self, points: np.ndarray) -> np.ndarray:
        """The points in the straightened space. Those beyond the fixed rim stay where they are."""
        moved = np.ascontiguousarray((points - self.low) / self.spacing)
        _straighten(self.nodes, moved)
        return moved * self.spacing + self.low


def fit_curvature(
    points: np.ndarray, rng: np.random.Generator, *, side: int = 12, steps: int = 3500, rate: float = 0.001
) -> CurvatureMap:
    extent = np.ptp(points, axis=0)
    extent = np.where(extent > 0, extent, 1.0)
    low, spacing = points.min(axis=0) - _RIM * extent, extent * (1 + 2 * _RIM) / (side - 1)
    nodes = np.stack(np.meshgrid(np.arange(float(side)), np.arange(float(side)), indexing="ij"), axis=-1)
    drawn = np.ascontiguousarray((points[rng.integers(len(points), size=steps)] - low) / spacing)
    _bend(nodes, np.ones((side, side)), drawn, rate * np.exp(-1e-5 * np.arange(steps)))
    return CurvatureMap(low, spacing, nodes)


@tight_kernel
def _turn(nodes: np.ndarray, i: int, j: int, di: int, dj: int) -> float:
    """Positive if the cell that lies towards (di, dj) of node (i, j) is convex at that node."""
    ax, ay = nodes[i + di, j, 0] - nodes[i, j, 0], nodes[i + di, j, 1] - nodes[i, j, 1]
    bx, by = nodes[i, j + dj, 0] - nodes[i, j, 0], nodes[i, j + dj, 1] - nodes[i, j, 1]
    return (ax * by - ay * bx) * di * dj


@kernel
def _bend(nodes: np.ndarray, mass: np.ndarray, drawn: np.ndarray, rates: np.ndarray) -> None:
    side = len(nodes)
    for step in range(len(drawn)):
        x, y = drawn[step, 0], drawn[step, 1]
        weakest, wi, wj = np.inf, 0, 0
        for i in range(side):
            for j in range(side):
                inverse_pull = ((x - nodes[i, j, 0]) ** 2 + (y - nodes[i, j, 1]) ** 2) / mass[i, j]
                if inverse_pull < weakest:
                    weakest, wi, wj = inverse_pull, i, j
        mass[wi, wj] += 1
        for i in range(max(wi - 1, 1), min(wi + 2, side - 1)):
            for j in range(max(wj - 1, 1), min(wj + 2, side - 1)):
                old_x, old_y = nodes[i, j, 0], nodes[i, j, 1]
                nodes[i, j, 0] += rates[step] * (x - old_x)
                nodes[i, j, 1] += rates[step] * (y - old_y)
                for cell in range(4):
                    di, dj = 2 * (cell & 1) - 1, (cell & 2) - 1
                    beside = min(_turn(nodes, i + di, j, -di, dj), _turn(nodes, i, j + dj, di, -dj))
                    if min(_turn(nodes, i, j, di, dj), beside) < 1e-3:
                        nodes[i, j, 0], nodes[i, j, 1] = old_x, old_y


@kernel
def _straighten(nodes: np.ndarray, points: np.ndarray) -> None:
    """Find each point's bent cell, and solve q = u e + v f + u v h there for its local coordinates."""
    cells = len(nodes) - 1
    for row in range(len(points)):
        for cell in range(cells * cells):
            i, j = cell // cells, cell % cells
            x, y = nodes[i, j, 0], nodes[i, j, 1]
            qx, qy = points[row, 0] - x, points[row, 1] - y
            ex, ey = nodes[i + 1, j, 0] - x, nodes[i + 1, j, 1] - y
            fx, fy = nodes[i, j + 1, 0] - x, nodes[i, j + 1, 1] - y
            hx, hy = nodes[i + 1, j + 1, 0] - x - ex - fx, nodes[i + 1, j + 1, 1] - y - ey - fy
            left = min(ex * qy - ey * qx, (ex + hx) * (fy - qy) - (ey + hy) * (fx - qx))
            if min(left, qx * fy - qy * fx, (fx + hx) * (qy - ey) - (fy + hy) * (qx - ex)) < -1e-12:
                continue
            a, b, c = hx * fy - hy * fx, ex * fy - ey * fx + qx * hy - qy * hx, qx * ey - qy * ex
            root = np.sqrt(max(b * b - 4 * a * c, 0.0))
            v = -2 * c / (b + root) if b > 0 else (root - b) / (2 * a)  # the form that does not cancel
            dx, dy = ex + v * hx, ey + v * hy
            points[row, 0] = i + ((qx - v * fx) * dx + (qy - v * fy) * dy) / (dx * dx + dy * dy)
            points[row, 1] = j + v
            break
