"""Paraver's row in the table of formats."""

from pathlib import Path
from typing import Self

from traceprism.formats.protocol import Trace
lazy from traceprism.formats.paraver.ingest import write_store
lazy from traceprism.formats.paraver.source import companion_files, open_source
lazy from traceprism.formats.paraver.vocabulary import ExtraeVocabulary
lazy from traceprism.model.vocabulary import Vocabulary
lazy from traceprism.store.store import Store


class ParaverTrace(Trace):
    """NAME.prv, compressed or not, with NAME.pcf and NAME.row."""

    format = "prv"
    parser = "traceprism.formats.paraver.ingest"
    title = "a .prv file, compressed or not"
    suffixes = (".prv",)
    cut_suffix = ".prv"

    @classmethod
    def recognise(cls, path: Path, head: bytes) -> Self | None:
        return cls(path) if path.is_file() or not path.exists() else None

    def check(self) -> None:
        source = open_source(self.path)
        source.header()
        source.companions()

    def ingest(self, root: Path, shard_size: int | None, *, salvage: bool) -> None:
        write_store(open_source(self.path), root, shard_size, salvage=salvage)

    @staticmethod
    def vocabulary(store: Store) -> Vocabulary:
        return ExtraeVocabulary(store)

    def companions(self) -> list[Path]:
        return list(companion_files(self.path).values())
