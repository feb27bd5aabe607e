"""The compiled interpreter: a location's records in; states, events and the ends of messages out.

OTF2 has no states. A thread is in the state of the MPI call that it is in, or else of its innermost region. Outside
all regions a rank's first thread runs, and the others are idle. Streams and metric locations get no states.
"""

from typing import NamedTuple

import numpy as np

from traceprism.formats.numbering import (
    COMMUNICATOR,
    FLUSH,
    IDLE,
    IN_IO,
    IO_SIZE,
    KERNEL,
    MPI_IO,
    MPI_P2P,
    RECEIVED,
    SENT,
    UNTRACED,
    USER_FUNCTION,
)
from traceprism.formats.otf2 import records as r
from traceprism.formats.otf2.block import HEADROOM, Block, Memory
from traceprism.formats.otf2.decoder import DRY, LOOKAHEAD, next_record, number
from traceprism.formats.otf2.definitions import ALONE, FORKED, IN_TEAM, IN_THREAD, START, Lookup
from traceprism.formats.otf2.locations import COMMS, CONTEXTS, LINES, METRICS, REGIONS, Files, corrected, resolve
from traceprism.formats.otf2.messages import message
from traceprism.formats.otf2.regions import CALLER, FIRST_LINE, ROOT
from traceprism.support.jit import rare_kernel, tight_kernel

U = np.uint64
MAX_DEPTH, _SEARCH_DEPTH = 1 << 16, 64


class Clock(NamedTuple):
    origin_ticks: int
    origin_ns: int
    ns_per_tick: float
    horizon: int  # nothing later is read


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
                own["line"] = 0
            elif kind == r.ATTRIBUTES:
                own["line"] = _source_line(location, files, lookup, fields) + 1
    return False


@tight_kernel
def _source_line(location: int, files: Files, lookup: Lookup, fields: np.ndarray) -> int:
    """The first among the attributes just read, or -1."""
    at, cursor = fields[1], files.cursors[location]
    end = min(cursor["at"] + cursor["shift"], at + LOOKAHEAD // 2)
    while at < end:
        at = number(files.data, at)[1]
        if at + 1 >= end:
            break
        kind = np.int64(files.data[at])
        value, after = number(files.data, at + 1)
        if kind == r.LINE_REFERENCE and after <= end:
            return resolve(files, location, LINES, lookup.line_ids, value)
        size = r.FIXED_SIZES[kind] if kind < len(r.FIXED_SIZES) else 0
        at = at + 1 + size if size else after
    return -1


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
        if at >= 0:
            callee, own["line"] = lookup.context_callees[at], lookup.context_lines[at] + 1
    elif r.FORK <= kind <= r.TEAM_END or kind == r.THREAD_BEGIN or kind == r.THREAD_END:
        callee = FORKED if kind <= r.JOIN else IN_TEAM if kind <= r.TEAM_END else IN_THREAD
    else:
        if kind == r.METRIC:
            _metric(location, own, files, lookup, memory, block)
        elif kind == r.COLLECTIVE_END:
            _collective(own, resolve(files, location, COMMS, lookup.comm_ids, fields[1]), lookup, fields, block)
        elif r.SEND <= kind <= r.CANCELLED or r.PROBE <= kind <= r.IMRECV:
            message(kind, location, own, files, lookup, memory, block)
        elif kind == r.IO_COMPLETE and fields[1] > 0:
            _put(own, block, own["now"], own["ticks"], IO_SIZE, fields[1])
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
            if own["line"]:
                _put(own, block, own["now"], own["ticks"], CALLER, FIRST_LINE + own["line"] - 1)
            elif own["depth"] > 1 and lookup.callees[memory.stacks[top - 1], 0] == USER_FUNCTION:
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


@tight_kernel
def _metric(location: int, own: np.void, files: Files, lookup: Lookup, memory: Memory, block: Block) -> None:
    metric = resolve(files, location, METRICS, lookup.metric_ids, memory.fields[0])
    count, at = memory.fields[1], memory.fields[2]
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


@tight_kernel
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
