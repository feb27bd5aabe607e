"""A bounded sample of the bursts that depends only on which bursts there are.

It is a priority sample (Duffield, Lund and Thorup) weighted by the square root of duration. The hash spreads it over
ranks and time; the weight gives both the many short bursts and the few long ones their part.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from traceprism.clustering.features import DURATION, Space, durations
from traceprism.runtime.graph import compute, map_tasks, reduce_tree
from traceprism.store.tables import Table
from traceprism.support.arrays import Columns, concat, length, mix, take
from traceprism.support.jit import kernel

SIZE = 1 << 14
_PRIORITY = " priority"  # not a possible counter name


def draws(thread: np.ndarray, begin_ns: np.ndarray) -> np.ndarray:
    """A number in [0, 1) for each burst, fixed by its identity."""
    uniform = np.empty(len(thread))
    _draw(thread, begin_ns, uniform)
    return uniform


@kernel
def _draw(thread: np.ndarray, begin_ns: np.ndarray, uniform: np.ndarray) -> None:
    for row in range(len(thread)):
        uniform[row] = (mix(begin_ns[row], thread[row] * (1 << 32)) & ((1 << 53) - 1)) * 2.0**-53


@dataclass(frozen=True)
class Sample:
    """All bursts whose draw^2 / duration is below `threshold`, lowest first."""

    bursts: Columns
    threshold: float = np.inf

    def chances(self, duration: np.ndarray) -> np.ndarray:
        """The probability that a burst this long is in the sample."""
        return np.minimum(np.sqrt(self.threshold * duration), 1.0)

    @property
    def counts(self) -> np.ndarray:
        """How many bursts each sampled one stands for."""
        return 1 / self.chances(self.bursts[DURATION])

    @property
    def times(self) -> np.ndarray:
        return self.counts * self.bursts[DURATION]

    def subset(self, rows: np.ndarray, most: int = SIZE) -> Sample:
        """The rising `rows`, thinned to `most`."""
        threshold = self.bursts[_PRIORITY][rows[most]] if len(rows) > most else self.threshold
        return Sample(take(self.bursts, rows[:most]), float(threshold))


def sample_bursts(blocks: Sequence[Table], space: Space | None = None) -> Sample:
    """A sample of all bursts, or of those that `space` lets through."""
    sample = compute("sampling bursts", reduce_tree(_merge, map_tasks(_sample, blocks, space=space)))
    return sample.subset(np.argsort(sample.bursts[_PRIORITY]))


def _sample(block: Table, *, space: Space | None) -> Sample:
    parts, held = [Sample(block.layout.empty() | {DURATION: np.empty(0, np.int64), _PRIORITY: np.empty(0)})], 0
    for bursts in block.scan():
        bursts[DURATION] = durations(bursts)
        if space:
            bursts = take(bursts, space.screen(bursts).rows)
        priority = draws(bursts["thread"], bursts["begin_ns"])
        bursts[_PRIORITY] = np.divide(np.square(priority, out=priority), bursts[DURATION], out=priority)
        parts.append(_lowest(bursts, min(part.threshold for part in parts)))
        if (held := held + length(parts[-1].bursts)) > 2 * SIZE:
            parts, held = [_merge(parts)], SIZE
    return _merge(parts)


def _merge(parts: Sequence[Sample]) -> Sample:
    return _lowest(concat([part.bursts for part in parts]), min(part.threshold for part in parts))


def _lowest(bursts: Columns, threshold: float) -> Sample:
    priority = bursts[_PRIORITY]
    if np.count_nonzero(priority < threshold) > SIZE:
        threshold = float(np.partition(priority, SIZE)[SIZE])
    return Sample(take(bursts, priority < threshold), threshold)


def weighted_quantile(values: np.ndarray, weights: np.ndarray, shares: float | np.ndarray) -> np.ndarray:
    """The least value at which the running weight reaches each share."""
    order = np.argsort(values, kind="stable")
    running = np.cumsum(weights[order])
    return values[order[np.minimum(np.searchsorted(running, shares * running[-1]), len(order) - 1)]]
