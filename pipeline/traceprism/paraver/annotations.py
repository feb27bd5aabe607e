"""What the analysis adds to a trace: cluster and iteration events, their labels, and views that show them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from traceprism.arrays import Columns, take
from traceprism.paraver.formatter import Records, join_records, single_events
from traceprism.paraver.pcf import event_type_block
from traceprism.store.model import Window
from traceprism.store.tables import Table

CLUSTER = 90000001  # ClusteringSuite's event
ITERATION = 91000001  # plus the loop's depth

_VIEW = """#ParaverCFG
ConfigFile.Version: 3.4
ConfigFile.NumWindows: 1

window_name {name}
window_type single
window_id 1
window_width 900
window_height 200
window_comm_lines_enabled false
window_color_mode window_in_code_mode
window_maximum_y {largest}
window_minimum_y 1
window_level thread
window_begin_time_relative 0.0
window_end_time_relative 1.0
window_open true
window_selected_functions {{ 2, {{ {{thread, Last Evt Val}}, {{evt_type, =}} }} }}
window_filter_module evt_type 1 {type}
"""


@dataclass(frozen=True)
class Annotations:
    labels: Table | None = None  # thread, begin_ns, end_ns and label of each burst
    label_names: Mapping[int, str] = field(default_factory=dict)
    iterations: Sequence[Columns] = ()  # per depth: begin_ns, end_ns and iteration (counted from 1 in its region)

    @property
    def types(self) -> list[int]:
        return [CLUSTER] * (self.labels is not None) + [ITERATION + depth for depth in range(len(self.iterations))]

    def events(self, window: Window, whole: Window, marked_threads: np.ndarray, min_burst_ns: int = 0) -> Records:
        """The events in `window` of an output that spans `whole`, whose last instant belongs to it."""
        parts = [Records()]
        if self.labels is not None:
            bursts = self.labels.read(["thread", "begin_ns", "end_ns", "label"], window)
            bursts = take(bursts, bursts["end_ns"] - bursts["begin_ns"] >= min_burst_ns)
            for rows, time, entering in _edges(bursts, window, whole):
                parts.append(single_events(rows["thread"], time, CLUSTER, rows["label"] * entering))
        for depth, iterations in enumerate(self.iterations):
            for rows, time, entering in _edges(iterations, window, whole):
                shown = entering | ~np.isin(time, iterations["begin_ns"]) | (time == whole.end)
                values = (rows["iteration"] * entering)[shown, None]
                parts.append(single_events(marked_threads, time[shown, None], ITERATION + depth, values))
        return join_records(*parts)

    def companions(self, pcf: bytes) -> dict[str, bytes]:
        """The .pcf with our labels added, and the views, by suffix."""
        blocks, views = "", {}
        if self.labels is not None:
            blocks += event_type_block(CLUSTER, "Cluster ID", {0: "End", **self.label_names})
            views[".clusters.cfg"] = _VIEW.format(name="Cluster ID", type=CLUSTER, largest=max(self.label_names))
        for depth, iterations in enumerate(self.iterations):
            name = f"Iteration at depth {depth}" if depth else "Iteration"
            blocks += event_type_block(ITERATION + depth, name)
            view = _VIEW.format(name=name, type=ITERATION + depth, largest=iterations["iteration"].max(initial=1))
            views[f".iterations{depth or ''}.cfg"] = view
        return {".pcf": pcf + ("\n" + blocks if blocks else "").encode()} | {k: v.encode() for k, v in views.items()}


def _edges(intervals: Columns, window: Window, whole: Window) -> list[tuple[Columns, np.ndarray, bool]]:
    """The rows that end in `window` and their times, then those that begin in it, all clipped to `whole`."""
    begin, end = np.maximum(intervals["begin_ns"], whole.begin), np.minimum(intervals["end_ns"], whole.end)
    edges = []
    for time, entering in ((end, False), (begin, True)):
        here = (begin < end) & window.holds(time)
        edges.append((take(intervals, here), time[here], entering))
    return edges
