"""The bursts and calls of a run, as stored."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from traceprism.spans.index import ActivityIndex, Site, read_index
from traceprism.store.tables import Layout, Part, Table
from traceprism.support.arrays import Columns

GROUP_ROWS = 1 << 17

_INTERVAL = {"thread": "i4", "begin_ns": "i8", "end_ns": "i8"}
_CALL = {"site": "i8", "kind": "i4", "communicator": "i4"}  # a communicator of 0 is none, or unknown
CALLS = Layout("calls", _INTERVAL | _CALL, ("begin_ns", "end_ns"), repetitive=tuple(_CALL))
MEMBERS = Layout("members", {"communicator": "i4", "thread": "i4"}, thread=None)  # as their collectives show
THREAD_SUMS = ("useful_ns", "bursts", "calls", "instructions", "cycles")
THREAD_MAXIMA = ("has_state", "end_ns")  # the end of its last burst or call
THREAD_TOTALS = Layout(  # row = thread
    "thread_totals", dict.fromkeys((*THREAD_SUMS, *THREAD_MAXIMA, "rank", "node"), "i8"), thread=None
)


def burst_layout(counters: Iterable[str]) -> Layout:
    """A burst is one Running state. `site_after` is the call that ends it; `site_before` is the function entered at
    its begin, or else the call that ended the thread's previous burst; 0 is none. A counter is null where unread."""
    sites, names = ("site_before", "site_after"), tuple(counters)
    columns = _INTERVAL | dict.fromkeys(sites + names, "i8")
    return Layout("bursts", columns, ("begin_ns", "end_ns"), nullable=names, repetitive=sites)


@dataclass(frozen=True)
class Activity:
    """Which file a row is in, and the order of rows, depend on the shard size: (thread, begin_ns) names a burst."""

    path: Path

    @cached_property
    def index(self) -> ActivityIndex:
        return read_index(self.path)

    def __reduce__(self) -> tuple:
        return Activity, (self.path,)

    def _table(self, layout: Layout) -> Table:
        return Table(self.path, layout, tuple(Part(*part) for part in self.index.parts[layout.name]))

    @cached_property
    def bursts(self) -> Table:
        return self._table(burst_layout(self.index.counter_totals))

    @cached_property
    def calls(self) -> Table:
        return self._table(CALLS)

    @cached_property
    def thread_totals(self) -> Columns:
        return self._table(THREAD_TOTALS).read()

    @cached_property
    def members(self) -> Columns:
        return self._table(MEMBERS).read()

    @cached_property
    def active_threads(self) -> np.ndarray:
        """The threads that have a state: those that efficiencies count."""
        return np.flatnonzero(self.thread_totals["has_state"])

    @cached_property
    def sites(self) -> dict[int, Site]:
        return {site.site: site for site in self.index.sites}

    @property
    def counters(self) -> list[str]:
        """The counter columns in which some burst has a reading."""
        return [name for name, total in self.index.counter_totals.items() if total is not None]
