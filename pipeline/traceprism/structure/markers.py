"""Proposing markers: sets of positions that may each start one iteration. Nothing here decides what is a loop."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from traceprism.structure.loops import Evidence
from traceprism.structure.sequence import Sequence, doubled
from traceprism.support.jit import kernel

_HALF_PHRASES = (1, 2, 4, 8, 16)  # phrases of twice so many calls are tried
_SITES, _PER_FAMILY = 64, 6  # markers tried: of single sites, and of each other family
_SURVEYED = 2048  # labels of a family, the most evenly spaced first
_EVEN = 2.0  # spacings within this ratio are even
_MENDED = 3  # iterations, over which the rhythm of long bursts is carried
_RUNG = 1.6  # between the lengths above which a burst is tried as a marker
_FEWER = 0.97  # a rung that keeps more of the long bursts than this would propose the same markers again
_NEGLIGIBLE = 0.002  # of the computation: bursts that together hold less are too short to mark anything


@dataclass(frozen=True)
class Marker:
    positions: np.ndarray
    evidence: Evidence
    edges: np.ndarray  # per position, the code by which segments' control flow is compared
    overlap: int = 1  # how many of those codes share each step from one token to the next
    shape_bits: float = 0.0  # per iteration, what a template of burst lengths has saved
    site: bool = False  # it is every call from one site
    turns: np.ndarray | None = None  # per position: the calls from its site before it
    mended: np.ndarray | None = None  # per position: whether it was put there, or kept, only to keep the rhythm


def flow_markers(sequence: Sequence, min_iterations: int) -> Iterator[Marker]:
    """Call sites, and then phrases of calls in a row: where callers are unknown, a phrase still tells the place."""
    everywhere, known = np.arange(len(sequence), dtype=np.int32), _Known()
    halves, survey = sequence.token, _survey(everywhere, sequence.token, sequence.entry)
    for site in known.best_new(survey, min_iterations, _SITES):
        yield Marker(sequence.calls_of(site), Evidence.CALLS, sequence.edges, site=True)
    for half in _HALF_PHRASES:
        phrases, half_counts = doubled(halves, half) if half > 1 else sequence.edges, survey[:, 0].copy()
        if not len(half_counts) + half < phrases.max() < len(sequence) // 2:
            return  # longer phrases tell no more places apart, or hardly recur
        survey = _survey(everywhere, phrases, sequence.entry)
        count, first, last, _ = survey.T
        rarer_half = np.minimum(half_counts[halves[first]], half_counts[halves[(first + half) % len(sequence)]])
        # A phrase is new if it is rarer than either half, and marks a body that is longer than a half.
        new = (count < rarer_half - 1) & (last - first > half * (count - 1))
        for phrase in known.best_new(survey * new[:, None], min_iterations, _PER_FAMILY):
            yield Marker(np.flatnonzero(phrases == phrase).astype(np.int32), Evidence.CALLS, phrases, 2 * half - 1)
        halves = phrases


def burst_markers(sequence: Sequence, min_iterations: int) -> Iterator[Marker]:
    """A site after a long burst, for rising meanings of long. This tells apart calls that are all alike."""
    typical = np.sort(sequence.lead[:: max(1, len(sequence) // 4096) | 1])
    threshold = max(typical[np.searchsorted(typical.cumsum(), _NEGLIGIBLE * typical.sum())] / 2, 1)
    positions, known, calls = np.arange(len(sequence), dtype=np.int32), _Known(), np.bincount(sequence.token)
    surveyed = len(positions)
    while len(positions) >= min_iterations:
        long = sequence.lead[positions] > threshold
        threshold *= _RUNG
        positions = positions[long]
        if not min_iterations <= len(positions) < _FEWER * surveyed:
            continue
        surveyed = len(positions)
        sites = sequence.token[positions]
        survey = _survey(positions, sites, sequence.entry)
        survey[3 * survey[:, 0] > 2 * calls[: len(survey)]] = 0  # most of its calls: the site alone marks those
        for site in known.best_new(survey, min_iterations, _PER_FAMILY // 2):
            turns, mended = in_rhythm(sequence.calls_of(site).searchsorted(positions[sites == site]).astype(np.int32))
            yield Marker(sequence.calls_of(site)[turns], Evidence.BURSTS, sequence.edges, turns=turns, mended=mended)


def commonest(values: np.ndarray) -> int:
    kinds, counts = np.unique(values, return_counts=True)
    return int(kinds[counts.argmax()])


def in_rhythm(marks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Marks that are mostly equally many calls apart, without those that a stall has put in between, and with those
    that a burst just too short has left out. Also returns which of them are such repairs."""
    size = commonest(sizes := np.diff(marks))
    return _mended(marks, size) if np.mean(sizes == size) >= 1 / 3 else (marks, np.zeros(len(marks), bool))


@kernel
def _mended(marks: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    kept, mended = np.empty(_MENDED * len(marks), np.int32), np.zeros(_MENDED * len(marks), np.bool_)
    kept[0], count, at = marks[0], 1, 1
    while at < len(marks):
        last, ahead = kept[count - 1], at
        while ahead < len(marks) and marks[ahead] - last <= _MENDED * size and (marks[ahead] - last) % size:
            ahead += 1
        gap = marks[at] - last
        new_rhythm = 1 < at < len(marks) - 1 and marks[at + 1] - marks[at] == gap == marks[at - 1] - marks[at - 2]
        if new_rhythm or ahead == len(marks) or marks[ahead] - last > _MENDED * size or ahead - at > _MENDED:
            kept[count], count, at = marks[at], count + 1, at + 1
            continue
        for position in range(last + size, marks[ahead] + 1, size):
            kept[count], mended[count], count = position, position < marks[ahead], count + 1
        mended[count - 1] = ahead > at
        at = ahead + 1
    return kept[:count].copy(), mended[:count].copy()


class _Known:
    """The markers proposed so far. One that cuts the same stretch equally often is the same loop at another phase."""

    def __init__(self) -> None:
        self._spans: dict[int, list[tuple[int, int]]] = {}

    def best_new(self, survey: np.ndarray, min_count: int, most: int) -> list[int]:
        """The labels that cut most time evenly. Of those that are one loop, the first: the head of its body."""
        usable = np.flatnonzero(survey[:, 0] >= min_count)
        usable = usable[np.argsort(-survey[usable, 3], kind="stable")[:_SURVEYED]]
        heads, fresh = [], _Known()
        for label in usable[np.argsort(survey[usable, 1])].tolist():
            row = survey[label, :3].tolist()
            if not self._has(*row) and not fresh._has(*row):
                fresh._add(*row)
                heads.append(label)
        best = sorted(heads, key=lambda label: -survey[label, 3])[:most]
        for label in best:
            self._add(*survey[label, :3].tolist())
        return best

    def _add(self, count: int, first: int, last: int) -> None:
        self._spans.setdefault(count, []).append((first, last))

    def _has(self, count: int, first: int, last: int) -> bool:
        spacing = (last - first) / (count - 1)
        spans = self._spans.get(count, [])[-_SITES:]
        return any(abs(first - begin) < spacing and abs(last - end) < spacing for begin, end in spans)


@kernel
def _survey(positions: np.ndarray, labels: np.ndarray, entry: np.ndarray) -> np.ndarray:
    """Per label: its occurrences, first and last position, and the time between evenly spaced occurrences."""
    table = np.zeros((labels.max() + 1, 6), np.int64)
    for row in range(len(positions)):
        label, at = np.uint64(labels[row]), positions[row]
        if table[label, 0]:
            calls, time = at - table[label, 2], entry[at] - entry[table[label, 2]]
            if calls < _EVEN * table[label, 4] and table[label, 4] < _EVEN * calls:
                table[label, 3] += min(time, table[label, 5])
            table[label, 4], table[label, 5] = calls, time
        else:
            table[label, 1] = at
        table[label, 0] += 1
        table[label, 2] = at
    return table[:, :4]
