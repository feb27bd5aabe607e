"""A run as batches of events in time order, for the sweep."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from traceprism.clustering.labels import NOISE
from traceprism.model.links import LinkKind
from traceprism.model.window import Window
from traceprism.replay import kernels as k
from traceprism.replay.messages import Messages
from traceprism.replay.plan import ReplayPlan
from traceprism.replay.state import NEVER, Does
from traceprism.store.tables import Part, Table
from traceprism.store.tiling import tile
from traceprism.support.arrays import Columns, concat, find_slots, length, take, thread_places
from traceprism.support.jit import tight_kernel

WINDOW_ROWS = 400_000
_CALL_COLUMNS = ("thread", "begin_ns", "end_ns", "site", "communicator")
_MESSAGE_COLUMNS = ("sender", "receiver", "logical_send_ns", "logical_receive_ns", "size", "physical_receive_ns")

# For a what-if: the `thread`, `time_ns` and `change_ns` of each change to the time of computation in a window.
type Changes = Callable[[Window], Columns]


class Batch(NamedTuple):
    events: tuple
    rows: k.Rows
    end: int


@dataclass(frozen=True)
class RunTables:
    calls: Table
    messages: Table
    bursts: Table  # with their labels
    links: Table

    @property
    def all(self) -> tuple[Table, ...]:
        return self.calls, self.messages, self.bursts, self.links

    def kept_open(self) -> RunTables:
        return RunTables(*(table.kept_open() for table in self.all))

    def windows(self, whole: Window, rows: int) -> list[Window]:
        """Of all threads, since any rank may depend on any other."""
        return time_windows([part for table in self.all for part in table.parts], whole, rows)

    def batches(
        self, plan: ReplayPlan, stretches: Sequence[Window], rows: int, changes: Changes | None
    ) -> Iterator[Batch]:
        """Consecutive stretches, read only as far as they are asked for."""
        in_flight: list[Columns] = []
        for stretch in stretches:
            groups = [file.groups[at] for table in self.all for file, at in table.row_groups(stretch)]
            for window in time_windows(groups, stretch, rows):
                links = self.links.read(["kind", "source", "source_ns", "target_ns"], window)
                messages = concat(
                    [*in_flight, self._new_messages(window, plan, links, window.begin == stretches[0].begin)]
                )
                spans = self._calls(window, plan), self._bursts(window, plan)
                if window.begin == stretches[0].begin:
                    spans = _open_at(window.begin, spans[0]), _open_at(window.begin, spans[1])
                yield _batch(plan, window, stretches[0].begin, *spans, messages, links, changes)
                last = np.maximum(messages["physical_receive_ns"], messages["completed_ns"])
                in_flight = [take(messages, last >= window.end)]

    def _calls(self, window: Window, plan: ReplayPlan) -> Columns:
        operands = ("bytes", "root") if plan.has_calls(Does.SYNCHRONISES | Does.OVERLAPS | Does.JOINS) else ()
        calls = self.calls.read(_CALL_COLUMNS + operands, window)
        calls["site"] = find_slots(plan.tables.site_slots, calls["site"])
        if not (wanted := plan.tables.site_does[calls["site"]] != 0).all():
            calls = take(calls, wanted)
        collectives, group = np.flatnonzero(calls["communicator"]), np.zeros(length(calls), np.int32)
        if plan.thread_key.any():  # each application has its own unknown communicator
            collectives = np.arange(len(group))
        keys = plan.thread_key[calls["thread"][collectives]] | calls["communicator"][collectives]
        group[collectives] = plan.group_keys.searchsorted(keys)
        size, root = (calls.get(name, group) for name in ("bytes", "root"))
        return calls | {
            "group": group,
            "bytes": size.astype(np.int64, copy=False),
            "root": root.astype(np.int32, copy=False),
        }

    def _new_messages(self, window: Window, plan: ReplayPlan, links: Columns, is_first: bool) -> Columns:
        messages = self.messages.read(_MESSAGE_COLUMNS, window)
        new = replace(window, begin=NEVER) if is_first else window
        messages = take(messages, new.holds(np.minimum(messages["logical_send_ns"], messages["physical_receive_ns"])))
        count = length(messages)
        return messages | {
            "completed_ns": _completions(messages, take(links, links["kind"] == LinkKind.SEND_REQUEST)),
            "clocks": np.full((count, plan.lanes), NEVER),
            "label": np.zeros(count, np.int32),
            "holds": np.zeros(count, np.int8),
        }

    def _bursts(self, window: Window, plan: ReplayPlan) -> Columns:
        bursts = self.bursts.read(["thread", "begin_ns", "end_ns", "label"], window)
        bursts = bursts if plan.overlapping else take(bursts, bursts["label"] > NOISE)
        return bursts | {"label": np.where(bursts["label"] - NOISE < plan.labels, bursts["label"] - NOISE, 0).clip(0)}


def time_windows(parts: Sequence[Part], whole: Window, rows: int) -> list[Window]:
    return tile([part._replace(first_thread=0, last_thread=0) for part in parts], whole, rows)


def _completions(messages: Columns, requests: Columns) -> np.ndarray:
    """When the request of each message's send was completed. Of sends that start together, the last counts."""
    completed = np.full(length(messages), NEVER)
    if length(requests):
        starts = (messages["sender"], messages["logical_send_ns"]), (requests["source"], requests["source_ns"])
        sent, started = thread_places(*starts)
        order = np.lexsort((requests["target_ns"], started))
        at = order[started[order].searchsorted(sent, "right") - 1]
        completed = np.where(started[at] == sent, requests["target_ns"][at], NEVER)
    return completed


def _only(times: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    return np.where(wanted, times, NEVER)


def _batch(
    plan: ReplayPlan,
    window: Window,
    start: int,
    calls: Columns,
    bursts: Columns,
    messages: Columns,
    links: Columns,
    changes: Changes | None,
) -> Batch:
    """`start` is when the sweep began: what was open then is entered then."""
    entered, left = calls["begin_ns"].clip(start), calls["end_ns"]
    sent, posted, received = (
        messages[f"{name}_ns"] for name in ("logical_send", "logical_receive", "physical_receive")
    )
    least = 0 if plan.has_calls(Does.HOLDS_ANY) else plan.tables.network.eager_limit
    holding, requests = messages["size"] >= least, take(links, links["kind"] == LinkKind.COLLECTIVE_REQUEST)
    changed = changes(window) if changes else dict.fromkeys(("thread", "time_ns", "change_ns"), np.empty(0, np.int64))
    first_edge, end_edge = plan.edge_time.searchsorted([window.begin, window.end])
    times = {
        k.EDGE: plan.edge_time[first_edge:end_edge],
        k.ENTRY: entered,
        k.EXIT: left,
        k.SEND: _only(sent, sent < received),
        k.RECEIVE: received,
        k.COLLECTIVE_DONE: requests["target_ns"],
        k.BURST_END: _only(bursts["end_ns"], bursts["label"] > 0),
        k.CHANGE: changed["time_ns"],
        k.FINISH: plan.finish_time.clip(start),
    }
    if (instant := entered == left).any():
        times |= {k.EXIT: _only(left, ~instant), k.INSTANT_EXIT: _only(left, instant)}
    if holding.any():
        times[k.POST] = _only(posted, holding & (sent < posted) & (posted <= received))
        times[k.SEND_DONE] = _only(messages["completed_ns"], holding)
    if plan.overlapping:
        times |= {k.RESUME: bursts["begin_ns"].clip(start), k.PAUSE: bursts["end_ns"]}
    rows = k.Rows(
        tuple(calls[name] for name in ("thread", "begin_ns", "site", "group", "bytes", "root")),
        Messages(*(messages[name] for name in Messages._fields)),
        (bursts["thread"], bursts["end_ns"] - bursts["begin_ns"], bursts["label"].astype(np.int32, copy=False)),
        (requests["source"], requests["source_ns"]),
        (changed["thread"].astype(np.int64, copy=False), changed["change_ns"]),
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
