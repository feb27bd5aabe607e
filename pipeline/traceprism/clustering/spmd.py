"""How alike the ranks' sequences of clusters are (the SPMD score of Gonzalez et al.).

The sequences are aligned into columns. A cluster's score is the mean, over the columns it occurs in, of the share of
sequences that show it there. Each distinct sequence is aligned once, against the profile of those before it, so the
cost is linear in ranks: sequences x length x columns.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from traceprism.support.jit import kernel

_ROOM = 512  # columns to begin with
_GAP = 0.3  # cost of a gap, where a match earns about 1 and a mismatch nothing


class Stretch(NamedTuple):
    """The threads' labels, from 0 for noise, over one stretch of time."""

    sequences: Sequence[np.ndarray]
    cut_start: bool = False  # the run goes on beyond this end, so a sequence that stops short of it misses nothing
    cut_end: bool = False


class Alignment(NamedTuple):
    counts: np.ndarray  # (column, label): sequences that show the label there
    present: np.ndarray  # per column, the sequences that could have

    def scores(self) -> np.ndarray:
        """Per label; NaN if it never occurs."""
        occurs = np.count_nonzero(self.counts, axis=0)
        return (self.counts / self.present[:, None]).sum(axis=0) / np.where(occurs, occurs, np.nan)


def align(stretches: Sequence[Stretch], affinity: np.ndarray) -> Alignment:
    """`affinity[a, b]` is what a column of b earns for taking an a."""
    parts = [_align(stretch, affinity) for stretch in stretches if any(map(len, stretch.sequences))]
    return Alignment(
        *map(np.concatenate, zip((np.empty((0, len(affinity)), np.int32), np.empty(0)), *parts, strict=True))
    )


def _align(stretch: Stretch, affinity: np.ndarray) -> Alignment:
    seen = np.unique(np.concatenate(stretch.sequences))
    alphabet, affinity = len(affinity), affinity[np.ix_(seen, seen)]
    copies = Counter(np.searchsorted(seen, sequence).tobytes() for sequence in stretch.sequences if len(sequence))
    usual = np.median([len(key) for key in copies.elements()])
    # A column keeps its number as others are inserted; `order` lists the numbers from left to right.
    order, placed = np.empty(0, np.int64), []
    earnings, filled = np.zeros((len(affinity), _ROOM)), np.zeros(_ROOM)
    aligned, related = 0, affinity > 0
    for key in sorted(copies, key=lambda key: (-copies[key], abs(len(key) - usual), key)):
        sequence = np.frombuffer(key, np.int64).copy()
        places, old = np.empty(len(sequence), np.int64), np.empty(len(order), np.int64)
        moves = np.empty((len(sequence) + 1, len(order) + 1), np.int8)
        width = _trace(sequence, earnings, order, _GAP * filled[order], _GAP * aligned, moves, places, old)
        if width > len(filled):
            earnings, filled = np.pad(earnings, ((0, 0), (0, width))), np.pad(filled, (0, width))
        wider = np.full(width, -1)
        wider[width - old] = order
        wider[wider < 0] = np.arange(len(order), width)
        order, columns = wider, wider[width - places]
        place, label = np.nonzero(related[sequence])
        earnings[label, columns[place]] += copies[key] * affinity[sequence[place], label]
        filled[columns] += copies[key]
        placed.append((columns, seen[sequence], copies[key]))
        aligned += copies[key]

    return _count(stretch, placed, np.argsort(order), alphabet)


def _count(stretch: Stretch, placed: list[tuple], place: np.ndarray, alphabet: int) -> Alignment:
    """`placed` holds each distinct sequence's columns, labels and copies; `place` is where each column ended up."""
    counts, absent = np.zeros((len(place), alphabet), np.int32), np.zeros(len(place))
    for columns, labels, repeats in placed:
        counts[place[columns], labels] += repeats
        absent[: place[columns[0]]] += repeats * stretch.cut_start
        absent[place[columns[-1]] + 1 :] += repeats * stretch.cut_end
    return Alignment(counts, len(stretch.sequences) - absent)


@kernel
def _trace(
    sequence: np.ndarray,
    earnings: np.ndarray,
    order: np.ndarray,
    skip: np.ndarray,
    insert: float,
    moves: np.ndarray,
    columns: np.ndarray,
    old: np.ndarray,
) -> int:
    """Needleman-Wunsch against a profile. Returns the new number of columns, and fills in those of the symbols and of
    the old columns, counted from 1 at the end."""
    best = np.zeros(len(skip) + 1)
    for column in range(len(skip)):
        best[column + 1] = best[column] - skip[column]
    for place in range(len(sequence)):
        symbol, diagonal = sequence[place], best[0]
        best[0] = left = diagonal - insert
        for column in range(len(skip)):
            matched, skipped = diagonal + earnings[symbol, order[column]], left - skip[column]
            diagonal = best[column + 1]
            left = max(max(matched, diagonal - insert), skipped)
            best[column + 1] = left
            moves[place + 1, column + 1] = 0 if left == matched else 1 if left == skipped else 2
    place, column, width = len(sequence), len(skip), 0
    while place > 0 or column > 0:
        move = 1 if place == 0 else 2 if column == 0 else moves[place, column]
        width += 1
        if move != 1:
            place -= 1
            columns[place] = width
        if move != 2:
            column -= 1
            old[column] = width
    return width


def match_weights(bursts: np.ndarray, times: np.ndarray) -> np.ndarray:
    """What a match of each label earns: least for noise, up to 4 for long bursts, which anchor the alignment."""
    lengths = np.log10(np.maximum(times / np.maximum(bursts, 1), 1))
    usual = lengths[1:] @ bursts[1:] / max(bursts[1:].sum(), 1)
    return np.append(0.5, np.clip(1 + lengths[1:] - usual, 1, 4))


def spmd_score(scores: np.ndarray, times: np.ndarray) -> float | None:
    """The clusters' scores weighted by their time. Noise, label 0, scores nothing, and a cluster that has no score
    is taken to be like the others."""
    seen = 1 + np.flatnonzero(~np.isnan(scores[1:]))
    if not len(seen):
        return 0.0 if len(times) == 1 and times[0] else None
    return float(np.average(scores[seen], weights=times[seen]) * (1 - times[0] / times.sum()))
