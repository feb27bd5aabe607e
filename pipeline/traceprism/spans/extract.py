"""The bursts and call marks that one window of the store shows, before they are stitched."""

from collections.abc import Container, Iterable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from traceprism.model.vocabulary import RUNNING, Event
from traceprism.model.window import Window
from traceprism.spans import kernels
from traceprism.spans.activity import UNKNOWN
from traceprism.spans.roles import STATE_TYPE, Roles
from traceprism.store.store import STATES, scan_events
from traceprism.store.tables import Table
from traceprism.support.arrays import (
    Columns,
    concat,
    factorize,
    length,
    offsets,
    take,
    thread_order,
)

SiteOrigin = list[Event]  # the event that enters the call, and then its callers

_STATE_COLUMNS = ("thread", "begin_ns", "end_ns", "state")
_ALWAYS_MARKED = {"thread": "i4", "time_ns": "i8", "channel": "i2", "site": "i8", "communicator": "i4"}
_MARK = _ALWAYS_MARKED | {"bytes": "i8", "root": "i4"}
_STATE_SITES = 1 << 40  # even, so never the site of an event


@dataclass(frozen=True)
class Extract:
    bursts: Columns  # each thread's first and last may be fragments
    marks: Columns
    sites: dict[int, SiteOrigin]
    active: np.ndarray  # the threads with a state
    overlaps: tuple[int, int]  # Running states that began within an earlier one, and the time they lost


def extract(states: Table, events: Table, window: Window, roles: Roles, known: Container[int]) -> Extract:
    """The origins of the sites in `known` are not looked up."""
    # Each row group is cut down to the states that matter while it is still in the cache.
    wanted, active, kept = [RUNNING, *roles.standing_in], [np.empty(0, np.int64)], [STATES.empty(_STATE_COLUMNS)]
    for group in states.scan(_STATE_COLUMNS, window):
        active.append(np.flatnonzero(np.bincount(group["thread"])))
        kept.append(take(group, np.isin(group["state"], wanted, kind="sort") & (group["end_ns"] > group["begin_ns"])))
    intervals = concat(kept)
    order = thread_order(intervals["thread"], intervals["begin_ns"])
    runs = (intervals["state"] == RUNNING)[order]
    bursts, overlaps = _running(take({name: intervals[name] for name in _STATE_COLUMNS[:3]}, order[runs]), window)
    groups = _in_time_order(scan_events(events, ["thread", "time_ns", "pairs"], window))
    counters = np.full((len(roles.counters), length(bursts)), kernels.NO_READING)
    marks = _event_marks(groups, bursts, counters, roles)
    sites = _new_sites(groups, marks, roles, known)
    state_marks, state_sites = _state_marks(take(intervals, order[~runs]), window, roles)
    marks = concat([marks, state_marks]) if length(state_marks) else marks
    marks = take(marks, thread_order(marks["thread"], marks["time_ns"]))
    around = kernels.sites_around(tuple(bursts.values()), (marks["thread"], marks["time_ns"], marks["site"]))
    bursts |= dict(zip(("site_before", "site_after", *roles.counters), (*around, *counters), strict=True))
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
    groups: list[tuple[Columns, Columns]],
    bursts: Columns,
    counters: np.ndarray,
    roles: Roles,
    owners: np.ndarray | None = None,
) -> Columns:
    """The marks in time order. Fills in `counters`, and `owners` if there is one group."""
    marks = {name: np.empty(sum(length(pairs) for _, pairs in groups), dtype) for name, dtype in _MARK.items()}
    threads = 1 + max((int(rows["thread"].max()) for rows, _ in groups), default=0)
    progress, count = kernels.new_progress(bursts["thread"], threads, len(counters)), 0
    owners = np.empty(0, np.int64) if owners is None else owners
    for rows, pairs in groups:
        tables = tuple(rows.values()), tuple(pairs.values()), roles.meanings, tuple(bursts.values())
        count = kernels.scan_events(*tables, counters, progress, tuple(marks.values()), count, owners)
    return {name: marks[name][:count] for name in (*_ALWAYS_MARKED, *roles.operands)}


def _new_sites(
    groups: list[tuple[Columns, Columns]], marks: Columns, roles: Roles, known: Container[int]
) -> dict[int, SiteOrigin]:
    """A site is a hash, so the events behind each new one are found by scanning the instant of its first call again."""
    first = factorize(marks["site"])[1]
    first = first[[site != 0 and site not in known for site in marks["site"][first].tolist()]]
    if not len(first):
        return {}
    rows, pairs = _events_at(groups, marks["thread"][first], marks["time_ns"][first])
    owners, no_bursts = np.full(length(pairs), -1), STATES.empty(_STATE_COLUMNS[:3])
    again = _event_marks([(rows, pairs)], no_bursts, np.empty((len(roles.counters), 0), np.int64), roles, owners)
    entries, owned = np.flatnonzero(again["site"]), np.flatnonzero(owners >= 0)
    channels = {channel.type for channel in roles.channels}
    origins: dict[int, SiteOrigin] = {entry: [] for entry in entries.tolist()}
    events = zip(pairs["type"][owned].tolist(), pairs["value"][owned].tolist(), strict=True)
    for entry, event in zip(entries[entries.searchsorted(owners[owned])].tolist(), events, strict=True):
        origins[entry].insert(0 if event[0] in channels else len(origins[entry]), event)
    return dict(zip(again["site"][entries].tolist(), origins.values(), strict=True))


def _events_at(groups: list[tuple[Columns, Columns]], thread: np.ndarray, time: np.ndarray) -> tuple[Columns, Columns]:
    """The events of these threads at these times, one instant after another."""
    times, found = np.unique(time), []
    instants = times.searchsorted(time) << 32 | thread
    for rows, pairs in groups:
        begin, end = (rows["time_ns"].searchsorted(times, side) for side in ("left", "right"))
        if (end > begin).any():
            chosen = _ranges(begin, end - begin)
            chosen = chosen[np.isin(np.arange(len(times)).repeat(end - begin) << 32 | rows["thread"][chosen], instants)]
            found.append(_take_events(rows, pairs, chosen))
    rows, pairs = (concat(tables) for tables in zip(*found, strict=True))
    return _take_events(rows, pairs, thread_order(rows["thread"], rows["time_ns"]))


def _take_events(rows: Columns, pairs: Columns, chosen: np.ndarray) -> tuple[Columns, Columns]:
    return take(rows, chosen), take(pairs, _ranges(offsets(rows["pairs"])[chosen], rows["pairs"][chosen]))


def _ranges(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The `counts` numbers from each of `starts`, joined."""
    return np.arange(counts.sum()) + np.repeat(starts - (counts.cumsum() - counts), counts)


def _in_time_order(groups: Iterable[tuple[Columns, Columns]]) -> list[tuple[Columns, Columns]]:
    kept = [group for group in groups if length(group[0])]
    times = [rows["time_ns"] for rows, _ in kept]
    if all((time[1:] >= time[:-1]).all() for time in times) and all(a[-1] <= b[0] for a, b in pairwise(times)):
        return kept
    rows, pairs = (concat(tables) for tables in zip(*kept, strict=True))
    return [_take_events(rows, pairs, np.argsort(rows["time_ns"], kind="stable"))]


def _state_marks(states: Columns, window: Window, roles: Roles) -> tuple[Columns, dict[int, SiteOrigin]]:
    """Each state's entry and then its exit, so that a stable sort by time ends one state before it enters the next."""
    standing_in = np.array(roles.standing_in, np.int64)
    number, sites = np.searchsorted(standing_in, states["state"]), _STATE_SITES + 2 * standing_in
    marks = {
        "thread": states["thread"].repeat(2),
        "time_ns": np.column_stack([states["begin_ns"], states["end_ns"]]).ravel(),
        "channel": (len(roles.channels) - len(standing_in) + number).astype("i2").repeat(2),
        "site": np.column_stack([sites[number], 0 * number]).ravel(),
        "communicator": np.zeros(2 * len(number), np.int32),
    }
    marks |= {name: np.full(2 * len(number), UNKNOWN, _MARK[name]) for name in roles.operands}
    origins = {site: [(STATE_TYPE, state)] for site, state in zip(sites.tolist(), standing_in.tolist(), strict=True)}
    return take(marks, window.holds(marks["time_ns"])), origins
