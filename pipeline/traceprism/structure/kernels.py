"""Array kernels for finding repetition in a token sequence.

A *marker* is a set of positions; a *segment* runs from one to the next. If the marker occurs once per iteration of a
loop, neighbouring segments are alike. A *link* is the comparison of a segment with the one before it.
"""

import numpy as np

from traceprism.support.jit import kernel, tight_kernel

U = np.uint64
REGULAR = 1.5  # durations within this ratio are regular
DIFFERENT, ALIKE, SAME = 0, 1, 2
_BASE = U(0x9E3779B97F4A7C15)
_LOOK_AHEAD, _LOOK_BACK = 8, 3  # odd segments that a run may skip, and earlier ones that it may resemble


@kernel
def gaps(token: np.ndarray, kinds: int) -> np.ndarray:
    gap, last = np.empty(len(token), np.int32), np.full(kinds, -1)
    for at in range(len(token)):
        gap[at] = at - last[token[at]] if last[token[at]] >= 0 else len(token)
        last[token[at]] = at
    return gap


@kernel
def prefix_hashes(token: np.ndarray) -> np.ndarray:
    hashes = np.zeros(len(token) + 1, U)
    for at in range(len(token)):
        hashes[at + 1] = hashes[at] * _BASE + U(token[at] + 1)
    return hashes


@tight_kernel
def power_of_base(exponent: int) -> np.uint64:
    """The hash of tokens [i, j) is prefix[j] - prefix[i] * power_of_base(j - i)."""
    result, square = U(1), _BASE
    while exponent:
        result, square, exponent = result * square if exponent & 1 else result, square * square, exponent >> 1
    return result


@kernel
def block_sets(edge: np.ndarray) -> np.ndarray:
    sets = np.zeros((len(edge) // 64 + 1, 4), U)
    for at in range(len(edge)):
        sets[at >> 6, edge[at] >> 6] |= U(1) << U(edge[at] & 63)
    return sets


@tight_kernel
def _regular(a: float, b: float, ratio: float) -> bool:
    return a <= ratio * b and b <= ratio * a


@kernel
def survey(positions: np.ndarray, labels: np.ndarray, entry: np.ndarray, kinds: int) -> np.ndarray:
    """Per label: occurrences, first and last position, and the time spent in evenly spaced occurrences."""
    table = np.zeros((kinds, 4), np.int64)
    spacing = np.zeros((kinds, 2), np.int64)
    for at in range(len(positions)):
        label, position = labels[at], positions[at]
        if table[label, 0]:
            tokens, time = position - table[label, 2], entry[position] - entry[table[label, 2]]
            if _regular(time, spacing[label, 1], REGULAR):
                table[label, 3] += time
            elif tokens == spacing[label, 0]:
                table[label, 3] += time >> 2
            spacing[label, 0], spacing[label, 1] = tokens, time
        else:
            table[label, 1] = position
        table[label, 0], table[label, 2] = table[label, 0] + 1, position
    return table


@tight_kernel
def _bits_set(word: np.uint64) -> int:
    count = 0
    while word:
        word, count = word & (word - U(1)), count + 1
    return count


@tight_kernel
def describe_segments(
    marker: np.ndarray, prefix_hash: np.ndarray, edges: tuple, hashes: np.ndarray, sets: np.ndarray
) -> None:
    """Fill in each segment's hash and its set of flow edges."""
    edge, blocks = edges
    for segment in range(len(hashes)):
        at, end = marker[segment], marker[segment + 1]
        hashes[segment] = prefix_hash[end] - prefix_hash[at] * power_of_base(end - at)
        repeated = segment > 0 and hashes[segment] == hashes[segment - 1]
        for word in range(4):
            sets[segment, word] = sets[segment - 1, word] if repeated else U(0)
        while at < end and not repeated:
            if at & 63 == 0 and at + 64 <= end:
                for word in range(4):
                    sets[segment, word] |= blocks[at >> 6, word]
                at += 64
            else:
                sets[segment, edge[at] >> 6] |= U(1) << U(edge[at] & 63)
                at += 1


@tight_kernel
def _likeness(a: int, b: int, segments: tuple, by_timing: bool) -> int:
    """Segments are alike if they take mostly the same edges, whatever the trip counts of loops inside them."""
    hashes, sets, tokens, time = segments
    if hashes[a] == hashes[b]:
        return SAME
    shared = either = 0
    for word in range(4):
        shared += _bits_set(sets[a, word] & sets[b, word])
        either += _bits_set(sets[a, word] | sets[b, word])
    as_long = _regular(tokens[a], tokens[b], 1.1)
    if by_timing and not (as_long or _regular(time[a], time[b], 1.25)):  # any two pieces of one loop share their edges
        return DIFFERENT
    return ALIKE if shared >= (0.3 if as_long and tokens[a] > 30 else 0.6) * either else DIFFERENT


@tight_kernel
def _middle(time: np.ndarray, first: int, low: int, high: int) -> int:
    """The median of three durations from `first`, kept within [low, high]."""
    a, b, c = time[max(min(first, high), low)], time[max(min(first + 1, high), low)], time[min(first + 2, high)]
    return max(min(a, b), min(max(a, b), c))


@tight_kernel
def _takes_new_edges(sets: np.ndarray, segment: int, since: int) -> bool:
    new = 0
    for word in range(4):
        unseen = sets[segment, word]
        for earlier in range(since, segment):
            unseen &= ~sets[earlier, word]
        new += _bits_set(unseen)
    return new >= 3 and segment - since >= 3


@tight_kernel
def find_runs(segments: tuple, by_timing: bool, links: np.ndarray, run_of: np.ndarray) -> None:
    """Number the runs of alike segments (-1 outside any), and give each segment's likeness to the one before.

    A run carries on over a few odd segments, such as a step that writes output, if it resumes at the same pace.
    """
    time = segments[3]
    for segment in range(len(links)):
        links[segment] = _likeness(segment - 1, segment, segments, by_timing) if segment else DIFFERENT
    first = runs = 0
    while first < len(links):
        last, spent, following, skipped = first, time[first], first + 1, 0
        while following < len(links) and following - last <= _LOOK_AHEAD:
            joins = following == last + 1 and links[following] != DIFFERENT
            if not joins or links[following] != SAME:
                pace = _middle(time, last - 2, first, last)
                resumes = _regular(pace, _middle(time, following, following, len(links) - 1), 2.0)
                if joins and not resumes:  # new calls and a new pace together are another loop
                    joins = not _takes_new_edges(segments[1], following, max(first, last - 2 * _LOOK_AHEAD))
                elif resumes and skipped <= 10 * pace + spent // 4:
                    for earlier in range(max(first, last - _LOOK_BACK + 1), last + 1):
                        joins = joins or _likeness(earlier, following, segments, by_timing) != DIFFERENT
                    # Exact repeats on both sides of the odd ones, but of different lengths, are two loops.
                    steady = last > first and links[last] == SAME and links[min(following + 1, len(links) - 1)] == SAME
                    if (
                        steady
                        and following > last + 1
                        and not _regular(segments[2][last], segments[2][following], 1.25)
                    ):
                        joins = False
            if joins:
                last, spent, skipped = following, spent + time[following], 0
            else:
                skipped += time[following]
            following += 1
            if last == first and following > first + 2:  # a run starts with a repeat, at most one segment apart
                break
        for segment in range(first, last + 1):
            run_of[segment] = runs if last > first else -1
        first, runs = last + 1, runs + (last > first)


@tight_kernel
def matched_bits(
    marker: np.ndarray, token: np.ndarray, surprise: np.ndarray, given: tuple[int, int], bits: np.ndarray
) -> None:
    """Per segment, the surprise in the first and last tokens (up to 32 each) that repeat the previous segment's.

    The `given` numbers of tokens before and after the marker's own are part of its definition, and no surprise.
    """
    for segment in range(1, len(bits)):
        before, start, end = marker[segment - 1], marker[segment], marker[segment + 1]
        room, head, tail, total = min(start - before, end - start), 0, 0, 0.0
        while head < min(room, 32) and token[before + head] == token[start + head]:
            total, head = total + surprise[start + head] * (not 0 < head <= given[1]), head + 1
        while tail < min(room - head, 32) and token[start - 1 - tail] == token[end - 1 - tail]:
            total, tail = total + surprise[end - 1 - tail] * (tail >= given[0]), tail + 1
        bits[segment] = total if end - start > 1 else 0.0


@tight_kernel
def follow_body(
    token: np.ndarray, bodies: np.ndarray, starts: np.ndarray, stamp: np.ndarray, reached: np.ndarray
) -> None:
    """How far from each start the tokens stay those of a body [first, end), for at most one body's worth of them.

    `reached` gets the position after the last such token, and how many there were.
    """
    for case in range(len(starts)):
        first, end = bodies[case, 0], bodies[case, 1]
        for at in range(first, end):
            stamp[token[at]] = case + 1
        at, after, matched = starts[case], starts[case], 0
        while at < len(token) and matched < end - first and at - after < 3:
            if stamp[token[at]] == case + 1:
                after, matched = at + 1, matched + 1
            at += 1
        reached[case, 0], reached[case, 1] = after, matched


@kernel
def align(series: np.ndarray, template: np.ndarray, weight: np.ndarray, slip: float) -> np.ndarray:
    """The phase of each sample in a cyclic template, by dynamic programming.

    The phase advances by 1, or by 0 or 2 at the cost `slip`. A sample costs its squared error times its phase's weight,
    up to a limit, so that one outlier cannot move a boundary.
    """
    phases = len(template)
    cost, earlier = np.zeros(phases + 2), np.zeros(phases + 2)  # the first two repeat the last two
    steps = np.empty((len(series), phases), np.uint8)
    for sample in range(len(series)):
        cost, earlier = earlier, cost
        earlier[0], earlier[1] = earlier[phases], earlier[phases + 1]
        for phase in range(phases):
            stay, advance, skip = earlier[phase + 2] + slip, earlier[phase + 1], earlier[phase] + slip
            best = min(advance, min(stay, skip))
            steps[sample, phase] = 1 if best == advance else 0 if best == stay else 2
            cost[phase + 2] = best + min((series[sample] - template[phase]) ** 2 * weight[phase], 6.0)
    path, phase = np.empty(len(series), np.int64), 0
    for other in range(phases):
        phase = other if cost[other + 2] < cost[phase + 2] else phase
    for sample in range(len(series) - 1, -1, -1):
        path[sample] = phase
        phase = (phase - steps[sample, phase]) % phases
    return path
