"""A candidate loop: iterations of one marker, as positions in a sequence."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from traceprism.structure.criterion import needed_bits
from traceprism.structure.loops import Evidence, running_median
from traceprism.structure.sequence import Sequence

LONG = 2.0  # times the pace: an iteration that lasts longer holds something else as well
LEVEL_RATIO = 1.5  # a nested loop has at least this many iterations to one of its parent
_ARRAYS = ("first", "stop", "after", "bits", "run")


@dataclass(frozen=True, eq=False)
class Candidate:
    """Arrays with one item for each iteration, in order. A *run* is iterations that follow each other."""

    sequence: Sequence
    evidence: Evidence
    first: np.ndarray
    stop: np.ndarray  # where the loop's usual body ends
    after: np.ndarray  # where the iteration ends: past `stop` if it is *odd*, and holds other calls too
    bits: np.ndarray  # saved by describing it from the one before
    run: np.ndarray  # a number that rises from run to run
    places: int  # the calls among which its runs were sought
    origin: int = -1  # the first position of its marker, which tells that from the others
    slight: bool = False  # it adds next to nothing to the loop inside it

    def __len__(self) -> int:
        return len(self.first)

    def take(self, rows: np.ndarray | slice) -> Candidate:
        return replace(self, **{name: getattr(self, name)[rows] for name in _ARRAYS})

    @property
    def by_flow(self) -> bool:
        """Whether control flow shows it, and not timing."""
        return self.evidence == Evidence.CALLS

    @cached_property
    def duration(self) -> np.ndarray:
        return self.sequence.ready.take(self.after) - self.sequence.ready.take(self.first)

    @cached_property
    def time(self) -> int:
        return int(self.duration.sum())

    @cached_property
    def pace(self) -> np.ndarray:
        """The usual duration around each iteration."""
        return running_median(self.duration).clip(min=1)

    @cached_property
    def sizes(self) -> tuple[float, float, float]:
        """The calls in a small iteration, in a usual one and in a large one."""
        ordered = np.sort((self.after - self.first)[:: len(self) // 1000 | 1])
        return ordered[len(ordered) // 20], ordered[len(ordered) // 2], ordered[-1 - len(ordered) // 20]

    @cached_property
    def middle(self) -> np.ndarray:
        return (self.first + self.stop) // 2

    @cached_property
    def odd(self) -> np.ndarray:
        return self.stop < self.after

    @cached_property
    def run_starts(self) -> np.ndarray:
        return np.flatnonzero(np.r_[True, self.run[1:] != self.run[:-1]])

    @cached_property
    def run_ends(self) -> np.ndarray:
        return np.r_[self.run_starts[1:], len(self)]

    @cached_property
    def run_bits(self) -> np.ndarray:
        return np.add.reduceat(self.bits, self.run_starts, dtype=float)

    @cached_property
    def surplus(self) -> np.ndarray:
        """Per run, the bits saved beyond those that chance could."""
        return self.run_bits - needed_bits(self.places, self.after[self.run_ends - 1] - self.first[self.run_starts])

    def per_iteration(self, per_run: np.ndarray) -> np.ndarray:
        return np.repeat(per_run, self.run_ends - self.run_starts)

    def one_run(self, number: int) -> Candidate:
        """A run, counted from 0."""
        return self.take(slice(self.run_starts[number], self.run_ends[number]))

    def rows_in(self, outer: Candidate) -> slice:
        """The iterations that begin between the other's begin and end."""
        return slice(*self.first.searchsorted(np.array([outer.first[0], outer.after[-1]], self.first.dtype)))

    def holder(self, positions: np.ndarray) -> np.ndarray:
        """The iteration that holds each position, or -1."""
        index = self.first.searchsorted(positions, side="right") - 1
        return np.where((index >= 0) & (positions < self.after[index]), index, -1)

    def only(self, kept: np.ndarray) -> Candidate | None:
        """Some iterations, with a new run wherever others are left out. None if there are none."""
        if kept.all() or not kept.any():
            return self if kept.any() else None
        run = self.run + np.cumsum(~kept, dtype=np.int32)
        return replace(self, run=run).take(kept)


def joined(runs: list[Candidate]) -> Candidate:
    """Runs of one marker, in order, as one candidate. Where two overlap, the earlier gives way."""
    if len(runs) == 1:
        return runs[0]
    first, stop, after, bits, run = (np.concatenate([getattr(part, name) for part in runs]) for name in _ARRAYS)
    following = np.minimum.accumulate(np.r_[first[1:], after[-1]][::-1])[::-1]
    stop, after, slight = np.minimum(stop, following), np.minimum(after, following), all(part.slight for part in runs)
    return replace(runs[0], first=first, stop=stop, after=after, bits=bits, run=run, slight=slight).take(first < after)
