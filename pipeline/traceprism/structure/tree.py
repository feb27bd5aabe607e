"""Choosing among candidate loops, and nesting them."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from traceprism.structure.fitting import clipped, filling, snapped, stretched
from traceprism.structure.loops import Evidence, Loop

LEVEL_RATIO = 1.5  # a nested loop has at least this many iterations per iteration of its parent
_REMNANT_BITS = 30  # what is left of a loop beside a better one must be a clear loop itself
MIN_NESTED_SHARE = 0.2  # of its parent's time
MAX_LOOPS, MAX_CHILDREN, MAX_DEPTH = 32, 4, 4


def build_tree(runs: list[Loop], repeats: list[Loop], min_time: float, min_iterations: int) -> list[Loop]:
    """Disjoint top-level loops in time order, with their children.

    `runs` are unbroken loops that could stand at the top; `repeats` may break off and resume, as nested loops do.
    """
    tops: list[Loop] = []
    while len(tops) < MAX_LOOPS and (runs := [r for r in runs if len(r) >= min_iterations and r.time >= min_time]):
        chosen = _outermost(runs)
        top = nest(chosen.closed_up(), repeats, room_around(chosen, tops))
        slight = not chosen.regular and len(chosen) < 2 * min_iterations and chosen.time < 20 * min_time
        if slight or (chosen.needs_child and not top.children):
            runs.remove(chosen)
            continue
        tops.append(top := _without_thin_level(top))
        runs = [piece for run in runs if run is not chosen for piece in _outside(run, top)]
    return sorted(tops, key=lambda loop: loop.begin[0])


def _is_thin(outer: int, inner: int) -> bool:
    """A handful of pairs, as when every other step balances the load, is the steps' loop and not a level above it."""
    return outer < 8 and inner < 3 * outer


def _without_thin_level(top: Loop) -> Loop:
    for child in top.children:
        if _is_thin(len(top), len(child)) and child.time >= 0.95 * top.time:
            return child.closed_up()
    return top


def nest(parent: Loop, repeats: list[Loop], room: tuple[int, int] | None = None, depth: int = 1) -> Loop:
    """`parent` with its nested loops. Given `room`, its edges may move within it to agree with its main child's."""
    whole_of = {loop.take(inside): loop for loop in repeats if loop.regular and (inside := loop.inside(parent)).any()}
    pool = list(whole_of)
    children: list[Loop] = []
    while depth < MAX_DEPTH and len(children) < MAX_CHILDREN and (pool := [p for p in pool if _nests_in(p, parent)]):
        child = chosen = _outermost(pool)
        if room and not children:
            parent = stretched(parent, whole := whole_of[chosen], room)
            child = whole.take(whole.inside(parent))
        # A loop that all but fills its parent is stretched to fill it, so that no iteration further in is lost.
        filled = nest(
            filling(clipped(child, parent), parent) if child.time >= 0.8 * parent.time else child,
            repeats,
            depth=depth + 1,
        )
        children.append(filled if filled.children else child)
        pool = [rest for loop in pool if loop is not chosen and len(rest := loop.take(~loop.inside(child)))]
        pool = [loop for loop in pool if not child.inside(loop).any()]
    if children and parent.evidence != Evidence.MARKER:
        within = clipped(children[0], parent.with_edges(parent.begin[:1], parent.end[-1:]))
        parent = snapped(parent, within)
    return _with_children(parent, children)


def _with_children(parent: Loop, children: Iterable[Loop]) -> Loop:
    inner = [_with_children(own, own.children) for child in children if len(own := clipped(child, parent))]
    return replace(parent, children=tuple(sorted(inner, key=lambda loop: loop.begin[0])))


def _nests_in(loop: Loop, parent: Loop) -> bool:
    holders = np.count_nonzero(np.diff(parent.iteration_at(loop.middle), prepend=-1))
    everywhere = holders >= len(parent) / 2
    # Without calls to show it, a short inner loop must be very even: a body's own bursts can look like one.
    even = 1 if loop.evidence == Evidence.CALLS else loop.support.mean()
    repeats = len(loop) >= (LEVEL_RATIO if even > 0.97 else 2.9 if even > 0.7 else 6) * holders
    return bool(everywhere and repeats and loop.score >= MIN_NESTED_SHARE * parent.time and loop.support.mean() >= 0.45)


def _outermost(pool: list[Loop]) -> Loop:
    """From the loop that explains most time, climb to the outermost one around it."""
    loop = _best_of_level(max(pool, key=lambda loop: loop.score * loop.support.mean() ** 0.5), pool)
    while True:
        pool = [other for other in pool if other.time / len(other) > 1.2 * loop.time / len(loop)]
        around = [(other, inside) for other in pool if _is_parent(other, loop, inside := loop.inside(other))]
        if not around or loop.duration[np.any([inside for _, inside in around], axis=0)].sum() < 0.7 * loop.time:
            return loop
        most = max(other.score for other, _ in around)
        finest = min((other for other, _ in around if other.score >= most / 2), key=lambda other: other.period)
        loop = _best_of_level(finest, [other for other, _ in around])


def _best_of_level(loop: Loop, pool: list[Loop]) -> Loop:
    """Of the ways to cut the same loop, the one with most well-repeated iterations. Calls are trusted more."""
    rivals = [loop]
    for other in pool:
        shared, covered = np.count_nonzero(other.inside(loop)), np.count_nonzero(loop.inside(other))
        if covered >= 0.7 * len(loop) and shared < LEVEL_RATIO * covered and covered < LEVEL_RATIO * shared:
            rivals.append(other)
    rivals = [other for other in pool if other in rivals]
    by_calls = [rival for rival in rivals if rival.evidence == Evidence.CALLS]
    least = 0.8 * max((rival.support.mean() for rival in by_calls), default=0)
    doubt = 0.7 if least >= 0.65 else 0.85
    finalists = [rival for rival in rivals if rival.evidence != Evidence.CALLS]
    finalists += sorted(
        (rival for rival in by_calls if rival.support.mean() >= least), key=_whole_iterations, reverse=True
    )[:1]
    return max(
        finalists,
        key=lambda r: _whole_iterations(r) * r.score * r.support.mean() ** 1.5 * (1 if r in by_calls else doubt),
    )


def _whole_iterations(loop: Loop) -> float:
    """A call that some iterations skip cuts too seldom; one that some repeat leaves splinters."""
    length, few_calls = loop.duration / loop.pace, loop.tokens < 0.6 * np.median(loop.tokens)
    beside = np.maximum(np.r_[0, loop.duration[:-1]], np.r_[loop.duration[1:], 0])
    splinters = np.count_nonzero(
        (few_calls & ((length < 0.6) | (length > 2))) | ((length < 0.2) & (loop.duration < 0.2 * beside))
    )
    return max(len(loop) - 2 * splinters, 1) * loop.support.mean() ** 0.1


def _is_parent(outer: Loop, loop: Loop, inside: np.ndarray) -> bool:
    """An outer loop must add something: a check or a line of output every so many steps is not a loop level."""
    holder = outer.iteration_at(loop.middle[inside])
    trips = np.bincount(holder)[np.unique(holder)] if len(holder) else holder
    if len(trips) < 3 or trips.mean() < LEVEL_RATIO or outer.support.mean() < (0.4 if outer.regular else 0.15):
        return False
    if (outer.needs_child and not loop.regular) or (
        loop.regular and outer.evidence == Evidence.CALLS and _is_thin(len(trips), trips.sum())
    ):
        return False
    if not outer.regular and len(trips) < 8 and np.count_nonzero(~inside) > trips.mean():
        return False  # a few uneven pieces that would leave the rest of a better loop outside
    if (outer.evidence == Evidence.BURSTS or trips.mean() < 4) and np.mean(trips == np.median(trips)) < 0.75:
        return False
    inner, used = loop.take(inside), np.unique(holder)
    own_time = _own_share(inner.duration, holder, outer.duration[used])
    if trips.std() > 0.7 * trips.mean():  # as erratic as a rare event that falls at random
        return own_time >= 0.1
    converges = np.subtract(*np.quantile(trips, [0.9, 0.1])) > max(2.5, 0.1 * trips.mean())
    close = trips.mean() <= 3  # either level may be the program's step
    only_a_part = not loop.regular or inner.support.mean() < 0.6 or outer.evidence == Evidence.TEMPLATE
    adds_work = own_time >= 0.02 or _own_share(inner.tokens, holder, outer.tokens[used]) >= 0.03
    return bool(adds_work or only_a_part or (outer.own_call and (converges or close)))


def _own_share(inner: np.ndarray, holder: np.ndarray, outer: np.ndarray) -> float:
    """The share of an outer iteration that lies between the inner ones, or lengthens those at its boundary beyond
    their usual scatter."""
    at_edge = (np.diff(holder, prepend=-1) != 0) | (np.diff(holder, append=-1) != 0)
    usual = np.median(inner)
    most = usual + np.median(np.abs(inner - usual))
    repeated = np.bincount(holder, np.where(at_edge, np.minimum(inner, most), inner))[np.unique(holder)]
    return float(np.median((outer - repeated) / outer.clip(min=1)))


def room_around(loop: Loop, taken: list[Loop]) -> tuple[int, int]:
    before = max((int(other.end[-1]) for other in taken if other.end[-1] <= loop.begin[0]), default=0)
    return before, min((int(other.begin[0]) for other in taken if other.begin[0] >= loop.end[-1]), default=2**62)


def _outside(loop: Loop, top: Loop) -> Iterator[Loop]:
    for side in (loop.end <= top.begin[0], loop.begin >= top.end[-1]):
        if side.all():
            yield loop
        elif side.any() and loop.bits[side].sum() >= _REMNANT_BITS and loop.support[side].mean() >= 0.6:
            yield loop.take(side)
