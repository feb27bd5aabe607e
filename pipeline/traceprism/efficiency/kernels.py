"""Sharing intervals out among stretches of time."""

import numpy as np

from traceprism.support.jit import tight_kernel
from traceprism.support.stretches import first_after

U = np.uint64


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
        first = first_after(ends, begin[row], first)
        stretch = U(first)
        while stretch < U(len(ends)) and starts[stretch] < end[row]:
            overlap = min(end[row], ends[stretch]) - max(begin[row], starts[stretch])
            time[stretch, U(column[row])] += overlap
            share = 1.0 if overlap == end[row] - begin[row] else overlap / (end[row] - begin[row])
            for quantity in range(len(counts)):
                totals[stretch, quantity] += np.rint(max(counts[quantity, row], 0) * share)
            stretch += U(1)
