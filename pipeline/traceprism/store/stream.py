"""A run on its way out of the store: its records, window by window, and what they mean. Every writer takes this."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from traceprism.model.vocabulary import EventType, StateType
from traceprism.model.window import EVERYTHING, Window
from traceprism.store.selection import Selection
from traceprism.store.store import EVENTS, MESSAGES, OTHER, PAIRS, STATES, Store, read_events
from traceprism.store.tables import Layout
from traceprism.store.tiling import tile
from traceprism.support.arrays import Columns, concat, length, take

_WINDOW_ROWS = 350_000
MARKS = Layout("marks", {"thread": "i4", "time_ns": "i8", "mark": "i4", "value": "i8"})  # `mark` is a place in `marks`


@dataclass(frozen=True)
class Records:
    """Some records, in the store's layouts."""

    states: Columns = field(default_factory=STATES.empty)
    events: Columns = field(default_factory=EVENTS.empty)
    pairs: Columns = field(default_factory=PAIRS.empty)
    messages: Columns = field(default_factory=MESSAGES.empty)
    other: Columns = field(default_factory=OTHER.empty)
    marks: Columns = field(default_factory=MARKS.empty)


# Applies a function to the records that start in each window, perhaps on several threads, and gives the results in
# order. It may be called more than once.
Reader = Callable[[Callable[[Records], Any]], Iterator[Any]]


@dataclass(frozen=True)
class Mark:
    """What the analysis adds to each thread: a value that holds until the next, where 0 is none."""

    depth: int | None  # of the loops whose iterations it numbers; None for the clusters
    label: str
    view: str  # a name for files
    largest: int
    names: Mapping[int, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Stream:
    threads: Columns  # rank and node
    event_types: Sequence[EventType]
    state_types: Sequence[StateType]
    labels: Mapping[tuple[int, int], str]  # by event type and value
    windows: Sequence[Window]  # consecutive
    read: Reader
    marks: Sequence[Mark] = ()
    read_marks: Callable[[Window], Columns] = lambda _: MARKS.empty()  # those of `read`, and nothing else
    mark_types: Sequence[int] = ()  # once a writer has made events of the marks, the type of each
    selection: Selection | None = None  # if it is a part of a run, whose time then starts at 0
    salvaged: str | None = None

    @property
    def origin_ns(self) -> int:
        return self.selection.begin if self.selection else 0


def stream_of(store: Store, windows: Sequence[Window], read: Reader) -> Stream:
    """Records that `read` takes from `store`, with the store's meanings."""
    manifest = store.manifest
    meanings = manifest.event_types, manifest.state_types, store.value_labels
    return Stream(store.threads, *meanings, windows, read, salvaged=manifest.salvaged)


def take_pairs(records: Records, kept: np.ndarray) -> Records:
    """With only the type-value pairs of the mask `kept`."""
    rows = length(records.events)
    counts = np.bincount(np.repeat(np.arange(rows), records.events["pairs"])[kept], minlength=rows)
    return replace(
        records, events=take(records.events | {"pairs": counts}, counts > 0), pairs=take(records.pairs, kept)
    )


def join_records(*parts: Records) -> Records:
    """Among simultaneous records of one kind, those of earlier parts are written first."""
    return Records(**{name: concat([getattr(part, name) for part in parts]) for name in vars(parts[0])})


def single_events(
    thread: np.ndarray, time: np.ndarray | int, type: np.ndarray | int, value: np.ndarray | int
) -> Records:
    """One line per event, on no particular CPU. The arguments broadcast."""
    thread, time, type, value = (array.ravel() for array in np.broadcast_arrays(thread, time, type, value))
    zeros = np.zeros(len(thread), np.int32)
    rows = {"thread": thread, "cpu": zeros, "time_ns": time, "pairs": zeros + 1, "signs": zeros}
    return Records(events=rows, pairs={"type": type, "value": value})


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
