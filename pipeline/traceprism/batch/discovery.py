"""Finding the finished traces under a folder."""

import os
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from traceprism.formats.otf2.archive import SUFFIX, measure_archive, members_of
from traceprism.formats.paraver.output import companion_path
from traceprism.formats.paraver.source import COMPANIONS, trace_stem
from traceprism.runtime.progress import log
from traceprism.runtime.workspace import PRIVATE
from traceprism.support.errors import InputError

SUFFIXES = (".prv", ".prv.gz", SUFFIX)
_USUAL_ARCHIVES = ("traces", "eztrace_log", "APEX")
_RUN_NUMBERS = re.compile(r"(?:[-_.](?:run|job)?\d[\dT]*)+$")


@dataclass(frozen=True)
class Found:
    path: Path
    modified_ns: int
    size: int


def _is_anchor(path: Path) -> bool:
    return path.suffix.lower() == SUFFIX


def name_of(trace: Path) -> str:
    """Tracers give all OTF2 archives one name, so their folder tells them apart."""
    if not _is_anchor(trace):
        return trace_stem(trace)
    return trace.parent.name if trace.stem in _USUAL_ARCHIVES and trace.parent.name else trace.stem


def look_at(path: Path) -> Found | None:
    """An archive's size and time are those of all its files."""
    try:
        status = path.stat()
        if _is_anchor(path):
            return Found(path, *reversed(measure_archive(path)))
    except OSError:  # gone meanwhile, or a broken link
        return None
    return Found(path, status.st_mtime_ns, status.st_size)


def require_sweepable(folder: Path, output: Path) -> None:
    if not folder.is_dir():
        raise InputError(f"{folder}: not a folder")
    if folder.resolve().is_relative_to(output.resolve()):
        raise InputError(f"{output}: the results need a folder of their own, not one that holds the traces")


def find_traces(folder: Path) -> Iterator[Found]:
    """Leaves out hidden names, links to folders, and what traceprism has written."""
    for parent, folders, files in os.walk(folder, onerror=lambda error: log.warning("not searched: %s", error)):
        if PRIVATE in folders:
            folders.clear()
            continue
        names = [name for name in files if name.lower().endswith(SUFFIXES) and not name.startswith(".")]
        locations = {members_of(Path(name))[1].name for name in names if _is_anchor(Path(name))}
        folders[:] = [name for name in folders if not name.startswith(".") and name not in locations]
        yield from filter(None, (look_at(Path(parent, name)) for name in names))


def is_finished(trace: Found, settle_ns: int) -> bool:
    """Neither it nor a companion has changed lately. No other sign of a writer shows across nodes."""
    files = filter(None, map(look_at, [trace.path, *(companion_path(trace.path, suffix) for suffix in COMPANIONS)]))
    return look_at(trace.path) == trace and all(time.time_ns() - own.modified_ns >= settle_ns for own in files)


def program_of(trace: str, pattern: str | None) -> str:
    """The first group, or all, of the pattern's match in the path; else the name without a run's number or date."""
    if pattern and (match := re.search(pattern, trace)):
        return next(filter(None, match.groups()), match[0])
    stem = name_of(Path(trace))
    return _RUN_NUMBERS.sub("", stem) or stem


def plain_name(text: str) -> str:
    """Fit to name a job or a folder."""
    return re.sub(r"[^\w.-]", "_", text, flags=re.ASCII)[:60]
