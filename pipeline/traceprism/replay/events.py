"""A run as batches of events in time order, for the sweep."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from traceprism.clustering.labels import NOISE
from traceprism.model.operations import kind_mask
from traceprism.model.window import Window
from traceprism.replay import kernels as k
from traceprism.replay.plan import Plan
from traceprism.replay.semantics import NETWORK_KINDS
from traceprism.store.tables import Part, Table
from traceprism.store.tiling import tile
from traceprism.support.arrays import Columns, concat, length, take
from traceprism.support.jit import tight_kernel

WINDOW_ROWS = 400_000
_MESSAGE_COLUMNS = ("sender", "receiver", "logical_send_ns", "logical_receive_ns", "size", "physical_receive_ns")


class Batch(NamedTuple):
    events: tuple
    rows: tuple
    end: int


@dataclass(frozen=True)
class Records:
    calls: Table
    messages: Table
    bursts: Table  # with their labels

    def windows(self, whole: Window, rows: int) -> list[Window]:
        """Of all threads, since any rank may depend on any other."""
        return _time_windows([part for table in vars(self).values() for part in table.parts], whole, rows)

    def batches(self, plan: Plan, stretches: Sequence[Window], rows: int) -> Iterator[Batch]:
        """Consecutive stretches, read only as far as they are asked for."""
        in_flight: list[Columns] = []
        for stretch in stretches:
            groups = [file.groups[at] for table in vars(self).values() for file, at in table.row_groups(stretch)]
            for window in _time_windows(groups, stretch, rows):
                messages = concat([*in_flight, self._new_messages(window, plan)])
                calls, bursts = self._calls(window, plan), self._bursts(window, plan)
                yield _batch(plan, window, calls, messages, bursts, stretches[0])
                in_flight = [take(messages, messages["physical_receive_ns"] >= window.end)]

    def _calls(self, window: Window, plan: Plan) -> Columns:
        calls = self.calls.read(window=window)
        if not (wanted := np.array(kind_mask(NETWORK_KINDS))[calls["kind"]]).all():
            calls = take(calls, wanted)
        collectives, group = np.flatnonzero(calls["communicator"]), np.zeros(length(calls), np.int32)
        if plan.thread_key.any():  # each application has its own unknown communicator
            collectives = np.arange(len(group))
        keys = plan.thread_key[calls["thread"][collectives]] | calls["communicator"][collectives]
        group[collectives] = plan.group_keys.searchsorted(keys)
        return calls | {"group": group}

    def _new_messages(self, window: Window, plan: Plan) -> Columns:
        messages = self.messages.read(_MESSAGE_COLUMNS, window)
        messages = take(
            messages, window.holds(np.minimum(messages["logical_send_ns"], messages["physical_receive_ns"]))
        )
        count = length(messages)
        return messages | {"clocks": np.full((count, plan.lanes), k.NEVER), "label": np.zeros(count, np.int32)}

    def _bursts(self, window: Window, plan: Plan) -> Columns:
        bursts = self.bursts.read(window=window)
        bursts = bursts if plan.overlapping else take(bursts, bursts["label"] > NOISE)
        return bursts | {"label": np.where(bursts["label"] - NOISE < plan.labels, bursts["label"] - NOISE, 0).clip(0)}


def _time_windows(parts: Sequence[Part], whole: Window, rows: int) -> list[Window]:
    return tile([part._replace(first_thread=0, last_thread=0) for part in parts], whole, rows)


def _batch(plan: Plan, window: Window, calls: Columns, messages: Columns, bursts: Columns, first: Window) -> Batch:
    def only(times: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        return np.where(wanted, times, k.NEVER)

    if window.begin == first.begin:
        calls, bursts = (_open_at(window.begin, rows) for rows in (calls, bursts))
    entered, left = calls["begin_ns"].clip(first.begin), calls["end_ns"]
    sent, posted, received = (
        messages[f"{name}_ns"] for name in ("logical_send", "logical_receive", "physical_receive")
    )
    first_edge, end_edge = plan.edge_time.searchsorted([window.begin, window.end])
    times = {
        k.EDGE: plan.edge_time[first_edge:end_edge],
        k.ENTRY: entered,
        k.EXIT: left,
        k.SEND: only(sent, sent < received),
        k.RECEIVE: received,
        k.BURST_END: only(bursts["end_ns"], bursts["label"] > 0),
        k.FINISH: plan.finish_time.clip(first.begin),
    }
    if (instant := entered == left).any():
        times |= {k.EXIT: only(left, ~instant), k.INSTANT_EXIT: only(left, instant)}
    large = messages["size"] >= (0 if (plan.tables.site_flags & k.HANDSHAKES).any() else plan.eager_limit)
    times[k.POST] = only(posted, large & (sent < posted) & (posted <= received))
    if plan.overlapping:
        times |= {k.RESUME: bursts["begin_ns"].clip(first.begin), k.PAUSE: bursts["end_ns"]}
    rows = (
        (calls["thread"], calls["begin_ns"], calls["site"], calls["group"]),
        tuple(messages[name] for name in (*_MESSAGE_COLUMNS[:-1], "clocks", "label")),
        (bursts["thread"], bursts["end_ns"] - bursts["begin_ns"], bursts["label"]),
        int(first_edge),
    )
    return Batch(_in_order(times, window), rows, window.end)


def _open_at(time: int, rows: Columns) -> Columns:
    """A sweep that starts at `time` enters what is open then, but not what is just ending."""
    return take(rows, (rows["end_ns"] > time) | (rows["begin_ns"] == time))


def _in_order(times: dict[int, np.ndarray], window: Window) -> tuple[np.ndarray, int, np.ndarray]:
    """The kind and row of each event in the window, packed in a key; the bits of the row; and the events' times."""
    row_bits = max(map(len, times.values())).bit_length()
    keys, count = np.empty(sum(map(len, times.values())), np.int64), 0
    shift = row_bits + k.KIND_BITS
    for kind, own in times.items():
        count = _pack(own, window.begin, window.end, shift, kind << row_bits, keys, count)
    keys = keys[:count]
    if (window.end - window.begin).bit_length() + shift < 64:  # the time fits too, and sorting values is quickest
        keys.sort()
        return keys, row_bits, (keys >> shift) + window.begin
    keys &= (1 << shift) - 1
    when = np.concatenate([own[window.holds(own)] for own in times.values()])
    order = np.lexsort((keys, when))
    return keys[order], row_bits, when[order]


@tight_kernel
def _pack(times: np.ndarray, begin: int, end: int, shift: int, kind: int, keys: np.ndarray, count: int) -> int:
    for row in range(len(times)):
        keys[np.uint64(count)] = (times[row] - begin) << shift | kind | row
        count += (times[row] >= begin) & (times[row] < end)
    return count
