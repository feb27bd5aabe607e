"""A run's devices, and the windows in which it is read. A *device* is all streams with one rank and device number."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from traceprism.model.operations import Operation
from traceprism.model.tracks import NO_DEVICE, TrackKind
from traceprism.model.window import Window
from traceprism.spans.activity import Activity
from traceprism.store.tables import Table
from traceprism.store.tiling import tile
from traceprism.support.arrays import Columns, factorize
from traceprism.support.stretches import overlap

WINDOW_ROWS = 400_000
MEMORY = (Operation.DEVICE_COPY, Operation.DEVICE_FILL)
WORK = (Operation.KERNEL, Operation.CONCURRENT_COLLECTIVE, *MEMORY)


@dataclass(frozen=True)
class Run:
    """What every task needs. It holds no rows."""

    activity: Activity
    links: Table

    def __reduce__(self) -> tuple:
        return Run, (self.activity, self.links)

    @cached_property
    def rank(self) -> np.ndarray:
        """Of each thread."""
        return self.activity.tracks["rank"]

    @cached_property
    def _numbering(self) -> tuple[np.ndarray, np.ndarray]:
        tracks = self.activity.tracks
        streams = np.flatnonzero(tracks["kind"] == TrackKind.DEVICE_STREAM)
        keys, numbers = np.unique(
            self.rank[streams].astype(np.int64) << 32 | tracks["device"][streams], return_inverse=True
        )
        device = np.full(len(self.rank), NO_DEVICE)
        device[streams] = numbers
        return device, keys

    @property
    def device(self) -> np.ndarray:
        """Of each thread: its device's place in `devices`, or NO_DEVICE."""
        return self._numbering[0]

    @cached_property
    def devices(self) -> Columns:
        """The `rank` of each device, and its number there."""
        return {"rank": self._numbering[1] >> 32, "device": self._numbering[1] & 0xFFFFFFFF}

    def windows(self, span: Window) -> list[Window]:
        """They partition `span`, and none splits a rank's threads."""
        by_rank = [
            part._replace(first_thread=int(self.rank[part.first_thread]), last_thread=int(self.rank[part.last_thread]))
            for part in self.activity.calls.parts
        ]
        rows = max(WINDOW_ROWS, *(part.rows for part in by_rank))
        tiles = tile(by_rank, Window(span.begin, span.end + 1, 0, int(self.rank[-1]) + 1), rows)
        return [
            Window(part.begin, part.end, *self.rank.searchsorted([part.first_thread, part.end_thread]).tolist())
            for part in tiles
        ]

    def calls(self, names: tuple[str, ...], window: Window) -> Columns:
        """The calls that touch a window, each with its `operation` and `device`."""
        calls = self.activity.calls.read(("thread", "begin_ns", "end_ns", "site", *names), window)
        codes, first = factorize(calls["site"])
        operations = [self.activity.sites[site].operation for site in calls["site"][first].tolist()]
        return calls | {"operation": np.array(operations, np.int16)[codes], "device": self.device[calls["thread"]]}


def is_work(calls: Columns) -> np.ndarray:
    return (calls["device"] != NO_DEVICE) & np.isin(calls["operation"], WORK)


def intervals(rows: Columns, chosen: np.ndarray | slice = slice(None)) -> np.ndarray:
    return np.column_stack([rows["begin_ns"][chosen], rows["end_ns"][chosen]])


def time_within(stretches: np.ndarray, spans: np.ndarray) -> np.ndarray:
    """How much of each span the stretches cover."""
    return overlap(stretches, spans[:, 0], spans[:, 1]) if len(stretches) else np.zeros(len(spans), np.int64)
