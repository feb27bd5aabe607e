"""The record tables of one trace."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from traceprism.model.window import EVERYTHING, Window
from traceprism.store.manifest import Manifest, read_manifest
from traceprism.store.tables import Layout, Part, Table, TableFile, TableWriter
from traceprism.support.arrays import Columns, concat, take

STATES = Layout(
    "states", {"thread": "i4", "cpu": "i4", "begin_ns": "i8", "end_ns": "i8", "state": "i4"}, ("begin_ns", "end_ns")
)
# One row per group of simultaneous events. Its `pairs` type-value pairs are the next rows of the same row group of
# the same file in PAIRS.
EVENTS = Layout("events", {"thread": "i4", "cpu": "i4", "time_ns": "i8", "pairs": "i4", "signs": "i4"}, ("time_ns",))
PAIRS = Layout("pairs", {"type": "u4", "value": "i8"}, thread=None, repetitive=("type",))
UNSIGNED_VALUES, SIGNED_TYPES = 1, 2  # bits of `signs`: how to read the row's bit patterns
MESSAGES = Layout(
    "messages",
    {"sender": "i4", "sender_cpu": "i4", "logical_send_ns": "i8", "physical_send_ns": "i8"}
    | {"receiver": "i4", "receiver_cpu": "i4", "logical_receive_ns": "i8", "physical_receive_ns": "i8"}
    | {"size": "i8", "tag": "i8"},
    ("logical_send_ns", "physical_send_ns", "physical_receive_ns"),
    thread="sender",
)
# Lines that no analysis reads, kept as text.
OTHER = Layout("other", {"time_ns": "i8", "text": "O"}, ("time_ns",), thread=None, repetitive=("text",))
# The reader's links, other than messages. `kind` is a LinkKind. Only formats that record them have this table.
LINKS = Layout(
    "links",
    {"kind": "i4", "source": "i4", "source_ns": "i8", "target": "i4", "target_ns": "i8"},
    ("source_ns", "target_ns"),
    thread="source",
    repetitive=("kind",),
)
RECORD_LAYOUTS = (STATES, EVENTS, PAIRS, MESSAGES, OTHER)

THREADS = Layout("threads", {"rank": "i4", "application": "i4", "node": "i4"}, thread=None)  # row = thread
LABELS = Layout("labels", {"type": "u4", "value": "i8", "label": "O"}, thread=None, repetitive=("label",))


@dataclass(frozen=True)
class Store:
    path: Path

    @cached_property
    def manifest(self) -> Manifest:
        return read_manifest(self.path)

    def __reduce__(self) -> tuple:  # a worker reads what it needs itself
        return Store, (self.path,)

    def table(self, layout: Layout) -> Table:
        """A table that the reader did not write has no rows."""
        return Table(self.path, layout, tuple(Part(*part) for part in self.manifest.parts.get(layout.name, ())))

    @cached_property
    def threads(self) -> Columns:
        """Rank, application and node of each thread, all counted from 0. A rank's threads are consecutive."""
        return self.table(THREADS).read()

    @cached_property
    def value_labels(self) -> dict[tuple[int, int], str]:
        labels = self.table(LABELS).read()
        keys = zip(labels["type"].tolist(), labels["value"].tolist(), strict=True)
        return {key: label.decode() for key, label in zip(keys, labels["label"], strict=True)}

    @property
    def span(self) -> Window:
        """The run: from the first state's begin to the last one's end."""
        return Window(self.manifest.begin_ns or 0, self.manifest.end_ns or 0, 0, self.manifest.threads)


class RecordWriter:
    """Writes one shard's files, a block of records at a time."""

    def __init__(self, root: Path, stem: str) -> None:
        self._writers = {layout.name: TableWriter(root, layout, stem) for layout in RECORD_LAYOUTS}

    def write(self, block: dict[str, Columns]) -> None:
        states = block[STATES.name]
        # States that outlast the block get a row group of their own, or one long state would make every later
        # window read the whole block.
        overhang = states["end_ns"] > states["begin_ns"].max(initial=0)
        first = int(overhang.argmax()) if overhang.any() else len(overhang)
        near_end = first >= 0.99 * len(overhang)  # then a few others join them, and nothing is copied
        tables = [
            (STATES.name, take(states, rows)) for rows in (np.s_[:first, first:] if near_end else (~overhang, overhang))
        ]
        for name, columns in tables + [item for item in block.items() if item[0] != STATES.name]:
            self._writers[name].write(columns)

    def close(self) -> dict[str, list[Part]]:
        return {name: writer.close() for name, writer in self._writers.items()}


def scan_events(
    events: Table, names: Sequence[str] | None = None, window: Window = EVERYTHING
) -> Iterator[tuple[Columns, Columns]]:
    """The event rows in `window` and their pairs, one row group at a time. `names` must include `pairs`."""
    pairs_file: TableFile | None = None
    for file, index in events.row_groups(window):
        if pairs_file is None or pairs_file.path.name != file.path.name:
            pairs_file = TableFile(events.root / PAIRS.name / file.path.name, PAIRS)
        (rows, inside), pairs = file.read_within(index, names, window), pairs_file.read(index)
        if inside is not None:
            kept = np.flatnonzero(inside)
            if len(kept) and kept[-1] - kept[0] + 1 == len(kept):  # the usual case: rows in time order
                run, skipped = slice(kept[0], kept[-1] + 1), rows["pairs"][: kept[0]].sum()
                rows, pairs = take(rows, run), take(pairs, slice(skipped, skipped + rows["pairs"][run].sum()))
            else:
                rows, pairs = take(rows, kept), take(pairs, np.repeat(inside, rows["pairs"]))
        yield rows, pairs


def read_events(
    events: Table, names: Sequence[str] | None = None, window: Window = EVERYTHING
) -> tuple[Columns, Columns]:
    groups = list(scan_events(events, names, window)) or [(EVENTS.empty(names), PAIRS.empty())]
    return concat([rows for rows, _ in groups]), concat([pairs for _, pairs in groups])
