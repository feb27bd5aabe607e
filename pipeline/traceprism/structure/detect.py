"""The loops of a run: those of a few threads' sequences, then those that only the signals show."""

from dataclasses import dataclass, replace

import numpy as np

from traceprism.arrays import length, take
from traceprism.bursts.activity import Activity
from traceprism.runtime.graph import compute, map_tasks, reduce_tree, task
from traceprism.settings.model import StructureSettings
from traceprism.signals.binning import Grid, signal_graph
from traceprism.store.model import CallKind, Window, kind_mask
from traceprism.store.store import Store
from traceprism.store.tables import Table
from traceprism.structure.loops import Loop, concat_loops
from traceprism.structure.marked import marked_loop
from traceprism.structure.sequence import Sequence
from traceprism.structure.spectral import signal_loops
from traceprism.structure.thread_loops import loops_of
from traceprism.structure.tree import build_tree

MIN_SHARE = 0.003  # of the run time: shorter loops are not reported
WINDOW_TOKENS = 1 << 21  # of one thread in one task
_MIN_SIGNAL_CYCLES = 8  # a waveform alone is weaker evidence than calls
_CHEAP_TOKENS = 1 << 17  # below this, several threads are always read
_SEARCHED_SIGNALS = ("burst_length", "computing", "in_mpi", "ipc", "bytes_in_flight")


@dataclass(frozen=True)
class Detection:
    loops: list[Loop]
    others: list[list[Loop]]  # what the other threads that were read show


def detect_loops(store: Store, activity: Activity, settings: StructureSettings) -> Detection:
    marked = marked_loop(store, settings.marker) if settings.marker is not None else None
    tokens = np.maximum(activity.thread_totals["calls"], activity.thread_totals["bursts"])
    threads, span = _representatives(activity), store.span
    first = threads[: 1 if marked or tokens[threads].max(initial=0) > _CHEAP_TOKENS else None]
    trees = _read_threads(store, activity, first, settings, marked)
    if marked:
        return Detection(trees[0] if trees and trees[0] else [marked], [])
    if max(map(_score, trees), default=0) < (span.end - span.begin) / 4:
        trees += _read_threads(store, activity, threads[len(first) :], settings, None)
    best = next((tree for tree in trees if _score(tree) >= 0.8 * max(map(_score, trees))), [])
    loops = sorted(best + _signal_loops(store, activity, best, settings), key=lambda loop: loop.begin[0])
    return Detection(loops, [tree for tree in trees if tree is not best])


def _score(tree: list[Loop]) -> float:
    return sum(max([loop.score, *(child.score for child in loop.children)]) for loop in tree)


def _representatives(activity: Activity) -> list[int]:
    """The first thread that computes, the middle one, and the busiest."""
    totals = activity.thread_totals
    working = np.flatnonzero(totals["bursts"] + totals["calls"] >= 4)
    if not len(working):
        return []
    busiest = working[totals["useful_ns"][working].argmax()]
    return list(dict.fromkeys(map(int, (working[0], working[len(working) // 2], busiest))))


def _read_threads(
    store: Store, activity: Activity, threads: list[int], settings: StructureSettings, marked: Loop | None
) -> list[list[Loop]]:
    graph, totals, span = [], activity.thread_totals, store.span
    for thread in threads:
        by_calls = 4 * totals["calls"][thread] >= totals["bursts"][thread]
        table = activity.calls if by_calls else activity.bursts
        whole = Window(span.begin, span.end + 1, thread, thread + 1)
        windows = _windows(table, whole, int(totals[table.layout.name][thread]))
        jobs = [(table.within(window), window) for window in windows]
        constants = {"min_time": MIN_SHARE * (span.end - span.begin) / len(windows), "marked": marked}
        trees = map_tasks(_window_loops, jobs, run_end=span.end, min_iterations=settings.min_iterations, **constants)
        graph.append(reduce_tree(_join_trees, trees, marked=marked))
    return compute("loops", graph) if graph else []


def _windows(table: Table, whole: Window, tokens: int) -> list[Window]:
    """Stretches of time that each hold about as many of the thread's tokens, and at most about WINDOW_TOKENS."""
    if (pieces := -(-tokens // WINDOW_TOKENS)) <= 1:
        return [whole]
    edges = Grid.over(whole.begin, whole.end, 1 << 16).edges
    parts = map_tasks(_count_tokens, table.within(whole).split(1 << 22), window=whole, edges=edges)
    counts = compute("sizing", reduce_tree(sum, parts)).cumsum()
    cuts = np.unique([0, *(np.searchsorted(counts, np.arange(1, pieces) * counts[-1] / pieces) + 1), len(counts)])
    return [
        replace(whole, begin=int(begin), end=int(end))
        for begin, end in zip(edges[cuts[:-1]], edges[cuts[1:]], strict=True)
    ]


def _count_tokens(table: Table, *, window: Window, edges: np.ndarray) -> np.ndarray:
    counts = np.zeros(len(edges) - 1, np.int64)
    for rows in table.scan(["begin_ns"], window):
        bins = (rows["begin_ns"][window.holds(rows["begin_ns"])] - edges[0]) // (edges[1] - edges[0])
        counts += np.bincount(bins, minlength=len(counts))
    return counts


def _window_loops(
    job: tuple[Table, Window], *, run_end: int, min_time: float, min_iterations: int, marked: Loop | None
) -> list[Loop]:
    table, window = job
    by_calls = "site" in table.layout.columns
    rows = table.read(["begin_ns", "end_ns", *["site", "kind"] * by_calls], window)
    kept = window.holds(rows["begin_ns"])
    if by_calls:  # the tracer's own pauses fall anywhere, and are no part of the program
        kept &= ~np.array(kind_mask((CallKind.FLUSH, CallKind.UNTRACED)))[rows.pop("kind")]
    order = np.flatnonzero(kept)[np.argsort(rows["begin_ns"][kept], kind="stable")]
    if (np.diff(rows["begin_ns"][order]) == 0).any():  # calls entered together: outermost first, however stored
        order = order[np.lexsort((rows["site"][order], -rows["end_ns"][order], rows["begin_ns"][order]))]
    rows = take(rows, order)
    if length(rows) < min_iterations:
        return []
    begin, end = rows["begin_ns"], rows["end_ns"].clip(max=run_end)
    sequence = Sequence.of_calls(rows["site"], begin, end, window.begin) if by_calls else Sequence.of_bursts(begin, end)
    return loops_of(sequence, min_time, min_iterations, marked)


def _join_trees(trees: list[list[Loop]], *, marked: Loop | None) -> list[Loop]:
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


def _signal_loops(store: Store, activity: Activity, found: list[Loop], settings: StructureSettings) -> list[Loop]:
    """Search the long stretches between the loops already found, each at a resolution that suits its bursts."""
    span = store.span
    edges = [span.begin, *(int(edge) for loop in found for edge in (loop.begin[0], loop.end[-1])), span.end]
    min_time = MIN_SHARE * (span.end - span.begin)
    free = [(begin, end) for begin, end in zip(edges[::2], edges[1::2], strict=True) if end - begin > 5 * min_time]
    bursts_per_ns = activity.thread_totals["bursts"].max() / (span.end - span.begin)
    grids = [
        Grid.over(begin, end, int(np.clip(16 * bursts_per_ns * (end - begin), 1 << 12, 1 << 19)))
        for begin, end in sorted(free, key=lambda stretch: stretch[0] - stretch[1])[:4]
    ]
    if not grids:
        return []
    constants = {"min_time": min_time, "min_iterations": max(settings.min_iterations, _MIN_SIGNAL_CYCLES)}
    signals = signal_graph(store, activity, grids)
    graph = [task(_search_signals, own, grid=grid, **constants) for own, grid in zip(signals, grids, strict=True)]
    return [loop for loops in compute("spectral analysis", graph) for loop in loops]


def _search_signals(signals: dict[str, np.ndarray], *, grid: Grid, min_time: float, min_iterations: int) -> list[Loop]:
    perturbed = signals["perturbed"][0] > 0 if "perturbed" in signals else np.zeros(grid.shape[1], bool)
    searched = [signals[name][0] for name in _SEARCHED_SIGNALS if name in signals]
    loops = [loop for signal in searched for loop in signal_loops(signal, perturbed, grid.edges, min_iterations)]
    return build_tree(loops, loops, min_time, min_iterations)
