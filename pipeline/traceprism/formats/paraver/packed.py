"""Gzip streams that may be damaged."""

import gzip
import io
import zlib
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from traceprism.support.errors import InputError

SALVAGE_HINT = "; --salvage reads the rest and marks the results as partial"
_PIECE = 1 << 13


class GzipDamage(NamedTuple):
    cause: str
    garbled: bool  # not merely cut off: the text may have gone wrong well before the decoder noticed


class ReadablePart(io.RawIOBase):
    """The text of a gzip file up to its damage. It is decoded in fixed pieces, so it ends at the same byte however it
    is read."""

    def __init__(self, path: Path) -> None:
        self._file, self._piece = gzip.GzipFile(path), b""
        self.damage: GzipDamage | None = None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            self._piece = self._piece or (b"" if self.damage else self._file.read1(_PIECE))
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            self.damage = _damage(error)
        size = min(len(buffer), len(self._piece))
        buffer[:size], self._piece = self._piece[:size], self._piece[size:]
        return size

    def close(self) -> None:
        self._file.close()
        super().close()


def gzip_damage(stream: BinaryIO) -> GzipDamage | None:
    """What a buffered `ReadablePart` has met so far. Any other stream has met nothing."""
    return getattr(getattr(stream, "raw", None), "damage", None)


def _damage(error: Exception) -> GzipDamage:
    if isinstance(error, EOFError):
        return GzipDamage("the gzip stream is cut off", False)
    return GzipDamage(f"the gzip stream is damaged ({error})", True)


class Unzipped:
    """A gzip stream whose failures, whichever library decompresses it, are input errors with a place."""

    def __init__(self, stream: BinaryIO, path: Path) -> None:
        self._stream, self._path = stream, path

    def __getattr__(self, method: str) -> object:
        def guarded(*arguments: object) -> object:
            try:
                return getattr(self._stream, method)(*arguments)
            except Exception as error:
                with io.BufferedReader(ReadablePart(self._path)) as part:
                    lines = sum(text.count(b"\n") for text in iter(lambda: part.read(1 << 20), b""))
                raise InputError(f"{self._path}:{lines + 1}: {_damage(error).cause}{SALVAGE_HINT}") from None

        return guarded
