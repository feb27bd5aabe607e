"""Exact integration of intervals into equal bins."""

import numpy as np

from traceprism.support.jit import tight_kernel

U = np.uint64


@tight_kernel
def integrate(
    thread: np.ndarray,
    begin: np.ndarray,
    end: np.ndarray,
    heights: np.ndarray,
    row_of: np.ndarray,
    grid: tuple[int, int, int],
    scales: np.ndarray,
    steps: np.ndarray,
) -> None:
    """Add each interval's height x overlap x scale, per signal, to the bins of its thread's row (-1 skips it).

    `heights` is (signals, intervals) and `grid` is (begin, end, bin width). `steps` is (rows, bins + 1, signals) and
    holds differences between neighbouring bins, so an interval costs the same however long it is. Every term is rounded
    to an integer: sums are then the same in any order.
    """
    first, last, width = grid
    current, current_begin = U(0), 0  # the last bin used: most intervals need no division
    for interval in range(len(thread)):
        row = row_of[U(thread[interval])]
        since, until = max(begin[interval], first) - first, min(end[interval], last) - first
        if row < 0 or until <= since:
            continue
        if U(since - current_begin) >= U(width):
            current = U(since) // U(width)
            current_begin = np.int64(current) * width  # type: ignore[assignment]
        head = min(until, current_begin + width) - since
        final = U(until - 1) // U(width) if head < until - since else current
        for signal in range(len(scales)):
            height = heights[signal, interval] * scales[signal]
            area = np.int64(height * head + 0.5)
            steps[U(row), current, signal] += area
            steps[U(row), current + U(1), signal] -= area
            if final > current:
                full, tail = np.int64(height * width + 0.5), np.int64(height * (until - np.int64(final) * width) + 0.5)
                steps[U(row), current + U(1), signal] += full
                steps[U(row), final, signal] += tail - full
                steps[U(row), final + U(1), signal] -= tail
