"""Writing a large file so that no reader ever sees a part of it."""

import io
from collections.abc import Iterable, Mapping
from pathlib import Path

from traceprism.errors import InputError


def write_whole(path: Path, pieces: Iterable[bytes | memoryview], beside: Mapping[Path, bytes] | None = None) -> int:
    """Write all of a file or none of it, compressed if it ends in .gz. Returns the size of the pieces."""
    unfinished = path.with_name(f".{path.name}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        stream = _open(unfinished, compressed=path.suffix.lower() == ".gz")
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror}") from None
    try:
        with stream:
            size = sum(map(stream.write, pieces))
        for companion, content in (beside or {}).items():
            companion.write_bytes(content)
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)
    return size


def _open(path: Path, *, compressed: bool) -> io.BufferedIOBase:
    if not compressed:
        return path.open("wb")
    from xopen import xopen

    return xopen(path, "wb", format="gz", threads=0)  # type: ignore[return-value]
