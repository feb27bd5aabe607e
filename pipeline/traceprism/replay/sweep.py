"""The replay as a Dask graph: one task from each anchor to a later one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from dask.delayed import Delayed

from traceprism.clustering.labels import label_table
from traceprism.model.window import Window
from traceprism.replay import kernels
from traceprism.replay.events import WINDOW_ROWS, Records
from traceprism.replay.plan import Edges, Plan, make_plan
from traceprism.replay.semantics import call_flags
from traceprism.runtime.graph import MAX_TASKS, map_tasks, reduce_tree, task, worker_threads
from traceprism.spans.activity import Activity
from traceprism.store.store import MESSAGES, Store

_TASK_WINDOWS = 4  # at least: a task also reads into its neighbour's first


@dataclass(frozen=True)
class Replayed:
    first_edge: int
    totals: kernels.Totals  # `ideal` starts at `first_edge`; the waits are float64, as their sums can pass 2^63
    site_slots: np.ndarray


def replay_graph(
    store: Store, activity: Activity, clusters: Path, edges: Edges, *, labels: int, eager_limit: int
) -> Delayed:
    """The lazy `Replayed` of the whole run. Waits are put down to the clusters below `labels`."""
    records = _records(store, activity, clusters)
    rows = sum(table.rows for table in vars(records).values())
    synchronising = sum(site.calls for site in activity.index.sites if call_flags(site) & kernels.SYNCHRONISES)
    tasks = min(4 * worker_threads(), MAX_TASKS, max(1, synchronising // (4 * store.manifest.ranks)))
    whole = Window(store.span.begin, store.span.end + 1)
    stretches = records.windows(whole, max(_TASK_WINDOWS * WINDOW_ROWS, -(-3 * rows // (2 * tasks))))
    run = {"store": store, "activity": activity}
    plan = task(make_plan, edges=replace(edges, starts=[]), labels=labels, eager_limit=eager_limit, **run)
    times = np.array([*(stretch.begin for stretch in stretches), whole.end])
    return reduce_tree(
        _add, map_tasks(_replay, range(len(stretches)), plan, times=times, rows=WINDOW_ROWS, clusters=clusters, **run)
    )


def _records(store: Store, activity: Activity, clusters: Path) -> Records:
    return Records(activity.calls, store.table(MESSAGES), label_table(clusters))


def _replay(
    number: int, plan: Plan, *, times: np.ndarray, rows: int, store: Store, activity: Activity, clusters: Path
) -> Replayed:
    """From the first anchor whose collective is entered in this task's stretch, to the next task's such anchor."""
    begin, end = times[number : number + 2].tolist()
    stretches = [Window(*own) for own in zip(times[number:-1].tolist(), times[number + 1 :].tolist(), strict=True)]
    state, totals, live = _initial_state(plan, begin), _no_totals(plan), number == 0
    sweep = state.sweep[0]

    def restart(time: int) -> None:
        for lane in range(plan.lanes):
            kernels.restart_lane(state, plan.tables, totals, lane, time)

    restart(begin)
    totals = _no_totals(plan)
    records = Records(*(table.kept_open() for table in vars(_records(store, activity, clusters)).values()))
    for batch in records.batches(plan, stretches, rows):
        at = 0
        while (at := -kernels.sweep_events(*batch[:2], state, plan.tables, totals, at, end if live else begin)) > 0:
            restart(int(sweep["time"]))
            if sweep["streak_begin"] >= end:
                return _result(plan, totals if live else _no_totals(plan))
            totals, live = _no_totals(plan), True
        if not live and batch.end >= end and not (sweep["streak"] and sweep["streak_begin"] < end):
            break  # no anchor here: an earlier task carries on through this stretch
    return _result(plan, totals if live else _no_totals(plan))


def _initial_state(plan: Plan, time: int) -> kernels.State:
    ranks, threads = np.zeros(len(plan.finish_time), kernels.RANK), np.zeros(len(plan.rank), kernels.THREAD)
    groups, lanes = np.zeros(len(plan.group_keys), kernels.GROUP), np.zeros(plan.lanes, kernels.LANE)
    sweep = np.zeros(1, kernels.SWEEP)
    sweep["ranks"], sweep["eager_limit"] = plan.active_ranks, plan.eager_limit
    ranks["since"], ranks["excused"], threads["rank"], groups["head"] = time, -1, plan.rank, -1
    earlier = plan.edge_time.searchsorted(time)
    lanes["edge"][plan.tables.edge_lane[:earlier]] = np.arange(earlier)  # the last one stays
    offset, posted, marked, gathered = (np.zeros((len(own), len(lanes)), np.int64) for own in (*[ranks] * 3, groups))
    latest = np.zeros(len(lanes), np.int64)
    return kernels.State(sweep, ranks, threads, groups, lanes, offset, posted, marked, gathered, latest)


def _no_totals(plan: Plan) -> kernels.Totals:
    ranks, tables = len(plan.finish_time), plan.tables
    ideal, outside = np.zeros(len(plan.edge_time), np.int64), np.zeros((tables.edge_owner.max() + 1, ranks), np.int64)
    return kernels.Totals(ideal, outside, np.zeros((len(tables.site_slots), 3)), np.zeros(ranks), np.zeros(plan.labels))


def _result(plan: Plan, totals: kernels.Totals) -> Replayed:
    booked = np.flatnonzero(totals.ideal)
    first, end = (int(booked[0]), int(booked[-1]) + 1) if len(booked) else (0, 0)
    return Replayed(first, totals._replace(ideal=totals.ideal[first:end].copy()), plan.tables.site_slots)


def _add(parts: Sequence[Replayed]) -> Replayed:
    first = min(part.first_edge for part in parts)
    ideal = np.zeros(max(part.first_edge + len(part.totals.ideal) for part in parts) - first, np.int64)
    for part in parts:
        ideal[part.first_edge - first :][: len(part.totals.ideal)] += part.totals.ideal
    others = (sum(own[1:], own[0]) for own in zip(*(part.totals[1:] for part in parts), strict=True))
    return Replayed(first, kernels.Totals(ideal, *others), parts[0].site_slots)
