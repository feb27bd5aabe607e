"""What the replay does at each operation."""

from traceprism.model.contexts import Site
from traceprism.model.operations import CallKind
from traceprism.model.operations import Operation as Op
from traceprism.replay.kernels import BLOCKS, GATHERS, HANDSHAKES, POSTS, SYNCHRONISES

NETWORK_KINDS = (CallKind.MPI_P2P, CallKind.MPI_COLLECTIVE, CallKind.MPI_OTHER)  # MPI-IO is no faster on an ideal one

_FLAGS = {
    **dict.fromkeys((Op.ALL_TO_ALL, Op.INITIALISE, Op.FINALISE), SYNCHRONISES),
    **dict.fromkeys((Op.ONE_TO_ALL, Op.ALL_TO_ONE, Op.PREFIX, Op.NEIGHBOURHOOD, Op.SOME_TO_SOME, Op.FENCE), GATHERS),
    **dict.fromkeys((Op.RECEIVE, Op.START_RECEIVE, Op.START_REQUESTS), POSTS),
    Op.SEND: BLOCKS,
    Op.SEND_RECEIVE: POSTS | BLOCKS,
    Op.SYNCHRONOUS_SEND: HANDSHAKES,
}
_SENDING = (Op.SEND, Op.SYNCHRONOUS_SEND, Op.BUFFERED_SEND, Op.START_SEND, Op.START_SYNCHRONOUS_SEND, Op.SEND_RECEIVE)


def call_flags(site: Site) -> int:
    return _FLAGS.get(site.operation, 0)


def sends(site: Site) -> bool:
    """Whether a call sends a message."""
    return site.operation in _SENDING
