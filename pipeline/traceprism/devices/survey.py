"""The first pass: when each device works, which threads launch, and each rank's collectives in order.

A *series* is one rank's collectives in one process group or, where the trace names no group, on one track.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from traceprism.devices.work import Run, is_work
from traceprism.model.operations import Operation
from traceprism.model.window import Window
from traceprism.store.tables import Layout, Part, TableWriter
from traceprism.support.arrays import Columns, concat, length, take

HEAD = 128  # collectives at the start of a series, by which it is aligned with the others
COLLECTIVES = Layout(
    "collectives", {"thread": "i4", "begin_ns": "i8", "end_ns": "i8", "site": "i8", "bytes": "i8"}, ("begin_ns",)
)
_NEVER = 2**63 - 1


class Series(NamedTuple):
    rank: int
    communicator: int
    thread: int  # -1 if there is a communicator


class Piece(NamedTuple):
    """Consecutive collectives of a series, in a file."""

    file: Part
    row: int
    size: int


@dataclass
class Survey:
    first: np.ndarray  # the begin of each device's first work
    last: np.ndarray  # the end of its last, or -1 if it has none
    launchers: np.ndarray  # threads
    pieces: dict[Series, list[Piece]] = field(default_factory=dict)  # in time order
    heads: dict[Series, Columns] = field(default_factory=dict)


def survey_window(job: tuple[int, Window], *, run: Run, folder: Path) -> Survey:
    """Also writes the collectives that begin in the window."""
    number, window = job
    calls, count = run.calls(("communicator", "bytes"), window), length(run.devices)
    work = take(calls, is_work(calls))
    launchers = np.unique(calls["thread"][calls["operation"] == Operation.LAUNCH])
    found = Survey(np.full(count, _NEVER), np.full(count, -1), launchers)
    np.minimum.at(found.first, work["device"], work["begin_ns"])
    np.maximum.at(found.last, work["device"], work["end_ns"])

    rows = take(calls, (calls["operation"] == Operation.CONCURRENT_COLLECTIVE) & window.holds(calls["begin_ns"]))
    keys = np.stack(
        [run.rank[rows["thread"]], rows["communicator"], np.where(rows["communicator"], -1, rows["thread"])]
    )
    order = np.lexsort((rows["thread"], rows["begin_ns"], *keys[::-1]))
    rows = take({name: rows[name] for name in COLLECTIVES.columns}, order)
    (writer := TableWriter(folder, COLLECTIVES, f"{number:06}")).write(rows)
    for file in writer.close():
        distinct, starts, counts = np.unique(keys.T[order], axis=0, return_index=True, return_counts=True)
        for key, start, size in zip(distinct.tolist(), starts.tolist(), counts.tolist(), strict=True):
            found.pieces[Series(*key)] = [Piece(file, start, size)]
            found.heads[Series(*key)] = take(rows, np.arange(start, start + min(size, HEAD)))
    return found


def join_surveys(parts: Sequence[Survey]) -> Survey:
    """The windows of any one rank come in time order."""
    first, last = np.min([part.first for part in parts], axis=0), np.max([part.last for part in parts], axis=0)
    whole = Survey(first, last, np.unique(np.concatenate([part.launchers for part in parts])))
    for part in parts:
        for series, pieces in part.pieces.items():
            whole.pieces.setdefault(series, []).extend(pieces)
            heads = [whole.heads[series], part.heads[series]] if series in whole.heads else [part.heads[series]]
            whole.heads[series] = take(concat(heads), slice(HEAD))
    return whole
