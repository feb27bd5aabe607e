"""Bursts and calls from states and events: windows of the store in parallel, and a tree that stitches their edges."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from traceprism.model.window import Window
from traceprism.runtime.graph import compute, map_tasks, reduce_tree, task
from traceprism.spans import stitch
from traceprism.spans.activity import GROUP_ROWS
from traceprism.spans.extract import SiteOrigin, extract
from traceprism.spans.roles import Roles
from traceprism.spans.writing import SpanWriter, Tally
from traceprism.store.tables import Table
from traceprism.store.tiling import tile
from traceprism.support.arrays import Columns, length

_CARRY_CELLS = 1 << 22  # carried values that one stitching task takes in


@dataclass
class Derived:
    """Consecutive windows: what they have written, and the spans at their edges that they still carry."""

    tasks: tuple[int, int]  # the first and the last
    tally: Tally
    has_state: np.ndarray  # by thread
    origins: dict[int, SiteOrigin] = field(default_factory=dict)
    bursts: list[Columns] = field(default_factory=list)
    marks: list[Columns] = field(default_factory=list)


def derive_spans(states: Table, events: Table, roles: Roles, folder: Path, window_rows: int) -> Derived:
    """Write the bursts and calls into `folder`."""
    largest_file = max((part.rows for part in states.parts + events.parts), default=0)
    windows = tile(states.parts + events.parts, Window(), max(window_rows, 3 * largest_file))
    jobs = [(number, window, states.within(window), events.within(window)) for number, window in enumerate(windows)]
    shared = task(_given, roles=roles)
    carry_cells = 2 * max(len(roles.rank), 1) * (len(roles.counters) + 8)
    parts = map_tasks(_derive, jobs, shared, folder=folder, window_rows=window_rows)
    run = reduce_tree(_join, parts, fan_in=min(max(_CARRY_CELLS // carry_cells, 2), 64), roles=roles, folder=folder)
    return compute("bursts", task(_finish, run, shared, folder=folder))


def _given(*, roles: Roles) -> Roles:
    return roles


class _Settler(SpanWriter):
    """Writes what is final, and keeps the rest as carries."""

    def __init__(self, derived: Derived, roles: Roles, folder: Path, suffix: str = "") -> None:
        super().__init__(derived.tally, roles, folder, "{:06}-{:06}".format(*derived.tasks) + suffix)
        self._derived = derived

    def settle(self, bursts: Columns, marks: Columns, *, whole_run: bool = False) -> None:
        final_bursts, burst_carry = stitch.settle_bursts(bursts, whole_run=whole_run)
        final_calls, mark_carry = stitch.settle_calls(marks, self._roles)
        self._derived.bursts.append(burst_carry)
        self._derived.marks.append(mark_carry)
        self.write_bursts(final_bursts)
        self.write_calls(final_calls)

    def settle_carries(self, *, whole_run: bool = False) -> None:
        bursts = stitch.join_burst_carries(self._derived.bursts, self._roles)
        marks = stitch.join_mark_carries(self._derived.marks)
        self._derived.bursts, self._derived.marks = [], []
        self.settle(bursts, marks, whole_run=whole_run)


def _derive(job: tuple[int, Window, Table, Table], roles: Roles, *, window_rows: int, folder: Path) -> Derived:
    number, whole, states, events = *job[:2], job[2].kept_open(), job[3].kept_open()
    threads = len(roles.rank)
    derived = Derived((number, number), Tally.empty(threads), np.zeros(threads, bool))
    settler = _Settler(derived, roles, folder)
    groups = [file.groups[group] for table in (states, events) for file, group in table.row_groups(whole)]
    for window in tile(groups, whole, window_rows):
        found = extract(states, events, window, roles, derived.origins)
        derived.origins |= found.sites
        derived.has_state[found.active] = True
        derived.tally.faults.update(dict(zip(("overlapping_states", "overlap_ns"), found.overlaps, strict=True)))
        settler.settle(found.bursts, found.marks)
        if sum(map(length, derived.bursts)) > max(GROUP_ROWS, 3 * threads):
            settler.settle_carries()
    settler.settle_carries()
    settler.close()
    return derived


def _join(parts: Sequence[Derived], *, roles: Roles, folder: Path) -> Derived:
    has_state = np.logical_or.reduce([part.has_state for part in parts])
    whole = Derived((parts[0].tasks[0], parts[-1].tasks[1]), Tally.of([part.tally for part in parts]), has_state)
    for part in parts:
        whole.origins |= part.origins
        whole.bursts += part.bursts
        whole.marks += part.marks
    settler = _Settler(whole, roles, folder)
    settler.settle_carries()
    settler.close()
    return whole


def _finish(last: Derived, roles: Roles, *, folder: Path) -> Derived:
    """Settle what the whole run still carries."""
    run = Derived(last.tasks, Tally.of([last.tally]), last.has_state, last.origins, last.bursts, last.marks)
    settler = _Settler(run, roles, folder, "-ends")
    settler.settle_carries(whole_run=True)
    settler.write_calls(unfinished := stitch.calls_never_left(run.marks[0], roles.run.end, roles))
    run.tally.faults["calls_never_left"] = length(unfinished)
    return Derived(run.tasks, settler.close(), run.has_state, run.origins)
