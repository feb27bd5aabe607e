"""The records of OTF2's files: their numbers, and the fields that we read or write.

A file is a row of chunks of one size, each with a header and whole records. A record is its number, the length of the
rest, and its fields. A time stamp is a record of its own, which holds for the events after it.
"""

from enum import IntEnum

import numpy as np

END_OF_CHUNK, END_OF_BUFFER, END_OF_FILE, CHUNK_HEADER, TIMESTAMP = 0, 1, 2, 3, 5
ATTRIBUTES = 6  # a record that belongs to the event after it
LITTLE_ENDIAN, BIG_ENDIAN = 0x42, 0x23
HEADER_SIZE = 18  # its two marks, and the numbers of the chunk's first and last event
MIN_CHUNK, MAX_CHUNK = 1 << 18, 1 << 24
UNDEFINED = -1

FIRST_EVENT = 10
EVENT_NAMES = dict(  # as otf2-print spells them
    enumerate(
        """BUFFER_FLUSH MEASUREMENT_ON_OFF ENTER LEAVE MPI_SEND MPI_ISEND MPI_ISEND_COMPLETE MPI_IRECV_REQUEST MPI_RECV
        MPI_IRECV MPI_REQUEST_TEST MPI_REQUEST_CANCELLED MPI_COLLECTIVE_BEGIN MPI_COLLECTIVE_END OMP_FORK OMP_JOIN
        OMP_ACQUIRE_LOCK OMP_RELEASE_LOCK OMP_TASK_CREATE OMP_TASK_SWITCH OMP_TASK_COMPLETE METRIC PARAMETER_STRING
        PARAMETER_INT64 PARAMETER_UINT64 RMA_WIN_CREATE RMA_WIN_DESTROY RMA_COLLECTIVE_BEGIN RMA_COLLECTIVE_END
        RMA_GROUP_SYNC RMA_REQUEST_LOCK RMA_ACQUIRE_LOCK RMA_TRY_LOCK RMA_RELEASE_LOCK RMA_SYNC RMA_WAIT_CHANGE RMA_PUT
        RMA_GET RMA_ATOMIC RMA_OP_COMPLETE_BLOCKING RMA_OP_COMPLETE_NON_BLOCKING RMA_OP_TEST RMA_OP_COMPLETE_REMOTE
        THREAD_FORK THREAD_JOIN THREAD_TEAM_BEGIN THREAD_TEAM_END THREAD_ACQUIRE_LOCK THREAD_RELEASE_LOCK
        THREAD_TASK_CREATE THREAD_TASK_SWITCH THREAD_TASK_COMPLETE THREAD_CREATE THREAD_BEGIN THREAD_WAIT THREAD_END
        CALLING_CONTEXT_ENTER CALLING_CONTEXT_LEAVE CALLING_CONTEXT_SAMPLE IO_CREATE_HANDLE IO_DESTROY_HANDLE
        IO_DUPLICATE_HANDLE IO_SEEK IO_CHANGE_FLAGS IO_DELETE_FILE IO_OPERATION_BEGIN IO_OPERATION_TEST
        IO_OPERATION_ISSUED IO_OPERATION_COMPLETE IO_OPERATION_CANCELLED IO_ACQUIRE_LOCK IO_RELEASE_LOCK IO_TRY_LOCK
        PROGRAM_BEGIN PROGRAM_END NON_BLOCKING_COLLECTIVE_REQUEST NON_BLOCKING_COLLECTIVE_COMPLETE COMM_CREATE
        COMM_DESTROY MPI_PROBE MPI_MRECV MPI_IMRECV_REQUEST MPI_IMRECV""".split(),  # noqa: SIM905
        FIRST_EVENT,
    )
)
BUFFER_FLUSH, MEASUREMENT, ENTER, LEAVE, SEND, ISEND, ISEND_COMPLETE, IRECV_REQUEST, RECV, IRECV = range(10, 20)
REQUEST_TEST, CANCELLED, COLLECTIVE_BEGIN, COLLECTIVE_END = range(20, 24)
OMP_FORK, OMP_JOIN, OMP_ACQUIRE, OMP_RELEASE, METRIC = 24, 25, 26, 27, 31
WIN_CREATE, WIN_DESTROY, RMA_COLLECTIVE_BEGIN, RMA_COLLECTIVE_END, RMA_GROUP_SYNC = range(35, 40)
RMA_REQUEST_LOCK, RMA_ACQUIRE_LOCK, RMA_TRY_LOCK, RMA_RELEASE_LOCK, RMA_SYNC, RMA_WAIT_CHANGE = range(40, 46)
RMA_PUT, RMA_GET, RMA_ATOMIC, RMA_DONE_BLOCKING, RMA_DONE, RMA_TEST, RMA_DONE_REMOTE = range(46, 53)
FORK, JOIN, TEAM_BEGIN, TEAM_END, ACQUIRE_LOCK, RELEASE_LOCK = range(53, 59)
THREAD_CREATE, THREAD_BEGIN, THREAD_WAIT, THREAD_END, CONTEXT_ENTER, CONTEXT_LEAVE, SAMPLE = range(62, 69)
IO_CREATE, IO_DESTROY, IO_DUPLICATE = range(69, 72)
IO_BEGIN, IO_TEST, IO_ISSUED, IO_COMPLETE, IO_CANCELLED, IO_ACQUIRE, IO_RELEASE = range(75, 82)
PROGRAM_BEGIN, PROGRAM_END, ICOLLECTIVE_REQUEST, ICOLLECTIVE_COMPLETE, COMM_CREATE, COMM_DESTROY = range(83, 89)
PROBE, MRECV, IMRECV_REQUEST, IMRECV = range(89, 93)

# A field is a letter. b: a byte. q: eight bytes. n: a count of bytes, then those bytes. o: such a number as the whole
# record, which then has no length. s: text up to a zero. l: as many numbers as the field before says. v: as many
# typed values. r: the rest. A capital is a field that older versions lack.
EVENT_FIELDS = {
    BUFFER_FLUSH: "q",  # when it ends
    MEASUREMENT: "b",
    **dict.fromkeys((ENTER, LEAVE, ISEND_COMPLETE, IRECV_REQUEST, CANCELLED), "o"),  # the region or request
    **dict.fromkeys((SEND, RECV), "nnnn"),  # peer, communicator, tag, size
    **dict.fromkeys((ISEND, IRECV), "nnnnn"),  # and the request
    COLLECTIVE_END: "bnnnn",  # operation, communicator, root, sent, received
    ICOLLECTIVE_REQUEST: "n",
    ICOLLECTIVE_COMPLETE: "bnnnnn",  # as a collective's end, and the request
    RMA_COLLECTIVE_END: "bnn",  # operation, level of synchronisation, window
    RMA_GROUP_SYNC: "nn",  # level, window
    **dict.fromkeys(range(RMA_REQUEST_LOCK, RMA_PUT), "n"),  # window
    **dict.fromkeys((RMA_PUT, RMA_GET), "nnn"),  # window, target, bytes
    RMA_ATOMIC: "nnbnn",  # window, target, type, sent, received
    **dict.fromkeys((TEAM_BEGIN, TEAM_END), "n"),
    **dict.fromkeys((THREAD_CREATE, THREAD_BEGIN, THREAD_WAIT, THREAD_END), "nn"),  # contingent, sequence number
    METRIC: "nbv",
    **dict.fromkeys((CONTEXT_ENTER, CONTEXT_LEAVE, SAMPLE, PROGRAM_END), "n"),
    IO_COMPLETE: "nn",  # handle, bytes
    PROGRAM_BEGIN: "nn",  # name, arguments
    PROBE: "nnnn",  # sender, communicator, tag, message
    **dict.fromkeys((MRECV, IMRECV_REQUEST, IMRECV), "nn"),  # message and size; message and request; request and size
    **dict.fromkeys((COLLECTIVE_BEGIN, RMA_COLLECTIVE_BEGIN, FORK, JOIN), ""),
}
UNREAD_WITHOUT_LENGTH = dict.fromkeys((REQUEST_TEST, OMP_FORK, 28, 29, 30), "o")  # 28-30: tasks

CLOCK = 5
STRING, ATTRIBUTE, NODE, PROCESS, LOCATION, REGION = range(10, 16)
GROUP, MEMBER, CLASS, INSTANCE, COMM = range(18, 23)
WINDOW = 24
SOURCE_LINE, CONTEXT, INTER_COMM = 33, 34, 43
DEFINITION_FIELDS = {  # all but the clock start with their id
    CLOCK: "nnnN",  # ticks per second, global offset, length, date
    STRING: "ns",
    NODE: "nnnn",  # name, class, parent
    PROCESS: "nnbnN",  # a location group: name, type, node, creator
    LOCATION: "nnbnn",  # name, type, events, location group
    REGION: "nnnbnnnNBBN",  # name, description, old type, file, two lines, canonical name, role, paradigm, flags
    GROUP: "nnbnlBBN",  # name, old type, size, members, type, paradigm, flags
    MEMBER: "nnnbbbbnn",  # of a metric: name, description, source, mode, value type, base, exponent, unit
    CLASS: "nblbB",  # of metrics: size, members, occurrence, recorder
    INSTANCE: "nnnbn",  # class, recorder, kind of scope, scope
    COMM: "nnnnN",  # name, group, parent, flags
    WINDOW: "nnn",  # of one-sided communication: name, communicator
    ATTRIBUTE: "nnbN",  # name, type, description
    SOURCE_LINE: "nnn",  # file, line
    CONTEXT: "nnnn",  # region, source line, parent
    INTER_COMM: "nnnn",  # name, its two groups
}

MAPPING, CLOCK_OFFSET = 5, 6
LOCAL_FIELDS = {MAPPING: "bnbl", CLOCK_OFFSET: "qn"}  # what is mapped, size, sparse, ids; time, offset
MAX_FIELDS = 11


def layouts(fields: dict[int, str]) -> np.ndarray:
    """By record number, the letters of its fields and then zeros."""
    table = np.zeros((256, MAX_FIELDS + 1), np.uint8)
    for kind, letters in fields.items():
        table[kind, : len(letters)] = list(letters.encode())
    return table


EVENT_LAYOUTS = layouts(EVENT_FIELDS | UNREAD_WITHOUT_LENGTH | {ATTRIBUTES: "nr"})
DEFINITION_LAYOUTS, LOCAL_LAYOUTS = layouts(DEFINITION_FIELDS), layouts(LOCAL_FIELDS)

CPU_THREAD, GPU_STREAM, METRIC_ONLY = 1, 2, 3  # types of location
COMM_LOCATIONS, COMM_GROUP, COMM_SELF = 4, 5, 6  # types of group
UINT64, INT64, DOUBLE, LINE_REFERENCE = 4, 8, 10, 20  # types of value
FIXED_SIZES = (0, 1, 2, 0, 0, 1, 2, 0, 0, 4, 8)  # by type; other values are compressed numbers
SINCE_START, SINCE_LAST, ABSOLUTE_POINT, ABSOLUTE_NEXT = 0, 32, 17, 49  # modes of a metric
ABSOLUTE_LAST, RELATIVE_LAST = 33, 34
SYNCHRONOUS, ASYNCHRONOUS = 1, 2
MEASUREMENT_OFF = 2
OPERATIONS = (  # of collectives, by number
    *("Barrier", "Bcast", "Gather", "Gatherv", "Scatter", "Scatterv", "Allgather", "Allgatherv", "Alltoall"),
    *("Alltoallv", "Alltoallw", "Allreduce", "Reduce", "Reduce_scatter", "Scan", "Exscan", "Reduce_scatter_block"),
)
ROOTED = tuple(OPERATIONS.index(name) for name in ("Bcast", "Gather", "Gatherv", "Scatter", "Scatterv", "Reduce"))


def operation_of(call: str) -> int:
    """The number of the collective that an MPI call of this name is, or -1. MPI 4's large-count forms end in `_c`."""
    name = call.removeprefix("MPI_").removesuffix("_c")
    return OPERATIONS.index(name) if call.startswith("MPI_") and name in OPERATIONS else -1


class Paradigm(IntEnum):
    USER = 1
    OPENMP = 3
    MPI = 4
    CUDA = 5
    MEASUREMENT = 6
    PTHREAD = 7
    GASPI = 11
    UPC = 12
    SHMEM = 13
    OPENACC = 18
    OPENCL = 19
    NONE = 22
    HIP = 23
    OPENMP_TARGET = 25


class RegionRole(IntEnum):
    FUNCTION = 1
    WRAPPER = 2
    LOOP = 3
    CODE = 4
    PARALLEL = 5
    CRITICAL = 12
    BARRIER = 15
    IMPLICIT_BARRIER = 16
    FLUSH = 17
    ORDERED = 18
    TASK_CREATE = 21
    TASK_WAIT = 22
    COLLECTIVE = 26
    FILE_IO = 27
    POINT_TO_POINT = 28
    ARTIFICIAL = 31
    THREAD_CREATE = 32
    THREAD_WAIT = 33
    FILE_METADATA = 38
