"""Why an iteration is slower than those around it, and how a loop's period drifts."""

import numpy as np

from traceprism.structure.loops import running_median
from traceprism.support.arrays import Columns

PERTURBATIONS = ("flush", "untraced", "io", "noise")  # what holds an iteration up
WORK = ("inner_iterations", "calls", "instructions", "computation")  # what it does more of
CAUSES = (*PERTURBATIONS, *WORK, "unexplained")
SLOW = 1.25  # times the iterations around it
MIN_DRIFT = 0.1
_OUTLIER = 5 * 1.4826  # five standard deviations, in median absolute deviations
_NOTICEABLE = 0.01  # of an iteration, in flushes, I/O or untraced
_EXPLAINS = 0.5  # of the excess, that a cause must account for
_GROWTH = 5  # rises in a row, which chance gives once in 720
_END = 0.2  # of a loop, whose median is its level at one end


def slow_causes(rows: Columns, position: np.ndarray, threads: int) -> tuple[np.ndarray, np.ndarray]:
    """Per iteration: 1 + the index of its cause in CAUSES, or 0; and the time beyond the usual, if it has a cause.

    `position` is its place in the parent loop's iteration: a step that is always long there is not slow.
    """
    runtime = rows["runtime_ns"].astype(float)
    excess = _excess(runtime, position)
    lost = runtime * (1 - np.exp(-excess))
    slow = excess > np.log(SLOW)
    outlier = slow & (excess > _OUTLIER * np.median(np.abs(excess)))
    io = rows["io_ns"] / runtime
    tests = {
        "flush": rows["flush_ns"] > _NOTICEABLE * runtime,
        "untraced": rows["untraced_ns"] > 2 * np.median(rows["untraced_ns"]) + _NOTICEABLE * runtime,
        "io": io > 2 * np.median(io) + _NOTICEABLE,
    }
    more: Columns = {}
    if slow.any():
        counts = {"inner_iterations": rows["inner_iterations"], "calls": rows["calls"]}
        counts["instructions"] = np.nan_to_num(rows["useful_instructions"])
        more = {name: _excess(count + 1.0, position) for name, count in counts.items()}
        tests |= {name: slow & (ratio >= np.minimum(_EXPLAINS * excess, np.log(2))) for name, ratio in more.items()}
        total, most = (rows[name] + 1.0 for name in ("useful_total_ns", "useful_max_ns"))
        total, most = (time * (1 - np.exp(-_excess(time, position))) for time in (total, most))
        computes = most >= _EXPLAINS * lost
        # One thread that is held up adds to the total what it adds to the maximum. With two, both add twice that.
        together = total >= most * (1 + threads) / 2
        # Ranks that do not keep step with the loop run more instructions in any long iteration, so it must stand out.
        tests["instructions"] &= outlier
        tests["computation"] = outlier & computes & together & (threads > 1) & (counts["instructions"] == 0)
        tests["noise"] = outlier & computes & (~together | ((threads == 1) & (counts["instructions"] > 0)))
        tests["unexplained"] = outlier
    cause = np.select(list(tests.values()), [CAUSES.index(name) + 1 for name in tests]).astype(np.int8)
    for name, ratio in more.items():  # more work accounts for no more time than its share
        lost = np.where(
            cause == CAUSES.index(name) + 1, np.minimum(lost, (runtime - lost) * np.expm1(ratio) * SLOW), lost
        )
    return cause, (lost.clip(min=0) * (cause > 0)).astype(np.int64)


def _excess(values: np.ndarray, position: np.ndarray) -> np.ndarray:
    """The log of each value over what is usual around it, and at its position."""
    logs = np.log(values)
    # Near the ends the neighbours all lie on one side, so a trend is taken out first.
    trend = _log_change(logs) * np.linspace(0, 1, len(logs))
    excess = logs - np.maximum(running_median(logs), running_median(logs - trend) + trend)
    if (rising := np.argmin(np.append(np.diff(logs)[::-1] > 0, False))) >= _GROWTH:
        excess[-rising:] = 0  # it grows to the end, however steeply
    if position.any():
        order, count = np.lexsort((excess, position)), np.bincount(position)
        usual = excess[order][(count.cumsum() - (count + 2) // 2).clip(min=0)]
        excess -= np.where(count >= 3, usual, 0)[position]
    return excess


def _log_change(logs: np.ndarray) -> float:
    """From the first item to the last, along the line through the medians at both ends."""
    size = max(round(_END * len(logs)), min(3, len(logs) // 2), 1)
    return float(np.median(logs[-size:]) - np.median(logs[:size])) * (len(logs) - 1) / max(len(logs) - size, 1)


def drift(runtime: np.ndarray) -> tuple[float, bool]:
    """The period at the loop's end over that at its begin, minus 1; and whether that is large and significant."""
    logs = np.log(runtime)
    change = _log_change(logs)
    clear = len(logs) > 1 / _END and abs(change) > _OUTLIER * np.median(np.abs(np.diff(logs))) / np.sqrt(
        _END * len(logs)
    )
    return float(np.expm1(change)), bool(clear and abs(np.expm1(change)) >= MIN_DRIFT)
