"""Sharing intervals out among stretches of time."""

import numpy as np

from traceprism.support.jit import tight_kernel

U = np.uint64


@tight_kernel
def _first_after(ends: np.ndarray, time: int, hint: int) -> int:
    """The first stretch that ends after `time`; usually the previous answer."""
    if (hint == len(ends) or ends[U(hint)] > time) and (hint == 0 or ends[U(hint - 1)] <= time):
        return hint
    low, high = 0, len(ends)
    while low < high:
        middle = (low + high) >> 1
        low, high = (low, middle) if ends[U(middle)] > time else (middle + 1, high)
    return low


@tight_kernel
def share_out(
    column: np.ndarray,
    begin: np.ndarray,
    end: np.ndarray,
    counts: np.ndarray,
    stretches: tuple[np.ndarray, np.ndarray],
    time: np.ndarray,
    totals: np.ndarray,
) -> None:
    """Add each interval's overlap with each sorted, disjoint stretch to `time[stretch, column]`.

    `counts` is (quantities, intervals), negative where missing. Each goes to `totals[stretch, quantity]` in proportion
    to the overlap, as a whole number, so that sums below 2^53 are exact in any order.
    """
    starts, ends = stretches
    first = 0
    for row in range(len(column)):
        first = _first_after(ends, begin[row], first)
        stretch = U(first)
        while stretch < U(len(ends)) and starts[stretch] < end[row]:
            overlap = min(end[row], ends[stretch]) - max(begin[row], starts[stretch])
            time[stretch, U(column[row])] += overlap
            share = 1.0 if overlap == end[row] - begin[row] else overlap / (end[row] - begin[row])
            for quantity in range(len(counts)):
                totals[stretch, quantity] += np.rint(max(counts[quantity, row], 0) * share)
            stretch += U(1)
