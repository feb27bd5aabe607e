"""OTF2's row in the table of formats."""

import hashlib
import json
from pathlib import Path
from typing import Self

from traceprism.formats.numbering import ROOT
from traceprism.formats.protocol import Trace
from traceprism.support.errors import InputError
lazy from traceprism.formats.otf2.archive import MAGIC, members_of, open_archive
lazy from traceprism.formats.otf2.ingest import write_store
lazy from traceprism.formats.otf2.vocabulary import ArchiveVocabulary
lazy from traceprism.model.vocabulary import Vocabulary
lazy from traceprism.store.manifest import Manifest
lazy from traceprism.store.store import Store

_SUFFIX = ".otf2"
_USUAL_NAMES = ("traces", "eztrace_log", "APEX")  # what tracers call every archive
_SAMPLE = 1 << 20  # bytes
_NEWLY_KEPT = {  # what the first release did not store, and the records that hold it
    "requests": {"MPI_ISEND", "MPI_IRECV_REQUEST", "NON_BLOCKING_COLLECTIVE_REQUEST"},
    "thread teams": {"THREAD_TEAM_BEGIN"},
    "one-sided transfers": {"RMA_PUT", "RMA_GET", "RMA_ATOMIC"},
    "calling contexts": {"CALLING_CONTEXT_ENTER", "CALLING_CONTEXT_SAMPLE"},
}


class Otf2Trace(Trace):
    """An archive, by its anchor file."""

    format = "otf2"
    parser = "traceprism.formats.otf2.ingest"
    title = "an OTF2 anchor file or its folder"
    suffixes = (_SUFFIX,)
    cut_suffix = _SUFFIX
    text_ratio = 3
    takes_folders = True

    @classmethod
    def is_named(cls, name: str) -> bool:
        return name.lower().endswith(_SUFFIX)

    @classmethod
    def recognise(cls, path: Path, head: bytes) -> Self | None:
        if path.is_dir():
            anchor = cls._anchor_of(path)
        else:
            anchor = path if cls.is_named(path.name) or head.startswith(MAGIC, 2) else None
        if anchor and anchor.is_symlink() and not members_of(anchor)[0].exists():
            anchor = anchor.resolve()
        return cls(anchor) if anchor else None

    @classmethod
    def _anchor_of(cls, folder: Path) -> Path | None:
        """The anchor that a folder holds, or whose locations it holds."""
        anchors = sorted(path for path in folder.iterdir() if cls.is_named(path.name) and path.name[0] != ".")
        if len(anchors) > 1:
            raise InputError(f"{folder}: holds several OTF2 archives; name one, such as {anchors[0].name}")
        beside = Path(f"{folder.resolve()}{_SUFFIX}")
        return anchors[0] if anchors else beside if beside.is_file() else None

    def check(self) -> None:
        open_archive(self.path)

    def ingest(self, root: Path, shard_size: int | None, *, salvage: bool) -> None:
        write_store(open_archive(self.path), root, shard_size, salvage=salvage)

    @staticmethod
    def vocabulary(store: Store) -> Vocabulary:
        return ArchiveVocabulary(store)

    @staticmethod
    def not_stored(store: Path, manifest: Manifest) -> list[str]:
        """This names the store's files itself, so that `info` need not load the reader."""
        if "otf2_local" in manifest.parts:  # every store since the first release has this table
            return []
        recorded = json.loads((store / "otf2" / "archive.json").read_text())["records"]
        lacking = [what for what, kinds in _NEWLY_KEPT.items() if kinds & recorded.keys()]
        rooted = any(event.type == ROOT for event in manifest.event_types)  # counted within communicators: unusable
        return lacking + ["roots of collectives"] * rooted

    @property
    def name(self) -> str:
        folder = self.path.parent.name
        return folder if self.path.stem in _USUAL_NAMES and folder else self.path.stem

    def files(self) -> list[Path]:
        definitions, locations = members_of(self.path)
        return [self.path, definitions, *(sorted(locations.iterdir()) if locations.is_dir() else ())]

    def content_id(self) -> str:
        """The anchor holds a random number that names the run."""
        with self.path.open("rb") as anchor, members_of(self.path)[0].open("rb") as definitions:
            return hashlib.sha256(anchor.read(_SAMPLE) + definitions.read(_SAMPLE)).hexdigest()[:24]
