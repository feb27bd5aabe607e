"""Links from each fork to the threads that it starts, and from those to its join.

Tasks that read locations see only one side. They write each thread's forks, and its times as a member of a team, to a
scratch table. A process has one clock, so a member belongs to the latest fork of its team before it began.
"""

from pathlib import Path

import numpy as np

from traceprism.formats.otf2.block import FORKS, MEMBER
from traceprism.model.links import LinkKind
from traceprism.model.window import EVERYTHING, Window
from traceprism.runtime.graph import compute, map_tasks
from traceprism.store.store import LINKS
from traceprism.store.tables import Layout, Part, Table, TableWriter
from traceprism.store.tiling import tile
from traceprism.support.arrays import Columns, concat, take

TEAMS = Layout(
    "teams",
    {"kind": "i4", "thread": "i4", "team": "i8", "begin_ns": "i8", "end_ns": "i8"},
    ("begin_ns", "end_ns"),
    None,
)
WINDOW_ROWS = 1 << 19  # linked at once
_TASK_WINDOWS = 8


def link_teams(teams: Table, root: Path) -> list[Part]:
    """Write the links into the store at `root`."""
    windows = tile(teams.parts, EVERYTHING, _TASK_WINDOWS * WINDOW_ROWS) if teams.parts else []
    jobs = [(number, window, teams.within(window)) for number, window in enumerate(windows)]
    return [part for parts in compute("teams", map_tasks(_link, jobs, root=root)) for part in parts] if jobs else []


def _link(job: tuple[int, Window, Table], *, root: Path) -> list[Part]:
    number, whole, teams = job
    writer = TableWriter(root, LINKS, f"teams-{number:06}")
    for window in tile([file.groups[index] for file, index in teams.row_groups(whole)], whole, WINDOW_ROWS):
        rows = teams.read(None, window)
        writer.write(_links(take(rows, (rows["kind"] == FORKS) | window.holds(rows["begin_ns"]))))
    return writer.close()


def _links(rows: Columns) -> Columns:
    rows = take(rows, np.lexsort((rows["end_ns"], rows["kind"] == MEMBER, rows["begin_ns"], rows["team"])))
    is_fork = rows["kind"] == FORKS
    latest = np.maximum.accumulate(np.where(is_fork, np.arange(len(is_fork)), 0))
    matched = ~is_fork & is_fork[latest] & (rows["team"][latest] == rows["team"])
    matched &= rows["begin_ns"] <= rows["end_ns"][latest]
    forks, members = take(rows, latest[matched]), take(rows, matched)
    ended = np.minimum(members["end_ns"], forks["end_ns"])  # a tracer may learn of a worker's end only after the join
    links = (
        (LinkKind.FORK, forks["thread"], forks["begin_ns"], members["thread"], members["begin_ns"]),
        (LinkKind.JOIN, members["thread"], ended, forks["thread"], forks["end_ns"]),
    )
    return concat([dict(zip(LINKS.columns, (np.full(len(ended), kind), *ends), strict=True)) for kind, *ends in links])
