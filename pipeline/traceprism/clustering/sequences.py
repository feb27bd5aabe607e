"""The threads' sequences of labels, within a fixed budget however wide or long the trace is."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from traceprism.clustering.fitted import Fitted, shared
from traceprism.clustering.sampling import Sample, draws, weighted_quantile
from traceprism.clustering.spmd import Stretch
from traceprism.model.window import EVERYTHING, Window
from traceprism.runtime.graph import compute, map_tasks, reduce_tree
from traceprism.spans.activity import Activity
from traceprism.store.tables import Table
from traceprism.support.arrays import Columns, concat, length, take

MAX_THREADS = 128
_BURSTS = 1 << 14  # aligned in all, about
_LENGTH = 256  # of one sequence, about
_MAX_LENGTH = 3 * _LENGTH
_MAX_STRETCHES = 8


def read_stretches(activity: Activity, fitted: Fitted, kept: Sample) -> list[Stretch]:
    """Stretches spread over the run, the first at its start and the last at its end. `kept` samples the clustered
    bursts."""
    threads = np.flatnonzero(activity.thread_totals["bursts"]).astype(np.int32)
    windows = _windows(kept, len(threads))
    threads = np.sort(threads[np.argsort(draws(threads, np.zeros(len(threads), np.int64)))[:MAX_THREADS]])
    context = shared((fitted, threads))
    graph = [
        reduce_tree(_merge, map_tasks(_read, activity.bursts.within(window).split(), context, window=window))
        for window in windows
    ]
    found = compute("aligning ranks", graph)
    threads = np.unique(np.concatenate([bursts["thread"] for bursts in found]))  # those with a clustered burst
    return [_stretch(bursts, threads, window) for bursts, window in zip(found, windows, strict=True)]


def _windows(kept: Sample, threads: int) -> list[Window]:
    aligned = min(threads, MAX_THREADS)
    share = min(_LENGTH, _BURSTS / aligned) * threads / kept.counts.sum()  # of all bursts, in one window
    if share >= 0.6:
        return [EVERYTHING]
    count = min(max(_BURSTS // (_LENGTH * aligned), 2), _MAX_STRETCHES, round(1 / share))
    share = min(max(share, 4 / length(kept.bursts)), 1 / count)  # the sample cannot place a narrower window
    starts = np.linspace(0, 1 - share, count)
    edges = weighted_quantile(kept.bursts["begin_ns"], kept.counts, np.column_stack([starts, starts + share]))
    windows = [Window(begin, end) for begin, end in edges.tolist()]
    return [replace(windows[0], begin=0), *windows[1:-1], replace(windows[-1], end=EVERYTHING.end)]


def _read(block: Table, context: tuple[Fitted, np.ndarray], *, window: Window) -> Columns:
    fitted, threads = context
    found = block.layout.empty(["thread", "begin_ns"]) | {"label": np.empty(0, np.int64)}
    for bursts in block.scan(["thread", *fitted.space.columns], window):
        bursts = take(bursts, (bursts["begin_ns"] >= window.begin) & np.isin(bursts["thread"], threads))
        _, rows, points = fitted.space.screen(bursts)
        found = _merge([found, take(bursts, rows) | {"label": fitted.label(points)}])
    return found


def _merge(parts: Sequence[Columns]) -> Columns:
    """Each thread's earliest bursts, in order: one more than a sequence takes, to show where it was cut."""
    bursts = concat(parts)
    order = np.lexsort((bursts["begin_ns"], bursts["thread"]))
    return take(bursts, order[_places(bursts["thread"][order]) <= _MAX_LENGTH])


def _places(thread: np.ndarray) -> np.ndarray:
    return np.arange(len(thread)) - np.searchsorted(thread, thread)


def _stretch(bursts: Columns, threads: np.ndarray, window: Window) -> Stretch:
    end = bursts["begin_ns"][_places(bursts["thread"]) == _MAX_LENGTH].min(initial=window.end)
    bursts = take(bursts, bursts["begin_ns"] < end)
    sequences = np.split(bursts["label"], np.searchsorted(bursts["thread"], threads[1:]))
    return Stretch(sequences, window.begin > 0, bool(end < EVERYTHING.end))
