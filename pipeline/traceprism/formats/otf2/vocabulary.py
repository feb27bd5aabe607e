"""The vocabulary of an archive's store, from the global definitions that the store keeps."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from traceprism.formats import numbering as n
from traceprism.formats.devices import device_operation, host_operation
from traceprism.formats.mpi import mpi_operation
from traceprism.formats.otf2 import originals, records, regions
from traceprism.formats.otf2.definitions import ALONE
from traceprism.formats.otf2.records import RegionRole
from traceprism.model.contexts import Frame
from traceprism.model.operations import MPI_KINDS, USUAL_OPERATIONS, CallKind, Operation
from traceprism.model.system import Communicator, System
from traceprism.model.tracks import TrackKind
from traceprism.model.vocabulary import Callee, Event, EventType, Role
from traceprism.store.store import Store
from traceprism.support.arrays import Columns

_BARRIERS = (RegionRole.BARRIER, RegionRole.IMPLICIT_BARRIER, RegionRole.TASK_WAIT)
TRACK_KINDS = {records.GPU_STREAM: TrackKind.DEVICE_STREAM, records.METRIC_ONLY: TrackKind.SENSOR}


class ArchiveVocabulary:
    """Regions are found by the names that the store has for them, as their numbers may change between releases."""

    def __init__(self, store: Store) -> None:
        self.event_types, self.state_types = list(map(_today, store.manifest.event_types)), store.manifest.state_types
        self._definitions, self._labels = originals.stored_definitions(store), store.value_labels
        self._types = {event.type: event for event in self.event_types}
        self._regions = {callee.region.name: callee.region for callee in self._definitions.callees}

    def callee(self, entry: Event) -> Callee:
        event = self._types[entry[0]]
        kind, label = CallKind(event.kind), self._labels.get(entry)
        if kind == CallKind.FLUSH:
            return Callee(event.label, kind, Operation.FLUSH)
        region = self.region(entry)
        name = f"{event.label}: {label}" if kind in (CallKind.THREADING, CallKind.OTHER) else region.name
        operation = mpi_operation(name) if kind in MPI_KINDS else None
        if kind == CallKind.ACCELERATOR:
            operation = device_operation(name) if event.type == n.KERNEL else host_operation(name)
        elif kind == CallKind.THREADING and (region.role in _BARRIERS or "barrier" in name.lower()):
            operation = Operation.THREAD_BARRIER
        elif region.role == RegionRole.PARALLEL:
            operation = Operation.PARALLEL_REGION
        defined = region.frame if region.frame.file and kind not in MPI_KINDS else None
        return Callee(name, kind, operation or USUAL_OPERATIONS[kind], defined)

    def stack(self, events: Sequence[Event]) -> tuple[Frame, ...]:
        """A calling context is a whole stack. Any other call has its source line, or else the function around it."""
        values = dict(events)
        if context := values.get(n.SAMPLE) or values.get(regions.CALLING_CONTEXT):
            return self._unwound(context - 1)
        return tuple(
            self._definitions.lines[value - regions.FIRST_LINE]
            if value >= regions.FIRST_LINE
            else self.region((n.USER_FUNCTION, value)).frame
            for value in values.values()
        )

    def system(self) -> System:
        """MPI_COMM_SELF is left out. An intercommunicator has both of its groups."""
        definitions, lookup, comms = self._definitions, self._definitions.lookup, {}
        for at, (start, size, other, other_size) in enumerate(lookup.comms.tolist()):
            if start != ALONE:
                ranks = lookup.comm_ranks[start : start + size]
                ranks = np.r_[ranks, lookup.comm_ranks[other : other + other_size]] if other_size else ranks
                comms[at + 1] = Communicator(definitions.comm_names[at], ranks)
        return System(comms, definitions.threads["name"].tolist(), definitions.node_names)

    def tracks(self) -> Columns:
        threads = self._definitions.threads
        kinds = [TRACK_KINDS.get(location, TrackKind.CPU_THREAD) for location in threads["type"].tolist()]
        return {"kind": np.array(kinds), "device": threads["device"]}

    def region(self, entry: Event) -> regions.Region:
        """The region that an event enters."""
        name = self._labels.get(entry, "")
        return self._regions.get(name) or regions.Region(name)

    def _unwound(self, context: int) -> tuple[Frame, ...]:
        definitions, contexts, frames = self._definitions, self._definitions.contexts, dict[int, Frame]()
        while context >= 0 and context not in frames:  # a damaged archive's context may be its own ancestor
            region, line = contexts["region"][context], contexts["line"][context]
            frame = definitions.regions[region].frame if region >= 0 else Frame()
            frames[context] = replace(definitions.lines[line], function=frame.function) if line >= 0 else frame
            context = int(contexts["parent"][context])
        return tuple(reversed(frames.values()))


def _today(event: EventType) -> EventType:
    """The first release stored a collective's sizes with no role. Its roots count within communicators: unread."""
    return replace(event, role=Role.BYTES) if event.type in (n.SENT, n.RECEIVED) else event
