"""Joining the loops of consecutive windows of one track's sequence."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from traceprism.structure.candidates import LEVEL_RATIO
from traceprism.structure.loops import Loop

_NEAR_EDGE = 4  # loops on each side that may be the one to carry on: the edge leaves scraps of its inner loops
_RECENT = 16  # iterations that set the pace at an edge
_LOST = 3  # iterations that an edge may spoil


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
        (last, first, left, right)
        for last in range(len(before))[-_NEAR_EDGE:]
        for first in range(len(after))[:_NEAR_EDGE]
        for left in _inwards(before[last])
        for right in _inwards(after[first])
        if _same_level(left, right) and right.begin[0] - left.end[-1] < _LOST * max(_paces(left, right))
    ]
    if not pairs:
        later = (loop.take(loop.begin >= before[-1].end[-1]) for loop in after)
        return before + [loop.holding(loop.children) for loop in later if len(loop)]
    last, first, left, right = max(pairs, key=lambda pair: pair[2].time + pair[3].time)
    return [*before[:last], _join(left, before[last + 1 :] + after[:first], right), *after[first + 1 :]]


def _inwards(loop: Loop) -> Iterator[Loop]:
    """A loop and then its only child in its place: a cycle that only one window shows is given up."""
    yield loop
    if len(loop.children) == 1:
        child = loop.children[0]
        yield replace(child, end=np.r_[child.begin[1:], child.end[-1] - 1])


def _same_level(left: Loop, right: Loop) -> bool:
    """As many calls, or the same pace at the edge. A busy machine can change the pace, and a solver the calls."""
    return left.size == right.size > 1 or _close(*_paces(left, right))


def _paces(left: Loop, right: Loop) -> tuple[float, float]:
    return float(np.median(left.duration[-_RECENT:])), float(np.median(right.duration[:_RECENT]))


def _close(one: float, other: float) -> bool:
    return max(one, other) < LEVEL_RATIO * min(one, other)


def _join(left: Loop, scraps: list[Loop], right: Loop) -> Loop:
    """The iterations that the edge may have cut short are replaced by as many even ones as fit."""
    begin, end = left.begin[-1], right.end[0]
    count = max(1, round(2 * (end - begin) / sum(_paces(left, right))))
    edges = begin + np.linspace(0, end - begin, count + 1).astype(np.int64)
    children = left.children
    for scrap in scraps:
        children = _join_children(children, [scrap])[: len(children)]
    return replace(
        left,
        begin=np.r_[left.begin[:-1], edges[:-1], right.begin[1:]],
        end=np.r_[left.end[:-1], edges[1:], right.end[1:]],
        calls=np.r_[left.calls[:-1], np.full(count, left.size, np.int32), right.calls[1:]],
        confidence=max(left, right, key=len).confidence,
        children=_join_children(children, right.children),
    )


def _join_children(left: Sequence[Loop], right: Sequence[Loop]) -> tuple[Loop, ...]:
    children, unmatched = [], list(right)
    for child in left:
        if alike := [other for other in unmatched if _same_level(child, other) or _close(child.period, other.period)]:
            unmatched.remove(same := min(alike, key=lambda other: other.size != child.size))
            later, inner = same.take(same.begin >= child.end[-1]), _join_children(child.children, same.children)
            begin, end = np.r_[child.begin, later.begin], np.r_[child.end, later.end]
            child = replace(child, begin=begin, end=end, calls=np.r_[child.calls, later.calls], children=inner)
        children.append(child)
    return (*children, *unmatched)
