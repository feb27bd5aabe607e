"""Choosing among the candidates: the set that saves most bits without describing any loop twice."""

from collections.abc import Iterable, Iterator

import numpy as np

from traceprism.structure.candidates import LEVEL_RATIO, LONG, Candidate
from traceprism.structure.criterion import TELLING_BITS
from traceprism.structure.loops import Evidence
from traceprism.structure.markers import Marker, burst_markers, commonest, flow_markers, in_rhythm
from traceprism.structure.runs import candidate_of
from traceprism.structure.sequence import Sequence
from traceprism.structure.spectral import runs_of
from traceprism.structure.templates import template_markers
from traceprism.support.jit import kernel, tight_kernel

MAX_LEVELS = 96  # candidates chosen in one sequence
_HEAD_START = 1.1  # of the marker that saves more in all, so that an inner loop does not change markers from run to run
_REPEATS = 1 / 3  # of the links of an inner loop of three trips are repeats; with fewer it is a function called twice
_EVEN_SHARE = 0.9  # of a run's time in iterations at its pace, beyond which no template is sought in it
_STRETCHES = 8  # the longest, in which templates are sought


def choose_candidates(sequence: Sequence, min_time: float, min_iterations: int) -> list[Candidate]:
    """Candidates of which any two are disjoint, or differ enough in period for one to lie in the other.

    Control flow is heard first. Timing can then add a level between its loops or beside them, but displaces none.
    """

    def tested(markers: Iterable[Marker]) -> list[Candidate]:
        candidates = filter(None, (candidate_of(sequence, marker) for marker in markers))
        return [found for found in candidates if found.time >= min_time and np.mean(found.bits > 0) >= _REPEATS]

    by_flow = _extended([], tested(flow_markers(sequence, min_iterations)))
    levels = _extended(by_flow, by_bursts := tested(burst_markers(sequence, min_iterations)))
    stretches = _unexplained(sequence, levels)
    if by_shape := tested(marker for part in stretches for marker in template_markers(sequence, part, min_iterations)):
        levels = _extended(by_flow, by_bursts + by_shape)
    return _extended(levels, tested(marker for level in levels for marker in _breaks(level, min_iterations)))


def _extended(levels: list[Candidate], candidates: Iterable[Candidate]) -> list[Candidate]:
    """The levels with some candidates. Where runs of two candidates describe one loop, the side that saves more bits
    stays. The `levels` stay in any case."""
    chosen: list[Candidate] = []
    for candidate in sorted(candidates, key=lambda found: -found.run_bits.sum()):
        fixed = [_rival_runs(level, candidate) >= 0 for level in levels]
        rivalled, against = np.zeros(len(candidate), bool), np.zeros(len(candidate.run_starts))
        for level in chosen:
            if len(rows := np.flatnonzero((rivals := _rival_runs(level, candidate)) >= 0)):
                rivalled[rows] = True
                run = candidate.run_starts.searchsorted(rows, "right") - 1
                pairs = (np.diff(run, prepend=-1) != 0) | (np.diff(rivals[rows], prepend=-1) != 0)
                against += np.bincount(run[pairs], level.run_bits[rivals[rows[pairs]]], len(against))
        outdone = candidate.per_iteration(_HEAD_START * against >= candidate.run_bits)
        beaten = np.any([rivalled & outdone, *fixed], axis=0)
        if len(levels + chosen) < MAX_LEVELS and (rest := _without(candidate, beaten)):
            if (rivalled & ~beaten).any():
                chosen = [kept for level in chosen if (kept := _without(level, _rival_runs(rest, level) >= 0))]
            chosen.append(rest)
    return levels + chosen


def _without(candidate: Candidate, lost: np.ndarray) -> Candidate | None:
    """What is left of a run must be a loop by itself."""
    rest = candidate.only(~lost)
    if rest is None or rest is candidate:
        return rest
    whole = np.bincount(candidate.run, lost)[candidate.run[~lost]] == 0
    return rest.only(whole | rest.per_iteration(rest.surplus > 0))


def _rival_runs(level: Candidate, candidate: Candidate) -> np.ndarray:
    """Per iteration of the candidate: the level's run there, if that has about as many iterations. Else -1."""
    apart = level.first[0] >= candidate.after[-1] or candidate.first[0] >= level.after[-1]
    if apart or level.sizes[0] > LONG * candidate.sizes[2] or candidate.sizes[0] > LONG * level.sizes[2]:
        return np.full(len(candidate), -1, np.int32)
    runs = [(found.middle, found.run_starts, found.run_ends, found.first, found.after) for found in (level, candidate)]
    return _compare_runs(*runs)


@kernel
def _compare_runs(level: tuple, candidate: tuple) -> np.ndarray:
    (their_middles, their_starts, their_ends, their_first, their_after) = level
    (middles, starts, ends, first, after) = candidate
    rivals, run, their_run = np.full(len(middles), -1, np.int32), 0, 0
    while run < len(starts) and their_run < len(their_starts):
        end, their_end = after[ends[run] - 1], their_after[their_ends[their_run] - 1]
        begin, stop = max(first[starts[run]], their_first[their_starts[their_run]]), min(end, their_end)
        if begin < stop:
            low, high = _first_from(middles, begin), _first_from(middles, stop)
            theirs = _first_from(their_middles, stop) - _first_from(their_middles, begin)
            if high - low < LEVEL_RATIO * theirs and theirs < LEVEL_RATIO * (high - low):
                rivals[low:high] = their_run
        run, their_run = run + (end <= their_end), their_run + (their_end <= end)
    return rivals


@tight_kernel
def _first_from(rising: np.ndarray, value: int) -> int:
    """As np.searchsorted, which takes seconds to compile."""
    low, high = 0, len(rising)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if rising[middle] < value else (low, middle)
    return low


def _unexplained(sequence: Sequence, levels: list[Candidate]) -> list[slice]:
    """The longest stretches with no loop whose iterations repeat and keep their pace."""
    change = np.zeros(len(sequence) + 1, np.int32)
    for level in levels:
        if level.by_flow and level.run_bits.sum() > TELLING_BITS * len(level) * LEVEL_RATIO:
            even = np.ones(len(level.run_starts), bool)
        elif level.by_flow or 2 * (level.after - level.first).sum() > len(sequence):
            steady = level.duration <= LONG * level.pace if level.by_flow else level.bits > 0
            even = np.add.reduceat((steady - _EVEN_SHARE) * level.duration, level.run_starts) >= 0
        else:  # long bursts that mark only a small part may be a piece of a loop whose pace changes
            continue
        change[level.first[level.run_starts[even]]] += 1
        change[level.after[level.run_ends[even] - 1]] -= 1
    stretches = runs_of(change[:-1].cumsum() == 0)
    longest = np.argsort(sequence.ready[stretches[:, 0]] - sequence.ready[stretches[:, 1]])[:_STRETCHES]
    return [slice(first, end) for first, end in stretches[longest].tolist()]


def _breaks(level: Candidate, min_iterations: int) -> Iterator[Marker]:
    """Where a loop is left and entered again marks the loop around it, even if no call is made only there."""
    if len(level) < 2 * min_iterations:
        return
    odd = np.flatnonzero(level.odd)
    sizes = np.diff(level.first, append=level.after[-1])[:-1]
    left = np.union1d(level.stop[odd], level.stop[level.run_ends[:-1] - 1])
    if len(left) >= min_iterations:
        yield Marker(left, Evidence.CALLS, level.sequence.edges)
    if not level.by_flow and len(unusual := level.after[:-1][sizes != commonest(sizes)]) >= min_iterations:
        yield Marker(in_rhythm(unusual)[0], Evidence.CALLS, level.sequence.edges)
