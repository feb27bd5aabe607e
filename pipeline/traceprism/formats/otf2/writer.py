"""A run or a cut as an OTF2 archive, with one tick to the nanosecond."""

import hashlib
import re
import struct
from pathlib import Path

import numpy as np

from traceprism.formats import numbering
from traceprism.formats.marks import numbered
from traceprism.formats.mpi import mpi_operation
from traceprism.formats.otf2 import encoder, naming, records, regions
from traceprism.formats.otf2.anchors import Anchor
from traceprism.formats.otf2.archive import (
    members_of,
)
from traceprism.formats.otf2.copying import copy_archive
from traceprism.formats.otf2.encoded import chunk_for, definitions_file
from traceprism.formats.otf2.encoder import CHUNK
from traceprism.formats.otf2.roots import NO_ROOTS, SELF, WORLD, Roots, find_roots
from traceprism.formats.otf2.segments import has_segments
from traceprism.model.operations import MPI_KINDS, Operation
from traceprism.model.vocabulary import Role, Vocabulary
from traceprism.store.store import Store
from traceprism.store.stream import Stream
from traceprism.store.timeline import Callee, Timeline
from traceprism.support.arrays import offsets
from traceprism.support.errors import InputError

BUFFER_BYTES = 1 << 26  # of events, held so that each file is opened seldom
_ENDING = bytes([records.END_OF_FILE, records.END_OF_BUFFER])
_EMPTY_HEADER = struct.pack("<BBQQ", records.CHUNK_HEADER, records.LITTLE_ENDIAN, 1, 0)
_LAST_EVENT = 10  # its place in a chunk's header
_CREATE_HANDLE, _DESTROY_HANDLE = 17, 18
_HANDLE_CALL = re.compile(r"MPI_(Init|Finalize|(Comm|Cart|Graph|Dist|Intercomm|File)_|Win_(create|allocate|free))")
_DETAILS = {
    numbering.IS_ROOT: encoder.IS_ROOT,
    numbering.ROOT: encoder.ROOT,
    numbering.SENT: encoder.SENT,
    numbering.RECEIVED: encoder.RECEIVED,
}


def write_archive(stream: Stream, path: Path | None, store: Store, vocabulary: Vocabulary) -> int:
    """Write NAME.otf2, NAME.def and NAME/, none of which exist yet, or with no path nothing. Returns their size.

    An archive's own records are written where the store has them. Event types are the store's, so a cut that picks
    some of those is made from the store's tables, as any other input is.
    """
    if has_segments(store) and not (stream.selection and stream.selection.event_types):
        _make_folder(path)
        return copy_archive(stream, store, path)
    names = naming.stored_names(store, vocabulary)
    numbers, begin = (
        np.array(sorted(names.system.communicators), np.int64),
        stream.origin_ns if stream.selection else None,
    )
    return convert_stream(stream, path, names, find_roots(store, vocabulary, numbers, begin) if path else NO_ROOTS)


def convert_stream(stream: Stream, path: Path | None, names: naming.Names, roots: Roots = NO_ROOTS) -> int:
    """As `write_archive`, from states, events and messages. With no path, the size allows for the largest roots."""
    _make_folder(path)
    stream, absent = numbered(stream), (numbering.IDLE, numbering.NOT_CREATED)
    if names.region:  # a caller that is only the enclosing function needs no record
        timeline = Timeline(stream, sends_at="physical_send_ns", least_line=regions.FIRST_LINE, absent=absent)
    else:  # Paraver's physical send may lie after the sending call
        timeline = Timeline(stream, absent=absent)
    rank = naming.location_ranks(stream.threads["rank"], names.ranks)
    files, (types, metrics) = _EventFiles(members_of(path)[1] if path else None, rank), _metric_types(timeline, stream)
    totals = np.zeros((len(rank), np.count_nonzero(types[:, 0] == encoder.COUNTER)), np.int64)
    tables, callees = _tables(stream, names, types, roots, records.UNDEFINED if path else names.ranks), list[tuple]()
    for steps in timeline.steps():
        callees += map(_callee_row, timeline.callees[len(callees) :])
        files.add(steps, totals, tables._replace(callees=np.array(callees, np.int64).reshape(-1, 4)))
    size = files.close()

    definitions = naming.DefinitionRows(0, naming.FIRST_STRINGS)
    length = int(files.locations["time"].max(initial=0))
    definitions.rows.insert(0, (records.CLOCK, 10**9, 0, length, records.UNDEFINED))
    definitions.add(*naming.system_rows(stream.threads, files.locations["events"], names), *metrics)
    definitions.add(*(naming.region_row(at, naming.region_of(c, names)) for at, c in enumerate(timeline.callees)))
    definitions.add(*naming.line_rows(timeline.lines, names))
    encoded = definitions.encoded()
    content = definitions_file(encoded, chunk := chunk_for(encoded))
    head = Anchor(CHUNK, chunk, len(rank), len(definitions.rows)).encode(stream.salvaged, files.digest.digest())
    if path:
        members_of(path)[0].write_bytes(content)
        path.write_bytes(head)
    return size + len(content) + len(head)


def _tables(stream: Stream, names: naming.Names, types: np.ndarray, roots: Roots, usual_root: int) -> encoder.Tables:
    """With no callees yet."""
    comms = [ranks for _, ranks in naming.communicators(names)]
    if any(event.type == numbering.ROOT and event.role != Role.ROOT for event in stream.event_types):
        comms = [comms[SELF]]  # the first release stored roots as OTF2 has them
    members = np.concatenate([comm << 32 | ranks for comm, ranks in enumerate(comms)])
    order, within = np.argsort(members), np.concatenate([np.arange(len(ranks)) for ranks in comms])
    numbers, unknown = np.array(sorted(names.system.communicators), np.int64), SELF if names.region else WORLD
    of_roots = roots, usual_root, stream.selection is not None, members[order], within[order]
    return encoder.Tables(
        encoder.LAYOUTS, np.empty((0, 4), np.int64), types, numbers, unknown, naming.PROGRAM_NAME, *of_roots
    )


def _make_folder(anchor: Path | None) -> None:
    if anchor:
        if anchor.suffix != ".otf2":
            raise InputError(f"{anchor.name}: OTF2's tools need a name followed by .otf2 in lower case")
        members_of(anchor)[1].mkdir()


def _metric_types(timeline: Timeline, stream: Stream) -> tuple[np.ndarray, list[tuple]]:
    """`encoder.Tables.types`, and the definitions of the metrics."""
    table, rows, counters = np.zeros((len(timeline.types), 4), np.int64), list[tuple](), 0
    for at, event in enumerate(timeline.types):
        if event.role in (Role.COUNTER, Role.METRIC):
            counts, number = event.role == Role.COUNTER, len(rows) // 2
            value_type = records.DOUBLE if event.floating else records.UINT64 if counts else records.INT64
            table[at] = encoder.COUNTER if counts else encoder.GAUGE, number, value_type, counters
            rows += naming.metric_rows(number, number, event, value_type, is_mark=event.type in stream.mark_types)
            counters += counts
        else:
            table[at, 0] = encoder.COMMUNICATOR if event.type == numbering.COMMUNICATOR else _DETAILS.get(event.type, 0)
    return table, rows


def _callee_row(callee: Callee) -> tuple[int, bool, bool, bool]:
    """A row of `encoder.Tables.callees`. A call that makes or frees a handle is a collective if it has a comm."""
    name = callee.name if callee.kind in MPI_KINDS else ""
    if (operation := records.operation_of(name)) >= 0:
        return operation, True, False, operation in records.ROOTED
    if _HANDLE_CALL.match(name):
        operation = _DESTROY_HANDLE if re.search("Finalize|free|close", name) else _CREATE_HANDLE
    return operation, False, mpi_operation(name) in (Operation.RECEIVE, Operation.SEND_RECEIVE), False


class _EventFiles:
    def __init__(self, folder: Path | None, rank: np.ndarray) -> None:
        self.locations, self.digest = np.zeros(len(rank), encoder.LOCATION), hashlib.blake2b(digest_size=8)
        self.locations["rank"], self.locations["callee"] = rank, -1
        self.locations["is_first"][np.unique(rank, return_index=True)[1]] = True
        self._folder = folder
        self._held: list[tuple[np.ndarray, ...]] = []  # bytes, their locations, how many of each, and patches
        self._written = np.zeros(len(rank), np.int64)

    def add(self, steps: np.ndarray, totals: np.ndarray, tables: encoder.Tables) -> None:
        before = self.locations["size"].copy()
        room = (len(steps) + 1) * (2 * encoder.MAX_STEP_BYTES + records.HEADER_SIZE)
        out = encoder.Output(np.empty(room, np.uint8), np.zeros(2, np.int64), np.empty((len(steps), 3), np.int64))
        encoder.encode(steps, self.locations, totals, tables, out)
        if self._folder:
            grown = np.flatnonzero(added := self.locations["size"] - before)
            self._held.append(
                (out.data[: out.filled[0]].copy(), grown, added[grown], out.patches[: out.filled[1]].copy())
            )
            if sum(part.nbytes for held in self._held for part in held) > BUFFER_BYTES:
                self._flush(self._folder)

    def _flush(self, folder: Path) -> None:
        data, location, sizes, patches = map(np.concatenate, zip(*self._held, strict=True))
        order, self._held = np.argsort(location, kind="stable"), []
        data = encoder.gather(data, offsets(sizes)[order], sizes[order])
        added = self.locations["size"] - self._written
        starts, self._written = offsets(added), self.locations["size"].copy()
        for lane in np.flatnonzero(added).tolist():
            with (folder / f"{lane}.evt").open("ab") as file:
                file.write(data.data[starts[lane] : starts[lane + 1]])
        for lane, header, events in patches.tolist():
            with (folder / f"{lane}.evt").open("r+b") as file:
                file.seek(header + _LAST_EVENT)
                file.write(struct.pack("<Q", events))

    def close(self) -> int:
        """End each file, and give each location a file of no local definitions. Returns the size of them all."""
        sizes = np.maximum(self.locations["size"], records.HEADER_SIZE)
        self.digest.update(self.locations.tobytes())
        if self._folder:
            if self._held:
                self._flush(self._folder)
            for lane, (size, events) in enumerate(self.locations[["size", "events"]].tolist()):
                (self._folder / f"{lane}.def").write_bytes(_EMPTY_HEADER + _ENDING)
                with (self._folder / f"{lane}.evt").open("r+b" if size else "wb") as file:
                    file.seek(size)
                    file.write(_ENDING if size else _EMPTY_HEADER + _ENDING)
                    file.seek(size - size % CHUNK + _LAST_EVENT)
                    file.write(struct.pack("<Q", events))
        return int(sizes.sum()) + len(sizes) * (records.HEADER_SIZE + 2 * len(_ENDING))
