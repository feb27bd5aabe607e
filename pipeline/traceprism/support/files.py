"""Telling whether a file is still the one that we wrote."""

import os
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

_PIECE = 1 << 20
_FOOTER = 1 << 14  # bytes at the end of a Parquet file, which hold its row groups' offsets and statistics


def checksum(path: Path) -> str:
    """The size and CRC of a file. Parquet cannot be edited without a new footer, so its rows are not read."""
    with path.open("rb") as file:
        size, crc = os.fstat(file.fileno()).st_size, 0
        if path.suffix == ".parquet":
            file.seek(max(0, size - _FOOTER))
        while piece := file.read(_PIECE):
            crc = zlib.crc32(piece, crc)
    return f"{size}-{crc:08x}"


def holds(root: Path, name: str, expected: str | None) -> bool:
    """Whether `root/name` is a plain file with that checksum, reached through no symbolic link below `root`."""
    path = root / name
    if not expected or is_linked(root, name) or not path.is_file():
        return False
    return expected.startswith(f"{path.stat().st_size}-") and checksum(path) == expected


def is_linked(root: Path, name: str) -> bool:
    return any((root / part).is_symlink() for part in (Path(name), *Path(name).parents[:-1]))


def files_in(folder: Path) -> list[str]:
    """The relative paths of all that is no folder. A link counts as a file, and is not followed."""
    return sorted(str((parent / name).relative_to(folder)) for parent, _, names in folder.walk() for name in names)


def remove_files(root: Path, names: Iterable[str]) -> None:
    """Delete these files, and the folders below `root` that this leaves empty."""
    folders = set[Path]()
    for name in names:
        (root / name).unlink(missing_ok=True)
        folders.update(Path(name).parents[:-1])
    for folder in sorted(folders, reverse=True):
        with suppress(OSError):
            (root / folder).rmdir()


def move_file(old: Path, new: Path) -> None:
    new.parent.mkdir(parents=True, exist_ok=True)
    old.replace(new)
