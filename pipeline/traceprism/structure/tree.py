"""Nesting the levels into a tree of loops."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from traceprism.structure.candidates import LEVEL_RATIO, LONG, Candidate
from traceprism.structure.loops import Evidence, Loop, confidence_of

MAX_LOOPS, MAX_CHILDREN, MAX_DEPTH = 64, 4, 4
MIN_NESTED_SHARE = 0.2  # of its parent's time
_TIMED_TRIPS = 2.5  # without calls to show it, two long bursts in a body are not an inner loop
_CHECK_CONFIDENCE = 0.6  # of a cycle that may be a mere check every so many steps


@dataclass(frozen=True)
class _Node:
    loop: Candidate
    children: tuple[_Node, ...]


def build_tree(levels: list[Candidate], min_time: float, min_iterations: int) -> list[Loop]:
    """Disjoint top-level loops of at least `min_time`, in order, with children. `levels` are coarsest first."""
    tops: list[_Node] = []
    runs = [(run, level) for level in levels for run in _able_runs(level, min_time, min_iterations)]
    for run, level in sorted(runs, key=lambda pair: -pair[0].sizes[1]):
        for piece in _able_runs(_outside(run, tops), min_time, min_iterations):
            tops.append(_Node(piece, _children(piece, [other for other in levels if other is not level], 1)))
    longest = sorted(tops, key=lambda top: -top.loop.time)[:MAX_LOOPS]
    return sorted(map(_on_the_clock, longest), key=lambda loop: loop.begin[0])


def loops_inside(parent: Candidate, levels: list[Candidate]) -> tuple[Loop, ...]:
    """The children of a loop that the program marks itself."""
    return tuple(map(_on_the_clock, _children(parent, levels, 1)))


def _able_runs(level: Candidate | None, min_time: float, min_iterations: int) -> Iterator[Candidate]:
    """The longest runs that could be loops by themselves: they beat chance, and half their links are repeats."""
    if level is None:
        return
    time, count = np.add.reduceat(level.duration, level.run_starts), level.run_ends - level.run_starts
    repeats = np.add.reduceat(level.bits > 0, level.run_starts, dtype=int)
    able = np.flatnonzero(
        (time >= min_time) & (level.surplus > 0) & (count >= min_iterations) & (2 * repeats + 2 >= count)
    )
    yield from map(level.one_run, able[np.argsort(-time[able], kind="stable")][:MAX_LOOPS])


def _outside(level: Candidate | None, taken: list[_Node]) -> Candidate | None:
    """The iterations that overlap none of those `taken`."""
    for other in (node.loop for node in taken):
        if level is not None and other.first[0] < level.after[-1] and level.first[0] < other.after[-1]:
            following = other.after.searchsorted(level.first, side="right")
            level = level.only(np.append(other.first, len(level.sequence))[following] >= level.after)
    return level


def _children(parent: Candidate, levels: list[Candidate], depth: int) -> tuple[_Node, ...]:
    """The outermost loops that run in most of the parent's iterations and hold a fair share of its time, in order."""
    children: list[_Node] = []
    for at, level in enumerate(levels if depth < MAX_DEPTH else []):
        if level.by_flow and parent.evidence == Evidence.BURSTS:
            continue  # calls that repeat with little computation in between are only a pattern of messages
        rows = level.rows_in(parent)
        if len(children) == MAX_CHILDREN or level.duration[rows].sum() <= MIN_NESTED_SHARE * parent.time:
            continue
        if (child := _outside(_within(level.take(rows), parent), children)) and _nests(child, parent):
            children.append(_Node(child, _children(child, levels[at + 1 :], depth + 1)))
    return tuple(sorted(children, key=lambda node: node.loop.first[0]))


def _within(level: Candidate, parent: Candidate) -> Candidate | None:
    """The iterations that start in the parent's. Other work that follows a body is the parent's."""
    holder = parent.holder(level.first)
    if not level.by_flow:  # a lone long burst between runs of the loop is the parent's work
        holder[2 * (level.after - level.first) < level.sizes[1]] = -1
    if (holder < 0).all():
        return None
    level, limit = level.take(holder >= 0), parent.after[holder[holder >= 0]]
    leaves = level.odd & ((level.after >= limit) | (level.duration > LONG * level.pace))
    leaves &= LEVEL_RATIO * (level.stop - level.first) >= level.sizes[1]  # else the body was only interrupted
    after = np.minimum(np.where(leaves, level.stop, level.after), limit)
    return replace(level, after=after, stop=np.minimum(level.stop, after))


def _nests(level: Candidate, parent: Candidate) -> bool:
    holders = np.count_nonzero(np.diff(parent.holder(level.first), prepend=-1))
    repeats = len(level) >= (LEVEL_RATIO if level.by_flow else _TIMED_TRIPS) * holders
    time = np.minimum(level.duration, LONG**2 * level.pace).sum()  # a burst that only precedes it is not its work
    return bool(2 * holders >= len(parent) and repeats and time >= MIN_NESTED_SHARE * parent.time)


def _on_the_clock(node: _Node) -> Loop:
    """The first burst may be fused with whatever came before the loop, and is cut to the usual length."""
    found, sequence = node.loop, node.loop.sequence
    begin, end = sequence.ready[found.first], sequence.ready[found.after]
    again = sequence.calls_of(sequence.token[found.first[0]])  # where the call that begins the loop is made
    second = again[min(again.searchsorted(found.after[0]), len(again) - 1)]
    if sequence.lead[found.first[0]] > LONG * (usual := sequence.lead[second]):
        begin[0] = sequence.entry[found.first[0]] - usual
    # An inner loop's link is spoilt each time that its parent's calls come in between.
    excused = np.count_nonzero((found.after[:-1] < found.first[1:]) & (found.run[:-1] == found.run[1:]))
    surplus = max(found.surplus.max(), found.surplus.sum())
    lost = (
        np.count_nonzero(found.bits < 0) if found.by_flow else np.count_nonzero(found.bits <= 0) - len(found.run_starts)
    )
    confidence = confidence_of(surplus, 1 - max(int(lost - excused), 0) / len(found))
    confidence = min(confidence, _CHECK_CONFIDENCE) if found.slight else confidence
    loop = Loop(begin, end, found.evidence, confidence, found.after - found.first)
    return loop.take(loop.duration > 0).holding(map(_on_the_clock, node.children))
