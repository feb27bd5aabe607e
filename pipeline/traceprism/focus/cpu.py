"""How much of the time each thread was on a CPU, in calls as well as in bursts."""

import numpy as np

from traceprism.model.window import Window
from traceprism.runtime.graph import compute, map_tasks, reduce_tree
from traceprism.spans.activity import Activity
from traceprism.store.store import EVENTS, Store, scan_events
from traceprism.store.tables import Table
from traceprism.support.stretches import sample_windows

_SAMPLED_EVENTS = 1 << 20


def cpu_shares(store: Store, activity: Activity, stretches: np.ndarray) -> np.ndarray:
    """By thread, from a sample of the stretches; NaN where the trace cannot tell.

    The time on a CPU is the task clock's, or else the cycles at the speed of the bursts that were not interrupted.
    """
    index, threads = activity.index, store.manifest.threads
    counter, rate = (index.cpu_clock, 1.0) if index.cpu_clock else ("cycles", index.full_speed_ghz)
    event = next((event for event in store.manifest.counters if event.column == counter), None)
    if not (event and rate):
        return np.full(threads, np.nan)
    events, span = store.table(EVENTS), store.span
    windows = sample_windows(stretches, _SAMPLED_EVENTS * (span.end - span.begin) // store.manifest.records["events"])
    jobs = [(Window(*window), events.within(Window(*window))) for window in windows.tolist()]
    counted, elapsed = compute(
        "CPU time", reduce_tree(sum, map_tasks(_count, jobs, counter=event.type, threads=threads))
    )
    return np.divide(counted, elapsed * rate, out=np.full(threads, np.nan), where=elapsed > 0)


def _count(job: tuple[Window, Table], *, counter: int, threads: int) -> np.ndarray:
    """Each thread's count after its first reading in the window, and the time from that reading to its last."""
    window, events = job
    readings = [np.empty((3, 0), np.int64)]
    for rows, pairs in scan_events(events, ["thread", "time_ns", "pairs"], window):
        chosen = np.flatnonzero((pairs["type"] == counter) & (pairs["value"] >= 0))
        row = rows["pairs"].cumsum().searchsorted(chosen, "right")
        readings.append(np.array([rows["thread"][row], rows["time_ns"][row], pairs["value"][chosen]]))
    thread, time, value = np.concatenate(readings, axis=1)
    first, last = np.full(threads, window.end), np.full(threads, window.begin)
    np.minimum.at(first, thread, time)
    np.maximum.at(last, thread, time)
    return np.array([np.bincount(thread, value * (time > first[thread]), threads), (last - first).clip(min=0)])
