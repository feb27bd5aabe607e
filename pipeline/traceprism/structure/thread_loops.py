"""All the loops in one thread's sequence."""

import numpy as np

from traceprism.structure.edges import settle_edges
from traceprism.structure.loops import Evidence, Loop
from traceprism.structure.markers import propose_markers
from traceprism.structure.repeats import Repeats, find_repeats
from traceprism.structure.sequence import Sequence
from traceprism.structure.spectral import runs_of
from traceprism.structure.templates import template_loops
from traceprism.structure.tree import build_tree, nest, noting_passed_over, room_around

_RUNS_PER_MARKER = 16


def loops_of(sequence: Sequence, min_time: float, min_iterations: int, marked: Loop | None = None) -> list[Loop]:
    """The top-level loops that last at least `min_time`, or the loop that the program `marked`, with their children."""
    runs, repeats = [], []
    for marker in propose_markers(sequence, min_iterations):
        if found := find_repeats(sequence, marker):
            repeats += [found.loop] * found.loop.regular
            time = np.bincount(found.run, found.loop.duration, len(found.significant)) * found.significant
            longest = np.argsort(-time, kind="stable")[:_RUNS_PER_MARKER]
            runs += [
                found.loop.take(slice(*np.searchsorted(found.run, [run, run + 1])))
                for run in longest
                if time[run] > min_time
            ]
            if found.significant.any() and _keeps_resuming(found):
                runs.append(found.loop)
    by_calls = [run for run in runs if run.evidence == Evidence.CALLS]
    for stretch in _unexplained(sequence, runs):
        # Of two witnesses to one loop, the calls are better than a template, and a template than long bursts.
        aligned = [loop for loop in template_loops(sequence, stretch, min_iterations) if not _is_among(loop, by_calls)]
        clean = [loop for loop in aligned if loop.support.mean() > 0.9]
        runs = [run for run in runs if run.evidence != Evidence.BURSTS or not _is_among(run, clean, or_coarser=True)]
        runs, repeats = runs + aligned, repeats + aligned
    if marked:
        return [noting_passed_over(nest(marked, repeats), repeats)]
    tops = build_tree(runs, repeats, min_time, min_iterations)
    for at, top in enumerate(tops):
        tops[at] = top if top.children else settle_edges(sequence, top, room_around(top, tops))
    return [noting_passed_over(top, repeats) for top in tops if top.time >= min_time]


def _keeps_resuming(found: Repeats) -> bool:
    """One short break may part two loops. Many are the loop's own habit, such as refining its mesh."""
    loop, breaks = found.loop, np.flatnonzero(np.diff(found.run)) + 1
    pauses = loop.begin[breaks] - loop.end[breaks - 1]
    return bool(
        len(breaks) >= 3 and pauses.sum() < 0.25 * loop.time and pauses.max() < 10 * np.quantile(loop.duration, 0.9)
    )


def _is_among(loop: Loop, others: list[Loop], *, or_coarser: bool = False) -> bool:
    """Whether most of the loop's time is in others with as many calls per iteration."""
    inside = np.zeros(len(loop), bool)
    for other in others:
        if loop.size == other.size or (or_coarser and loop.size < other.size):
            inside |= loop.inside(other)
    return bool(loop.duration[inside].sum() >= 0.5 * loop.time)


def _unexplained(sequence: Sequence, runs: list[Loop]) -> list[slice]:
    """The stretches with no clean loop, or only one whose calls may hide another level: so few that they may be a
    part of a longer pattern, or so many of so few kinds that they may repeat a shorter one."""
    explained = np.zeros(len(sequence), bool)
    for run in runs:
        if run.regular and run.support.mean() >= (0.85 if run.evidence == Evidence.BURSTS else 0.6):
            first, end = np.searchsorted(sequence.entry, [run.begin[0], run.end[-1]])
            if 8 < run.size <= 16 * len(np.unique(sequence.token[first : first + run.size])):
                explained[first:end] = True
    stretches = sorted(runs_of(~explained).tolist(), key=lambda run: sequence.ready[run[0]] - sequence.ready[run[1]])
    return [slice(first, end) for first, end in stretches[:16] if end - first >= 24]
