"""Where one marker's run is two loops in a row, and not one loop with an odd iteration in it."""

from dataclasses import replace

import numpy as np

from traceprism.structure.candidates import LEVEL_RATIO, LONG, Candidate
from traceprism.structure.criterion import MOST
from traceprism.support.jit import kernel

_HABIT = 3  # more breaks than this are the loop's own habit, such as refining its mesh
_STREAK = 8  # iterations in a row: a site that so many call is a part of the body
_CODA = 0.05  # of a run's time: iterations that follow with a part of the body missing, and hold less, are not its own


def parted(found: Candidate) -> Candidate:
    """The candidate with a new run after each iteration that ends a loop."""
    ends = np.zeros(len(found), bool)
    ends[found.run_ends - 1] = True
    if (found.odd & (found.bits < 0) & ~ends).any():
        ends[_long_breaks(found, np.flatnonzero((found.odd & (found.bits < 0)) | ends))] = True
    if len(found) > 2 * _STREAK and found.sizes[2] > 1:
        ends[_handovers(found)] = True
    return replace(found, run=np.r_[0, ends[:-1]].cumsum(dtype=np.int32))


def _long_breaks(found: Candidate, breaks: np.ndarray) -> np.ndarray:
    """Of some odd iterations, those that are more than a pause. A *block* is the iterations from one to the next."""
    sizes, starts = found.after - found.first, np.r_[0, breaks[:-1] + 1]
    counts, centres = breaks + 1 - starts, (starts + breaks - 1).clip(min=0) // 2
    shorter_block = np.minimum(counts, np.roll(counts, -1))
    lost = found.duration[breaks] / found.pace[breaks] - 1  # in iterations
    run = found.run_starts.searchsorted(breaks, side="right") - 1
    nearer_end = np.minimum(breaks + 1 - found.run_starts[run], found.run_ends[run] - breaks - 1)

    # It outlasts the rest of the loop on one side.
    outlasts = lost > LONG * np.maximum(nearer_end, LONG)
    # It is a phase of the program, beside the blocks around it, both in time and in calls.
    phase = np.minimum(lost, sizes[breaks] / sizes[centres]) > np.maximum(shorter_block / 2, LONG)
    # The loop is set up anew: it goes on at another pace and with other calls.
    size, pace = sizes[centres], found.pace[centres]
    steady = np.add.reduceat(sizes == np.repeat(size, counts), starts, dtype=int) >= MOST * (counts - 1)
    anew = steady & np.roll(steady, -1) & (size != np.roll(size, -1)) & (shorter_block > _HABIT)
    anew &= (np.abs(np.log(pace / np.roll(pace, -1))) > np.log(LEVEL_RATIO)) & (np.bincount(run)[run] <= _HABIT)
    return breaks[outlasts | phase | anew]


def _handovers(found: Candidate) -> np.ndarray:
    """The iterations after which a site of the body is never called again, if another site takes its place or next to
    no time is left. The marker is then in a function that two loops in a row both call."""
    edges = _streak_edges(found.sequence.token, found.first, found.after, len(found.sequence.sites))
    ends, begins = map(np.flatnonzero, edges)
    if not len(ends := ends[ends < len(found) - _STREAK]):
        return ends
    run = found.run_starts.searchsorted(ends, "right") - 1
    elapsed = np.r_[0, np.minimum(found.duration, LONG * found.pace).cumsum()]
    replaced = begins.searchsorted(ends + _STREAK, "right") > begins.searchsorted(ends)
    before = elapsed[ends + 1] - elapsed[found.run_starts[run]]
    rest = elapsed[found.run_ends[run] - 1] - elapsed[ends + 1]
    return ends[(replaced | (rest < _CODA * before)) & (found.run_ends[run] - ends > _STREAK)]


@kernel
def _streak_edges(token: np.ndarray, first: np.ndarray, after: np.ndarray, kinds: int) -> tuple[np.ndarray, np.ndarray]:
    """Per iteration: whether some site's last streak ends there, and whether some site's first streak begins."""
    last, streak, begun = np.full(kinds, -2, np.int32), np.zeros(kinds, np.int32), np.zeros(kinds, np.bool_)
    ends, begins = np.zeros(len(first), np.bool_), np.zeros(len(first), np.bool_)
    for row in range(len(first)):
        for at in range(np.uint64(first[row]), np.uint64(after[row])):
            site = np.uint64(token[at])
            if last[site] != row:
                last[site], streak[site] = row, streak[site] + 1 if last[site] == row - 1 else 1
                if streak[site] == _STREAK and not begun[site]:
                    begun[site], begins[row + 1 - _STREAK] = True, True
    for code in range(kinds):
        if streak[code] >= _STREAK:
            ends[last[code]] = True
    return ends, begins
