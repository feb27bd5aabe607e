"""The loops in one window of one track: its spans become a sequence, which is searched."""

from dataclasses import dataclass

import numpy as np

from traceprism.model.operations import ENCLOSING, Operation
from traceprism.model.window import Window
from traceprism.structure.candidates import Candidate
from traceprism.structure.choosing import choose_candidates
from traceprism.structure.levels import real_levels
from traceprism.structure.loops import Loop
from traceprism.structure.sequence import ProgramClock, Sequence
from traceprism.structure.tree import build_tree, loops_inside
from traceprism.support.arrays import Columns, factorize, length, take
from traceprism.support.jit import kernel

# These fall in some iterations only, or as a buffer fills. The clock is stopped for them.
_PAUSES = (Operation.FLUSH, Operation.UNTRACED, Operation.FILE_IO)
# How often a program makes one of these in a row says nothing of its loops.
_REPEATED = (Operation.POLL, Operation.LOCAL, Operation.REMOTE_SYNC)


@dataclass(frozen=True)
class Search:
    """What is the same for all windows of a track."""

    operations: dict[int, Operation]  # by site
    run_end: int
    min_time: float
    min_iterations: int
    marked: Loop | None = None  # the loop that the program marks itself


def window_loops(rows: Columns, *, window: Window, search: Search) -> list[Loop]:
    """The loops of the spans that begin in `window`: calls, or bursts if `rows` has no `site`."""
    rows = _in_order(rows, window, search.run_end)
    if "site" in rows and length(rows):
        clock, rows = _control_flow(rows, search)
    else:
        clock = ProgramClock.without(rows["begin_ns"][:0], rows["end_ns"][:0])
    if length(rows) < search.min_iterations:
        return []
    begin, end = clock.from_trace(rows["begin_ns"]), clock.from_trace(rows["end_ns"])
    if "site" in rows:
        sequence = Sequence.of_calls(rows["site"], begin, end, window.begin)
    else:
        sequence = Sequence.of_bursts(begin, end)
    levels = real_levels(choose_candidates(sequence, search.min_time, search.min_iterations))
    if search.marked is None:
        return [loop.retimed(clock.to_trace) for loop in build_tree(levels, search.min_time, search.min_iterations)]
    parent = _positions(search.marked.retimed(clock.from_trace), sequence)
    children = loops_inside(parent, levels) if parent else ()
    return [search.marked.holding(child.retimed(clock.to_trace) for child in children)]


def _in_order(rows: Columns, window: Window, run_end: int) -> Columns:
    if (np.diff(rows["begin_ns"]) <= 0).any():  # calls entered together: outermost first, however stored
        order = np.argsort(rows["begin_ns"], kind="stable")
        if (np.diff(rows["begin_ns"][order]) == 0).any():
            order = np.lexsort((rows.get("site", rows["end_ns"]), -rows["end_ns"], rows["begin_ns"]))
        rows = take(rows, order)
    rows = take(rows, slice(*rows["begin_ns"].searchsorted([window.begin, window.end])))
    return rows | {"end_ns": np.maximum(rows["end_ns"].clip(max=run_end), rows["begin_ns"])}


def _control_flow(calls: Columns, search: Search) -> tuple[ProgramClock, Columns]:
    """The calls that show where the program is, and the clock without the others' time."""
    code, first = factorize(calls["site"])
    operation = np.array([search.operations.get(site, Operation.UNKNOWN) for site in calls["site"][first].tolist()])
    begin, end, paused = calls["begin_ns"], calls["end_ns"], np.isin(operation, _PAUSES)[code]
    kept = ~paused
    if np.count_nonzero(kept) < search.min_iterations**2:
        # Next to nothing else is called. I/O after computation then counts, and the rest of a run of it does not.
        kept |= (operation == Operation.FILE_IO)[code] & np.r_[True, begin[1:] - end[:-1] > np.mean(end - begin)]
    if np.isin(operation, list(ENCLOSING)).any():
        kept &= ~_recursive(code, begin, end)
    clock = ProgramClock.without(begin[paused & ~kept], end[paused & ~kept])
    rows = np.flatnonzero(kept)
    again = np.isin(operation, _REPEATED)[code[rows]] & (np.diff(code[rows], append=-1) == 0)
    return clock, take(calls, rows[~again])


@kernel
def _recursive(code: np.ndarray, begin: np.ndarray, end: np.ndarray) -> np.ndarray:
    """Which calls are entered while one of the same site is open."""
    open_until, inside = np.full(code.max() + 1, -1), np.zeros(len(code), np.bool_)
    for row in range(len(code)):
        inside[row] = begin[row] < open_until[code[row]]
        open_until[code[row]] = max(open_until[code[row]], end[row])
    return inside


def _positions(loop: Loop, sequence: Sequence) -> Candidate | None:
    """Those of a loop's iterations that hold some of the sequence."""
    first, after = (sequence.entry.searchsorted(edges).astype(np.int32) for edges in (loop.begin, loop.end))
    found = Candidate(sequence, loop.evidence, first, after, after, np.zeros(len(first)), 0 * first, len(sequence))
    return found.only(first < after)
