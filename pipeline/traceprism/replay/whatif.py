"""What-if: the replay with some functions' times changed, or on another network."""

import difflib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from traceprism.calltree.names import Names
from traceprism.calltree.segments import read_segments
from traceprism.model.window import Window
from traceprism.replay.events import WINDOW_ROWS, time_windows
from traceprism.replay.plan import Edges
from traceprism.replay.state import FOCUS, Network
from traceprism.replay.sweep import Replay
from traceprism.runtime.graph import compute, map_tasks, reduce_tree
from traceprism.spans.activity import Activity
from traceprism.store.store import Store
from traceprism.support.arrays import Columns, take
from traceprism.support.errors import InputError
from traceprism.support.stretches import overlap, stretch


@dataclass(frozen=True)
class _Changes:
    """Changes to the computation of each rank's first thread, which is the one that the replay's clocks follow."""

    activity: Activity
    focus: np.ndarray
    contexts: np.ndarray  # sorted
    function: np.ndarray  # by context, its number among the changed functions
    factor: np.ndarray  # by function, how many times as fast it becomes
    even_ns: np.ndarray | None = None  # by function and thread, the time of each piece once balanced; or NaN

    def pieces(self, window: Window) -> Columns:
        """Those of the changed functions in the focus. `is_new` marks each one that does not go on from before."""
        rows = read_segments(self.activity, replace(window, begin=window.begin - 1))
        at = self.contexts.searchsorted(rows["context"]).clip(max=len(self.contexts) - 1)
        rows |= {"function": self.function[at], "is_new": rows["begin_ns"] >= window.begin}
        rows["begin_ns"] = rows["begin_ns"].clip(min=window.begin)
        rows["time_ns"] = overlap(self.focus, rows["begin_ns"], rows["end_ns"])
        wanted = (self.contexts[at] == rows["context"]) & rows["useful"] & (rows["time_ns"] > 0)
        return take(rows, wanted & np.isin(rows["thread"], self.activity.first_threads))

    def __call__(self, window: Window) -> Columns:
        rows = self.pieces(window)
        time = rows["time_ns"].astype(float)
        if self.even_ns is not None:
            even = self.even_ns[rows["function"], rows["thread"]]
            time = np.where(np.isnan(even), time, even * rows["is_new"])
        change = np.rint(time / self.factor[rows["function"]]).astype(np.int64) - rows["time_ns"]
        # Within the focus, whose clocks restart at its edges.
        when = np.maximum(rows["begin_ns"], self.focus[self.focus[:, 1].searchsorted(rows["begin_ns"], "right"), 0])
        return {"thread": rows["thread"], "time_ns": when, "change_ns": change}


def replay_times(
    store: Store,
    activity: Activity,
    clusters: Path,
    focus: np.ndarray,
    network: Network,
    balance: Sequence[str],
    speed_up: Mapping[str, float],
) -> int:
    """The time of the `focus` on `network`, with some functions balanced over the ranks and some made faster."""
    changes = _plan_changes(store, activity, focus, balance, speed_up) if balance or speed_up else None
    edges = Edges.of([stretch(store.span.begin, store.span.end), focus], FOCUS + 1)
    replayed = compute("replay", Replay(store, activity, clusters, network, changes=changes).graph(edges))
    return int(replayed.ideal_times(edges)[FOCUS].sum())


def _plan_changes(
    store: Store, activity: Activity, focus: np.ndarray, balance: Sequence[str], speed_up: Mapping[str, float]
) -> _Changes:
    """A function's time includes that of the functions it calls, unless one of those is changed itself."""
    names, chosen = Names(activity), list(dict.fromkeys([*balance, *speed_up]))
    owner: dict[int, int] = {}
    for context in activity.contexts.values():  # parents first
        if (function := names.function(context.context)) in chosen:
            owner[context.context] = chosen.index(function)
        elif context.parent in owner:
            owner[context.context] = owner[context.parent]
    if missing := [name for at, name in enumerate(chosen) if at not in owner.values()]:
        known = sorted(set(filter(None, map(names.function, activity.contexts))))
        nearest = difflib.get_close_matches(missing[0], known, 3, 0)
        advice = f"the nearest are {', '.join(nearest)}" if nearest else "it names none"
        raise InputError(f"the trace has no function {missing[0]!r}; {advice}")
    contexts, function = np.array(sorted(owner.items())).T
    changes = _Changes(activity, focus, contexts, function, np.array([speed_up.get(name, 1.0) for name in chosen]))
    if not balance:
        return changes
    windows = time_windows(
        activity.bursts.parts + activity.calls.parts, Window(int(focus[0, 0]), int(focus[-1, 1])), WINDOW_ROWS
    )
    time, pieces = compute("balance", reduce_tree(sum, map_tasks(_sum_pieces, windows, changes=changes)))
    even = time.sum(axis=1, keepdims=True) / len(activity.first_threads) / pieces.clip(min=1)
    return replace(changes, even_ns=np.where(np.isin(chosen, balance)[:, None], even, np.nan))


def _sum_pieces(window: Window, *, changes: _Changes) -> np.ndarray:
    """By function and thread, the time and the number of pieces."""
    rows, shape = changes.pieces(window), (len(changes.factor), len(changes.activity.thread_totals["rank"]))
    cell = rows["function"] * shape[1] + rows["thread"]
    return np.array(
        [np.bincount(cell, rows[name], shape[0] * shape[1]).reshape(shape) for name in ("time_ns", "is_new")]
    )
