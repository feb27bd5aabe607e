"""Testing a marker: the runs in which it cuts a sequence into iterations, and how unlikely they are by chance."""

from dataclasses import dataclass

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


def find_repeats(sequence: Sequence, marker: Marker) -> Repeats | None:
    """None unless the marker's runs, taken together, are a loop."""
    positions, by_timing = marker.positions, marker.evidence != Evidence.CALLS
    tokens, time = np.diff(positions), np.diff(sequence.entry[positions])
    hashes, sets = np.empty(len(tokens), np.uint64), np.empty((len(tokens), 4), np.uint64)
    kernels.describe_segments(positions, sequence.prefix_hash, sequence.edges, hashes, sets)
    links, run_of = np.empty(len(tokens), np.int8), np.empty(len(tokens), np.int64)
    kernels.find_runs((hashes, sets, tokens, time), by_timing, links, run_of)
    linked = np.flatnonzero((run_of[1:] >= 0) & (run_of[1:] == run_of[:-1])) + 1
    if len(linked) < 2:
        return None

    run, count = run_of[linked], np.bincount(run_of[linked])
    spread = np.abs(np.log((time[linked] + 1) / (time[linked - 1] + 1)))
    regular, likeness = spread <= np.log(kernels.REGULAR), links[linked]

    alike, repeats_two_back = likeness != kernels.DIFFERENT, np.r_[False, False, hashes[2:] == hashes[:-2]][linked]

    def mean(values: np.ndarray, where: np.ndarray | None = None) -> np.ndarray:
        """Per run."""
        return (
            np.bincount(run, values) / count
            if where is None
            else np.bincount(run, values * where) / np.bincount(run, where).clip(min=1)
        )

    if by_timing:
        bits, content = _timing_bits(sequence, marker, linked, run, spread), likeness
    else:
        matched = np.zeros(len(tokens))
        kernels.matched_bits(positions, sequence.token, sequence.surprise, marker.given, matched)
        # Lengths are compared only between segments of one kind: the odd ones belong to an enclosing loop.
        content = np.where(alike | repeats_two_back, matched[linked] - 5 * (likeness == kernels.ALIKE), -1)
        bits = content + alike * _regularity_bits(mean(spread.clip(max=1), alike), RANDOM_SPREAD)[run]
    alternating = alike | repeats_two_back
    is_regular = (mean(regular, alternating) >= 0.6) & (mean(alternating) >= 0.6)
    is_regular &= (mean(tokens[linked]) >= 1.5) | (mean(spread.clip(max=0.5), alike) <= LONE_BURST_SPREAD)
    repeats_calls = (mean(alike) >= 0.7) & (mean(tokens[linked]) >= 1.5) & (not by_timing)
    plain = is_regular | (mean(likeness == kernels.SAME) >= 0.7) | (mean(content) >= _RICH_BITS)
    kept = (is_regular | repeats_calls) & (count >= 2) & (mean(bits) > 0)

    def needed(covered: np.ndarray) -> np.ndarray:
        """The shorter a run, the more places it had to turn up in by chance."""
        return _BASE_BITS + marker.search_bits + 2 * np.log2(len(sequence) / covered.clip(1, len(sequence)))

    evidence, covered = mean(bits) * count, np.bincount(run, tokens[linked]) * (count + 1) / count
    # Segments that merely resemble each other are common in random calls of few kinds.
    exact = (mean(likeness == kernels.SAME) >= 0.3) | (mean(content) >= _RICH_BITS / 2) | (mean(spread) < 0.15)
    significant = kept & (evidence >= needed(covered)) & (exact | by_timing)
    if not (
        significant.any() or (kept.any() and (evidence - needed(covered) + _BASE_BITS)[kept].sum() >= 2 * _BASE_BITS)
    ):
        return None

    strength = np.zeros(len(tokens) + 1)
    strength[linked] = np.where(regular, 1.0, 0.25) * np.array([0.0, 0.7, 1.0])[likeness] + 0.4 * (
        regular & (likeness == 0)
    )
    support = (strength[:-1] + strength[1:]) / 2
    segments = np.flatnonzero((run_of >= 0) & kept[run_of])
    begin, end, source = _iterations(sequence, marker, segments, run_of, links)
    if by_timing:  # a lone long burst between runs of the loop is its parent's work
        whole = 3 * tokens[source] > np.median(tokens[source])
        begin, end, source = begin[whole], end[whole], source[whole]
    weight = np.bincount(run_of[segments], time[segments], len(kept))
    loop = Loop(
        begin,
        end,
        support[source],
        (evidence / (count + 1))[run_of[source]],
        tokens[source],
        marker.evidence,
        regular=bool(weight[is_regular].sum() >= weight.sum() / 2),
        own_call=not marker.search_bits,
        needs_child=bool(weight[plain].sum() < weight.sum() / 2),
    )
    return Repeats(loop, run_of[source], significant)


def _regularity_bits(spread: np.ndarray, random_spread: np.ndarray | float) -> np.ndarray:
    """Per link, the log-likelihood ratio of Laplace noise with the spread seen against that with the random one."""
    ratio = np.minimum((spread + 0.005) / random_spread, 1)
    return (ratio - 1 - np.log(ratio)) / np.log(2)


def _timing_bits(
    sequence: Sequence, marker: Marker, linked: np.ndarray, run: np.ndarray, spread: np.ndarray
) -> np.ndarray:
    """Long bursts that fall at random are a geometric number of bursts apart; those of a loop, a fixed number."""
    positions, count = marker.positions, np.bincount(run)
    token = sequence.token[positions]
    chances = np.diff(
        np.flatnonzero(sequence.token == token[0]).searchsorted(positions) if (token == token[0]).all() else positions
    )
    k = chances[linked].astype(float)
    in_step = np.where(
        chances[linked] == chances[linked - 1], np.log2(k) + (k - 1) * np.log2(k / (k - 1).clip(min=1)), -2
    )
    spread, apart = np.bincount(run, spread.clip(max=1)) / count, np.bincount(run, k) / count
    counted = np.bincount(run, in_step) / count + _regularity_bits(spread, RANDOM_SPREAD / np.sqrt(apart))
    timed = _regularity_bits(spread, RANDOM_SPREAD) * (apart >= 3)
    return np.where(apart >= 1.5, np.maximum(counted, timed), 0)[run]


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
