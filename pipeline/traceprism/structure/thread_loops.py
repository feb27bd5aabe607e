"""All the loops in one thread's sequence."""

import numpy as np

from traceprism.structure.loops import Evidence, Loop
from traceprism.structure.markers import propose_markers
from traceprism.structure.repeats import find_repeats
from traceprism.structure.sequence import Sequence
from traceprism.structure.spectral import runs_of
from traceprism.structure.templates import template_loops
from traceprism.structure.tree import build_tree, nest

_RUNS_PER_MARKER = 16


def loops_of(sequence: Sequence, min_time: float, min_iterations: int, marked: Loop | None = None) -> list[Loop]:
    """The top-level loops that last at least `min_time`, or the loop that the program `marked`, with their children."""
    runs, repeats = [], []
    for marker in propose_markers(sequence, min_iterations):
        if found := find_repeats(sequence, marker):
            repeats.append(found.loop)
            time = np.bincount(found.run, found.loop.duration, len(found.significant)) * found.significant
            longest = np.argsort(-time, kind="stable")[:_RUNS_PER_MARKER]
            runs += [
                found.loop.take(slice(*np.searchsorted(found.run, [run, run + 1])))
                for run in longest
                if time[run] > min_time
            ]
    for stretch in _unexplained(sequence, runs):
        aligned = [loop for loop in template_loops(sequence, stretch, min_iterations) if not _is_known(loop, runs)]
        runs, repeats = runs + aligned, repeats + aligned
    return [nest(marked, repeats)] if marked else build_tree(runs, repeats, min_time, min_iterations)


def _is_known(loop: Loop, runs: list[Loop]) -> bool:
    """The calls already show it, and they are the better witness."""
    alike = [run for run in runs if run.evidence == Evidence.CALLS and np.median(run.tokens) == np.median(loop.tokens)]
    return any(loop.duration[loop.inside(run)].sum() >= 0.7 * loop.time for run in alike)


def _unexplained(sequence: Sequence, runs: list[Loop]) -> list[slice]:
    """The stretches with no clean loop, or only one of so few calls that it may be a part of a longer pattern."""
    explained = np.zeros(len(sequence), bool)
    for run in runs:
        telling = run.evidence == Evidence.BURSTS or np.median(run.tokens) > 8
        if run.regular and telling and run.support.mean() >= (0.85 if run.evidence == Evidence.BURSTS else 0.6):
            explained[slice(*np.searchsorted(sequence.entry, [run.begin[0], run.end[-1]]))] = True
    stretches = sorted(runs_of(~explained).tolist(), key=lambda run: sequence.ready[run[0]] - sequence.ready[run[1]])
    return [slice(first, end) for first, end in stretches[:16] if end - first >= 24]
