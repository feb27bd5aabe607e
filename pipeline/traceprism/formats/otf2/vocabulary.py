"""The vocabulary of an archive's store, from the global definitions that the store keeps."""

import re
from collections.abc import Sequence

import numpy as np

from traceprism.formats import numbering as n
from traceprism.formats.devices import host_operation
from traceprism.formats.mpi import mpi_operation
from traceprism.formats.otf2 import originals, records, regions
from traceprism.formats.otf2.records import RegionRole
from traceprism.model.contexts import Frame
from traceprism.model.operations import MPI_KINDS, USUAL_OPERATIONS, CallKind, Operation
from traceprism.model.tracks import NO_DEVICE, TrackKind
from traceprism.model.vocabulary import Callee, Event
from traceprism.store.store import Store
from traceprism.support.arrays import Columns

_BARRIERS = (RegionRole.BARRIER, RegionRole.IMPLICIT_BARRIER, RegionRole.TASK_WAIT)
_TRACK_KINDS = {records.GPU_STREAM: TrackKind.DEVICE_STREAM, records.METRIC_ONLY: TrackKind.SENSOR}


class ArchiveVocabulary:
    def __init__(self, store: Store) -> None:
        self.event_types, self.state_types = store.manifest.event_types, store.manifest.state_types
        self._definitions, self._labels = originals.stored_definitions(store), store.value_labels
        self._types = {event.type: event for event in self.event_types}
        callees = self._definitions.callees
        self._regions = {callee.value: callee.region for callee in callees if callee.type != n.FLUSH}

    def callee(self, entry: Event) -> Callee:
        event = self._types[entry[0]]
        kind, label = CallKind(event.kind), self._labels.get(entry)
        if kind == CallKind.FLUSH:
            return Callee(event.label, kind, Operation.FLUSH)
        region = self._regions[entry[1]]
        name = f"{event.label}: {label}" if kind in (CallKind.THREADING, CallKind.OTHER) else region.name
        operation = mpi_operation(name) if kind in MPI_KINDS else None
        if kind == CallKind.ACCELERATOR:
            operation = Operation.KERNEL if event.type == n.KERNEL else host_operation(name)
        elif kind == CallKind.THREADING and (region.role in _BARRIERS or "barrier" in name.lower()):
            operation = Operation.THREAD_BARRIER
        elif region.role == RegionRole.PARALLEL:
            operation = Operation.PARALLEL_REGION
        defined = Frame(name, region.file, region.line or None) if region.file and kind == CallKind.FUNCTION else None
        return Callee(name, kind, operation or USUAL_OPERATIONS[kind], defined)

    def stack(self, events: Sequence[Event]) -> tuple[Frame, ...]:
        """A call has one caller: its source line if the archive has that, or else the function around it."""
        frames = []
        for _, value in events:
            if value >= regions.FIRST_LINE:
                found = re.fullmatch(r"(\d+) \((.*)\)", label := self._definitions.lines[value - regions.FIRST_LINE])
                frames.append(Frame(None, found[2], int(found[1]) or None) if found else Frame(file=label))
            else:
                region = self._regions[value]
                frames.append(Frame(region.name, region.file or None, region.line or None))
        return tuple(frames)

    def tracks(self) -> Columns:
        types = self._definitions.threads["type"].tolist()
        kind = np.array([_TRACK_KINDS.get(location, TrackKind.CPU_THREAD) for location in types])
        return {"kind": kind, "device": np.where(kind == TrackKind.DEVICE_STREAM, 0, NO_DEVICE)}
