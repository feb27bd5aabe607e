"""Choosing among candidate loops, and nesting them."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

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


def _without_thin_level(top: Loop) -> Loop:
    """A handful of pairs, as when every other step balances the load, is the steps' loop and not a level above it."""
    for child in top.children:
        if len(top) < 8 and len(child) < 3 * len(top) and child.time >= 0.95 * top.time:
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
            parent = _fitted(parent, whole := whole_of[chosen], room)
            child = whole.take(whole.inside(parent))
        children.append(nest(_clipped(child, parent), repeats, depth=depth + 1))
        pool = [rest for loop in pool if loop is not chosen and len(rest := loop.take(~loop.inside(child)))]
        pool = [loop for loop in pool if not child.inside(loop).any()]
    return replace(parent, children=tuple(sorted(children, key=lambda loop: loop.begin[0])))


def _nests_in(loop: Loop, parent: Loop) -> bool:
    holders = np.count_nonzero(np.diff(parent.iteration_at(loop.middle), prepend=-1))
    everywhere = holders >= len(parent) / 2
    repeats = (
        len(loop) >= (LEVEL_RATIO if loop.evidence == Evidence.CALLS or loop.support.mean() > 0.97 else 2.9) * holders
    )
    return bool(everywhere and repeats and loop.score >= max(MIN_NESTED_SHARE * parent.time, 0.45 * loop.time))


def _outermost(pool: list[Loop]) -> Loop:
    """From the loop that explains most time, climb to the outermost one around it."""
    loop = _best_of_level(max(pool, key=lambda loop: loop.score), pool)
    while True:
        pool = [other for other in pool if other.time / len(other) > 1.2 * loop.time / len(loop)]
        around = [(other, inside) for other in pool if _is_parent(other, loop, inside := loop.inside(other))]
        if not around or loop.duration[np.any([inside for _, inside in around], axis=0)].sum() < 0.7 * loop.time:
            return loop
        most = max(other.score for other, _ in around)
        finest = min((other for other, _ in around if other.score >= most / 2), key=lambda other: other.period)
        loop = _best_of_level(finest, [other for other, _ in around])


def _best_of_level(loop: Loop, pool: list[Loop]) -> Loop:
    """Of the ways to cut the same loop, the one with most well-repeated iterations; then the first found."""
    rivals = [loop]
    for other in pool:
        shared, covered = np.count_nonzero(other.inside(loop)), np.count_nonzero(loop.inside(other))
        if covered >= 0.7 * len(loop) and shared < LEVEL_RATIO * covered and covered < LEVEL_RATIO * shared:
            rivals.append(other)
    merit = {rival: len(rival) * rival.time * rival.support.mean() ** 1.5 for rival in rivals}
    merit = {rival: value * (1 if rival.evidence == Evidence.CALLS else 0.85) for rival, value in merit.items()}
    return next(other for other in pool if merit.get(other, -1) >= 0.999 * max(merit.values()))


def _is_parent(outer: Loop, loop: Loop, inside: np.ndarray) -> bool:
    """An outer loop must add something: a check or a line of output every so many steps is not a loop level."""
    holder = outer.iteration_at(loop.middle[inside])
    trips = np.bincount(holder)[np.unique(holder)] if len(holder) else holder
    if len(trips) < 3 or trips.mean() < LEVEL_RATIO or outer.support.mean() < (0.5 if outer.regular else 0.15):
        return False
    if outer.needs_child and not loop.regular:
        return False
    if (outer.evidence == Evidence.BURSTS or trips.mean() < 4) and np.mean(trips == np.median(trips)) < 0.75:
        return False
    # The outer loop's own work lies between the inner iterations, or lengthens those next to its boundary.
    inner, used = loop.take(inside), np.unique(holder)
    at_edge = (np.diff(holder, prepend=-1) != 0) | (np.diff(holder, append=-1) != 0)
    inner_time = np.bincount(holder, np.where(at_edge, np.minimum(inner.duration, inner.period), inner.duration))
    own_time = 1 - np.median(inner_time[used] / outer.duration[used])
    own_tokens = 1 - trips.sum() * np.median(inner.tokens) / max(outer.tokens[used].sum(), 1)
    spread = trips.std() / trips.mean()
    if spread > 0.7:  # as erratic as a rare event that falls at random
        return bool(own_time >= 0.1)
    converges = np.subtract(*np.quantile(trips, [0.9, 0.1])) > max(1, 0.1 * trips.mean())
    only_a_part = not loop.regular or inner.support.mean() < 0.6 or outer.evidence == Evidence.TEMPLATE
    return bool(own_time >= 0.02 or abs(own_tokens) >= 0.03 or converges or only_a_part)


def room_around(loop: Loop, taken: list[Loop]) -> tuple[int, int]:
    before = max((int(other.end[-1]) for other in taken if other.end[-1] <= loop.begin[0]), default=0)
    return before, min((int(other.begin[0]) for other in taken if other.begin[0] >= loop.end[-1]), default=2**62)


def _outside(loop: Loop, top: Loop) -> Iterator[Loop]:
    for side in (loop.end <= top.begin[0], loop.begin >= top.end[-1]):
        if side.all():
            yield loop
        elif side.any() and loop.bits[side].sum() >= _REMNANT_BITS and loop.support[side].mean() >= 0.6:
            yield loop.take(side)


def _fitted(parent: Loop, child: Loop, room: tuple[int, int]) -> Loop:
    """The parent's boundaries moved to those of the child iterations they fall in, and stretched over the child's
    iterations just before and after: n cycles have only n - 1 marks between them."""
    child = child.take((child.begin >= room[0]) & (child.end <= room[1]))
    edges = np.r_[parent.begin, parent.end[-1]]
    holder = child.iteration_at(edges)
    if np.mean(holder >= 0) >= 0.9:
        later = np.mean((edges - child.begin[holder]) / child.duration[holder]) > 0.5
        moved = np.where((edges > child.begin[holder]) & later, child.end[holder], child.begin[holder])
        edges = np.unique(np.where(holder >= 0, moved, edges))

    trips = np.count_nonzero(child.inside(parent)) / len(parent)
    breaks = np.flatnonzero(child.begin[1:] - child.end[:-1] > child.period) + 1
    first, end = np.searchsorted(child.middle, edges[[0, -1]])
    before = first - breaks[breaks <= first].max(initial=0)
    after = breaks[breaks >= end].min(initial=len(child)) - end
    marks = np.searchsorted(child.middle, edges)
    if 0 < before < trips and np.mean(np.diff(marks) == round(trips)) >= 0.9:  # fixed cycles start with the child
        edges, before, after = child.begin[np.unique(marks - before)], 0, after + before
        end = np.searchsorted(child.middle, edges[-1])
    if 0 < before <= 1.5 * trips:
        edges = np.r_[child.begin[first - before], edges[int(before < trips / 2) :]]
    if 0 < after < 2 * trips:
        edges = np.r_[edges[: len(edges) - int(after < trips / 2)], child.end[end + after - 1]]
    return parent.with_edges(edges[:-1], edges[1:])


def _clipped(child: Loop, parent: Loop) -> Loop:
    holder = parent.iteration_at(child.middle)
    return replace(child, begin=child.begin.clip(min=parent.begin[holder]), end=child.end.clip(max=parent.end[holder]))
