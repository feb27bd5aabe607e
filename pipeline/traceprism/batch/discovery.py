"""Finding the finished traces under a folder."""

import os
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from traceprism.formats.protocol import Trace
from traceprism.formats.table import discover, name_of
from traceprism.runtime.progress import log
from traceprism.runtime.records import is_output_folder
from traceprism.support.errors import InputError

_RUN_NUMBERS = re.compile(r"(?:[-_.](?:run|job)?\d[\dT]*)+$")


@dataclass(frozen=True)
class Found:
    """A trace as it was at one moment. Its size and times are those of all its files."""

    trace: Trace
    size: int
    modified_ns: int
    companions_modified_ns: int
    changed_ns: int  # of any inode, its companions' too: unlike the time of modification, it cannot be put back

    @property
    def path(self) -> Path:
        return self.trace.path


def look_at(trace: Trace) -> Found | None:
    """None if it is gone, or is a broken link."""
    trace = replace(trace)  # without what it remembers of its files
    try:
        files, companions = list(trace.statuses.values()), [path.stat() for path in trace.companions()]
    except OSError:
        return None
    if not files:
        return None
    modified = [max((status.st_mtime_ns for status in group), default=0) for group in (files, companions)]
    return Found(trace, trace.size, modified[0], modified[1], max(status.st_ctime_ns for status in files + companions))


def require_sweepable(folder: Path, output: Path) -> None:
    if not folder.is_dir():
        raise InputError(f"{folder}: not a folder")
    if folder.resolve().is_relative_to(output.resolve()):
        raise InputError(f"{output}: the results need a folder of their own, not one that holds the traces")


def find_traces(folder: Path) -> Iterator[Found]:
    """Leaves out hidden names, links to folders, and what traceprism has written."""
    for parent, folders, files in os.walk(folder, onerror=lambda error: log.warning("not searched: %s", error)):
        if folders and is_output_folder(Path(parent)):
            folders.clear()
            continue
        found = list(filter(None, map(look_at, discover(Path(parent), [name for name in files if name[0] != "."]))))
        members = {file.parent for one in found for file in one.trace.statuses}  # such as an archive's locations
        folders[:] = [name for name in folders if name[0] != "." and Path(parent, name) not in members]
        yield from found


def is_finished(found: Found, settle_ns: int) -> bool:
    """Neither it nor a companion has changed lately. No other sign of a writer shows across nodes."""
    quiet_ns = time.time_ns() - max(found.modified_ns, found.companions_modified_ns)
    return quiet_ns >= settle_ns and look_at(found.trace) == found


def program_of(trace: str, pattern: str | None) -> str:
    """The first group, or all, of the pattern's match in the path; else the name without a run's number or date."""
    if pattern and (match := re.search(pattern, trace)):
        return next(filter(None, match.groups()), match[0])
    stem = name_of(Path(trace))
    return _RUN_NUMBERS.sub("", stem) or stem


def plain_name(text: str) -> str:
    """Fit to name a job or a folder."""
    return re.sub(r"[^\w.-]", "_", text, flags=re.ASCII)[:60]
