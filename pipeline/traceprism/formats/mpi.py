"""What each call of the MPI standard does, by its name. Every format that records MPI calls looks them up here."""

import re
from functools import cache

from traceprism.model.operations import Operation as Op

# The profiling interface's prefix, MPI 4's large counts, and the ways that Fortran compilers end a name.
_NAME = re.compile(r"p?mpi_([a-z]\w*?)(_c)?(_f08(ts)?|_f(ts)?)?_*(\(\))?\s*", re.IGNORECASE | re.ASCII)

_ALL_TO_ALL = "barrier|allreduce|allgatherv?|alltoall|reduce_scatter(_block)?"
_ONE_TO_ALL, _ALL_TO_ONE = "bcast|scatterv?", "reduce|gatherv?"
_NEIGHBOURHOOD = "neighbor_all(gatherv?|toall[vw]?)"
_OPERATIONS = {  # the first pattern that matches decides
    "r?send": Op.SEND,
    "ssend": Op.SYNCHRONOUS_SEND,
    "i?bsend": Op.BUFFERED_SEND,
    "ir?send|pready(_range|_list)?": Op.START_SEND,
    "issend": Op.START_SYNCHRONOUS_SEND,
    "m?recv": Op.RECEIVE,
    "im?recv": Op.START_RECEIVE,
    "sendrecv(_replace)?": Op.SEND_RECEIVE,
    "start(all)?|isendrecv(_replace)?": Op.START_REQUESTS,
    "m?probe": Op.PROBE,
    r"im?probe|test(all|any|some)?|request_get_status\w*|parrived|win_test": Op.POLL,
    "wait(all|any|some)?": Op.WAIT,
    _ALL_TO_ALL: Op.ALL_TO_ALL,
    _ONE_TO_ALL: Op.ONE_TO_ALL,
    _ALL_TO_ONE: Op.ALL_TO_ONE,
    "(ex)?scan": Op.PREFIX,
    _NEIGHBOURHOOD: Op.NEIGHBOURHOOD,
    "alltoall[vw]": Op.SOME_TO_SOME,  # a pair of members may exchange nothing
    r"comm_(create|dup|split|spawn|accept|connect|disconnect)\w*|intercomm_(create\w*|merge)": Op.SOME_TO_SOME,
    r"cart_(create|sub)|(dist_)?graph_create\w*|win_(create|allocate)\w*|win_free": Op.SOME_TO_SOME,
    f"i({_ALL_TO_ALL})": Op.START_ALL_TO_ALL,
    f"i({_ONE_TO_ALL})": Op.START_ONE_TO_ALL,
    f"i({_ALL_TO_ONE})": Op.START_ALL_TO_ONE,
    rf"i((ex)?scan|alltoall[vw]|{_NEIGHBOURHOOD})|comm_idup\w*": Op.START_SOME_TO_SOME,
    "init(_thread)?": Op.INITIALISE,
    "finalize": Op.FINALISE,
    "r?(put|get|accumulate|get_accumulate)|fetch_and_op|compare_and_swap": Op.REMOTE_ACCESS,
    "win_fence": Op.FENCE,
    "win_post": Op.BEGIN_EXPOSURE,
    "win_start": Op.BEGIN_ACCESS,
    "win_complete": Op.END_ACCESS,
    "win_wait": Op.END_EXPOSURE,
    r"win_((un)?lock|flush|sync)\w*": Op.REMOTE_SYNC,
    r"file_(read|write)(_at)?_(all|ordered)(_begin|_end)?": Op.COLLECTIVE_IO,
    "file_(open|close|sync|preallocate|seek_shared|set_(view|size|info|atomicity))": Op.COLLECTIVE_IO,
    r"file_\w+": Op.FILE_IO,
}
_CALLBACKS = re.compile(r"(comm|win|type)_(create|free)_(keyval|errhandler)")  # local, though named like collectives


@cache
def mpi_operation(name: str) -> Op | None:
    """The operation of a call named as in C or Fortran, or None if that is not the name of an MPI call."""
    if not (match := _NAME.fullmatch(name)):
        return None
    call = match[1].lower()
    matching = (operation for pattern, operation in _OPERATIONS.items() if re.fullmatch(pattern, call))
    return Op.LOCAL if _CALLBACKS.fullmatch(call) else next(matching, Op.LOCAL)
