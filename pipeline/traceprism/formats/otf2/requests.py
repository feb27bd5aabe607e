"""Each location's table of the requests that it has started and not yet completed."""

import numpy as np

from traceprism.formats.otf2.block import Memory, record
from traceprism.support.arrays import mix
from traceprism.support.jit import rare_kernel, tight_kernel

WAYS = 16  # places where a request may be in its location's table
# `age` counts the location's requests from 1; 0 is a free slot. `started` and `ticks` are the entry of the call that
# started it. Only a receive has the rest: its row among the task's receives, from 1; when it was posted; and its key.
REQUEST = record("id", "age", "started", "ticks", "row", "posted", "key")


@tight_kernel
def _slot(thread: np.void, request: int, way: int) -> int:
    return thread["requests"] + ((mix(0, request) + way) & (thread["request_slots"] - 1))


@rare_kernel
def remember(thread: np.void, memory: Memory, request: int) -> int:
    """Returns its slot: that of a request of the same id, or else a free one, or else the oldest."""
    best = _slot(thread, request, 0)
    for way in range(WAYS):
        at = _slot(thread, request, way)
        if memory.requests[at]["age"] and memory.requests[at]["id"] == request:
            best = at
            break
        best = at if memory.requests[at]["age"] < memory.requests[best]["age"] else best
    slot, in_call = memory.requests[best], thread["mpi_depth"] > 0
    thread["requested"] += 1
    slot["id"], slot["age"], slot["row"] = request, thread["requested"], 0
    slot["started"] = thread["mpi_entry"] if in_call else thread["now"]
    slot["ticks"] = thread["mpi_ticks"] if in_call else thread["ticks"]
    return best


@tight_kernel
def recall(thread: np.void, memory: Memory, request: int) -> int:
    """Free a request's slot and return it, or -1. Its content stays until the next `remember`."""
    for way in range(WAYS):
        at = _slot(thread, request, way)
        if memory.requests[at]["age"] and memory.requests[at]["id"] == request:
            memory.requests[at]["age"] = 0
            return at
    return -1
