"""An OTF2 archive on disk: the anchor NAME.otf2, the definitions NAME.def, and the locations' files in NAME/."""

import struct
from dataclasses import dataclass
from pathlib import Path

from traceprism.formats.otf2.records import BIG_ENDIAN, CHUNK_HEADER, LITTLE_ENDIAN, MAX_CHUNK, MIN_CHUNK
from traceprism.support.errors import InputError

MAGIC = b"OTF2\0"
# Two marks, the magic, the anchor's and the trace's format, the version, the two chunk sizes, the substrate, the
# compression, and the numbers of locations and definitions. Machine, creator and description follow as text.
ANCHOR = struct.Struct("<BB5sBB3sQQBBQQ")
TRACE_FORMAT, PLAIN_FILES, UNCOMPRESSED = 2, 1, 1
CREATOR, PARTIAL = "traceprism", "PARTIAL TRACE, salvaged from "
_MAX_ANCHOR = 1 << 20


@dataclass(frozen=True)
class Archive:
    path: Path  # the anchor
    event_chunk: int
    definition_chunk: int
    creator: str
    salvaged: str | None  # the damage of the trace that we made this one from

    @property
    def definitions(self) -> Path:
        return members_of(self.path)[0]

    def location_file(self, location: int, suffix: str) -> str:
        return f"{str(self.path).removesuffix(self.path.suffix)}/{location % 2**64}{suffix}"


def members_of(anchor: Path) -> tuple[Path, Path]:
    """The definitions and the folder that go with an anchor."""
    return anchor.with_suffix(".def"), anchor.with_suffix("")


def open_archive(path: Path) -> Archive:
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"{path}: not a regular file")
        with path.open("rb") as file:
            content = file.read(_MAX_ANCHOR)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    if content[:1] != bytes([CHUNK_HEADER]) or content[2:7] != MAGIC:
        raise InputError(f"{path}: byte 0: not the anchor file of an OTF2 archive")
    if len(content) < ANCHOR.size:
        raise InputError(f"{path}: byte {len(content)}: the file is cut off")
    _, order, _, _, trace_format, _, events, definitions, substrate, compression, _, _ = ANCHOR.unpack_from(content)
    problems = {
        "it was written on a big-endian machine, which is not supported": order == BIG_ENDIAN,
        f"trace format {trace_format} is newer than this reader's {TRACE_FORMAT}": trace_format > TRACE_FORMAT,
        "the anchor is damaged": order != LITTLE_ENDIAN
        or not all(MIN_CHUNK <= size <= MAX_CHUNK for size in (events, definitions)),
        "its events are not in plain files; record without SIONlib": substrate != PLAIN_FILES,
        "its files are compressed, which is not supported": compression > UNCOMPRESSED,
        f"its definitions, {members_of(path)[0].name}, are missing": not members_of(path)[0].is_file(),
    }
    for problem, found in problems.items():
        if found:
            raise InputError(f"{path}: {problem}")
    _, creator, about, *_ = (content[ANCHOR.size :] + bytes(2)).decode(errors="replace").split("\0")
    salvaged = about.removeprefix(PARTIAL) if about.startswith(PARTIAL) else None
    return Archive(path.absolute(), events, definitions, creator, salvaged)
