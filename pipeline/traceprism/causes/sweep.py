"""The backward sweep as a Dask graph, with one task for each piece of the replay."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from dask.delayed import Delayed

from traceprism.causes import kernels
from traceprism.causes.places import Places, as_segments
from traceprism.model.window import Window
from traceprism.replay.events import time_windows
from traceprism.replay.sweep import WAITS, Piece
from traceprism.runtime.graph import map_tasks, reduce_tree
from traceprism.spans.activity import Activity
from traceprism.store.tables import Table
from traceprism.support.arrays import Columns, factorize, length, take
from traceprism.support.stretches import overlap, time_until

WINDOW_ROWS = 400_000
# What is summed by place and rank. The mean is over the ranks' first threads, and is booked on rank 0.
COST, FOCUS_COST, PATH, FOCUS_PATH, FOCUS_TIME, IDLE_IN_SERIAL, IDLE_IN_PARALLEL, _SUMS = range(8)


class Sums(NamedTuple):
    key: np.ndarray  # place << 32 | rank
    values: np.ndarray  # (_SUMS, keys)


@dataclass(frozen=True)
class _Run:
    activity: Activity
    places: Places
    focus: np.ndarray

    def sums(self, node: np.ndarray, rank: np.ndarray, values: dict[int, np.ndarray]) -> Sums:
        keys = self.places.place[node] << 32 | rank
        codes, first = factorize(keys)
        summed = np.zeros((_SUMS, len(first)))
        for row, column in values.items():
            summed[row] = np.bincount(codes, column, len(first))
        return Sums(keys[first], summed)

    def in_focus(self, begin: np.ndarray, end: np.ndarray) -> np.ndarray:
        return overlap(self.focus, begin, end)


def causes_graph(
    activity: Activity, places: Delayed, focus: Delayed, pieces: Sequence[Piece], replay: Path, end_ns: int
) -> Delayed:
    """The lazy `Sums` of a run that ends at `end_ns`. `replay` is the folder of the pieces' waits."""
    parts = map_tasks(_sweep, pieces, places, focus, activity=activity, replay=replay, end_ns=end_ns, rows=WINDOW_ROWS)
    return reduce_tree(add_sums, parts, fan_in=4)


def add_sums(parts: Sequence[Sums]) -> Sums:
    keys, values = np.concatenate([part.key for part in parts]), np.hstack([part.values for part in parts])
    codes, first = factorize(keys)
    return Sums(keys[first], np.array([np.bincount(codes, row, len(first)) for row in values]))


def _sweep(
    piece: Piece, places: Places, focus: np.ndarray, *, activity: Activity, replay: Path, end_ns: int, rows: int
) -> Sums:
    run, threads = _Run(activity, places, focus), activity.thread_totals
    table, whole = Table(replay, WAITS, tuple(piece.waits)).kept_open(), Window(piece.begin, min(piece.end, end_ns))
    debtors = np.zeros(len(threads["rank"]), kernels.DEBTOR)
    debtors["node"] = debtors["next_node"] = kernels.NONE
    on_path = int(activity.first_threads[threads["end_ns"][activity.first_threads].argmax()])
    groups = [file.groups[at] for spans in (activity.bursts, activity.calls) for file, at in spans.row_groups(whole)]
    total = Sums(np.empty(0, np.int64), np.empty((_SUMS, 0)))
    for window in reversed(time_windows(groups, whole, rows)):
        segments, waits = places.segments(activity, window), _waits_ending_in(table, window, whole)
        debtors["cursor"] = segments["thread"].searchsorted(np.arange(len(debtors), dtype=np.int32), "right") - 1
        charges, path = _no_charges(length(segments) + 2 * len(debtors)), np.empty((length(waits) + 1, 2), np.int64)
        path[0] = on_path, window.end
        ordered = *waits.values(), run.in_focus(waits["begin_ns"], waits["end_ns"])
        last = window.begin == whole.begin
        steps = kernels.trace_back(ordered, as_segments(segments), places.lookup, debtors, charges, path, last)
        on_path, charged = int(path[steps, 0]), slice(charges.rows[0])
        costs = dict(zip((COST, FOCUS_COST), charges.cost[:, charged], strict=True))
        found = [total, run.sums(charges.node[charged], threads["rank"][charges.thread[charged]], costs)]
        found += [_along_path(run, segments, path[steps::-1], window), *_by_thread(run, segments)]
        total = add_sums(found)
    return total


def _waits_ending_in(table: Table, window: Window, whole: Window) -> Columns:
    """The latest first. A piece's waits all count, even one that ends on its edge."""
    begin, end = (
        (window.begin + 1) * (window.begin > whole.begin),
        window.end + 1 if window.end < whole.end else 2**63 - 1,
    )
    waits = table.read(["thread", "begin_ns", "end_ns", "cause"], Window(begin, end))
    rows = np.flatnonzero(Window(begin, end).holds(waits["end_ns"]))[::-1]
    return take(waits, rows[np.argsort(-waits["end_ns"][rows], kind="stable")])


def _no_charges(rows: int) -> kernels.Charges:
    return kernels.Charges(
        np.zeros(1, np.int64), np.empty(rows, np.int64), np.empty(rows, np.int64), np.empty((2, rows))
    )


def _along_path(run: _Run, segments: Columns, path: np.ndarray, window: Window) -> Sums:
    """`path` has a row of thread and end for each of its consecutive legs. Time in no segment has no known place."""
    ends = path[:, 1].clip(window.begin, window.end)
    begins, rank = np.r_[window.begin, ends[:-1]], run.activity.thread_totals["rank"][path[:, 0]]
    segment, leg = kernels.pair_with_legs(as_segments(segments), path[:, 0].copy(), begins, ends)
    begin, end = (
        np.maximum(segments["begin_ns"][segment], begins[leg]),
        np.minimum(segments["end_ns"][segment], ends[leg]),
    )
    times = {PATH: (end - begin, ends - begins), FOCUS_PATH: (run.in_focus(begin, end), run.in_focus(begins, ends))}
    values = {row: np.r_[part, whole - np.bincount(leg, part, len(ends))] for row, (part, whole) in times.items()}
    nodes = np.r_[segments["node"][segment], np.full(len(ends), run.places.lookup.unknown_node)]
    return run.sums(nodes, np.r_[rank[leg], rank], values)


def _by_thread(run: _Run, segments: Columns) -> list[Sums]:
    """The time of the ranks' first threads; and the time that a rank's threads idle, put on those that compute."""
    activity, rank = run.activity, run.activity.thread_totals["rank"]
    begin, end = time_until(run.focus, segments["begin_ns"]), time_until(run.focus, segments["end_ns"])
    is_first = np.bincount(activity.first_threads, minlength=len(rank))
    time = np.bincount(segments["node"], (end - begin) * is_first[segments["thread"]])
    nodes = np.flatnonzero(time)
    found = [run.sums(nodes, 0 * nodes, {FOCUS_TIME: time[nodes]})]
    if len(activity.active_threads) > len(activity.first_threads):
        work = np.flatnonzero(
            segments["useful"] & (activity.thread_totals["has_state"][segments["thread"]] > 0) & (end > begin)
        )
        owner, team = rank[segments["thread"][work]], np.bincount(rank[activity.active_threads])
        idle, node = _idle_time(owner, begin[work], end[work], team), segments["node"][work]
        parallel = run.places.parallel[node] | (is_first[segments["thread"][work]] == 0)
        found.append(run.sums(node, owner, {IDLE_IN_SERIAL: idle * ~parallel, IDLE_IN_PARALLEL: idle * parallel}))
    return found


def _idle_time(rank: np.ndarray, begin: np.ndarray, end: np.ndarray, team: np.ndarray) -> np.ndarray:
    """For each interval of work, its share of the time that the other threads of its rank do not work meanwhile."""
    owner, time = np.tile(rank, 2), np.r_[begin, end]
    order = np.lexsort((time, owner))
    working = np.repeat([1, -1], len(rank))[order].cumsum()[:-1]
    idle = np.diff(time[order]) * np.where(working > 0, team[owner[order][:-1]] / working.clip(min=1) - 1, 0)
    until = np.empty(len(time))
    until[order] = np.r_[0, idle.cumsum()][: len(time)]
    return until[len(rank) :] - until[: len(rank)]
