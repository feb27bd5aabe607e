"""Spectra of signals, and ranks grouped by theirs."""

from dataclasses import dataclass

import numpy as np

BANDS = 12
_SEGMENTS = 7
MIN_RADIUS = 0.15  # in shares of a thread's time: ranks that differ by less behave alike
MAX_GROUPS = 16


def power_spectrum(signal: np.ndarray) -> np.ndarray:
    """One-sided power along the last axis, mean removed and scaled so that it sums to the variance."""
    bins = signal.shape[-1]
    power = np.abs(np.fft.rfft(signal - signal.mean(axis=-1, keepdims=True, dtype=float))) ** 2 / bins**2
    power[..., 1 : (bins + 1) // 2] *= 2
    return power


def autocorrelation(signal: np.ndarray) -> np.ndarray:
    """Correlation with itself at each lag; all zero for a constant. Long lags are damped by their smaller overlap."""
    size = 1 << (2 * len(signal) - 1).bit_length()
    lagged = np.fft.irfft(np.abs(np.fft.rfft(signal - signal.mean(dtype=float), size)) ** 2)[: len(signal)]
    return lagged / lagged[0] if lagged[0] > 1e-12 * len(signal) * float(np.abs(signal).max()) ** 2 else 0 * lagged


def signatures(signal: np.ndarray) -> np.ndarray:
    """Per row, the mean and the amplitude in logarithmic frequency bands: how it behaves, whatever its phase.

    Each is the median over some segments of the run, so that a late start does not set a rank apart.
    """
    count = int(np.clip(signal.shape[1] // 16, 1, _SEGMENTS))
    segments = signal[:, : signal.shape[1] // count * count].reshape(len(signal), count, -1)
    power = power_spectrum(segments)
    bands = np.unique(np.geomspace(1, power.shape[2], BANDS, endpoint=False).astype(int).clip(max=power.shape[2] - 1))
    amplitudes = np.sqrt(np.add.reduceat(power, bands, axis=2))
    return np.median(np.dstack([segments.mean(axis=2, dtype=float), amplitudes]), axis=1)


@dataclass(frozen=True)
class RankGroups:
    group: np.ndarray  # per row, from 0 by falling size
    unusual: np.ndarray  # the rows in small groups, when most rows are in one


def group_ranks(features: np.ndarray, min_radius: float = MIN_RADIUS) -> RankGroups:
    """Leader clustering. The radius follows the spread of the closest half, so a noisy run does not shatter."""
    group, left = np.full(len(features), MAX_GROUPS - 1), np.arange(len(features))
    radius = None
    for number in range(MAX_GROUPS - 1):
        if not len(left):
            break
        leader = left[np.linalg.norm(features[left] - np.median(features[left], axis=0), axis=1).argmin()]
        distance = np.linalg.norm(features[left] - features[leader], axis=1)
        radius = radius or max(min_radius, 4 * float(np.sort(distance)[(len(distance) - 1) // 2]))
        group[left[distance <= radius]], left = number, left[distance > radius]
    group = np.argsort(np.argsort(-np.bincount(group), kind="stable"))[group]
    share = np.bincount(group) / len(group)
    return RankGroups(group, np.flatnonzero((share[group] <= 0.25) & (share[0] > 0.5)))
