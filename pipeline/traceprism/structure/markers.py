"""Proposing markers: sets of positions that may each start one iteration."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from traceprism.structure import kernels
from traceprism.structure.loops import Evidence
from traceprism.structure.sequence import Sequence
from traceprism.support.arrays import factorize

_CONTEXTS = (2, 4, 8, 16, 64)
_SEARCH_BITS = 5
_PER_FAMILY, _PLAIN_MARKERS = 8, 64
_COSTLY = 4096  # occurrences: such a marker is tested only if no earlier one outdoes it


@dataclass(frozen=True)
class Marker:
    positions: np.ndarray
    evidence: Evidence
    given: tuple[int, int]  # tokens before and after each position that the marker is defined by
    search_bits: int  # extra evidence due because it was picked from so many


def propose_markers(sequence: Sequence, min_iterations: int) -> Iterator[Marker]:
    """The most evenly spaced markers of each family. Of markers that cut a loop equally often, only the first."""
    known: dict[int, list[tuple[int, int]]] = {}
    tried: list[tuple[Evidence, int, int, int, int]] = []  # evidence, count, first, last and score
    for family, (positions, labels, evidence, given) in enumerate(_families(sequence)):
        if len(positions) < min_iterations:
            continue
        count, first, last, score = kernels.survey(positions, labels, sequence.entry, int(labels.max()) + 1).T
        shorter = max((size for size in _CONTEXTS if size <= given[1]), default=0)
        # A body that a shorter context spans has been cut by that one already.
        usable = np.flatnonzero((count >= min_iterations) & (score > 0) & (last - first > shorter * (count - 1)))
        kept = []
        for label in usable[np.lexsort((first[usable], -count[usable]))][:4096].tolist():
            span, spacing = (first[label], last[label]), (last[label] - first[label]) / (count[label] - 1)
            rivals = known.setdefault(int(count[label]), [])
            if not any(abs(span[0] - a) < spacing and abs(span[1] - b) < spacing for a, b in rivals[:64]):
                rivals.append(span)
                kept.append(label)
        kept.sort(key=lambda label: -score[label])
        for label in kept[: _PER_FAMILY if family else _PLAIN_MARKERS]:
            own = evidence, count[label], first[label], last[label], score[label]
            if not (family and count[label] >= _COSTLY and any(_outdoes(other, own) for other in tried)):
                tried.append(own)
                yield Marker(positions[labels == label], evidence, given, _SEARCH_BITS * (family > 0))
        for label in kept[_PER_FAMILY if family else _PLAIN_MARKERS :]:
            known[int(count[label])].remove((first[label], last[label]))


def _outdoes(one: tuple, other: tuple) -> bool:
    """Whether a marker cuts the same stretch about as often as the other, and at least as evenly."""
    (evidence, count, first, last, score), (other_evidence, other_count, begin, end, other_score) = one, other
    alike = evidence == other_evidence and count < 1.3 * other_count and other_count < 1.3 * count
    return bool(alike and abs(first - begin) + abs(last - end) < 0.1 * (end - begin) and score >= other_score)


def _families(sequence: Sequence) -> Iterator[tuple[np.ndarray, np.ndarray, Evidence, tuple[int, int]]]:
    """Positions, and a label for each: the positions with one label are one marker."""
    token, everywhere = sequence.token, np.arange(len(sequence))
    yield everywhere, token, Evidence.CALLS, (0, 0)

    # A call after a long absence enters an inner loop.
    for positions in _ladder(sequence.gap, 1, 2):
        yield positions, token[positions], Evidence.CALLS, (int(sequence.gap[positions].min(initial=32)), 0)

    # Where calls are made from many places and callers are unknown, a few in a row still tell the place.
    kinds = int(token.max()) + 1
    for size in _CONTEXTS[: np.searchsorted(_CONTEXTS, len(token))]:
        hashes = sequence.prefix_hash[size:] - sequence.prefix_hash[:-size] * np.uint64(kernels.power_of_base(size))
        labels, first = factorize(hashes.view(np.int64))
        if len(first) > len(token) // 2 or len(first) == kinds:
            break
        yield everywhere[: len(labels)], labels, Evidence.CALLS, (0, size - 1)
        kinds = len(first)

    # Where the calls are all alike, a long burst can tell. Such bursts must hold some of the time to mean anything.
    lead = sequence.lead
    typical = np.sort(lead[:: max(1, len(lead) // 4096)])
    shortest = max(
        typical[np.searchsorted(np.cumsum(typical), 0.002 * typical.sum())] / 2, typical[len(typical) // 8], 1
    )
    for positions in _ladder(lead, shortest, 1.6):
        yield positions, token[positions], Evidence.BURSTS, (0, 0)
        yield positions, np.zeros(len(positions), np.int32), Evidence.BURSTS, (0, 0)


def _ladder(values: np.ndarray, threshold: float, step: float) -> Iterator[np.ndarray]:
    """The positions above each of some rising thresholds, wherever a step changes them."""
    positions = np.arange(len(values))
    while len(positions) > 2:
        above = values > threshold
        if not above.all():
            positions, values = positions[above], values[above]
            yield positions
        threshold *= step
