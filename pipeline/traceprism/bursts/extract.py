"""The bursts and call marks that one window of the store shows, before they are stitched."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from traceprism.arrays import Columns, concat, factorize, hash_slots, length, offsets, take, thread_order
from traceprism.bursts import kernels
from traceprism.store.model import RUNNING, EventType, Role, StateType, Window
from traceprism.store.store import PAIRS, read_events
from traceprism.store.tables import Table

STATE_TYPE = -1  # the event type of a call that a state stands in for
SiteOrigin = list[int]  # event type and value of the call, then of its source line (or 0, 0)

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
    def channels(self) -> list[EventType]:
        """One per type of call event, then one per state that stands in for calls."""
        calls = [event for event in self.event_types if event.role in (Role.CALL, Role.NESTED_CALL)]
        return calls + [EventType(STATE_TYPE, s.label, 0, Role.CALL, s.kind) for s in self.state_types if s.kind]

    @cached_property
    def meanings(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A hash table from event type to role, and to its counter's or channel's number."""
        slots = hash_slots(8 * len(self.event_types))
        places = kernels.index_types(np.array([event.type for event in self.event_types], np.int64), slots)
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
    intervals = states.read(["thread", "begin_ns", "end_ns", "state"], window)
    bursts, overlaps = _running(intervals, window)
    rows, pairs = read_events(events, ["thread", "time_ns", "pairs"], window)
    counters = np.full((len(vocabulary.counters), length(bursts)), kernels.NO_READING)
    marks, sites = _event_marks(rows, pairs, bursts, counters, vocabulary)
    state_marks, state_sites = _state_marks(intervals, window, vocabulary)
    if length(state_marks):
        marks = concat([marks, state_marks])
        marks = take(marks, thread_order(marks["thread"], marks["time_ns"]))
    around = kernels.sites_around(tuple(bursts.values()), (marks["thread"], marks["time_ns"], marks["site"]))
    bursts |= dict(zip(("site_before", "site_after", *vocabulary.counters), (*around, *counters), strict=True))
    return Extract(bursts, marks, sites | state_sites, np.flatnonzero(np.bincount(intervals["thread"])), overlaps)


def _running(states: Columns, window: Window) -> tuple[Columns, tuple[int, int]]:
    running = (states["state"] == RUNNING) & (states["end_ns"] > states["begin_ns"])
    bursts = take({name: states[name] for name in ("thread", "begin_ns", "end_ns")}, running)
    bursts = take(bursts, thread_order(bursts["thread"], bursts["begin_ns"]))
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
    rows: Columns, pairs: Columns, bursts: Columns, counters: np.ndarray, vocabulary: Vocabulary
) -> tuple[Columns, dict[int, SiteOrigin]]:
    dtypes = {"thread": "i4", "time_ns": "i8", "channel": "i2", "site": "i8", "origin": "i8", "line": "i8"}
    marks = {name: np.empty(length(pairs), dtype) for name, dtype in dtypes.items()}
    count = kernels.scan_events(
        thread_order(rows["thread"], rows["time_ns"]),
        (rows["thread"], rows["time_ns"], offsets(rows["pairs"])),
        (pairs["type"], pairs["value"]),
        vocabulary.meanings,
        tuple(bursts.values()),
        counters,
        np.full(len(counters), -1),
        tuple(marks.values()),
    )
    marks = take(marks, slice(count))
    origins, lines = marks.pop("origin"), marks.pop("line")
    first = factorize(marks["site"])[1]
    entries = first[marks["site"][first] != 0]
    calls, lines = origins[entries], lines[entries]
    fields = [pairs[name][at] * (at >= 0) for at in (calls, lines) for name in PAIRS.columns]
    return marks, dict(zip(marks["site"][entries].tolist(), np.column_stack(fields).tolist(), strict=True))


def _state_marks(states: Columns, window: Window, vocabulary: Vocabulary) -> tuple[Columns, dict[int, SiteOrigin]]:
    """Exits come first, so that a stable sort by time ends one state before it enters the next."""
    standing_in = np.array(sorted(state.state for state in vocabulary.state_types if state.kind), np.int64)
    chosen = np.isin(states["state"], standing_in) & (states["end_ns"] > states["begin_ns"])
    calls = take(states, chosen)
    number = np.searchsorted(standing_in, calls["state"])
    common = {"thread": calls["thread"], "channel": (len(vocabulary.channels) - len(standing_in) + number).astype("i2")}
    sites = _STATE_SITES + 2 * standing_in
    exits = take(common | {"time_ns": calls["end_ns"], "site": 0 * number}, calls["end_ns"] < window.end)
    entries = take(common | {"time_ns": calls["begin_ns"], "site": sites[number]}, calls["begin_ns"] >= window.begin)
    origins = {
        site: [STATE_TYPE, state, 0, 0] for site, state in zip(sites.tolist(), standing_in.tolist(), strict=True)
    }
    return concat([exits, entries]), origins
