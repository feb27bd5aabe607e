"""The analysis's marks as events, for the writers that work from a store's numbers."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from traceprism.formats.numbering import CLUSTER, ITERATION
from traceprism.store.stream import Records, Stream, join_records, single_events, take_pairs


def numbered(stream: Stream) -> Stream:
    """The stream with an event type for each mark, and their events among its records.

    The trace may have events of those types already. In a cut, ours replace them. A whole run keeps its own instead.
    """
    types = np.array([CLUSTER if mark.depth is None else ITERATION + mark.depth for mark in stream.marks], np.int64)
    clashes = any(event.type in types for event in stream.event_types)
    if not stream.marks or (clashes and not stream.selection):
        return replace(stream, marks=())

    def with_events(records: Records) -> Records:
        marks = records.marks
        if clashes:
            records = take_pairs(records, ~np.isin(records.pairs["type"], types))
        return join_records(
            records, single_events(marks["thread"], marks["time_ns"], types[marks["mark"]], marks["value"])
        )

    def read(function: Callable[[Records], Any]) -> Iterator[Any]:
        return stream.read(lambda records: function(with_events(records)))

    return replace(stream, read=read, mark_types=types.tolist())
