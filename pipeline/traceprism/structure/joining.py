"""Joining the loops of consecutive windows of one thread's sequence."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from traceprism.structure.loops import Loop, concat_loops
from traceprism.structure.tree import with_children

_NEAR_EDGE = 4  # loops on each side that may be the one to carry on: the edge leaves scraps of its inner loops
_RECENT = 16  # iterations that set the pace at an edge


def join_trees(trees: list[list[Loop]], *, marked: Loop | None) -> list[Loop]:
    """Consecutive windows' loops; one that carries on over an edge is one loop."""
    joined = list(trees[0])
    for tree in filter(None, trees[1:]):
        if joined and marked:
            joined = [replace(marked, children=_join_children(joined[0].children, tree[0].children))]
        else:
            joined = _across_edge(joined, tree) if joined else list(tree)
    return joined


def _across_edge(before: list[Loop], after: list[Loop]) -> list[Loop]:
    pairs = [
        (last, first, *_level_with_each_other(before[last], after[first]))
        for last in range(len(before))[-_NEAR_EDGE:]
        for first in range(len(after))[:_NEAR_EDGE]
    ]
    if not (pairs := [pair for pair in pairs if _continues(*pair[2:])]):
        return before + [loop.take(loop.begin >= before[-1].end[-1]) for loop in after]
    last, first, left, right = max(pairs, key=lambda pair: pair[2].time + pair[3].time)
    return [*before[:last], _join(left, before[last + 1 :] + after[:first], right), *after[first + 1 :]]


def _level_with_each_other(left: Loop, right: Loop) -> tuple[Loop, Loop]:
    """Whether a cycle around a loop is a level of its own can be a close call. If one window says so, both do."""
    return _raised(left, right), _raised(right, left)


def _raised(loop: Loop, model: Loop) -> Loop:
    for at, outer in enumerate(loop.passed_over):
        if outer.size == model.size:
            inner = replace(loop, passed_over=loop.passed_over[:at])
            return with_children(replace(outer, passed_over=loop.passed_over[at + 1 :]), [inner])
    return loop


def _same_level(left: Loop, right: Loop) -> bool:
    """As many calls, or the same pace at the edge. A busy machine can change the pace, and a solver the calls."""
    return left.size == right.size > 1 or _close(*_paces(left, right))


def _paces(left: Loop, right: Loop) -> tuple[float, float]:
    return float(np.median(left.duration[-_RECENT:])), float(np.median(right.duration[:_RECENT]))


def _close(one: float, other: float) -> bool:
    return max(one, other) < 1.4 * min(one, other)


def _continues(left: Loop, right: Loop) -> bool:
    return bool(_same_level(left, right) and right.begin[0] - left.end[-1] < 3 * max(_paces(left, right)))


def _join(left: Loop, scraps: list[Loop], right: Loop) -> Loop:
    """The iterations that the edge may have cut short are replaced by as many even ones as fit."""
    begin, end = left.begin[-1], right.end[0]
    count = max(1, round(2 * (end - begin) / sum(_paces(left, right))))
    edges = begin + np.linspace(0, end - begin, count + 1).astype(np.int64)
    whole = concat_loops([left.take(slice(-1)), left.with_edges(edges[:-1], edges[1:]), right.take(slice(1, None))])
    children = left.children
    for scrap in scraps:
        children = _join_children(children, [scrap])[: len(children)]
    return replace(whole, children=_join_children(children, right.children), passed_over=_join_passed(left, right))


def _join_passed(left: Loop, right: Loop) -> tuple[Loop, ...]:
    return tuple(
        _join(own, [], other) for own in left.passed_over for other in right.passed_over if own.size == other.size
    )


def _join_children(left: Sequence[Loop], right: Sequence[Loop]) -> tuple[Loop, ...]:
    children, unmatched = [], list(right)
    for child in left:
        pairs = [(other, *_level_with_each_other(child, other)) for other in unmatched]
        if pairs := [pair for pair in pairs if _same_level(*pair[1:]) or _close(pair[1].period, pair[2].period)]:
            other, child, same = min(pairs, key=lambda pair: pair[1].size != pair[2].size)
            unmatched.remove(other)
            whole = concat_loops([child, same.take(same.begin >= child.end[-1])])
            inner = _join_children(child.children, same.children)
            child = replace(whole, children=inner, passed_over=_join_passed(child, same))
        children.append(child)
    return (*children, *unmatched)
