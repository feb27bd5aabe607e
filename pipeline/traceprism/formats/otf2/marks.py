"""The analysis's marks, clusters and iterations, as metric events among a location's own."""

import tempfile
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import numpy as np

from traceprism.formats.otf2 import records as r
from traceprism.formats.otf2.decoder import PADDING, put_number
from traceprism.formats.otf2.encoded import Encoded
from traceprism.formats.otf2.ticks import LocationClock
from traceprism.runtime.graph import stream_map
from traceprism.store.stream import Stream
from traceprism.support.arrays import Columns, concat, length, offsets, thread_order
from traceprism.support.jit import kernel

RUN_ROWS = 1 << 20  # marks that are sorted at once
_MARK = np.dtype([("time_ns", "i8"), ("value", "i4"), ("mark", "i4")])
_MAX_EVENT_BYTES = 24


class MarksByThread:
    """Marks come in order of time, and locations are written one by one. So runs of them are sorted into a file."""

    def __init__(self, stream: Stream, folder: Path | None) -> None:
        self._scratch = tempfile.TemporaryDirectory(dir=folder)
        self._path, self._threads = Path(self._scratch.name) / "marks", length(stream.threads)
        self._runs: list[np.ndarray] = []  # for each, the row in the file where each thread's marks start
        held: list[Columns] = []
        for marks in stream_map("marks", stream.read_marks, stream.windows) if stream.marks else ():
            held.append(marks)
            if sum(map(length, held)) >= RUN_ROWS:
                self._spill(concat(held))
                held = []
        if held:
            self._spill(concat(held))

    def _spill(self, marks: Columns) -> None:
        order = np.argsort(marks["time_ns"], kind="stable")
        order = order[thread_order(marks["thread"][order], marks["time_ns"][order])]
        rows = np.empty(len(order), _MARK)
        for name in ("time_ns", "value", "mark"):
            rows[name] = marks[name][order]
        with self._path.open("ab") as file:
            file.write(rows.view(np.uint8).data)
        first = self._runs[-1][-1] if self._runs else 0
        self._runs.append(first + offsets(np.bincount(marks["thread"], minlength=self._threads)))

    def of_thread(self, thread: int) -> Iterator[np.ndarray]:
        for starts in self._runs:
            if rows := int(starts[thread + 1] - starts[thread]):
                yield np.fromfile(self._path, _MARK, rows, offset=int(starts[thread]) * _MARK.itemsize)

    def close(self) -> None:
        self._scratch.cleanup()


def with_marks(
    pieces: Iterator[Encoded], runs: Iterator[np.ndarray], clock: LocationClock, first_metric: int
) -> Iterator[Encoded]:
    """A location's pieces, none of them empty, with its marks. Each follows the events of its time.

    The marks of a run's last instant still precede the end of the program or thread, after which nothing may happen.
    """
    due, ticks, piece = np.empty(0, _MARK), np.empty(0, np.int64), next(pieces, None)
    for following in chain(pieces, [None]) if piece else ():
        assert piece
        until = piece.ticks[-1] if following else 2**63 - 1
        while (not len(due) or ticks[-1] < until) and (more := next(runs, None)) is not None:
            due, ticks = (
                np.concatenate([due, more]) if len(due) else more,
                np.concatenate([ticks, clock.ticks_at(more["time_ns"].copy())]),
            )
        if count := int(np.searchsorted(ticks, until)):
            times, metrics = ticks[:count].clip(piece.ticks[0], piece.ticks[-1]), due["mark"][:count].astype(np.int64)
            events = _metric_events(metrics + first_metric, due["value"][:count].astype(np.int64))
            last = len(piece.kinds) - (piece.kinds[-1] in (r.PROGRAM_END, r.THREAD_END))
            places = np.searchsorted(piece.ticks, times, side="right").clip(max=last)
            piece = piece.inserted(places, Encoded(*events, np.full(count, r.METRIC, np.uint8), times))
        yield piece
        piece, due, ticks = following, due[count:], ticks[count:]


@kernel
def _metric_events(metrics: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    data, starts = np.empty(len(values) * _MAX_EVENT_BYTES + PADDING, np.uint8), np.zeros(len(values) + 1, np.int64)
    for row in range(len(values)):
        start = starts[row]
        at = put_number(data, start + 2, metrics[row])
        data[at], data[at + 1] = 1, r.INT64  # one value, and its type
        starts[row + 1] = at = put_number(data, at + 2, values[row])
        data[start], data[start + 1] = r.METRIC, at - start - 2
    return data, starts
