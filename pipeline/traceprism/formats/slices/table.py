"""The table of slices, and what a scan of some input reports."""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from traceprism.store.tables import Layout, Part, TableWriter
from traceprism.support.arrays import Columns, factorize, length, take
from traceprism.support.atomic import write_json
from traceprism.support.errors import InputError

ABSENT = -1  # in a column of numbers
MAX_KINDS, MAX_TRACKS = 1 << 19, 1 << 14  # distinct names in a run; threads and streams in a file
MAX_RANKS = 1 << 20
SCRATCH = "shards"

# `track` and `kind` are keys of a scan's dictionaries. Times are on the file's own clock. `correlation` joins a launch
# to its work within a process, and `external` both to their operator. `size` is in the kind's elements.
_NUMBERS = ("correlation", "external", "size", "size_out", "number")
SLICES = Layout(
    "slices",
    dict.fromkeys(("track", "kind", "begin_ns", "end_ns", *_NUMBERS), "i8"),
    ("begin_ns", "end_ns"),
    thread=None,
    repetitive=("track", "kind", "size", "size_out", "number"),
)
# The host's calls again. They are indexed by correlation id, which rises with time, so a launch is quick to find.
LAUNCHES = Layout(
    "launches", dict.fromkeys(("correlation", "track", "begin_ns"), "i8"), ("correlation",), None, repetitive=("track",)
)


class Category(IntEnum):
    """What a slice is. Where two on a track begin and end together, the lower number is the outer one."""

    IGNORED = 0
    RANGE = 1  # that the program marks
    FRAME = 2  # of a Python function
    OPERATOR = 3
    HOST_CALL = 4
    KERNEL = 5  # from here on, the work of a device
    COPY = 6
    FILL = 7


CATEGORY_NAMES = {  # as PyTorch has them
    Category.RANGE: "user_annotation",
    Category.FRAME: "python_function",
    Category.OPERATOR: "cpu_op",
    Category.HOST_CALL: "cuda_runtime",
    Category.KERNEL: "kernel",
    Category.COPY: "gpu_memcpy",
    Category.FILL: "gpu_memset",
}


class Kind(NamedTuple):
    """What many slices have in common."""

    category: int
    name: str
    group: str = ""  # names a collective's process group, alike on all its members
    element_bytes: int = 1
    details: str = ""  # further arguments, as members of a JSON object, for cuts


class Track(NamedTuple):
    """A thread or stream of one file."""

    process: str
    name: str  # the thread's or stream's id
    device: int  # ABSENT for a thread
    rank: int = ABSENT  # if the slices themselves say
    is_main: bool = False


@dataclass
class Scan:
    """What some part of one file holds. It does not grow with the number of slices."""

    kinds: dict[int, Kind] = field(default_factory=dict)
    tracks: dict[int, Track] = field(default_factory=dict)
    extents: dict[int, tuple[int, int]] = field(default_factory=dict)  # by track: its first begin and last end
    parts: dict[str, list[Part]] = field(default_factory=lambda: {SLICES.name: [], LAUNCHES.name: []})
    counts: Counter[str] = field(default_factory=Counter)  # `bytes`, `other` records, and faults by their names
    facts: dict[str, Any] = field(default_factory=dict)  # `base_ns`, `rank`, `ranks`, `host` and `damage`, as found
    unpaired: list[list[int]] = field(default_factory=list)  # rows of begins and ends that other parts complete

    @classmethod
    def join(cls, scans: Sequence[Self]) -> Self:
        """Consecutive parts of a file as one."""
        whole = cls()
        for scan in scans:
            whole.kinds |= scan.kinds
            whole.tracks = scan.tracks | whole.tracks
            whole.facts = scan.facts | whole.facts
            whole.counts.update(scan.counts)
            whole.unpaired += scan.unpaired
            for track, extent in scan.extents.items():
                whole.extend(track, *extent)
            for name, parts in scan.parts.items():
                whole.parts[name] += parts
        return whole

    def extend(self, track: int, begin: int, end: int) -> None:
        first, last = self.extents.get(track, (begin, end))
        self.extents[track] = min(first, begin), max(last, end)

    def require_limits(self, path: Path) -> None:
        for found, most, what in ((self.kinds, MAX_KINDS, "names"), (self.tracks, MAX_TRACKS, "threads and streams")):
            if len(found) > most:
                raise InputError(f"{path}: has more than {most:,} different {what}, which is the limit")

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        return cls(
            {int(key): Kind(*kind) for key, kind in fields["kinds"].items()},
            {int(key): Track(*track) for key, track in fields["tracks"].items()},
            {int(key): (begin, end) for key, (begin, end) in fields["extents"].items()},
            {name: [Part(*part) for part in parts] for name, parts in fields["parts"].items()},
            Counter(fields["counts"]),
            fields["facts"],
            fields["unpaired"],
        )


def resumed(root: Path, stem: str, scan: Callable[[], Scan]) -> Scan:
    """The result of `scan`, unless an interrupted run has left it."""
    if (receipt := root / SCRATCH / f"{stem}.json").exists():
        return Scan.from_json(json.loads(receipt.read_text()))
    found = scan()
    receipt.parent.mkdir(exist_ok=True)
    write_json(receipt, vars(found))
    return found


class SliceWriter:
    """Writes one shard's slices. Their kinds and tracks must be in `scan` by then."""

    def __init__(self, root: Path, stem: str, scan: Scan) -> None:
        self._scan, self._writers = scan, [TableWriter(root, layout, stem) for layout in (SLICES, LAUNCHES)]

    def write(self, slices: Columns, category: np.ndarray) -> None:
        if not length(slices):
            return
        slices = {name: np.full(length(slices), ABSENT) for name in _NUMBERS if name not in slices} | slices
        codes, first = factorize(slices["track"])
        begins, ends = slices["begin_ns"][first], slices["end_ns"][first]
        np.minimum.at(begins, codes, slices["begin_ns"])
        np.maximum.at(ends, codes, slices["end_ns"])
        for extent in zip(slices["track"][first].tolist(), begins.tolist(), ends.tolist(), strict=True):
            self._scan.extend(*extent)
        # Slices that far outlast the rest are written apart, or every later window would read the whole group.
        outlasting = slices["end_ns"] > 2 * slices["begin_ns"].max() - slices["begin_ns"].min()
        for rows in (outlasting, ~outlasting) if outlasting.any() else (slice(None),):
            self._writers[0].write(take(slices, rows))
        launching = (category == Category.HOST_CALL) & (slices["correlation"] > 0)
        self._writers[1].write(take({name: slices[name] for name in LAUNCHES.columns}, launching))

    def close(self) -> None:
        for writer in self._writers:
            self._scan.parts[writer.layout.name] += writer.close()


def look_up(keys: np.ndarray, value_of: Callable[[int], Any]) -> np.ndarray:
    """`value_of` each key, which is called once for each distinct one."""
    codes, first = factorize(keys)
    return np.array([value_of(key) for key in keys[first].tolist()], np.int64)[codes]
