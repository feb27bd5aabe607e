"""A loop, as every detector reports it."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property

import numpy as np

_NEIGHBOURS = 15  # iterations that set the pace around one
_MEDIANS = 1000  # running medians that are taken of a long series
_REPEATING = 0.6  # the share of iterations that repeat the one before, below which doubt grows


class Evidence(StrEnum):
    MARKER = "marker event"
    STEPS = "step marks"
    CALLS = "call sequence"
    BURSTS = "long bursts"
    TEMPLATE = "template alignment of burst lengths"
    SIGNAL = "template alignment of a signal"


@dataclass(frozen=True, eq=False)
class Loop:
    """Per-iteration arrays, in time order."""

    begin: np.ndarray
    end: np.ndarray
    evidence: Evidence
    confidence: float
    calls: np.ndarray  # on the track that was read, with a run of polls as one; 0 if unknown
    children: tuple[Loop, ...] = ()

    def __len__(self) -> int:
        return len(self.begin)

    @cached_property
    def duration(self) -> np.ndarray:
        return self.end - self.begin

    @cached_property
    def time(self) -> int:
        return int(self.duration.sum())

    @cached_property
    def middle(self) -> np.ndarray:
        return self.begin + self.duration // 2

    @cached_property
    def period(self) -> float:
        return float(np.median(self.duration))

    @cached_property
    def size(self) -> int:
        """The usual number of calls in an iteration."""
        return int(np.median(self.calls))

    @classmethod
    def timed(cls, begin: np.ndarray, end: np.ndarray, evidence: Evidence, confidence: float) -> Loop:
        """A loop of which only the times are known."""
        return cls(begin, end, evidence, confidence, np.zeros(len(begin), np.int32))

    def take(self, rows: np.ndarray | slice) -> Loop:
        return replace(self, begin=self.begin[rows], end=self.end[rows], calls=self.calls[rows])

    def holding(self, children: Iterable[Loop]) -> Loop:
        """With these children, less their iterations outside its own, and kept from reaching over those."""
        kept = []
        for child in children:
            holder = self.iteration_at(child.middle)
            child, holder = child.take(holder >= 0), holder[holder >= 0]
            begin, end = np.maximum(child.begin, self.begin[holder]), np.minimum(child.end, self.end[holder])
            if len(child):
                child = replace(child, begin=begin, end=end)
                kept.append(child.holding(child.children))
        return replace(self, children=tuple(kept))

    def walk(self) -> Iterator[Loop]:
        """It and all loops inside it, parents first."""
        yield self
        for child in self.children:
            yield from child.walk()

    def iteration_at(self, times: np.ndarray) -> np.ndarray:
        """The iteration that holds each time, or -1."""
        index = np.searchsorted(self.begin, times, side="right") - 1
        return np.where((index >= 0) & (times < self.end[index]), index, -1)

    def retimed(self, clock: Callable[[np.ndarray], np.ndarray]) -> Loop:
        """On another clock. A pause at a boundary falls in the earlier iteration; one at the very end, outside."""
        return replace(
            self,
            begin=clock(self.begin),
            end=np.r_[clock(self.end[:-1]), clock(self.end[-1:] - 1) + 1],
            children=tuple(child.retimed(clock) for child in self.children),
        )


def confidence_of(surplus_bits: float, repeating: float) -> float:
    """From the bits that a loop saves beyond chance, and the share of its iterations that repeat the one before: too
    few may do so for it to be one loop, however much those few save.

    A loop that only just beats chance is as likely as not. Links are not independent, so only half the bits count.
    """
    return float((1 - 2 ** (-1 - max(surplus_bits, 0) / 2)) * min(1, 1 - _REPEATING + repeating))


def running_median(values: np.ndarray) -> np.ndarray:
    """The median of each value's neighbours; interpolated in a long series."""
    if len(values) <= _NEIGHBOURS:
        return np.full(len(values), np.median(values))
    centres = np.arange(_NEIGHBOURS // 2, len(values) - _NEIGHBOURS // 2, 1 + len(values) // _MEDIANS)
    windows = np.lib.stride_tricks.sliding_window_view(values, _NEIGHBOURS)[centres - _NEIGHBOURS // 2]
    return np.interp(np.arange(len(values)), centres, np.sort(windows, axis=1)[:, _NEIGHBOURS // 2])
