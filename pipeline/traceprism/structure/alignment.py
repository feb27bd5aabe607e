"""Cycles in a series, by aligning it to a template that is learnt from it."""

from dataclasses import dataclass

import numpy as np

from traceprism.support.jit import kernel

_ROUNDS = 3


@dataclass(frozen=True)
class Cycles:
    starts: np.ndarray  # sample positions; the last one ends the last cycle
    explained: float  # the share of the variance that the template explains


def moving_mean(series: np.ndarray, width: int) -> np.ndarray:
    """Centred, and shifted inwards near the ends so that it always spans `width` samples."""
    sums = np.r_[0, np.cumsum(series)]
    low = (np.arange(len(series)) - width // 2).clip(0, len(series) - width)
    return (sums[low + width] - sums[low]) / width


def find_cycles(
    series: np.ndarray, period: int, seed: slice, slip: float, min_cycles: int, *, at_edge: bool = False
) -> list[Cycles]:
    """The runs of cycles that a template, first folded from `series[seed]`, fits better than a constant does.

    Unlike a fixed period, alignment follows jitter and drift. `slip` is the cost of one sample too many or too few.
    Cycles start where the run does or, with `at_edge`, at the template's steepest step, which is best timed.
    """
    series = series - moving_mean(series, period)
    sample = series[seed]
    starts = np.linspace(0, len(sample) - period, 5).astype(int)
    guesses = [np.arange(len(sample)) % period] + [
        align(sample, sample[at : at + period].copy(), np.full(period, 1 / (sample.var() + 1e-9)), slip)
        for at in starts[1:-1]
    ]
    fits = []
    for phase in guesses:
        for _ in range(_ROUNDS):
            template, variance = _fit(sample, phase, period)
            phase = align(sample, template, 0.5 / variance, slip)
        slips = np.count_nonzero(np.diff(phase) % period != 1)
        fits.append((np.log(variance[phase]).sum() / 2 + slip * slips, template, variance))
    _, template, variance = min(fits, key=lambda fit: round(fit[0], 3))
    phase = align(series, template, 0.5 / variance, slip)

    flat = sample.var() + 1e-9
    misfit = np.minimum((series - template[phase]) ** 2 / (2 * variance[phase]), 6) + np.log(variance[phase] / flat) / 2
    slipped = np.r_[False, np.diff(phase) % period != 1]
    gain = np.minimum(series**2 / (2 * flat), 3) - misfit - slip * slipped
    turns = np.r_[phase[0], np.diff(phase) % period].cumsum()
    steepest, found = np.abs(sum(np.roll(template, -k) - np.roll(template, k + 1) for k in range(3))).argmax(), []
    for first, end in _gaining_stretches(gain, period):
        origin = turns[first] + ((steepest - turns[first]) % period if at_edge else 0)
        wraps = np.arange(origin, turns[end - 1] + (1 if at_edge else period // 2 + 2), period)
        starts = np.searchsorted(turns, wraps).clip(first, end)
        if len(starts) > min_cycles:
            explained = 1 - ((series - template[phase])[first:end] ** 2).mean() / (series[first:end].var() + 1e-12)
            found.append(Cycles(np.unique(starts), float(explained)))
    return found


def _fit(series: np.ndarray, phase: np.ndarray, period: int) -> tuple[np.ndarray, np.ndarray]:
    count = np.bincount(phase, minlength=period)
    template = np.bincount(phase, series, period) / count.clip(min=1)
    errors = np.bincount(phase, (series - template[phase]) ** 2, period)
    pooled = errors.sum() / len(series) + 0.01 * series.var() + 1e-9
    return template, (errors + 8 * pooled) / (count + 8)


def _gaining_stretches(gain: np.ndarray, period: int) -> list[tuple[int, int]]:
    """Disjoint stretches of the highest total gain, each split from the next where much is lost between them."""
    total = np.r_[0, np.cumsum(gain)]
    loss = max(20, 2 * period)
    stretches: list[tuple[int, int]] = []
    pending = [(0, len(gain))]
    while pending and len(stretches) < 64:
        low, high = pending.pop()
        part = total[low : high + 1]
        end = int((part - np.minimum.accumulate(part)).argmax())
        first = int(part[: end + 1].argmin())
        if part[end] - part[first] < loss / 2:
            continue
        inner = part[first : end + 1]
        dip = int((drop := np.maximum.accumulate(inner) - inner).argmax())
        if drop[dip] > 10 * loss:
            pending += [(low, low + first + dip), (low + first + dip, high)]
        else:
            stretches.append((low + first, low + end))
            pending += [(low, low + first), (low + end, high)]
    return sorted(stretches)


@kernel
def align(series: np.ndarray, template: np.ndarray, weight: np.ndarray, slip: float) -> np.ndarray:
    """The phase of each sample in a cyclic template, by dynamic programming.

    The phase advances by 1, or by 0 or 2 at the cost `slip`. A sample costs its squared error times its phase's weight,
    up to a limit, so that one outlier cannot move a boundary.
    """
    phases = len(template)
    cost, earlier = np.zeros(phases + 2), np.zeros(phases + 2)  # the first two repeat the last two
    steps = np.empty((len(series), phases), np.uint8)
    for sample in range(len(series)):
        cost, earlier = earlier, cost
        earlier[0], earlier[1] = earlier[phases], earlier[phases + 1]
        for phase in range(phases):
            stay, advance, skip = earlier[phase + 2] + slip, earlier[phase + 1], earlier[phase] + slip
            best = min(advance, min(stay, skip))
            steps[sample, phase] = 1 if best == advance else 0 if best == stay else 2
            cost[phase + 2] = best + min((series[sample] - template[phase]) ** 2 * weight[phase], 6.0)
    path, phase = np.empty(len(series), np.int64), 0
    for other in range(phases):
        phase = other if cost[other + 2] < cost[phase + 2] else phase
    for sample in range(len(series) - 1, -1, -1):
        path[sample] = phase
        phase = (phase - steps[sample, phase]) % phases
    return path
