"""The one pass over bursts, calls, waits and messages, in parallel windows.

Sums over all ranks come back to the client. Each rank's times go to a scratch table, which `spread` reads by rank: all
nodes of all ranks would not fit in memory.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from dask.delayed import Delayed

from traceprism.calltree import kernels
from traceprism.calltree.plan import TreePlan
from traceprism.calltree.segments import BURST_COLUMNS, CALL_COLUMNS, cut_segments, entry_order
from traceprism.calltree.traffic import add_traffic, count_traffic
from traceprism.model.vocabulary import Event, Role
from traceprism.model.window import Window
from traceprism.runtime.graph import MAX_TASKS, map_tasks, reduce_tree, task
from traceprism.store.store import scan_events
from traceprism.store.tables import Layout, Part, Table, TableWriter
from traceprism.store.tiling import tile
from traceprism.support.arrays import Columns, factorize, offsets

# `cell` is class * nodes + node. Where `stack` is 0 the amount is a time, and otherwise the samples of that stack.
RANK_AMOUNTS = Layout("rank_amounts", {"rank": "i4", "cell": "i8", "stack": "i8", "amount": "i8"}, thread="rank")
WINDOW_ROWS = 400_000  # bursts and calls in memory at once
_ROWS_PER_THREAD, _WIDEST = 16, 1 << 16  # at most a million rows
_SCRATCH_GROUP_ROWS = 1 << 15  # small, so that a band of ranks reads little of the others
_NO_EDGES = np.array([np.iinfo(np.int64).min, np.iinfo(np.int64).max]), np.zeros(1, np.int64)
_ODD = 0x2545F4914F6CDD1D  # spreads small numbers over the bits of a hash

type Sample = tuple[int, int]  # the node during which it was taken, and the hash of its stack


@dataclass
class TreeTally:
    """Sums by class and node."""

    calls: np.ndarray
    waiting: np.ndarray
    counters: np.ndarray  # by counter first
    cluster_time: np.ndarray  # of the example bursts, by cluster in place of class
    traffic: list[Columns] = field(default_factory=list)
    stacks: dict[Sample, list[Event]] = field(default_factory=dict)
    sampled_counters: dict[tuple[int, Sample], np.ndarray] = field(default_factory=dict)  # by class and sample
    parts: list[Part] = field(default_factory=list)  # of RANK_AMOUNTS


@dataclass(frozen=True)
class Sources:
    """The tables that the pass reads. `waits` has `thread`, `begin_ns` and `end_ns`."""

    bursts: Table
    calls: Table
    events: Table
    messages: Table
    waits: Table | None

    def within(self, window: Window) -> Sources:
        """The files that a window needs. Events and calls at its last edge count too."""
        wider = Window(window.begin, window.end + 1, window.first_thread, window.end_thread)
        return Sources(*(table and table.within(wider) for table in vars(self).values()))

    def kept_open(self) -> Sources:
        return Sources(*(table and table.kept_open() for table in vars(self).values()))


def tally_graph(plan: TreePlan, sources: Sources, span: Window, folder: Path) -> Delayed:
    """Gives the run's TreeTally, and writes RANK_AMOUNTS into `folder`."""
    parts = sources.bursts.parts + sources.calls.parts
    rows = max(_window_rows(plan), sum(part.rows for part in parts) // MAX_TASKS, *(4 * part.rows for part in parts))
    whole = Window(span.begin, span.end + 1)  # a call of no length may lie at the run's last instant
    jobs = [(number, window, sources.within(window)) for number, window in enumerate(tile(parts, whole, rows))]
    return reduce_tree(_join, map_tasks(_tally, jobs, task(plan.itself), folder=folder))


def _window_rows(plan: TreePlan) -> int:
    """In a wide run, a window with few rows of each thread would read mostly rows that belong to its neighbours."""
    return max(WINDOW_ROWS, _ROWS_PER_THREAD * min(len(plan.rank), _WIDEST))


def _tally(job: tuple[int, Window, Sources], plan: TreePlan, *, folder: Path) -> TreeTally:
    number, whole, sources = *job[:2], job[2].kept_open()
    shape = plan.scopes.class_count, plan.node_count
    counters, cluster_time = np.zeros((len(plan.counters), *shape)), np.zeros((plan.cluster_count, plan.node_count))
    tally = TreeTally(np.zeros(shape), np.zeros(shape), counters, cluster_time)
    writer = TableWriter(folder, RANK_AMOUNTS, f"{number:06}")
    groups = [file.groups[at] for table in (sources.bursts, sources.calls) for file, at in table.row_groups(whole)]
    for window in tile(groups, whole, _window_rows(plan)):
        _WindowPass(plan, sources, window, tally, writer).run()
        tally.traffic = [add_traffic(tally.traffic)]
    tally.parts = writer.close()
    return tally


def _join(parts: Sequence[TreeTally]) -> TreeTally:
    by_field = zip(*((part.calls, part.waiting, part.counters, part.cluster_time) for part in parts), strict=True)
    calls, waiting, counters, cluster_time = (np.sum(sums, axis=0) for sums in by_field)
    whole = TreeTally(calls, waiting, counters, cluster_time)
    whole.traffic = [add_traffic([rows for part in parts for rows in part.traffic])]
    for part in parts:
        whole.stacks |= part.stacks
        whole.parts += part.parts
        for key, counts in part.sampled_counters.items():
            whole.sampled_counters[key] = whole.sampled_counters.get(key, 0) + counts
    return whole


class _WindowPass:
    """Adds one window to a tally."""

    def __init__(self, plan: TreePlan, sources: Sources, window: Window, tally: TreeTally, writer: TableWriter) -> None:
        self._plan, self._sources, self._window, self._tally, self._writer = plan, sources, window, tally, writer
        counters = [] if plan.reads_events else plan.counters
        self._bursts = sources.bursts.read([*BURST_COLUMNS, *counters], window)
        self._calls = sources.calls.read([*CALL_COLUMNS, "communicator", "bytes"], window)
        self._call_order = entry_order(self._calls)
        cut = cut_segments(plan.activity, self._bursts, self._calls, window, self._call_order)
        starts = np.searchsorted(cut["thread"], np.arange(len(plan.rank) + 1, dtype=np.int32))
        self._segments = cut["begin_ns"], cut["end_ns"], plan.nodes_of(cut), cut["useful"], starts
        self._burst_rows = cut["burst"]

    def run(self) -> None:
        plan, tally, window, timeline = self._plan, self._tally, self._window, self._plan.scopes.timeline
        rank, cell, time = kernels.time_by_rank(
            self._segments, timeline, plan.rank, plan.node_count, tally.calls.size
        ).T
        self._write(rank, cell, 0 * cell, time)
        times = window.begin, window.end
        kernels.count_calls(self._calls["begin_ns"], plan.nodes_of(self._calls), times, timeline, tally.calls)
        for waits in self._sources.waits.scan(["thread", "begin_ns", "end_ns"], window) if self._sources.waits else ():
            intervals = *waits.values(), np.zeros(len(waits["thread"]), np.int64)
            kernels.add_overlaps(intervals, self._segments, timeline, tally.waiting)
        kernels.add_overlaps(plan.examples, self._segments, _NO_EDGES, tally.cluster_time)
        if plan.reads_events:
            self._read_events()
        else:
            for name, sums in zip(plan.counters, tally.counters, strict=True):
                readings = self._bursts["end_ns"], self._bursts[name]
                kernels.add_burst_counter(self._segments, self._burst_rows, readings, timeline, sums)
        tally.traffic.append(count_traffic(plan.places, self._calls, self._call_order, self._sources.messages, window))

    def _write(self, *columns: np.ndarray) -> None:
        self._writer.write(dict(zip(RANK_AMOUNTS.columns, columns, strict=True)), group_rows=_SCRATCH_GROUP_ROWS)

    def _read_events(self) -> None:
        plan, window = self._plan, self._window
        ends = Window(window.begin + 1, window.end + 1, window.first_thread, window.end_thread)
        read_at = np.full((len(plan.rank), len(plan.counters)), -1)
        for events, pairs in scan_events(self._sources.events, ["thread", "time_ns", "pairs"], ends):
            tables = tuple(events.values()), tuple(pairs.values()), plan.meanings, self._segments
            samples, counts = kernels.read_events(*tables, plan.scopes.timeline, read_at, self._tally.counters)
            if len(samples):
                self._add_samples(samples, counts, events, pairs)

    def _add_samples(self, samples: np.ndarray, counts: np.ndarray, events: Columns, pairs: Columns) -> None:
        plan, tally, (row, time_class, host, stack) = self._plan, self._tally, samples.T
        rank, cell = plan.rank[events["thread"][row]], time_class * plan.node_count + host
        codes, first = factorize((stack + cell) * _ODD + rank)
        by_rank = np.argsort(rank[first], kind="stable")
        self._write(*(column[first][by_rank] for column in (rank, cell, stack)), np.bincount(codes)[by_rank])

        codes, first = factorize(stack * _ODD + cell)
        sums, starts = np.zeros((len(first), counts.shape[1])), offsets(events["pairs"])
        np.add.at(sums, codes, counts)
        for (event, number, node, key), counted in zip(samples[first].tolist(), sums, strict=True):
            sample = node, key
            tally.sampled_counters[number, sample] = tally.sampled_counters.get((number, sample), 0) + counted
            if sample not in tally.stacks:
                found = zip(
                    *(column[starts[event] : starts[event + 1]].tolist() for column in pairs.values()), strict=True
                )
                tally.stacks[sample] = [pair for pair in found if plan.roles.get(pair[0]) == Role.SAMPLE]
