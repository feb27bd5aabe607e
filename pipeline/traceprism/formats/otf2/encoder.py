"""The compiled encoder: a timeline's steps in, the bytes of each location's event file out."""

from typing import NamedTuple

import numpy as np

from traceprism.formats.otf2 import records as r
from traceprism.formats.otf2.decoder import find, put_full, put_number
from traceprism.store import timeline as t
from traceprism.support.jit import kernel, rare_kernel, tight_kernel

U = np.uint64
CHUNK = 1 << 20
MAX_STEP_BYTES = 96  # what one step makes
LINE_ATTRIBUTE = 0
LAYOUTS = r.layouts(r.EVENT_FIELDS | {r.ATTRIBUTES: "nnbn"})  # a list of one: its id, type and value
WORLD, SELF = 0, 1  # the communicators that every archive has

# `size` is the bytes of the location's file so far, and `blocking` the receive that its current call both posts and
# completes, counted from 1. The last five describe the collective that it is in.
LOCATION = np.dtype(
    [
        (name, "i8")
        for name in (
            *("rank", "is_first", "size", "events", "time", "begun", "callee", "blocking"),
            *("collective", "comm", "root", "sent", "received"),
        )
    ]
)
# What a reading is.
IGNORED, GAUGE, COUNTER, COMMUNICATOR, ROOT, SENT, RECEIVED = range(7)
# Columns of `Tables.callees`.
OPERATION, IS_COLLECTIVE, BLOCKS = range(3)
_BYTE, _ONLY, _VALUES = b"bov"


class Tables(NamedTuple):
    layouts: np.ndarray
    callees: np.ndarray
    types: np.ndarray  # what a reading is, its metric, its value type, and a counter's place in `totals`
    comm_numbers: np.ndarray  # sorted; their communicators follow WORLD and SELF
    unknown_comm: int
    program_name: int


class Output(NamedTuple):
    data: np.ndarray
    filled: np.ndarray  # how much of `data`, and of `patches`
    patches: np.ndarray  # location, the place of a full chunk's header, and the number of its last event


@rare_kernel
def _record(own: np.void, time: int, kind: int, fields: tuple, layouts: np.ndarray, out: Output) -> None:
    data, at = out.data, out.filled[0]
    if time != own["time"]:
        data[at], own["time"] = r.TIMESTAMP, time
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
    own["size"] += at - out.filled[0]
    own["events"], out.filled[0] = own["events"] + (kind >= r.FIRST_EVENT), at


@rare_kernel
def _make_room(location: int, own: np.void, out: Output) -> None:
    """Start a chunk, unless the current one can take any step. Its header is completed when it is full."""
    at, left = out.filled[0], -own["size"] % CHUNK
    if left > MAX_STEP_BYTES:
        return
    if own["size"]:
        patch, out.filled[1] = out.patches[out.filled[1]], out.filled[1] + 1
        patch[0], patch[1], patch[2] = location, own["size"] + left - CHUNK, own["events"]
    for place in range(left):
        out.data[at + place] = r.END_OF_CHUNK
    out.data[at + left], out.data[at + left + 1] = r.CHUNK_HEADER, r.LITTLE_ENDIAN
    out.filled[0] = put_full(out.data, put_full(out.data, at + left + 2, own["events"] + 1), 0)
    own["size"], own["time"] = own["size"] + left + r.HEADER_SIZE, -1


@rare_kernel
def encode(steps: np.ndarray, locations: np.ndarray, totals: np.ndarray, tables: Tables, out: Output) -> None:
    for row in range(len(steps)):
        step = steps[row]
        own, time, action = locations[step[t.LANE]], step[t.TIME], step[t.ACTION]
        _make_room(step[t.LANE], own, out)
        if own["is_first"] and not own["begun"]:
            own["begun"] = True
            _record(own, time, r.PROGRAM_BEGIN, (tables.program_name, 0, 0, 0, 0), tables.layouts, out)
        if action == t.ENTER and step[t.LINE] >= 0:
            _record(
                own, time, r.ATTRIBUTES, (1, LINE_ATTRIBUTE, r.LINE_REFERENCE, step[t.LINE], 0), tables.layouts, out
            )
        if action == t.ENTER or action == t.LEAVE:
            _call(own, time, action == t.ENTER, step[t.WHAT], tables, out)
        elif action == t.READING:
            _reading(own, time, step[t.WHAT], step[t.VALUE], totals[step[t.LANE]], tables, out)
        elif t.SEND <= action <= t.RECEIVE:
            _message(own, step, locations[step[t.WHAT]]["rank"], tables, out)
        elif action == t.END and own["begun"]:
            _record(own, time, r.PROGRAM_END, (0, 0, 0, 0, 0), tables.layouts, out)


@tight_kernel
def _call(own: np.void, time: int, enters: bool, callee: int, tables: Tables, out: Output) -> None:
    if not enters and own["collective"] == callee + 1:
        fields = tables.callees[callee, OPERATION], own["comm"], own["root"], own["sent"], own["received"]
        _record(own, time, r.COLLECTIVE_END, fields, tables.layouts, out)
        own["collective"] = 0
    _record(own, time, r.ENTER if enters else r.LEAVE, (callee, 0, 0, 0, 0), tables.layouts, out)
    own["callee"] = callee if enters else -1
    if enters and tables.callees[callee, IS_COLLECTIVE]:
        _begin_collective(own, time, tables, out)


@rare_kernel
def _begin_collective(own: np.void, time: int, tables: Tables, out: Output) -> None:
    if not own["collective"] and own["callee"] >= 0 and tables.callees[own["callee"], OPERATION] >= 0:
        own["collective"], own["comm"], own["root"], own["sent"], own["received"] = own["callee"] + 1, WORLD, -1, 0, 0
        _record(own, time, r.COLLECTIVE_BEGIN, (0, 0, 0, 0, 0), tables.layouts, out)


@tight_kernel
def _reading(own: np.void, time: int, which: int, value: int, totals: np.ndarray, tables: Tables, out: Output) -> None:
    meaning = tables.types[which, 0]
    if meaning == GAUGE or (meaning == COUNTER and value >= 0):
        if meaning == COUNTER:
            value = totals[tables.types[which, 3]] = totals[tables.types[which, 3]] + value
        _record(own, time, r.METRIC, (tables.types[which, 1], 1, tables.types[which, 2], value, 0), tables.layouts, out)
    elif meaning == COMMUNICATOR:
        _begin_collective(own, time, tables, out)
        at = find(tables.comm_numbers, 0, len(tables.comm_numbers), value)
        own["comm"] = SELF + 1 + at if at >= 0 else tables.unknown_comm
    elif meaning == ROOT:
        own["root"] = (value - 1) & 0x7FFFFFFF
    elif meaning == SENT:
        own["sent"] = value
    elif meaning == RECEIVED:
        own["received"] = value


@tight_kernel
def _message(own: np.void, step: np.ndarray, peer: int, tables: Tables, out: Output) -> None:
    number, kind = step[t.MESSAGE] + 1, r.SEND
    fields = peer, WORLD, step[t.TAG] & 0x7FFFFFFF, max(step[t.VALUE], 0), number
    if step[t.ACTION] == t.RECEIVE:
        kind = r.RECV if own["blocking"] == number else r.IRECV
        own["blocking"] *= kind == r.IRECV
    elif step[t.ACTION] == t.POST:
        if own["callee"] >= 0 and tables.callees[own["callee"], BLOCKS] and not own["blocking"]:
            own["blocking"] = number
            return
        kind, fields = r.IRECV_REQUEST, (number, 0, 0, 0, 0)
    _record(own, step[t.TIME], kind, fields, tables.layouts, out)


@kernel
def gather(data: np.ndarray, starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Some stretches of `data`, one after the other."""
    joined, at = np.empty(sizes.sum(), np.uint8), 0
    for stretch in range(len(starts)):
        for place in range(sizes[stretch]):
            joined[U(at + place)] = data[U(starts[stretch] + place)]
        at += sizes[stretch]
    return joined
