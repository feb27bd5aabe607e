"""The second pass: each device's time in the whole run, in each loop and step, and in the scope of the findings.

At any instant a device does the first of these that holds: it computes, communicates, copies or fills, or idles.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from traceprism.calltree.segments import BURST_COLUMNS, cut_segments
from traceprism.devices.idle import SHORT_GAP_NS, Causes, explain
from traceprism.devices.tables import BUSY, STEP_KEYS, STEPS
from traceprism.devices.work import MEMORY, Run, intervals, is_work, time_within
from traceprism.model.links import LinkKind
from traceprism.model.operations import MPI_KINDS, CallKind, Operation
from traceprism.model.tracks import NO_DEVICE
from traceprism.model.window import Window
from traceprism.store.tables import Part, Table, TableWriter
from traceprism.structure.iterations import read_iterations
from traceprism.support.arrays import Columns, concat, factorize, length, take
from traceprism.support.stretches import covered, duration, intersection, stretch, without

WHOLE_RUN, SCOPE = 0, -1  # beside the loops' ids
_CALL_COLUMNS = ("kind", "context", "depth")


@dataclass(frozen=True)
class Plan:
    run: Run
    folder: Path
    scope: np.ndarray  # stretches
    iterations: Path
    stepped: list[int]  # the loops whose steps are written
    working: np.ndarray  # by device: whether it does any work
    launchers: np.ndarray  # threads
    waits: Table
    late_ranks: list[int]


@dataclass
class Measured:
    """Sums over some windows."""

    busy: dict[int, np.ndarray] = field(default_factory=dict)  # by WHOLE_RUN, SCOPE or loop: devices by BUSY
    host: dict[int, np.ndarray] = field(default_factory=dict)  # likewise: useful time, and time in calls to devices
    operations: np.ndarray | int = 0  # by device, in the whole run
    in_scope: Counter[str] = field(default_factory=Counter)
    causes: Causes = field(default_factory=Causes)
    late_causes: Causes = field(default_factory=Causes)  # of the late ranks alone
    steps: list[Part] = field(default_factory=list)
    split_steps: list[Columns] = field(default_factory=list)  # the parts of those that cross a window's edge

    def add(self, other: Measured) -> None:
        for sums, more in ((self.busy, other.busy), (self.host, other.host)):
            sums |= {key: sums.get(key, 0) + values for key, values in more.items()}
        self.operations += other.operations
        self.in_scope.update(other.in_scope)
        self.causes.update(other.causes)
        self.late_causes.update(other.late_causes)
        self.steps += other.steps
        self.split_steps += other.split_steps


def join_measured(parts: Sequence[Measured]) -> Measured:
    whole = Measured()
    for part in parts:
        whole.add(part)
    whole.split_steps = [merge_steps(concat([STEPS.empty(), *whole.split_steps]))]
    return whole


def merge_steps(parts: Columns) -> Columns:
    """One row for each step and device, from rows that each hold some of its time."""
    keys = np.column_stack([parts[name] for name in STEP_KEYS])
    _, first, row = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    sums = {name: np.zeros(len(first), np.int64) for name in (*BUSY, "idle_ns")}
    for name, column in sums.items():
        np.add.at(column, row, parts[name])
    return take(parts, first) | sums


def measure_window(job: tuple[int, Window], plan: Plan) -> Measured:
    """Also writes the steps that lie wholly in the window."""
    return _WindowMeasure(plan, job[1]).measure(f"{job[0]:06}")


class _WindowMeasure:
    def __init__(self, plan: Plan, window: Window) -> None:
        self.plan, self.run, self.window, self.found = plan, plan.run, window, Measured()
        self.whole = stretch(window.begin, window.end)
        self.scope = intersection(plan.scope, self.whole)
        # With this margin, a gap that the window cuts is still known to be short or long.
        margin = SHORT_GAP_NS + 1
        self.wider = Window(window.begin - margin, window.end + margin, window.first_thread, window.end_thread)
        self.steps = read_iterations(plan.iterations, ["region", "iteration", "begin_ns", "end_ns"], window=window)
        self.step_spans = intervals(self.steps).clip(window.begin, window.end)
        self.loops, self.loop_of_step = np.unique(self.steps["region"], return_inverse=True)
        self.step_rows = [STEPS.empty()]

    def measure(self, stem: str) -> Measured:
        run, found, calls = self.run, self.found, self.run.calls(_CALL_COLUMNS, self.wider)
        devices, keys = length(run.devices), [WHOLE_RUN, SCOPE, *self.loops.tolist()]
        found.busy = {key: np.zeros((devices, len(BUSY)), np.int64) for key in keys}
        found.host = {key: np.zeros(2, np.int64) for key in keys}
        work = take(calls, is_work(calls) | (calls["operation"] == Operation.CONCURRENT_COLLECTIVE))
        on_devices = work["device"][self.window.holds(work["begin_ns"]) & (work["device"] != NO_DEVICE)]
        found.operations = np.bincount(on_devices, minlength=devices)
        links = run.links.read(None, self.wider)
        links = take(links, (links["kind"] == LinkKind.LAUNCH) & (links["source_ns"] < links["target_ns"]))
        tables = (
            work,
            self._host_segments(calls),
            links | {"thread": links["target"]},
            self.plan.waits.read(None, self.window),
        )
        by_rank = [self._by_rank(table) for table in tables]
        for rank in np.unique(run.rank[self.window.first_thread : self.window.end_thread]).tolist():
            self._measure_rank(rank, *(rows[rank] for rows in by_rank))

        steps = concat(self.step_rows)
        inside = (steps["begin_ns"] >= self.window.begin) & (steps["end_ns"] <= self.window.end)
        (writer := TableWriter(self.plan.folder, STEPS, stem)).write(take(steps, inside))
        found.steps, found.split_steps = writer.close(), [take(steps, ~inside)]
        return found

    def _by_rank(self, rows: Columns) -> defaultdict[int, Columns]:
        tables = defaultdict[int, Columns](lambda: take(rows, slice(0)))
        if (np.diff(rank := self.run.rank[rows["thread"]]) < 0).any():
            rows, rank = take(rows, order := np.argsort(rank, kind="stable")), rank[order]
        starts = np.flatnonzero(np.diff(rank, prepend=-1)).tolist()
        for start, end in zip(starts, [*starts[1:], len(rank)], strict=False):
            tables[int(rank[start])] = take(rows, slice(start, end))
        return tables

    def _host_segments(self, calls: Columns) -> Columns:
        """Those of the threads that efficiencies count, and of any others that launch work."""
        activity = self.run.activity
        wanted = np.zeros(len(self.run.rank), bool)
        wanted[activity.active_threads] = wanted[self.plan.launchers] = True
        wanted &= self.run.device == NO_DEVICE
        bursts = activity.bursts.read(BURST_COLUMNS, self.wider)
        bursts, calls = (take(rows, wanted[rows["thread"]]) for rows in (bursts, calls))
        segments = cut_segments(activity, bursts, calls, self.wider)
        codes, first = factorize(segments["context"])
        nodes = [activity.contexts.get(context) for context in segments["context"][first].tolist()]
        kinds = np.array([activity.sites[node.site].kind if node and node.site else 0 for node in nodes], np.int8)
        operations = np.array([node.operation if node else Operation.UNKNOWN for node in nodes], np.int16)
        segments |= {"in_mpi": np.isin(kinds, MPI_KINDS)[codes], "operation": operations[codes]}
        return segments | {"offloads": (kinds == CallKind.ACCELERATOR)[codes] & ~segments["useful"]}

    def _measure_rank(self, rank: int, work: Columns, host: Columns, links: Columns, waits: Columns) -> None:
        for thread in np.unique(host["thread"]):
            for column, chosen in enumerate((host["useful"], host["offloads"])):
                for key, time in self._times(intervals(host, chosen & (host["thread"] == thread)))[0].items():
                    self.found.host[key][column] += time
        # The threads that feed the devices, or else the first.
        threads = np.arange(*self.run.rank.searchsorted([rank, rank + 1]))
        feeding = launchers if len(launchers := np.intersect1d(threads, self.plan.launchers)) else threads[:1]
        host = take(host, np.isin(host["thread"], feeding))
        host["leads"] = host["thread"] == feeding[0]
        causes, computing = Causes(), []
        devices = np.flatnonzero((self.run.devices["rank"] == rank) & self.plan.working)
        for device in devices.tolist():
            launches = take(links, self.run.device[links["target"]] == device)
            compute, gaps = self._measure_device(device, take(work, work["device"] == device))
            launched = np.column_stack([launches["source_ns"], launches["target_ns"]])
            causes.update(explain(gaps, self.scope, host, launched))
            computing.append(compute)
        if len(devices):
            waiting = take(host, host["operation"] == Operation.DEVICE_WAIT)
            self.found.causes.add("waiting", waiting["context"], time_within(self.scope, intervals(waiting)))
        else:  # the host itself computes, and all of that can make it late
            useful = take(host, host["useful"])
            causes.add("computing", useful["context"], time_within(self.scope, intervals(useful)))
            computing.append(intervals(useful))
        self.found.causes.update(causes)
        if rank in self.plan.late_ranks:
            self.found.late_causes.update(causes)
        self._measure_collectives(take(work, work["operation"] == Operation.CONCURRENT_COLLECTIVE), waits, computing)

    def _measure_device(self, device: int, work: Columns) -> tuple[np.ndarray, np.ndarray]:
        """Returns the stretches in which it computes, and its gaps."""
        compute = covered(intervals(work, work["operation"] == Operation.KERNEL))
        kernels, busy = covered(intervals(work, ~np.isin(work["operation"], MEMORY))), covered(intervals(work))
        (in_compute, steps_compute), *others = map(self._times, (compute, kernels, busy))
        for key, time in in_compute.items():
            self.found.busy[key][device] = np.diff([0, time, *(times[key] for times, _ in others)])
        top = np.isin(self.steps["region"], self.plan.stepped)
        lengths = self.step_spans[:, 1] - self.step_spans[:, 0]
        parts = np.diff([0 * lengths, steps_compute, *(steps for _, steps in others), lengths], axis=0)
        rows = self.steps | dict(zip((*BUSY, "idle_ns"), parts, strict=True))
        rows |= {name: np.full(len(top), column[device]) for name, column in self.run.devices.items()}
        self.step_rows.append(take(rows, top))
        self.found.in_scope["operations"] += self._begun_in_scope(work)
        return compute, without(stretch(self.wider.begin, self.wider.end), busy)

    def _measure_collectives(self, collectives: Columns, waits: Columns, computing: list[np.ndarray]) -> None:
        if length(collectives):
            exposed = without(
                intersection(covered(intervals(collectives)), self.scope), covered(np.concatenate(computing))
            )
            waiting = duration(intersection(exposed, covered(intervals(waits))))
            counts = {"collectives": self._begun_in_scope(collectives)}
            self.found.in_scope.update(counts, exposed_ns=duration(exposed), exposed_waiting_ns=waiting)

    def _begun_in_scope(self, rows: Columns) -> int:
        return int(time_within(self.scope, rows["begin_ns"][:, None] + [0, 1]).sum())

    def _times(self, stretches: np.ndarray) -> tuple[dict[int, int], np.ndarray]:
        """The time that the stretches cover within the window: by WHOLE_RUN, SCOPE and loop, and by step."""
        by_step, by_loop = time_within(stretches, self.step_spans), np.zeros(len(self.loops), np.int64)
        np.add.at(by_loop, self.loop_of_step, by_step)
        times = {
            key: int(time_within(stretches, spans).sum())
            for key, spans in ((WHOLE_RUN, self.whole), (SCOPE, self.scope))
        }
        return times | dict(zip(self.loops.tolist(), by_loop.tolist(), strict=True)), by_step
