"""The interpreter's part for messages: each end gets its key, and each receive its place in the order of posting."""

import numpy as np

from traceprism.formats.otf2 import records as r
from traceprism.formats.otf2.block import CANCELLED, PENDING, Block, Memory
from traceprism.formats.otf2.decoder import find
from traceprism.formats.otf2.definitions import ALONE, OTHER_SIZE, OTHER_START, SIZE, START, Lookup
from traceprism.formats.otf2.locations import COMMS, Files, resolve
from traceprism.formats.otf2.requests import recall, remember
from traceprism.formats.otf2.rows import put_stretch
from traceprism.model.links import LinkKind
from traceprism.support.arrays import mix
from traceprism.support.jit import tight_kernel

_SEND_REQUEST, _RECEIVE_REQUEST = int(LinkKind.SEND_REQUEST), int(LinkKind.RECEIVE_REQUEST)


@tight_kernel
def world_rank(rank: int, comm: int, peer: int, lookup: Lookup) -> int:
    """The world's rank of the one that `rank` calls `peer` in a communicator, or -1."""
    if comm < 0:
        return -1
    start, size = lookup.comms[comm, START], lookup.comms[comm, SIZE]
    if (
        lookup.comms[comm, OTHER_SIZE]
        and find(lookup.first_groups, 0, len(lookup.first_groups), comm << 32 | rank) >= 0
    ):
        start, size = lookup.comms[comm, OTHER_START], lookup.comms[comm, OTHER_SIZE]
    if start == ALONE:
        return rank
    return lookup.comm_ranks[start + peer] if 0 <= peer < (size if start else lookup.ranks) else -1


@tight_kernel
def message(
    kind: int, location: int, thread: np.void, files: Files, lookup: Lookup, memory: Memory, block: Block
) -> None:
    fields, tally, key = memory.fields, block.tally[0], 0
    entry, sends = thread["mpi_entry"] if thread["mpi_depth"] else thread["now"], kind == r.SEND or kind == r.ISEND
    if sends or kind == r.RECV or kind == r.IRECV or kind == r.PROBE:
        comm = resolve(files, location, COMMS, lookup.comm_ids, fields[1])
        peer = world_rank(thread["rank"], comm, fields[0], lookup)
        key = mix(mix(mix(thread["rank"] << 32 | peer if sends else peer << 32 | thread["rank"], 0), comm), fields[2])
        if peer < 0:
            tally["undefined_references"] += 1
            return
        if sends and memory.receives_any[peer]:
            _fill(block.sends[tally["sends"]], thread, key, entry, thread["now"], fields[3])
            block.sends[tally["sends"]]["tag"], block.sends[tally["sends"]]["receiver"] = fields[2], peer
            tally["sends"] += 1
        elif sends:
            tally["unmatched_sends"] += 1
    if kind == r.RECV:
        _post(thread, block, key, entry, thread["now"], fields[3])
    elif kind != r.SEND:
        _request(kind, thread, memory, block, key, entry)


@tight_kernel
def _request(kind: int, thread: np.void, memory: Memory, block: Block, key: int, entry: int) -> None:
    """A matched probe takes its message off the queue, so it posts the receive. Its id is kept inverted."""
    fields, tally = memory.fields, block.tally[0]
    if kind == r.ISEND:
        if thread["links_sends"]:
            remember(thread, memory, fields[4])
    elif kind == r.IRECV_REQUEST or kind == r.PROBE:
        if kind == r.IRECV_REQUEST or fields[3] != r.UNDEFINED:
            _post(thread, block, key, entry, PENDING, 0)
            slot = memory.requests[remember(thread, memory, ~fields[3] if kind == r.PROBE else fields[0])]
            slot["row"], slot["posted"], slot["key"] = tally["earlier_receives"] + tally["receives"], entry, key
    else:
        by_message = kind == r.MRECV or kind == r.IMRECV_REQUEST
        at = recall(thread, memory, fields[4] if kind == r.IRECV else ~fields[0] if by_message else fields[0])
        slot = memory.requests[max(at, 0)]
        row, posted = slot["row"] if at >= 0 else 0, slot["posted"]
        key, size = (key, fields[3]) if kind == r.IRECV else (slot["key"], fields[1])
        if kind == r.ISEND_COMPLETE:
            if at >= 0 and not row:
                put_stretch(thread, block, _SEND_REQUEST, slot["started"], 0)
        elif row and kind == r.IMRECV_REQUEST:
            slot = memory.requests[remember(thread, memory, fields[1])]
            slot["row"], slot["posted"], slot["key"] = row, posted, key
        elif row:
            _fill(_posted(block, row), thread, key, posted, CANCELLED if kind == r.CANCELLED else thread["now"], size)
            if kind == r.IRECV or kind == r.IMRECV:
                put_stretch(thread, block, _RECEIVE_REQUEST, slot["started"], 0)
        elif kind == r.IRECV:
            _post(thread, block, key, entry, thread["now"], size)


@tight_kernel
def _fill(end: np.void, thread: np.void, key: int, order: int, time: int, size: int) -> None:
    end["key"], end["order"], end["time"], end["size"], end["thread"] = key, order, time, size, thread["thread"]
    end["receiver"] = thread["rank"]


@tight_kernel
def _post(thread: np.void, block: Block, key: int, entry: int, time: int, size: int) -> None:
    _fill(block.receives[block.tally[0]["receives"]], thread, key, entry, time, size)
    block.tally[0]["receives"] += 1


@tight_kernel
def _posted(block: Block, row: int) -> np.void:
    """Where to complete the task's `row`th receive."""
    tally = block.tally[0]
    if row > tally["earlier_receives"]:
        return block.receives[row - 1 - tally["earlier_receives"]]
    block.late_rows[tally["late"]], tally["late"] = row - 1, tally["late"] + 1
    return block.late[tally["late"] - 1]
