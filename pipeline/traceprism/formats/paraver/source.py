"""A .prv file on disk, compressed or not, as blocks of whole lines."""

import re
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

import numpy as np

from traceprism.formats.paraver.header import Header, read_header
from traceprism.support.compression import Codec, codec_of, damage_of, open_text, without_compression
from traceprism.support.errors import InputError

COMPANIONS = (".pcf", ".row")
MAX_RECORD_LINE = 1 << 20
_PAST_LIMIT = MAX_RECORD_LINE + 1
_LINE_COUNT_LIMIT = 1 << 35
_NEWLINE = ord("\n")


@dataclass(frozen=True)
class Block:
    offset: int  # in the uncompressed text
    text: np.ndarray  # whole lines; the parser relies on the final newline
    end: int  # the offset of what follows
    unterminated: bool = False  # this is the last line of the file, and it came with no newline


@dataclass(frozen=True)
class Source:
    path: Path
    size: int
    codec: Codec | None
    forgiving: bool = False  # bad lines are skipped, and a compressed stream ends where it is damaged

    def open(self) -> AbstractContextManager[BinaryIO]:
        return open_text(self.path, self.codec, forgiving=self.forgiving)

    def header(self) -> Header:
        with replace(self, forgiving=True).open() as stream:
            try:
                return read_header(stream, str(self.path))
            except InputError:
                if damage := damage_of(stream):
                    raise InputError(f"{self.path}:1: {damage.cause}") from None
                raise

    def companions(self) -> dict[str, bytes]:
        """The content of the .pcf and .row, by suffix."""
        try:
            return {suffix: path.read_bytes() for suffix, path in companion_files(self.path).items()}
        except OSError as error:
            raise InputError(f"{error.filename}: {error.strerror}") from None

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
        """The lines that start in [offset, end), about `size` bytes at a time. `stream` stands at `offset`.

        Of a line over the limit, only enough is given for the parser to refuse it.
        """
        while end is None or offset < end:
            wanted = size if end is None else min(size, end - offset)
            text = np.empty(wanted + 4096, np.uint8)
            filled = stream.readinto(text.data[:wanted])  # type: ignore[attr-defined]
            if not filled:
                return
            rest = b"" if text[filled - 1] == _NEWLINE else stream.readline(_PAST_LIMIT)
            ended, after = text[filled - 1] == _NEWLINE or rest.endswith(b"\n"), offset + filled + len(rest)
            tail = np.frombuffer(rest if ended else rest + b"\n", np.uint8)
            if filled + len(tail) > len(text):
                text = np.concatenate([text[:filled], tail])
            text[filled : filled + len(tail)] = tail
            text = text[: filled + len(tail)]
            last = len(text) if ended else text[:-1].tobytes().rfind(b"\n") + 1
            whole = len(text) if len(text) - last > _PAST_LIMIT else last
            yield Block(offset, text[:whole], min(offset + whole, after))
            if len(rest) == _PAST_LIMIT and not ended:
                skipped, ended = skip_line(stream)
                after += skipped
                yield Block(after, text[:0], after)
            if not ended:
                yield Block(offset + last, text[whole:], after, unterminated=True)
            offset = after


def skip_line(stream: BinaryIO, limit: int = 2**63) -> tuple[int, bool]:
    """Read past the next newline, but at most `limit` bytes. Returns how many, and whether it was found."""
    skipped = 0
    while text := stream.readline(min(limit - skipped, MAX_RECORD_LINE)):
        skipped += len(text)
        if text.endswith(b"\n"):
            return skipped, True
    return skipped, False


def trace_stem(path: Path) -> str:
    """The name that a trace shares with its companions."""
    return re.sub(r"\.prv$", "", without_compression(path.name), flags=re.IGNORECASE)


def companion_files(trace: Path) -> dict[str, Path]:
    """The .pcf and .row that lie beside a trace, whatever their suffixes' letter case."""
    spellings = [(suffix, spell(suffix)) for suffix in COMPANIONS for spell in (str.title, str.upper, str.lower)]
    paths = [(suffix, trace.with_name(trace_stem(trace) + ending)) for suffix, ending in spellings]
    return {suffix: path for suffix, path in paths if path.exists()}


def open_source(path: Path) -> Source:
    try:
        return Source(path.absolute(), path.stat().st_size, codec_of(path))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
