"""The bursts and call marks that one window of the store shows, before they are stitched."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from traceprism.model.vocabulary import RUNNING, EventType, Role, StateType
from traceprism.model.window import Window
from traceprism.spans import kernels
from traceprism.store.store import STATES, scan_events
from traceprism.store.tables import Table
from traceprism.support.arrays import (
    Columns,
    concat,
    factorize,
    hash_slots,
    index_keys,
    length,
    offsets,
    take,
    thread_order,
)

STATE_TYPE = -1  # the event type of a call that a state stands in for
SiteOrigin = list[int]  # event type and value of the call, then of its source line (or 0, 0)

_STATE_COLUMNS = ("thread", "begin_ns", "end_ns", "state")
_STATE_SITES = 1 << 40  # even, so never the site of an event


@dataclass(frozen=True)
class Vocabulary:
    """The event types and states that bursts and calls are made from."""

    event_types: tuple[EventType, ...]
    state_types: tuple[StateType, ...]

    @cached_property
    def counters(self) -> list[str]:
        return [event.column for event in self.event_types if event.column]

    @cached_property
    def standing_in(self) -> list[int]:
        """The states that stand in for calls, in rising order."""
        return [state.state for state in self.state_types if state.kind]

    @cached_property
    def channels(self) -> list[EventType]:
        """One per type of call event, then one per state that stands in for calls."""
        calls = [event for event in self.event_types if event.role in (Role.CALL, Role.NESTED_CALL)]
        return calls + [EventType(STATE_TYPE, s.label, 0, Role.CALL, s.kind) for s in self.state_types if s.kind]

    @cached_property
    def meanings(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A hash table from event type to role, and to its counter's or channel's number."""
        slots = hash_slots(8 * len(self.event_types))
        places = index_keys(np.array([event.type for event in self.event_types], np.int64), slots)
        roles, columns = np.zeros(len(slots), np.int8), np.zeros(len(slots), np.int16)
        numbers = {event.type: number for number, event in enumerate(self.channels)}
        numbers |= {event.type: self.counters.index(event.column) for event in self.event_types if event.column}
        roles[places] = [event.role for event in self.event_types]
        columns[places] = [numbers.get(event.type, 0) for event in self.event_types]
        return slots, roles, columns


@dataclass(frozen=True)
class Extract:
    bursts: Columns  # each thread's first and last may be fragments
    marks: Columns
    sites: dict[int, SiteOrigin]
    active: np.ndarray  # the threads with a state
    overlaps: tuple[int, int]  # Running states that began within an earlier one, and the time they lost


def extract(states: Table, events: Table, window: Window, vocabulary: Vocabulary) -> Extract:
    # Each row group is cut down to the states that matter while it is still in the cache.
    wanted, active, kept = [RUNNING, *vocabulary.standing_in], [np.empty(0, np.int64)], [STATES.empty(_STATE_COLUMNS)]
    for group in states.scan(_STATE_COLUMNS, window):
        active.append(np.flatnonzero(np.bincount(group["thread"])))
        kept.append(take(group, np.isin(group["state"], wanted, kind="sort") & (group["end_ns"] > group["begin_ns"])))
    intervals = concat(kept)
    order = thread_order(intervals["thread"], intervals["begin_ns"])
    runs = (intervals["state"] == RUNNING)[order]
    bursts, overlaps = _running(take({name: intervals[name] for name in _STATE_COLUMNS[:3]}, order[runs]), window)
    groups = _in_time_order(scan_events(events, ["thread", "time_ns", "pairs"], window))
    counters = np.full((len(vocabulary.counters), length(bursts)), kernels.NO_READING)
    marks, sites = _event_marks(groups, bursts, counters, vocabulary)
    state_marks, state_sites = _state_marks(take(intervals, order[~runs]), window, vocabulary)
    marks = concat([marks, state_marks]) if length(state_marks) else marks
    marks = take(marks, thread_order(marks["thread"], marks["time_ns"]))
    around = kernels.sites_around(tuple(bursts.values()), (marks["thread"], marks["time_ns"], marks["site"]))
    bursts |= dict(zip(("site_before", "site_after", *vocabulary.counters), (*around, *counters), strict=True))
    return Extract(bursts, marks, sites | state_sites, np.concatenate(active), overlaps)


def _running(bursts: Columns, window: Window) -> tuple[Columns, tuple[int, int]]:
    """The Running states, sorted by thread and begin, without their overlaps."""
    begin = kernels.clip_overlaps(*bursts.values())
    if np.array_equal(begin, bursts["begin_ns"]):
        return bursts, (0, 0)
    # The order of states that begin together must not depend on how they were stored.
    bursts = take(bursts, np.lexsort((-bursts["end_ns"], bursts["begin_ns"], bursts["thread"])))
    begin = kernels.clip_overlaps(*bursts.values())
    lost = (begin - bursts["begin_ns"])[bursts["begin_ns"] >= window.begin]
    kept = (begin < bursts["end_ns"]) & (begin < window.end)
    return take(bursts | {"begin_ns": begin}, kept), (int(np.count_nonzero(lost)), int(lost.sum()))


def _event_marks(
    groups: list[tuple[Columns, Columns]], bursts: Columns, counters: np.ndarray, vocabulary: Vocabulary
) -> tuple[Columns, dict[int, SiteOrigin]]:
    """The marks in time order. Fills in `counters`."""
    dtypes = {"thread": "i4", "time_ns": "i8", "channel": "i2", "site": "i8", "communicator": "i4"}
    dtypes |= {"value": "i8", "line": "i8"}
    marks = {name: np.empty(sum(length(pairs) for _, pairs in groups), dtype) for name, dtype in dtypes.items()}
    threads = 1 + max((int(rows["thread"].max()) for rows, _ in groups), default=0)
    progress, count = kernels.new_progress(bursts["thread"], threads, len(counters)), 0
    for rows, pairs in groups:
        tables = tuple(rows.values()), tuple(pairs.values()), vocabulary.meanings, tuple(bursts.values())
        count = kernels.scan_events(*tables, counters, progress, tuple(marks.values()), count)
    marks = take(marks, slice(count))
    first = factorize(marks["site"])[1]
    entries = take(marks, first[marks["site"][first] != 0])
    del marks["value"], marks["line"]
    types = np.array([channel.type for channel in vocabulary.channels], np.int64)[entries["channel"]]
    origins = np.column_stack([types, entries["value"], entries["line"] >> 32, entries["line"] & 0xFFFFFFFF])
    return marks, dict(zip(entries["site"].tolist(), origins.tolist(), strict=True))


def _in_time_order(groups: Iterable[tuple[Columns, Columns]]) -> list[tuple[Columns, Columns]]:
    kept = [group for group in groups if length(group[0])]
    times = [rows["time_ns"] for rows, _ in kept]
    if all((time[1:] >= time[:-1]).all() for time in times) and all(a[-1] <= b[0] for a, b in pairwise(times)):
        return kept
    rows, pairs = (concat(tables) for tables in zip(*kept, strict=True))
    order = np.argsort(rows["time_ns"], kind="stable")
    ordered = take(rows, order)
    moved = np.repeat(offsets(rows["pairs"])[order] - offsets(ordered["pairs"])[:-1], ordered["pairs"])
    return [(ordered, take(pairs, np.arange(len(moved)) + moved))]


def _state_marks(states: Columns, window: Window, vocabulary: Vocabulary) -> tuple[Columns, dict[int, SiteOrigin]]:
    """Each state's entry and then its exit, so that a stable sort by time ends one state before it enters the next."""
    standing_in = np.array(vocabulary.standing_in, np.int64)
    number, sites = np.searchsorted(standing_in, states["state"]), _STATE_SITES + 2 * standing_in
    marks = {
        "thread": states["thread"].repeat(2),
        "time_ns": np.column_stack([states["begin_ns"], states["end_ns"]]).ravel(),
        "channel": (len(vocabulary.channels) - len(standing_in) + number).astype("i2").repeat(2),
        "site": np.column_stack([sites[number], 0 * number]).ravel(),
        "communicator": np.zeros(2 * len(number), np.int32),
    }
    origins = {
        site: [STATE_TYPE, state, 0, 0] for site, state in zip(sites.tolist(), standing_in.tolist(), strict=True)
    }
    return take(marks, window.holds(marks["time_ns"])), origins
