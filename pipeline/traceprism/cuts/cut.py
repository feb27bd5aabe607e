"""One part of the run as a well-formed trace, in any format.

Time starts at zero. States are clipped, calls open at an edge are reopened and closed, edge bursts keep their share
of the counters, and only messages that are sent and received inside are kept.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from traceprism.cuts.annotations import Annotations
from traceprism.cuts.edge_counters import EdgeCounters
from traceprism.model.vocabulary import RUNNING, Role
from traceprism.model.window import EVERYTHING, Window
from traceprism.runtime.graph import stream_map
from traceprism.spans.activity import Activity
from traceprism.store.selection import Selection
from traceprism.store.store import OTHER, Store
from traceprism.store.stream import (
    Records,
    Stream,
    join_records,
    read_records,
    single_events,
    stream_of,
    take_pairs,
    time_windows,
)
from traceprism.support.arrays import Columns, take


@dataclass(frozen=True)
class Cut:
    store: Store
    activity: Activity
    selection: Selection
    annotations: Annotations

    def stream(self) -> Stream:
        stream = stream_of(self.store, self.windows, self._read)
        return replace(stream, marks=self.annotations.marks, read_marks=self._marks, selection=self.selection)

    @cached_property
    def windows(self) -> list[Window]:
        return list(time_windows(self.store, Window(self.selection.begin, self.selection.end + 1)))

    @cached_property
    def _kept_threads(self) -> np.ndarray:
        return self.selection.keeps_ranks(self.store.threads["rank"])

    def _marks(self, window: Window) -> Columns:
        """Iterations are marked on each rank's first active thread."""
        selection, active = self.selection, self.activity.active_threads
        marked = active[np.unique(self.store.threads["rank"][active], return_index=True)[1]]
        marks = self.annotations.read(window, Window(selection.begin, selection.end), marked, selection.min_burst_ns)
        return take(marks, self._kept_threads[marks["thread"]])

    def _read(self, function: Callable[[Records], Any]) -> Iterator[Any]:
        selection, whole = self.selection, Window(self.selection.begin, self.selection.end)
        counters = EdgeCounters(self.store, self.activity, whole)
        for window in self.windows:
            body = self._clip(read_records(self.store, window), window)
            counters.prorate(body)
            first = [self._reopened_calls(), counters.baselines()] if window.begin == whole.begin else []
            last = [counters.remainders(), self._closed_calls()] if window.end > whole.end else []
            records = _keep_pairs(join_records(*first, body, *last), selection)
            yield function(replace(_keep_threads(records, self._kept_threads), marks=self._marks(window)))

    def _clip(self, records: Records, window: Window) -> Records:
        begin, end, states = self.selection.begin, self.selection.end, records.states
        short = (states["state"] == RUNNING) & (states["end_ns"] - states["begin_ns"] < self.selection.min_burst_ns)
        states = states | {"begin_ns": states["begin_ns"].clip(min=begin), "end_ns": states["end_ns"].clip(max=end)}
        states = take(states, window.holds(states["begin_ns"]) & (states["begin_ns"] < states["end_ns"]) & ~short)

        messages, inside = records.messages, Window(begin, end + 1)
        messages = take(
            messages, inside.holds(messages["physical_send_ns"]) & inside.holds(messages["physical_receive_ns"])
        )
        messages["logical_receive_ns"] = messages["logical_receive_ns"].clip(begin, end)  # posted before the cut

        # On the edges themselves, calls are written anew, and of what happens at the end only readings belong.
        time, types = np.repeat(records.events["time_ns"], records.events["pairs"]), records.pairs["type"]
        kept = (time > begin) | ~np.isin(types, self._types(Role.CALL, Role.NESTED_CALL, Role.COMMUNICATOR))
        kept &= (time < end) | np.isin(types, self._types(Role.COUNTER, Role.COUNTER_SET))
        return take_pairs(replace(records, states=states, messages=messages), kept)

    def _types(self, *roles: Role) -> list[int]:
        return [event.type for event in self.store.manifest.event_types if event.role in roles]

    def _reopened_calls(self) -> Records:
        calls, events = self._calls_at(self.selection.begin)
        entries = single_events(calls["thread"], self.selection.begin, events[:, 0], events[:, 1])
        shared = take(calls, calls["communicator"] > 0)
        named = (
            single_events(shared["thread"], self.selection.begin, event_type, shared["communicator"])
            for event_type in self._types(Role.COMMUNICATOR)
        )
        return join_records(entries, *named)

    def _closed_calls(self) -> Records:
        calls, events = self._calls_at(self.selection.end - 1)
        return single_events(calls["thread"][::-1], self.selection.end, events[::-1, 0], 0)

    def _calls_at(self, time: int) -> tuple[Columns, np.ndarray]:
        """The calls that cover the nanosecond from `time`, outermost first, and the events that enter them."""
        calls = self.activity.calls.read(None, Window(time, time + 1))
        recorded = [site for site in self.activity.index.sites if site.event]  # sorted by site
        sites = np.array([site.site for site in recorded], np.int64)
        calls = take(calls, (calls["end_ns"] > time) & np.isin(calls["site"], sites))
        calls = take(calls, np.lexsort((calls["site"], -calls["end_ns"], calls["begin_ns"], calls["thread"])))
        events = np.array([site.event for site in recorded], np.int64).reshape(-1, 2)
        return calls, events[np.searchsorted(sites, calls["site"])]


def whole_run(store: Store, annotations: Annotations) -> Stream:
    """Every record, uncut."""
    windows = list(time_windows(store))

    def marks(window: Window) -> Columns:
        return annotations.read(window, EVERYTHING, np.empty(0, np.int32))

    def records(window: Window) -> Records:
        found = read_records(store, window)
        states = take(found.states, window.holds(found.states["begin_ns"]))
        return replace(found, states=states, other=store.table(OTHER).read(None, window), marks=marks(window))

    def read(function: Callable[[Records], Any]) -> Iterator[Any]:
        return stream_map("export", lambda window: function(records(window)), windows)

    return replace(stream_of(store, windows, read), marks=annotations.marks, read_marks=marks)


def _keep_pairs(records: Records, selection: Selection) -> Records:
    return take_pairs(records, selection.keeps_types(records.pairs["type"])) if selection.event_types else records


def _keep_threads(records: Records, kept: np.ndarray) -> Records:
    if kept.all():
        return records
    states = take(records.states, kept[records.states["thread"]])
    messages = take(records.messages, kept[records.messages["sender"]] & kept[records.messages["receiver"]])
    pairs = np.repeat(kept[records.events["thread"]], records.events["pairs"])
    return take_pairs(replace(records, states=states, messages=messages), pairs)
