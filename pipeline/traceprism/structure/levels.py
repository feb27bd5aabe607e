"""Which candidates are the same loop, which is the best way to cut it, and which is a level above it."""

import numpy as np

from traceprism.structure.loops import Evidence, Loop

LEVEL_RATIO = 1.5  # a nested loop has at least this many iterations per iteration of its parent
_MOST = 0.7  # of a loop: what another must cover to be its equal or its parent


def outermost(pool: list[Loop]) -> Loop:
    """From the loop that explains most time, climb to the outermost one around it."""
    loop = _best_of_level(max(pool, key=lambda loop: loop.score * loop.support.mean() ** 0.5), pool)
    while True:
        pool = [other for other in pool if other.time / len(other) > 1.2 * loop.time / len(loop)]
        around = [(other, inside) for other in pool if _is_parent(other, loop, inside := loop.inside(other))]
        if not around or loop.duration[np.any([inside for _, inside in around], axis=0)].sum() < _MOST * loop.time:
            return loop
        most = max(other.score for other, _ in around)
        finest = min((other for other, _ in around if other.score >= most / 2), key=lambda other: other.period)
        loop = _best_of_level(finest, [other for other, _ in around])


def _best_of_level(loop: Loop, pool: list[Loop]) -> Loop:
    """Of the ways to cut the same loop, the one with most well-repeated iterations. Calls are trusted more."""
    rivals = [other for other in pool if other is loop or _is_same_level(other, loop)]
    finalists = {rival: 1.0 for rival in rivals if rival.evidence != Evidence.CALLS}
    if by_calls := [rival for rival in rivals if rival.evidence == Evidence.CALLS]:
        cleanest = max(rival.support.mean() for rival in by_calls)
        best = max((rival for rival in by_calls if rival.support.mean() >= 0.8 * cleanest), key=_whole_iterations)
        finalists[best] = 1.43 if cleanest >= 0.8 else 1.18
    return max(
        finalists, key=lambda own: finalists[own] * _whole_iterations(own) * own.score * own.support.mean() ** 1.5
    )


def _is_same_level(other: Loop, loop: Loop) -> bool:
    shared, covered = np.count_nonzero(other.inside(loop)), np.count_nonzero(loop.inside(other))
    return bool(covered >= _MOST * len(loop) and shared < LEVEL_RATIO * covered and covered < LEVEL_RATIO * shared)


def _whole_iterations(loop: Loop) -> float:
    """A call that some iterations skip cuts too seldom; one that some repeat leaves splinters."""
    length, few_calls = loop.duration / loop.pace, loop.tokens < 0.6 * np.median(loop.tokens)
    beside = np.maximum(np.r_[0, loop.duration[:-1]], np.r_[loop.duration[1:], 0])
    splinters = np.count_nonzero(
        (few_calls & ((length < 0.6) | (length > 2))) | ((length < 0.2) & (loop.duration < 0.2 * beside))
    )
    return max(len(loop) - 2 * splinters, 1) * loop.support.mean() ** 0.1


def is_thin(outer: int, inner: int) -> bool:
    """A handful of pairs, as when every other step balances the load, is the steps' loop and not a level above it."""
    return outer < 8 and inner < 3 * outer


def _is_parent(outer: Loop, loop: Loop, inside: np.ndarray) -> bool:
    holder = outer.iteration_at(loop.middle[inside])
    used, trips = np.unique(holder, return_counts=True)
    if len(trips) < 3 or not _could_enclose(outer, loop, trips):
        return False

    # An outer loop must add something: a check or a line of output every so many steps is not a loop level.
    inner = loop.take(inside)
    own_time = _own_share(inner.duration, holder, outer.duration[used])
    if trips.std() > 0.7 * trips.mean():  # as erratic as a rare event that falls at random
        return own_time >= 0.1
    adds_work = own_time >= 0.02 or _own_share(inner.tokens, holder, outer.tokens[used]) >= 0.03
    only_a_part = not loop.regular or inner.support.mean() < 0.6 or outer.evidence == Evidence.TEMPLATE
    converges = np.subtract(*np.quantile(trips, [0.9, 0.1])) > max(2.5, 0.1 * trips.mean())
    close = trips.mean() <= 3  # either level may be the program's step
    return bool(adds_work or only_a_part or (outer.own_call and (converges or close)))


def _could_enclose(outer: Loop, loop: Loop, trips: np.ndarray) -> bool:
    """`trips` counts the iterations of `loop` in each of `outer`'s that has any."""
    weak = outer.support.mean() < (0.4 if outer.regular else 0.15) or (outer.needs_child and not loop.regular)
    thin = loop.regular and outer.evidence == Evidence.CALLS and is_thin(len(trips), trips.sum())
    # A few uneven pieces, which would leave the rest of a better loop outside.
    truncates = not outer.regular and len(trips) < 8 and len(loop) - trips.sum() > trips.mean()
    # Only calls can vouch for trip counts that vary, and not for small ones: those are two cycles out of step.
    must_be_fixed = outer.evidence == Evidence.BURSTS or trips.mean() < 4
    out_of_step = must_be_fixed and np.mean(trips == np.median(trips)) < 0.75
    return bool(trips.mean() >= LEVEL_RATIO and not (weak or thin or truncates or out_of_step))


def _own_share(inner: np.ndarray, holder: np.ndarray, outer: np.ndarray) -> float:
    """The share of an outer iteration that lies between the inner ones, or lengthens those at its boundary beyond
    their usual scatter."""
    at_edge = (np.diff(holder, prepend=-1) != 0) | (np.diff(holder, append=-1) != 0)
    usual = np.median(inner)
    most = usual + np.median(np.abs(inner - usual))
    repeated = np.bincount(holder, np.where(at_edge, np.minimum(inner, most), inner))[np.unique(holder)]
    return float(np.median((outer - repeated) / outer.clip(min=1)))
