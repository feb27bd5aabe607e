"""One thread's run as a sequence of tokens: its calls, or its bursts where it has none."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from traceprism.structure import kernels
from traceprism.support.arrays import factorize


@dataclass(frozen=True)
class Sequence:
    token: np.ndarray  # the call site, as a dense code
    entry: np.ndarray  # when the call is entered
    ready: np.ndarray  # when the computation that leads to it begins; one more item ends the last call

    @classmethod
    def of_calls(cls, site: np.ndarray, begin: np.ndarray, end: np.ndarray, start_ns: int) -> Sequence:
        """From calls sorted by begin. The first call inside another is led to from that one's entry."""
        previous_end = np.r_[min(start_ns, begin[0]), end]
        nested = np.flatnonzero(end[:-1] > begin[1:])
        previous_end[nested + 1] = begin[nested]
        return cls(factorize(site)[0], begin, previous_end)

    @classmethod
    def of_bursts(cls, begin: np.ndarray, end: np.ndarray) -> Sequence:
        return cls(np.zeros(len(begin), np.int32), end, np.r_[begin, end[-1]])

    def __len__(self) -> int:
        return len(self.token)

    def loop_begin(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """When loops begin whose first two iterations start at these tokens. The first burst may be fused with
        whatever came before the loop."""
        usual = self.lead[second]
        return np.where(self.lead[first] > 2 * usual, self.entry[first] - usual, self.ready[first])

    @cached_property
    def lead(self) -> np.ndarray:
        """The length of the computation before each token."""
        return self.entry - self.ready[:-1]

    @cached_property
    def gap(self) -> np.ndarray:
        """Tokens since the previous occurrence of each; for a first occurrence, the length of the sequence."""
        return kernels.gaps(self.token, int(self.token.max()) + 1)

    @cached_property
    def prefix_hash(self) -> np.ndarray:
        return kernels.prefix_hashes(self.token)

    @cached_property
    def surprise(self) -> np.ndarray:
        """Bits that each token carries if tokens are drawn at random, at its frequency overall or nearby."""
        overall = np.log2(len(self) / np.bincount(self.token), dtype=np.float32)[self.token]
        return np.minimum(np.log2(self.gap, dtype=np.float32) + 1, overall)

    @cached_property
    def edges(self) -> tuple[np.ndarray, np.ndarray]:
        """The flow graph's edge from each token to the next, in 0..255, and the set of them in each block of 64."""
        edge = factorize(self.token.astype(np.int64) << 32 | np.roll(self.token, -1))[0].astype(np.uint8)
        return edge, kernels.block_sets(edge)


@dataclass(frozen=True)
class ProgramClock:
    """The trace's clock, stopped during some pauses."""

    begin: np.ndarray  # of disjoint pauses, after one of no length at the start of time
    end: np.ndarray
    lost: np.ndarray  # up to the end of each

    @classmethod
    def without(cls, begin: np.ndarray, end: np.ndarray) -> ProgramClock:
        end = np.maximum.accumulate(np.r_[0, end])
        begin = np.r_[0, np.maximum(begin, end[:-1])]
        return cls(begin, end, (end - begin).cumsum())

    def from_trace(self, time: np.ndarray) -> np.ndarray:
        pause = np.searchsorted(self.begin, time, side="right") - 1
        return np.maximum(time, self.end[pause]) - self.lost[pause]

    def to_trace(self, time: np.ndarray) -> np.ndarray:
        """An instant at which the clock stopped maps to the end of that pause."""
        return time + self.lost[np.searchsorted(self.end - self.lost, time, side="right") - 1]
