"""The header of a .prv file: the first line, and the communicators and comments before the first record."""

import io
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import BinaryIO

import numpy as np

from traceprism.model.system import Communicator
from traceprism.model.tracks import MAX_TRACKS
from traceprism.support.arrays import Columns
from traceprism.support.errors import InputError

MAX_HEADER_LINE = 1 << 28
NS_PER_UNIT = {"": 1000, "_ns": 1, "_us": 1000, "_ms": 10**6}

_FIRST_LINE = re.compile(
    r"(?P<before>#paraver\s*\([^)]*\):)(?P<end>\d{1,30})(?P<unit>_[a-z]*|)(?P<after>:\d+(?:\([\d,]*\))?:"
    r"(?P<count>\d{1,9}):(?P<applications>(?:\d{1,9}\([\d:,]*\)[:,]?)+?)(?:(?<=,)\d+|(?<!,)))",
    re.IGNORECASE | re.ASCII,
)
_TOO_WIDE = f"the header declares more tasks or threads than the limit of {MAX_TRACKS:,}"
_NO_DATE = "01/01/1970 at 00:00"
_BOM = b"\xef\xbb\xbf"
_PARTIAL = b"#PARTIAL TRACE, salvaged from "


@dataclass(frozen=True)
class Header:
    first_line: str
    lines: tuple[bytes, ...]  # communicators, then comments: Paraver wants them in that order
    size: int  # bytes before the first record
    unit_ns: int
    end_ns: int  # as declared, which is often wrong
    first_rank: np.ndarray  # per application, and the total at the end
    first_thread: np.ndarray  # per rank, and the total at the end
    node: np.ndarray  # per rank

    @property
    def ranks(self) -> int:
        return len(self.node)

    @property
    def was_cut(self) -> bool:
        return any(b":CUTTER:" in line for line in self.lines)

    @property
    def salvaged(self) -> str | None:
        """The damage of the trace that this one was made from."""
        notes = [line.removeprefix(_PARTIAL) for line in self.lines if line.startswith(_PARTIAL)]
        return b"; ".join(notes).decode(errors="replace") or None

    def with_comment(self, line: bytes) -> Header:
        return replace(self, lines=(*self.lines, line))

    def marked_partial(self, damage: str) -> Header:
        return self.with_comment(_PARTIAL + " ".join(damage.split()).encode(errors="replace"))

    def threads(self) -> Columns:
        rank = np.repeat(np.arange(self.ranks), np.diff(self.first_thread))
        application = np.searchsorted(self.first_rank, rank, side="right") - 1
        return {"rank": rank, "application": application, "node": self.node[rank] - 1}

    def communicators(self) -> dict[int, Communicator]:
        """Those of the first application, by their numbers."""
        found: dict[int, Communicator] = {}
        for line in self.lines:
            if re.fullmatch(rb"[cC]:1(:-?\d{1,9}){2,}", line):
                fields = np.array(line.split(b":")[2:], np.int64)
                found.setdefault(int(fields[0]), Communicator(f"Communicator {fields[0]}", fields[2:] - 1))
        return found

    def object_ids(self) -> np.ndarray:
        """Paraver's (application, task, thread) of each thread, counted from 1."""
        rank, application, _ = self.threads().values()
        within = np.arange(len(rank)) - self.first_thread[rank]
        return np.column_stack([application, rank - self.first_rank[application], within]) + 1

    def text(self, duration_ns: int | None = None) -> bytes:
        """The header as it came or, given its duration, that of a cut."""
        line = self.first_line
        if duration_ns is not None and (match := _FIRST_LINE.fullmatch(line)):
            objects = re.sub(r"(?<=[(,])0:\d+(?=[,)])", "1:1", match["after"])  # Paraver refuses a task with no thread
            line = f"{match['before']}{duration_ns}_ns{objects}"
        return b"\n".join([line.encode("latin-1"), *self.lines, b""])


def read_header(stream: BinaryIO, name: str) -> Header:
    lines: list[bytes] = []
    size, number, first_number = 0, 0, 0
    # A short first read refuses a file of another kind quickly.
    while start := stream.readline(64):
        if start.isspace() and not start.endswith(b"\n"):
            start += stream.readline(MAX_HEADER_LINE)
        text = start.removeprefix(_BOM).strip()
        if lines and text and text[:1] not in b"cCiI#":
            break
        number += 1
        blank = not text or text == b"new format"
        if not lines and not blank and not text.lower().startswith(b"#paraver"):
            raise InputError(f"{name}:{number}: not a Paraver trace: it does not start with '#Paraver'")
        line = start if start.endswith(b"\n") else start + stream.readline(MAX_HEADER_LINE)
        if len(line) > MAX_HEADER_LINE:
            raise InputError(f"{name}:{number}: the line is longer than the limit of {MAX_HEADER_LINE >> 20} MiB")
        size += len(line)
        if not blank:
            first_number = first_number or number
            lines.append(line.removeprefix(_BOM).strip())
    if not lines:
        raise InputError(f"{name}:1: the file is empty")
    try:
        return _parse(lines[0].decode("latin-1"), sorted(lines[1:], key=lambda line: line.startswith(b"#")), size)
    except ValueError as error:
        raise InputError(f"{name}:{first_number}: {error}") from None


def new_header(end_ns: int, threads: Columns, ranks: int, communicators: Mapping[int, np.ndarray]) -> Header:
    """That of one application, given each thread's rank and node and each communicator's ranks, all from 0."""
    rank, node, node_of_rank = threads["rank"], threads["node"], np.zeros(ranks, np.int64)
    node_of_rank[rank] = node
    cpus = ",".join(map(str, np.bincount(node).tolist()))
    tasks = ",".join(
        map("{}:{}".format, np.bincount(rank, minlength=ranks).tolist(), (node_of_rank + 1).tolist(), strict=True)
    )
    lines = [f"#Paraver ({_NO_DATE}):{end_ns}_ns:{node.max() + 1}({cpus}):1:{ranks}({tasks}),{len(communicators)}"]
    for number, members in communicators.items():
        lines.append(":".join(map(str, ["c", 1, number, len(members), *(members + 1).tolist()])))
    return read_header(io.BytesIO("\n".join([*lines, ""]).encode()), "")


def _parse(first_line: str, lines: list[bytes], size: int) -> Header:
    if "\r" in first_line:
        raise ValueError("lines end in a carriage return alone; convert them to line feeds")
    if not (match := _FIRST_LINE.fullmatch(first_line)):
        raise ValueError("the header is cut off or malformed; expected #Paraver (DATE):END:NODES:APPLICATIONS:TASKS")
    if (unit := NS_PER_UNIT.get(match["unit"].lower())) is None:
        raise ValueError(f"unknown time unit {match['unit']!r}; expected _ns, _us or _ms")
    applications, ranks = [], 0
    for declared, tasks in re.findall(r"(\d+)\(([^)]*)\)", match["applications"]):
        if (ranks := ranks + int(declared)) > MAX_TRACKS:
            raise ValueError(_TOO_WIDE)
        if not re.fullmatch(r"(?:\d{1,9}:\d{1,9}(?:,|$))*+", tasks):
            raise ValueError("a task in the header is not of the form THREADS:NODE")
        applications.append(np.fromstring(tasks.replace(":", ",").rstrip(","), np.int64, sep=",").reshape(-1, 2))
        if len(applications[-1]) != int(declared):
            raise ValueError(f"the header declares {declared} tasks and lists {len(applications[-1])}")
    if len(applications) != int(match["count"]):
        raise ValueError(f"the header declares {match['count']} applications and lists {len(applications)}")
    threads, node = np.concatenate(applications).T
    if threads.sum() > MAX_TRACKS:
        raise ValueError(_TOO_WIDE)
    first_rank = np.cumsum([0, *map(len, applications)])
    return Header(
        first_line, tuple(lines), size, unit, int(match["end"]) * unit, first_rank, np.r_[0, threads.cumsum()], node
    )
