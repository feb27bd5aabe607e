"""The one criterion by which loops are found and compared: the bits that they save in describing the sequence.

A *marker* is a set of positions, and a *segment* runs from one to the next. If the marker starts a loop's iterations,
each segment is cheap to describe from the one before it. A *link* is that comparison. Its bits are the log of how much
likelier the segment is as a repeat than by chance, judged by its control flow, its number of calls and its duration.
"""

import numpy as np

from traceprism.structure.loops import Evidence
from traceprism.structure.markers import Marker
from traceprism.structure.sequence import Sequence
from traceprism.support.jit import kernel

# An edge of the flow graph that falls at random, once a segment on average, is there exactly once with chance 1/e.
SHARED_EDGE_BITS = 1.44
CHANGED_EDGE_BITS = 1.0  # to say that an edge comes or goes
ESCAPE_BITS = 4.0  # to say that a segment is no repeat, and is spelled out: the most that a link can lose
# Mean |log ratio| of neighbouring durations. Chance is that of lengths even between 0.5 and 1.5, the calmest noise.
CHANCE_SPREAD, LOOP_SPREAD, QUIET_LOOP_SPREAD = 0.35, 0.1, 0.02
TRIP_SPREAD = 0.2  # the same for the number of calls, where an inner loop runs until it converges
TELLING_BITS = 6.0  # of control flow in one link: the calls then show the repeat, and its timing is not asked
SEARCH_BITS = 7.0  # a run must save these beyond the cost of saying where it is: odds of 100 to 1
GIVE_UP_BITS = 24.0  # a run ends once it has lost this much since its best point
MOST = 0.75  # wherever a rule asks for most iterations, or most of the time
NEUTRAL = np.float32(1e-6)  # the bits of a link that carries a run on, and is no evidence for it
_RECENT = 6  # segments, of which a repeat of more calls than that is neutral
_MANY_SITES = 8  # among more, a site that follows itself again and again is no chance


def link_bits(sequence: Sequence, marker: Marker) -> np.ndarray:
    """Per segment, the bits that it saves as a repeat of the one before.

    Control flow outranks timing. Uneven times count little or nothing against calls that repeat, but calls that differ
    count in full against a marker that timing proposed.
    """
    marks, timing = marker.positions, duration_bits(np.diff(sequence.entry.take(marker.positions)))
    if marker.evidence == Evidence.CALLS:
        sizes = np.diff(marks)
        flow, size = flow_bits(marks, marker.edges, marker.overlap), size_bits(sizes)
        if sequence.leads_one_way(marks[0]):  # in a body of two calls, the marker's own edge then counts too
            flow[(sizes == 2) & (flow > 0)] += SHARED_EDGE_BITS
        if marker.site and len(sequence.sites) > _MANY_SITES and marks[-1] - marks[0] == len(sizes):
            flow += np.float32(SHARED_EDGE_BITS / 2)
        timing = np.where(flow > 0, timing.clip(min=-1) * (flow < TELLING_BITS), timing)
        # Equal edges and equal sizes are much the same evidence.
        bits = _escaped(np.where((flow > 0) & (size > 0), np.maximum(flow, size), flow + size) + timing)
        return np.where((bits <= 0) & (sizes > _RECENT) & _seen_lately(sequence.fingerprints(marks)), NEUTRAL, bits)
    if marker.turns is None or marker.mended is None:
        bits = timing + np.float32(marker.shape_bits)
    else:
        # A long burst can come only before a call of its site. With one chance to each, it says nothing.
        chances, mended = np.diff(marker.turns), marker.mended[:-1] | marker.mended[1:]
        bits = np.where((chances > 1) & ~mended, np.maximum(size_bits(chances), timing), np.float32(-1))
    if bits.clip(min=0).sum() > SEARCH_BITS:
        bits += flow_bits(marks, marker.edges, marker.overlap).clip(max=0)
    return _escaped(bits)


@kernel
def flow_bits(marks: np.ndarray, edges: np.ndarray, overlap: int) -> np.ndarray:
    """Per segment, the bits of its control flow against that of the segment before.

    Only edges taken exactly once in both count for the link: those are the loop's own, whatever the trip counts of the
    loops inside it. `edges` may be codes of longer phrases, of which `overlap` share each step between two tokens.
    """
    kinds = edges[marks[0] : marks[-1]].max() + 1
    seen_in, count, count_before = np.full(kinds, -2, np.int32), np.zeros(kinds, np.int32), np.zeros(kinds, np.int32)
    bits, distinct_before = np.zeros(len(marks) - 1, np.float32), 0
    for segment in range(len(bits)):
        distinct = shared = once = 0
        for at in range(np.uint64(marks[segment]), np.uint64(marks[segment + 1])):
            edge = np.uint64(edges[at])
            if seen_in[edge] != segment:
                before = count[edge] if seen_in[edge] == segment - 1 else 0
                seen_in[edge], count[edge], count_before[edge] = segment, 1, before
                distinct, shared, once = distinct + 1, shared + (before > 0), once + (before == 1)
            elif count[edge] == 1:
                count[edge], once = 2, once - (count_before[edge] == 1)
        changed = distinct + distinct_before - 2 * shared
        # The marker's own edge is there by construction, and proves nothing.
        bits[segment] = (SHARED_EDGE_BITS * max(once - overlap, 0) - CHANGED_EDGE_BITS * changed) / overlap
        distinct_before = distinct
    return bits


def _odds(spread: np.ndarray, expected: float, by_chance: float) -> np.ndarray:
    """The likelihood ratio of a |log ratio| under two Laplace distributions."""
    return by_chance / expected * np.exp(np.maximum(spread * (1 / by_chance - 1 / expected), -20))


def _spreads(values: np.ndarray) -> np.ndarray:
    """The |log ratio| of each value to the one before."""
    return np.abs(np.diff(np.log(values, dtype=np.float32)))


def size_bits(sizes: np.ndarray) -> np.ndarray:
    """Per segment, the bits of its size: the same as before, near it or unrelated, against marks at random."""
    same = 2 * np.minimum(sizes[1:], sizes[:-1]).astype(np.float32) - 1  # two geometric gaps agree once in so many
    near = np.minimum(_odds(_spreads(sizes), TRIP_SPREAD, 2.0), same)
    return np.append(np.float32(0), np.log2((same * (sizes[1:] == sizes[:-1]) + near + 1) / 3))


def duration_bits(durations: np.ndarray) -> np.ndarray:
    """Per segment, the bits of its duration: very near the one before, near it, or unrelated."""
    spread = _spreads(durations + 1)
    quiet, usual = _odds(spread, QUIET_LOOP_SPREAD, CHANCE_SPREAD), _odds(spread, LOOP_SPREAD, CHANCE_SPREAD)
    return np.append(np.float32(0), np.log2((quiet + 4 * usual + 1) / 6))


def _seen_lately(fingerprints: np.ndarray) -> np.ndarray:
    """Which segments are the same as a recent one. A loop may have a few kinds of iteration."""
    seen = np.zeros(len(fingerprints), bool)
    for back in range(2, _RECENT + 1):
        seen[back:] |= fingerprints[back:] == fingerprints[:-back]
    return seen


def _escaped(bits: np.ndarray) -> np.ndarray:
    """The bits of links, with their losses bounded. One odd segment spoils two links, and is paid for once."""
    bits = bits.clip(min=-ESCAPE_BITS)
    lost = bits < 0
    lone = np.flatnonzero(~lost[:-3] & lost[1:-2] & lost[2:-1] & ~lost[3:])
    bits[lone + 2] = 0
    return bits


@kernel
def gaining_runs(bits: np.ndarray) -> np.ndarray:
    """Per segment, the number of the run of links that gains most around it, or -1. A link joins two segments."""
    run, runs, at = np.full(len(bits), -1, np.int32), 0, 1
    while at < len(bits):
        if bits[at] <= 0:
            at += 1
            continue
        total, best, last, ahead = 0.0, 0.0, at, at
        while ahead < len(bits) and total >= max(best - GIVE_UP_BITS, 0):
            total += bits[ahead]
            if total > best:
                best, last = total, ahead
            ahead += 1
        run[at - 1 : last + 1] = runs
        runs, at = runs + 1, last + 2
    return run


def needed_bits(tokens: int, covered: np.ndarray | int) -> np.ndarray:
    """What runs over `covered` of a sequence's `tokens` must save: the cost of saying where they begin and end."""
    return SEARCH_BITS + 2 * np.log2(tokens / np.clip(covered, 1, tokens))
