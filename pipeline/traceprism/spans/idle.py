"""Taking out of the bursts the time that the trace shows was no computation, and making calls of it.

A tracer may leave calls unrecorded within a Running state and report their time afterwards: failed polls, or all of MPI
in burst mode. The place of that time in the burst is unknown, so it goes at the end.

A thread also *spins* when it waits by polling with short pauses. A program may as well poll between short pieces of
work, so pauses count as waiting only if some rank makes next to none: that is the rank which the others wait for.
"""

import shutil
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import numpy as np

from traceprism.model.operations import CallKind, Operation
from traceprism.model.vocabulary import Callee, Role
from traceprism.model.window import Window
from traceprism.runtime.graph import compute, map_tasks, reduce_tree
from traceprism.spans.activity import UNKNOWN
from traceprism.spans.kernels import NO_READING
from traceprism.spans.roles import Roles
from traceprism.spans.writing import SpanWriter, Tally
from traceprism.store.store import scan_events
from traceprism.store.tables import Layout, Part, Table, TableWriter
from traceprism.support.arrays import Columns, length, take, thread_order, thread_places

POLLING_SITE, MPI_SITE = 2, 4  # of the calls made here; even, so never the site of an event
IDLE_CALLS = {
    POLLING_SITE: Callee("Failed polls", CallKind.MPI_P2P, Operation.POLL),
    MPI_SITE: Callee("Unrecorded MPI calls", CallKind.MPI_OTHER, Operation.SUMMARISED),
}
MAX_PAUSE_NS = 500_000  # between the polls of a spinning thread; with more, it does work
_LEAST_SPINNING = 0.05  # of the running time; less changes no diagnosis
_NEXT_TO_NONE = 0.2  # of the mean rank's spinning
_TOLERATED = 0.1  # share of a burst that may be taken out before its counters say nothing of what is left
_EDGES = ("begin_ns", "end_ns")
_REPORTING = (Role.POLLING_TIME, Role.POLL_MISSES, Role.MPI_TIME)
# `reach_ns` is as far back as a report is taken to go: twice its time, as recorded calls may lie in between.
_REPORTS = Layout(
    "reports", {"thread": "i4", "reach_ns": "i8", "time_ns": "i8", "role": "i4", "value": "i8"}, ("reach_ns", "time_ns")
)


def _write_reports(job: tuple[int, Table], *, types: dict[int, int], folder: Path) -> list[Part]:
    """The reports among some events. `types` gives their roles, in rising order."""
    writer = TableWriter(folder, _REPORTS, f"{job[0]:06}")
    for rows, pairs in scan_events(job[1], ["thread", "time_ns", "pairs"]):
        chosen = np.flatnonzero(np.isin(pairs["type"], list(types)))
        found = take(rows, rows["pairs"].cumsum().searchsorted(chosen, "right")) | {"value": pairs["value"][chosen]}
        found["role"] = np.array(list(types.values()))[np.searchsorted(list(types), pairs["type"][chosen])]
        time = np.where(found["role"] == Role.POLL_MISSES, 0, found["value"].clip(0, found["time_ns"]))
        writer.write(found | {"reach_ns": found["time_ns"] - time - time.clip(max=found["time_ns"] - time)})
    return writer.close()


@dataclass(frozen=True)
class _Reader:
    """Finds the idle time of the bursts in a row group."""

    bursts: Table
    reports: Table
    polls: Collection[int]  # the sites of recorded polls
    rank: np.ndarray

    def spinning(self, bursts: Columns) -> np.ndarray:
        """Each burst's time in polls and the pauses between them."""
        time, reports = bursts["end_ns"] - bursts["begin_ns"], self.reports.read(None, _bounds(bursts))
        polled = np.isin(bursts["site_after"], list(self.polls)) & (bursts["site_before"] == bursts["site_after"])
        unrecorded = _spinning(bursts, take(reports, reports["role"] == Role.POLL_MISSES))
        return np.where(polled & (time <= MAX_PAUSE_NS), time, unrecorded)

    def reported(self, bursts: Columns, role: Role) -> np.ndarray:
        """Each burst's share of the reports. One of `value` nanoseconds covers that much running time before it."""
        window = _bounds(bursts)
        reports = self.reports.read(None, window)
        reports = take(reports, (reports["role"] == role) & (reports["value"] > 0))
        if not length(reports):
            return np.zeros(length(bursts), np.int64)
        around = self.bursts.read(["thread", *_EDGES], replace(window, end=max(window.end, reports["time_ns"].max())))
        around = take(around, thread_order(around["thread"], around["begin_ns"]))
        edges = ((bursts["thread"], bursts[edge]) for edge in _EDGES)
        at, begin, end = _running_time(around, (reports["thread"], reports["time_ns"]), *edges)
        order = np.lexsort((reports["time_ns"], reports["thread"]))
        thread, reach, value = (reports[name][order] for name in ("thread", "reach_ns", "value"))
        at, (places, begins) = (
            at[order],
            thread_places((thread, reports["time_ns"][order]), (bursts["thread"], bursts["begin_ns"])),
        )
        idle, rows, report = (
            np.zeros(length(bursts), np.int64),
            np.arange(len(begins)),
            places.searchsorted(begins, "right"),
        )
        while len(rows := rows[report[rows] < len(at)]):  # the reports within each burst, and the first after it
            rows = rows[
                (thread[report[rows]] == bursts["thread"][rows]) & (reach[report[rows]] <= bursts["end_ns"][rows])
            ]
            until, since = at[report[rows]], at[report[rows]] - value[report[rows]]
            idle[rows] += (np.minimum(until, end[rows]) - np.maximum(since, begin[rows])).clip(min=0)
            report[rows] += 1
            rows = rows[until <= end[rows]]
        return idle.clip(max=end - begin)


def _bounds(bursts: Columns) -> Window:
    threads = int(bursts["thread"].min()), int(bursts["thread"].max()) + 1
    return Window(int(bursts["begin_ns"].min()), int(bursts["end_ns"].max()) + 1, *threads)


def _running_time(bursts: Columns, *instants: tuple[np.ndarray, np.ndarray]) -> list[np.ndarray]:
    """The total length of the sorted bursts up to each (thread, time)."""
    begins, *places = thread_places((bursts["thread"], bursts["begin_ns"]), *instants)
    total, found = np.r_[0, (bursts["end_ns"] - bursts["begin_ns"]).cumsum()], []
    for place, (thread, time) in zip(places, instants, strict=True):
        begun = begins.searchsorted(place, "right")
        unfinished = (bursts["end_ns"][begun - 1] - time).clip(min=0) * (bursts["thread"][begun - 1] == thread)
        found.append(total[begun] - unfinished * (begun > 0))
    return found


def _spinning(bursts: Columns, misses: Columns) -> np.ndarray:
    """The tracer marks a first miss with 0, and gives the number of misses at the call that ends the burst."""
    if not length(misses):
        return np.zeros(length(bursts), np.int64)
    misses = take(misses, np.lexsort((misses["value"], misses["time_ns"], misses["thread"])))
    places, ends = thread_places((misses["thread"], misses["time_ns"]), (bursts["thread"], bursts["end_ns"]))
    last = (places.searchsorted(ends, "right") - 1).clip(min=0)
    first = (last - 1).clip(min=0)
    time, count = bursts["end_ns"] - misses["time_ns"][first], misses["value"][last]
    whole = (places[last] == ends) & (misses["value"][first] == 0) & (misses["thread"][first] == bursts["thread"])
    return time * (whole & (misses["time_ns"][first] >= bursts["begin_ns"]) & (time / MAX_PAUSE_NS <= count))


def take_out_idle(tally: Tally, bursts: Table, events: Table, roles: Roles, polls: Collection[int]) -> Tally:
    """Rewrite the bursts, if they hold any idle time. Returns the tally of them, and of the old and new calls."""
    types = {event.type: event.role for event in roles.event_types if event.role in _REPORTING}
    if not bursts.parts or not (types or polls):
        return tally
    written = map_tasks(_write_reports, enumerate(events.split() if types else ()), types=types, folder=bursts.root)
    reports = Table(bursts.root, _REPORTS, tuple(chain(*compute("reports", written))))
    reader, blocks = _Reader(bursts, reports, polls, roles.rank), bursts.split()
    spun = compute("polls", reduce_tree(sum, map_tasks(_sum_spinning, blocks, reader=reader)))
    spins = _waits_by_spinning(spun, tally.threads["useful_ns"], roles.rank)
    if not (types or spins):
        return tally
    rewritten = map_tasks(_rewrite, enumerate(blocks), reader=reader, roles=roles, spins=spins)
    new = compute("idle time", reduce_tree(Tally.of, rewritten))
    shutil.rmtree(bursts.root / _REPORTS.name, ignore_errors=True)
    for part in bursts.parts:
        (bursts.root / bursts.layout.name / part.file).unlink()
    calls = replace(Tally.empty(len(roles.rank)), members=tally.members, sites=tally.sites, faults=tally.faults)
    calls.extents, calls.parts["calls"] = tally.extents * [0, 1, 1, 1], tally.parts["calls"]
    return Tally.of([calls, new])


def _sum_spinning(bursts: Table, *, reader: _Reader) -> np.ndarray:
    spun = np.zeros(len(reader.rank))
    for rows in bursts.scan(["thread", *_EDGES, "site_before", "site_after"]):
        spun += np.bincount(rows["thread"], reader.spinning(rows), len(spun))
    return spun


def _waits_by_spinning(spun: np.ndarray, running: np.ndarray, rank: np.ndarray) -> bool:
    by_rank = np.bincount(rank, spun)[np.bincount(rank, running) > 0]
    return bool(
        spun.sum() >= _LEAST_SPINNING * running.sum(dtype=float) and by_rank.min() <= _NEXT_TO_NONE * by_rank.mean()
    )


def _rewrite(job: tuple[int, Table], *, reader: _Reader, roles: Roles, spins: bool) -> Tally:
    writer = SpanWriter(Tally.empty(len(roles.rank)), roles, job[1].root, f"{job[0]:06}-idle")
    for bursts in job[1].scan():
        polling, in_mpi = (reader.reported(bursts, role) for role in (Role.POLLING_TIME, Role.MPI_TIME))
        polling = np.maximum(polling, reader.spinning(bursts)) if spins else polling
        idle, time = np.maximum(polling, in_mpi), bursts["end_ns"] - bursts["begin_ns"]
        end = bursts["end_ns"] - idle
        calls = {"thread": bursts["thread"], "begin_ns": end, "end_ns": bursts["end_ns"]}
        writer.write_calls(_idle_calls(take(calls, idle > 0), in_mpi[idle > 0] > 0, roles.operands))
        for name in roles.counters:
            bursts[name][idle > _TOLERATED * time] = NO_READING
        writer.write_bursts(take(bursts | {"end_ns": end}, idle < time))
    return writer.close()


def _idle_calls(calls: Columns, in_mpi: np.ndarray, operands: Sequence[str]) -> Columns:
    rows = length(calls)
    kind = np.where(in_mpi, IDLE_CALLS[MPI_SITE].kind, IDLE_CALLS[POLLING_SITE].kind)
    calls |= {"site": np.where(in_mpi, MPI_SITE, POLLING_SITE), "kind": kind, "communicator": np.zeros(rows, np.int32)}
    return calls | {name: np.full(rows, UNKNOWN) for name in operands}
