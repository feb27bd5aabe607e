"""How often to sample a loop, and the error that gives on this run beside two other schemes.

Following Casas, each sample is one whole period. How many is set by the SMARTS bound n >= (z CV / e)^2 on the
per-iteration values. The other schemes observe the same share of the time in fixed intervals that ignore the period.
"""

import math
from typing import Any

import numpy as np

from traceprism.signals.spectra import power_spectrum
from traceprism.support.arrays import Columns

TARGET_ERROR, Z = 0.01, 1.96
MAX_SHARE = 0.2
INTERVALS = 4096  # the loop is measured in this many equal intervals, from which the baselines' samples are built
COLUMNS = ("runtime_ns", "useful_total_ns", "useful_instructions", "useful_cycles")  # needed of each iteration
_BASELINE_SAMPLES = 30


def fixed_intervals(begin: int, end: int) -> np.ndarray:
    edges = np.unique(begin + np.linspace(0, end - begin, INTERVALS + 1).astype(np.int64))
    return np.column_stack([edges[:-1], edges[1:]])


def sampling_plan(iterations: Columns, intervals: Columns, shape_hz: float | None) -> dict[str, Any]:
    """`iterations` and `intervals` are measured rows that cover the same loop. Errors are relative."""
    counted = np.nansum(iterations["useful_instructions"]) > 0 and np.nansum(iterations["useful_cycles"]) > 0
    names = ("useful_instructions", "useful_cycles") if counted else ("useful_total_ns", "runtime_ns")
    top, bottom = (np.nan_to_num(iterations[name].astype(float)) for name in names)
    truth, count = top.sum() / bottom.sum(), len(top)
    variation = np.std(top - truth * bottom) / top.mean() if truth else 0.0
    wanted = min(math.ceil(round((Z * variation / TARGET_ERROR) ** 2, 6)), int(MAX_SHARE * count))
    stride = count // max(wanted, 1)
    plan = {
        "metric": "ipc" if counted else "parallel_efficiency",
        "frequency_hz": 1e9 / (stride * float(iterations["runtime_ns"].mean())),
        "every_iterations": stride,
        "time_share": 1 / stride,
        "error": _systematic_error(top, bottom, stride),
        "shape_frequency_hz": shape_hz,
    }
    if stride > len(intervals["runtime_ns"]):  # the budget is less than one measured interval
        return plan | {"systematic_error": None, "simpoint_error": None}
    size = max(1, len(intervals["runtime_ns"]) // (stride * _BASELINE_SAMPLES))
    starts = np.arange(0, len(intervals["runtime_ns"]), size)
    sums = {name: np.add.reduceat(np.nan_to_num(intervals[name].astype(float)), starts) for name in {*names, *_PROFILE}}
    top, bottom = sums[names[0]], sums[names[1]]
    profile = np.column_stack([sums[name] / sums["runtime_ns"] for name in _PROFILE[1:]])
    return plan | {
        "systematic_error": _systematic_error(top, bottom, min(stride, len(top))),
        "simpoint_error": _simpoint_error(top, bottom, profile, max(1, round(len(top) / stride))),
    }


_PROFILE = ("runtime_ns", "useful_total_ns", "mpi_ns", "io_ns")  # stands in for SimPoint's basic-block vectors


def shape_frequency(signal: np.ndarray, bin_ns: int, period_ns: float) -> float | None:
    """Twice the frequency below which 95% of the signal's power lies, moved off the multiples of the loop's own."""
    power = power_spectrum(signal)
    if not power.sum():
        return None
    bandwidth = np.fft.rfftfreq(len(signal), bin_ns)[np.searchsorted(power.cumsum(), 0.95 * power.sum())]
    return float((math.ceil(2 * bandwidth * period_ns) + 0.382) / period_ns * 1e9)


def _relative_error(top: np.ndarray, bottom: np.ndarray, truth: float) -> float | None:
    """A sample that saw no computation is off by all of the truth."""
    estimates = np.divide(top, bottom, out=np.zeros(len(top)), where=bottom > 0)
    return float(np.abs(estimates / truth - 1).mean()) if truth else None


def _systematic_error(top: np.ndarray, bottom: np.ndarray, stride: int) -> float | None:
    """The mean over all starting offsets."""
    offset = np.arange(len(top)) % stride
    return _relative_error(np.bincount(offset, top), np.bincount(offset, bottom), top.sum() / bottom.sum())


def _simpoint_error(top: np.ndarray, bottom: np.ndarray, profile: np.ndarray, samples: int) -> float | None:
    """k-means on the intervals' profiles; the interval nearest each centre stands for its group."""
    centres = profile[
        np.argsort(profile[:, 0], kind="stable")[(2 * np.arange(samples) + 1) * len(top) // (2 * samples)]
    ]
    for _ in range(10):
        distance = (centres**2).sum(axis=1) - 2 * profile @ centres.T + (profile**2).sum(axis=1)[:, None]
        size = np.bincount(group := distance.argmin(axis=1), minlength=samples)
        sums = np.column_stack([np.bincount(group, column, samples) for column in profile.T])
        centres = np.where(size[:, None] > 0, sums / size.clip(min=1)[:, None], centres)
    chosen = distance.argmin(axis=0)
    return _relative_error(np.array([size @ top[chosen]]), np.array([size @ bottom[chosen]]), top.sum() / bottom.sum())
