"""A run that was read from slices, or a cut of it, as PyTorch's profiler would have written it.

Perfetto opens the file, and Holistic Trace Analysis a folder with a file for each rank. So a run of several ranks is
written twice: merged, and in the folder of the same name. Times stay on the trace's own clock.
"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from traceprism.formats.slices.meanings import read_catalogue
from traceprism.formats.slices.table import ABSENT, CATEGORY_NAMES, SLICES, Category, Kind, look_up
from traceprism.model.window import Window
from traceprism.store.selection import Selection
from traceprism.store.store import Store
from traceprism.store.stream import Stream
from traceprism.store.tables import Part, Table
from traceprism.support.arrays import Columns, factorize, length, take
from traceprism.support.compression import write_pieces
from traceprism.support.json_text import TEXT, joined, microseconds, text_bytes

_PIDS_PER_RANK = 1000  # in a merged file: a rank's devices, and last its host


def write_slices(stream: Stream, path: Path | None, store: Store) -> int:
    """Returns the size of all files. With no path, nothing is written."""
    cut = _Cut(store, stream.selection or Selection(0, store.span.end), stream.salvaged)
    ranks = np.unique(store.threads["rank"])
    ranks = ranks[cut.selection.keeps_ranks(ranks)].tolist()
    files = {path: ranks}
    if len(ranks) > 1:
        folder = Path() if path is None else path.with_suffix("")
        files |= {folder / f"rank-{rank}.json": [rank] for rank in ranks}
    if path is None:
        return sum(len(piece) for held in files.values() for piece in cut.pieces(held))
    size = 0
    for file, held in files.items():
        assert file
        file.parent.mkdir(exist_ok=True)
        size += write_pieces(file, cut.pieces(held))
    return size


class _Cut:
    def __init__(self, store: Store, selection: Selection, salvaged: str | None) -> None:
        self.store, self.selection, self.salvaged = store, selection, salvaged
        catalogue = read_catalogue(store)
        self.files, self.names = catalogue["files"], catalogue["tracks"]
        self.kinds = {int(key): Kind(*kind) for key, kind in catalogue["kinds"].items()}
        self.rank, self.device = store.threads["rank"], np.array(catalogue["devices"])
        self.base_ns, self.origin_ns = self.files[0]["base_ns"], -self.files[0]["shift_ns"]
        # An id that is not a number, such as `worker`, gives way to the thread's number in the store.
        self.tid = np.array(
            [
                int(name) if name.isascii() and name.isdigit() and len(name) < 10 else 10**9 + at
                for at, name in enumerate(self.names)
            ]
        )

    def pieces(self, ranks: list[int]) -> Iterator[bytes | memoryview]:
        """One file. If it holds several ranks, each event names its own."""
        merged, kept = len(ranks) > 1, np.isin(self.rank, ranks)
        about: dict[str, Any] = {"schemaVersion": 1, "baseTimeNanoseconds": self.base_ns}
        about["distributedInfo"] = {"world_size": self.store.manifest.ranks} | (
            {"rank": ranks[0]} if len(ranks) == 1 else {}
        )
        about |= {"otherData": {"partial": f"salvaged from {self.salvaged}"}} if self.salvaged else {}
        yield json.dumps(about)[:-1].encode() + b', "traceEvents": [\n'
        first = self.tid[self.rank.searchsorted(self.rank)]  # as in Linux, a process has its main thread's id
        pid = np.where(self.device == ABSENT, first, self.device)
        if merged:
            pid = _PIDS_PER_RANK * (self.rank + 1) + np.where(self.device == ABSENT, _PIDS_PER_RANK - 1, self.device)
        for file in self.files:
            threads = {int(track): thread for track, thread in file["threads"].items() if kept[thread]}
            for slices in self._slices(file, threads) if threads else ():
                yield text_bytes(self._lines(slices, pid, merged))
        labels = [self._labels(thread, int(pid[thread])) for thread in np.flatnonzero(kept).tolist()]
        yield ",\n".join(dict.fromkeys(json.dumps(label) for pair in labels for label in pair)).encode() + b"\n]}\n"

    def _slices(self, file: dict[str, Any], threads: dict[int, int]) -> Iterator[Columns]:
        """Clipped to the selection, on the first file's clock."""
        shift, selection = file["shift_ns"], self.selection
        window = Window(selection.begin - shift, selection.end - shift)
        table = Table(self.store.path, SLICES, tuple(Part(*part) for part in file["parts"]))
        for slices in table.scan(None, window):
            slices["thread"] = look_up(slices["track"], lambda track: threads.get(track, ABSENT))
            inside = (slices["end_ns"] > window.begin) | (slices["begin_ns"] >= window.begin)
            slices = take(slices, inside & (slices["thread"] != ABSENT))
            for name in ("begin_ns", "end_ns"):
                slices[name] = slices[name].clip(window.begin, window.end) + (shift + self.origin_ns)
            if length(slices):
                yield slices

    def _lines(self, slices: Columns, pid: np.ndarray, merged: bool) -> pa.Array:
        """Each slice, and for a launch or its work an end of the arrow between them."""
        codes, first = factorize(slices["kind"])
        kinds, thread = [self.kinds[key] for key in slices["kind"][first].tolist()], slices["thread"]
        category = np.array([kind.category for kind in kinds])[codes]
        on_device, has_details = category >= Category.KERNEL, np.array([bool(kind.details) for kind in kinds])[codes]

        def of_kind(texts: Iterator[str]) -> pa.Array:
            return pa.array(list(texts), TEXT).take(codes)

        def where(rows: np.ndarray, *parts: str | np.ndarray | pa.Array) -> pa.Array | str:
            return pc.if_else(pa.array(rows), joined(*parts), pa.scalar("", TEXT)) if rows.any() else ""

        def argument(name: str, values: np.ndarray, rows: np.ndarray | bool = True) -> pa.Array | str:
            return where((values != ABSENT) & rows, f'"{name}": ', values, ", ")

        place = joined(
            '"pid": ', pid[thread], ', "tid": ', self.tid[thread], ', "ts": ', microseconds(slices["begin_ns"])
        )
        opening = (
            f'{{"ph": "X", "cat": "{CATEGORY_NAMES[Category(k.category)]}", "name": {json.dumps(k.name)[:-1]}'
            for k in kinds
        )
        arguments = joined(
            argument("External id", slices["external"]),
            argument("device", self.device[thread]),
            argument("stream", self.tid[thread], on_device),
            argument("correlation", slices["correlation"]),
            argument("bytes", slices["size"], on_device & ~has_details),
            argument("In msg nelems", slices["size"], has_details),
            argument("Out msg nelems", slices["size_out"], has_details),
            argument("rank", self.rank[thread], merged),
            of_kind(kind.details for kind in kinds),
        )
        arguments = pc.utf8_rtrim(arguments, ", ")
        flows = (category >= Category.HOST_CALL) & (slices["correlation"] > 0)
        flow = slices["correlation"] + (self.rank[thread].astype(np.int64) << 32) * merged
        ends = of_kind('"f", "bp": "e"' if kind.category >= Category.KERNEL else '"s"' for kind in kinds)
        return joined(
            *(of_kind(opening), where(slices["number"] != ABSENT, slices["number"]), '", ', place),
            *(', "dur": ', microseconds(slices["end_ns"] - slices["begin_ns"]), ', "args": {', arguments, "}},\n"),
            where(flows, '{"ph": ', ends, ', "id": ', flow, ", ", place, ', "cat": "ac2g", "name": "ac2g"},\n'),
        )

    def _labels(self, thread: int, pid: int) -> list[dict[str, Any]]:
        device, name = self.device[thread], self.names[thread]
        process = f"Rank {self.rank[thread]}" + f", GPU {device}" * bool(device != ABSENT)
        track = f"thread {name}" if device == ABSENT else f"stream {name}"
        return [
            {"ph": "M", "name": "process_name", "pid": pid, "tid": 0, "args": {"name": process}},
            {"ph": "M", "name": "thread_name", "pid": pid, "tid": int(self.tid[thread]), "args": {"name": track}},
        ]
