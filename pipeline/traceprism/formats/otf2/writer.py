"""A run or a cut as an OTF2 archive, with one tick to the nanosecond."""

import hashlib
import re
import struct
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from traceprism.formats import numbering
from traceprism.formats.otf2 import encoder, naming, records, regions
from traceprism.formats.otf2.archive import (
    ANCHOR,
    CREATOR,
    MAGIC,
    PARTIAL,
    PLAIN_FILES,
    TRACE_FORMAT,
    UNCOMPRESSED,
    members_of,
)
from traceprism.formats.otf2.encoder import CHUNK
from traceprism.model.operations import MPI_KINDS
from traceprism.model.vocabulary import Role
from traceprism.store.stream import Stream
from traceprism.store.timeline import Callee, Timeline
from traceprism.support.arrays import offsets
from traceprism.support.errors import InputError

BUFFER_BYTES = 1 << 26  # of events, held so that each file is opened seldom
_VERSION, _ANCHOR_FORMAT = bytes([3, 0, 0]), 3
_ENDING = bytes([records.END_OF_FILE, records.END_OF_BUFFER])
_EMPTY_HEADER = struct.pack("<BBQQ", records.CHUNK_HEADER, records.LITTLE_ENDIAN, 1, 0)
_LAST_EVENT = 10  # its place in a chunk's header
_CREATE_HANDLE, _DESTROY_HANDLE = 17, 18
_DETAILS = {regions.ROOT: encoder.ROOT, numbering.SENT: encoder.SENT, numbering.RECEIVED: encoder.RECEIVED}


def write_archive(stream: Stream, path: Path | None, names: naming.Names) -> int:
    """Write NAME.otf2, NAME.def and NAME/, none of which exist yet, or with no path nothing. Returns their size."""
    if path:
        if path.suffix != ".otf2":
            raise InputError(f"{path.name}: OTF2's tools need a name followed by .otf2 in lower case")
        members_of(path)[1].mkdir()
    return _write(stream, names, path)


def _write(stream: Stream, names: naming.Names, anchor: Path | None) -> int:
    if names.from_otf2:  # a caller that is only the enclosing function needs no record
        timeline = Timeline(stream, sends_at="physical_send_ns", least_line=regions.FIRST_LINE)
    else:  # Paraver's physical send may lie after the sending call
        timeline = Timeline(stream)
    rank, definitions = naming.location_ranks(stream.threads["rank"], names.ranks), naming.DefinitionRows()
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
    content, chunk = _definitions_file(definitions.rows)
    head = _anchor(chunk, len(rank), len(definitions.rows), stream.salvaged, files.digest.digest())
    if anchor:
        members_of(anchor)[0].write_bytes(content)
        anchor.write_bytes(head)
    return size + len(content) + len(head)


def _anchor(chunk: int, locations: int, definitions: int, salvaged: str | None, identity: bytes) -> bytes:
    sizes = CHUNK, chunk, PLAIN_FILES, UNCOMPRESSED, locations, definitions
    head = ANCHOR.pack(
        records.CHUNK_HEADER, records.LITTLE_ENDIAN, MAGIC, _ANCHOR_FORMAT, TRACE_FORMAT, _VERSION, *sizes
    )
    about = PARTIAL + salvaged if salvaged else ""
    head += "\0".join(["", CREATOR, about, ""]).encode(errors="replace")
    return head + bytes(4) + identity + bytes(8) + _ENDING  # no properties, and no snapshots or thumbnails


def _metric_types(timeline: Timeline, stream: Stream) -> tuple[np.ndarray, list[tuple]]:
    """`encoder.Tables.types`, and the definitions of the metrics."""
    table, rows, counters = np.zeros((len(timeline.types), 4), np.int64), list[tuple](), 0
    for at, event in enumerate(timeline.types):
        if event.role in (Role.COUNTER, Role.METRIC):
            counts, number = event.role == Role.COUNTER, len(rows) // 2
            value_type = records.DOUBLE if event.floating else records.UINT64 if counts else records.INT64
            table[at] = encoder.COUNTER if counts else encoder.GAUGE, number, value_type, counters
            rows += naming.metric_rows(
                number, event, value_type, is_mark=any(m.type == event.type for m in stream.marks)
            )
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


def _definitions_file(rows: Iterable[tuple]) -> tuple[bytes, int]:
    """Its content, and the size of its chunks, which must hold the longest record."""
    encoded = [_definition(kind, fields) for kind, *fields in rows]
    chunk = max(records.MIN_CHUNK, 1 << (max(map(len, encoded)) + 64).bit_length())
    if chunk > records.MAX_CHUNK:
        raise InputError("the run has more ranks than an OTF2 group can list; write it as .prv")
    content = bytearray(_EMPTY_HEADER)
    for record in encoded:
        if len(record) + 16 > (left := -len(content) % chunk):
            content += bytes(left) + _EMPTY_HEADER
        content += record
    return bytes(content + _ENDING), chunk


def _definition(kind: int, fields: list) -> bytes:
    body = b"".join(
        _FIELDS[letter](own) for letter, own in zip(records.DEFINITION_FIELDS[kind].lower(), fields, strict=True)
    )
    return (bytes([kind, len(body)]) if len(body) < 255 else struct.pack("<BBQ", kind, 255, len(body))) + body


def _number(value: int) -> bytes:
    size = (value.bit_length() + 7) // 8
    return b"\xff" if value == records.UNDEFINED else bytes([size]) + value.to_bytes(size, "little")


_FIELDS = {
    "b": lambda value: bytes([value]),
    "n": _number,
    "l": lambda values: b"".join(map(_number, values)),
    "s": lambda text: text.replace("\0", " ").encode(errors="replace") + b"\0",
}
