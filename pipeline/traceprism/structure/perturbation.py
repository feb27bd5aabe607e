"""Iterations that are unlike their loop, and a period that drifts."""

import numpy as np

from traceprism.support.arrays import Columns

CAUSES = ("flush", "untraced", "io", "noise")
MIN_DRIFT = 0.1
_NEIGHBOURS = 15


def perturbations(rows: Columns, position: np.ndarray) -> np.ndarray:
    """Per iteration, 1 + the index of what perturbed it in CAUSES, or 0.

    `position` is its place within the parent loop's iteration: a step that is always long there is not noise.
    """
    runtime = rows["runtime_ns"]
    excess = np.log(runtime / running_median(runtime))
    if position.any():
        order = np.lexsort((excess, position))
        count = np.bincount(position)
        usual = excess[order][(count.cumsum() - (count + 2) // 2).clip(min=0)]
        excess -= np.where(count >= 3, usual, 0)[position]
    spread = 1.4826 * np.median(np.abs(excess))
    io = rows["io_ns"] / runtime
    tests = [
        rows["flush_ns"] > 0.01 * runtime,
        rows["untraced_ns"] > 2 * np.median(rows["untraced_ns"]) + 0.01 * runtime,
        io > 2 * np.median(io) + 0.01,
        excess > max(5 * spread, np.log(1.25)),
    ]
    return np.select(tests, range(1, len(CAUSES) + 1)).astype(np.int8)


def drift(runtime: np.ndarray) -> tuple[float, bool]:
    """The change of period from the first iteration to the last as a share of the median, from the medians of the
    first and last third, and whether it is both large and beyond the scatter."""
    third = max(len(runtime) // 3, 1)
    change = float(np.median(runtime[-third:]) - np.median(runtime[:third]))
    scatter = np.median(np.abs(np.diff(runtime))) if len(runtime) > 1 else np.inf
    share = 1.5 * change / float(np.median(runtime))
    return share, bool(len(runtime) >= 6 and abs(share) >= MIN_DRIFT and abs(change) > 6 * scatter / np.sqrt(third))


def running_median(values: np.ndarray) -> np.ndarray:
    if len(values) <= _NEIGHBOURS:
        return np.full(len(values), np.median(values))
    centres = np.arange(_NEIGHBOURS // 2, len(values) - _NEIGHBOURS // 2, 1 + len(values) // 2000)
    windows = np.lib.stride_tricks.sliding_window_view(values, _NEIGHBOURS)[centres - _NEIGHBOURS // 2]
    return np.interp(np.arange(len(values)), centres, np.median(windows, axis=1))
