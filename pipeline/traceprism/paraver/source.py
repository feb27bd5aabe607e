"""A .prv file on disk, plain or gzip, as blocks of whole lines."""

import hashlib
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np

from traceprism.errors import InputError
from traceprism.paraver.header import Header, read_header

COMPANIONS = (".pcf", ".row")
MAX_RECORD_LINE = 1 << 20
_LINE_COUNT_LIMIT = 1 << 35


@dataclass(frozen=True)
class Block:
    offset: int  # in the uncompressed text
    text: np.ndarray  # whole lines; the parser relies on the final newline
    unterminated: bool  # the file ends here, with no final newline


@dataclass(frozen=True)
class Source:
    path: Path
    size: int
    compressed: bool

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        if not self.compressed:
            with self.path.open("rb") as stream:
                yield stream
            return
        from xopen import xopen

        with xopen(self.path, "rb", format="gz", threads=0) as unzipped:
            yield _Unzipped(unzipped, self.path)  # type: ignore[misc]

    def header(self) -> Header:
        with self.open() as stream:
            return read_header(stream, str(self.path))

    def companions(self) -> dict[str, bytes]:
        """The content of the .pcf and .row beside the trace, whatever their suffixes' letter case."""
        stem, found = trace_stem(self.path), {}
        for suffix in COMPANIONS:
            for path in (self.path.with_name(stem + ending) for ending in (suffix.title(), suffix.upper(), suffix)):
                try:
                    found[suffix] = path.read_bytes()
                except FileNotFoundError:
                    continue
                except OSError as error:
                    raise InputError(f"{path}: {error.strerror}") from None
        return found

    def fingerprint(self) -> list:
        """Changes when the trace or a companion does, without reading all of a large trace."""
        digests = {suffix: hashlib.sha256(content).hexdigest() for suffix, content in self.companions().items()}
        return [self.path.name, self.content_id(), self.path.stat().st_mtime_ns, digests]

    def content_id(self) -> str:
        with self.path.open("rb") as file:
            head = file.read(1 << 20)
            file.seek(max(0, self.size - (1 << 20)))
            return f"{self.size}-{hashlib.sha256(head + file.read()).hexdigest()[:24]}"

    def place(self, offset: int) -> str:
        """`path:line` of an offset in the text. Shards do not know their line numbers, so this reads up to it."""
        if offset > _LINE_COUNT_LIMIT:
            return f"{self.path}: byte {offset}"
        line = 1
        with self.open() as stream:
            while offset and (text := stream.read(min(offset, 1 << 22))):
                line, offset = line + text.count(b"\n"), offset - len(text)
        return f"{self.path}:{line}"

    def blocks(self, stream: BinaryIO, offset: int, end: int | None, size: int) -> Iterator[Block]:
        """The lines that start in [offset, end), about `size` bytes at a time. `stream` stands at `offset`."""
        while end is None or offset < end:
            wanted = size if end is None else min(size, end - offset)
            text = np.empty(wanted + 4096, np.uint8)
            filled = stream.readinto(text.data[:wanted])  # type: ignore[attr-defined]
            if not filled:
                return
            rest = b"" if text[filled - 1] == ord("\n") else stream.readline(MAX_RECORD_LINE)
            if len(rest) == MAX_RECORD_LINE:
                raise self.too_long(offset + filled)
            unterminated = not (text[filled - 1] == ord("\n") or rest.endswith(b"\n"))
            tail = np.frombuffer(rest + b"\n" * unterminated, np.uint8)
            if filled + len(tail) > len(text):
                text = np.concatenate([text[:filled], tail])
            text[filled : filled + len(tail)] = tail
            yield Block(offset, text[: filled + len(tail)], unterminated)
            offset += filled + len(rest)

    def too_long(self, offset: int) -> InputError:
        return InputError(f"{self.place(offset)}: the line is longer than the limit of {MAX_RECORD_LINE >> 20} MiB")


class _Unzipped:
    """A gzip stream whose failures, whichever library decompresses it, are input errors with a place."""

    def __init__(self, stream: BinaryIO, path: Path) -> None:
        self._stream, self._path = stream, path

    def __getattr__(self, method: str) -> object:
        def guarded(*arguments: object) -> object:
            try:
                return getattr(self._stream, method)(*arguments)
            except Exception as error:
                cause = "is cut off" if isinstance(error, EOFError) else f"is damaged ({error})"
                raise InputError(f"{self._path}:{self._readable_lines() + 1}: the gzip stream {cause}") from None

        return guarded

    def _readable_lines(self) -> int:
        lines, inflater = 0, zlib.decompressobj(wbits=31)
        with self._path.open("rb") as file:
            try:
                while packed := inflater.unused_data or file.read(1 << 14):
                    inflater = zlib.decompressobj(wbits=31) if inflater.eof else inflater
                    lines += inflater.decompress(packed).count(b"\n")
            except zlib.error:
                pass
        return lines


def trace_stem(path: Path) -> str:
    """The name that a trace shares with its companions."""
    return re.sub(r"(\.prv)?(\.gz)?$", "", path.name, count=1, flags=re.IGNORECASE)


def open_source(path: Path) -> Source:
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"{path}: not a regular file; give a .prv or .prv.gz trace")
        with path.open("rb") as file:
            return Source(path.absolute(), path.stat().st_size, file.read(2) == b"\x1f\x8b")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
