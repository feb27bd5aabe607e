"""A well-formed Paraver trace of one part of the run.

Time starts at zero. States are clipped, calls open at an edge are reopened and closed, edge bursts keep their share
of the counters, and only messages that are sent and received inside are kept.
"""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from traceprism.arrays import Columns, length, take
from traceprism.bursts.activity import Activity
from traceprism.paraver.annotations import Annotations
from traceprism.paraver.edge_counters import EdgeCounters
from traceprism.paraver.export import read_records, time_windows
from traceprism.paraver.formatter import Records, format_records, join_records, single_events
from traceprism.paraver.header import read_header
from traceprism.paraver.originals import stored_companions, stored_header
from traceprism.paraver.output import SIGNATURE, thread_row, write_trace
from traceprism.store.model import RUNNING, Role, Window
from traceprism.store.selection import Selection
from traceprism.store.store import Store


@dataclass(frozen=True)
class Cut:
    store: Store
    activity: Activity
    selection: Selection
    annotations: Annotations

    def write(self, path: Path) -> int:
        """Write the trace, its .pcf, .row and views. Returns the size of the trace's text."""
        companions = stored_companions(self.store)
        companions[".row"] = companions.get(".row") or thread_row(read_header(io.BytesIO(self._header()), ""))
        companions |= self.annotations.companions(companions.get(".pcf", b""))
        return write_trace(path, self._header(), self._lines(), companions)

    def size(self, limit: int) -> int:
        """The size of the text, or an estimate once it is known to pass `limit`."""
        size, whole = len(self._header()), self.selection
        for window, lines in zip(self._windows(), self._lines(), strict=True):
            if (size := size + len(lines)) > limit:
                return max(size, size * (whole.end - whole.begin) // (window.end - whole.begin))
        return size

    def _header(self) -> bytes:
        header, begin, end = stored_header(self.store), self.selection.begin, self.selection.end
        # The stamp is the run's own date, so that the same cut is the same file.
        date = re.search(r"\((\d\d)/(\d\d)/(\d{4}) at (\d\d):(\d\d)", header.first_line)
        stamp = "".join(date.group(3, 2, 1, 4, 5)) + "00" if date else "19700101000000"
        name = re.sub(r'[":\x00-\x1f]', "_", self.store.manifest.name)
        cutter = f'#{stamp}:CUTTER:RUNAPP:"{name}":{begin}:{begin}:{end}\n'.encode(errors="replace")
        return header.text(end - begin) + cutter + SIGNATURE + b"cut\n"

    def _windows(self) -> Iterator[Window]:
        return time_windows(self.store, Window(self.selection.begin, self.selection.end + 1))

    def _lines(self) -> Iterator[memoryview]:
        selection, rank = self.selection, self.store.threads["rank"]
        ids, whole = stored_header(self.store).object_ids(), Window(selection.begin, selection.end)
        kept_threads = selection.keeps_ranks(rank)
        active = self.activity.active_threads
        marked = active[np.unique(rank[active], return_index=True)[1]]
        counters = EdgeCounters(self.store, self.activity, whole)
        for window in self._windows():
            body = self._clip(read_records(self.store, window), window)
            counters.prorate(body)
            first = [self._reopened_calls(), counters.baselines()] if window.begin == whole.begin else []
            last = [counters.remainders(), self._closed_calls()] if window.end > whole.end else []
            records = _keep_pairs(join_records(*first, body, *last), selection)
            marks = self.annotations.events(window, whole, marked, selection.min_burst_ns)
            yield format_records(_keep_threads(join_records(records, marks), kept_threads), ids, origin_ns=whole.begin)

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
        kept = ~np.isin(types, self.annotations.types)
        kept &= (time > begin) | ~np.isin(types, self._types(Role.CALL, Role.NESTED_CALL))
        kept &= (time < end) | np.isin(types, self._types(Role.COUNTER, Role.COUNTER_SET))
        return _take_pairs(replace(records, states=states, messages=messages), kept)

    def _types(self, *roles: Role) -> list[int]:
        return [event.type for event in self.store.manifest.event_types if event.role in roles]

    def _reopened_calls(self) -> Records:
        calls, events = self._calls_at(self.selection.begin)
        return single_events(calls["thread"], self.selection.begin, events[:, 0], events[:, 1])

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


def _take_pairs(records: Records, kept: np.ndarray) -> Records:
    rows = length(records.events)
    counts = np.bincount(np.repeat(np.arange(rows), records.events["pairs"])[kept], minlength=rows)
    return replace(
        records, events=take(records.events | {"pairs": counts}, counts > 0), pairs=take(records.pairs, kept)
    )


def _keep_pairs(records: Records, selection: Selection) -> Records:
    return _take_pairs(records, selection.keeps_types(records.pairs["type"])) if selection.event_types else records


def _keep_threads(records: Records, kept: np.ndarray) -> Records:
    if kept.all():
        return records
    states = take(records.states, kept[records.states["thread"]])
    messages = take(records.messages, kept[records.messages["sender"]] & kept[records.messages["receiver"]])
    pairs = np.repeat(kept[records.events["thread"]], records.events["pairs"])
    return _take_pairs(replace(records, states=states, messages=messages), pairs)
