"""*Stretches* of time: an (n, 2) array of begins and ends, sorted and disjoint."""

import numpy as np

from traceprism.support.jit import tight_kernel

U = np.uint64


def stretch(begin: int, end: int) -> np.ndarray:
    return np.array([[begin, end]] if begin < end else [], np.int64).reshape(-1, 2)


def duration(stretches: np.ndarray) -> int:
    return int((stretches[:, 1] - stretches[:, 0]).sum())


def covered(intervals: np.ndarray, times: int = 1) -> np.ndarray:
    """The stretches that at least `times` of any intervals cover. Those that touch become one."""
    instants, place = np.unique(intervals, return_inverse=True)
    begins, ends = (np.bincount(own, minlength=len(instants)) for own in place.reshape(-1, 2).T)
    changes = np.diff(np.cumsum(begins - ends) >= times, prepend=False)
    return instants[changes].reshape(-1, 2)


def intersection(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return covered(np.concatenate([first, second]), 2)


def without(stretches: np.ndarray, holes: np.ndarray) -> np.ndarray:
    limits = np.iinfo(np.int64)
    return intersection(stretches, np.r_[limits.min, holes.ravel(), limits.max].reshape(-1, 2))


@tight_kernel
def first_after(ends: np.ndarray, time: int, hint: int) -> int:
    """The first stretch that ends after `time`. It is usually `hint`, the previous answer."""
    if (hint == len(ends) or ends[U(hint)] > time) and (hint == 0 or ends[U(hint - 1)] <= time):
        return hint
    low, high = 0, len(ends)
    while low < high:
        middle = (low + high) >> 1
        low, high = (low, middle) if ends[U(middle)] > time else (middle + 1, high)
    return low


@tight_kernel
def overlap_from(starts: np.ndarray, ends: np.ndarray, first: int, begin: int, end: int) -> int:
    """How much of an interval the stretches cover, given the `first_after` its begin."""
    total = 0
    while first < len(ends) and starts[U(first)] < end:
        total += min(end, ends[U(first)]) - max(begin, starts[U(first)])
        first += 1
    return total


def sample_windows(stretches: np.ndarray, total: int, count: int = 4) -> np.ndarray:
    """`count` evenly spaced windows that last `total` together, within the longest stretches. All, if that is less."""
    if duration(stretches) <= total and len(stretches) <= count:
        return stretches
    lengths = stretches[:, 1] - stretches[:, 0]
    width, ends = max(total // count, 1), lengths.cumsum()
    middles = (2 * np.arange(count) + 1) * (int(ends[-1]) // (2 * count))
    holder = ends.searchsorted(middles, "right")
    times = stretches[holder, 1] - (ends[holder] - middles)
    windows = np.column_stack([times - width // 2, times + width - width // 2])
    return covered(windows.clip(stretches[holder, :1], stretches[holder, 1:]))


def time_until(stretches: np.ndarray, instants: np.ndarray) -> np.ndarray:
    """How much of the stretches lies before each instant."""
    lengths = stretches[:, 1] - stretches[:, 0]
    if len(stretches) == 1:
        return (instants - stretches[0, 0]).clip(0, lengths[0])
    last = (stretches[:, 0].searchsorted(instants, "right") - 1).clip(min=0)
    return (lengths.cumsum() - lengths)[last] + (instants - stretches[last, 0]).clip(0, lengths[last])


def overlap(stretches: np.ndarray, begin: np.ndarray, end: np.ndarray) -> np.ndarray:
    """How much of each interval from `begin` to `end` lies within `stretches`, of which there is at least one."""
    return time_until(stretches, end) - time_until(stretches, begin)
