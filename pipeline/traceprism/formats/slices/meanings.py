"""What each kind of slice becomes in the store, and the vocabulary that reads it back."""

import json
import re
from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from traceprism.formats import numbering as n
from traceprism.formats.devices import device_operation, host_operation, kernel_operation
from traceprism.formats.mpi import mpi_operation
from traceprism.formats.slices.table import ABSENT, Category, Kind
from traceprism.model.contexts import Frame
from traceprism.model.operations import CallKind, Operation
from traceprism.model.system import System
from traceprism.model.tracks import NO_DEVICE, TrackKind
from traceprism.model.vocabulary import RUNNING, Callee, Event, EventType, Role
from traceprism.store.store import Store
from traceprism.support.arrays import Columns

CATALOGUE = "slices.json"  # in the store: the files, their tracks and the kinds

EVENT_TYPES = {
    event_type: EventType(event_type, label, 0, Role.NESTED_CALL, kind)
    for event_type, label, kind in (
        (n.MPI_P2P, "MPI Point-to-point", CallKind.MPI_P2P),
        (n.MPI_COLLECTIVE, "MPI Collective Comm", CallKind.MPI_COLLECTIVE),
        (n.MPI_OTHER, "MPI Other", CallKind.MPI_OTHER),
        (n.MPI_IO, "MPI I/O", CallKind.MPI_IO),
        (n.HOST_COLLECTIVE, "Gloo collective", CallKind.OTHER),
        (n.USER_FUNCTION, "User function", CallKind.FUNCTION),
        (n.HOST_CALL, "Accelerator call", CallKind.ACCELERATOR),
        (n.DEVICE_COPY, "Accelerator copy or fill", CallKind.ACCELERATOR),
        (n.NAMED_KERNEL, "Accelerator kernel", CallKind.ACCELERATOR),
        (n.NCCL_KERNEL, "NCCL kernel", CallKind.ACCELERATOR),
    )
} | {
    n.SENT: EventType(n.SENT, "Size of a collective", 0, Role.BYTES),
    n.COMMUNICATOR: EventType(n.COMMUNICATOR, "Process group of a collective", 0, Role.COMMUNICATOR),
}
NO_STATE = -1

# A bare `step` is often only the optimiser's, so a mark needs a number.
_STEP = re.compile(r"(profiler|(train(ing)?|time|global)[ _]?)?(step|iter(ation)?|batch)(?=([ _#:=]*\d+|#)$)", re.I)
_NUMBERED = "#"  # ends the name of a step in the store
_LOADING = re.compile(r"enumerate\(DataLoader\)")
_PYTHON_FRAME = re.compile(r"(?P<file>.+)\((?P<line>\d{1,9})\): (?P<function>.+)")
_POINT_TO_POINT = range(Operation.SEND, Operation.WAIT + 1)
_COLLECTIVES = range(Operation.ALL_TO_ALL, Operation.START_SOME_TO_SOME + 1)


class Lane(IntEnum):
    """Slices nest within a lane of their track. On a stream, work of different lanes may overlap in any way."""

    HOST = 0
    COMPUTE = 1
    COMMUNICATION = 2
    MEMORY = 3


class Meaning(NamedTuple):
    """A row of numbers for each kind."""

    category: int
    lane: int
    type: int
    value: int
    state: int  # of the track while in it, or NO_STATE
    communicator: int
    element_bytes: int


def assign_meanings(kinds: Mapping[int, Kind]) -> tuple[dict[int, Meaning], dict[Event, str]]:
    """The meaning of each kind, and the events' labels. Numbers follow the names' order, and so not the shards."""
    described = {key: _describe(kind) for key, kind in kinds.items() if kind.category != Category.IGNORED}
    values = {named: value for value, named in enumerate(sorted({found[:2] for found in described.values()}), 1)}
    groups = {group: number for number, group in enumerate(sorted({"", *(kind.group for kind in kinds.values())}))}
    meanings = {}
    for key, (event_type, name, lane, state) in described.items():
        kind = kinds[key]
        numbers = event_type, values[event_type, name], state, groups[kind.group], kind.element_bytes
        meanings[key] = Meaning(kind.category, lane, *numbers)
    return meanings, {(event_type, value): name for (event_type, name), value in values.items()}


def _describe(kind: Kind) -> tuple[int, str, Lane, int]:
    """Its event type, label, lane and state."""
    name = kind.name or "(unnamed)"
    if kind.category in (Category.COPY, Category.FILL):
        return n.DEVICE_COPY, name, Lane.MEMORY, n.IN_TRANSFER
    if kind.category == Category.KERNEL:
        if kernel_operation(name) == Operation.KERNEL:
            return n.NAMED_KERNEL, name, Lane.COMPUTE, RUNNING
        return n.NCCL_KERNEL, name, Lane.COMMUNICATION, n.IN_COLLECTIVE
    if kind.category == Category.HOST_CALL:
        waits = host_operation(name) == Operation.DEVICE_WAIT
        return n.HOST_CALL, name, Lane.HOST, n.SYNCHRONISING if waits else n.IN_OTHER
    if kind.group:
        return n.HOST_COLLECTIVE, name, Lane.HOST, NO_STATE
    if name.startswith("MPI_") and (operation := mpi_operation(name)):
        event_type, state = _mpi_numbers(operation)
        return event_type, name, Lane.HOST, state
    if kind.category in (Category.RANGE, Category.OPERATOR) and (step := _STEP.match(name)):
        return n.USER_FUNCTION, step[0] + _NUMBERED, Lane.HOST, RUNNING
    return n.USER_FUNCTION, name, Lane.HOST, RUNNING


def _mpi_numbers(operation: Operation) -> tuple[int, int]:
    if operation in _POINT_TO_POINT:
        return n.MPI_P2P, n.IN_SENDRECV
    if operation in _COLLECTIVES:
        return n.MPI_COLLECTIVE, n.IN_COLLECTIVE
    if operation in (Operation.FILE_IO, Operation.COLLECTIVE_IO):
        return n.MPI_IO, n.IN_IO
    return n.MPI_OTHER, n.IN_OTHER


class SliceVocabulary:
    """The vocabulary of a store that was made from slices."""

    def __init__(self, store: Store) -> None:
        self.event_types, self.state_types = store.manifest.event_types, store.manifest.state_types
        self._store = store

    def callee(self, entry: Event) -> Callee:
        name, kind = self._store.value_labels[entry], CallKind(EVENT_TYPES[entry[0]].kind)
        if kind == CallKind.FUNCTION:
            return _function(name)
        if entry[0] in (n.NCCL_KERNEL, n.HOST_COLLECTIVE):
            return Callee(name, kind, Operation.CONCURRENT_COLLECTIVE)
        if entry[0] == n.DEVICE_COPY:
            fills = device_operation(name) == Operation.DEVICE_FILL
            return Callee(name, kind, Operation.DEVICE_FILL if fills else Operation.DEVICE_COPY)
        if kind == CallKind.ACCELERATOR:
            return Callee(name, kind, host_operation(name) if entry[0] == n.HOST_CALL else Operation.KERNEL)
        return Callee(name, kind, mpi_operation(name) or Operation.UNKNOWN)

    def stack(self, events: Sequence[Event]) -> tuple[Frame, ...]:
        """Slices have no callers but those around them."""
        return ()

    def system(self) -> System:
        catalogue = read_catalogue(self._store)
        tracks = zip(catalogue["tracks"], catalogue["devices"], strict=True)
        names = [f"thread {name}" if device == ABSENT else f"GPU-D{device}.S{name}" for name, device in tracks]
        return System(track_names=names)

    def tracks(self) -> Columns:
        device = np.array(read_catalogue(self._store)["devices"], np.int64)
        on_host = device == ABSENT
        kind = np.where(on_host, TrackKind.CPU_THREAD, TrackKind.DEVICE_STREAM)
        return {"kind": kind, "device": np.where(on_host, NO_DEVICE, device)}


def read_catalogue(store: Store) -> dict[str, Any]:
    return json.loads((store.path / CATALOGUE).read_text())


def _function(name: str) -> Callee:
    if name.endswith(_NUMBERED) and _STEP.match(name):
        return Callee(name.removesuffix(_NUMBERED), CallKind.FUNCTION, Operation.STEP)
    if frame := _PYTHON_FRAME.fullmatch(name):
        defined = Frame(frame["function"], frame["file"], int(frame["line"]) or None)
        return Callee(frame["function"], CallKind.FUNCTION, Operation.FUNCTION, defined)
    return Callee(name, CallKind.FUNCTION, Operation.DATA_LOADING if _LOADING.match(name) else Operation.FUNCTION)
