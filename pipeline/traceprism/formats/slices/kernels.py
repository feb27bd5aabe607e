"""Array kernels that make slices nest, and give their entries and exits. Rows are sorted by lane, begin and depth."""

import numpy as np

from traceprism.support.jit import kernel


@kernel
def repair(lane: np.ndarray, begin: np.ndarray, end: np.ndarray, keeps_end: np.ndarray, may_move: bool) -> int:
    """Shorten each slice that begins within another and ends after it. Returns how many now begin later.

    Such a slice loses its part within the other, or its part outside, whichever is less. One that `keeps_end` always
    loses the first, which leaves the union of its lane unchanged. Those that move need sorting, and a new pass.
    """
    ends, height, moved = np.empty(len(lane), np.int64), 0, 0
    for row in range(len(lane)):
        if row and lane[row] != lane[row - 1]:
            height = 0
        while height and ends[height - 1] <= begin[row]:
            height -= 1
        start, level = begin[row], height
        while level and ends[level - 1] < end[row]:
            level -= 1
            if may_move and (keeps_end[row] or end[row] - ends[level] > ends[level] - start):
                start = ends[level]
            else:
                end[row] = ends[level]
        if start > begin[row]:
            begin[row] = start
            moved += 1
        else:
            ends[height] = end[row]
            height += 1
    return moved


@kernel
def nest(lane: np.ndarray, begin: np.ndarray, end: np.ndarray, blocks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For slices that nest: their entries and exits in order, and how many slices that `blocks` are around each.

    An entry is given as its row, and an exit as that row's complement.
    """
    steps, around = np.empty(2 * len(lane), np.int64), np.zeros(len(lane), np.int64)
    stack, height, count = np.empty(len(lane), np.int64), 0, 0
    for row in range(len(lane) + 1):
        while height:
            top = stack[height - 1]
            if row < len(lane) and lane[top] == lane[row] and end[top] > begin[row]:
                around[row] = around[top] + blocks[top]
                break
            steps[count] = ~top
            height, count = height - 1, count + 1
        if row < len(lane):
            steps[count] = stack[height] = row
            height, count = height + 1, count + 1
    return steps, around
