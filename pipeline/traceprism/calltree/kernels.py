"""Array kernels that sum a window's segments, calls, counters and messages by node and by class of time.

`timeline` is that of `Scopes`. `segments` are the begin, end, node and usefulness of each, in order of thread and time,
and then the row at which each thread begins. A node of NO_NODE is on a track that the tree leaves out.
"""

import numpy as np

from traceprism.model.vocabulary import Role
from traceprism.support.arrays import find_slot, mix
from traceprism.support.jit import kernel, tight_kernel

NO_NODE = -1
_NEAR = 8  # rows that a search steps over before it bisects, and calls that may touch at one instant
_COUNTER, _COUNTER_SET, _SAMPLE = int(Role.COUNTER), int(Role.COUNTER_SET), int(Role.SAMPLE)

U = np.uint64


@tight_kernel
def _first_above(values: np.ndarray, low: int, high: int, hint: int, time: int) -> int:
    """The first row from `low` to `high` of rising `values` that is above `time`. It is usually soon after `hint`."""
    if hint == low or values[U(hint - 1)] <= time:
        low = hint
        for _ in range(_NEAR):
            if low == high or values[U(low)] > time:
                return low
            low += 1
    while low < high:
        middle = (low + high) >> 1
        low, high = (low, middle) if values[U(middle)] > time else (middle + 1, high)
    return low


@kernel
def look_up(
    thread: np.ndarray, context: np.ndarray, side: np.ndarray, slots: np.ndarray, nodes: np.ndarray
) -> np.ndarray:
    """The node of each row. `nodes` is by the side that a thread is on and by the slot of a context."""
    found = np.empty(len(thread), np.int32)
    for row in range(len(thread)):
        found[row] = nodes[U(side[U(thread[row])]), find_slot(slots, context[row])]
    return found


@kernel
def time_by_rank(segments: tuple, timeline: tuple, rank: np.ndarray, nodes: int, cells: int) -> np.ndarray:
    """Rows of rank, cell and time, where a cell is `class * nodes + node`."""
    (begin, end, node, _, starts), (edges, classes) = segments, timeline
    rows = np.empty((min(len(begin) * (cells // nodes), (rank[-1] + 1) * cells), 3), np.int64)
    row_of, count, edge = np.full(cells, -1), 0, 0
    for thread in range(len(rank)):
        for segment in range(starts[thread], starts[thread + 1]):
            time = begin[U(segment)]
            while time < end[U(segment)] and node[U(segment)] != NO_NODE:
                edge = _first_above(edges, 0, len(edges), edge, time)
                cell, until = U(classes[U(edge - 1)] * nodes + node[U(segment)]), min(edges[U(edge)], end[U(segment)])
                if row_of[cell] < 0 or rows[U(row_of[cell]), 0] != rank[thread]:
                    rows[count, 0], rows[count, 1], rows[count, 2], row_of[cell] = rank[thread], cell, 0, count
                    count += 1
                rows[U(row_of[cell]), 2] += until - time
                time = until
    return rows[:count]


@tight_kernel
def count_calls(begin: np.ndarray, node: np.ndarray, window: tuple, timeline: tuple, counts: np.ndarray) -> None:
    """Add the calls that begin within a window's times to `counts`, by class and node."""
    (edges, classes), edge = timeline, 0
    for row in range(len(begin)):
        if window[0] <= begin[row] < window[1] and node[row] != NO_NODE:
            edge = _first_above(edges, 0, len(edges), edge, begin[row])
            counts[U(classes[U(edge - 1)]), U(node[row])] += 1


@kernel
def add_overlaps(intervals: tuple, segments: tuple, timeline: tuple, sums: np.ndarray) -> None:
    """Add the time that intervals share with each segment to `sums`, at the class plus the interval's offset."""
    (thread, first, last, offset), (begin, end, node, _, starts), (edges, classes) = intervals, segments, timeline
    hints, edge = starts.copy(), 0
    for row in range(len(thread)):
        track = U(thread[row])
        stop = starts[track + U(1)]
        segment = hints[track] = _first_above(end, starts[track], stop, hints[track], first[row])
        while segment < stop and begin[segment] < last[row] and node[segment] != NO_NODE:
            time, limit = max(first[row], begin[segment]), min(last[row], end[segment])
            while time < limit:
                edge = _first_above(edges, 0, len(edges), edge, time)
                sums[classes[edge - 1] + offset[row], node[segment]] += min(edges[edge], limit) - time
                time = edges[edge]
            segment += 1


@tight_kernel
def add_burst_counter(segments: tuple, burst: np.ndarray, readings: tuple, timeline: tuple, sums: np.ndarray) -> None:
    """Add each burst's count to the segment that it ends with."""
    (_, end, node, useful, _), (burst_end, count), (edges, classes), edge = segments, readings, timeline, 0
    for row in range(len(end)):
        if useful[row] and node[row] != NO_NODE and burst_end[U(burst[row])] == end[row] and count[U(burst[row])] > 0:
            edge = _first_above(edges, 0, len(edges), edge, end[row] - 1)
            sums[U(classes[U(edge - 1)]), U(node[row])] += count[U(burst[row])]


@kernel
def read_events(
    events: tuple,
    pairs: tuple,
    meanings: tuple,
    segments: tuple,
    timeline: tuple,
    read_at: np.ndarray,
    sums: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Add counters' readings to `sums`, by counter, class and node, and collect the samples, both only within bursts.

    As for bursts, an event belongs to the segment with begin < time <= end, and only a counter's first reading at one
    time counts. `read_at` holds that time by thread and counter. Returns the samples, as rows of event, class, node and
    a hash of the stack; and the readings that came with them, which are not in `sums`.
    """
    (thread, time, sizes), (types, values), (slots, roles, columns) = events, pairs, meanings
    (begin, end, node, useful, starts), (edges, classes) = segments, timeline
    samples, sampled = np.empty((len(thread), 4), np.int64), np.empty((len(thread), len(sums)))
    hints, edge, count, last = starts.copy(), 0, 0, 0
    for row in range(len(thread)):
        track, last = thread[row], last + sizes[row]
        segment = hints[track] = _first_above(end, starts[track], starts[track + 1], hints[track], time[row] - 1)
        if segment == starts[track + 1] or begin[segment] >= time[row] or not useful[segment] or node[segment] < 0:
            continue
        stack = 0
        for column in range(len(sums)):
            sampled[count, column] = 0
        for pair in range(last - sizes[row], last):
            slot = find_slot(slots, np.int64(types[pair]))  # type: ignore[arg-type]
            if roles[slot] == _SAMPLE:
                stack ^= mix(np.int64(types[pair]), values[pair])  # type: ignore[arg-type]
            elif roles[slot] == _COUNTER_SET:
                for column in range(len(sums)):
                    read_at[track, column] = time[row]
            elif roles[slot] == _COUNTER and read_at[track, columns[slot]] != time[row]:
                read_at[track, columns[slot]], sampled[count, columns[slot]] = time[row], max(values[pair], 0)
        edge = _first_above(edges, 0, len(edges), edge, time[row] - 1)
        if stack:
            samples[count, 0], samples[count, 1], samples[count, 2] = row, classes[edge - 1], node[segment]
            samples[count, 3] = stack
            count += 1
        else:
            for column in range(len(sums)):
                sums[column, classes[edge - 1], node[segment]] += sampled[count, column]
    return samples[:count], sampled[:count]


@kernel
def sending_places(thread: np.ndarray, time: np.ndarray, calls: tuple, places: tuple, outside: int) -> np.ndarray:
    """For each message, the place of the call that its thread is in, or else `outside`.

    `calls` are their begins in order of thread and time; their ends and contexts, with that order; and where in it
    each thread begins.
    `places` are a hash table of contexts, the place of each, and whether it sends. Of the calls that touch at
    one instant, the last that sends is taken.
    """
    (begin, end, context, order, starts), (slots, place, sends) = calls, places
    found, hints = np.empty(len(thread), np.int32), starts.copy()
    for row in range(len(thread)):
        first, track = starts[U(thread[row])], U(thread[row])
        after = hints[track] = _first_above(begin, first, starts[track + U(1)], hints[track], time[row])
        found[row] = outside
        for at in range(after - 1, max(after - _NEAR, first) - 1, -1):
            slot = find_slot(slots, context[U(order[U(at)])])
            if end[U(order[U(at)])] >= time[row] and place[slot] != NO_NODE and (sends[slot] or found[row] == outside):
                found[row] = place[slot]
                if sends[slot]:
                    break
    return found
