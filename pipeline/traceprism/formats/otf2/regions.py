"""What OTF2's regions are in the store, which uses Extrae's numbers for event types and states."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from traceprism.formats import numbering
from traceprism.formats.mpi import mpi_operation
from traceprism.formats.numbering import FORK_JOIN, IN_IO, IN_OTHER, SYNCHRONISING, UNTRACED
from traceprism.formats.otf2.records import OPERATIONS, Paradigm, RegionRole
from traceprism.model.contexts import Frame
from traceprism.model.operations import CallKind, Operation
from traceprism.model.vocabulary import RUNNING, EventType, Role

RUNTIME, CALLER = 52000000, numbering.CALLER_LINE + 1
CALLING_CONTEXT = numbering.CALLER + 1  # its values, and a sample's, are the places of contexts, counted from 1
FIRST_LINE = 1 << 30  # of CALLER's values; lower ones are functions
# The states that have no event.
STANDING_IN = {FORK_JOIN: CallKind.THREADING, UNTRACED: CallKind.UNTRACED, numbering.BLOCKED: CallKind.SWITCHED_OUT}
FLUSH_REGION, OFF_REGION, SWITCHED_OUT_REGION = "TRACE BUFFER FLUSH", "MEASUREMENT OFF", "SWITCHED OUT"
_ARTIFICIAL = {  # their event types and states
    FLUSH_REGION: (numbering.FLUSH, IN_IO),
    OFF_REGION: (0, UNTRACED),
    SWITCHED_OUT_REGION: (0, numbering.BLOCKED),
}

EVENT_TYPES = {
    event.type: event
    for event in (
        EventType(numbering.MPI_P2P, "MPI Point-to-point", 0, Role.CALL, CallKind.MPI_P2P),
        EventType(numbering.MPI_COLLECTIVE, "MPI Collective Comm", 0, Role.CALL, CallKind.MPI_COLLECTIVE),
        EventType(numbering.MPI_OTHER, "MPI Other", 0, Role.CALL, CallKind.MPI_OTHER),
        EventType(numbering.MPI_IO, "MPI I/O", 0, Role.CALL, CallKind.MPI_IO),
        EventType(numbering.FLUSH, "Flushing Traces", 0, Role.NESTED_CALL, CallKind.FLUSH),
        EventType(numbering.IO_CALL, "I/O call", 0, Role.NESTED_CALL, CallKind.IO),
        EventType(numbering.USER_FUNCTION, "User function", 0, Role.NESTED_CALL, CallKind.FUNCTION),
        EventType(numbering.OPENMP_BARRIER, "OpenMP", 0, Role.NESTED_CALL, CallKind.THREADING),
        EventType(numbering.PTHREAD, "Threads", 0, Role.NESTED_CALL, CallKind.THREADING),
        EventType(RUNTIME, "Runtime", 0, Role.NESTED_CALL, CallKind.OTHER),
        EventType(numbering.HOST_CALL, "Accelerator call", 0, Role.NESTED_CALL, CallKind.ACCELERATOR),
        EventType(numbering.KERNEL, "Accelerator kernel", 0, Role.NESTED_CALL, CallKind.ACCELERATOR),
        EventType(numbering.COMMUNICATOR, "Communicator in MPI Global OP", 0, Role.COMMUNICATOR),
        EventType(numbering.SENT, "Send Size in MPI Global OP", 0, Role.BYTES),
        EventType(numbering.RECEIVED, "Recv Size in MPI Global OP", 0, Role.BYTES),
        EventType(numbering.ROOT, "Root in MPI Global OP: its rank in the whole run, counted from 1", 0, Role.ROOT),
        EventType(numbering.ONE_SIDED_SIZE, "MPI One-sided size", 0, Role.BYTES),
        EventType(numbering.SAMPLE, "Sampled function", 0, Role.SAMPLE),
        EventType(CALLING_CONTEXT, "Calling function", 0, Role.CALLER),
        EventType(numbering.IO_SIZE, "I/O size", 0, Role.IO_BYTES),
        EventType(CALLER, "Caller", 0, Role.CALLER_LINE),
    )
}

_COLLECTIVES = "|".join(OPERATIONS).lower()
_MPI_CALLS = {  # by the name after MPI_: event type and state
    "barrier": (numbering.MPI_COLLECTIVE, SYNCHRONISING),
    f"i?(neighbor_)?({_COLLECTIVES})": (numbering.MPI_COLLECTIVE, numbering.IN_COLLECTIVE),
    "m?recv": (numbering.MPI_P2P, numbering.IN_RECEIVE),
    "[bsr]?send": (numbering.MPI_P2P, numbering.IN_SEND),
    "test(all|any|some)?|i?m?probe": (numbering.MPI_P2P, numbering.IN_TEST),
    "wait(all|any|some)?": (numbering.MPI_P2P, numbering.IN_WAIT),
    "i[bsr]?send|start(all)?": (numbering.MPI_P2P, numbering.IN_ISEND),
    "im?recv": (numbering.MPI_P2P, numbering.IN_IRECV),
    "i?sendrecv(_replace)?": (numbering.MPI_P2P, numbering.IN_SENDRECV),
    r"file_\w+": (numbering.MPI_IO, IN_IO),
    r"\w+": (numbering.MPI_OTHER, IN_OTHER),
}
_MPI_NAME = re.compile(r"p?mpi_([a-z]\w*?)(_f08|_f)?_*(\(\))?\s*", re.IGNORECASE | re.ASCII)
# How the names of the calls that involve no other rank begin or end; and any name spelt as in the standard's C.
_LOCAL_CALL = re.compile(
    r"(?i:p?mpi_((comm|type|group|info|cart|graph|dist_graph|get|op|request|buffer|attr|keyval|errhandler|error|add|"
    r"remove|status|grequest|win|session|t|aint|abi|is|query|topo|dims|lookup|(un)?publish|register|test|reduce)_|"
    r"(un)?pack|wti(me|ck)|abort|address|cancel|pcontrol|sizeof|initialized|finalized|\w+_(mem|port|init)(_|\b)))|"
    r"P?MPI_[A-Z][a-z]"
)
# TAU gives MPI's paradigm to any function with `mpi` in its name or its file's. MPI's own have roles, or such a name.
_MPI_EXTENSION = re.compile(r"P?MPI[XO]?[_ ][A-Z][a-z]\w*(?!.*\[\{)")
_TAU_PLACE = re.compile(r"\[\{(.+?)\} \{(\d{1,9}),")  # as in `main [{heat.c} {9,1}-{80,1}]`
_ACCELERATORS = (Paradigm.CUDA, Paradigm.HIP, Paradigm.OPENCL, Paradigm.OPENACC, Paradigm.OPENMP_TARGET)
_WAITS = (
    *(RegionRole.WRAPPER, RegionRole.CRITICAL, RegionRole.BARRIER, RegionRole.IMPLICIT_BARRIER, RegionRole.FLUSH),
    *(RegionRole.ORDERED, RegionRole.TASK_CREATE, RegionRole.TASK_WAIT, RegionRole.THREAD_CREATE),
    RegionRole.THREAD_WAIT,
)
_OVERHEAD = Paradigm.MEASUREMENT, RegionRole.WRAPPER
# For tracers that give every region the same paradigm.
_OPENMP_WAIT = re.compile(r"(!\$omp|openmp|g?omp)[ _].*(barrier|taskwait|set_(nest_)?lock|acquire)", re.IGNORECASE)
_PTHREAD_WAIT = re.compile(r"pthread_(join|\w+_(\w*lock|\w*wait))$|sem_wait$")
_IO_CALL = re.compile(r"(f?(open|close|read|write|sync)|p(read|write)|(read|write)v|fflush)(64)?")


@dataclass(frozen=True)
class Region:
    name: str
    paradigm: int = Paradigm.USER
    role: int = RegionRole.FUNCTION
    file: str = ""
    line: int = 0

    @property
    def frame(self) -> Frame:
        if not self.file and (place := _TAU_PLACE.search(self.name)):
            return Frame(self.name, place[1], int(place[2]) or None)
        return Frame(self.name, self.file or None, self.line or None)

    @property
    def described(self) -> str:
        place = self.file.rpartition("/")[2] + f":{self.line}" * (self.line > 0)
        return f"{self.name} ({place})" if self.file else self.name


@dataclass(frozen=True)
class Callee:
    """All regions of one name and kind: some tracers define a function once per rank."""

    region: Region
    type: int  # of the event that enters it, or 0 for none
    value: int
    state: int


def find_callees(regions: Sequence[Region]) -> tuple[list[Callee], list[int]]:
    """The callees, and which of them each region is."""
    by_name = not any(region.paradigm == Paradigm.MPI for region in regions)
    usual = {name: value for calls in numbering.MPI_CALLS.values() for value, name in calls.items()}
    meanings = {region: _meaning(region, by_name) for region in set(regions)}
    distinct = {(meanings[region][0].name, *meanings[region][1:]): meanings[region] for region in reversed(regions)}
    place = {key: at for at, key in enumerate(sorted(distinct))}
    callees = []
    for key, at in place.items():
        region, event_type, state = distinct[key]
        value = 1 if event_type == numbering.FLUSH else 1000 + at
        callees.append(
            Callee(region, event_type, usual.get(region.name, value) if is_mpi(event_type) else value, state)
        )
    return callees, [place[meanings[region][0].name, *meanings[region][1:]] for region in regions]


def is_mpi(event_type: int) -> bool:
    return numbering.MPI_P2P <= event_type <= numbering.MPI_IO


def _is_standard(name: str) -> bool:
    """Whether a name of the right form is an MPI call's, and not that of a user's function such as `mpi_setup`."""
    return mpi_operation(name) != Operation.LOCAL or bool(_LOCAL_CALL.match(name))


def _meaning(region: Region, by_name: bool) -> tuple[Region, int, int]:
    """The region under its usual name, its event type and its state."""
    name, paradigm, role = region.name, region.paradigm, region.role
    by_name &= paradigm <= Paradigm.USER
    if (call := _MPI_NAME.fullmatch(name)) and (by_name or paradigm == Paradigm.MPI) and _is_standard(name):
        found = next(
            meaning for pattern, meaning in _MPI_CALLS.items() if re.fullmatch(f"({pattern})(_c)?", call[1].lower())
        )
        return replace(region, name=f"MPI_{call[1].capitalize()}", paradigm=Paradigm.MPI), *found
    if role == RegionRole.ARTIFICIAL and name in _ARTIFICIAL:
        return region, *_ARTIFICIAL[name]
    if role == RegionRole.ARTIFICIAL and paradigm in (Paradigm.OPENMP, Paradigm.MPI):
        if paradigm == Paradigm.OPENMP or name != "PARALLEL":  # which early Score-P put around the whole run
            return (region, 0, FORK_JOIN) if paradigm == Paradigm.OPENMP else (region, numbering.MPI_OTHER, IN_OTHER)
    elif paradigm == Paradigm.MPI and (role > RegionRole.CODE or _MPI_EXTENSION.match(name)):
        return region, numbering.MPI_COLLECTIVE if role == RegionRole.COLLECTIVE else numbering.MPI_P2P, IN_OTHER
    if role in (RegionRole.FILE_IO, RegionRole.FILE_METADATA) or (by_name and _IO_CALL.fullmatch(name)):
        return replace(region, role=RegionRole.FILE_IO), numbering.IO_CALL, IN_IO
    if (paradigm == Paradigm.OPENMP and role in _WAITS) or (paradigm <= Paradigm.USER and _OPENMP_WAIT.match(name)):
        return region, numbering.OPENMP_BARRIER, SYNCHRONISING
    if (paradigm == Paradigm.PTHREAD and role in _WAITS) or _PTHREAD_WAIT.match(name):
        return region, numbering.PTHREAD, SYNCHRONISING
    if paradigm in _ACCELERATORS:
        return region, numbering.HOST_CALL, SYNCHRONISING if re.search("sync|wait|finish", name.lower()) else IN_OTHER
    if paradigm in (Paradigm.GASPI, Paradigm.UPC, Paradigm.SHMEM) or (paradigm, role) == _OVERHEAD:
        return region, RUNTIME, IN_OTHER
    return region, numbering.USER_FUNCTION, RUNNING
