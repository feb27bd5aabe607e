"""Loops in a signal over time, after Casas, Badia and Labarta.

Perturbed stretches are closed morphologically and set aside, a Haar transform finds the stretches of high-frequency
activity, and autocorrelation gives the period of each. We then measure every boundary by template alignment, where
the original method repeats one period.
"""

import numpy as np
import pywt

from traceprism.signals.spectra import autocorrelation
from traceprism.structure.alignment import find_cycles, moving_mean
from traceprism.structure.criterion import SEARCH_BITS
from traceprism.structure.loops import Evidence, Loop, confidence_of

LAMBDA = 0.3  # a wavelet coefficient counts from this share of the large ones
MIN_CORRELATION = 0.3
_SLIP = 1.5
_PHASES = 48  # samples per period when aligning


def runs_of(mask: np.ndarray) -> np.ndarray:
    """The (begin, end) of each run of True."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)


def closing(mask: np.ndarray, width: int) -> np.ndarray:
    """Dilation and then erosion: holes of up to `width` between True values are filled."""
    position = np.arange(len(mask))
    before = np.maximum.accumulate(np.where(mask, position, -width - 2))
    after = np.minimum.accumulate(np.where(mask, position, len(mask) + width + 1)[::-1])[::-1]
    return after - before <= width + 1


def active_stretches(signal: np.ndarray) -> np.ndarray:
    """Stretches of large Haar details. Two that are much further apart than the details in them are separate."""
    detail = np.abs(pywt.dwt(signal, "haar")[1])
    moving = detail[detail > 1e-6 * np.abs(signal).max(initial=0)]
    if len(moving) < 8:
        return np.empty((0, 2), np.int64)
    selected = detail >= LAMBDA * np.quantile(moving, 0.9)  # not the largest: one spike would set the threshold
    delta = int(4 * np.quantile(np.diff(np.flatnonzero(selected), prepend=0), 0.99))
    return np.minimum(2 * runs_of(closing(selected, max(delta, len(detail) // 100))), len(signal))


def main_period(signal: np.ndarray, min_cycles: int) -> tuple[int, float, float] | None:
    """The lag, height and z score of the first autocorrelation peak that is nearly the highest, if significant."""
    correlation = autocorrelation(signal - moving_mean(signal, max(len(signal) // min_cycles, 1)))
    lags = correlation[: len(signal) // min_cycles + 1]
    if not (lags < 0).any():
        return None
    trough = int((lags < 0).argmax())
    lobes = [first + int(lags[first:end].argmax()) for first, end in runs_of(lags > 0)[1:256]]
    heights = lags[lobes]
    if not lobes or heights.max() < MIN_CORRELATION:
        return None
    period = lobes[int((heights >= 0.8 * heights.max()).argmax())]
    # Bartlett's error: a signal that changes slowly holds few independent samples.
    z = lags[period] / np.sqrt((2 * (lags[:trough] ** 2).sum() - 1) / len(signal))
    return (period, float(lags[period]), float(z)) if z >= 5 and period >= 4 else None


def signal_loops(signal: np.ndarray, perturbed: np.ndarray, edges: np.ndarray, min_iterations: int) -> list[Loop]:
    """Loops in `signal`, whose bins have `edges` in time. Perturbed bins are left out of the search."""
    clean = np.flatnonzero(~closing(perturbed, len(signal) // 1000) & ~np.isnan(signal))
    if len(clean) < 4 * min_iterations:
        return []
    values, loops = signal[clean].astype(float), []
    for first, end in sorted(active_stretches(values).tolist(), key=lambda run: run[0] - run[1])[:16]:
        if not (found := main_period(values[first:end], min_iterations)):
            continue
        period, height, z = found
        stride = max(1, period // _PHASES)
        series = values[first : end - (end - first) % stride].reshape(-1, stride).mean(axis=1)
        series = moving_mean(series, 1 + 2 * (period >= _PHASES // 2))  # or the template would learn the noise
        phases = round(period / stride)
        seed = slice(max(0, len(series) // 2 - 32 * phases), len(series) // 2 + 32 * phases)
        for cycles in find_cycles(series, phases, seed, _SLIP, min_iterations, at_edge=True):
            times = np.r_[edges[clean], edges[clean[-1] + 1]][first + cycles.starts * stride]
            lengths = np.diff(cycles.starts)
            cycling = series[cycles.starts[0] : cycles.starts[-1]]
            swings = np.abs(np.diff(cycling)).sum() / (2 * np.subtract(*np.quantile(cycling, [0.99, 0.01])) + 1e-12)
            steady = np.abs(np.diff(np.log(lengths))).mean() <= 0.25
            if steady and cycles.explained + height >= 1 and swings >= 0.5 * len(lengths):
                confidence = confidence_of(
                    z * z / 2 - SEARCH_BITS, (cycles.explained + height) / 2 - MIN_CORRELATION / 2
                )
                loops.append(Loop.timed(times[:-1], times[1:], Evidence.SIGNAL, confidence))
    return loops


def correlation_at(signal: np.ndarray, period: float) -> float:
    """The highest autocorrelation within 10% of a period given in bins, if it is a peak; else 0."""
    correlation = autocorrelation(np.nan_to_num(signal))
    low, high = int(0.9 * period), int(1.1 * period) + 2
    if high > len(correlation) or low < 2:
        return 0.0
    peak = correlation[low:high].max() / (1 - period / len(signal))
    return float(min(peak, 1)) if correlation[:low].min() < peak / 2 else 0.0
