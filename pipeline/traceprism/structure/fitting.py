"""Making the boundaries of a loop and of the loop nested in it agree."""

from dataclasses import replace

import numpy as np

from traceprism.structure.loops import Loop


def snapped(parent: Loop, child: Loop) -> Loop:
    """If the parent's boundaries fall inside the child's iterations, each moves to that iteration's begin, or each to
    its end. Either way all keep one phase."""
    edges = np.r_[parent.begin, parent.end]
    holder = child.iteration_at(edges)
    splits = (holder >= 0) & (edges > child.begin[holder])
    if np.mean(holder >= 0) < 0.75 or not splits.any():
        return parent
    later = np.mean(((edges - child.begin[holder]) / child.duration[holder])[splits]) > 0.5
    begin, end = np.where(splits, (child.end if later else child.begin)[holder], edges).reshape(2, -1)
    return replace(parent, begin=begin, end=end).take(begin < end)


def stretched(parent: Loop, child: Loop, room: tuple[int, int]) -> Loop:
    """An unbroken parent, stretched over the child's iterations just before and after it: n cycles have only n - 1
    marks between them."""
    child = child.take((child.begin >= room[0]) & (child.end <= room[1]))
    if not len(child):
        return parent
    parent = snapped(parent, child)
    edges = np.r_[parent.begin, parent.end[-1]]
    trips = np.count_nonzero(child.inside(parent)) / len(parent)
    marks, pauses = np.searchsorted(child.middle, edges), np.r_[0, child.begin[1:] - child.end[:-1], 0]
    breaks = np.flatnonzero(pauses > max(child.period, 2 * np.median(pauses[marks])))  # beyond the parent's own work
    first, end = np.searchsorted(child.middle, edges[[0, -1]])
    before = first - breaks[breaks <= first].max(initial=0)
    after = breaks[breaks >= end].min(initial=len(child)) - end
    if 0 < before < trips and np.mean(np.diff(marks) == round(trips)) >= 0.9:  # fixed cycles start with the child
        edges, before, after = child.begin[np.unique(marks - before)], 0, after + before
        end = np.searchsorted(child.middle, edges[-1])
    if 0 < before <= 1.5 * trips:
        edges = np.r_[child.begin[first - before], edges[int(before < trips / 2) :]]
    if 0 < after < 2 * trips:
        edges = np.r_[edges[: len(edges) - int(after < trips / 2)], child.end[end + after - 1]]
    return parent.with_edges(edges[:-1], edges[1:])


def clipped(child: Loop, parent: Loop) -> Loop:
    """The child's iterations that are in the parent's, kept from reaching over those."""
    child = child.take(child.inside(parent))
    holder = parent.iteration_at(child.middle)
    return replace(child, begin=child.begin.clip(min=parent.begin[holder]), end=child.end.clip(max=parent.end[holder]))


def filling(child: Loop, parent: Loop) -> Loop:
    """The child with no time left over in the parent's iterations that hold it."""
    holder = parent.iteration_at(child.middle)
    first, last = np.diff(holder, prepend=-1) != 0, np.diff(holder, append=-1) != 0
    begin = np.where(first, parent.begin[holder], child.begin)
    return replace(child, begin=begin, end=np.where(last, parent.end[holder], np.roll(begin, -1)))
