"""What the analysis adds to a trace: marks for clusters and iterations."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from traceprism.model.window import Window
from traceprism.store.stream import MARKS, Mark
from traceprism.store.tables import Table
from traceprism.support.arrays import Columns, concat, take


@dataclass(frozen=True)
class Annotations:
    labels: Table | None = None  # thread, begin_ns, end_ns and label of each burst
    label_names: Mapping[int, str] = field(default_factory=dict)
    iterations: Sequence[Columns] = ()  # per depth: begin_ns, end_ns and iteration (counted from 1 in its region)

    @property
    def marks(self) -> list[Mark]:
        marks = []
        if self.labels is not None:
            marks.append(Mark(None, "Cluster ID", "clusters", max(self.label_names), self.label_names))
        for depth, iterations in enumerate(self.iterations):
            label = f"Iteration at depth {depth}" if depth else "Iteration"
            largest = iterations["iteration"].max(initial=1)
            marks.append(Mark(depth, label, f"iterations{depth or ''}", int(largest)))
        return marks

    def read(self, window: Window, whole: Window, marked_threads: np.ndarray, min_burst_ns: int = 0) -> Columns:
        """The marks in `window` of an output that spans `whole`, whose last instant belongs to it."""
        parts = [MARKS.empty()]
        if self.labels is not None:
            bursts = self.labels.read(["thread", "begin_ns", "end_ns", "label"], window)
            bursts = take(bursts, bursts["end_ns"] - bursts["begin_ns"] >= min_burst_ns)
            for rows, time, entering in _edges(bursts, window, whole):
                parts.append(_marks(rows["thread"], time, 0, rows["label"] * entering))
        for depth, iterations in enumerate(self.iterations):
            for rows, time, entering in _edges(iterations, window, whole):
                shown = entering | ~np.isin(time, iterations["begin_ns"]) | (time == whole.end)
                values = (rows["iteration"] * entering)[shown, None]
                parts.append(_marks(marked_threads, time[shown, None], (self.labels is not None) + depth, values))
        return concat(parts)


def _marks(*columns: np.ndarray | int) -> Columns:
    """The columns of MARKS, which broadcast."""
    return {name: column.ravel() for name, column in zip(MARKS.columns, np.broadcast_arrays(*columns), strict=True)}


def _edges(intervals: Columns, window: Window, whole: Window) -> list[tuple[Columns, np.ndarray, bool]]:
    """The rows that end in `window` and their times, then those that begin in it, all clipped to `whole`."""
    begin, end = np.maximum(intervals["begin_ns"], whole.begin), np.minimum(intervals["end_ns"], whole.end)
    edges = []
    for time, entering in ((end, False), (begin, True)):
        here = (begin < end) & window.holds(time)
        edges.append((take(intervals, here), time[here], entering))
    return edges
