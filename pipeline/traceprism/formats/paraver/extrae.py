"""What Paraver's states and event types mean, by Extrae's conventions."""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace

from traceprism.formats import numbering as n
from traceprism.formats.counter_columns import counter_columns, is_cpu_clock
from traceprism.formats.paraver.pcf import Labels
from traceprism.model.operations import IO_KINDS, MPI_KINDS, CallKind
from traceprism.model.vocabulary import RUNNING, EventType, Role, StateType

COMPSS_TASK, OMPSS_STATE = 8000000, 9000000
POLL_STATISTICS, BURST_STATISTICS = range(50000300, 50000308), range(54000000, 54000100)
OPENMP_CRITICAL, OPENMP_DISPATCH, OPENMP_JOIN, OPENMP_TASKWAIT = (60000006, 60000007), 60000011, 60000016, 60000022
PARALLEL_FUNCTION, PTHREAD_FUNCTION, TASK_FUNCTION = 60000018, 60000020, 60000023
FUNCTION_LINES = (60000118, 60000119, 60000120, 60000123)  # of the function entered at the same time
HOST_CALLS = (n.HOST_CALL, 63500000, 64000000)  # of CUDA, HIP and OpenCL
DEVICE_COPIES = (n.DEVICE_COPY, 63500001)
KERNELS = (n.NAMED_KERNEL, 63500006, n.NCCL_KERNEL)
DEVICE_RECORDS = (n.KERNEL, 63510000, 64100000)  # kernels, copies and waits, which only their labels tell apart

_CALLS = {
    n.FLUSH: CallKind.FLUSH,
    **dict.fromkeys((n.IO_CALL, n.OLD_IO_WRITE), CallKind.IO),
    n.MPI_P2P: CallKind.MPI_P2P,
    n.MPI_COLLECTIVE: CallKind.MPI_COLLECTIVE,
    **dict.fromkeys((n.MPI_OTHER, n.MPI_ONE_SIDED), CallKind.MPI_OTHER),
    n.MPI_IO: CallKind.MPI_IO,
    **dict.fromkeys((n.OPENMP_PARALLEL, n.OPENMP_WORKSHARING, n.OPENMP_BARRIER, n.PTHREAD), CallKind.THREADING),
    **dict.fromkeys((*OPENMP_CRITICAL, OPENMP_DISPATCH, OPENMP_JOIN, OPENMP_TASKWAIT), CallKind.THREADING),
    **dict.fromkeys((PARALLEL_FUNCTION, PTHREAD_FUNCTION, TASK_FUNCTION), CallKind.FUNCTION),
    **dict.fromkeys((*HOST_CALLS, *DEVICE_COPIES, *KERNELS, *DEVICE_RECORDS), CallKind.ACCELERATOR),
}
_UNKNOWN_LINES = ("0 (Unresolved)", "0 (_NOT_Found)")

_STATE_CALLS = {
    **dict.fromkeys(
        (n.IN_RECEIVE, n.IN_SEND, n.IN_TEST, n.IN_WAIT, n.IN_ISEND, n.IN_IRECV, n.IN_SENDRECV), CallKind.MPI_P2P
    ),
    **dict.fromkeys((n.SYNCHRONISING, n.IN_COLLECTIVE), CallKind.MPI_COLLECTIVE),
    n.FORK_JOIN: CallKind.THREADING,
    n.IN_IO: CallKind.IO,
    n.UNTRACED: CallKind.UNTRACED,
    n.IN_OTHER: CallKind.MPI_OTHER,
}


def describe_events(counts: Mapping[int, int], labels: Labels) -> list[EventType]:
    """The meaning of each event type that occurs."""
    columns = counter_columns({event_type: labels.types.get(event_type, "") for event_type in sorted(counts)})
    described = []
    for event_type, count in sorted(counts.items()):
        label = labels.types.get(event_type) or f"type {event_type}"
        event = EventType(event_type, label, count, *_role(event_type, label))
        if event_type in columns:
            event = replace(event, role=Role.COUNTER, column=columns[event_type], cpu_time=is_cpu_clock(label))
        elif role := _work_marker(event, labels):
            event = replace(event, role=role, kind=CallKind.FUNCTION, marks_work=True)
        described.append(event)
    return described


def _work_marker(event: EventType, labels: Labels) -> Role:
    """The role of a type that tells when a task runtime's threads work, or else NONE.

    COMPSs marks its tasks. OmpSs's runtimes record their own state, of which RUNNING is the program's work. In Nanos6
    each state replaces the last. Nanos++, which alone has a YIELD state, stacks them, and 0 returns to the one before.
    """
    if event.type == COMPSS_TASK and event.label.lower() == "task":
        return Role.CALL
    states = {label.upper() for label in labels.values.get(event.type, {}).values()}
    if event.type == OMPSS_STATE and {"IDLE", "RUNNING"} <= states:
        return Role.NESTED_CALL if "YIELD" in states else Role.CALL
    return Role.NONE


def value_labels(event: EventType, labels: Labels) -> dict[int, str]:
    """Extrae writes a long name as `sho..ed [in full]`, and gives a source line that it does not know a label too."""
    found = labels.values.get(event.type, n.MPI_CALLS.get(event.type, {}))
    if event.role in (Role.CALLER, Role.CALLER_LINE, Role.SAMPLE) or event.kind == CallKind.FUNCTION:
        found = {value: _in_full(label) for value, label in found.items()}
    if event.role == Role.CALLER_LINE:
        found = {value: label for value, label in found.items() if label not in _UNKNOWN_LINES}
    return found


def _in_full(label: str) -> str:
    short, _, full = label.partition(" [")
    return full[:-1] if ".." in short and full.endswith("]") else label


def send_calls(labels: Labels) -> list[int]:
    """The values of MPI_P2P that send a message. MPI_Sendrecv is left out: at a domain's edge it often sends none."""
    names = n.MPI_CALLS[n.MPI_P2P] | labels.values.get(n.MPI_P2P, {})
    return [value for value, name in names.items() if re.fullmatch(r"MPI_I?[BRS]?send", name, re.I)]


def _role(event_type: int, label: str) -> tuple[Role, int]:
    if event_type == n.NCCL_KERNEL and "NCCL" not in label:
        return Role.NONE, 0
    # Statistics go by their labels: their numbers have changed, and older versions timed what lay between polls.
    if event_type in POLL_STATISTICS and (label.startswith("Elapsed time in ") or label.endswith(" misses")):
        return Role.POLL_MISSES if label.endswith(" misses") else Role.POLLING_TIME, 0
    if event_type in BURST_STATISTICS and label.lower() in ("elapsed time in mpi", "elapsed time in mpi calls"):
        return Role.MPI_TIME, 0
    if event_type in _CALLS:
        return Role.CALL, _CALLS[event_type]
    if event_type == n.USER_FUNCTION:
        return Role.NESTED_CALL, CallKind.FUNCTION
    if event_type == n.COUNTER_SET:
        return Role.COUNTER_SET, 0
    if event_type == n.COMMUNICATOR:
        return Role.COMMUNICATOR, 0
    if event_type in (n.SENT, n.RECEIVED, n.ONE_SIDED_SIZE):
        return Role.BYTES, 0
    if event_type == n.IS_ROOT:
        return Role.IS_ROOT, 0
    if n.SAMPLE <= event_type < n.SAMPLE_LINE + 100:
        return Role.SAMPLE, 0
    if event_type in (n.IO_SIZE, n.MPI_IO_SIZE):
        return Role.IO_BYTES, 0
    if n.CALLER < event_type < n.CALLER + 100:
        return Role.CALLER, 0
    if n.CALLER_LINE < event_type < n.CALLER_LINE + 100 or event_type in FUNCTION_LINES:
        return Role.CALLER_LINE, 0
    return Role.NONE, 0


def describe_states(states: Collection[int], events: Collection[EventType], labels: Labels) -> list[StateType]:
    """The states that occur. Where no events record a kind of call, the states stand in for them."""
    kinds = {event.kind for event in events}
    has_runtime_calls = bool(kinds & {*MPI_KINDS, CallKind.THREADING})
    has_io_calls = bool(kinds & {*IO_KINDS, CallKind.FLUSH})

    def stands_for(state: int) -> int:
        kind = _STATE_CALLS.get(state, 0 if state in (n.IDLE, RUNNING, n.NOT_CREATED) else CallKind.OTHER)
        recorded = has_io_calls if kind == CallKind.IO else has_runtime_calls and kind != CallKind.UNTRACED
        return 0 if recorded else kind

    return [
        StateType(state, labels.states.get(state) or n.STATE_NAMES.get(state, f"state {state}"), stands_for(state))
        for state in sorted(states)
    ]
