"""Counter readings for the bursts that a cut splits: each keeps the share that its time inside stands for."""

import numpy as np

from traceprism.model.window import Window
from traceprism.spans.activity import Activity
from traceprism.store.store import Store
from traceprism.store.stream import Records, single_events
from traceprism.support.arrays import Columns, length, take


class EdgeCounters:
    """Sees the cut's records in time order.

    A burst split by the begin has its first reading lowered to what its mean rate gives since then. A burst split by
    the end gets one more reading there, at that rate since its last. Readings in between are left as measured.
    """

    def __init__(self, store: Store, activity: Activity, cut: Window) -> None:
        counters = sorted(store.manifest.counters, key=lambda counter: counter.type)
        self._cut, self._threads = cut, store.manifest.threads
        self._types = np.array([counter.type for counter in counters], np.int64)
        columns = [str(counter.column) for counter in counters]
        self._head, self._tail = (self._split_at(time, activity, columns) for time in (cut.begin, cut.end))
        self._head_is_read = np.zeros(self._head["counts"].shape, bool)
        self._tail_read_at = np.maximum(self._tail["begin_ns"], cut.begin)[:, None].repeat(len(columns), axis=1)
        self._tail_left = self._tail["counts"].copy()

    @staticmethod
    def _split_at(time: int, activity: Activity, columns: list[str]) -> Columns:
        bursts = activity.bursts.read(["thread", "begin_ns", "end_ns", *columns], Window(time, time + 1))
        bursts["counts"] = (
            np.array([bursts.pop(name) for name in columns], np.int64).reshape(len(columns), length(bursts)).T
        )
        bursts["rates"] = bursts["counts"] / (bursts["end_ns"] - bursts["begin_ns"])[:, None]
        split = np.flatnonzero((bursts["begin_ns"] < time) & (bursts["end_ns"] > time))
        return take(bursts, split[np.argsort(bursts["thread"][split])])

    def baselines(self) -> Records:
        burst, counter = np.nonzero(self._head["counts"] >= 0)
        return single_events(self._head["thread"][burst], self._cut.begin, self._types[counter], 0)

    def remainders(self) -> Records:
        due = (self._tail["counts"] >= 0) & (self._tail_read_at < self._cut.end)
        shares = np.rint(self._tail["rates"] * (self._cut.end - self._tail_read_at)).astype(np.int64)
        burst, counter = np.nonzero(due)
        values = np.minimum(shares, self._tail_left.clip(min=0))[due]
        return single_events(self._tail["thread"][burst], self._cut.end, self._types[counter], values)

    def prorate(self, records: Records) -> None:
        """Change the values of `records` in place."""
        values, pairs = records.pairs["value"], np.flatnonzero(np.isin(records.pairs["type"], self._types))
        row = np.repeat(np.arange(length(records.events)), records.events["pairs"])[pairs]
        readings = {"pair": pairs, "thread": records.events["thread"][row], "time": records.events["time_ns"][row]}
        readings["counter"] = np.searchsorted(self._types, records.pairs["type"][pairs])
        values[pairs[readings["time"] == self._cut.begin]] = 0  # they measure what came before
        readings = take(readings, readings["time"] > self._cut.begin)

        head = self._inside(self._head, readings)
        head = take(head, np.argsort(head["time"], kind="stable"))
        head = take(head, np.unique(head["burst"] * len(self._types) + head["counter"], return_index=True)[1])
        head = take(head, ~self._head_is_read[head["burst"], head["counter"]])
        cells = head["burst"], head["counter"]
        shares = np.rint(self._head["rates"][cells] * (head["time"] - self._cut.begin)).astype(np.int64)
        values[head["pair"]] = np.minimum(values[head["pair"]], shares)
        self._head_is_read[cells] = True

        tail = self._inside(self._tail, readings)
        np.maximum.at(self._tail_read_at, (tail["burst"], tail["counter"]), tail["time"])
        np.subtract.at(self._tail_left, (tail["burst"], tail["counter"]), values[tail["pair"]])

    def _inside(self, bursts: Columns, readings: Columns) -> Columns:
        """The readings that belong to one of `bursts`, with its row."""
        row_of = np.full(self._threads, -1)
        row_of[bursts["thread"]] = np.arange(length(bursts))
        readings = readings | {"burst": row_of[readings["thread"]]}
        readings = take(readings, readings["burst"] >= 0)
        burst, time = readings["burst"], readings["time"]
        measured = bursts["counts"][burst, readings["counter"]] >= 0
        return take(readings, measured & (bursts["begin_ns"][burst] < time) & (time <= bursts["end_ns"][burst]))
