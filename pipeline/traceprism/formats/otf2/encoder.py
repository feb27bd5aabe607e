"""The compiled encoder: a timeline's steps in, the bytes of each location's event file out."""

from typing import NamedTuple

import numpy as np

from traceprism.formats.otf2 import records as r
from traceprism.formats.otf2.decoder import find, put_full, put_number
from traceprism.formats.otf2.roots import SELF, WORLD, Roots, next_root
from traceprism.store import timeline as t
from traceprism.support.jit import kernel, rare_kernel, tight_kernel

U = np.uint64
CHUNK = 1 << 20
MAX_STEP_BYTES = 96  # what one step makes
LINE_ATTRIBUTE = 0
LAYOUTS = r.layouts(r.EVENT_FIELDS | {r.ATTRIBUTES: "nnbn"})  # a list of one: its id, type and value

# `size` is the bytes of the location's file so far, and `blocking` the receive that its current call both posts and
# completes, counted from 1. The last six describe the collective that it is in.
LOCATION = np.dtype(
    [
        (name, "i8")
        for name in (
            *("rank", "is_first", "size", "events", "time", "begun", "callee", "blocking"),
            *("collective", "entered", "comm", "root", "sent", "received"),
        )
    ]
)
# What a reading is.
IGNORED, GAUGE, COUNTER, COMMUNICATOR, ROOT, IS_ROOT, SENT, RECEIVED = range(8)
# Columns of `Tables.callees`.
OPERATION, IS_COLLECTIVE, BLOCKS, IS_ROOTED = range(4)
_BYTE, _ONLY, _VALUES = b"bov"


class Tables(NamedTuple):
    layouts: np.ndarray
    callees: np.ndarray
    types: np.ndarray  # what a reading is, its metric, its value type, and a counter's place in `totals`
    comm_numbers: np.ndarray  # sorted; their communicators follow WORLD and SELF
    unknown_comm: int
    program_name: int
    roots: Roots
    usual_root: int  # of a rooted collective that has no other
    is_cut: bool
    members: np.ndarray  # sorted: communicator << 32 | each of its ranks. Empty if roots count within communicators
    member_ranks: np.ndarray  # their ranks within it


class Output(NamedTuple):
    data: np.ndarray
    filled: np.ndarray  # how much of `data`, and of `patches`
    patches: np.ndarray  # location, the place of a full chunk's header, and the number of its last event


@rare_kernel
def _record(lane: np.void, time: int, kind: int, fields: tuple, layouts: np.ndarray, out: Output) -> None:
    data, at = out.data, out.filled[0]
    if time != lane["time"]:
        data[at], lane["time"] = r.TIMESTAMP, time
        at = put_full(data, at + 1, time)
    data[at] = kind
    body = at = at + 1 + (layouts[kind, 0] != _ONLY)
    for field in range(len(fields)):
        letter = layouts[kind, field]
        if letter == _VALUES:  # one value, and before it its type
            data[at] = fields[field]
            at = put_number(data, at + 1, fields[3])
        elif letter == _BYTE:
            data[at], at = fields[field], at + 1
        elif letter:
            at = put_number(data, at, fields[field])
    if layouts[kind, 0] != _ONLY:
        data[body - 1] = at - body
    lane["size"] += at - out.filled[0]
    lane["events"], out.filled[0] = lane["events"] + (kind >= r.FIRST_EVENT), at


@rare_kernel
def _make_room(location: int, lane: np.void, out: Output) -> None:
    """Start a chunk, unless the current one can take any step. Its header is completed when it is full."""
    at, left = out.filled[0], -lane["size"] % CHUNK
    if left > MAX_STEP_BYTES:
        return
    if lane["size"]:
        patch, out.filled[1] = out.patches[out.filled[1]], out.filled[1] + 1
        patch[0], patch[1], patch[2] = location, lane["size"] + left - CHUNK, lane["events"]
    for place in range(left):
        out.data[at + place] = r.END_OF_CHUNK
    out.data[at + left], out.data[at + left + 1] = r.CHUNK_HEADER, r.LITTLE_ENDIAN
    out.filled[0] = put_full(out.data, put_full(out.data, at + left + 2, lane["events"] + 1), 0)
    lane["size"], lane["time"] = lane["size"] + left + r.HEADER_SIZE, -1


@rare_kernel
def encode(steps: np.ndarray, locations: np.ndarray, totals: np.ndarray, tables: Tables, out: Output) -> None:
    for row in range(len(steps)):
        step = steps[row]
        lane, time, action = locations[step[t.LANE]], step[t.TIME], step[t.ACTION]
        _make_room(step[t.LANE], lane, out)
        if lane["is_first"] and not lane["begun"]:
            lane["begun"] = True
            _record(lane, time, r.PROGRAM_BEGIN, (tables.program_name, 0, 0, 0, 0), tables.layouts, out)
        if action == t.ENTER and step[t.LINE] >= 0:
            _record(
                lane, time, r.ATTRIBUTES, (1, LINE_ATTRIBUTE, r.LINE_REFERENCE, step[t.LINE], 0), tables.layouts, out
            )
        if action == t.ENTER or action == t.LEAVE:
            _call(lane, time, action == t.ENTER, step[t.WHAT], tables, out)
        elif action == t.READING:
            _reading(lane, time, step[t.WHAT], step[t.VALUE], totals[step[t.LANE]], tables, out)
        elif t.SEND <= action <= t.RECEIVE:
            _message(lane, step, locations[step[t.WHAT]]["rank"], tables, out)
        elif action == t.END and lane["begun"]:
            _record(lane, time, r.PROGRAM_END, (0, 0, 0, 0, 0), tables.layouts, out)


@tight_kernel
def _call(lane: np.void, time: int, enters: bool, callee: int, tables: Tables, out: Output) -> None:
    if not enters and lane["collective"] == callee + 1:
        fields = (
            tables.callees[callee, OPERATION],
            lane["comm"],
            _root(lane, callee, tables),
            lane["sent"],
            lane["received"],
        )
        _record(lane, time, r.COLLECTIVE_END, fields, tables.layouts, out)
        lane["collective"] = 0
    _record(lane, time, r.ENTER if enters else r.LEAVE, (callee, 0, 0, 0, 0), tables.layouts, out)
    lane["callee"] = callee if enters else -1
    if enters and tables.callees[callee, IS_COLLECTIVE]:
        _begin_collective(lane, time, tables, out)


@rare_kernel
def _root(lane: np.void, callee: int, tables: Tables) -> int:
    """That of the collective which ends, as a rank of its communicator."""
    if not tables.callees[callee, IS_ROOTED] or not len(tables.members):
        return lane["root"]
    reopened = tables.is_cut and lane["entered"] == 0
    marked = next_root(tables.roots, lane["comm"], tables.callees[callee, OPERATION], lane["rank"], reopened)
    root = lane["root"] if lane["root"] >= 0 else marked
    at = find(tables.members, 0, len(tables.members), lane["comm"] << 32 | root) if root >= 0 else -1
    return tables.member_ranks[at] if at >= 0 else 0 if lane["comm"] == SELF else tables.usual_root


@rare_kernel
def _begin_collective(lane: np.void, time: int, tables: Tables, out: Output) -> None:
    if not lane["collective"] and lane["callee"] >= 0 and tables.callees[lane["callee"], OPERATION] >= 0:
        lane["collective"], lane["comm"], lane["root"], lane["sent"], lane["received"] = (
            lane["callee"] + 1,
            WORLD,
            -1,
            0,
            0,
        )
        lane["entered"] = time
        _record(lane, time, r.COLLECTIVE_BEGIN, (0, 0, 0, 0, 0), tables.layouts, out)


@tight_kernel
def _reading(lane: np.void, time: int, which: int, value: int, totals: np.ndarray, tables: Tables, out: Output) -> None:
    meaning = tables.types[which, 0]
    if meaning == GAUGE or (meaning == COUNTER and value >= 0):
        if meaning == COUNTER:
            value = totals[tables.types[which, 3]] = totals[tables.types[which, 3]] + value
        _record(
            lane, time, r.METRIC, (tables.types[which, 1], 1, tables.types[which, 2], value, 0), tables.layouts, out
        )
    elif meaning == COMMUNICATOR:
        _begin_collective(lane, time, tables, out)
        at = find(tables.comm_numbers, 0, len(tables.comm_numbers), value)
        lane["comm"] = SELF + 1 + at if at >= 0 else tables.unknown_comm
    elif meaning == ROOT:
        lane["root"] = (value - 1) & 0x7FFFFFFF
    elif meaning == IS_ROOT and value > 0:
        lane["root"] = lane["rank"]
    elif meaning == SENT:
        lane["sent"] = value
    elif meaning == RECEIVED:
        lane["received"] = value


@tight_kernel
def _message(lane: np.void, step: np.ndarray, peer: int, tables: Tables, out: Output) -> None:
    number, kind = step[t.MESSAGE] + 1, r.SEND
    fields = peer, WORLD, step[t.TAG] & 0x7FFFFFFF, max(step[t.VALUE], 0), number
    if step[t.ACTION] == t.RECEIVE:
        kind = r.RECV if lane["blocking"] == number else r.IRECV
        lane["blocking"] *= kind == r.IRECV
    elif step[t.ACTION] == t.POST:
        if lane["callee"] >= 0 and tables.callees[lane["callee"], BLOCKS] and not lane["blocking"]:
            lane["blocking"] = number
            return
        kind, fields = r.IRECV_REQUEST, (number, 0, 0, 0, 0)
    _record(lane, step[t.TIME], kind, fields, tables.layouts, out)


@kernel
def gather(data: np.ndarray, starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Some stretches of `data`, one after the other."""
    joined, at = np.empty(sizes.sum(), np.uint8), 0
    for stretch in range(len(starts)):
        for place in range(sizes[stretch]):
            joined[U(at + place)] = data[U(starts[stretch] + place)]
        at += sizes[stretch]
    return joined
