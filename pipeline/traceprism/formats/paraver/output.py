"""Writing a trace and its companions."""

from collections.abc import Iterable, Mapping
from itertools import chain
from pathlib import Path

from traceprism.formats.paraver.header import Header
from traceprism.formats.paraver.source import trace_stem
from traceprism.support.compression import write_pieces

SIGNATURE = b"#traceprism:"  # starts a comment in the header of the traces that we make up or cut


def companion_path(trace: Path, suffix: str) -> Path:
    return trace.with_name(trace_stem(trace) + suffix)


def thread_row(header: Header) -> bytes:
    """A .row that names the threads as Extrae does."""
    ids = header.object_ids().tolist()
    return "".join([f"LEVEL THREAD SIZE {len(ids)}\n", *("THREAD {}.{}.{}\n".format(*own) for own in ids)]).encode()


def write_trace(path: Path, header: bytes, lines: Iterable[memoryview], companions: Mapping[str, bytes]) -> int:
    """Write a trace, and its companions by suffix. Returns the size of its text."""
    for suffix, content in companions.items():
        companion_path(path, suffix).write_bytes(content)
    return write_pieces(path, chain([header], lines))
