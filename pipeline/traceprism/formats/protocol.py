"""What a format provides: a `Trace` class to read it, and a `Writer` for each suffix that it writes."""

import hashlib
import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import ClassVar, Self

from traceprism.support.compression import Codec, codec_named, codec_of, without_compression
from traceprism.support.files import checksum
lazy from traceprism.model.vocabulary import Vocabulary
lazy from traceprism.store.manifest import Manifest
lazy from traceprism.store.store import Store
lazy from traceprism.store.stream import Stream

CHECKSUM_LIMIT = 32 << 20  # bytes: reading this much again on every run goes unnoticed
_OPEN_COST = 64 << 10  # opening a file takes about as long as reading this many bytes
_SAMPLE = 1 << 20  # bytes from each end of a file that tell one run from another

type Write = Callable[[Stream, Path | None, Store], int]


@dataclass(frozen=True)
class Trace(ABC):
    """A trace on disk, or one that a job is yet to write. The defaults suit one file, compressed or not.

    A subclass's module imports its parser lazily, since every command loads all of these classes.
    """

    path: Path  # the main file, or the folder if there is none

    format: ClassVar[str]  # its name in the store's manifest
    parser: ClassVar[str]  # the module that fills the store: a change to it, or to what it imports, means a new ingest
    title: ClassVar[str]  # what to give, in messages
    suffixes: ClassVar[tuple[str, ...]]  # in lower case, without a compressor's
    cut_suffix: ClassVar[str]  # chooses the writer of the cuts that `analyze` makes
    text_ratio: ClassVar[float] = 1  # bytes of Paraver text that hold what one uncompressed byte of this format does
    takes_folders: ClassVar[bool] = False

    @classmethod
    def is_named(cls, name: str) -> bool:
        """Whether a file of this name is meant to be of this format."""
        return without_compression(name).lower().endswith(cls.suffixes)

    @classmethod
    @abstractmethod
    def recognise(cls, path: Path, head: bytes) -> Self | None:
        """The trace that the file or folder `path` is or holds. `head` is a file's first bytes, decompressed.

        Raises InputError for a relative of the format that needs advice of its own.
        """

    @classmethod
    def discover(cls, folder: Path, names: list[str]) -> list[Self]:
        """The traces that a sweep finds among the files `names` of `folder`. They may be unfinished."""
        return [cls(folder / name) for name in names if cls.is_named(name)]

    @abstractmethod
    def check(self) -> None:
        """Raise InputError, quickly, if it is not a trace of this format that can be read."""

    @abstractmethod
    def ingest(self, root: Path, shard_size: int | None, *, salvage: bool) -> None:
        """Fill the folder `root` with the store, keeping the shards that an interrupted run finished there."""

    @staticmethod
    @abstractmethod
    def vocabulary(store: Store) -> Vocabulary:
        """What the records of a store of this format mean."""

    @staticmethod
    def not_stored(store: Path, manifest: Manifest) -> list[str]:
        """What the trace records and an analysis would use, but the release that wrote this store left out."""
        return []

    @property
    def name(self) -> str:
        """What to call the run. It comes from the path alone."""
        name = without_compression(self.path.name)
        return next((name[: -len(suffix)] for suffix in self.suffixes if name.lower().endswith(suffix)), name)

    def files(self) -> list[Path]:
        """The files that hold its records."""
        return [self.path]

    def companions(self) -> list[Path]:
        """The small files beside it, where they exist, that only describe its records."""
        return []

    @cached_property
    def statuses(self) -> dict[Path, os.stat_result]:
        """Those of its files that exist, as they were when first looked at."""
        return {file: file.stat() for file in self.files() if file.is_file()}

    @property
    def size(self) -> int:
        return sum(status.st_size for status in self.statuses.values())

    @property
    def codec(self) -> Codec | None:
        """How its first file is compressed."""
        return codec_of(next(iter(self.statuses))) if self.statuses else codec_named(self.path)

    @property
    def stream_rate(self) -> float | None:
        """The most bytes of Paraver text a second, if a single process has to read all of it."""
        return self.codec.rate * self.text_ratio if self.codec and len(self.statuses) <= 1 else None

    def text_size(self, size: int | None = None) -> int:
        """About how much Paraver text holds its records, or those of one like it that takes `size` bytes on disk."""
        return int((size or self.size) * self.text_ratio * (self.codec.ratio if self.codec else 1))

    def content_id(self) -> str:
        """Tells this run from others wherever its files are moved, from a small part of them."""
        with next(iter(self.statuses), self.path).open("rb") as file:
            head = file.read(_SAMPLE)
            file.seek(max(0, os.fstat(file.fileno()).st_size - _SAMPLE))
            return f"{self.size}-{hashlib.sha256(head + file.read()).hexdigest()[:24]}"

    def checksum(self) -> str:
        """Of every byte, its companions' too."""
        return _digest([checksum(file) for file in (*self.statuses, *self.companions())])

    def fingerprint(self) -> str:
        """Changes whenever any of its bytes does, without reading a large trace.

        A program can put a file's time of modification back, but not the time at which its inode last changed.
        """
        if self.size + _OPEN_COST * len(self.statuses) <= CHECKSUM_LIMIT:
            return self.checksum()
        stamps = [(status.st_size, status.st_mtime_ns, status.st_ctime_ns) for status in self.statuses.values()]
        return _digest([self.content_id(), stamps, *map(checksum, self.companions())])


@dataclass(frozen=True)
class Writer:
    """`write(stream, path, store)` writes new files at and beside `path`, or with no path only counts.

    It returns their size before any compression. Replacing an earlier output is not its concern.
    """

    format: str
    text_ratio: float  # as for a `Trace`, but of the bytes on disk
    write: Write

    def of(self, store: Store) -> Callable[[Stream, Path | None], int]:
        """`write` for the streams of one store."""
        return lambda stream, path: self.write(stream, path, store)


def _digest(values: list) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:24]
