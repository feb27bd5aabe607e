"""Joining the loops of consecutive windows of one thread's sequence."""

from dataclasses import replace

import numpy as np

from traceprism.structure.loops import Loop, concat_loops


def join_trees(trees: list[list[Loop]], *, marked: Loop | None) -> list[Loop]:
    """Consecutive windows' loops; one that carries on over an edge at the same pace is one loop."""
    joined = list(trees[0])
    for tree in filter(None, trees[1:]):
        if joined and marked:
            joined = [replace(marked, children=_join_children(joined[0], tree[0]))]
        elif joined and _continues(joined[-1], tree[0]):
            joined[-1:] = [_join(joined[-1], tree[0]), *tree[1:]]
        else:
            joined += [loop.take(loop.begin >= joined[-1].end[-1]) if joined else loop for loop in tree]
    return joined


def _continues(left: Loop, right: Loop) -> bool:
    before, after = np.median(left.duration[-16:]), np.median(right.duration[:16])
    return bool(max(before, after) < 1.4 * min(before, after) and right.begin[0] - left.end[-1] < 3 * before)


def _join(left: Loop, right: Loop) -> Loop:
    """The iterations that the edge may have cut short are replaced by as many even ones as fit."""
    begin, end = left.begin[-1], right.end[0]
    edges = begin + np.linspace(
        0, end - begin, max(1, round((end - begin) / np.median(left.duration[-16:]))) + 1
    ).astype(np.int64)
    whole = concat_loops([left.take(slice(-1)), left.with_edges(edges[:-1], edges[1:]), right.take(slice(1, None))])
    return replace(whole, children=_join_children(left, right))


def _join_children(left: Loop, right: Loop) -> tuple[Loop, ...]:
    children, unmatched = [], list(right.children)
    for child in left.children:
        same = next((other for other in unmatched if 1 / 1.4 < other.period / child.period < 1.4), None)
        if same:
            unmatched.remove(same)
            later = same.take(same.begin >= child.end[-1])
            child = replace(concat_loops([child, later]), children=_join_children(child, same))
        children.append(child)
    return (*children, *unmatched)
