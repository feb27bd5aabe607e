"""The anchor file of an archive that we write."""

import struct
from dataclasses import dataclass

from traceprism.formats.otf2 import records as r
from traceprism.formats.otf2.archive import ANCHOR, CREATOR, MAGIC, PARTIAL, PLAIN_FILES, TRACE_FORMAT, UNCOMPRESSED

_FORMAT, _FIRST_WITH_PROPERTIES = 3, 2  # of the anchor itself


@dataclass(frozen=True)
class Anchor:
    event_chunk: int
    definition_chunk: int
    locations: int
    definitions: int
    version: bytes = bytes([3, 0, 0])  # of OTF2, by which its library interprets older records
    trace_format: int = TRACE_FORMAT
    machine: bytes = b""
    description: bytes = b""
    properties: tuple[bytes, ...] = ()  # names and values in turn. Scalasca reads from them what was recorded

    def encode(self, salvaged: str | None, identity: bytes) -> bytes:
        """`identity` is eight bytes that tell this archive from others."""
        marks = r.CHUNK_HEADER, r.LITTLE_ENDIAN, MAGIC, _FORMAT, self.trace_format, self.version
        sizes = self.event_chunk, self.definition_chunk, PLAIN_FILES, UNCOMPRESSED, self.locations, self.definitions
        about = (PARTIAL + salvaged).encode(errors="replace") if salvaged else self.description
        return b"".join(
            [
                ANCHOR.pack(*marks, *sizes),
                *(text + b"\0" for text in (self.machine, CREATOR.encode(), about)),
                struct.pack("<I", len(self.properties) // 2),
                *(text + b"\0" for text in self.properties),
                identity,
                bytes(8),  # no snapshots and no thumbnails
                bytes([r.END_OF_FILE, r.END_OF_BUFFER]),
            ]
        )


def parse_anchor(content: bytes) -> Anchor:
    """Of an archive that `open_archive` has accepted. Properties that are cut off are left out."""
    _, _, _, anchor_format, trace_format, version, *chunks, _, _, locations, definitions = ANCHOR.unpack_from(content)
    machine, _, description, rest = (content[ANCHOR.size :] + bytes(3)).split(b"\0", 3)
    count = 2 * int.from_bytes(rest[:4], "little") * (anchor_format >= _FIRST_WITH_PROPERTIES)
    texts = rest[4:].split(b"\0", count)
    properties = tuple(texts[:count]) if len(texts) > count else ()
    return Anchor(chunks[0], chunks[1], locations, definitions, version, trace_format, machine, description, properties)
