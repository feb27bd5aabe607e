"""Building the tree of loops from the candidates."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from traceprism.structure.fitting import clipped, filling, snapped, stretched
from traceprism.structure.levels import LEVEL_RATIO, is_thin, outermost
from traceprism.structure.loops import Evidence, Loop

_REMNANT_BITS = 30  # what is left of a loop beside a better one must be a clear loop itself
MIN_NESTED_SHARE = 0.2  # of its parent's time
MAX_LOOPS, MAX_CHILDREN, MAX_DEPTH = 32, 4, 4


def build_tree(runs: list[Loop], repeats: list[Loop], min_time: float, min_iterations: int) -> list[Loop]:
    """Disjoint top-level loops in time order, with their children.

    `runs` are unbroken loops that could stand at the top; `repeats` are regular, but may break off and resume, as
    nested loops do.
    """
    tops: list[Loop] = []
    while len(tops) < MAX_LOOPS and (runs := [r for r in runs if len(r) >= min_iterations and r.time >= min_time]):
        chosen = outermost(runs)
        top = nest(chosen.closed_up(), repeats, room_around(chosen, tops))
        slight = not chosen.regular and len(chosen) < 2 * min_iterations and chosen.time < 20 * min_time
        if slight or (chosen.needs_child and not top.children):
            runs.remove(chosen)
            continue
        tops.append(top := _without_thin_level(top))
        runs = [piece for run in runs if run is not chosen for piece in _outside(run, top)]
    return sorted(tops, key=lambda loop: loop.begin[0])


def _without_thin_level(top: Loop) -> Loop:
    for child in top.children:
        if is_thin(len(top), len(child)) and child.time >= 0.95 * top.time:
            return child.closed_up()
    return top


def nest(parent: Loop, repeats: list[Loop], room: tuple[int, int] | None = None, depth: int = 1) -> Loop:
    """`parent` with its nested loops. Given `room`, its edges may move within it to agree with its main child's."""
    whole_of = {loop.take(inside): loop for loop in repeats if (inside := loop.inside(parent)).any()}
    pool = list(whole_of)
    children: list[Loop] = []
    while depth < MAX_DEPTH and len(children) < MAX_CHILDREN and (pool := [p for p in pool if _nests_in(p, parent)]):
        child = chosen = outermost(pool)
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
    return with_children(parent, children)


def with_children(parent: Loop, children: Iterable[Loop]) -> Loop:
    inner = [with_children(own, own.children) for child in children if len(own := clipped(child, parent))]
    return replace(parent, children=tuple(sorted(inner, key=lambda loop: loop.begin[0])))


def noting_passed_over(loop: Loop, repeats: list[Loop], parent: Loop | None = None) -> Loop:
    """Each loop of the tree with the cycles of calls between it and its parent, which another window may accept."""
    by_size: dict[int, Loop] = {}
    for outer in sorted(repeats, key=len):
        between = outer.size >= LEVEL_RATIO * loop.size and (not parent or LEVEL_RATIO * outer.size <= parent.size)
        if between and outer.evidence == Evidence.CALLS and abs(outer.time - loop.time) < 0.3 * loop.time:
            by_size[outer.size] = outer
    children = tuple(noting_passed_over(child, repeats, loop) for child in loop.children)
    passed = [by_size[size] for size in sorted(by_size)]
    if not parent:
        passed = [stretched(outer.closed_up(), loop, (loop.begin[0], loop.end[-1])) for outer in passed]
    return replace(loop, children=children, passed_over=tuple(passed))


def _nests_in(loop: Loop, parent: Loop) -> bool:
    holders = np.count_nonzero(np.diff(parent.iteration_at(loop.middle), prepend=-1))
    everywhere = holders >= len(parent) / 2
    # Without calls to show it, a short inner loop must be very even: a body's own bursts can look like one.
    even = 1 if loop.evidence == Evidence.CALLS else loop.support.mean()
    repeats = len(loop) >= (LEVEL_RATIO if even > 0.97 else 2.9 if even > 0.7 else 6) * holders
    return bool(everywhere and repeats and loop.score >= MIN_NESTED_SHARE * parent.time and loop.support.mean() >= 0.45)


def room_around(loop: Loop, taken: list[Loop]) -> tuple[int, int]:
    before = max((int(other.end[-1]) for other in taken if other.end[-1] <= loop.begin[0]), default=0)
    return before, min((int(other.begin[0]) for other in taken if other.begin[0] >= loop.end[-1]), default=2**62)


def _outside(loop: Loop, top: Loop) -> Iterator[Loop]:
    for side in (loop.end <= top.begin[0], loop.begin >= top.end[-1]):
        if side.all():
            yield loop
        elif side.any() and loop.bits[side].sum() >= _REMNANT_BITS and loop.support[side].mean() >= 0.6:
            yield loop.take(side)
