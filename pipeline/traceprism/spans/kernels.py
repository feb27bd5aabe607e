"""Array kernels that turn states and events into bursts and calls. Bursts and marks are sorted by (thread, time).

A *mark* is the entry to a call (with its site) or an exit (site 0) on one *channel*: an event type, or the states.
A *site* is a hash of what was called and from where.
"""

import numpy as np

from traceprism.model.contexts import ID_BITS
from traceprism.model.vocabulary import Role
from traceprism.spans.activity import UNKNOWN
from traceprism.support.arrays import find_slot, mix
from traceprism.support.jit import kernel, tight_kernel

NO_READING = -1
BAD_READING = -2  # negative or beyond 64 bits; it spoils its burst's count
UNRESOLVED = -1  # a site that another window knows
OWN_RANK = -2  # in place of a root: the calling rank

U = np.uint64
# The columns of a thread's progress through its events.
_TIME = 0  # of its latest event
_BURST = 1  # the first burst that does not end before then
_COUNTING = 2  # whether readings at this time count for that burst
_ENTRY = 3  # the mark of the latest call entered at this time, or -1
_STACK = 4  # a hash of the callers at this time that came before any entry
_READ_AT = 5  # from here on, the time of each counter's latest reading
_COUNTER, _COUNTER_SET, _CALL = int(Role.COUNTER), int(Role.COUNTER_SET), int(Role.CALL)
_NESTED_CALL, _CALLER, _CALLER_LINE = int(Role.NESTED_CALL), int(Role.CALLER), int(Role.CALLER_LINE)
_COMMUNICATOR, _BYTES, _ROOT, _IS_ROOT = int(Role.COMMUNICATOR), int(Role.BYTES), int(Role.ROOT), int(Role.IS_ROOT)


@kernel
def clip_overlaps(thread: np.ndarray, begin: np.ndarray, end: np.ndarray) -> np.ndarray:
    """Each interval's begin, moved past all earlier intervals of its thread: no instant counts twice."""
    clipped, covered = np.empty_like(begin), 0
    for row in range(len(thread)):
        if row == 0 or thread[row] != thread[row - 1]:
            covered = 0
        clipped[row] = min(max(begin[row], covered), end[row])
        covered = max(covered, end[row])
    return clipped


@tight_kernel
def add_readings(a: int, b: int) -> int:
    if a == NO_READING or b == NO_READING:
        return b if a == NO_READING else a
    total = np.int64(U(a) + U(b))
    return BAD_READING if a < 0 or b < 0 or total < 0 else total  # type: ignore[return-value]


def new_progress(burst_thread: np.ndarray, threads: int, counters: int) -> np.ndarray:
    """What `scan_events` knows of each thread between events."""
    progress = np.full((threads, _READ_AT + counters), -1)
    progress[:, _BURST] = np.searchsorted(burst_thread, np.arange(threads, dtype=np.int32))
    return progress


@tight_kernel
def scan_events(
    events: tuple,
    pairs: tuple,
    meanings: tuple,
    bursts: tuple,
    counters: np.ndarray,
    progress: np.ndarray,
    marks: tuple,
    n_marks: int,
    owners: np.ndarray,
) -> int:
    """Add the readings of events in time order to the bursts, and append their marks. Returns the number of marks.

    A burst gets the readings with begin < time <= end. Of several readings at one time only the first counts: the
    others measure a call that took no time. Callers belong to the last call entered at their time, or else the next.
    Unless `owners` is empty, it gets for each entry and caller among the pairs its mark, or the next mark if its call
    is yet to be entered.
    """
    event_thread, event_time, event_pairs = events
    pair_type, pair_value = pairs
    slots, roles, columns = meanings
    burst_thread, burst_begin, burst_end = bursts
    mark_thread, mark_time, mark_channel, mark_site, mark_communicator, mark_bytes, mark_root = marks
    pair = U(0)

    for row in range(len(event_thread)):
        thread, time = event_thread[row], event_time[row]
        at = progress[U(thread)]
        burst = U(at[_BURST])
        if at[_TIME] != time:
            while burst < U(len(burst_end)) and burst_thread[burst] == thread and burst_end[burst] < time:
                burst += U(1)
            at[_TIME], at[_BURST], at[_ENTRY], at[_STACK] = time, burst, -1, 0
            at[_COUNTING] = burst < U(len(burst_end)) and burst_thread[burst] == thread and burst_begin[burst] < time
        for _ in range(event_pairs[row]):
            event_type, value = np.int64(pair_type[pair]), pair_value[pair]
            slot = find_slot(slots, event_type)  # type: ignore[arg-type]
            role, column, entry = roles[slot], U(columns[slot]), at[_ENTRY]
            if role == _COUNTER:
                if at[_COUNTING] and at[U(_READ_AT) + column] != time:
                    at[U(_READ_AT) + column] = time
                    reading = value if value >= 0 else BAD_READING
                    counters[column, burst] = add_readings(counters[column, burst], reading)
            elif (role == _CALLER or role == _CALLER_LINE) and value:
                frame = mix(event_type, value) & ID_BITS & ~1  # type: ignore[arg-type]
                if entry < 0:
                    at[_STACK] ^= frame
                else:
                    mark_site[U(entry)] ^= frame
                if len(owners):
                    owners[pair] = n_marks if entry < 0 else entry
            elif role == _CALL or role == _NESTED_CALL:
                mark, n_marks = U(n_marks), n_marks + 1
                mark_thread[mark], mark_time[mark], mark_channel[mark], mark_site[mark] = thread, time, column, 0
                mark_communicator[mark], mark_bytes[mark], mark_root[mark] = 0, UNKNOWN, UNKNOWN
                if value:
                    mark_site[mark] = (mix(event_type, value) & ID_BITS | 1) ^ at[_STACK]  # type: ignore[arg-type]
                    at[_ENTRY], at[_STACK] = mark, 0
                    if len(owners):
                        owners[pair] = mark
            elif role == _COUNTER_SET:
                at[_COUNTING] = False
            elif entry >= 0:
                if role == _COMMUNICATOR:
                    mark_communicator[U(entry)] = value & 0x7FFFFFFF
                elif role == _BYTES:
                    mark_bytes[U(entry)] = max(mark_bytes[U(entry)], value)
                elif (role == _ROOT or role == _IS_ROOT) and value > 0:
                    mark_root[U(entry)] = (value - 1) & 0x7FFFFFFF if role == _ROOT else OWN_RANK
            pair += U(1)
    return n_marks


@kernel
def sites_around(bursts: tuple, marks: tuple) -> tuple[np.ndarray, np.ndarray]:
    """The last call entered at each burst's begin (else UNRESOLVED), and the first entered at its end (else 0)."""
    thread, begin, end = bursts
    mark_thread, mark_time, mark_site = marks
    before, after = np.full(len(thread), UNRESOLVED), np.zeros(len(thread), np.int64)
    burst = 0
    for mark in range(len(mark_site)):
        if not mark_site[mark]:
            continue
        own, time = mark_thread[mark], mark_time[mark]
        while burst < len(end) and (thread[burst] < own or (thread[burst] == own and end[burst] < time)):
            burst += 1
        for near in range(burst, min(burst + 2, len(end))):
            if thread[near] == own and end[near] == time and not after[near]:
                after[near] = mark_site[mark]
            if thread[near] == own and begin[near] == time:
                before[near] = mark_site[mark]
    return before, after


@kernel
def join_fragments(thread: np.ndarray, end: np.ndarray, fields: tuple, counters: np.ndarray) -> np.ndarray:
    """Fold neighbouring rows with one (thread, end) into the last of them. Returns the mask of rows that remain."""
    begin, before, after = fields
    remains = np.ones(len(thread), np.bool_)
    for row in range(1, len(thread)):
        if thread[row] == thread[row - 1] and end[row] == end[row - 1]:
            remains[row - 1] = False
            begin[row] = max(begin[row], begin[row - 1])
            before[row], after[row] = max(before[row], before[row - 1]), max(after[row], after[row - 1])
            for column in range(len(counters)):
                counters[column, row] = add_readings(counters[column, row], counters[column, row - 1])
    return remains


@kernel
def match_marks(
    thread: np.ndarray, channel: np.ndarray, site: np.ndarray, nests: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each entry the mark that ends it, or -1; and the mask of marks that could end a call entered earlier."""
    ended_by, ends_earlier = np.full(len(thread), -1), np.zeros(len(thread), np.bool_)
    below = np.empty(len(thread), np.int64)  # the stacks of open calls, as linked lists
    top, seen_on = np.empty(len(nests), np.int64), np.full(len(nests), -1)
    for mark in range(len(thread)):
        own = U(channel[mark])
        first = seen_on[own] != thread[mark]
        if first:
            top[own], seen_on[own] = -1, thread[mark]
        if not (nests[own] and site[mark]):
            if top[own] >= 0:
                ended_by[top[own]], top[own] = mark, below[top[own]]
            else:
                ends_earlier[mark] = first or nests[own]
        if site[mark]:
            below[mark], top[own] = top[own], mark
    return ended_by, ends_earlier


@tight_kernel
def extend_extents(extents: np.ndarray, counted: int, thread: np.ndarray, begin: np.ndarray, end: np.ndarray) -> None:
    """Count the spans in the column `counted` of their thread's row, and widen the begin and end in columns 2 and 3."""
    for row in range(len(thread)):
        extent = extents[U(thread[row])]
        extent[U(counted)] += 1
        extent[2], extent[3] = min(extent[2], begin[row]), max(extent[3], end[row])
