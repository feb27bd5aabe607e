"""Testing a marker: the runs in which it cuts a sequence into iterations, and how unlikely they are by chance."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from traceprism.structure import kernels
from traceprism.structure.loops import Evidence, Loop
from traceprism.structure.markers import Marker
from traceprism.structure.sequence import Sequence

RANDOM_SPREAD = 0.35  # the least mean |log ratio| of neighbouring lengths that counts as random
LONE_BURST_SPREAD = 0.16  # an iteration of one burst has only its length to show, which must vary less than this
_BASE_BITS = 10
_RICH_BITS = 24  # per link: so much matches that the calls alone show a loop


@dataclass(frozen=True)
class Repeats:
    loop: Loop  # the iterations of all runs
    run: np.ndarray  # each one's run, from 0
    significant: np.ndarray  # per run: whether it is a loop by itself


@dataclass(frozen=True)
class _Links:
    """The links inside runs: each compares the segment `at` with the one before."""

    at: np.ndarray
    run: np.ndarray
    likeness: np.ndarray
    alternates: np.ndarray  # the segment equals the one two before
    spread: np.ndarray  # |log ratio| of the durations
    tokens: np.ndarray

    @property
    def regular(self) -> np.ndarray:
        return self.spread <= np.log(kernels.REGULAR)

    @cached_property
    def strength(self) -> np.ndarray:
        content = np.array([0.0, 0.7, 1.0])[self.likeness]
        return np.where(self.regular, np.maximum(content, 0.4), content / 4)

    @cached_property
    def firsts(self) -> np.ndarray:
        return np.flatnonzero(np.diff(self.run, prepend=-1))

    @cached_property
    def count(self) -> np.ndarray:
        return np.diff(self.firsts, append=len(self.run))

    def mean(self, values: np.ndarray, where: np.ndarray | None = None) -> np.ndarray:
        """Per run."""
        if where is None:
            return np.add.reduceat(values, self.firsts, dtype=float) / self.count
        return self.mean(values * where) / self.mean(where).clip(min=1e-300)


@dataclass(frozen=True)
class _Verdicts:
    """Per run."""

    kept: np.ndarray
    significant: np.ndarray
    surplus: np.ndarray  # bits beyond what its place could have by chance
    bits: np.ndarray  # per iteration
    regular: np.ndarray
    plain: np.ndarray  # its timing or its calls show a loop, with no need of a loop inside


def find_repeats(sequence: Sequence, marker: Marker) -> Repeats | None:
    """None unless the marker's runs, taken together, are a loop."""
    positions, by_timing = marker.positions, marker.evidence != Evidence.CALLS
    tokens, time = np.diff(positions), np.diff(sequence.entry[positions])
    hashes, sets = np.empty(len(tokens), np.uint64), np.empty((len(tokens), 4), np.uint64)
    kernels.describe_segments(positions, sequence.prefix_hash, sequence.edges, hashes, sets)
    likeness, run_of = np.empty(len(tokens), np.int8), np.empty(len(tokens), np.int64)
    kernels.find_runs((hashes, sets, tokens, time), by_timing, likeness, run_of)
    at = np.flatnonzero((run_of[1:] >= 0) & (run_of[1:] == run_of[:-1])) + 1
    if len(at) < 2:
        return None
    spread = np.abs(np.log((time[at] + 1) / (time[at - 1] + 1)))
    links = _Links(at, run_of[at], likeness[at], (at > 1) & (hashes[at] == hashes[at - 2]), spread, tokens[at])
    runs = _judge(sequence, marker, links)
    if not (runs.significant.any() or runs.surplus[runs.kept].sum() >= 2 * _BASE_BITS):
        return None

    segments = np.flatnonzero((run_of >= 0) & runs.kept[run_of])
    begin, end, source = _iterations(sequence, marker, segments, run_of, likeness)
    if by_timing and len(source):  # a lone long burst between runs of the loop is its parent's work
        whole = 3 * tokens[source] > np.median(tokens[source])
        begin, end, source = begin[whole], end[whole], source[whole]
    strength = np.bincount(at, links.strength, len(tokens) + 1)
    weight = np.bincount(run_of[segments], time[segments], len(runs.kept))
    loop = Loop(
        begin,
        end,
        ((strength[source] + strength[source + 1]) / 2).astype(np.float32),  # many candidates are held at once
        runs.bits.astype(np.float32)[run_of[source]],
        tokens[source].astype(np.int32),
        marker.evidence,
        regular=bool(weight[runs.regular].sum() >= weight.sum() / 2),
        own_call=not marker.search_bits,
        needs_child=bool(weight[runs.plain].sum() < weight.sum() / 2),
    )
    return Repeats(loop, run_of[source], runs.significant) if len(loop) else None


def _judge(sequence: Sequence, marker: Marker, links: _Links) -> _Verdicts:
    by_timing, mean, count = marker.evidence != Evidence.CALLS, links.mean, links.count
    alike, same = links.likeness != kernels.DIFFERENT, mean(links.likeness == kernels.SAME)
    repeating = alike | links.alternates
    if by_timing:
        content, bits = np.zeros(len(same)), _timing_bits(sequence, marker, links)
    else:
        matched = np.zeros(len(marker.positions) - 1)
        kernels.matched_bits(marker.positions, sequence.token, sequence.surprise, marker.given, matched)
        content = mean(np.where(repeating, matched[links.at] - 5 * (links.likeness == kernels.ALIKE), -1))
        # Lengths are compared only between segments of one kind: the odd ones belong to an enclosing loop.
        bits = content + mean(alike) * _regularity_bits(mean(links.spread.clip(max=1), alike), RANDOM_SPREAD)

    several_calls = mean(links.tokens) >= 1.5
    regular = (mean(links.regular, repeating) >= 0.6) & (mean(repeating) >= 0.6)
    regular &= several_calls | (mean(links.spread.clip(max=0.5), alike) <= LONE_BURST_SPREAD)
    repeats_calls = (mean(alike) >= 0.7) & several_calls & (not by_timing)
    kept = (regular | repeats_calls) & (count >= 2) & (bits > 0)

    # The shorter a run, the more places it had to turn up in by chance; the more flawed, the more ways.
    covered = (mean(links.tokens) * (count + 1)).clip(1, len(sequence))
    surplus = bits * count - marker.search_bits - 2 * np.log2(len(sequence) / covered)
    needed = _BASE_BITS + 20 * (0.9 - mean(links.strength)).clip(min=0)
    # Segments that merely resemble each other are common in random calls of few kinds.
    exact = by_timing | (same >= 0.3) | (content >= _RICH_BITS / 2) | (mean(links.spread) < 0.15)
    plain = regular | (same >= 0.7) | (content >= _RICH_BITS)
    return _Verdicts(kept, kept & exact & (surplus >= needed), surplus, bits * count / (count + 1), regular, plain)


def _regularity_bits(spread: np.ndarray, random_spread: np.ndarray | float) -> np.ndarray:
    """Per link, the log-likelihood ratio of Laplace noise with the spread seen against that with the random one."""
    ratio = np.minimum((spread + 0.005) / random_spread, 1)
    return (ratio - 1 - np.log(ratio)) / np.log(2)


def _timing_bits(sequence: Sequence, marker: Marker, links: _Links) -> np.ndarray:
    """Per link of each run. Long bursts at random are a geometric number of bursts apart; a loop's, a fixed number."""
    token, places = sequence.token[marker.positions], marker.positions
    if (token == token[0]).all():
        places = np.flatnonzero(sequence.token == token[0]).searchsorted(places)
    chances = np.diff(places)
    k = chances[links.at].astype(float)
    match = np.log2(k) + (k - 1) * np.log2(k / (k - 1).clip(min=1))
    in_step = np.where(k == chances[links.at - 1], match, np.where(links.alternates, match - 3, -2))
    spread, apart = links.mean(links.spread.clip(max=1)), links.mean(k)
    counted = links.mean(in_step) + _regularity_bits(spread, RANDOM_SPREAD / np.sqrt(apart))
    timed = _regularity_bits(spread, RANDOM_SPREAD) * (apart >= 3)
    return np.where(apart >= 1.5, np.maximum(counted, timed), 0)


def _iterations(
    sequence: Sequence, marker: Marker, segments: np.ndarray, run_of: np.ndarray, links: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Begins and ends of the iterations, and the segment that describes each.

    n markers bound n - 1 segments, so a run's last iteration is found by following the body from its last marker. The
    same finds where an odd segment's iteration ends and the enclosing loop's own work begins.
    """
    positions, run = marker.positions, run_of[segments]
    starts_run, ends_run = np.r_[True, run[1:] != run[:-1]], np.r_[run[1:] != run[:-1], True]
    first, after = positions[segments], positions[segments + 1]
    odd = np.flatnonzero(
        (links[segments] == kernels.DIFFERENT) & ~starts_run & (after - first > np.roll(after - first, 1))
    )
    followed = np.r_[odd - 1, np.flatnonzero(ends_run)]
    bodies, reached = np.column_stack([first[followed], after[followed]]), np.empty((len(followed), 2), np.int64)
    stamp = np.zeros(int(sequence.token.max()) + 1, np.int64)
    kernels.follow_body(sequence.token, bodies, after[followed], stamp, reached)
    size = bodies[:, 1] - bodies[:, 0]

    whole = (reached[: len(odd), 0] - first[odd] == size[: len(odd)]) & (reached[: len(odd), 1] == size[: len(odd)])
    after = after.copy()
    after[odd[whole]] = reached[: len(odd), 0][whole]

    last, (stop, matched) = followed[len(odd) :], reached[len(odd) :].T
    stop = np.minimum(stop, np.r_[first[last[:-1] + 1], len(sequence)])
    ready = sequence.ready
    as_long = 2 * (ready[stop] - ready[after[last]]) >= ready[after[last]] - ready[first[last]]
    more = (stop > after[last]) & ((2 * matched > size[len(odd) :]) | (as_long & (4 * matched > size[len(odd) :])))
    at = last[more] + 1
    first, after = np.insert(first, at, after[last[more]]), np.insert(after, at, stop[more])
    source, starts_run = np.insert(segments, at, segments[last[more]]), np.insert(starts_run, at, False)

    begin, end, opening = ready[first], ready[after], np.flatnonzero(starts_run)
    begin[opening] = sequence.loop_begin(first[opening], first[opening + 1])
    return begin[end > begin], end[end > begin], source[end > begin]
