"""Writing bursts and calls, and tallying them on the way."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from traceprism.spans.activity import GROUP_ROWS, burst_layout, call_layout
from traceprism.spans.kernels import BAD_READING, NO_READING, OWN_RANK, extend_extents
from traceprism.spans.roles import Roles
from traceprism.spans.sums import BURST_SUMS, add_bursts, merge_calls, sum_calls
from traceprism.store.tables import Part, TableWriter
from traceprism.support.arrays import Columns, exact_sum, factorize

MAX_IPC = 12  # above the width of any processor's pipeline
_READING_SKEW = 100_000  # instructions; counters are read one after another, so a very short burst can pass MAX_IPC
_TIMED_NS = 20_000  # a shorter burst may show no cycles, and says little of the clock
FREQUENCY_STEP_GHZ, _FREQUENCY_BINS = 0.05, 160
NEVER = 2**63 - 1


@dataclass
class Tally:
    """Some files of bursts and calls, and their totals."""

    sums: np.ndarray  # (threads, BURST_SUMS)
    extents: np.ndarray  # (threads, 4): the number of bursts and of calls, their first begin and their last end
    frequencies: np.ndarray  # bursts, by their cycles per nanosecond in steps of FREQUENCY_STEP_GHZ
    members: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))  # communicator << 32 | thread
    parts: dict[str, list[Part]] = field(default_factory=lambda: {"bursts": [], "calls": []})
    sites: dict[int, list[int]] = field(default_factory=dict)  # as `sum_calls` gives them
    counters: Counter[str] = field(default_factory=Counter)
    faults: Counter[str] = field(default_factory=Counter)

    @classmethod
    def empty(cls, threads: int) -> Tally:
        extents = np.tile([0, 0, NEVER, 0], (threads, 1))
        return cls(np.zeros((threads, len(BURST_SUMS)), np.int64), extents, np.zeros(_FREQUENCY_BINS, np.int64))

    @classmethod
    def of(cls, tallies: Sequence[Tally]) -> Tally:
        whole = cls.empty(len(tallies[0].sums))
        whole.members = np.unique(np.concatenate([tally.members for tally in tallies]))
        for tally in tallies:
            whole.sums += tally.sums
            whole.extents[:, :2] += tally.extents[:, :2]
            whole.extents[:, 2] = np.minimum(whole.extents[:, 2], tally.extents[:, 2])
            whole.extents[:, 3] = np.maximum(whole.extents[:, 3], tally.extents[:, 3])
            whole.frequencies += tally.frequencies
            merge_calls(whole.sites, tally.sites)
            whole.counters.update(tally.counters)
            whole.faults.update(tally.faults)
            for name, parts in tally.parts.items():
                whole.parts[name] += parts
        return whole

    @property
    def threads(self) -> Columns:
        names = *BURST_SUMS, "bursts", "calls", "begin_ns", "end_ns"
        return dict(zip(names, (*self.sums.T, *self.extents.T), strict=True))


class SpanWriter:
    """Writes one file of bursts and one of calls, and adds them to `tally`."""

    def __init__(self, tally: Tally, roles: Roles, folder: Path, stem: str) -> None:
        self.tally, self._roles = tally, roles
        self._bursts = TableWriter(folder, burst_layout(roles.counters), stem)
        self._calls = TableWriter(folder, call_layout(roles.operands), stem)

    def write_bursts(self, bursts: Columns) -> None:
        if "cycles" in bursts:
            self._check_cycles(bursts)
        self._bursts.write(bursts, group_rows=GROUP_ROWS)
        add_bursts(self.tally.sums, bursts, self._roles.cpu_clock)
        extend_extents(self.tally.extents, 0, bursts["thread"], bursts["begin_ns"], bursts["end_ns"])
        for name in self._roles.counters:
            values = bursts[name]
            if values.min(initial=0) < 0:
                self.tally.faults["bad_counter_readings"] += int(np.count_nonzero(values == BAD_READING))
                values = values[values >= 0]
            if len(values):
                self.tally.counters.update({name: exact_sum(values)})

    def _check_cycles(self, bursts: Columns) -> None:
        """Set aside the readings that no processor gives, and note the frequencies of the rest."""
        time, cycles, instructions = bursts["end_ns"] - bursts["begin_ns"], bursts["cycles"], bursts.get("instructions")
        timed = time >= _TIMED_NS
        if not cycles.all():  # a cutter puts zeros at its edges
            unread = timed & (cycles == 0)
            for name in self._roles.counters:
                bursts[name][unread & (bursts[name] == 0)] = NO_READING
        if instructions is not None:
            instructions[((instructions - _READING_SKEW) // MAX_IPC > cycles) & (cycles >= 0)] = BAD_READING
        timed &= cycles > 0
        steps = (cycles[timed] / (FREQUENCY_STEP_GHZ * time[timed])).clip(max=_FREQUENCY_BINS - 1)
        self.tally.frequencies += np.bincount(steps.astype(np.intp), minlength=_FREQUENCY_BINS)

    def write_calls(self, calls: Columns) -> None:
        run = self._roles.run
        if calls["begin_ns"].min(initial=run.begin) < run.begin or calls["end_ns"].max(initial=0) > run.end:
            calls |= {
                edge: calls[edge].clip(run.begin, run.end) for edge in ("begin_ns", "end_ns")
            }  # as a cutter leaves
        if "root" in calls:
            rooted = np.flatnonzero(calls["root"] == OWN_RANK)
            calls["root"][rooted] = self._roles.rank[calls["thread"][rooted]]
        self._calls.write(calls, group_rows=GROUP_ROWS)
        extend_extents(self.tally.extents, 1, calls["thread"], calls["begin_ns"], calls["end_ns"])
        collectives = np.flatnonzero(calls["communicator"])
        members = calls["communicator"][collectives].astype(np.int64) << 32 | calls["thread"][collectives]
        self.tally.members = np.union1d(self.tally.members, members[factorize(members)[1]])
        merge_calls(self.tally.sites, sum_calls(calls))

    def close(self) -> Tally:
        self.tally.parts["bursts"] += self._bursts.close()
        self.tally.parts["calls"] += self._calls.close()
        return self.tally
