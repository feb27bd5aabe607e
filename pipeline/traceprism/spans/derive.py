"""The bursts stage: windows of the store in parallel, and a tree that stitches their edges."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import numpy as np

from traceprism.model.operations import MPI_KINDS, CallKind
from traceprism.model.window import Window
from traceprism.runtime.graph import compute, map_tasks, reduce_tree, task
from traceprism.spans import index, stitch
from traceprism.spans.activity import (
    CALLS,
    GROUP_ROWS,
    MEMBERS,
    THREAD_MAXIMA,
    THREAD_SUMS,
    THREAD_TOTALS,
    burst_layout,
)
from traceprism.spans.extract import STATE_TYPE, SiteOrigin, Vocabulary, extract
from traceprism.spans.kernels import BAD_READING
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


def derive_activity(store: Store, folder: Path, window_rows: int | None = None) -> None:
    """Write the bursts, the calls and their index into `folder`."""
    manifest, states, events = store.manifest, store.table(STATES), store.table(EVENTS)
    window_rows = window_rows or WINDOW_ROWS
    vocabulary = Vocabulary(tuple(manifest.event_types), tuple(manifest.state_types))
    largest_file = max((part.rows for part in states.parts + events.parts), default=0)
    windows = tile(states.parts + events.parts, Window(), max(window_rows, 3 * largest_file))
    jobs = [(number, window, states.within(window), events.within(window)) for number, window in enumerate(windows)]
    context = {"vocabulary": vocabulary, "folder": folder}
    stretches = map_tasks(_derive, jobs, threads=manifest.threads, window_rows=window_rows, **context)
    carry_cells = 2 * max(manifest.threads, 1) * (len(vocabulary.counters) + 8)
    run = reduce_tree(_join, stretches, fan_in=min(max(_CARRY_CELLS // carry_cells, 2), 64), **context)
    compute("bursts", task(_finish, run, store=store, **context))


class _Settler:
    """Writes what is final, and keeps the carries and totals in a stretch."""

    def __init__(self, stretch: _Stretch, vocabulary: Vocabulary, folder: Path, suffix: str = "") -> None:
        self.stretch, self.vocabulary = stretch, vocabulary
        stem = "{:06}-{:06}".format(*stretch.name) + suffix
        self._bursts = TableWriter(folder, burst_layout(vocabulary.counters), stem)
        self._calls = TableWriter(folder, CALLS, stem)

    def settle(self, bursts: Columns, marks: Columns, *, whole_run: bool = False) -> None:
        final_bursts, burst_carry = stitch.settle_bursts(bursts, whole_run=whole_run)
        final_calls, mark_carry = stitch.settle_calls(marks, self.vocabulary)
        self.stretch.bursts.append(burst_carry)
        self.stretch.marks.append(mark_carry)
        self._write_bursts(final_bursts)
        self.write_calls(final_calls)

    def settle_carries(self, *, whole_run: bool = False) -> None:
        bursts = stitch.join_burst_carries(self.stretch.bursts, self.vocabulary)
        marks = stitch.join_mark_carries(self.stretch.marks)
        self.stretch.bursts, self.stretch.marks = [], []
        self.settle(bursts, marks, whole_run=whole_run)

    def _write_bursts(self, bursts: Columns) -> None:
        self._bursts.write(bursts, group_rows=GROUP_ROWS)
        sums = {"useful_ns": bursts["end_ns"] - bursts["begin_ns"]}
        sums |= {name: bursts[name].clip(0, _MAX_READING) for name in ("instructions", "cycles") if name in bursts}
        self._total_by_thread("bursts", bursts, sums)
        for name in self.vocabulary.counters:
            values = bursts[name]
            if values.max(initial=-1) >= 0:
                self.stretch.totals.update({("counter", name): exact_sum(np.maximum(values, 0))})
            self.stretch.totals["bad_counter_readings"] += int(np.count_nonzero(values == BAD_READING))

    def write_calls(self, calls: Columns) -> None:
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
    job: tuple[int, Window, Table, Table], *, threads: int, window_rows: int, vocabulary: Vocabulary, folder: Path
) -> _Stretch:
    number, whole, states, events = *job[:2], job[2].kept_open(), job[3].kept_open()
    stretch = _Stretch((number, number), {name: np.zeros(threads, np.int64) for name in THREAD_SUMS + THREAD_MAXIMA})
    settler = _Settler(stretch, vocabulary, folder)
    groups = [file.groups[group] for table in (states, events) for file, group in table.row_groups(whole)]
    for window in tile(groups, whole, window_rows):
        found = extract(states, events, window, vocabulary)
        stretch.sites |= found.sites
        stretch.threads["has_state"][found.active] = 1
        stretch.totals.update(dict(zip(("overlapping_states", "overlap_ns"), found.overlaps, strict=True)))
        settler.settle(found.bursts, found.marks)
        if sum(map(length, stretch.bursts)) > max(GROUP_ROWS, 3 * threads):
            settler.settle_carries()
    settler.settle_carries()
    return settler.close()


def _join(stretches: Sequence[_Stretch], *, vocabulary: Vocabulary, folder: Path) -> _Stretch:
    settler = _Settler(_gather(stretches), vocabulary, folder)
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


def _finish(stretch: _Stretch, *, store: Store, vocabulary: Vocabulary, folder: Path) -> None:
    settler = _Settler(run := _gather([stretch]), vocabulary, folder, "-ends")
    settler.settle_carries(whole_run=True)
    unfinished = stitch.calls_never_left(run.marks[0], store.span.end, vocabulary)
    settler.write_calls(unfinished)
    run.totals["calls_never_left"] = length(unfinished)
    settler.close()
    members = {"communicator": run.members >> 32, "thread": run.members & 0xFFFFFFFF}
    for layout, columns in ((THREAD_TOTALS, store.threads | run.threads), (MEMBERS, members)):
        (writer := TableWriter(folder, layout, "000000")).write(columns)
        run.parts[layout.name] = writer.close()
    found = index.ActivityIndex(
        counter_totals={name: run.totals.get(("counter", name)) for name in vocabulary.counters},
        set_aside=store.manifest.faults | {key: run.totals[key] for key in _SET_ASIDE},
        sites=[
            replace(_site(site, origin, store), calls=run.site_calls[site], total_ns=run.site_ns[site])
            for site, origin in sorted(run.sites.items())
            if run.site_calls[site]
        ],
        parts=run.parts,
    )
    write_json(folder / index.FILE, asdict(found))


def _site(site: int, origin: SiteOrigin, store: Store) -> index.Site:
    event_type, value, *line = origin
    if event_type == STATE_TYPE:
        state = next(state for state in store.manifest.state_types if state.state == value)
        return index.Site(site, state.label, state.kind, None, None, 0, 0)
    event = next(event for event in store.manifest.event_types if event.type == event_type)
    label = store.value_labels.get((event_type, value))
    if event.kind == CallKind.FLUSH:
        name = event.label
    elif label and event.kind in (*MPI_KINDS, CallKind.FUNCTION, CallKind.IO, CallKind.ACCELERATOR):
        name = label
    else:
        name = f"{event.label}: {label or value}"
    return index.Site(site, name, event.kind, store.value_labels.get((line[0], line[1])), origin[:2], 0, 0)
