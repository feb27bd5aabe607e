"""The replay as a Dask graph: one task from each anchor to a later one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
from dask.delayed import Delayed

from traceprism.clustering.labels import NOISE, label_names, label_table
from traceprism.model.window import Window
from traceprism.replay import kernels
from traceprism.replay import state as s
from traceprism.replay.clocks import restart_lane
from traceprism.replay.events import WINDOW_ROWS, Changes, RunTables
from traceprism.replay.plan import Edges, ReplayPlan, make_plan
from traceprism.runtime.graph import MAX_TASKS, map_tasks, reduce_tree, task, worker_threads
from traceprism.spans.activity import GROUP_ROWS, Activity
from traceprism.store.store import LINKS, MESSAGES, Store
from traceprism.store.tables import Layout, Part, TableWriter

# A row for each call that waited: for what the thread `cause` did at `end_ns`. `pattern` is as in `state.py`.
WAITS = Layout(
    "waits",
    {"thread": "i4", "begin_ns": "i8", "end_ns": "i8", "site": "i8", "pattern": "i4", "cause": "i4"},
    ("begin_ns", "end_ns"),
    repetitive=("site", "pattern"),
)
_TASK_WINDOWS = 4  # at least: a task also reads into its neighbour's first
_RING_CELLS, _MAX_RING = 1 << 21, 64  # clocks in all rings of one kind; and entries in one ring


class Piece(NamedTuple):
    """What one task replayed. The ranks wait for nothing outside it."""

    begin: int
    end: int
    waits: list[Part]


@dataclass(frozen=True)
class Replayed:
    first_edge: int
    totals: s.Totals  # `ideal` starts at `first_edge`
    site_slots: np.ndarray
    pieces: list[Piece]

    def ideal_times(self, edges: Edges) -> list[np.ndarray]:
        """For each series of stretches, the time of each in the replay."""
        after_edge = np.zeros(len(edges.time), np.int64)
        after_edge[self.first_edge :][: len(self.totals.ideal)] = self.totals.ideal
        return [after_edge[starts] for starts in edges.starts]


@dataclass(frozen=True)
class Replay:
    """A run, and how to replay it."""

    store: Store
    activity: Activity
    clusters: Path
    network: s.Network
    folder: Path | None = None  # for the table of waits
    changes: Changes | None = None

    @property
    def tables(self) -> RunTables:
        messages, links = self.store.table(MESSAGES), self.store.table(LINKS)
        return RunTables(self.activity.calls, messages, label_table(self.clusters), links)

    def graph(self, edges: Edges) -> Delayed:
        """The lazy `Replayed` of the whole run."""
        tables, store, sites = self.tables, self.store, self.activity.index.sites
        synchronising = sum(
            site.calls for site in sites if s.behaviour(site.kind, site.operation) & s.Does.SYNCHRONISES
        )
        tasks = min(4 * worker_threads(), MAX_TASKS, max(1, synchronising // (4 * store.manifest.ranks)))
        whole, rows = Window(store.span.begin, store.span.end + 1), sum(table.rows for table in tables.all)
        stretches = tables.windows(whole, max(_TASK_WINDOWS * WINDOW_ROWS, -(-3 * rows // (2 * tasks))))
        labels, edges = max(label_names(self.clusters)) - NOISE + 1, replace(edges, starts=[])
        plan = task(make_plan, store=store, activity=self.activity, edges=edges, labels=labels, network=self.network)
        times = np.array([*(stretch.begin for stretch in stretches), whole.end])
        return reduce_tree(
            _add, map_tasks(_replay, range(len(stretches)), plan, times=times, rows=WINDOW_ROWS, run=self)
        )


class _Sweep:
    """One task's sweep. It is *live*, and its totals count, from its first anchor on."""

    def __init__(self, plan: ReplayPlan, begin: int, writer: TableWriter | None, *, live: bool) -> None:
        self.plan, self.state, self._writer = plan, _initial_state(plan, begin), writer
        self.totals = _no_totals(plan)
        self.live_from: int | None = None
        self.restart(begin, live=live)

    def restart(self, time: int, *, live: bool) -> None:
        """Book all lanes up to `time`, and drop what a sweep that was not live has added up."""
        for lane in range(self.plan.lanes):
            restart_lane(self.state, self.plan.tables, self.totals, lane, time)
        if self.live_from is None:
            self.totals, self.live_from = _no_totals(self.plan), time if live else None

    def take(self, events: tuple, rows: kernels.Rows, begin: int, end: int) -> bool:
        """Sweep a batch. True at the first anchor whose collective is entered at `end` or later, where it stops."""
        at, sweep, tables = 0, self.state.sweep[0], self.plan.tables
        waits = np.empty((len(WAITS.columns), len(rows.calls[0]) + len(self.state.threads)), np.int64)
        while True:
            stop = begin if self.live_from is None else end
            at, first = kernels.sweep_events(events, rows, self.state, tables, self.totals, waits, at, stop)
            self._write(waits[:, : sweep["waits"]])
            sweep["waits"] = 0
            if first < 0:
                return False
            self.restart(int(sweep["time"]), live=sweep["streak_begin"] < end)
            if sweep["streak_begin"] >= end:
                return True
            kernels.pass_anchor(self.state, tables, self.totals, first)

    def _write(self, waits: np.ndarray) -> None:
        if self._writer and self.live_from is not None:
            rows = dict(zip(WAITS.columns, waits, strict=True))
            self._writer.write(rows | {"site": self.plan.tables.site_slots[rows["site"]]}, group_rows=GROUP_ROWS)


def _replay(number: int, plan: ReplayPlan, *, times: np.ndarray, rows: int, run: Replay) -> Replayed:
    """From the first anchor whose collective is entered in this task's stretch, to the next task's such anchor."""
    begin, end = times[number : number + 2].tolist()
    stretches = [Window(*bounds) for bounds in pairwise(times[number:].tolist())]
    writer = TableWriter(run.folder, WAITS, f"{number:06}") if run.folder else None
    sweep, until = _Sweep(plan, begin, writer, live=number == 0), int(times[-1])
    record = sweep.state.sweep[0]
    for batch in run.tables.kept_open().batches(plan, stretches, rows, run.changes):
        if sweep.take(batch.events, batch.rows, begin, end):
            until = int(record["time"])
            break
        if sweep.live_from is None and batch.end >= end and not (record["streak"] and record["streak_begin"] < end):
            break  # no anchor here: an earlier task carries on through this stretch
    files = writer.close() if writer else []
    if sweep.live_from is None:
        return _result(plan, _no_totals(plan), [])
    return _result(plan, sweep.totals, [Piece(sweep.live_from, until, files)])


def _ring(holders: int, lanes: int) -> int:
    """Its length: a power of two, which is smaller in a wide run."""
    return min(max(1 << (_RING_CELLS // (max(holders, 1) * lanes)).bit_length() >> 1, 2), _MAX_RING)


def _initial_state(plan: ReplayPlan, time: int) -> s.State:
    def clocks(*shape: int) -> np.ndarray:
        return np.zeros((*shape, plan.lanes), np.int64)

    ranks, threads = np.zeros(len(plan.finish_time), s.RANK), np.zeros(len(plan.rank), s.THREAD)
    groups, lanes, sweep = np.zeros(len(plan.group_keys), s.GROUP), np.zeros(plan.lanes, s.LANE), np.zeros(1, s.SWEEP)
    ranks["since"], ranks["excused"], threads["rank"] = time, -1, plan.rank
    threads["awaited_until"] = threads["looked_outside"] = s.NEVER
    groups["head"], groups["known"] = -1, plan.group_keys & 0xFFFFFFFF != 0
    earlier = plan.edge_time.searchsorted(time)
    lanes["edge"][plan.tables.edge_lane[:earlier]] = np.arange(earlier)  # the last one stays
    sweep["ranks"] = plan.active_ranks
    sweep["in_focus"] = plan.tables.edge_owner[lanes["edge"][plan.tables.focus_lane]] == s.FOCUS
    sweep["focus_edge"] = plan.edge_time[lanes["edge"][plan.tables.focus_lane]]
    members = len(plan.tables.members) * plan.has_calls(s.Does.JOINS)
    posts, entries = _ring(len(ranks), plan.lanes), _ring(members, plan.lanes)
    return s.State(
        *(sweep, ranks, threads, groups, lanes),
        offset=clocks(len(ranks)),
        marked=clocks(len(ranks)),
        post_times=np.zeros((len(ranks), posts), np.int64),
        post_clocks=clocks(len(ranks), posts),
        awaited=clocks(len(threads)) + s.NEVER,
        overlaps=np.zeros((len(groups), 2), s.ENTRY),
        overlap_clocks=clocks(len(groups), 2),
        members=np.zeros(members, s.MEMBER),
        instances=np.zeros((len(groups), entries), s.INSTANCE),
        entries=np.zeros((members, entries), s.ENTRY),
        entry_clocks=clocks(members, entries),
        started=np.zeros((len(threads) * bool(members), s.MAX_STARTED), s.STARTED),
        latest=clocks(),
    )


def _no_totals(plan: ReplayPlan) -> s.Totals:
    ranks, slots = len(plan.finish_time), len(plan.tables.site_slots)
    return s.Totals(
        ideal=np.zeros(len(plan.edge_time), np.int64),
        outside=np.zeros((plan.tables.edge_owner.max() + 1, ranks), np.int64),
        site_waits=np.zeros((2, slots, 3)),
        sites=np.zeros((2, slots, 4)),
        busy_times=np.zeros((slots, s.TIME_BINS), np.int64),
        rank_caused=np.zeros(ranks),
        label_caused=np.zeros(plan.labels),
    )


def _result(plan: ReplayPlan, totals: s.Totals, pieces: list[Piece]) -> Replayed:
    booked = np.flatnonzero(totals.ideal)
    first, end = (int(booked[0]), int(booked[-1]) + 1) if len(booked) else (0, 0)
    return Replayed(first, totals._replace(ideal=totals.ideal[first:end].copy()), plan.tables.site_slots, pieces)


def _add(parts: Sequence[Replayed]) -> Replayed:
    first = min(part.first_edge for part in parts)
    ideal = np.zeros(max(part.first_edge + len(part.totals.ideal) for part in parts) - first, np.int64)
    for part in parts:
        ideal[part.first_edge - first :][: len(part.totals.ideal)] += part.totals.ideal
    others = (sum(arrays[1:], arrays[0]) for arrays in zip(*(part.totals[1:] for part in parts), strict=True))
    pieces = [piece for part in parts for piece in part.pieces]
    return Replayed(first, s.Totals(ideal, *others), parts[0].site_slots, pieces)
