"""Writing a file so that no reader ever sees a part of it."""

import io
import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

lazy from xopen import xopen

from traceprism.support.errors import InputError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a hidden file to write, which then becomes `path`: all of it or none."""
    unfinished = path.with_name(f".{path.name}.partial")
    try:
        yield unfinished
        unfinished.replace(path)
    finally:
        with suppress(OSError):
            unfinished.unlink()


def write_json(path: Path, document: Any, *, readable: bool = False) -> None:
    """Indenting takes several times as long, so it is for files that people read."""
    with replacing(path) as unfinished:
        unfinished.write_text(json.dumps(document, indent=1 if readable else None, allow_nan=False) + "\n")


def write_whole(path: Path, pieces: Iterable[bytes | memoryview], beside: Mapping[Path, bytes] | None = None) -> int:
    """Write all of a file or none of it, compressed if it ends in .gz. Returns the size of the pieces."""
    with replacing(path) as unfinished:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            stream = _open(unfinished, compressed=path.suffix.lower() == ".gz")
        except OSError as error:
            raise InputError(f"{path}: cannot be written: {error.strerror}") from None
        with stream:
            size = sum(map(stream.write, pieces))
        for companion, content in (beside or {}).items():
            companion.write_bytes(content)
    return size


def _open(path: Path, *, compressed: bool) -> io.BufferedIOBase:
    if not compressed:
        return path.open("wb")
    return xopen(path, "wb", format="gz", threads=0)  # type: ignore[return-value]
