"""A run or a cut as an OTF2 archive, with one tick to the nanosecond."""

import hashlib
import re
import struct
from pathlib import Path

import numpy as np

from traceprism.formats import numbering
from traceprism.formats.marks import numbered
from traceprism.formats.otf2 import encoder, naming, records, regions
from traceprism.formats.otf2.anchors import Anchor
from traceprism.formats.otf2.archive import (
    members_of,
)
from traceprism.formats.otf2.copying import copy_archive
from traceprism.formats.otf2.encoded import chunk_for, definitions_file
from traceprism.formats.otf2.encoder import CHUNK
from traceprism.formats.otf2.segments import has_segments
from traceprism.model.operations import MPI_KINDS
from traceprism.model.vocabulary import Role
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
_DETAILS = {numbering.ROOT: encoder.ROOT, numbering.SENT: encoder.SENT, numbering.RECEIVED: encoder.RECEIVED}


def write_archive(stream: Stream, path: Path | None, store: Store) -> int:
    """Write NAME.otf2, NAME.def and NAME/, none of which exist yet, or with no path nothing. Returns their size.

    An archive's own records are written where the store has them. Event types are the store's, so a cut that picks
    some of those is made from the store's tables, as any other input is.
    """
    if has_segments(store) and not (stream.selection and stream.selection.event_types):
        _make_folder(path)
        return copy_archive(stream, store, path)
    return convert_stream(stream, path, naming.stored_names(store))


def convert_stream(stream: Stream, path: Path | None, names: naming.Names) -> int:
    """As `write_archive`, from states, events and messages."""
    _make_folder(path)
    return _write(numbered(stream), names, path)


def _make_folder(anchor: Path | None) -> None:
    if anchor:
        if anchor.suffix != ".otf2":
            raise InputError(f"{anchor.name}: OTF2's tools need a name followed by .otf2 in lower case")
        members_of(anchor)[1].mkdir()


def _write(stream: Stream, names: naming.Names, anchor: Path | None) -> int:
    if names.from_otf2:  # a caller that is only the enclosing function needs no record
        timeline = Timeline(stream, sends_at="physical_send_ns", least_line=regions.FIRST_LINE)
    else:  # Paraver's physical send may lie after the sending call
        timeline = Timeline(stream)
    rank, definitions = (
        naming.location_ranks(stream.threads["rank"], names.ranks),
        naming.DefinitionRows(0, naming.FIRST_STRINGS),
    )
    files = _EventFiles(members_of(anchor)[1] if anchor else None, rank)
    types, metrics = _metric_types(timeline, stream)
    totals = np.zeros((len(rank), np.count_nonzero(types[:, 0] == encoder.COUNTER)), np.int64)
    comms, callees = np.array(sorted(names.communicators), np.int64), list[tuple]()
    unknown = encoder.SELF if names.from_otf2 else encoder.WORLD
    for steps in timeline.steps():
        callees += map(_callee_row, timeline.callees[len(callees) :])
        table = np.array(callees, np.int64).reshape(-1, 3)
        files.add(steps, totals, encoder.Tables(encoder.LAYOUTS, table, types, comms, unknown, naming.PROGRAM_NAME))
    size = files.close()

    definitions.rows.insert(
        0, (records.CLOCK, 10**9, 0, int(files.locations["time"].max(initial=0)), records.UNDEFINED)
    )
    definitions.add(*naming.system_rows(stream.threads, files.locations["events"], names), *metrics)
    definitions.add(*(naming.region_row(at, naming.region_of(own, names)) for at, own in enumerate(timeline.callees)))
    definitions.add(*naming.line_rows(timeline.lines))
    encoded = definitions.encoded()
    content = definitions_file(encoded, chunk := chunk_for(encoded))
    head = Anchor(CHUNK, chunk, len(rank), len(definitions.rows)).encode(stream.salvaged, files.digest.digest())
    if anchor:
        members_of(anchor)[0].write_bytes(content)
        anchor.write_bytes(head)
    return size + len(content) + len(head)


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


def _callee_row(callee: Callee) -> tuple[int, bool, bool]:
    """Its operation should it name a communicator, whether it is a collective anyway, and whether it is a receive."""
    name = callee.name.removeprefix("MPI_") if callee.kind in MPI_KINDS else ""
    if name in records.OPERATIONS:
        return records.OPERATIONS.index(name), True, False
    handles = name.startswith(("Init", "Finalize", "Comm_", "Cart_", "Graph_", "Dist_", "Intercomm_", "Win_", "File_"))
    operation = _DESTROY_HANDLE if re.search("Finalize|free|close", name) else _CREATE_HANDLE
    return operation if handles else -1, False, name in ("Recv", "Mrecv", "Sendrecv", "Sendrecv_replace")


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
            if sum(own.nbytes for held in self._held for own in held) > BUFFER_BYTES:
                self._flush(self._folder)

    def _flush(self, folder: Path) -> None:
        data, location, sizes, patches = map(np.concatenate, zip(*self._held, strict=True))
        order, self._held = np.argsort(location, kind="stable"), []
        data = encoder.gather(data, offsets(sizes)[order], sizes[order])
        added = self.locations["size"] - self._written
        starts, self._written = offsets(added), self.locations["size"].copy()
        for own in np.flatnonzero(added).tolist():
            with (folder / f"{own}.evt").open("ab") as file:
                file.write(data.data[starts[own] : starts[own + 1]])
        for own, header, events in patches.tolist():
            with (folder / f"{own}.evt").open("r+b") as file:
                file.seek(header + _LAST_EVENT)
                file.write(struct.pack("<Q", events))

    def close(self) -> int:
        """End each file, and give each location a file of no local definitions. Returns the size of them all."""
        sizes = np.maximum(self.locations["size"], records.HEADER_SIZE)
        self.digest.update(self.locations.tobytes())
        if self._folder:
            if self._held:
                self._flush(self._folder)
            for own, (size, events) in enumerate(self.locations[["size", "events"]].tolist()):
                (self._folder / f"{own}.def").write_bytes(_EMPTY_HEADER + _ENDING)
                with (self._folder / f"{own}.evt").open("r+b" if size else "wb") as file:
                    file.seek(size)
                    file.write(_ENDING if size else _EMPTY_HEADER + _ENDING)
                    file.seek(size - size % CHUNK + _LAST_EVENT)
                    file.write(struct.pack("<Q", events))
        return int(sizes.sum()) + len(sizes) * (records.HEADER_SIZE + 2 * len(_ENDING))
