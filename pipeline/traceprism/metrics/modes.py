"""The empirical modes of a power signal: its trend and Hilbert spectrum, after Huang et al. and Lawson et al."""

from dataclasses import dataclass
from importlib.util import find_spec

import numpy as np
lazy from PyEMD import EMD
lazy from scipy.signal import hilbert

MAX_POINTS, MIN_POINTS = 1024, 16
FREQUENCIES = 48
_MAX_SIFTS = 100
_MIN_CYCLES = 2  # of a mode, within the signal


@dataclass(frozen=True)
class Modes:
    count: int
    trend: np.ndarray  # what is left of the signal without its modes
    frequency: np.ndarray  # cycles per sample, in equal ratios from one cycle per signal to the Nyquist limit
    hilbert: np.ndarray  # (frequency, sample): the modes' variance, at the instantaneous frequency of each


def available() -> bool:
    return find_spec("PyEMD") is not None


def decompose(signal: np.ndarray) -> Modes:
    size, spread = len(signal), signal.std()
    modes = np.empty((0, size))
    if spread > 1e-9 * np.abs(signal).max():
        sifter = EMD(MAX_ITERATION=_MAX_SIFTS)
        with np.errstate(divide="ignore", invalid="ignore"):  # one of its stopping tests divides by the mode
            sifter.emd((signal - signal.mean()) / spread)  # its thresholds are absolute
        modes = sifter.get_imfs_and_residue()[0] * spread
        # A slower mode is mostly the splines' swing at the ends; it has a mean, which the trend would lose.
        modes = modes[np.count_nonzero(np.diff(modes > 0), axis=1) > 2 * _MIN_CYCLES]
    bands, spectrum = np.geomspace(1 / size, 0.5, FREQUENCIES + 1), np.zeros((FREQUENCIES, size))
    for mode in modes:
        analytic = hilbert(mode)
        frequency = np.abs(np.gradient(np.unwrap(np.angle(analytic)))) / (2 * np.pi)
        spectrum[np.searchsorted(bands[1:-1], frequency), np.arange(size)] += np.abs(analytic) ** 2 / 2
    return Modes(len(modes), signal - modes.sum(axis=0), np.sqrt(bands[:-1] * bands[1:]), spectrum)
