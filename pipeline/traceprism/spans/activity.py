"""The model of a run, as stored: its tracks, its spans (bursts and calls) and their contexts."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from traceprism.model.contexts import Context, Frame, Site
from traceprism.model.operations import Operation
from traceprism.spans.index import ActivityIndex, read_index
from traceprism.spans.sums import BURST_SUMS
from traceprism.store.tables import Layout, Part, Table
from traceprism.support.arrays import Columns

GROUP_ROWS = 1 << 17
UNKNOWN = -1  # bytes or a root that the trace does not give

_INTERVAL = {"thread": "i4", "begin_ns": "i8", "end_ns": "i8"}
_CALL = {"site": "i8", "kind": "i4", "communicator": "i4"}  # a communicator of 0 is none, or unknown
# The columns of calls that only some traces need: their type, and what they hold where they are not stored.
_OPTIONAL: dict[str, tuple[str, str | int]] = {
    "bytes": ("i8", UNKNOWN),
    "root": ("i4", UNKNOWN),
    "context": ("i8", "site"),
    "depth": ("i4", 0),
}
CONTEXTS = Layout(
    "contexts",
    {"context": "i8", "parent": "i8", "function": "O", "file": "O", "line": "i8", "module": "O"}
    | {"operation": "i4", "site": "i8"},
    thread=None,
    repetitive=("function", "file", "module"),
)
MEMBERS = Layout("members", {"communicator": "i4", "thread": "i4"}, thread=None)  # as their collectives show
TRACKS = Layout("tracks", dict.fromkeys(("rank", "node", "kind", "device"), "i4"), thread=None)  # row = thread
# Row = thread. `begin_ns` and `end_ns` bound its bursts and calls. `has_state` marks those that efficiencies count.
_THREAD_TOTALS = (*BURST_SUMS, "bursts", "calls", "begin_ns", "end_ns", "has_state", "rank", "node")
THREAD_TOTALS = Layout("thread_totals", dict.fromkeys(_THREAD_TOTALS, "i8"), thread=None)


def call_layout(optional: Iterable[str]) -> Layout:
    """A call is any span but a burst. `context` is its node in the call tree, and `depth` counts the spans around it.

    `bytes` and `root` are those of a collective or one-sided call, and -1 if unknown.
    """
    stored = _CALL | {name: _OPTIONAL[name][0] for name in optional}
    implied = tuple((name, source) for name, (_, source) in _OPTIONAL.items() if name not in stored)
    return Layout("calls", _INTERVAL | stored, ("begin_ns", "end_ns"), repetitive=tuple(stored), implied=implied)


def burst_layout(counters: Iterable[str]) -> Layout:
    """A burst is one Running state, less any idle time in it. A counter is null where it was not read.

    `site_after` is the call that ends it. `site_before` is the function entered at its begin, or else the call that
    ended the thread's previous burst. 0 is none.
    """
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
        return Table(self.path, layout, tuple(Part(*part) for part in self.index.parts.get(layout.name, ())))

    @cached_property
    def bursts(self) -> Table:
        return self._table(burst_layout(self.index.counter_totals))

    @cached_property
    def calls(self) -> Table:
        return self._table(call_layout(self.index.call_columns))

    @cached_property
    def thread_totals(self) -> Columns:
        """The columns of THREAD_TOTALS. The first release stored fewer, and the others are then 0."""
        table = self._table(THREAD_TOTALS)
        stored = table.open(table.parts[0].file).names
        totals = replace(table, layout=replace(THREAD_TOTALS, columns=dict.fromkeys(stored, "i8"))).read()
        return dict.fromkeys(THREAD_TOTALS.columns, 0 * totals["rank"]) | totals

    @cached_property
    def tracks(self) -> Columns:
        """Each track's rank, node, TrackKind and device."""
        return self._table(TRACKS).read()

    @cached_property
    def contexts(self) -> dict[int, Context]:
        """The call tree, parents first."""
        rows = zip(*(column.tolist() for column in self._table(CONTEXTS).read().values()), strict=True)
        return {
            context: Context(
                context,
                parent,
                Frame(function.decode(), file.decode() or None, line or None, module.decode() or None),
                Operation(operation),
                site,
            )
            for context, parent, function, file, line, module, operation, site in rows
        }

    @cached_property
    def members(self) -> Columns:
        return self._table(MEMBERS).read()

    @cached_property
    def active_threads(self) -> np.ndarray:
        """The CPU threads that have a state: those that efficiencies count."""
        return np.flatnonzero(self.thread_totals["has_state"])

    @cached_property
    def first_threads(self) -> np.ndarray:
        """Of those, each rank's first."""
        return self.active_threads[np.unique(self.thread_totals["rank"][self.active_threads], return_index=True)[1]]

    @cached_property
    def sites(self) -> dict[int, Site]:
        return {site.site: site for site in self.index.sites}

    @property
    def counters(self) -> list[str]:
        """The counter columns in which some burst has a reading."""
        return [name for name, total in self.index.counter_totals.items() if total is not None]


def context_rows(contexts: Iterable[Context]) -> Columns:
    """As `Activity.contexts` reads them: an unknown text is empty, and an unknown line is 0."""

    def row(node: Context) -> tuple:
        function, file, module = (
            (text or "").encode() for text in (node.frame.function, node.frame.file, node.frame.module)
        )
        return node.context, node.parent, function, file, node.frame.line or 0, module, node.operation, node.site

    rows = list(map(row, contexts))
    return {
        name: np.array([row[at] for row in rows], dtype) for at, (name, dtype) in enumerate(CONTEXTS.columns.items())
    }
