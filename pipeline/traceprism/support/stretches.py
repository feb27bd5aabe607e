"""Sets of stretches of time, each an (n, 2) array of begins and ends in nanoseconds, sorted and disjoint."""

import numpy as np


def union(stretches: np.ndarray) -> np.ndarray:
    """Stretches in any order as a sorted, disjoint set. Those that touch or overlap become one."""
    if not len(stretches):
        return np.empty((0, 2), np.int64)
    begins, ends = stretches[np.argsort(stretches[:, 0], kind="stable")].T
    ends = np.maximum.accumulate(ends)
    gaps = begins[1:] > ends[:-1]
    return np.column_stack([begins[np.r_[True, gaps]], ends[np.r_[gaps, True]]])


def overlap(stretches: np.ndarray, begin: np.ndarray, end: np.ndarray) -> np.ndarray:
    """How much of each interval from `begin` to `end` lies within `stretches`, of which there is at least one."""
    starts, lengths = stretches[:, 0], stretches[:, 1] - stretches[:, 0]
    earlier = np.r_[0, np.cumsum(lengths)]

    def covered_until(times: np.ndarray) -> np.ndarray:
        at = np.maximum(starts.searchsorted(times, "right") - 1, 0)
        return earlier[at] + np.clip(times - starts[at], 0, lengths[at])

    return covered_until(end) - covered_until(begin)
