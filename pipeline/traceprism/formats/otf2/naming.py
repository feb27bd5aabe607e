"""The global definitions of an archive that we write."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from traceprism.formats import numbering
from traceprism.formats.otf2 import records, regions
from traceprism.formats.otf2.encoded import Encoded, encode, parse
from traceprism.formats.otf2.encoder import LINE_ATTRIBUTE
from traceprism.formats.otf2.members import COVERS
from traceprism.formats.otf2.records import Paradigm, RegionRole
from traceprism.formats.otf2.regions import Region
from traceprism.formats.otf2.roots import SELF, WORLD
from traceprism.formats.otf2.vocabulary import TRACK_KINDS, ArchiveVocabulary
from traceprism.model.contexts import Frame
from traceprism.model.operations import CallKind
from traceprism.model.system import Communicator, System
from traceprism.model.tracks import TrackKind
from traceprism.model.vocabulary import Event, EventType, Role, Vocabulary
from traceprism.store.store import Store
from traceprism.store.timeline import Callee

FIRST_STRINGS = ("", "program")
PROGRAM_NAME = FIRST_STRINGS.index("program")
_PARALLEL_TYPES = (numbering.OPENMP_PARALLEL, numbering.OPENMP_WORKSHARING)  # calls that hold a thread's work
_REGIONS = {
    CallKind.MPI_P2P: (Paradigm.MPI, RegionRole.POINT_TO_POINT),
    CallKind.MPI_COLLECTIVE: (Paradigm.MPI, RegionRole.COLLECTIVE),
    CallKind.MPI_OTHER: (Paradigm.MPI, RegionRole.ARTIFICIAL),
    CallKind.MPI_IO: (Paradigm.MPI, RegionRole.FILE_IO),
    CallKind.THREADING: (Paradigm.OPENMP, RegionRole.BARRIER),
    CallKind.ACCELERATOR: (Paradigm.CUDA, RegionRole.WRAPPER),
    CallKind.FUNCTION: (Paradigm.USER, RegionRole.FUNCTION),
    CallKind.OTHER: (Paradigm.MEASUREMENT, RegionRole.WRAPPER),
    CallKind.IO: (Paradigm.NONE, RegionRole.FILE_IO),
}


@dataclass(frozen=True)
class Names:
    """What the writer needs of a trace beside its stream."""

    ranks: int
    system: System
    place: Callable[[Event], Frame]  # of an event that says where a call is made
    track_kinds: Sequence[int] = ()  # none means that all are CPU threads
    region: Callable[[Event], Region] | None = None  # that an event enters, if the trace came as OTF2


def stored_names(store: Store, vocabulary: Vocabulary) -> Names:
    region, kinds = (
        vocabulary.region if isinstance(vocabulary, ArchiveVocabulary) else None,
        vocabulary.tracks()["kind"],
    )
    # Where another format's streams have only states, only a CPU thread's location gives those back.
    has_kernels = any(event.type == numbering.NAMED_KERNEL for event in store.manifest.event_types)
    return Names(
        store.manifest.ranks,
        vocabulary.system(),
        lambda event: vocabulary.stack([event])[-1],
        kinds.tolist() if region or has_kernels else (),
        region,
    )


def region_of(callee: Callee, names: Names) -> Region:
    """A region that is read back as this callee."""
    if callee.kind in (CallKind.FLUSH, CallKind.UNTRACED):
        name = regions.FLUSH_REGION if callee.kind == CallKind.FLUSH else regions.OFF_REGION
        return Region(name, Paradigm.MEASUREMENT, RegionRole.ARTIFICIAL)
    if callee.kind == CallKind.SWITCHED_OUT:
        return Region(regions.SWITCHED_OUT_REGION, Paradigm.MEASUREMENT, RegionRole.ARTIFICIAL)
    if names.region and callee.type:
        return names.region((callee.type, callee.value))
    if callee.kind == CallKind.THREADING and callee.type in (0, *_PARALLEL_TYPES):
        return Region(callee.name, Paradigm.OPENMP, RegionRole.PARALLEL if callee.type else RegionRole.ARTIFICIAL)
    if callee.kind == CallKind.MPI_OTHER and callee.name.startswith("MPI_"):
        return Region(callee.name, Paradigm.MPI)
    return Region(callee.name, *_REGIONS[CallKind(callee.kind)])


class DefinitionRows:
    """Rows for `records.DEFINITION_FIELDS`, with each string defined before its first use."""

    def __init__(self, first_string: int = 0, strings: Sequence[str] = ()) -> None:
        self.rows: list[tuple] = []
        self._strings: dict[str, int] = {}
        self._first_string = first_string
        for text in strings:
            self._string(text)

    def _string(self, text: str) -> int:
        if text not in self._strings:
            self._strings[text] = self._first_string + len(self._strings)
            self.rows.append((records.STRING, self._strings[text], text[: 1 << 14]))
        return self._strings[text]

    def add(self, *rows: tuple) -> None:
        for row in rows:
            self.rows.append(tuple([self._string(field) if isinstance(field, str) else field for field in row]))

    def encoded(self) -> Encoded:
        content = b"".join(encode(kind, records.DEFINITION_FIELDS[kind], fields) for kind, *fields in self.rows)
        return parse(content, records.DEFINITION_LAYOUTS)


def system_rows(threads: Mapping[str, np.ndarray], events: np.ndarray, names: Names) -> Iterator[tuple]:
    """A location's id is its thread. A rank with no thread gets an empty location after those."""
    system, rank, node = names.system, threads["rank"], threads["node"].clip(min=0)
    nodes, node = np.unique(node, return_inverse=True)
    yield records.NODE, 0, "machine", "machine", records.UNDEFINED
    for at, number in enumerate(nodes.tolist()):
        yield records.NODE, at + 1, system.node_names[number] if system.node_names else f"node {number}", "node", 0
    node_of_rank = np.zeros(names.ranks, np.int64)
    node_of_rank[rank] = node + 1
    for number, parent in enumerate(node_of_rank.tolist()):
        yield records.PROCESS, number, f"MPI Rank {number}", 1, parent, records.UNDEFINED
    rank = location_ranks(rank, names.ranks)
    first = np.unique(rank, return_index=True)[1]
    types = {kind: location_type for location_type, kind in TRACK_KINDS.items()}
    for thread, (process, count) in enumerate(zip(rank.tolist(), events.tolist(), strict=True)):
        name = system.track_names[thread] if thread < len(system.track_names) else f"Thread {thread - first[process]}"
        kind = names.track_kinds[thread] if thread < len(names.track_kinds) else TrackKind.CPU_THREAD
        yield records.LOCATION, thread, name, types.get(TrackKind(kind), records.CPU_THREAD), count, process
    yield _group(0, first, records.COMM_LOCATIONS)
    comms = communicators(names)
    for comm, (_, members) in enumerate(comms):
        yield _group(comm + 1, members, records.COMM_SELF if comm == SELF else records.COMM_GROUP)
    for comm, (name, _) in enumerate(comms):
        yield records.COMM, comm, name, comm + 1, WORLD if comm > SELF else records.UNDEFINED, 0


def communicators(names: Names) -> list[Communicator]:
    """By their ids in the archive."""
    listed = [comm for _, comm in sorted(names.system.communicators.items(), key=lambda item: item[0])]
    usual = [Communicator("MPI_COMM_WORLD", np.arange(names.ranks)), Communicator("MPI_COMM_SELF", np.arange(0))]
    return usual + [Communicator(name, ranks[(ranks >= 0) & (ranks < names.ranks)]) for name, ranks in listed]


def location_ranks(rank: np.ndarray, ranks: int) -> np.ndarray:
    return np.r_[rank, np.setdiff1d(np.arange(ranks), rank)]


def _group(group: int, members: np.ndarray, kind: int) -> tuple:
    old_type = {records.COMM_LOCATIONS: 6, records.COMM_GROUP: 4, records.COMM_SELF: 5}[kind]
    return records.GROUP, group, "", old_type, len(members), members.tolist(), kind, Paradigm.MPI, 0


def region_row(number: int, region: Region) -> tuple:
    lines, kind = (region.line, region.line), (max(region.role, 0), max(region.paradigm, 0))
    return records.REGION, number, region.name, "", 0, region.file, *lines, region.name, *kind, 0


def line_rows(lines: Mapping[Event, int], names: Names) -> Iterator[tuple]:
    if lines:
        yield (
            records.ATTRIBUTE,
            LINE_ATTRIBUTE,
            "SOURCE_CODE_LOCATION",
            records.LINE_REFERENCE,
            "Where the call is made",
        )
    for event, number in lines.items():
        place = names.place(event)
        yield records.SOURCE_LINE, number, place.file or f"line {event[1]}", place.line or 0


def metric_rows(member: int, metric: int, event: EventType, value_type: int, *, is_mark: bool) -> tuple[tuple, tuple]:
    """A class of one member."""
    counts = event.role == Role.COUNTER
    usual = {"instructions": "PAPI_TOT_INS", "cycles": "PAPI_TOT_CYC"}
    name = usual.get(event.column, event.column) if event.column else event.label
    mode = records.SINCE_START if counts else records.ABSOLUTE_NEXT if is_mark else records.ABSOLUTE_POINT
    mode = next((usual for usual, covers in COVERS.items() if covers == event.covers), mode)
    row = records.MEMBER, member, name, event.label, int(counts), mode, value_type, 1, 0, event.unit or "#"
    return row, (records.CLASS, metric, 1, [member], records.SYNCHRONOUS if counts else records.ASYNCHRONOUS, 2)
