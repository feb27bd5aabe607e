"""Moving a host's step marks to the time of its device, which may run a whole step behind."""

import numpy as np

from traceprism.model.links import LinkKind
from traceprism.model.tracks import TrackKind
from traceprism.model.window import Window
from traceprism.runtime.graph import compute, map_tasks, reduce_tree
from traceprism.spans.activity import Activity
from traceprism.store.store import LINKS, Store
from traceprism.store.tables import Table

_NEVER = 2**63 - 1


def on_device_time(store: Store, activity: Activity, thread: int, marks: np.ndarray) -> np.ndarray:
    """For each of a thread's rising `marks`, when its rank's busiest stream has finished all work launched before.

    That is the mark itself if the stream has caught up, or if the trace does not link launches to their work.
    """
    rank, links = activity.tracks["rank"], store.table(LINKS)
    threads = np.flatnonzero(rank == rank[thread])
    streams = threads[activity.tracks["kind"][threads] == TrackKind.DEVICE_STREAM]
    if not len(streams) or not links.rows:
        return marks
    stream = int(streams[activity.thread_totals["useful_ns"][streams].argmax()])
    parts = links.within(Window(first_thread=int(threads[0]), end_thread=int(threads[-1]) + 1)).split()
    found = compute("launches", reduce_tree(_least, map_tasks(_first_work, parts, stream=stream, marks=marks)))
    if found[-1] == _NEVER:
        return marks
    # Work that follows the last launch in the trace was launched after recording had stopped.
    following = np.minimum.accumulate(np.r_[found[:-1], 1 - found[-1]][::-1])[::-1][:-1]
    window = Window(first_thread=stream, end_thread=stream + 1)
    ends = map_tasks(_last_end, activity.calls.within(window).split(), window=window, limits=following)
    return np.maximum(marks, np.maximum.accumulate(-compute("steps", reduce_tree(_least, ends))))


def _least(parts: list[np.ndarray]) -> np.ndarray:
    return np.min(parts, axis=0)


def _first_work(links: Table, *, stream: int, marks: np.ndarray) -> np.ndarray:
    """The first begin of the work launched from each mark to the next; and then the last begin of all, negated."""
    found = np.full(len(marks) + 1, _NEVER)
    for rows in links.scan():
        chosen = (rows["kind"] == LinkKind.LAUNCH) & (rows["target"] == stream)
        begins, mark = rows["target_ns"][chosen], marks.searchsorted(rows["source_ns"][chosen], "right") - 1
        np.minimum.at(found, mark[mark >= 0], begins[mark >= 0])
        found[-1] = (-begins).min(initial=found[-1])
    return found


def _last_end(calls: Table, *, window: Window, limits: np.ndarray) -> np.ndarray:
    """The last end, negated, of the work that begins before each limit and not before the previous one."""
    found = np.zeros(len(limits) + 1, np.int64)
    for rows in calls.scan(["begin_ns", "end_ns"], window):
        np.minimum.at(found, limits.searchsorted(rows["begin_ns"], "right"), -rows["end_ns"])
    return found[:-1]
