"""The global definitions of an archive that we write."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from traceprism.formats import numbering
from traceprism.formats.otf2 import originals, records, regions
from traceprism.formats.otf2.encoded import Encoded, encode, parse
from traceprism.formats.otf2.encoder import LINE_ATTRIBUTE, SELF, WORLD
from traceprism.formats.otf2.members import COVERS
from traceprism.formats.otf2.records import Paradigm, RegionRole
from traceprism.formats.otf2.regions import Region
from traceprism.formats.paraver.header import Header
from traceprism.formats.paraver.originals import stored_header
from traceprism.model.operations import CallKind
from traceprism.model.vocabulary import EventType, Role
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
    """What the trace says of itself beyond the store's model."""

    ranks: int
    communicators: Mapping[int, tuple[str, np.ndarray]]  # by their number in the store: name and ranks
    from_otf2: bool = False
    regions: Mapping[tuple[int, int], Region] = field(default_factory=dict)  # by event type and value
    threads: Sequence[tuple[str, int]] = ()  # name and type of location
    nodes: Sequence[str] = ()


def stored_names(store: Store) -> Names:
    if store.manifest.format != "otf2":
        return paraver_names(stored_header(store))
    own = originals.stored_definitions(store)
    comms = {number: (own.comm_names[number - 1], ranks) for number, ranks in originals.communicators(own).items()}
    known = {(kind, callee.value): callee.region for callee in own.callees for kind in (callee.type, numbering.KERNEL)}
    threads = list(zip(own.threads["name"].tolist(), own.threads["type"].tolist(), strict=True))
    return Names(own.lookup.ranks, comms, True, known, threads, own.node_names)


def paraver_names(header: Header) -> Names:
    comms: dict[int, tuple[str, np.ndarray]] = {}
    for line in header.lines:
        if re.fullmatch(rb"[cC]:1(:-?\d{1,9}){2,}", line):
            fields = np.array(line.split(b":")[2:], np.int64)
            comms.setdefault(int(fields[0]), (f"Communicator {fields[0]}", fields[2:] - 1))
    return Names(header.ranks, comms)


def region_of(callee: Callee, names: Names) -> Region:
    """A region that is read back as this callee."""
    if callee.kind in (CallKind.FLUSH, CallKind.UNTRACED):
        name = regions.FLUSH_REGION if callee.kind == CallKind.FLUSH else regions.OFF_REGION
        return Region(name, Paradigm.MEASUREMENT, RegionRole.ARTIFICIAL)
    if callee.kind == CallKind.SWITCHED_OUT:
        return Region(regions.SWITCHED_OUT_REGION, Paradigm.MEASUREMENT, RegionRole.ARTIFICIAL)
    if (callee.type, callee.value) in names.regions:
        return names.regions[callee.type, callee.value]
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
            self.rows.append(tuple([self._string(own) if isinstance(own, str) else own for own in row]))

    def encoded(self) -> Encoded:
        content = b"".join(encode(kind, records.DEFINITION_FIELDS[kind], fields) for kind, *fields in self.rows)
        return parse(content, records.DEFINITION_LAYOUTS)


def system_rows(threads: Mapping[str, np.ndarray], events: np.ndarray, names: Names) -> Iterator[tuple]:
    """A location's id is its thread. A rank with no thread gets an empty location after those."""
    rank, node = threads["rank"], threads["node"].clip(min=0)
    nodes, node = np.unique(node, return_inverse=True)
    yield records.NODE, 0, "machine", "machine", records.UNDEFINED
    for at, number in enumerate(nodes.tolist()):
        yield records.NODE, at + 1, names.nodes[number] if names.nodes else f"node {number}", "node", 0
    node_of_rank = np.zeros(names.ranks, np.int64)
    node_of_rank[rank] = node + 1
    for number, parent in enumerate(node_of_rank.tolist()):
        yield records.PROCESS, number, f"MPI Rank {number}", 1, parent, records.UNDEFINED
    rank = location_ranks(rank, names.ranks)
    first = np.unique(rank, return_index=True)[1]
    for thread, (own, count) in enumerate(zip(rank.tolist(), events.tolist(), strict=True)):
        usual = f"Thread {thread - first[own]}", records.CPU_THREAD
        yield records.LOCATION, thread, *(names.threads[thread] if thread < len(names.threads) else usual), count, own
    yield _group(0, first, records.COMM_LOCATIONS)
    comms: list[tuple[str, Any]] = [("MPI_COMM_WORLD", np.arange(names.ranks)), ("MPI_COMM_SELF", np.arange(0))]
    comms += [names.communicators[number] for number in sorted(names.communicators)]
    for comm, (_, ranks) in enumerate(comms):
        members = ranks[(ranks >= 0) & (ranks < names.ranks)]
        yield _group(comm + 1, members, records.COMM_SELF if comm == SELF else records.COMM_GROUP)
    for comm, (name, _) in enumerate(comms):
        yield records.COMM, comm, name, comm + 1, WORLD if comm > SELF else records.UNDEFINED, 0


def location_ranks(rank: np.ndarray, ranks: int) -> np.ndarray:
    return np.r_[rank, np.setdiff1d(np.arange(ranks), rank)]


def _group(group: int, members: np.ndarray, kind: int) -> tuple:
    old_type = {records.COMM_LOCATIONS: 6, records.COMM_GROUP: 4, records.COMM_SELF: 5}[kind]
    return records.GROUP, group, "", old_type, len(members), members.tolist(), kind, Paradigm.MPI, 0


def region_row(number: int, own: Region) -> tuple:
    lines, kind = (own.line, own.line), (max(own.role, 0), max(own.paradigm, 0))
    return records.REGION, number, own.name, "", 0, own.file, *lines, own.name, *kind, 0


def line_rows(lines: Mapping[str, int]) -> Iterator[tuple]:
    if lines:
        yield (
            records.ATTRIBUTE,
            LINE_ATTRIBUTE,
            "SOURCE_CODE_LOCATION",
            records.LINE_REFERENCE,
            "Where the call is made",
        )
    for label, number in lines.items():
        found = re.fullmatch(r"(\d{1,9}) \(([^,]*).*\)", label)
        yield records.SOURCE_LINE, number, *((found[2], int(found[1])) if found else (label, 0))


def metric_rows(member: int, metric: int, event: EventType, value_type: int, *, is_mark: bool) -> tuple[tuple, tuple]:
    """A class of one member."""
    counts = event.role == Role.COUNTER
    usual = {"instructions": "PAPI_TOT_INS", "cycles": "PAPI_TOT_CYC"}
    name = usual.get(event.column, event.column) if event.column else event.label
    mode = records.SINCE_START if counts else records.ABSOLUTE_NEXT if is_mark else records.ABSOLUTE_POINT
    mode = next((usual for usual, covers in COVERS.items() if covers == event.covers), mode)
    row = records.MEMBER, member, name, event.label, int(counts), mode, value_type, 1, 0, event.unit or "#"
    return row, (records.CLASS, metric, 1, [member], records.SYNCHRONOUS if counts else records.ASYNCHRONOUS, 2)
