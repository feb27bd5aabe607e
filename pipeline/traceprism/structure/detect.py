"""The loops of a run: those of a few threads' sequences, then those that only the signals show."""

from dataclasses import dataclass, replace

import numpy as np
from dask.delayed import Delayed

from traceprism.model.operations import PERTURBING_KINDS, kind_mask
from traceprism.model.window import Window
from traceprism.runtime.graph import MAX_TASKS, compute, map_tasks, reduce_tree, task
from traceprism.settings.model import StructureSettings
from traceprism.signals.binning import Grid, signal_graph
from traceprism.spans.activity import Activity
from traceprism.store.store import Store
from traceprism.store.tables import Table
from traceprism.structure.joining import join_trees
from traceprism.structure.loops import Loop
from traceprism.structure.marked import marked_loop
from traceprism.structure.sequence import ProgramClock, Sequence
from traceprism.structure.spectral import signal_loops
from traceprism.structure.thread_loops import loops_of
from traceprism.structure.tree import build_tree
from traceprism.support.arrays import Columns, concat, length, take

MIN_SHARE = 0.003  # of the run time: shorter loops are not reported
WINDOW_TOKENS = 1 << 20  # of one thread in one task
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
        constants = {"min_time": MIN_SHARE * (span.end - span.begin) / len(windows), "marked": marked}
        constants |= {"run_end": span.end, "min_iterations": settings.min_iterations}
        trees = [task(_window_loops, _thread_rows(table, window), window=window, **constants) for window in windows]
        graph.append(reduce_tree(join_trees, trees, marked=marked))
    return compute("loops", graph) if graph else []


def _thread_rows(table: Table, window: Window) -> Delayed:
    """Read in parallel: one thread's rows are few, but in a wide run they lie in every file."""
    names = ["begin_ns", "end_ns", *["site", "kind"] * ("site" in table.layout.columns)]
    blocks = table.within(window).split(max(1 << 22, table.rows // MAX_TASKS))
    return reduce_tree(concat, map_tasks(Table.read, blocks, names=names, window=window), fan_in=32)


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
    rows: Columns, *, window: Window, run_end: int, min_time: float, min_iterations: int, marked: Loop | None
) -> list[Loop]:
    by_calls = "site" in rows
    order = np.argsort(rows["begin_ns"], kind="stable")
    if (np.diff(rows["begin_ns"][order]) == 0).any():  # calls entered together: outermost first, however stored
        order = np.lexsort((rows["site"], -rows["end_ns"], rows["begin_ns"]))
    rows = take(rows, order[window.holds(rows["begin_ns"][order])])
    rows["end_ns"] = np.maximum(rows["end_ns"].clip(max=run_end), rows["begin_ns"])

    # Flushes and output fall in some iterations only. They are left out, unless they are all that the thread calls.
    paused = np.array(kind_mask(PERTURBING_KINDS))[rows.pop("kind")] if by_calls else np.zeros(length(rows), bool)
    paused &= 2 * np.count_nonzero(paused) < len(paused)
    clock, rows = ProgramClock.without(rows["begin_ns"][paused], rows["end_ns"][paused]), take(rows, ~paused)
    if length(rows) < min_iterations:
        return []
    begin, end = clock.from_trace(rows["begin_ns"]), clock.from_trace(rows["end_ns"])
    sequence = Sequence.of_calls(rows["site"], begin, end, window.begin) if by_calls else Sequence.of_bursts(begin, end)
    loops = loops_of(sequence, min_time, min_iterations, marked and marked.retimed(clock.from_trace))
    loops = [loop.retimed(clock.to_trace) for loop in loops]
    return [replace(marked, children=loops[0].children)] if marked else loops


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
