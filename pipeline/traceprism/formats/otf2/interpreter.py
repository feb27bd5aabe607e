"""The compiled interpreter: a location's records in; states, events and the ends of messages out.

OTF2 has no states. A thread is in the state of the MPI call that it is in, or else of its innermost region. Outside
all regions a rank's first thread runs, and the others are idle. Streams and metric locations get no states.
"""

from typing import NamedTuple

import numpy as np

from traceprism.formats.numbering import (
    BLOCKED,
    FLUSH,
    IDLE,
    IN_IO,
    IO_SIZE,
    KERNEL,
    MPI_IO,
    MPI_P2P,
    SAMPLE,
    UNTRACED,
    USER_FUNCTION,
)
from traceprism.formats.otf2 import records as r
from traceprism.formats.otf2.block import FORKS, HEADROOM, MEMBER, Block, Memory
from traceprism.formats.otf2.decoder import DRY, LOOKAHEAD, next_record, number
from traceprism.formats.otf2.definitions import FORKED, IN_TEAM, IN_THREAD, Lookup
from traceprism.formats.otf2.locations import (
    COMMS,
    CONTEXTS,
    LINES,
    METRICS,
    REGIONS,
    Files,
    corrected,
    mapped,
    resolve,
)
from traceprism.formats.otf2.messages import message
from traceprism.formats.otf2.operands import collective, one_sided
from traceprism.formats.otf2.regions import CALLER, CALLING_CONTEXT, FIRST_LINE
from traceprism.formats.otf2.requests import recall, remember
from traceprism.formats.otf2.rows import put_event, put_stretch
from traceprism.support.arrays import mix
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
        thread, cursor = memory.threads[location], files.cursors[location]
        while thread["now"] < until and not thread["done"]:
            if (
                max(
                    tally["pairs"],
                    tally["states"],
                    tally["sends"],
                    tally["receives"],
                    tally["late"],
                    tally["stretches"],
                )
                >= room
            ):
                return True
            ended = thread["now"] > clock.horizon
            kind = 0 if ended else next_record(files.data, cursor, files.layouts, files.chunk, True, fields)
            if kind == r.TIMESTAMP:
                thread["ticks"] = corrected(files, location, cursor["ticks"])
                time = _nanoseconds(thread, clock, thread["ticks"])
                tally["times_before_zero"] += time < 0
                thread["now"] = max(thread["now"], time)
                if thread["flush_end"] and thread["now"] > thread["flush_begin"]:
                    _flush(thread, block, min(thread["now"], clock.horizon))
            elif kind == DRY:
                break
            elif kind <= 0:
                _finish(thread, lookup, memory, block, clock.horizon)
            elif kind >= r.FIRST_EVENT:
                if not thread["begun"]:
                    thread["begun"], thread["state"], thread["since"] = True, thread["outside"], thread["now"]
                _event(kind, location, thread, files, lookup, clock, memory, block)
                thread["line"] = thread["caller"] = 0
            elif kind == r.ATTRIBUTES:
                thread["line"] = _source_line(location, files, lookup, fields) + 1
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
def _nanoseconds(thread: np.void, clock: Clock, ticks: int) -> int:
    elapsed = min(max((ticks - clock.origin_ticks) * clock.ns_per_tick * (1 + thread["drift"]), -3e18), 3e18)
    return clock.origin_ns + thread["offset"] + np.int64(np.rint(elapsed))


@tight_kernel
def _event(
    kind: int, location: int, thread: np.void, files: Files, lookup: Lookup, clock: Clock, memory: Memory, block: Block
) -> None:
    fields, callee = memory.fields, -1
    if kind == r.ENTER or kind == r.LEAVE:
        at = resolve(files, location, REGIONS, lookup.region_ids, fields[0])
        callee = lookup.region_callees[at] if at >= 0 else -1
    elif r.CONTEXT_ENTER <= kind <= r.SAMPLE:
        callee = _context(
            kind, resolve(files, location, CONTEXTS, lookup.context_ids, fields[0]), thread, lookup, memory, block
        )
        if kind == r.SAMPLE and callee >= 0:
            return
    elif r.FORK <= kind <= r.TEAM_END or kind == r.THREAD_BEGIN or kind == r.THREAD_END:
        callee = FORKED if kind <= r.JOIN else IN_TEAM if kind <= r.TEAM_END else IN_THREAD
    else:
        _within_region(kind, location, thread, files, lookup, clock, memory, block)
        return
    if callee < 0:
        block.tally[0]["undefined_references"] += 1
    elif kind == r.ENTER or kind == r.CONTEXT_ENTER or kind == r.FORK or kind == r.TEAM_BEGIN or kind == r.THREAD_BEGIN:
        _enter(thread, callee, lookup, memory, block)
        if callee <= IN_THREAD and not thread["excess"]:
            _open_frame(thread, memory, 0 if kind == r.FORK else _team(kind, location, thread, files, fields))
    else:
        _leave(thread, callee, lookup, memory, block)


@tight_kernel
def _within_region(
    kind: int, location: int, thread: np.void, files: Files, lookup: Lookup, clock: Clock, memory: Memory, block: Block
) -> None:
    """The events that enter and leave nothing."""
    fields = memory.fields
    if kind == r.METRIC:
        _metric(location, thread, files, lookup, memory, block)
    elif kind == r.COLLECTIVE_END or kind == r.ICOLLECTIVE_REQUEST or kind == r.ICOLLECTIVE_COMPLETE:
        collective(kind, location, thread, files, lookup, memory, block)
    elif (r.SEND <= kind <= r.CANCELLED and kind != r.REQUEST_TEST) or r.PROBE <= kind <= r.IMRECV:
        message(kind, location, thread, files, lookup, memory, block)
    elif r.RMA_COLLECTIVE_END <= kind <= r.RMA_ATOMIC:
        one_sided(kind, location, thread, files, lookup, fields, block)
    elif kind == r.THREAD_CREATE or kind == r.THREAD_WAIT:
        _child(kind, _team(kind, location, thread, files, fields), thread, memory, block)
    elif kind == r.IO_COMPLETE and fields[1] > 0:
        put_event(thread, block, thread["now"], thread["ticks"], IO_SIZE, fields[1])
    elif kind == r.MEASUREMENT:
        thread["off"] = fields[0] == r.MEASUREMENT_OFF
        _settle(thread, lookup, memory, block)
    elif kind == r.BUFFER_FLUSH:  # the event that filled the buffer follows, with the same time
        thread["flush_begin"] = thread["now"]
        thread["flush_end"] = max(_nanoseconds(thread, clock, corrected(files, location, fields[0])), thread["now"])


@rare_kernel
def _context(kind: int, context: int, thread: np.void, lookup: Lookup, memory: Memory, block: Block) -> int:
    """Note what a calling context tells, and return its callee or -1.

    lo2s enters a context that stands for the thread when it gets a CPU, and leaves it when it is switched out.
    """
    if context < 0:
        return -1
    thread["line"], thread["caller"] = lookup.context_lines[context] + 1, lookup.context_parents[context] + 1
    thread["switched_out"] = kind == r.CONTEXT_LEAVE and lookup.context_is_thread[context]
    if kind == r.SAMPLE:
        put_event(thread, block, thread["now"], thread["ticks"], SAMPLE, context + 1)
        _settle(thread, lookup, memory, block)
        return 0
    return lookup.context_callees[context]


@rare_kernel
def _team(kind: int, location: int, thread: np.void, files: Files, fields: np.ndarray) -> int:
    """A hash of the team, or of the one thread, that an event is about. 0 if the tracer does not say."""
    if kind != r.TEAM_BEGIN and fields[1] == r.UNDEFINED:
        return 0
    return mix(
        mix(thread["rank"], mapped(files, location, COMMS, fields[0])), -1 if kind == r.TEAM_BEGIN else fields[1]
    )


@rare_kernel
def _open_frame(thread: np.void, memory: Memory, team: int) -> None:
    """A fork learns its team from the one that its thread begins next."""
    top = thread["stack"] + thread["depth"] - 1
    memory.frames[top]["since"], memory.frames[top]["team"] = thread["now"], team
    if memory.stacks[top] == IN_TEAM and thread["depth"] > 1 and memory.stacks[top - 1] == FORKED:
        memory.frames[top - 1]["team"] = team


@rare_kernel
def _child(kind: int, child: int, thread: np.void, memory: Memory, block: Block) -> None:
    """Creating a thread and waiting for it are a fork and a join."""
    if child and kind == r.THREAD_CREATE:
        remember(thread, memory, child)
    elif child:
        slot = recall(thread, memory, child)
        if slot >= 0:
            put_stretch(thread, block, FORKS, memory.requests[slot]["started"], child)


@tight_kernel
def _switch(thread: np.void, block: Block, time: int, state: int) -> None:
    if state == thread["state"]:
        return
    if thread["state"] != IDLE and time > thread["since"] and thread["type"] == r.CPU_THREAD:
        row = U(block.tally[0]["states"])
        block.state_thread[row], block.state[row] = thread["thread"], thread["state"]
        block.state_begin[row], block.state_end[row] = thread["since"], time
        block.tally[0]["states"] += 1
    thread["state"], thread["since"] = state, time


@tight_kernel
def _settle(thread: np.void, lookup: Lookup, memory: Memory, block: Block) -> None:
    """Change to the state that the stack implies."""
    callee = memory.stacks[thread["stack"] + thread["depth"] - 1] if thread["depth"] else -1
    state = lookup.callees[callee, 2] if callee >= 0 else thread["outside"]
    if thread["switched_out"] and callee <= IN_THREAD:
        state = BLOCKED
    _switch(
        thread,
        block,
        thread["now"],
        UNTRACED if thread["off"] else thread["mpi_state"] if thread["mpi_depth"] else state,
    )


@tight_kernel
def _enter(thread: np.void, callee: int, lookup: Lookup, memory: Memory, block: Block) -> None:
    if thread["depth"] == thread["stack_size"]:
        thread["excess"] += 1
        block.tally[0]["regions_too_deep"] += 1
        return
    top, event_type, value = thread["stack"] + thread["depth"], lookup.callees[callee, 0], lookup.callees[callee, 1]
    memory.stacks[top], thread["depth"] = callee, thread["depth"] + 1
    is_mpi = MPI_P2P <= event_type <= MPI_IO
    if is_mpi and thread["mpi_depth"]:
        block.tally[0]["nested_mpi_calls"] += 1
    elif event_type:
        on_stream = thread["type"] == r.GPU_STREAM and not is_mpi
        put_event(thread, block, thread["now"], thread["ticks"], KERNEL if on_stream else event_type, value)
        if is_mpi:
            thread["mpi_depth"], thread["mpi_state"] = thread["depth"], lookup.callees[callee, 2]
            thread["mpi_entry"], thread["mpi_ticks"] = thread["now"], thread["ticks"]
            thread["has_window"] = False
            if thread["caller"]:
                put_event(thread, block, thread["now"], thread["ticks"], CALLING_CONTEXT, thread["caller"])
            if thread["line"]:
                put_event(thread, block, thread["now"], thread["ticks"], CALLER, FIRST_LINE + thread["line"] - 1)
            elif thread["depth"] > 1 and lookup.callees[memory.stacks[top - 1], 0] == USER_FUNCTION:
                put_event(
                    thread, block, thread["now"], thread["ticks"], CALLER, lookup.callees[memory.stacks[top - 1], 1]
                )
    _settle(thread, lookup, memory, block)


@tight_kernel
def _pop(thread: np.void, lookup: Lookup, memory: Memory, block: Block) -> bool:
    """Leave the innermost frame. True if it is a region's."""
    callee = memory.stacks[thread["stack"] + thread["depth"] - 1]
    event_type = lookup.callees[callee, 0]
    if thread["depth"] == thread["mpi_depth"]:
        put_event(thread, block, thread["now"], thread["ticks"], event_type, 0)
        thread["mpi_depth"] = 0
    elif event_type and not MPI_P2P <= event_type <= MPI_IO:
        put_event(
            thread, block, thread["now"], thread["ticks"], KERNEL if thread["type"] == r.GPU_STREAM else event_type, 0
        )
    elif callee <= IN_THREAD:
        frame = memory.frames[thread["stack"] + thread["depth"] - 1]
        if frame["team"]:
            put_stretch(thread, block, FORKS if callee == FORKED else MEMBER, frame["since"], frame["team"])
    thread["depth"] -= 1
    return callee > IN_THREAD


@tight_kernel
def _leave(thread: np.void, callee: int, lookup: Lookup, memory: Memory, block: Block) -> None:
    """Regions that are still open inside this one end with it."""
    if thread["excess"]:
        thread["excess"] -= 1
        return
    for depth in range(thread["depth"], max(thread["depth"] - _SEARCH_DEPTH, 0), -1):
        if memory.stacks[thread["stack"] + depth - 1] == callee:
            while thread["depth"] >= depth:
                block.tally[0]["regions_never_left"] += _pop(thread, lookup, memory, block) and thread["depth"] >= depth
            _settle(thread, lookup, memory, block)
            return
    block.tally[0]["regions_never_entered"] += callee > IN_THREAD


@rare_kernel
def _finish(thread: np.void, lookup: Lookup, memory: Memory, block: Block, horizon: int) -> None:
    """One step of ending a location, so that a deep stack cannot overfill the block."""
    now, thread["now"] = thread["now"], min(thread["now"], horizon)
    if thread["depth"]:
        block.tally[0]["regions_never_left"] += _pop(thread, lookup, memory, block)
    else:
        _switch(thread, block, thread["now"], IDLE)
        thread["done"] = True
    thread["now"] = now


@rare_kernel
def _flush(thread: np.void, block: Block, latest: int) -> None:
    state, end = thread["state"], min(thread["flush_end"], latest)
    for time, value in ((thread["flush_begin"], 1), (end, 0)):
        put_event(thread, block, time, r.UNDEFINED, FLUSH, value)
        _switch(thread, block, time, IN_IO if value else state)
    thread["flush_end"] = 0


@tight_kernel
def _metric(location: int, thread: np.void, files: Files, lookup: Lookup, memory: Memory, block: Block) -> None:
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
            put_event(thread, block, thread["now"], thread["ticks"], lookup.members[member, 0], value)
