"""Compressed files."""

from collections.abc import Iterable
from pathlib import Path

lazy from xopen import xopen

SUFFIXES = (".gz", ".xz", ".zst", ".bz2")


def without_compression(name: str) -> str:
    """A file's name less a compressor's suffix, in any letter case."""
    return next((name[: -len(suffix)] for suffix in SUFFIXES if name.lower().endswith(suffix)), name)


def write_pieces(path: Path, pieces: Iterable[bytes | memoryview]) -> int:
    """Write a file, compressed if its name says so. Returns the size of the pieces."""
    suffix = path.suffix.lower()
    with xopen(path, "wb", format=suffix[1:], threads=0) if suffix in SUFFIXES else path.open("wb") as stream:
        return sum(map(stream.write, pieces))
