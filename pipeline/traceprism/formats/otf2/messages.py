"""The interpreter's part for messages: each end gets its key, and each receive its place in the order of posting."""

import numpy as np

from traceprism.formats.otf2 import records as r
from traceprism.formats.otf2.block import CANCELLED, PENDING, Block, Memory, record
from traceprism.formats.otf2.decoder import find
from traceprism.formats.otf2.definitions import ALONE, OTHER_SIZE, OTHER_START, SIZE, START, Lookup
from traceprism.formats.otf2.locations import COMMS, Files, resolve
from traceprism.support.arrays import mix
from traceprism.support.jit import rare_kernel, tight_kernel

WAYS = 16  # places where a request may be in its location's table
REQUEST = record("id", "row", "posted", "key")  # `row` counts the task's receives from 1; 0 is a free slot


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
def message(kind: int, location: int, own: np.void, files: Files, lookup: Lookup, memory: Memory, block: Block) -> None:
    fields, tally, key = memory.fields, block.tally[0], 0
    entry, sends = own["mpi_entry"] if own["mpi_depth"] else own["now"], kind == r.SEND or kind == r.ISEND
    if sends or kind == r.RECV or kind == r.IRECV or kind == r.PROBE:
        comm = resolve(files, location, COMMS, lookup.comm_ids, fields[1])
        peer = world_rank(own["rank"], comm, fields[0], lookup)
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
