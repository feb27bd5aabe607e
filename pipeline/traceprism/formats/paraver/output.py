"""Writing a trace and its companions without ever destroying another."""

import io
from collections.abc import Iterable, Mapping
from itertools import chain
from pathlib import Path

from traceprism.formats.paraver.header import Header, read_header
from traceprism.formats.paraver.source import open_source, trace_stem
from traceprism.support.atomic import write_whole
from traceprism.support.errors import InputError

SIGNATURE = b"#traceprism:"  # starts a comment in the header of the traces that we make up or cut


def companion_path(trace: Path, suffix: str) -> Path:
    return trace.with_name(trace_stem(trace) + suffix)


def thread_row(header: Header) -> bytes:
    """A .row that names the threads as Extrae does."""
    ids = header.object_ids().tolist()
    return "".join([f"LEVEL THREAD SIZE {len(ids)}\n", *("THREAD {}.{}.{}\n".format(*own) for own in ids)]).encode()


def write_trace(path: Path, header: bytes, lines: Iterable[memoryview], companions: Mapping[str, bytes]) -> int:
    """Write all of a .prv or .prv.gz or none of it, and companions by suffix. Returns the size of its text."""
    _require_replaceable(path, header, companions)
    return write_whole(path, chain([header], lines), {companion_path(path, s): own for s, own in companions.items()})


def _require_replaceable(path: Path, header: bytes, companions: Mapping[str, bytes]) -> None:
    """Only an earlier output may be replaced: a trace that we signed, or an export of the same run."""
    if not path.name.lower().endswith((".prv", ".prv.gz")):
        raise InputError(f"{path}: the output's name must end in .prv or .prv.gz")
    if path.exists():
        try:
            present = open_source(path).header()
            same_run = present.text() == read_header(io.BytesIO(header), "").text()
            ours = same_run or any(line.startswith(SIGNATURE) for line in present.lines)
        except InputError:
            ours = path.is_file() and path.stat().st_size == 0
        if not ours:
            raise InputError(f"{path}: exists and was not written by traceprism; choose another name")
    plain, packed = companion_path(path, ".prv"), companion_path(path, ".prv.gz")
    if path.exists() and not (plain.exists() and packed.exists()):
        return
    for suffix, content in companions.items():
        if (companion := companion_path(path, suffix)).exists() and companion.read_bytes() != content:
            raise InputError(
                f"{companion}: exists and may belong to another trace; choose another name for {path.name}"
            )
