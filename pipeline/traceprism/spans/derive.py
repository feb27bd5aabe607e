"""Deriving the model from a store: its windows of the store in parallel, and a tree that stitches their edges."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import numpy as np

from traceprism.model.contexts import ROOT, Site, build_tree
from traceprism.model.operations import ENCLOSING, USUAL_OPERATIONS, CallKind
from traceprism.model.vocabulary import Role, Vocabulary
from traceprism.model.window import Window
from traceprism.runtime.graph import compute, map_tasks, reduce_tree, task
from traceprism.spans import index, stitch
from traceprism.spans.activity import (
    CONTEXTS,
    GROUP_ROWS,
    MEMBERS,
    THREAD_MAXIMA,
    THREAD_SUMS,
    THREAD_TOTALS,
    TRACKS,
    burst_layout,
    call_layout,
    context_rows,
)
from traceprism.spans.extract import STATE_TYPE, Roles, SiteOrigin, extract
from traceprism.spans.kernels import BAD_READING, OWN_RANK
from traceprism.spans.nesting import NESTING, nest_calls
from traceprism.store.store import EVENTS, STATES, Store
from traceprism.store.tables import Table, TableWriter
from traceprism.store.tiling import tile
from traceprism.support.arrays import Columns, exact_sum, factorize, length
from traceprism.support.atomic import write_json

WINDOW_ROWS = 600_000  # states and event rows in memory at once
_CARRY_CELLS = 1 << 22  # carried values that one stitching task takes in
_MAX_READING = 1 << 50  # days of counting in one burst; it keeps garbage from overflowing a thread's total
_SET_ASIDE = ("overlapping_states", "overlap_ns", "bad_counter_readings", "calls_never_left")


@dataclass
class _Stretch:
    """Consecutive windows: their carries, and totals of what they have written."""

    name: tuple[int, int]  # its first and last task
    threads: dict[str, np.ndarray]
    bursts: list[Columns] = field(default_factory=list)
    marks: list[Columns] = field(default_factory=list)
    members: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))  # communicator << 32 | thread
    parts: dict[str, list] = field(default_factory=lambda: {"bursts": [], "calls": []})
    sites: dict[int, SiteOrigin] = field(default_factory=dict)
    site_calls: Counter = field(default_factory=Counter)
    site_ns: Counter = field(default_factory=Counter)
    totals: Counter = field(default_factory=Counter)


def derive_activity(store: Store, vocabulary: Vocabulary, folder: Path, window_rows: int | None = None) -> None:
    """Write the model of a store into `folder`: the tracks, bursts, calls and contexts, and their index."""
    manifest, states, events = store.manifest, store.table(STATES), store.table(EVENTS)
    window_rows = window_rows or WINDOW_ROWS
    roles = Roles(tuple(vocabulary.event_types), tuple(vocabulary.state_types), store.threads["rank"])
    largest_file = max((part.rows for part in states.parts + events.parts), default=0)
    windows = tile(states.parts + events.parts, Window(), max(window_rows, 3 * largest_file))
    jobs = [(number, window, states.within(window), events.within(window)) for number, window in enumerate(windows)]
    context = {"roles": roles, "folder": folder}
    stretches = map_tasks(_derive, jobs, threads=manifest.threads, window_rows=window_rows, **context)
    carry_cells = 2 * max(manifest.threads, 1) * (len(roles.counters) + 8)
    run = reduce_tree(_join, stretches, fan_in=min(max(_CARRY_CELLS // carry_cells, 2), 64), **context)
    run = compute("bursts", task(_finish, run, end_ns=store.span.end, **context))

    sites = {
        site: replace(_site(site, origin, store, vocabulary), calls=run.site_calls[site], total_ns=run.site_ns[site])
        for site, origin in sorted(run.sites.items())
        if run.site_calls[site]
    }
    columns, nestings = roles.operands, [(site, ROOT, site) for site in sites]
    if any(site.operation in ENCLOSING for site in sites.values()):
        calls = Table(folder, call_layout(columns), tuple(run.parts["calls"]))
        run.parts["calls"], nestings = nest_calls(
            calls, call_layout(columns := [*columns, *NESTING]), sites, window_rows
        )
    members = {"communicator": run.members >> 32, "thread": run.members & 0xFFFFFFFF}
    for layout, rows in (
        (THREAD_TOTALS, store.threads | run.threads),
        (TRACKS, store.threads | vocabulary.tracks()),
        (MEMBERS, members),
        (CONTEXTS, context_rows(build_tree(sites, nestings).values())),
    ):
        (writer := TableWriter(folder, layout, "000000")).write(rows)
        run.parts[layout.name] = writer.close()
    counter_totals = {name: run.totals.get(("counter", name)) for name in roles.counters}
    set_aside = manifest.faults | {key: run.totals[key] for key in _SET_ASIDE}
    found = index.ActivityIndex(counter_totals, set_aside, list(sites.values()), run.parts, columns)
    write_json(folder / index.FILE, asdict(found))


class _Settler:
    """Writes what is final, and keeps the carries and totals in a stretch."""

    def __init__(self, stretch: _Stretch, roles: Roles, folder: Path, suffix: str = "") -> None:
        self.stretch, self.roles = stretch, roles
        stem = "{:06}-{:06}".format(*stretch.name) + suffix
        self._bursts = TableWriter(folder, burst_layout(roles.counters), stem)
        self._calls = TableWriter(folder, call_layout(roles.operands), stem)

    def settle(self, bursts: Columns, marks: Columns, *, whole_run: bool = False) -> None:
        final_bursts, burst_carry = stitch.settle_bursts(bursts, whole_run=whole_run)
        final_calls, mark_carry = stitch.settle_calls(marks, self.roles)
        self.stretch.bursts.append(burst_carry)
        self.stretch.marks.append(mark_carry)
        self._write_bursts(final_bursts)
        self.write_calls(final_calls)

    def settle_carries(self, *, whole_run: bool = False) -> None:
        bursts = stitch.join_burst_carries(self.stretch.bursts, self.roles)
        marks = stitch.join_mark_carries(self.stretch.marks)
        self.stretch.bursts, self.stretch.marks = [], []
        self.settle(bursts, marks, whole_run=whole_run)

    def _write_bursts(self, bursts: Columns) -> None:
        self._bursts.write(bursts, group_rows=GROUP_ROWS)
        sums = {"useful_ns": bursts["end_ns"] - bursts["begin_ns"]}
        sums |= {name: bursts[name].clip(0, _MAX_READING) for name in ("instructions", "cycles") if name in bursts}
        self._total_by_thread("bursts", bursts, sums)
        for name in self.roles.counters:
            values = bursts[name]
            if values.max(initial=-1) >= 0:
                self.stretch.totals.update({("counter", name): exact_sum(np.maximum(values, 0))})
            self.stretch.totals["bad_counter_readings"] += int(np.count_nonzero(values == BAD_READING))

    def write_calls(self, calls: Columns) -> None:
        if "root" in calls:
            rooted = np.flatnonzero(calls["root"] == OWN_RANK)
            calls["root"][rooted] = self.roles.rank[calls["thread"][rooted]]
        self._calls.write(calls, group_rows=GROUP_ROWS)
        self._total_by_thread("calls", calls, {})
        collectives = np.flatnonzero(calls["communicator"])
        members = calls["communicator"][collectives].astype(np.int64) << 32 | calls["thread"][collectives]
        self.stretch.members = np.union1d(self.stretch.members, members[factorize(members)[1]])
        codes, first = factorize(calls["site"])
        times = np.bincount(codes, calls["end_ns"] - calls["begin_ns"])
        sites = calls["site"][first].tolist()
        self.stretch.site_calls.update(dict(zip(sites, np.bincount(codes).tolist(), strict=True)))
        self.stretch.site_ns.update(dict(zip(sites, map(int, times.tolist()), strict=True)))

    def _total_by_thread(self, name: str, rows: Columns, sums: Columns) -> None:
        """`rows` are sorted by thread."""
        totals = self.stretch.threads
        bounds = np.searchsorted(rows["thread"], np.arange(len(totals[name]) + 1, dtype=np.int32))
        totals[name] += (counts := np.diff(bounds))
        present = np.flatnonzero(counts)
        ends = np.maximum.reduceat(rows["end_ns"], bounds[present])
        totals["end_ns"][present] = np.maximum(totals["end_ns"][present], ends)
        for column, values in sums.items():
            totals[column][present] += np.add.reduceat(values, bounds[present])

    def close(self) -> _Stretch:
        self.stretch.parts["bursts"] += self._bursts.close()
        self.stretch.parts["calls"] += self._calls.close()
        return self.stretch


def _derive(
    job: tuple[int, Window, Table, Table], *, threads: int, window_rows: int, roles: Roles, folder: Path
) -> _Stretch:
    number, whole, states, events = *job[:2], job[2].kept_open(), job[3].kept_open()
    stretch = _Stretch((number, number), {name: np.zeros(threads, np.int64) for name in THREAD_SUMS + THREAD_MAXIMA})
    settler = _Settler(stretch, roles, folder)
    groups = [file.groups[group] for table in (states, events) for file, group in table.row_groups(whole)]
    for window in tile(groups, whole, window_rows):
        found = extract(states, events, window, roles, stretch.sites)
        stretch.sites |= found.sites
        stretch.threads["has_state"][found.active] = 1
        stretch.totals.update(dict(zip(("overlapping_states", "overlap_ns"), found.overlaps, strict=True)))
        settler.settle(found.bursts, found.marks)
        if sum(map(length, stretch.bursts)) > max(GROUP_ROWS, 3 * threads):
            settler.settle_carries()
    settler.settle_carries()
    return settler.close()


def _join(stretches: Sequence[_Stretch], *, roles: Roles, folder: Path) -> _Stretch:
    settler = _Settler(_gather(stretches), roles, folder)
    settler.settle_carries()
    return settler.close()


def _gather(stretches: Sequence[_Stretch]) -> _Stretch:
    threads = {name: np.sum([part.threads[name] for part in stretches], axis=0) for name in THREAD_SUMS}
    threads |= {name: np.max([part.threads[name] for part in stretches], axis=0) for name in THREAD_MAXIMA}
    whole = _Stretch((stretches[0].name[0], stretches[-1].name[1]), threads)
    whole.members = np.unique(np.concatenate([stretch.members for stretch in stretches]))
    for stretch in stretches:
        whole.bursts += stretch.bursts
        whole.marks += stretch.marks
        whole.sites |= stretch.sites
        whole.site_calls.update(stretch.site_calls)
        whole.site_ns.update(stretch.site_ns)
        whole.totals.update(stretch.totals)
        for name, parts in stretch.parts.items():
            whole.parts[name] += parts
    return whole


def _finish(stretch: _Stretch, *, end_ns: int, roles: Roles, folder: Path) -> _Stretch:
    """Settle what the whole run still carries."""
    settler = _Settler(run := _gather([stretch]), roles, folder, "-ends")
    settler.settle_carries(whole_run=True)
    unfinished = stitch.calls_never_left(run.marks[0], end_ns, roles)
    settler.write_calls(unfinished)
    run.totals["calls_never_left"] = length(unfinished)
    return replace(settler.close(), bursts=[], marks=[])


def _site(site: int, origin: SiteOrigin, store: Store, vocabulary: Vocabulary) -> Site:
    entry, *callers = origin
    if entry[0] == STATE_TYPE:
        state = next(state for state in vocabulary.state_types if state.state == entry[1])
        return Site(site, state.label, state.kind, None, None, 0, 0, USUAL_OPERATIONS[CallKind(state.kind)])
    callee, lines = vocabulary.callee(entry), {t.type for t in vocabulary.event_types if t.role == Role.CALLER_LINE}
    location = next((store.value_labels.get(event) for event in callers if event[0] in lines), None)
    stack = vocabulary.stack(callers) or ((replace(callee.defined, function=None),) if callee.defined else ())
    return Site(site, callee.name, callee.kind, location, list(entry), 0, 0, callee.operation, stack)
