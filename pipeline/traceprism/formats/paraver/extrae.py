"""What Paraver's states and event types mean, by Extrae's conventions."""

import re
from collections.abc import Collection, Mapping

from traceprism.formats.paraver.pcf import Labels
from traceprism.model.operations import MPI_KINDS, CallKind
from traceprism.model.vocabulary import RUNNING, EventType, Role, StateType

APPLICATION = 40000001
FLUSH = 40000003
IO_CALL, OLD_IO_WRITE = 40000004, 40000005
IO_SIZE, MPI_IO_SIZE = 40000011, 50000110
TRACING = 40000012
COUNTER_SET = 41999999
INSTRUCTIONS, CYCLES = 42000050, 42000059
MPI_P2P, MPI_COLLECTIVE, MPI_OTHER, MPI_ONE_SIDED, MPI_IO = range(50000001, 50000006)
SENT, RECEIVED, COMMUNICATOR = 50100001, 50100002, 50100004  # of a collective
OPENMP_PARALLEL, OPENMP_WORKSHARING, OPENMP_BARRIER = 60000001, 60000002, 60000005
USER_FUNCTION = 60000019
PTHREAD = 61000000
HOST_CALL, KERNEL = 63000000, 63100000  # of CUDA
CALLER, CALLER_LINE = 70000000, 80000000  # plus the depth, from 1
MAX_COUNTERS = 256

# States
IDLE, NOT_CREATED = 0, 2
IN_RECEIVE, IN_SEND, SYNCHRONISING, IN_TEST, FORK_JOIN, IN_WAIT = range(3, 9)
IN_ISEND, IN_IRECV, IN_IO, IN_COLLECTIVE, UNTRACED, IN_OTHER, IN_SENDRECV = range(10, 17)

_CALLS = {
    FLUSH: CallKind.FLUSH,
    **dict.fromkeys((IO_CALL, OLD_IO_WRITE), CallKind.IO),
    MPI_P2P: CallKind.MPI_P2P,
    MPI_COLLECTIVE: CallKind.MPI_COLLECTIVE,
    **dict.fromkeys((MPI_OTHER, MPI_ONE_SIDED), CallKind.MPI_OTHER),
    MPI_IO: CallKind.MPI_IO,
    **dict.fromkeys((OPENMP_PARALLEL, OPENMP_WORKSHARING, OPENMP_BARRIER, PTHREAD), CallKind.THREADING),
    # OpenMP's critical sections, work dispatch, join and taskwait
    **dict.fromkeys((60000006, 60000007, 60000011, 60000016, 60000022), CallKind.THREADING),
    # outlined parallel, pthread and task functions
    **dict.fromkeys((60000018, 60000020, 60000023), CallKind.FUNCTION),
    # CUDA host and device; OpenCL host and device
    **dict.fromkeys((HOST_CALL, 63000001, KERNEL, 64000000, 64100000), CallKind.ACCELERATOR),
}
_UNKNOWN_LINES = ("0 (Unresolved)", "0 (_NOT_Found)")
_FUNCTION_LINES = (60000118, 60000119, 60000120, 60000123)

MPI_CALLS = {
    MPI_P2P: {1: "MPI_Send", 2: "MPI_Recv", 3: "MPI_Isend", 4: "MPI_Irecv", 5: "MPI_Wait", 6: "MPI_Waitall"}
    | {41: "MPI_Sendrecv"},
    MPI_COLLECTIVE: {7: "MPI_Bcast", 8: "MPI_Barrier", 9: "MPI_Reduce", 10: "MPI_Allreduce", 11: "MPI_Alltoall"}
    | {12: "MPI_Alltoallv", 13: "MPI_Gather", 18: "MPI_Allgatherv"},
    MPI_OTHER: {19: "MPI_Comm_rank", 20: "MPI_Comm_size", 31: "MPI_Init", 32: "MPI_Finalize"},
}
STATE_NAMES = {
    0: "Idle",
    1: "Running",
    2: "Not created",
    3: "Waiting a message",
    4: "Blocking Send",
    5: "Synchronization",
    6: "Test/Probe",
    7: "Scheduling and Fork/Join",
    8: "Wait/WaitAll",
    9: "Blocked",
    10: "Immediate Send",
    11: "Immediate Receive",
    12: "I/O",
    13: "Group Communication",
    14: "Tracing Disabled",
    15: "Others",
    16: "Send Receive",
}
_STATE_CALLS = {
    **dict.fromkeys((IN_RECEIVE, IN_SEND, IN_TEST, IN_WAIT, IN_ISEND, IN_IRECV, IN_SENDRECV), CallKind.MPI_P2P),
    **dict.fromkeys((SYNCHRONISING, IN_COLLECTIVE), CallKind.MPI_COLLECTIVE),
    FORK_JOIN: CallKind.THREADING,
    IN_IO: CallKind.IO,
    UNTRACED: CallKind.UNTRACED,
    IN_OTHER: CallKind.MPI_OTHER,
}
_CANONICAL_COUNTERS = {
    "instructions": (INSTRUCTIONS, r"PAPI_TOT_INS|(perf::)?(PERF_COUNT_HW_)?INSTRUCTIONS|INST_RETIRED[.:]ANY(_P)?"),
    "cycles": (CYCLES, r"PAPI_TOT_CYC|(perf::)?(PERF_COUNT_HW_)?(CPU[-_])?CYCLES|CPU_CLK_UNHALTED[.:]THREAD(_P)?"),
}
_RESERVED_COLUMNS = {"thread", "begin_ns", "end_ns", "site_before", "site_after", *_CANONICAL_COUNTERS}


def describe_events(counts: Mapping[int, int], labels: Labels) -> list[EventType]:
    """The meaning of each event type that occurs."""
    columns = _counter_columns({event_type: labels.types.get(event_type, "") for event_type in sorted(counts)})
    described = []
    for event_type, count in sorted(counts.items()):
        role, kind = (Role.COUNTER, 0) if event_type in columns else _role(event_type)
        label = labels.types.get(event_type) or f"type {event_type}"
        described.append(EventType(event_type, label, count, role, kind, columns.get(event_type)))
    return described


def value_labels(event: EventType, labels: Labels) -> dict[int, str]:
    """Extrae writes a long name as `sho..ed [in full]`, and gives a source line that it does not know a label too."""
    found = labels.values.get(event.type, MPI_CALLS.get(event.type, {}))
    if event.role in (Role.CALLER, Role.CALLER_LINE) or event.kind == CallKind.FUNCTION:
        found = {value: _in_full(label) for value, label in found.items()}
    if event.role == Role.CALLER_LINE:
        found = {value: label for value, label in found.items() if label not in _UNKNOWN_LINES}
    return found


def _in_full(label: str) -> str:
    short, _, full = label.partition(" [")
    return full[:-1] if ".." in short and full.endswith("]") else label


def send_calls(labels: Labels) -> list[int]:
    """The values of MPI_P2P that send a message. MPI_Sendrecv is left out: at a domain's edge it often sends none."""
    names = MPI_CALLS[MPI_P2P] | labels.values.get(MPI_P2P, {})
    return [value for value, name in names.items() if re.fullmatch(r"MPI_I?[BRS]?send", name, re.I)]


def _role(event_type: int) -> tuple[Role, int]:
    if event_type in _CALLS:
        return Role.CALL, _CALLS[event_type]
    if event_type == USER_FUNCTION:
        return Role.NESTED_CALL, CallKind.FUNCTION
    if event_type == COUNTER_SET:
        return Role.COUNTER_SET, 0
    if event_type == COMMUNICATOR:
        return Role.COMMUNICATOR, 0
    if event_type in (IO_SIZE, MPI_IO_SIZE):
        return Role.IO_BYTES, 0
    if CALLER < event_type < CALLER + 100:
        return Role.CALLER, 0
    if CALLER_LINE < event_type < CALLER_LINE + 100 or event_type in _FUNCTION_LINES:
        return Role.CALLER_LINE, 0
    return Role.NONE, 0


def _counter_columns(labels: Mapping[int, str]) -> dict[int, str]:
    """Column names of the counters. Labels decide, since numbers differ between versions; numbers are a last resort."""
    names = {}
    for event_type, label in labels.items():
        preset = re.search(r"PAPI_\w+", label)
        running_total = event_type // 10**6 == 43 or "absolute" in label.lower()
        if (preset or event_type // 10**6 in (42, 44)) and not running_total:
            names[event_type] = preset[0] if preset else next(iter(label.split()), "").strip("()[]")
    columns: dict[int, str] = {}
    for column, (usual_type, pattern) in _CANONICAL_COUNTERS.items():
        named = [event_type for event_type, name in names.items() if re.fullmatch(pattern, name, re.IGNORECASE)]
        described = [
            event_type for event_type in names if re.match(rf"(total )?{column}\b", labels[event_type].lower())
        ]
        unclaimed = usual_type in names and not names[usual_type].startswith("PAPI_")
        for event_type in (named + described + [usual_type] * unclaimed)[:1]:
            columns[event_type] = column
    for event_type, name in list(names.items())[:MAX_COUNTERS]:
        name = re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_")
        usable = name and name.lower() not in _RESERVED_COLUMNS and name not in columns.values()
        columns.setdefault(event_type, name if usable else f"counter_{event_type}")
    return columns


def describe_states(states: Collection[int], events: Collection[EventType], labels: Labels) -> list[StateType]:
    """The states that occur. Where no events record a kind of call, the states stand in for them."""
    kinds = {event.kind for event in events}
    has_runtime_calls = bool(kinds & {*MPI_KINDS, CallKind.THREADING})
    has_io_calls = bool(kinds & {CallKind.IO, CallKind.FLUSH})

    def stands_for(state: int) -> int:
        kind = _STATE_CALLS.get(state, 0 if state in (IDLE, RUNNING, NOT_CREATED) else CallKind.OTHER)
        recorded = has_io_calls if kind == CallKind.IO else has_runtime_calls and kind != CallKind.UNTRACED
        return 0 if recorded else kind

    return [
        StateType(state, labels.states.get(state) or STATE_NAMES.get(state, f"state {state}"), stands_for(state))
        for state in sorted(states)
    ]
