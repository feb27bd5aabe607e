"""What a call does. A format's reader gives each call an operation, so that no analysis needs the call's name."""

from collections.abc import Collection
from enum import IntEnum, auto


class Operation(IntEnum):
    """Whether a call blocks, and for whom. Output folders hold these numbers, so a new one goes at the end."""

    UNKNOWN = 0  # a runtime's call, of which the trace says no more

    # The program's own code. Other spans lie within these.
    FUNCTION = auto()
    STEP = auto()  # a range with which the program marks an iteration
    TASK = auto()  # a piece of work that a task runtime gives to a worker
    PARALLEL_REGION = auto()  # from a fork of threads to their join
    WORKSHARING = auto()  # a loop or sections that a team of threads divides

    # Point-to-point messages
    SEND = auto()  # waits for the receive to be posted if the message is large
    SYNCHRONOUS_SEND = auto()  # always waits for that
    BUFFERED_SEND = auto()  # never waits for that, and nor does its request if it has one
    START_SEND = auto()  # returns at once; the call that completes its request waits as SEND does
    START_SYNCHRONOUS_SEND = auto()
    RECEIVE = auto()
    START_RECEIVE = auto()
    SEND_RECEIVE = auto()
    START_REQUESTS = auto()  # any mix of sends and receives, such as persistent ones
    PROBE = auto()  # waits for a message, and leaves it to a later receive
    POLL = auto()  # looks for a message or a finished request, and returns at once
    WAIT = auto()  # waits for requests

    # Collectives, by who needs whose data
    ALL_TO_ALL = auto()  # no member leaves before all have entered
    ONE_TO_ALL = auto()  # the others need the root
    ALL_TO_ONE = auto()  # the root needs the others
    PREFIX = auto()  # a member needs those of lower rank
    NEIGHBOURHOOD = auto()  # a member needs its neighbours in a topology
    SOME_TO_SOME = auto()  # a member may need any other, or none
    START_ALL_TO_ALL = auto()
    START_ONE_TO_ALL = auto()
    START_ALL_TO_ONE = auto()
    START_SOME_TO_SOME = auto()  # also prefix and neighbourhood collectives that do not block
    INITIALISE = auto()  # starts the message-passing library, on all ranks together
    FINALISE = auto()
    LOCAL = auto()  # a query or bookkeeping, which involves no other rank

    # One-sided communication
    REMOTE_ACCESS = auto()  # a put, a get or an update
    FENCE = auto()  # a collective that ends all accesses to a window
    BEGIN_EXPOSURE = auto()  # lets a group of ranks access the window
    BEGIN_ACCESS = auto()  # may wait for the targets' BEGIN_EXPOSURE
    END_ACCESS = auto()  # so may this
    END_EXPOSURE = auto()  # waits for the origins' END_ACCESS
    REMOTE_SYNC = auto()  # a lock, unlock or flush, in which the target takes no part

    FILE_IO = auto()
    COLLECTIVE_IO = auto()  # a member may wait for any other

    # Threads
    THREAD_BARRIER = auto()
    THREAD_LOCK = auto()
    THREAD_RUNTIME = auto()  # creating, scheduling and joining

    # The host's calls to a device, and the device's work
    LAUNCH = auto()
    DEVICE_WAIT = auto()
    DEVICE_CALL = auto()
    KERNEL = auto()
    DEVICE_COPY = auto()

    # The tracer
    FLUSH = auto()  # it writes its buffer
    UNTRACED = auto()  # it is switched off
    SWITCHED_OUT = auto()  # the operating system has taken the thread off its CPU

    DEVICE_FILL = auto()
    CONCURRENT_COLLECTIVE = auto()  # runs beside the program's threads: a kernel of NCCL, or the work of a Gloo thread
    DATA_LOADING = auto()  # a function in which the program fetches its next batch of input
    SUMMARISED = auto()  # many calls, of which the tracer kept only the total time


ENCLOSING = frozenset(
    {Operation.FUNCTION, Operation.STEP, Operation.TASK, Operation.PARALLEL_REGION, Operation.WORKSHARING}
    | {Operation.DATA_LOADING}
)


class CallKind(IntEnum):
    """The family of a call, as profiles show it. It is coarser than the operation."""

    MPI_P2P = 1
    MPI_COLLECTIVE = 2
    MPI_OTHER = 3
    MPI_IO = 4
    THREADING = 5  # OpenMP and pthread runtime calls
    ACCELERATOR = 6
    FUNCTION = 7  # user and outlined functions: computation, not overhead
    OTHER = 8
    IO = 9
    FLUSH = 10  # the tracer writing its buffer
    UNTRACED = 11  # tracing switched off
    SWITCHED_OUT = 12  # the thread is not on a CPU


MPI_KINDS = (CallKind.MPI_P2P, CallKind.MPI_COLLECTIVE, CallKind.MPI_OTHER, CallKind.MPI_IO)
IO_KINDS = (CallKind.MPI_IO, CallKind.IO)
PERTURBING_KINDS = (*IO_KINDS, CallKind.FLUSH, CallKind.UNTRACED)

# The operation of a call of which only the kind is known.
USUAL_OPERATIONS = {
    CallKind.MPI_P2P: Operation.UNKNOWN,
    CallKind.MPI_COLLECTIVE: Operation.SOME_TO_SOME,
    CallKind.MPI_OTHER: Operation.UNKNOWN,
    CallKind.MPI_IO: Operation.FILE_IO,
    CallKind.THREADING: Operation.THREAD_RUNTIME,
    CallKind.ACCELERATOR: Operation.DEVICE_CALL,
    CallKind.FUNCTION: Operation.FUNCTION,
    CallKind.OTHER: Operation.UNKNOWN,
    CallKind.IO: Operation.FILE_IO,
    CallKind.FLUSH: Operation.FLUSH,
    CallKind.UNTRACED: Operation.UNTRACED,
    CallKind.SWITCHED_OUT: Operation.SWITCHED_OUT,
}


def kind_mask(kinds: Collection[CallKind]) -> list[bool]:
    """Indexed by kind: whether it is one of `kinds`."""
    return [kind in kinds for kind in range(max(CallKind) + 1)]
