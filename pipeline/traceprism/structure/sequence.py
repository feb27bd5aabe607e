"""One track's run as a sequence of tokens: its calls, or its bursts where it has none."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from traceprism.support.arrays import factorize, offsets, thread_order


@dataclass(frozen=True)
class Sequence:
    token: np.ndarray  # the call site, as a dense code
    entry: np.ndarray  # when the call is entered
    ready: np.ndarray  # when the computation that leads to it begins; one more item ends the last call
    sites: np.ndarray  # the site of each code

    @classmethod
    def of_calls(cls, site: np.ndarray, begin: np.ndarray, end: np.ndarray, start_ns: int) -> Sequence:
        """From calls sorted by begin. The first call inside another is led to from that one's entry."""
        previous_end = np.r_[min(start_ns, begin[0]), end]
        nested = np.flatnonzero(end[:-1] > begin[1:])
        previous_end[nested + 1] = begin[nested]
        token, first = factorize(site)
        return cls(token, begin, previous_end, site[first])

    @classmethod
    def of_bursts(cls, begin: np.ndarray, end: np.ndarray) -> Sequence:
        return cls(np.zeros(len(begin), np.int32), end, np.r_[begin, end[-1]], np.zeros(1, np.int64))

    def __len__(self) -> int:
        return len(self.token)

    @cached_property
    def lead(self) -> np.ndarray:
        """The length of the computation before each token."""
        return self.entry - self.ready[:-1]

    @cached_property
    def computed(self) -> np.ndarray:
        """The computation up to each token."""
        return np.r_[0, self.lead.cumsum()]

    def fingerprints(self, marks: np.ndarray) -> np.ndarray:
        """Per segment between marks, a number that is the same for segments that take the same edges as often."""
        return np.diff(self._edge_sums[marks])

    @cached_property
    def _edge_sums(self) -> np.ndarray:
        weights = np.random.default_rng(0).integers(1 << 32, size=self.edges.max() + 1, dtype=np.uint32)
        return np.append(np.uint32(0), weights[self.edges].cumsum(dtype=np.uint32))

    def calls_of(self, code: int) -> np.ndarray:
        """The positions of one site."""
        order, starts = self._by_site
        return order[starts[code] : starts[code + 1]]

    @cached_property
    def _by_site(self) -> tuple[np.ndarray, np.ndarray]:
        return thread_order(self.token, np.zeros(len(self), np.int64)).astype(np.int32), offsets(
            np.bincount(self.token)
        )

    def leads_one_way(self, position: int) -> bool:
        """Whether the site at a position is always followed by the same other site."""
        return bool(self._exits[self.token[position]] == 1 and self.token[position] != self.token[position + 1])

    @cached_property
    def _exits(self) -> np.ndarray:
        source = np.zeros(self.edges.max() + 1, np.int32)
        source[self.edges[:-1]] = self.token[:-1] + 1
        return np.bincount(source, minlength=len(self.sites) + 1)[1:]

    @cached_property
    def edges(self) -> np.ndarray:
        """The flow graph's edge from each token to the next, as a dense code."""
        return doubled(self.token, 1)


def doubled(phrases: np.ndarray, size: int) -> np.ndarray:
    """From the code of the `size` tokens at each position, that of twice as many."""
    following = np.r_[phrases[size:], np.full(min(size, len(phrases)), -1, np.int32)]
    return factorize((phrases.astype(np.int64) << 32) + following)[0]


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
        if len(self.begin) == 1:
            return time
        pause = np.searchsorted(self.begin, time, side="right") - 1
        return np.maximum(time, self.end[pause]) - self.lost[pause]

    def to_trace(self, time: np.ndarray) -> np.ndarray:
        """An instant at which the clock stopped maps to the end of that pause."""
        if len(self.begin) == 1:
            return time
        return time + self.lost[np.searchsorted(self.end - self.lost, time, side="right") - 1]
