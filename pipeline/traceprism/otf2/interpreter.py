"""The compiled interpreter: a location's records in; states, events and the ends of messages out.

OTF2 has no states. A thread is in the state of the MPI call that it is in, or else of its innermost region. Outside
all regions a rank's first thread runs, and the others are idle. Streams and metric locations get no states.
"""

from typing import NamedTuple

import numpy as np

from traceprism.arrays import mix
from traceprism.jit import rare_kernel, tight_kernel
from traceprism.otf2 import records as r
from traceprism.otf2.decoder import DRY, find, next_record, number
from traceprism.otf2.definitions import ALONE, FORKED, IN_TEAM, IN_THREAD, OTHER_SIZE, OTHER_START, SIZE, START, Lookup
from traceprism.otf2.locations import COMMS, CONTEXTS, METRICS, REGIONS, Files, corrected, resolve
from traceprism.otf2.regions import CALLER, IN_IO, KERNEL, MPI_IO, RECEIVED, ROOT, SENT, UNTRACED
from traceprism.paraver.extrae import COMMUNICATOR, FLUSH, MPI_P2P, USER_FUNCTION

U = np.uint64
IDLE = 0
HEADROOM = 512  # more rows of any table than one record makes
MAX_DEPTH, _SEARCH_DEPTH = 1 << 16, 64
WAYS = 16  # places where a request may be in its location's table
PENDING, CANCELLED = -1, -2  # in place of a receive's time


def _record(*names: str, **others: str) -> np.dtype:
    return np.dtype([*((name, "i8") for name in names), *others.items()])


THREAD = _record(
    *("thread", "rank", "type", "outside", "offset", "stack", "stack_size", "requests", "request_slots"),  # given
    *("now", "ticks", "begun", "done", "state", "since", "depth", "excess", "off", "flush_begin", "flush_end"),
    *("mpi_depth", "mpi_state", "mpi_entry", "mpi_ticks"),  # of the MPI call that it is in; depth 0 is none
    drift="f8",
)
# One end of a message. `order` is when it was posted, and `key` a hash of its ranks, communicator and tag.
END = _record("key", "order", "time", "size", "tag", thread="i4", receiver="i4")
REQUEST = _record("id", "row", "posted", "key")  # `row` counts the task's receives from 1; 0 is a free slot
FAULTS = (
    *("regions_never_left", "regions_never_entered", "regions_too_deep", "nested_mpi_calls"),
    *("undefined_references", "times_before_zero", "unmatched_sends"),
)
TALLY = _record("states", "events", "pairs", "sends", "receives", "late", "earlier_receives", *FAULTS)


class Clock(NamedTuple):
    origin_ticks: int
    origin_ns: int
    ns_per_tick: float
    horizon: int  # nothing later is read


class Memory(NamedTuple):
    threads: np.ndarray
    stacks: np.ndarray
    requests: np.ndarray
    totals: np.ndarray  # by location, each counter's last reading
    receives_any: np.ndarray  # by rank
    fields: np.ndarray


class Block(NamedTuple):
    """Columns of one length, filled as far as `tally` says."""

    tally: np.ndarray
    state_thread: np.ndarray
    state_begin: np.ndarray
    state_end: np.ndarray
    state: np.ndarray
    event_thread: np.ndarray
    event_time: np.ndarray
    event_pairs: np.ndarray
    event_ticks: np.ndarray
    pair_type: np.ndarray
    pair_value: np.ndarray
    sends: np.ndarray
    receives: np.ndarray  # in the order of posting; completion fills them in
    late: np.ndarray  # completed receives that an earlier block holds
    late_rows: np.ndarray


def new_block(rows: int) -> Block:
    dtypes = ["i4", "i8", "i8", "i4", "i4", "i8", "i4", "i8", "u4", "i8", END, END, END, "i8"]
    return Block(np.zeros(1, TALLY), *(np.empty(rows + HEADROOM, dtype) for dtype in dtypes))


@rare_kernel
def interpret(files: Files, lookup: Lookup, clock: Clock, memory: Memory, block: Block, until: int) -> bool:
    """Take each location up to the time `until`, or as far as its window goes. True if the block is full first."""
    tally, fields, room = block.tally[0], memory.fields, len(block.state) - HEADROOM
    for location in range(len(memory.threads)):
        own, cursor = memory.threads[location], files.cursors[location]
        while own["now"] < until and not own["done"]:
            if max(tally["pairs"], tally["states"], tally["sends"], tally["receives"], tally["late"]) >= room:
                return True
            ended = own["now"] > clock.horizon
            kind = 0 if ended else next_record(files.data, cursor, files.layouts, files.chunk, True, fields)
            if kind == r.TIMESTAMP:
                own["ticks"] = corrected(files, location, cursor["ticks"])
                time = _nanoseconds(own, clock, own["ticks"])
                tally["times_before_zero"] += time < 0
                own["now"] = max(own["now"], time)
                if own["flush_end"] and own["now"] > own["flush_begin"]:
                    _flush(own, block, min(own["now"], clock.horizon))
            elif kind == DRY:
                break
            elif kind <= 0:
                _finish(own, lookup, memory, block, clock.horizon)
            elif kind >= r.FIRST_EVENT:
                if not own["begun"]:
                    own["begun"], own["state"], own["since"] = True, own["outside"], own["now"]
                _event(kind, location, own, files, lookup, clock, memory, block)
    return False


@tight_kernel
def _nanoseconds(own: np.void, clock: Clock, ticks: int) -> int:
    elapsed = min(max((ticks - clock.origin_ticks) * clock.ns_per_tick * (1 + own["drift"]), -3e18), 3e18)
    return clock.origin_ns + own["offset"] + np.int64(np.rint(elapsed))


@tight_kernel
def _event(
    kind: int, location: int, own: np.void, files: Files, lookup: Lookup, clock: Clock, memory: Memory, block: Block
) -> None:
    fields, callee = memory.fields, -1
    if kind == r.ENTER or kind == r.LEAVE:
        at = resolve(files, location, REGIONS, lookup.region_ids, fields[0])
        callee = lookup.region_callees[at] if at >= 0 else -1
    elif kind == r.CONTEXT_ENTER or kind == r.CONTEXT_LEAVE:
        at = resolve(files, location, CONTEXTS, lookup.context_ids, fields[0])
        callee = lookup.context_callees[at] if at >= 0 else -1
    elif r.FORK <= kind <= r.TEAM_END or kind == r.THREAD_BEGIN or kind == r.THREAD_END:
        callee = FORKED if kind <= r.JOIN else IN_TEAM if kind <= r.TEAM_END else IN_THREAD
    else:
        if kind == r.METRIC:
            _metric(location, own, files, lookup, memory, block)
        elif kind == r.COLLECTIVE_END:
            _collective(own, resolve(files, location, COMMS, lookup.comm_ids, fields[1]), lookup, fields, block)
        elif r.SEND <= kind <= r.CANCELLED or r.PROBE <= kind <= r.IMRECV:
            _message(kind, location, own, files, lookup, memory, block)
        elif kind == r.MEASUREMENT:
            own["off"] = fields[0] == r.MEASUREMENT_OFF
            _settle(own, lookup, memory, block)
        elif kind == r.BUFFER_FLUSH:  # the event that filled the buffer follows, with the same time
            own["flush_begin"] = own["now"]
            own["flush_end"] = max(_nanoseconds(own, clock, corrected(files, location, fields[0])), own["now"])
        return
    if callee < 0:
        block.tally[0]["undefined_references"] += 1
    elif kind == r.ENTER or kind == r.CONTEXT_ENTER or kind == r.FORK or kind == r.TEAM_BEGIN or kind == r.THREAD_BEGIN:
        _enter(own, callee, lookup, memory, block)
    else:
        _leave(own, callee, lookup, memory, block)


@tight_kernel
def _put(own: np.void, block: Block, time: int, ticks: int, event_type: int, value: int) -> None:
    tally = block.tally[0]
    row = U(tally["events"] - 1)
    if not tally["events"] or block.event_time[row] != time or block.event_thread[row] != own["thread"]:
        row, tally["events"] = U(tally["events"]), tally["events"] + 1
        block.event_thread[row], block.event_time[row], block.event_pairs[row] = own["thread"], time, 0
        block.event_ticks[row] = ticks
    block.event_pairs[row] += 1
    block.pair_type[U(tally["pairs"])], block.pair_value[U(tally["pairs"])] = event_type, value
    tally["pairs"] += 1


@tight_kernel
def _switch(own: np.void, block: Block, time: int, state: int) -> None:
    if state == own["state"]:
        return
    if own["state"] != IDLE and time > own["since"] and own["type"] == r.CPU_THREAD:
        row = U(block.tally[0]["states"])
        block.state_thread[row], block.state[row] = own["thread"], own["state"]
        block.state_begin[row], block.state_end[row] = own["since"], time
        block.tally[0]["states"] += 1
    own["state"], own["since"] = state, time


@tight_kernel
def _settle(own: np.void, lookup: Lookup, memory: Memory, block: Block) -> None:
    """Change to the state that the stack implies."""
    state = lookup.callees[memory.stacks[own["stack"] + own["depth"] - 1], 2] if own["depth"] else own["outside"]
    _switch(own, block, own["now"], UNTRACED if own["off"] else own["mpi_state"] if own["mpi_depth"] else state)


@tight_kernel
def _enter(own: np.void, callee: int, lookup: Lookup, memory: Memory, block: Block) -> None:
    if own["depth"] == own["stack_size"]:
        own["excess"] += 1
        block.tally[0]["regions_too_deep"] += 1
        return
    top, event_type, value = own["stack"] + own["depth"], lookup.callees[callee, 0], lookup.callees[callee, 1]
    memory.stacks[top], own["depth"] = callee, own["depth"] + 1
    is_mpi = MPI_P2P <= event_type <= MPI_IO
    if is_mpi and own["mpi_depth"]:
        block.tally[0]["nested_mpi_calls"] += 1
    elif event_type:
        on_stream = own["type"] == r.GPU_STREAM and not is_mpi
        _put(own, block, own["now"], own["ticks"], KERNEL if on_stream else event_type, value)
        if is_mpi:
            own["mpi_depth"], own["mpi_state"] = own["depth"], lookup.callees[callee, 2]
            own["mpi_entry"], own["mpi_ticks"] = own["now"], own["ticks"]
            if own["depth"] > 1 and lookup.callees[memory.stacks[top - 1], 0] == USER_FUNCTION:
                _put(own, block, own["now"], own["ticks"], CALLER, lookup.callees[memory.stacks[top - 1], 1])
    _settle(own, lookup, memory, block)


@tight_kernel
def _pop(own: np.void, lookup: Lookup, memory: Memory, block: Block) -> bool:
    """Leave the innermost frame. True if it is a region's."""
    callee = memory.stacks[own["stack"] + own["depth"] - 1]
    event_type = lookup.callees[callee, 0]
    if own["depth"] == own["mpi_depth"]:
        _put(own, block, own["now"], own["ticks"], event_type, 0)
        own["mpi_depth"] = 0
    elif event_type and not MPI_P2P <= event_type <= MPI_IO:
        _put(own, block, own["now"], own["ticks"], KERNEL if own["type"] == r.GPU_STREAM else event_type, 0)
    own["depth"] -= 1
    return callee > IN_THREAD


@tight_kernel
def _leave(own: np.void, callee: int, lookup: Lookup, memory: Memory, block: Block) -> None:
    """Regions that are still open inside this one end with it."""
    if own["excess"]:
        own["excess"] -= 1
        return
    for depth in range(own["depth"], max(own["depth"] - _SEARCH_DEPTH, 0), -1):
        if memory.stacks[own["stack"] + depth - 1] == callee:
            while own["depth"] >= depth:
                block.tally[0]["regions_never_left"] += _pop(own, lookup, memory, block) and own["depth"] >= depth
            _settle(own, lookup, memory, block)
            return
    block.tally[0]["regions_never_entered"] += callee > IN_THREAD


@rare_kernel
def _finish(own: np.void, lookup: Lookup, memory: Memory, block: Block, horizon: int) -> None:
    """One step of ending a location, so that a deep stack cannot overfill the block."""
    now, own["now"] = own["now"], min(own["now"], horizon)
    if own["depth"]:
        block.tally[0]["regions_never_left"] += _pop(own, lookup, memory, block)
    else:
        _switch(own, block, own["now"], IDLE)
        own["done"] = True
    own["now"] = now


@rare_kernel
def _flush(own: np.void, block: Block, latest: int) -> None:
    state, end = own["state"], min(own["flush_end"], latest)
    for time, value in ((own["flush_begin"], 1), (end, 0)):
        _put(own, block, time, r.UNDEFINED, FLUSH, value)
        _switch(own, block, time, IN_IO if value else state)
    own["flush_end"] = 0


@rare_kernel
def _metric(location: int, own: np.void, files: Files, lookup: Lookup, memory: Memory, block: Block) -> None:
    metric, count, at = (
        resolve(files, location, METRICS, lookup.metric_ids, memory.fields[0]),
        memory.fields[1],
        memory.fields[2],
    )
    if metric < 0 or lookup.metric_spans[metric, 1] != count:
        block.tally[0]["undefined_references"] += 1
        return
    for member in range(lookup.metric_spans[metric, 0], lookup.metric_spans[metric, 0] + count):
        (value, at), total = number(files.data, at + 1), lookup.members[member, 1]
        if total >= 0:
            value, memory.totals[location, total] = value - memory.totals[location, total], value
        if lookup.members[member, 0] < 0:
            block.tally[0]["undefined_references"] += 1
        else:
            _put(own, block, own["now"], own["ticks"], lookup.members[member, 0], value)


@rare_kernel
def _collective(own: np.void, comm: int, lookup: Lookup, fields: np.ndarray, block: Block) -> None:
    """What the end of a collective tells is put at the call's entry. Each rank's MPI_COMM_SELF is one of its own."""
    block.tally[0]["undefined_references"] += comm < 0
    if comm < 0 or not own["mpi_depth"]:
        return
    shared = len(lookup.comms) + own["rank"] if lookup.comms[comm, START] == ALONE else comm
    for event_type, value in (
        (COMMUNICATOR, shared + 1),
        (ROOT, fields[2] + 1),
        (SENT, fields[3]),
        (RECEIVED, fields[4]),
    ):
        if value > 0:
            _put(own, block, own["mpi_entry"], own["mpi_ticks"], event_type, value)


@tight_kernel
def _peer(own: np.void, comm: int, peer: int, lookup: Lookup) -> int:
    """The world's rank of a communicator's, or -1."""
    if comm < 0:
        return -1
    start, size = lookup.comms[comm, START], lookup.comms[comm, SIZE]
    if (
        lookup.comms[comm, OTHER_SIZE]
        and find(lookup.first_groups, 0, len(lookup.first_groups), comm << 32 | own["rank"]) >= 0
    ):
        start, size = lookup.comms[comm, OTHER_START], lookup.comms[comm, OTHER_SIZE]
    if start == ALONE:
        return own["rank"]
    return lookup.comm_ranks[start + peer] if 0 <= peer < (size if start else lookup.ranks) else -1


@rare_kernel
def _message(
    kind: int, location: int, own: np.void, files: Files, lookup: Lookup, memory: Memory, block: Block
) -> None:
    fields, tally, key = memory.fields, block.tally[0], 0
    entry, sends = own["mpi_entry"] if own["mpi_depth"] else own["now"], kind == r.SEND or kind == r.ISEND
    if sends or kind == r.RECV or kind == r.IRECV or kind == r.PROBE:
        comm = resolve(files, location, COMMS, lookup.comm_ids, fields[1])
        peer = _peer(own, comm, fields[0], lookup)
        key = mix(mix(mix(own["rank"] << 32 | peer if sends else peer << 32 | own["rank"], 0), comm), fields[2])
        if peer < 0:
            tally["undefined_references"] += 1
            return
        if sends and memory.receives_any[peer]:
            _fill(block.sends[tally["sends"]], own, key, entry, own["now"], fields[3])
            block.sends[tally["sends"]]["tag"], block.sends[tally["sends"]]["receiver"] = fields[2], peer
            tally["sends"] += 1
        elif sends:
            tally["unmatched_sends"] += 1
    # A matched probe takes its message off the queue. Messages and requests are numbered apart.
    if kind == r.RECV:
        _post(own, block, key, entry, own["now"], fields[3])
    elif kind == r.IRECV_REQUEST or (kind == r.PROBE and fields[3] != r.UNDEFINED):
        _post(own, block, key, entry, PENDING, 0)
        row = tally["earlier_receives"] + tally["receives"]
        _remember(own, memory, ~fields[3] if kind == r.PROBE else fields[0], row, entry, key)
    elif kind == r.IRECV or kind == r.CANCELLED or kind > r.PROBE:
        by_message = kind == r.MRECV or kind == r.IMRECV_REQUEST
        row, posted, probed = _recall(
            own, memory, fields[4] if kind == r.IRECV else ~fields[0] if by_message else fields[0]
        )
        key, size = (key, fields[3]) if kind == r.IRECV else (probed, fields[1])
        if row and kind == r.IMRECV_REQUEST:
            _remember(own, memory, fields[1], row, posted, key)
        elif row:
            _fill(_posted(block, row), own, key, posted, CANCELLED if kind == r.CANCELLED else own["now"], size)
        elif kind == r.IRECV:
            _post(own, block, key, entry, own["now"], size)


@tight_kernel
def _fill(end: np.void, own: np.void, key: int, order: int, time: int, size: int) -> None:
    end["key"], end["order"], end["time"], end["size"], end["thread"] = key, order, time, size, own["thread"]
    end["receiver"] = own["rank"]


@tight_kernel
def _post(own: np.void, block: Block, key: int, entry: int, time: int, size: int) -> None:
    _fill(block.receives[block.tally[0]["receives"]], own, key, entry, time, size)
    block.tally[0]["receives"] += 1


@tight_kernel
def _posted(block: Block, row: int) -> np.void:
    """Where to complete the task's `row`th receive."""
    tally = block.tally[0]
    if row > tally["earlier_receives"]:
        return block.receives[row - 1 - tally["earlier_receives"]]
    block.late_rows[tally["late"]], tally["late"] = row - 1, tally["late"] + 1
    return block.late[tally["late"] - 1]


@tight_kernel
def _slot(own: np.void, request: int, way: int) -> int:
    return own["requests"] + ((mix(0, request) + way) & (own["request_slots"] - 1))


@rare_kernel
def _remember(own: np.void, memory: Memory, request: int, row: int, posted: int, key: int) -> None:
    """It takes the place of a request of the same id, or else a free one, or else the oldest."""
    best = _slot(own, request, 0)
    for way in range(WAYS):
        at = _slot(own, request, way)
        if memory.requests[at]["row"] and memory.requests[at]["id"] == request:
            best = at
            break
        best = at if memory.requests[at]["row"] < memory.requests[best]["row"] else best
    slot = memory.requests[best]
    slot["id"], slot["row"], slot["posted"], slot["key"] = request, row, posted, key


@tight_kernel
def _recall(own: np.void, memory: Memory, request: int) -> tuple[int, int, int]:
    """Forget a request. Returns its row or 0, when it was posted, and its key."""
    for way in range(WAYS):
        slot = memory.requests[_slot(own, request, way)]
        if slot["row"] and slot["id"] == request:
            row, slot["row"] = slot["row"], 0
            return row, slot["posted"], slot["key"]
    return 0, 0, 0
