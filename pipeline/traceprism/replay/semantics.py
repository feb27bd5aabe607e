"""What each MPI call waits for, by the MPI standard."""

import re

from traceprism.model.operations import CallKind
from traceprism.replay.kernels import BLOCKS, GATHERS, HANDSHAKES, POSTS, SYNCHRONISES
from traceprism.spans.index import Site

NETWORK_KINDS = (CallKind.MPI_P2P, CallKind.MPI_COLLECTIVE, CallKind.MPI_OTHER)  # MPI-IO is no faster on an ideal one

_FLAGS = {
    SYNCHRONISES: r"barrier|allreduce|allgatherv?|alltoall|reduce_scatter(_block)?|init(_thread)?|finalize",
    GATHERS: r"comm_(create|dup|split\w*)|(cart|graph|intercomm|win)_(create|sub|merge|fence|free)",
    POSTS: r"i?recv|sendrecv(_replace)?|start(all)?",
    BLOCKS: r"r?send|sendrecv(_replace)?",
    HANDSHAKES: r"ssend",
}


def call_flags(site: Site) -> int:
    """A blocking collective that need not hold all its members, such as a broadcast, only GATHERS."""
    name = site.name.lower().removeprefix("mpi_")
    flags = sum(flag for flag, pattern in _FLAGS.items() if re.fullmatch(pattern, name))
    blocking_collective = site.kind == CallKind.MPI_COLLECTIVE and not name.startswith("i")
    return flags or GATHERS * blocking_collective


def sends(site: Site) -> bool:
    """Whether a call sends a message."""
    return site.kind == CallKind.MPI_P2P and "send" in site.name.lower()
