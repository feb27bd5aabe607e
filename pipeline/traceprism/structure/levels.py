"""Which candidates around a loop are levels of the program, and which only interrupt that loop now and then."""

from dataclasses import replace

import numpy as np

from traceprism.structure.candidates import LEVEL_RATIO, Candidate, joined
from traceprism.structure.criterion import MOST, TELLING_BITS

# The share of an outer loop's time that is not its inner loop's: what shows any work, and much work.
SOME_WORK, MUCH_WORK = 0.02, 0.1
NEARLY_ALL = 0.9
_STEADY_TRIPS = 0.25  # the deviation of trip counts over their mean; that of an event at random is 1
_HANDFUL = 8  # pairs of iterations: fewer are no level
_JUDGED_RUNS = 16  # of a candidate, one by one; a candidate with more is an inner loop, and is judged as a whole


def real_levels(candidates: list[Candidate]) -> list[Candidate]:
    """From the finest outwards, the runs that add something to each loop that fills them. The coarsest comes first."""
    levels: list[Candidate] = []
    for candidate in sorted(candidates, key=lambda found: found.sizes[1]):
        count = len(candidate.run_starts)
        runs = map(candidate.one_run, range(count)) if count <= _JUDGED_RUNS else [candidate]
        if kept := [real for run in runs if (real := _as_level(run, levels, candidates))]:
            levels.insert(0, joined(kept))
    return levels


def _as_level(outer: Candidate, finer: list[Candidate], everything: list[Candidate]) -> Candidate | None:
    filling = [level for level in finer if _fills(level, outer)]
    if not filling or len(outer) < 2:
        return outer
    # A loop that saves fewer bits than the outer one has no say against it.
    stronger = [inner for inner in filling if inner.bits[inner.rows_in(outer)].sum() >= outer.run_bits.sum()]
    if not all(_adds_to(outer, inner) for inner in stronger) or _out_of_phase(outer, stronger):
        return None
    slight = len(filling[0].first[filling[0].rows_in(outer)]) > 3 * len(outer)  # with fewer, either may be the step
    slight = slight and _own_share(outer, filling[0]) < SOME_WORK and not _encloses(outer, filling[0])
    if len(outer.run_starts) == 1:
        # Timing may have missed an iteration, so calls are the better guide to where the loop begins and ends.
        outer = _around(outer, filling[0] if filling[0].by_flow else next(filter(_is_telling, filling), filling[0]))
        if not _spans(outer, filling[0], everything):
            return None
    return replace(outer, slight=slight)


def _is_telling(loop: Candidate) -> bool:
    """Whether its calls leave no doubt that it is the program's loop, and not a pattern of messages used all over."""
    return loop.by_flow and loop.run_bits.sum() > TELLING_BITS * len(loop)


def _fills(inner: Candidate, outer: Candidate) -> bool:
    """Whether `inner` is a sound loop that takes most of the time of `outer`, with the calls that interrupt it."""
    rows = inner.rows_in(outer)
    if inner.time < MOST * outer.time or inner.duration[rows].sum() < MOST * outer.time:
        return False
    if np.minimum(inner.duration, np.where(inner.odd, inner.pace, np.inf))[rows].sum() < (1 - MOST) * outer.time:
        return False  # it spans that time, but the time is nearly all in what interrupts it
    inside = outer.holder(inner.first[rows]) >= 0
    return bool(inner.duration[rows] @ inside >= MOST * outer.time and np.mean(inner.bits[rows][inside] >= 0) >= MOST)


def _adds_to(outer: Candidate, inner: Candidate) -> bool:
    """An outer loop says when the inner one is left, or else has work of its own."""
    trips = _trips(outer, inner)
    if not len(trips) or np.median(trips) < LEVEL_RATIO:
        return False
    if len(outer) < _HANDFUL and np.median(trips) <= 2:  # as when every other step balances the load
        return False
    if not outer.by_flow and inner.by_flow:
        # Timing speaks only where the calls are silent: where they repeat with little computation in between.
        return _fixed(trips) and _own_share(outer, inner) >= 1 / 2
    if not outer.by_flow:
        return _own_share(outer, inner) >= 2 * MUCH_WORK
    variation = trips.std() / trips.mean()
    if _fixed(trips) or (variation <= _STEADY_TRIPS and trips.mean() * _STEADY_TRIPS >= 1) or _encloses(outer, inner):
        return True
    # The nearer its trip counts are to chance, the more work it must have.
    return bool(_own_share(outer, inner) >= MUCH_WORK * max(1, variation / _STEADY_TRIPS / 2) ** 2)


def _out_of_phase(outer: Candidate, filling: list[Candidate]) -> bool:
    """Whether the outer loop counts steps, as a report every 50 does, and so cuts across a cycle of those steps."""
    fixed = [_fixed(_trips(outer, inner)) for inner in filling if inner.by_flow][:2]
    return fixed == [False, True] and _own_share(outer, filling[0]) < MUCH_WORK


def _trips(outer: Candidate, inner: Candidate) -> np.ndarray:
    """The inner iterations in each outer one but the last of a run, which may be cut short."""
    return np.diff(inner.first.searchsorted(outer.first))[np.diff(outer.run) == 0]


def _fixed(trips: np.ndarray) -> bool:
    """Counts of 1 or 2 agree often by chance, so nearly all of those must."""
    usual = np.median(trips)
    return bool(np.mean(trips == usual) >= (MOST if usual > 2 else NEARLY_ALL))


def _own_share(outer: Candidate, inner: Candidate) -> float:
    """The share of a usual outer iteration that is not the inner loop's."""
    rows, sequence, ready = inner.rows_in(outer), inner.sequence, inner.sequence.ready
    if not outer.by_flow:  # its work is the computation that its inner iterations do not all have
        usual = np.quantile(sequence.computed[inner.after[rows]] - sequence.computed[inner.first[rows]], 1 - MOST)
        trips = inner.first.searchsorted(outer.after) - inner.first.searchsorted(outer.first)
        computed = sequence.computed[outer.after] - sequence.computed[outer.first]
        return float(np.median(1 - trips * usual / computed.clip(min=1)))
    # Per inner iteration: the time of the other calls that follow its body, and then until the next iteration.
    rows = slice(max(rows.start - 1, 0), rows.stop + 1)
    first, stop, after = inner.first[rows], inner.stop[rows], inner.after[rows]
    stop = np.where((inner.bits[rows] < 0) & (stop == after), np.minimum(first + inner.sizes[1], after), stop)
    beyond = ready[np.minimum(after + 1, len(sequence))] - ready[stop]
    other = np.minimum(inner.duration[rows] - inner.pace[rows], beyond).clip(min=0) * (stop < after)
    other[:-1] += ready[first[1:]] - ready[after[:-1]]
    low, high = (first.searchsorted(edges, "right").clip(min=1) - 1 for edges in (outer.first, outer.after))
    before = np.r_[0, other.cumsum()]
    return float(np.median((before[high] - before[low]) / outer.duration.clip(min=1)))


def _near(outer: Candidate, inner: Candidate) -> tuple[int, int]:
    """The rows of the inner iterations in the outer loop, and in one more of its iterations at each end."""
    reach = int(LEVEL_RATIO * np.max(outer.after - outer.first))
    low, high = inner.first.searchsorted(np.array([outer.first[0] - reach, outer.after[-1] + reach], np.int32))
    return int(low), int(high)


def _encloses(outer: Candidate, inner: Candidate) -> bool:
    """Whether the inner loop is entered the first time, and left the last time, as it is in between.

    A true outer loop does that. A branch taken now and then inside one loop does not.
    """
    second, last = inner.first.searchsorted(outer.first[[1, -2]])
    if len(outer) < 3 or not 0 < second <= last < len(inner) - 1:
        return False
    token, (head, end) = inner.sequence.token, _near(outer, inner)
    if inner.first[head] == 0:
        return False
    first_entry, entry, usual_entry = token[inner.first[[head, second, second + 1]] - 1]
    final_exit, usual_exit = token[inner.stop[[end - 1, last - 1]] % len(token)]
    return bool(first_entry == entry != usual_entry and final_exit == usual_exit != token[inner.first[end - 1]])


def _around(outer: Candidate, inner: Candidate) -> Candidate:
    """The outer loop, stretched over the inner iterations just before and after it: n cycles have n - 1 marks between
    them. If cycles end with their mark, each begins with the inner iteration that follows one."""
    trips, rows, (low, high) = _trips(outer, inner), inner.rows_in(outer), _near(outer, inner)
    half, most = np.median(trips) / 2, np.median(trips) + 1 if _fixed(trips) else LEVEL_RATIO * trips.max()
    head, tail = rows.start - low, high - rows.stop
    # Too many are another loop's, and so are a few that are not in the same run.
    head *= bool(head <= most and (head >= half or inner.run[low] == inner.run[rows.start]))
    tail *= bool(tail <= most and (tail >= half or inner.run[high - 1] == inner.run[rows.stop - 1]))
    marks = np.append(outer.first, outer.after[-1]) if tail >= half else outer.first
    end = inner.after[high - 1] if tail else outer.after[-1]
    token = outer.sequence.token
    if head >= half or (marks[0] == inner.first[rows.start] and token[marks[0]] != token[marks[1]]):
        following = np.r_[low if head else rows.start, inner.first.searchsorted(marks)]
        marks = inner.first[following[following < len(inner)]]
    else:
        holder = inner.holder(marks)
        interrupts = (holder >= 0) & (LEVEL_RATIO * (marks - inner.first[holder]) < inner.sizes[1])
        marks = np.where(interrupts & (interrupts.mean() > 1 / 2), inner.first[holder], marks)
        marks[0] = inner.first[low] if head else marks[0]
    marks = np.unique(marks[marks < end])
    left = inner.first.searchsorted(end) - inner.first.searchsorted(marks)
    marks = marks[: max(np.count_nonzero(left >= min(half, trips.min())), 2)]  # a remnant is the last cycle's
    after = np.append(marks[1:], end)
    nearest = outer.take(outer.middle.searchsorted(marks).clip(max=len(outer) - 1))
    stop = np.where(nearest.odd, nearest.stop.clip(marks + 1, after), after)
    return replace(nearest, first=marks, stop=stop, after=after)


def _spans(outer: Candidate, inner: Candidate, everything: list[Candidate]) -> bool:
    """Whether the outer loop holds the whole run of the inner one, but for where other loops like it do. A cycle that
    holds only a part would split a loop that is better described as one."""
    row = min(int(inner.first.searchsorted(outer.first[len(outer) // 2])), len(inner) - 1)
    run = inner.one_run(int(inner.run_starts.searchsorted(row, "right")) - 1)
    if (held := outer.holder(run.first) >= 0).mean() >= NEARLY_ALL:
        return True
    if not outer.by_flow:
        return False
    works = _own_share(outer, run) >= SOME_WORK
    if works and run.by_flow and not _is_telling(run):
        return True
    for other in everything:
        is_like = other.by_flow and other.sizes[1] >= LEVEL_RATIO * run.sizes[1]
        if is_like and (works or other.origin == outer.origin):
            apart = (other.after[other.run_ends - 1] <= outer.middle[0]) | (
                other.first[other.run_starts] >= outer.middle[-1]
            )
            if elsewhere := other.only(other.per_iteration(apart)):
                held |= elsewhere.holder(run.first) >= 0
    return bool(held.mean() >= NEARLY_ALL)
