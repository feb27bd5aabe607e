"""Loops in the lengths of a thread's successive bursts, for where its calls do not tell iterations apart.

Counting in bursts, not in time, makes jitter and drift in time irrelevant to the period.
"""

import numpy as np

from traceprism.signals.spectra import autocorrelation
from traceprism.structure.alignment import find_cycles
from traceprism.structure.criterion import TELLING_BITS
from traceprism.structure.loops import Evidence
from traceprism.structure.markers import Marker
from traceprism.structure.sequence import Sequence

MAX_PERIOD = 1024  # bursts
MIN_Z = 6.0
_MAX_ATTEMPTS = 16
_SLIP = 7.0
_SEED = 1 << 12  # bursts that a template is learnt from
_ALIGNED_CELLS = 1 << 27


def template_markers(sequence: Sequence, stretch: slice, min_iterations: int) -> list[Marker]:
    lead = sequence.lead[stretch]
    series = np.log(lead + 0.02 * lead.mean() + 1)  # the shortest bursts are mostly measurement noise
    free, markers = np.ones(len(series), bool), []
    seeds = _seeds(len(series))[::-1]
    attempts = 0
    while seeds and attempts < _MAX_ATTEMPTS:
        seed = seeds.pop()
        if not free[seed].all() or not (found := _period(series[seed], min_iterations)):
            continue
        period, attempts = found[0], attempts + 1
        taken = np.flatnonzero(~free)
        low = max(taken[taken < seed.start].max(initial=-1) + 1, seed.start - _ALIGNED_CELLS // period // 2)
        high = min(taken[taken >= seed.stop].min(initial=len(series)), low + _ALIGNED_CELLS // period)
        for cycles in find_cycles(
            series[low:high], period, slice(seed.start - low, seed.stop - low), _SLIP, min_iterations
        ):
            starts = cycles.starts + low
            own, z = _period(series[starts[0] : starts[-1]][: 4 * _SEED], min_iterations) or (0, 0.0)
            if own and own < period and starts[-1] - starts[0] < seed.stop - seed.start:
                seeds.append(slice(starts[0], starts[-1]))  # the seed spanned two loops, and a multiple of both won
            # The shorter the stretch, the more places it had to turn up in by chance.
            elif z >= MIN_Z + 0.6 * np.log2(len(series) / (starts[-1] - starts[0])):
                free[starts[0] : starts[-1]] = False
                marks = (starts + stretch.start).clip(max=len(sequence)).astype(np.int32)[:-1]
                shape_bits = min(z * z / 2 / len(marks), TELLING_BITS)  # timing tells no more than calls do
                markers.append(Marker(marks, Evidence.TEMPLATE, sequence.edges, shape_bits=shape_bits))
    return [marker for marker in markers if len(marker.positions) >= min_iterations]


def _seeds(size: int) -> list[slice]:
    """Windows to look for a period in, long ones first; at most 256 of each length."""
    seeds, width = [], min(size, _SEED)
    while width >= 24:
        starts = np.unique(np.linspace(0, size - width, min(2 * size // width - 1, 256)).astype(int))
        seeds += [slice(start, start + width) for start in starts.tolist()]
        width //= 4
    return seeds


def _period(series: np.ndarray, min_cycles: int) -> tuple[int, float] | None:
    """The shortest period whose multiples correlate about as well as any's, and its z score, if that is significant.

    Differences are used, which removes trends and slow changes.
    """
    steps = np.diff(series)
    periods = np.arange(2, min(MAX_PERIOD, len(series) // min_cycles) + 1)
    if not len(periods):
        return None
    limit = np.quantile(np.abs(steps), 0.95)
    correlation = autocorrelation(steps.clip(-limit, limit))
    lags = periods[:, None] * np.arange(1, 9)
    used = lags <= len(steps) // 2
    height = (correlation[lags * used] / (1 - lags * used / len(steps)) * used).sum(axis=1) / used.sum(axis=1).clip(
        min=1
    )
    error = np.sqrt(1.5 / ((len(steps) - lags) * used).sum(axis=1).clip(min=1))
    z = height / error
    if z.max() < MIN_Z:
        return None
    sure = np.where(z >= MIN_Z, height - 3 * error * (1.1 - height), -1)  # a long period has few repeats to show
    best = (sure >= sure.max() - 0.02 - 2 * error * (1 - height)).argmax()
    return int(periods[best]), float(z[best])
