"""Whether I/O comes in bursts at a steady period.

FTIO (Tarraf et al.) looks for an outlier in the bandwidth's spectrum. Short bursts spread their power over many
harmonics, and a few checkpoints fill few frequency bins, so we test the gaps between the bursts themselves.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
lazy from scipy.special import bdtrc

from traceprism.structure.alignment import moving_mean
from traceprism.structure.spectral import closing, runs_of

MIN_GAPS = 3
MAX_CHANCE = 0.01
_TOLERANCES = np.array([0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.15])  # of the period
_MIN_REGULAR = 0.7  # of the gaps
_MIN_RUN, _MIN_VOLUME = 0.2, 0.5  # of the run in regular gaps; of the I/O in that time that the bursts hold
_MIN_CONTRAST = 2  # the rate within bursts over that between them
_MIN_SILENCE = 4  # bins: shorter ones can be beats between the bins and faster I/O
_SAME_PERIOD = 0.8  # of the longest: a shorter candidate is another rhythm, not the same one seen less well
_TRIALS = 10  # about how many independent looks the tolerances, widths and thresholds amount to


@dataclass(frozen=True)
class Periodicity:
    period: float  # in bins
    confidence: float  # the share of gaps near the period, times the odds that this is no accident
    bursts: int


def find_periodicity(signal: np.ndarray) -> Periodicity | None:
    """The longest steady period of bursts that hold most of a signal, which is nowhere negative."""
    volume = np.r_[0, signal.cumsum()]
    found = [candidate for bursts in _bursts(signal) if (candidate := _regularity(bursts, volume))]
    longest = max((candidate.period for candidate in found), default=0)
    same_period = [candidate for candidate in found if candidate.period > _SAME_PERIOD * longest]
    return max(same_period, key=lambda candidate: candidate.confidence, default=None)


def _bursts(signal: np.ndarray) -> Iterator[np.ndarray]:
    """The (begin, end) of the bursts, as seen at each of several widths and heights."""
    width = 2
    while width <= len(signal) // 16:
        smooth = moving_mean(signal, width)
        floor = np.quantile(smooth, 0.1)
        for height in floor + (smooth.max() - floor) * 0.4 ** np.arange(1, 13):
            bursts = runs_of(closing(smooth > height, width // 2))
            if len(bursts := bursts[bursts[:, 0] > 0]) > MIN_GAPS:  # one in progress at the start has no onset
                yield bursts
        width *= 4


def _regularity(bursts: np.ndarray, volume: np.ndarray) -> Periodicity | None:
    (begin, end), gaps = bursts.T, np.diff(bursts[:, 0])
    usual, silence = np.median(gaps), np.median(begin[1:] - end[:-1])
    reach = np.maximum(_TOLERANCES * usual, 1.5)
    near = np.abs(gaps - usual) <= reach[:, None]
    regular = near[-1]
    if silence < _MIN_SILENCE or regular.mean() < _MIN_REGULAR or gaps[regular].sum() < _MIN_RUN * len(volume):
        return None
    within, whole = (volume[end] - volume[begin])[:-1][regular].sum(), np.diff(volume[begin])[regular].sum()
    held = within / whole if whole else 0
    duty = (end - begin)[:-1][regular].sum() / gaps[regular].sum()
    if held < _MIN_VOLUME or held * (1 - duty) < _MIN_CONTRAST * (1 - held) * duty:
        return None
    # Random I/O leaves exponential silences, whose density at s is at most 1 / (e s). Any gap could be the usual one.
    by_chance = np.minimum(2 * reach / (np.e * silence), 1)
    chance = _TRIALS * len(gaps) * bdtrc(near.sum(axis=1) - 2, len(gaps) - 1, by_chance).min()
    if chance > MAX_CHANCE:
        return None
    period = gaps[np.abs(gaps - usual) <= 2 * reach[-1]].mean()  # wide, so that a late burst and the next cancel
    return Periodicity(float(period), float(regular.mean() * (1 - chance)), len(bursts))
