"""A trace that is one file, or a folder with a file for each rank."""

import re
from abc import abstractmethod
from pathlib import Path
from typing import Self

from traceprism.formats.protocol import Trace
from traceprism.support.compression import codec_of, open_text
lazy from traceprism.formats.slices.meanings import SliceVocabulary
lazy from traceprism.model.vocabulary import Vocabulary
lazy from traceprism.store.store import Store

_HEAD = 4096  # bytes


class SliceTrace(Trace):
    """A folder's other files are passed over."""

    cut_suffix = ".json"
    takes_folders = True

    @classmethod
    @abstractmethod
    def starts_like(cls, head: bytes) -> bool:
        """Whether a file that is named as this format's, and starts with `head`, is a trace."""

    @classmethod
    @abstractmethod
    def are_one_run(cls, files: list[Path]) -> bool:
        """Whether several traces are ranks of one run, as far as a quick look shows."""

    @classmethod
    def members(cls, folder: Path, names: list[str]) -> list[Path]:
        """The traces among these names, with the numbers in them in rising order."""
        named = (folder / name for name in names if cls.is_named(name) and not name.startswith("."))
        files = [file for file in named if file.is_file() and cls.starts_like(head_of(file, _HEAD))]
        return sorted(files, key=lambda file: re.sub("[0-9]+", lambda digits: digits[0].zfill(24), file.name))

    @classmethod
    def discover(cls, folder: Path, names: list[str]) -> list[Self]:
        files = cls.members(folder, names)
        return [cls(folder)] if len(files) > 1 and cls.are_one_run(files) else [cls(file) for file in files]

    @staticmethod
    def vocabulary(store: Store) -> Vocabulary:
        return SliceVocabulary(store)

    def files(self) -> list[Path]:
        if not self.path.is_dir():
            return [self.path]
        return self.members(self.path, [file.name for file in self.path.iterdir()])


def head_of(file: Path, size: int) -> bytes:
    """A file's first bytes, decompressed. One that cannot be read has none."""
    try:
        with open_text(file, codec_of(file), forgiving=True) as stream:
            return stream.read(size)
    except OSError:
        return b""
