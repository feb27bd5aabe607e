"""The store as a Paraver trace again."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from traceprism.arrays import take
from traceprism.paraver.annotations import CLUSTER, Annotations
from traceprism.paraver.formatter import Records, format_records, join_records
from traceprism.paraver.originals import stored_companions, stored_header
from traceprism.paraver.output import write_trace
from traceprism.runtime.graph import stream_map
from traceprism.store.model import EVERYTHING, Window
from traceprism.store.store import EVENTS, MESSAGES, OTHER, STATES, Store, read_events
from traceprism.store.tiling import tile

_WINDOW_ROWS = 350_000


def export_trace(store: Store, path: Path, annotations: Annotations) -> int:
    """Write every record, in time order and in the original unit. Returns the size of the text."""
    if any(event.type == CLUSTER for event in store.manifest.event_types):
        annotations = Annotations()  # the trace's own labels are records too
    header = stored_header(store)
    ids = header.object_ids()

    def lines(window: Window) -> memoryview:
        records = read_records(store, window)
        states = take(records.states, window.holds(records.states["begin_ns"]))
        own = replace(records, states=states, other=store.table(OTHER).read(None, window))
        labels = annotations.events(window, EVERYTHING, np.empty(0, np.int32))
        return format_records(join_records(own, labels), ids, unit_ns=header.unit_ns)

    companions = stored_companions(store)
    if annotations.types:
        companions |= annotations.companions(companions.get(".pcf", b""))
    return write_trace(path, header.text(), stream_map("export", lines, list(time_windows(store))), companions)


def time_windows(store: Store, whole: Window = EVERYTHING) -> Iterator[Window]:
    """Consecutive windows over `whole`, each few enough records to hold in memory."""
    tables = [store.table(layout) for layout in (STATES, EVENTS, MESSAGES, OTHER)]

    def split(parts: list, window: Window, rows: int) -> list[Window]:
        on_one_thread = [part._replace(first_thread=0, last_thread=0) for part in parts]
        return tile(on_one_thread, window, rows)

    files = [part for table in tables for part in table.within(whole).parts]
    for coarse in split(files, whole, 8 * max((part.rows for part in files), default=1)):
        groups = [file.groups[index] for table in tables for file, index in table.row_groups(coarse)]
        yield from split(groups, coarse, _WINDOW_ROWS)


def read_records(store: Store, window: Window) -> Records:
    """The states that touch `window`, and the events and messages that start in it."""
    messages = store.table(MESSAGES).read(None, window)
    messages = take(messages, window.holds(messages["logical_send_ns"]))
    return Records(store.table(STATES).read(None, window), *read_events(store.table(EVENTS), None, window), messages)
