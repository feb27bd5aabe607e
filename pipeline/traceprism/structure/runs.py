"""From a marker to a candidate loop: the runs in which it saves bits, and where each begins and ends."""

from dataclasses import dataclass, replace

import numpy as np

from traceprism.structure import criterion
from traceprism.structure.candidates import LONG, Candidate
from traceprism.structure.loops import Evidence
from traceprism.structure.markers import Marker
from traceprism.structure.parting import parted
from traceprism.structure.sequence import Sequence
from traceprism.support.jit import kernel

_SAMPLED = 15  # iterations that show what the body is made of
_OUTLASTS = 1.1
_SET_UP = 3  # times the usual calls: what a first iteration may have, and the runs whose first one is looked at


def candidate_of(sequence: Sequence, marker: Marker) -> Candidate | None:
    """The marker's runs that beat chance, alone or together."""
    marks, sizes, bits = marker.positions, np.diff(marker.positions), criterion.link_bits(sequence, marker)
    if np.count_nonzero(bits > 0) < 2:
        return None
    if marker.site and len(sequence.sites) > 1:
        # One site called over and over is one run. Its timing says whether that is a loop, but not where it ends.
        again = np.r_[False, (sizes[1:] == 1) & (sizes[:-1] == 1)]
        run = criterion.gaining_runs(np.where(again, criterion.NEUTRAL, bits))
    else:
        run = criterion.gaining_runs(bits)
    bits[(np.diff(run, prepend=-1) != 0) | (bits == criterion.NEUTRAL)] = 0  # a run's first link leads in from outside
    # A site's runs can lie only where it is called. Other markers were picked from many, and could lie anywhere.
    places = int(marks[-1] - marks[0]) if marker.site else len(sequence)
    if not len(kept := np.flatnonzero(_significant(run, bits, sizes, places))):
        return None
    body = _Body.of(sequence, marks, kept[bits[kept] > 0])
    # The first pass through a body often sets things up, and so is unlike the second.
    for head in kept[np.diff(run[kept], prepend=-1) != 0][: _SET_UP * (marker.evidence == Evidence.CALLS)].tolist():
        if head and run[head - 1] < 0 and body.is_in(*marks[head - 1 : head + 1]):
            run[head - 1], kept = run[head], np.insert(kept, kept.searchsorted(head), head - 1)

    if marker.evidence == Evidence.BURSTS and body.fixed:  # a long burst of the set-up can last as long as an iteration
        kept = kept[(np.diff(run[kept], prepend=-1) == 0) | (2 * sizes[kept] > body.size)]

    # n marks bound n - 1 segments. A run's last iteration is what follows its last mark.
    ends = np.flatnonzero(np.diff(kept, append=-1) != 1) + 1
    index, runs = np.insert(kept, ends, kept[ends - 1] + 1), np.insert(run[kept], ends, run[kept[ends - 1]])
    first, after = marks[index], np.append(marks, np.int32(len(sequence)))[index + 1]
    saved = np.append(bits, np.float32(0))[index]
    found = Candidate(sequence, marker.evidence, first, body.stops(first, after), after, saved, runs, places)
    return _with_whole_ends(parted(replace(found, origin=int(marks[0]))), body)


def _significant(run: np.ndarray, bits: np.ndarray, sizes: np.ndarray, places: int) -> np.ndarray:
    """Per segment, whether its run is kept. Index 0 of the sums is for the segments in no run."""
    saved, covered, segments = (np.bincount(run + 1, weights) for weights in (bits, sizes, None))
    kept = (saved >= criterion.needed_bits(places, covered)) & (segments > 2)
    # The short runs of an inner loop are found together, if they make up most of the marker's segments.
    if saved[1:].sum() >= criterion.SEARCH_BITS * len(saved) and segments[0] < segments[1:].sum():
        kept |= saved >= criterion.SEARCH_BITS
        if kept[1:].any():  # a run with the others' trip count needs no evidence of its own
            kept |= (segments == np.median(segments[1:][kept[1:]])) & (segments > 2)
    kept[0] = False
    return kept[run + 1]


@dataclass(frozen=True)
class _Body:
    """What a usual iteration is made of."""

    token: np.ndarray  # of the whole sequence
    usual: np.ndarray  # per token code: whether most iterations have it
    size: int  # the median number of calls
    fixed: bool  # whether most iterations have just so many

    @classmethod
    def of(cls, sequence: Sequence, marks: np.ndarray, segments: np.ndarray) -> _Body:
        sizes = marks[segments + 1] - marks[segments]
        size = int(np.partition(sizes, (len(sizes) - 1) // 2)[(len(sizes) - 1) // 2])
        sample = segments[np.linspace(0, len(segments) - 1, min(len(segments), _SAMPLED)).astype(int)]
        present = np.zeros(len(sequence.sites), int)
        for at in sample.tolist():
            present[sequence.token[marks[at] : marks[at + 1]]] += 1
        return cls(sequence.token, 2 * present > len(sample), size, bool(np.mean(sizes == size) > criterion.MOST))

    @property
    def reach(self) -> int:
        """The calls that an iteration may have, in units of its neighbour's."""
        return 1 if self.fixed else 2

    def is_in(self, first: int, after: int) -> bool:
        """Whether a segment has all of a body of several sites, and fewer other sites than those."""
        present = np.bincount(self.token[first:after], minlength=len(self.usual)) > 0
        whole = present[self.usual].all() and self.usual.sum() > max(2, present[~self.usual].sum())
        return bool(whole and after - first <= _SET_UP * self.size)

    def stops(self, first: np.ndarray, after: np.ndarray) -> np.ndarray:
        return _follow(self.token, self.usual, first, np.minimum(after, first + self.size) if self.fixed else after, 1)

    def heads(self, first: np.ndarray, earliest: np.ndarray) -> np.ndarray:
        """Where the usual calls that lead up to each `first` begin."""
        return _follow(self.token, self.usual, first, (earliest - 1).astype(np.int32), -1) + 1


@kernel
def _follow(token: np.ndarray, usual: np.ndarray, first: np.ndarray, limit: np.ndarray, step: int) -> np.ndarray:
    """From each `first`, forwards or backwards, the nearest position whose token is not usual, or `limit`."""
    stops = np.empty_like(first)
    for row in range(len(first)):
        at = first[row] + step
        while step * at < step * limit[row] and usual[token[at]]:
            at += step
        stops[row] = at
    return stops


def _with_whole_ends(found: Candidate, body: _Body) -> Candidate | None:
    """Each run ends with its body. If little of that follows the last mark, the marker is late in the body, and the
    missing iteration is the one that leads up to the first mark."""
    first, starts, last = found.first, found.run_starts, found.run_ends - 1
    before, after, stop = (last - 1).clip(min=0), found.after.copy(), found.stop.copy()
    largest = body.reach * np.maximum(stop[before] - first[before], body.size)
    after[last] = stop[last] = np.minimum(stop[last], first[last] + largest)
    sizes, found = after - first, replace(found, after=after, stop=stop)
    part = sizes[last] / np.minimum(body.size, sizes[before])
    whole = (part > 1 / 2) | ((part > 1 / 4) & (LONG * found.duration[last] >= found.duration[before]))
    # Without calls to go by, a small part of an iteration that outlasts a whole one is what follows the loop.
    foreign = (part <= 1 / 2) & (found.duration[last] > _OUTLASTS * found.duration[before]) & (not found.by_flow)
    whole &= ~foreign
    ends = np.where(found.odd[before] | foreign, stop[before], after[last])
    after[before[~whole]] = stop[before[~whole]] = ends[~whole]
    usual_bits = max(np.median(found.bits), 0)
    found.bits[last] = usual_bits * part.clip(max=1)
    kept = found.per_iteration(last > starts)
    kept[last[~whole]] = False

    earliest = np.maximum(np.r_[0, after[last[:-1]]], first[starts] - body.reach * sizes[starts] + sizes[last])
    heads = body.heads(first[starts], earliest)
    pieces = (first[starts] - heads + sizes[last]) / np.minimum(body.size, sizes[starts])
    late = found.by_flow & ~whole & kept[starts] & (heads < first[starts]) & (pieces > criterion.MOST)
    rows = np.sort(np.r_[np.flatnonzero(kept), starts[late]], kind="stable")
    found, added = found.take(rows), rows.searchsorted(starts[late])
    found.stop[added] = found.after[added] = found.first[added]
    found.first[added], found.bits[added + 1] = heads[late], usual_bits
    return found if len(found) else None
