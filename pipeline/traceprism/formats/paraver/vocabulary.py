"""The vocabulary of a Paraver trace. It is read from the stored .pcf and .row, so any store gets today's reading."""

import re
from collections.abc import Sequence

import numpy as np

from traceprism.formats import numbering as n
from traceprism.formats.devices import device_operation, host_operation, kernel_operation
from traceprism.formats.mpi import mpi_operation
from traceprism.formats.paraver import extrae
from traceprism.formats.paraver.originals import stored_companions, stored_header
from traceprism.formats.paraver.pcf import parse_pcf
from traceprism.model.contexts import Frame
from traceprism.model.operations import MPI_KINDS, USUAL_OPERATIONS, CallKind, Operation
from traceprism.model.system import System
from traceprism.model.tracks import NO_DEVICE, TrackKind
from traceprism.model.vocabulary import Callee, Event, Role
from traceprism.store.store import Store
from traceprism.support.arrays import Columns

_OPERATIONS = {
    n.OPENMP_PARALLEL: Operation.PARALLEL_REGION,
    n.OPENMP_WORKSHARING: Operation.WORKSHARING,
    **dict.fromkeys((n.OPENMP_BARRIER, extrae.OPENMP_JOIN, extrae.OPENMP_TASKWAIT), Operation.THREAD_BARRIER),
    **dict.fromkeys(extrae.OPENMP_CRITICAL, Operation.THREAD_LOCK),
    extrae.TASK_FUNCTION: Operation.TASK,
    **dict.fromkeys(extrae.DEVICE_COPIES, Operation.DEVICE_COPY),
}
_NAMED_KINDS = (*MPI_KINDS, CallKind.FUNCTION, CallKind.IO, CallKind.ACCELERATOR)  # a value's label names the call
_UNKNOWN = {"", "??", "Unresolved", "_NOT_Found", "End"}
_LINE_FORMS = (
    re.compile(r"(?P<line>\d{1,9}) \((?P<file>[^,]*?)(?:, (?P<module>.*))?\)"),  # 12 (solve.c, app)
    re.compile(r".*? \[(?P<file>.*?):(?P<line>\d{1,9}), (?P<module>.*)\]"),  # solve.c:12 [src/solve.c:12, app]
    re.compile(r"(?P<file>\S+):(?P<line>\d{1,9})(?P<module>)"),
)
_STREAM = re.compile(r"(?:GPU|CUDA|HIP)-D?(\d{1,9})\.S?\d+|OpenCL-\w+-CQ")  # as Extrae and nsys2prv name them


class ExtraeVocabulary:
    def __init__(self, store: Store) -> None:
        self._store = store
        companions, manifest = stored_companions(store), store.manifest
        labels = parse_pcf(companions.get(".pcf", b""))
        self.event_types = extrae.describe_events({event.type: event.count for event in manifest.event_types}, labels)
        self.state_types = extrae.describe_states([s.state for s in manifest.state_types], self.event_types, labels)
        self._types = {event.type: event for event in self.event_types}
        self._labels = {event.type: extrae.value_labels(event, labels) for event in self.event_types}
        self._row, self._threads = companions.get(".row", b""), manifest.threads

    def callee(self, entry: Event) -> Callee:
        event, label = self._types[entry[0]], self._label(entry)
        kind = CallKind(event.kind)
        name = label if label and kind in _NAMED_KINDS else f"{event.label}: {label or entry[1]}"
        operation = mpi_operation(name) if kind in MPI_KINDS else _OPERATIONS.get(event.type)
        if event.marks_work:
            if event.type == extrae.COMPSS_TASK or label.upper() == "RUNNING":
                return Callee(name, kind, Operation.TASK)
            if event.role == Role.NESTED_CALL:  # tasks may run within this state
                return Callee(name, kind, Operation.FUNCTION)
            return Callee(name, CallKind.THREADING, Operation.THREAD_RUNTIME)
        if kind == CallKind.ACCELERATOR and not operation:
            operation = _accelerator_operation(event.type, name)
        return Callee(event.label if kind == CallKind.FLUSH else name, kind, operation or USUAL_OPERATIONS[kind])

    def stack(self, events: Sequence[Event]) -> tuple[Frame, ...]:
        """A frame's function and its line are separate events, whose types both end in the frame's depth."""
        functions, lines = dict[int, str | None](), dict[int, Frame]()
        for event in sorted(events):
            is_line = event[0] >= n.CALLER_LINE or n.SAMPLE_LINE <= event[0] < n.SAMPLE_LINE + 100
            if event[0] in extrae.FUNCTION_LINES:
                lines[0] = parse_line(self._label(event))
            elif is_line:
                lines[event[0] % 100] = parse_line(self._label(event))
            else:
                functions[event[0] % 100] = _known(self._label(event))
        depths = sorted({*functions, *lines}, reverse=True)
        places = ((functions.get(depth), lines.get(depth, Frame())) for depth in depths)
        return tuple(Frame(function, line.file, line.line, line.module) for function, line in places)

    def system(self) -> System:
        return System(stored_header(self._store).communicators())

    def tracks(self) -> Columns:
        text = self._row.decode("utf-8-sig", "replace")
        block = re.search(r"^LEVEL\s+THREAD\s+SIZE\s+\d+", text, re.IGNORECASE | re.MULTILINE)
        device = np.full(self._threads, NO_DEVICE)
        if block and _STREAM.search(text, block.end()):
            names = [name for name in text[block.end() :].splitlines() if name.strip()][: self._threads]
            streams = (_STREAM.search(name) for name in names)
            device[: len(names)] = [int(stream[1] or 0) if stream else NO_DEVICE for stream in streams]
        return {"kind": np.where(device == NO_DEVICE, TrackKind.CPU_THREAD, TrackKind.DEVICE_STREAM), "device": device}

    def _label(self, event: Event) -> str:
        return self._labels[event[0]].get(event[1], "")


def _accelerator_operation(event_type: int, name: str) -> Operation:
    if event_type in extrae.HOST_CALLS:
        return host_operation(name)
    return kernel_operation(name) if event_type in extrae.KERNELS else device_operation(name)


def parse_line(label: str) -> Frame:
    """The file, line and module in any of the forms that Extrae has given a source line. Line 0 is unknown."""
    for form in _LINE_FORMS:
        if found := form.fullmatch(label):
            return Frame(None, _known(found["file"]), int(found["line"]) or None, _known(found["module"] or ""))
    return Frame(file=_known(label))


def _known(text: str) -> str | None:
    return None if text.strip() in _UNKNOWN else text.strip()
