"""A loop, as every detector reports it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property
from typing import Any

import numpy as np

from traceprism.structure.perturbation import running_median

_ARRAYS = ("begin", "end", "support", "bits", "tokens")


class Evidence(StrEnum):
    MARKER = "marker event"
    CALLS = "call sequence"
    BURSTS = "long bursts"
    TEMPLATE = "template alignment of burst lengths"
    SIGNAL = "template alignment of a signal"


@dataclass(frozen=True, eq=False)
class Loop:
    """Per-iteration arrays, in time order."""

    begin: np.ndarray
    end: np.ndarray
    support: np.ndarray  # 0..1: how well the iteration repeats a neighbour, in content and in length
    bits: np.ndarray  # its part of the evidence against chance
    tokens: np.ndarray  # its calls on the thread that was read; 0 if unknown
    evidence: Evidence
    regular: bool = True  # most iterations take about as long as the one before
    needs_child: bool = False  # its content varies too: it is a loop only if a regular one is nested in it
    own_call: bool = False  # one call site marks it
    children: tuple[Loop, ...] = ()
    passed_over: tuple[Loop, ...] = ()  # cycles around it that add too little to be a level; the finest first

    def __len__(self) -> int:
        return len(self.begin)

    @cached_property
    def duration(self) -> np.ndarray:
        return self.end - self.begin

    @cached_property
    def time(self) -> int:
        return int(self.duration.sum())

    @cached_property
    def score(self) -> float:
        """The time that it explains. Of an overlong iteration it explains only a part."""
        return float((np.minimum(self.duration, 3 * self.pace) * self.support).sum())

    @cached_property
    def pace(self) -> np.ndarray:
        """The usual duration around each iteration."""
        return running_median(self.duration).clip(min=1)

    @cached_property
    def middle(self) -> np.ndarray:
        return self.begin + self.duration // 2

    @cached_property
    def period(self) -> float:
        return float(np.median(self.duration))

    @cached_property
    def size(self) -> int:
        """The usual number of calls in an iteration."""
        return int(np.median(self.tokens))

    def take(self, rows: np.ndarray | slice) -> Loop:
        return replace(self, **{name: getattr(self, name)[rows] for name in _ARRAYS})

    def iteration_at(self, times: np.ndarray) -> np.ndarray:
        """The iteration that holds each time, or -1."""
        index = np.searchsorted(self.begin, times, side="right") - 1
        return np.where((index >= 0) & (times < self.end[index]), index, -1)

    def inside(self, other: Loop) -> np.ndarray:
        """Which iterations have their middle in one of `other`'s."""
        if self.end[-1] <= other.begin[0] or other.end[-1] <= self.begin[0]:
            return np.zeros(len(self), bool)
        return other.iteration_at(self.middle) >= 0

    def retimed(self, clock: Callable[[np.ndarray], np.ndarray]) -> Loop:
        """On another clock. A pause at a boundary falls in the earlier iteration; one at the very end, outside."""
        return replace(
            self,
            begin=clock(self.begin),
            end=np.r_[clock(self.end[:-1]), clock(self.end[-1:] - 1) + 1],
            children=tuple(child.retimed(clock) for child in self.children),
            passed_over=tuple(outer.retimed(clock) for outer in self.passed_over),
        )

    def closed_up(self) -> Loop:
        """With no time between iterations."""
        return replace(self, end=np.r_[self.begin[1:], self.end[-1]])

    def with_edges(self, begin: np.ndarray, end: np.ndarray) -> Loop:
        """Other iterations, each described as the nearest present one is."""
        nearest = np.searchsorted(self.begin, (begin + end) // 2).clip(1, len(self)) - 1
        return replace(self.take(nearest), begin=begin, end=end)


def concat_loops(loops: list[Loop]) -> Loop:
    arrays: dict[str, Any] = {name: np.concatenate([getattr(loop, name) for loop in loops]) for name in _ARRAYS}
    return replace(loops[0], **arrays)
