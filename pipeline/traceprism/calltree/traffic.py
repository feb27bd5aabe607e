"""Communication by call site, communicator and size."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from traceprism.calltree import kernels
from traceprism.calltree.names import Names
from traceprism.model.operations import ENCLOSING, CallKind, Operation
from traceprism.model.results.call_tree import Traffic
from traceprism.model.window import Window
from traceprism.spans.activity import Activity
from traceprism.store.tables import Table
from traceprism.support.arrays import Columns, concat, factorize, hash_slots, index_keys, take, thread_order

KINDS = ("point_to_point", "collective", "one_sided")
_MESSAGE, _COLLECTIVE, _ONE_SIDED = range(3)
_NO_PLACE = 0  # of messages that lie in no call
_COUNTED_AS_CALL = -2  # marks a message that only repeats a one-sided call
# A row's key is its place, its communicator and its bin. Bin 0 is an unknown size, bin 1 is empty, and bin b > 1 begins
# at 2^(b - 2) bytes. A place comes twice, for its messages and for its own calls.
_BIN_BITS, _COMMUNICATOR_BITS = 7, 31
_LISTED = 32


class Place(NamedTuple):
    """A call as the user knows it."""

    call: str | None
    function: str | None
    place: str | None
    kind: int  # in KINDS


@dataclass(frozen=True, eq=False)
class Places:
    """The distinct places of calls. By a context's slot, `numbers` has that of its messages, and that of the call."""

    listed: list[Place]
    slots: np.ndarray
    numbers: np.ndarray
    threads: int

    @classmethod
    def of(cls, activity: Activity, names: Names) -> Self:
        calls = [node for node in activity.contexts.values() if node.operation not in ENCLOSING]
        slots, found = hash_slots(2 * len(calls)), {Place(None, None, None, _MESSAGE): _NO_PLACE}
        numbers = np.full((2, len(slots)), kernels.NO_NODE, np.int32)
        for node, slot in zip(
            calls, index_keys(np.array([call.context for call in calls], np.int64), slots), strict=True
        ):
            where = node.frame.function, names.function(node.context), names.place(node.context)
            numbers[0, slot] = found.setdefault(Place(*where, _MESSAGE), len(found))
            if node.operation == Operation.REMOTE_ACCESS:
                numbers[1, slot] = found.setdefault(Place(*where, _ONE_SIDED), len(found))
                numbers[0, slot] = _COUNTED_AS_CALL
            elif activity.sites[node.site].kind == CallKind.MPI_COLLECTIVE:
                numbers[1, slot] = found.setdefault(Place(*where, _COLLECTIVE), len(found))
        return cls(list(found), slots, numbers, len(activity.tracks["rank"]))

    def look_up(self, calls: Columns, row: int) -> np.ndarray:
        return kernels.look_up(
            calls["thread"], calls["context"], np.full(self.threads, row, np.int8), self.slots, self.numbers
        )


def count_traffic(places: Places, calls: Columns, messages: Table, window: Window) -> Columns:
    """The `key`, `count` and `bytes` of the collective and one-sided calls that begin in a window, and of its sends."""
    place = places.look_up(calls, 1)
    rows = np.flatnonzero(place >= 0)
    rows = rows[window.holds(calls["begin_ns"][rows])]
    parts = [_counted(place[rows], calls["communicator"][rows], calls["bytes"][rows])]
    sending: tuple[np.ndarray, ...] = ()
    for sent in messages.scan(["sender", "logical_send_ns", "size"], window):
        if not sending:
            place, sending = _senders(places, calls)
        sent = sent if (inside := window.holds(sent["logical_send_ns"])).all() else take(sent, inside)
        found = place[kernels.sending_calls(sent["sender"], sent["logical_send_ns"], sending)]
        kept = slice(None) if found.min(initial=0) >= 0 else found >= 0
        parts.append(_counted(found[kept], np.zeros(1, np.int32), sent["size"][kept]))
    return add_traffic(parts)


def _senders(places: Places, calls: Columns) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
    """The place of each call that can send, and one more for NO_CALL; and those calls as `sending_calls` wants."""
    place = places.look_up(calls, 0)
    order = thread_order(calls["thread"], calls["begin_ns"])
    order = order[place[order] != kernels.NO_NODE]
    starts = np.searchsorted(calls["thread"][order], np.arange(places.threads + 1, dtype=np.int32))
    return np.append(place[order], _NO_PLACE), (calls["begin_ns"][order], calls["end_ns"][order], starts)


def _counted(place: np.ndarray, communicator: np.ndarray, size: np.ndarray) -> Columns:
    known = size.clip(0).astype(float)
    size_bin = np.frexp(known)[1] + (size >= 0)
    key = (place.astype(np.int64) << _COMMUNICATOR_BITS | communicator) << _BIN_BITS | size_bin
    codes, first = factorize(key)
    return {"key": key[first], "count": np.bincount(codes).astype(float), "bytes": np.bincount(codes, known)}


def add_traffic(parts: Sequence[Columns]) -> Columns:
    """The sums by key."""
    rows = concat(parts)
    codes, first = factorize(rows["key"])
    return {"key": rows["key"][first]} | {name: np.bincount(codes, rows[name]) for name in ("count", "bytes")}


def traffic_table(places: Places, sums: Columns) -> pa.Table:
    """A row for each place, communicator and bin of sizes."""
    sums = take(sums, np.argsort(sums["key"]))
    rest, size_bin = np.divmod(sums["key"], 1 << _BIN_BITS)
    place, communicator = np.divmod(rest, 1 << _COMMUNICATOR_BITS)
    call, function, line, kind = zip(*places.listed, strict=True)
    texts = {"call": call, "function": function, "place": line, "kind": [KINDS[number] for number in kind]}
    columns = {name: pa.array(values, pa.string()).take(place) for name, values in texts.items()}
    columns["communicator"] = pa.array(communicator, mask=communicator == 0)
    columns["min_bytes"] = pa.array((size_bin > 1) << (size_bin - 2).clip(0, 62), mask=size_bin == 0)
    columns["count"] = pa.array(sums["count"].astype(np.int64))
    return pa.table(columns | {"bytes": pa.array(sums["bytes"].astype(float), mask=size_bin == 0)})


def summarise_traffic(table: pa.Table, activity: Activity) -> Traffic | None:
    """The summary's `traffic`, from `traffic_table`."""
    if not len(table):
        return None
    sites = _sums(table, ["call", "function", "place", "kind", "communicator"])
    leading = np.union1d(*(pc.sort_indices(sites, [(name, "descending")])[:_LISTED] for name in ("bytes", "count")))
    communicators = _sums(table.filter(pc.field("communicator").is_valid()), ["communicator"])
    communicators = _rows(communicators.sort_by([("count", "descending")])[:_LISTED])
    members, rank = activity.members, activity.thread_totals["rank"]
    for row in communicators:
        row["ranks"] = len(np.unique(rank[members["thread"][members["communicator"] == row["communicator"]]]))
    sizes = _sums(table.filter(pc.field("min_bytes").is_valid()), ["kind", "min_bytes"])
    found = {
        "sites": _rows(sites.take(leading).sort_by([("bytes", "descending"), ("count", "descending")])),
        "communicators": communicators,
        "sizes": sorted(_rows(sizes), key=lambda row: (KINDS.index(row["kind"]), row["min_bytes"])),
    }
    return cast(Traffic, found)


def _sums(table: pa.Table, keys: list[str]) -> pa.Table:
    sums = table.group_by(keys, use_threads=False).aggregate([("count", "sum"), ("bytes", "sum")])
    return sums.rename_columns({"count_sum": "count", "bytes_sum": "bytes"}).sort_by(
        [(key, "ascending") for key in keys]
    )


def _rows(table: pa.Table) -> list[dict[str, Any]]:
    return [row | {"bytes": None if row["bytes"] is None else int(row["bytes"])} for row in table.to_pylist()]
