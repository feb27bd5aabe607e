"""Runs that disagree with the rest of a series."""

from typing import NamedTuple

import numpy as np

_TOLERANCE = 0.15  # repeats on a shared machine often differ by a tenth


class Anomaly(NamedTuple):
    what: str  # "work" or "time"
    excess: float  # over what the peers lead one to expect, as a fraction
    peer: int  # a sound run to compare it with


def find_anomalies(sizes: np.ndarray, cost: np.ndarray, work: np.ndarray | None = None) -> dict[int, Anomaly]:
    """`cost` is threads x time and `work` instructions, both per unit of the problem. Returns runs by position.

    A run is judged by its repeats, and a size by the sizes on either side. The smallest and the largest size have
    one side only: a cache effect or a real collapse would look the same there, so they are never called anomalous.
    """
    found: dict[int, Anomaly] = {}
    for what, values in (("work", work), ("time", cost)):
        if values is None:
            continue
        groups = [[at for at in np.flatnonzero(sizes == size).tolist() if at not in found] for size in np.unique(sizes)]
        groups = [sorted(group, key=values.__getitem__) for group in groups if group]
        for group in groups:
            found |= _among_repeats(group, values, what)
        groups = [[at for at in group if at not in found] for group in groups]
        while len(groups) > 2:
            typical = [typical_of(group) for group in groups]
            excess = _against_neighbours(np.log(sizes[typical]), values[typical], what)
            excess[[len(group) > 1 for group in groups]] = 0  # repeats that agree are no accident
            if abs(excess[worst := int(np.abs(excess).argmax())]) <= _TOLERANCE:
                break
            found[typical[worst]] = Anomaly(what, float(excess[worst]), typical[worst - 1])
            del groups[worst]
    return found


def typical_of(ordered: list[int]) -> int:
    """The median run, or the faster of the middle two: disturbances only ever slow a run."""
    return ordered[(len(ordered) - 1) // 2]


def _among_repeats(group: list[int], values: np.ndarray, what: str) -> dict[int, Anomaly]:
    """The runs of one size, ordered by value, that lie further from the typical one than their spread explains."""
    peer = typical_of(group)
    excess = values[group] / values[peer] - 1
    limit = max(_TOLERANCE, 4 * np.median(np.abs(excess)) * (len(group) > 2))
    return {at: Anomaly(what, float(gap), peer) for at, gap in zip(group, excess, strict=True) if abs(gap) > limit}


def _against_neighbours(places: np.ndarray, values: np.ndarray, what: str) -> np.ndarray:
    """The excess of each size over what its two neighbours suggest; 0 at the ends. `places` are log sizes."""
    before, inner, after = values[:-2], values[1:-1], values[2:]
    if what == "work":
        excess = inner / np.clip(inner, np.minimum(before, after), np.maximum(before, after)) - 1
    else:  # overheads that grow with the size make the cost convex in its logarithm: it lies below each chord
        chord = before + (after - before) * (places[1:-1] - places[:-2]) / (places[2:] - places[:-2])
        bound = np.maximum(chord if len(inner) > 1 else after, before)  # three sizes are too few to insist on that
        excess = np.maximum(inner / bound - 1, 0)
    return np.r_[0, excess, 0]
