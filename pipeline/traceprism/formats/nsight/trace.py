"""Nsight Systems' row in the table of formats."""

from pathlib import Path
from typing import Self

from traceprism.formats.slices.trace import SliceTrace
from traceprism.support.compression import codec_of
from traceprism.support.errors import InputError
lazy from traceprism.formats.nsight.database import opened
lazy from traceprism.formats.nsight.ingest import write_store


class NsightTrace(SliceTrace):
    """What `nsys export --type sqlite` writes, compressed or not."""

    format = "nsight"
    parser = "traceprism.formats.nsight.ingest"
    title = "Nsight Systems' .sqlite export or a folder of them"
    suffixes = (".sqlite", ".sqlite3")

    @classmethod
    def starts_like(cls, head: bytes) -> bool:
        return head.startswith(b"SQLite format 3\0")

    @classmethod
    def are_one_run(cls, files: list[Path]) -> bool:
        """Their sessions overlap. A compressed file cannot be looked into quickly."""
        sessions = []
        for file in files:
            try:
                if codec_of(file):
                    return False
                with opened(file, file) as database:
                    sessions.append(database.session())
            except InputError, OSError:
                return False
        return max(begin for begin, _ in sessions) < min(end for _, end in sessions)

    @classmethod
    def recognise(cls, path: Path, head: bytes) -> Self | None:
        found = cls(path).files() if path.is_dir() else cls.starts_like(head)
        return cls(path) if found else None

    def check(self) -> None:
        for file in self.files():
            if not codec_of(file):
                with opened(file, file):
                    pass

    def ingest(self, root: Path, shard_size: int | None, *, salvage: bool) -> None:
        write_store(self.path, self.files(), root, shard_size, salvage=salvage)
