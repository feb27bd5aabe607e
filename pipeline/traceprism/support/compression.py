"""Compressed files, which may be damaged."""

import gzip
import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

lazy from xopen import xopen

from traceprism.support.errors import SALVAGE_HINT, InputError

_PIECE = 1 << 13


class Codec(NamedTuple):
    name: str
    suffix: str
    magics: tuple[bytes, ...]
    ratio: int  # about how many bytes of a trace one compressed byte holds
    rate: float  # bytes a second that one stream yields on a slow core, for a job's time limit


CODECS = (
    Codec("gzip", ".gz", (b"\x1f\x8b",), 8, 150e6),
    Codec("xz", ".xz", (b"\xfd7zXZ\0",), 12, 50e6),
    Codec("zstd", ".zst", (b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18"), 8, 150e6),  # pzstd starts with the second
    Codec("bzip2", ".bz2", (b"BZh",), 10, 15e6),
)
SUFFIXES = tuple(codec.suffix for codec in CODECS)


def without_compression(name: str) -> str:
    """A file's name less a compressor's suffix, in any letter case."""
    return next((name[: -len(suffix)] for suffix in SUFFIXES if name.lower().endswith(suffix)), name)


def codec_named(path: Path) -> Codec | None:
    """The codec that a file's name asks for."""
    return next((codec for codec in CODECS if path.suffix.lower() == codec.suffix), None)


def codec_of(path: Path) -> Codec | None:
    """The codec of a file's content, whatever its name."""
    with path.open("rb") as file:
        start = file.read(8)
    return next((codec for codec in CODECS if start.startswith(codec.magics)), None)


def write_pieces(path: Path, pieces: Iterable[bytes | memoryview]) -> int:
    """Write a file, compressed if its name says so. Returns the size of the pieces."""
    with _open(path, "wb", codec) if (codec := codec_named(path)) else path.open("wb") as stream:
        return sum(map(stream.write, pieces))


@contextmanager
def open_text(path: Path, codec: Codec | None, *, forgiving: bool = False) -> Iterator[BinaryIO]:
    """A file's bytes, decompressed. Damage is an InputError or, if `forgiving`, the end; `damage_of` then tells."""
    if not codec:
        with path.open("rb") as plain:
            yield plain
    elif forgiving:
        with io.BufferedReader(_ReadablePart(path, codec)) as part:
            yield part
    else:
        with _open(path, "rb", codec) as stream:
            yield _Guarded(stream, path, codec)  # type: ignore[misc]


def _open(path: Path, mode: Any, codec: Codec) -> Any:
    return xopen(path, mode, format=codec.suffix[1:], threads=0)


class Damage(NamedTuple):
    cause: str
    garbled: bool  # not merely cut off: the text may have gone wrong well before the decoder noticed


def damage_of(stream: BinaryIO) -> Damage | None:
    """What a forgiving stream has met so far. Any other stream has met nothing."""
    return getattr(getattr(stream, "raw", None), "damage", None)


def _damage(error: Exception, codec: Codec) -> Damage:
    """Each decoder has its own exceptions, so all count as damage but those of the system."""
    if isinstance(error, MemoryError) or getattr(error, "errno", None):
        raise error
    if isinstance(error, EOFError):
        return Damage(f"the {codec.name} stream is cut off", False)
    return Damage(f"the {codec.name} stream is damaged ({error})", True)


class _ReadablePart(io.RawIOBase):
    """The text up to the damage. It is decoded in fixed pieces, so it ends at the same byte however it is read."""

    def __init__(self, path: Path, codec: Codec) -> None:
        # The faster gzip decoders read far ahead, and lose that text when they fail.
        self._file = gzip.GzipFile(path) if codec.name == "gzip" else _open(path, "rb", codec)
        self._codec, self._piece = codec, b""
        self.damage: Damage | None = None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            self._piece = self._piece or (b"" if self.damage else self._file.read1(_PIECE))
        except Exception as error:
            self.damage = _damage(error, self._codec)
        size = min(len(buffer), len(self._piece))
        buffer[:size], self._piece = self._piece[:size], self._piece[size:]
        return size

    def close(self) -> None:
        self._file.close()
        super().close()


class _Guarded:
    """A stream whose decoder's failures are input errors with a line number."""

    def __init__(self, stream: BinaryIO, path: Path, codec: Codec) -> None:
        self._stream, self._path, self._codec = stream, path, codec

    def __getattr__(self, method: str) -> object:
        def guarded(*arguments: object) -> object:
            try:
                return getattr(self._stream, method)(*arguments)
            except Exception as error:
                cause = _damage(error, self._codec).cause
                with open_text(self._path, self._codec, forgiving=True) as part:
                    lines = sum(text.count(b"\n") for text in iter(lambda: part.read(1 << 20), b""))
                raise InputError(f"{self._path}:{lines + 1}: {cause}{SALVAGE_HINT}") from None

        return guarded
