"""The causes stage: root causes, the critical path and idle threads, by function and rank."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path

import numpy as np

from traceprism.causes import sweep
from traceprism.causes.places import Place, Places, find_places
from traceprism.model.results.causes import Causes, CriticalPath, IdleCause, PathFunction, RankCost, RootCause
from traceprism.model.window import Window
from traceprism.replay.events import time_windows
from traceprism.replay.sweep import Piece
from traceprism.runtime.graph import MAX_TASKS, compute, task
from traceprism.spans.activity import Activity

LISTED_FUNCTIONS, LISTED_RANKS = 32, 32
_OTHERS = "other functions"

type _Rows = tuple[np.ndarray, np.ndarray]  # ranks, and their sums


def find_causes(
    activity: Activity, run: Window, focus: np.ndarray, pieces: Sequence[Piece] | None, replay: Path
) -> Causes:
    """`pieces` are those of the replay in the folder `replay`, or None if the run has no known waits."""
    is_threaded = len(activity.active_threads) > len(activity.first_threads)
    if pieces is None and not is_threaded:
        return {"root_causes": None, "critical_path": None, "idle_threads": None}
    rows = max(4 * sweep.WINDOW_ROWS, activity.bursts.rows // MAX_TASKS)
    swept = pieces or [Piece(window.begin, window.end, []) for window in time_windows(activity.bursts.parts, run, rows)]
    places = task(find_places, activity=activity, run=run, focus=focus)
    sums = sweep.causes_graph(activity, places, task(np.copy, a=focus), swept, replay, run.end)
    causes: Causes = compute("causes", task(_describe, sums, places, ranks=len(activity.first_threads)))
    if pieces is None:
        causes["root_causes"] = causes["critical_path"] = None
    if not is_threaded:
        causes["idle_threads"] = None
    return causes


def _describe(sums: sweep.Sums, places: Places, *, ranks: int) -> Causes:
    by_place = _grouped(sums, places.named, lambda place: (place.function, place.call))
    idle: list[IdleCause] = [
        {"function": function, "parallel": row == sweep.IDLE_IN_PARALLEL, "idle_ns": round(values[row].sum())}
        for function, (_, values) in _grouped(sums, places.named, lambda place: place.function).items()
        for row in (sweep.IDLE_IN_SERIAL, sweep.IDLE_IN_PARALLEL)
    ]
    idle = sorted((cause for cause in idle if cause["idle_ns"]), key=lambda cause: -cause["idle_ns"])
    return {
        "root_causes": [_root_cause(*row) for row in _largest(by_place, sweep.FOCUS_COST, sweep.COST)],
        "critical_path": _critical_path(by_place, ranks),
        "idle_threads": idle[:LISTED_FUNCTIONS],
    }


def _grouped[K: Hashable](sums: sweep.Sums, named: list[Place], key: Callable[[Place], K]) -> dict[K, _Rows]:
    numbers: dict[K, int] = defaultdict(lambda: len(numbers))
    group = np.array([numbers[key(place)] for place in named])[sums.key >> 32]
    merged = sweep.add_sums([sweep.Sums(group << 32 | sums.key & 0xFFFFFFFF, sums.values)])
    order = merged.key.argsort()
    bounds = merged.key[order].searchsorted(np.arange(len(numbers) + 1) << 32)
    rows = (order[bounds[number] : bounds[number + 1]] for number in numbers.values())
    return {name: (merged.key[at] & 0xFFFFFFFF, merged.values[:, at]) for name, at in zip(numbers, rows, strict=True)}


def _largest(
    by_place: dict[tuple[str | None, str | None], _Rows], first: int, second: int
) -> list[tuple[str | None, str | None, _Rows]]:
    """By their sums in the rows `first` and then `second`. Those past the limit are added up, so that totals hold."""
    totals = {
        place: (round(values[first].sum()), round(values[second].sum())) for place, (_, values) in by_place.items()
    }
    ordered = sorted((place for place in by_place if any(totals[place])), key=totals.__getitem__, reverse=True)
    overall = sorted(ordered, key=lambda place: -totals[place][1])[: LISTED_FUNCTIONS // 4]
    listed = {*ordered[: LISTED_FUNCTIONS - len(overall)], *overall}
    rows = [(*place, by_place[place]) for place in ordered if place in listed]
    if rest := [sweep.Sums(*by_place[place]) for place in ordered if place not in listed]:
        rows.append((None, _OTHERS, sweep.add_sums(rest)))
    return rows


def _top_ranks(rows: _Rows, first: int, second: int) -> list[RankCost]:
    ranks, values = rows[0], np.rint(rows[1])
    order = np.lexsort((ranks, -values[second], -values[first]))[:LISTED_RANKS]
    found = zip(ranks[order].tolist(), values[second, order].tolist(), values[first, order].tolist(), strict=True)
    return [{"rank": rank, "time_ns": int(time), "focus_ns": int(in_focus)} for rank, time, in_focus in found if time]


def _root_cause(function: str | None, call: str | None, rows: _Rows) -> RootCause:
    return {
        "function": function,
        "call": call,
        "cost_ns": round(rows[1][sweep.COST].sum()),
        "focus_cost_ns": round(rows[1][sweep.FOCUS_COST].sum()),
        "ranks": _top_ranks(rows, sweep.FOCUS_COST, sweep.COST),
    }


def _critical_path(by_place: dict[tuple[str | None, str | None], _Rows], ranks: int) -> CriticalPath:
    functions: list[PathFunction] = []
    for function, call, rows in _largest(by_place, sweep.FOCUS_PATH, sweep.PATH):
        time, in_focus, of_all = (rows[1][row].sum() for row in (sweep.PATH, sweep.FOCUS_PATH, sweep.FOCUS_TIME))
        functions.append(
            {
                "function": function,
                "call": call,
                "time_ns": round(time),
                "focus_ns": round(in_focus),
                "excess_ns": None if call else max(round(in_focus - of_all / ranks), 0),
                "ranks": None if call else _top_ranks(rows, sweep.FOCUS_PATH, sweep.PATH),
            }
        )
    return {"length_ns": sum(function["time_ns"] for function in functions), "functions": functions}
