"""The interpreter's part for collectives and one-sided calls: their communicator, root and bytes.

Records give these when the operation ends. They are put at the entry of the call that starts it, as Extrae does.
"""

import numpy as np

from traceprism.formats.numbering import COMMUNICATOR, ONE_SIDED_SIZE, RECEIVED, ROOT, SENT
from traceprism.formats.otf2 import records as r
from traceprism.formats.otf2.block import Block, Memory
from traceprism.formats.otf2.definitions import ALONE, START, Lookup
from traceprism.formats.otf2.locations import COMMS, WINDOWS, Files, resolve
from traceprism.formats.otf2.messages import world_rank
from traceprism.formats.otf2.requests import recall, remember
from traceprism.formats.otf2.rows import put_event, put_stretch
from traceprism.model.links import LinkKind
from traceprism.support.jit import rare_kernel, tight_kernel

_ROOTED = sum(1 << operation for operation in r.ROOTED)
_ROOT_IS_SELF = 2**32 - 2  # MPI_ROOT, on an intercommunicator
_COLLECTIVE_REQUEST = int(LinkKind.COLLECTIVE_REQUEST)


@tight_kernel
def collective(
    kind: int, location: int, thread: np.void, files: Files, lookup: Lookup, memory: Memory, block: Block
) -> None:
    fields, entry, ticks, in_call = memory.fields, thread["mpi_entry"], thread["mpi_ticks"], thread["mpi_depth"] > 0
    if kind == r.ICOLLECTIVE_REQUEST:
        if in_call:
            remember(thread, memory, fields[0])
        return
    if kind == r.ICOLLECTIVE_COMPLETE:
        slot = recall(thread, memory, fields[5])
        entry, ticks, in_call = memory.requests[slot]["started"], memory.requests[slot]["ticks"], slot >= 0
        if in_call:
            put_stretch(thread, block, _COLLECTIVE_REQUEST, entry, 0)
    comm = resolve(files, location, COMMS, lookup.comm_ids, fields[1])
    block.tally[0]["undefined_references"] += comm < 0
    if comm < 0 or not in_call:
        return
    root = -1
    if fields[0] < len(r.OPERATIONS) and _ROOTED >> fields[0] & 1 and fields[2] != r.UNDEFINED:
        root = thread["rank"] if fields[2] == _ROOT_IS_SELF else world_rank(thread["rank"], comm, fields[2], lookup)
    number = _communicator(thread, comm, lookup)
    for event_type, value in ((COMMUNICATOR, number), (ROOT, root + 1), (SENT, fields[3]), (RECEIVED, fields[4])):
        if value > 0:
            put_event(thread, block, entry, ticks, event_type, value)


@rare_kernel
def one_sided(
    kind: int, location: int, thread: np.void, files: Files, lookup: Lookup, fields: np.ndarray, block: Block
) -> None:
    """Only MPI's windows count: Score-P also records copies to and from devices as one-sided."""
    field = 2 if kind == r.RMA_COLLECTIVE_END else 1 if kind == r.RMA_GROUP_SYNC else 0
    window = resolve(files, location, WINDOWS, lookup.window_ids, fields[field])
    if window < 0 or lookup.window_comms[window] < 0 or not thread["mpi_depth"]:
        return
    entry, ticks = thread["mpi_entry"], thread["mpi_ticks"]
    if not thread["has_window"]:
        thread["has_window"] = True
        put_event(thread, block, entry, ticks, COMMUNICATOR, _communicator(thread, lookup.window_comms[window], lookup))
    size = max(fields[3], fields[4]) if kind == r.RMA_ATOMIC else fields[2] if r.RMA_PUT <= kind <= r.RMA_GET else 0
    if size > 0:
        put_event(thread, block, entry, ticks, ONE_SIDED_SIZE, size)


@tight_kernel
def _communicator(thread: np.void, comm: int, lookup: Lookup) -> int:
    """Its number in the store. Each rank's MPI_COMM_SELF has one to itself."""
    return 1 + (len(lookup.comms) + thread["rank"] if lookup.comms[comm, START] == ALONE else comm)
