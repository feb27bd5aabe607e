"""The loop that a program marks itself: with a range around each iteration, or an event at the start of each."""

import numpy as np

from traceprism.model.operations import Operation
from traceprism.runtime.graph import compute, map_tasks, reduce_tree
from traceprism.spans.activity import Activity
from traceprism.store.store import EVENTS, Store, scan_events
from traceprism.store.tables import Table
from traceprism.structure.device_time import on_device_time
from traceprism.structure.loops import Evidence, Loop
from traceprism.support.arrays import Columns, concat, take
from traceprism.support.errors import InputError


def step_loop(store: Store, activity: Activity) -> Loop | None:
    """The outermost steps of the first track that has any, however few, on the time of its device if it has one."""
    sites = [site.site for site in activity.index.sites if site.operation == Operation.STEP]
    if not sites:
        return None
    steps = compute("step marks", reduce_tree(_first_thread, map_tasks(_steps, activity.calls.split(), sites=sites)))
    steps = take(steps, np.lexsort((-steps["end_ns"], steps["begin_ns"])))
    begin, end = steps["begin_ns"], steps["end_ns"].clip(max=store.span.end)
    kept = (begin >= np.r_[0, np.maximum.accumulate(end)[:-1]]) & (begin < end)
    if not kept.any():
        return None
    marks = np.column_stack([begin[kept], end[kept]]).ravel()
    begin, end = on_device_time(store, activity, int(steps["thread"][0]), marks).reshape(-1, 2).T
    if (begin >= end).any():  # some step launches nothing, and is over before its device catches up
        begin, end = marks.reshape(-1, 2).T
    return Loop.timed(begin.copy(), end.copy(), Evidence.STEPS, 1.0)


def _steps(calls: Table, *, sites: list[int]) -> Columns:
    found = calls.layout.empty(names := ["thread", "begin_ns", "end_ns", "site"])
    for rows in calls.scan(names):
        found = _first_thread([found, take(rows, np.isin(rows["site"], sites))])
    return found


def marked_loop(store: Store, event_type: int) -> Loop:
    """From the first thread that has the event. The last iteration ends at a zero value, or after a usual period."""
    problem = f"structure.marker: {store.manifest.name} has"
    if all(event.type != event_type for event in store.manifest.event_types):
        raise InputError(f"{problem} no event of type {event_type}; `traceprism info` lists the types")
    parts = map_tasks(_marks, store.table(EVENTS).split(), event_type=event_type)
    marks = compute("marker events", reduce_tree(_first_thread, parts))
    begin = np.unique(marks["time"][marks["starts"]])
    begin = begin[store.span.holds(begin)]
    if len(begin) < 2:
        raise InputError(f"{problem} fewer than two non-zero events of type {event_type} on a thread")
    stops = marks["time"][marks["time"] > begin[-1]]
    last_end = stops.min() if len(stops) else begin[-1] + int(np.median(np.diff(begin)))
    end = np.r_[begin[1:], min(last_end, store.span.end)]
    return Loop.timed(begin, end, Evidence.MARKER, 1.0)


def _marks(events: Table, *, event_type: int) -> Columns:
    found: Columns = {"thread": np.empty(0, np.int32), "time": np.empty(0, np.int64), "starts": np.empty(0, bool)}
    for rows, pairs in scan_events(events, ["thread", "time_ns", "pairs"]):
        at = np.flatnonzero(pairs["type"] == event_type)
        row = np.searchsorted(rows["pairs"].cumsum(), at, side="right")
        marks = {"thread": rows["thread"][row], "time": rows["time_ns"][row], "starts": pairs["value"][at] != 0}
        found = _first_thread([found, marks])
    return found


def _first_thread(parts: list[Columns]) -> Columns:
    marks = concat(parts)
    return take(marks, marks["thread"] == marks["thread"].min(initial=2**31 - 1))
