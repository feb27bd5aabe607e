"""The ways in which a cost can change with the number of threads."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Shapes:
    """Each runs from 0 at the smallest run to 1 at the largest."""

    family: np.ndarray
    prior: np.ndarray
    levels_off: np.ndarray  # only such a cost may fall
    at_runs: np.ndarray  # (shapes, runs)
    at_targets: np.ndarray

    @classmethod
    def over(cls, sizes: np.ndarray, targets: np.ndarray) -> Shapes:
        rows = [
            (name, weight / len(curves), name in ("pipeline", "step"), _unit(curve))
            for name, weight, curves in _families(np.r_[sizes.min(), sizes.max(), sizes, targets].astype(float))
            for curve in curves
        ]
        family, prior, levels_off, curves = map(np.array, zip(*rows, strict=True))
        return cls(family, prior, levels_off, curves[:, 2 : 2 + len(sizes)], curves[:, 2 + len(sizes) :])


def downey_speedup(size: np.ndarray, parallelism: float, variance: float) -> np.ndarray:
    """For a variance of at most 1. Above that, Downey's curve is Amdahl's until it goes flat."""
    rising = parallelism + variance * (size - 1) / 2
    bending = variance * (parallelism - 0.5) + size * (1 - variance / 2)
    return np.minimum(parallelism * size / np.where(size <= parallelism, rising, bending), parallelism)


def _unit(curve: np.ndarray) -> np.ndarray:
    return (curve - curve[0]) / (curve[1] - curve[0])


def _families(size: np.ndarray) -> Iterator[tuple[str, float, list[np.ndarray]]]:
    """A name, its prior weight and its shapes. `size` starts with that of the smallest run and of the largest."""
    low, high = size[:2]
    x, log = size / high, np.log2(size)
    yield "pipeline", 1, [-1 / size]
    yield "logarithmic", 1, [log]
    yield "surface", 2, [x**power for power in (1 / 3, 1 / 2, 2 / 3)]
    yield "Amdahl", 3, [x]
    yield "P log P", 1.5, [x * log, x * (log + 2)]
    yield "superlinear", 1, [x**1.5, x**2]
    pairs = (-1 / size, x), (-1 / size, x * log), (-1 / size, x**2), (log, x), (x**0.5, x * log), (x, x**2)
    yield "two overheads", 1.5, [_unit(slow) + share * _unit(fast) for slow, fast in pairs for share in (0.3, 1, 3)]
    yield "Downey", 0.5, [size / downey_speedup(size, high * a, s) for a in (1, 2, 4) for s in (0.25, 0.5, 1)]
    centres = np.geomspace(low * 1.4, high * 1.4, 5)  # of a cache that comes to fit, or a bus that fills
    yield "step", 0.5, [1 / (1 + (centre / size) ** steep) for centre in centres for steep in (2, 4)]
