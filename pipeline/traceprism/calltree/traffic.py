"""Communication by call site, communicator and size."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, cast

import numpy as np
import pyarrow as pa

from traceprism.calltree import kernels
from traceprism.calltree.names import Names
from traceprism.model.operations import ENCLOSING, CallKind, Operation
from traceprism.model.results.call_tree import Traffic
from traceprism.model.window import Window
from traceprism.spans.activity import Activity
from traceprism.store.tables import Table
from traceprism.support.arrays import Columns, concat, factorize, hash_slots, index_keys, take

KINDS = ("point_to_point", "collective", "one_sided")
_MESSAGE, _COLLECTIVE, _ONE_SIDED = range(3)
_NO_PLACE = 0  # of messages that lie in no call
_COUNTED_AS_CALL = -2  # marks a message that only repeats a one-sided call
# A row's key is its place, its communicator and its bin. Bin 0 is an unknown size, bin 1 is empty, and bin b > 1 begins
# at 2^(b - 2) bytes. A place comes twice, for its messages and for its own calls.
_BIN_BITS, _COMMUNICATOR_BITS = 7, 31
_LISTED = 32
_SENDING = {operation for operation in Operation if "SEND" in operation.name}
_SENDING |= {Operation.START_REQUESTS, Operation.REMOTE_ACCESS}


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
    sends: np.ndarray  # by slot
    threads: int

    @classmethod
    def of(cls, activity: Activity, names: Names) -> Self:
        calls = [node for node in activity.contexts.values() if node.operation not in ENCLOSING]
        slots, found = hash_slots(2 * len(calls)), {Place(None, None, None, _MESSAGE): _NO_PLACE}
        numbers = np.full((2, len(slots)), kernels.NO_NODE, np.int32)
        sends = np.zeros(len(slots), bool)
        for node, slot in zip(
            calls, index_keys(np.array([call.context for call in calls], np.int64), slots), strict=True
        ):
            where = node.frame.function, names.function(node.context), names.place(node.context)
            numbers[0, slot] = found.setdefault(Place(*where, _MESSAGE), len(found))
            sends[slot] = node.operation in _SENDING
            if node.operation == Operation.REMOTE_ACCESS:
                numbers[1, slot] = found.setdefault(Place(*where, _ONE_SIDED), len(found))
                numbers[0, slot] = _COUNTED_AS_CALL
            elif activity.sites[node.site].kind == CallKind.MPI_COLLECTIVE:
                numbers[1, slot] = found.setdefault(Place(*where, _COLLECTIVE), len(found))
        return cls(list(found), slots, numbers, sends, len(activity.tracks["rank"]))


def count_traffic(places: Places, calls: Columns, order: np.ndarray, messages: Table, window: Window) -> Columns:
    """The `key`, `count` and `bytes` of the collective and one-sided calls that begin in a window, and of its sends.

    `order` sorts the calls by thread and begin. `messages` are indexed by their logical send alone.
    """
    thread, begin, context = calls["thread"], calls["begin_ns"], calls["context"]
    place = kernels.look_up(thread, context, np.ones(places.threads, np.int8), places.slots, places.numbers)
    rows = np.flatnonzero(place >= 0)
    rows = rows[window.holds(begin[rows])]
    parts = [_counted(place[rows], calls["communicator"][rows], calls["bytes"][rows])]
    starts = np.searchsorted(thread.take(order), np.arange(places.threads + 1, dtype=np.int32))
    senders = (
        (begin.take(order), calls["end_ns"], context, order, starts),
        (places.slots, places.numbers[0], places.sends),
    )
    for sent in messages.scan(["sender", "logical_send_ns", "size"], window):
        found = kernels.sending_places(sent["sender"], sent["logical_send_ns"], *senders, _NO_PLACE)
        kept = slice(None) if found.min(initial=0) >= 0 else found >= 0
        parts.append(_counted(found[kept], np.zeros(1, np.int32), sent["size"][kept]))
    return add_traffic(parts)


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
    columns = {name: pa.array(np.array(values, object)[place], pa.string()) for name, values in texts.items()}
    columns["communicator"] = pa.array(communicator, mask=communicator == 0)
    columns["min_bytes"] = pa.array((size_bin > 1) << (size_bin - 2).clip(0, 62), mask=size_bin == 0)
    columns["count"] = pa.array(sums["count"].astype(np.int64))
    return pa.table(columns | {"bytes": pa.array(sums["bytes"].astype(float), mask=size_bin == 0)})


def summarise_traffic(table: pa.Table, activity: Activity) -> Traffic | None:
    """The summary's `traffic`, from `traffic_table`."""
    if not (rows := table.to_pylist()):
        return None
    sites = _sums(rows, "call", "function", "place", "kind", "communicator")
    least_count = sorted(site["count"] for site in sites)[-_LISTED:][0]
    sites.sort(key=lambda site: (-(site["bytes"] or 0), -site["count"]))
    communicators = _sums([row for row in rows if row["communicator"]], "communicator")
    communicators = sorted(communicators, key=lambda row: -row["count"])[:_LISTED]
    members, rank = activity.members, activity.thread_totals["rank"]
    for row in communicators:
        row["ranks"] = len(np.unique(rank[members["thread"][members["communicator"] == row["communicator"]]]))
    sizes = _sums([row for row in rows if row["min_bytes"] is not None], "kind", "min_bytes")
    found = {
        "sites": sites[:_LISTED] + [site for site in sites[_LISTED:] if site["count"] > least_count],
        "communicators": communicators,
        "sizes": sorted(sizes, key=lambda row: (KINDS.index(row["kind"]), row["min_bytes"])),
    }
    return cast(Traffic, found)


def _sums(rows: list[dict[str, Any]], *keys: str) -> list[dict[str, Any]]:
    """The count and bytes of the rows that are alike in `keys`. Bytes stay None if no row has them."""
    sums: dict[tuple, dict[str, Any]] = {}
    for row in rows:
        total = sums.setdefault(
            tuple(map(row.get, keys)), {key: row[key] for key in keys} | {"count": 0, "bytes": None}
        )
        total["count"] += row["count"]
        if row["bytes"] is not None:
            total["bytes"] = (total["bytes"] or 0) + int(row["bytes"])
    return list(sums.values())
