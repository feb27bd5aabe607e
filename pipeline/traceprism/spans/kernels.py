"""Array kernels that turn states and events into bursts and calls. Bursts and marks are sorted by (thread, time).

A *mark* is the entry to a call (with its site) or an exit (site 0) on one *channel*: an event type, or the states.
A *site* is a hash of what was called and from where.
"""

import numpy as np

from traceprism.model.vocabulary import Role
from traceprism.support.arrays import find_slot, mix
from traceprism.support.jit import kernel, tight_kernel

NO_READING = -1
BAD_READING = -2  # negative or beyond 64 bits; it spoils its burst's count
UNRESOLVED = -1  # a site that another window knows
SITE_BITS = (1 << 53) - 1  # exact in JSON and in float64

U = np.uint64
# A thread's progress: its last event's time, the burst there and whether readings count for it, that time's last
# entry, the callers and line that came before any entry, and then the time of each counter's last reading.
_TIME, _BURST, _COUNTING, _ENTRY, _STACK, _LINE, _READ_AT = range(7)
_COUNTER, _COUNTER_SET, _CALL = int(Role.COUNTER), int(Role.COUNTER_SET), int(Role.CALL)
_NESTED_CALL, _CALLER, _CALLER_LINE = int(Role.NESTED_CALL), int(Role.CALLER), int(Role.CALLER_LINE)
_COMMUNICATOR = int(Role.COMMUNICATOR)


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
) -> int:
    """Add the readings of events in time order to the bursts, and append their marks. Returns the number of marks.

    A burst gets the readings with begin < time <= end. Of several readings at one time only the first counts: the
    others measure a call that took no time. Callers belong to the last call entered at their time, or else the next.
    """
    event_thread, event_time, event_pairs = events
    pair_type, pair_value = pairs
    slots, roles, columns = meanings
    burst_thread, burst_begin, burst_end = bursts
    mark_thread, mark_time, mark_channel, mark_site, mark_communicator, mark_value, mark_line = marks
    pair = U(0)

    for row in range(len(event_thread)):
        thread, time = event_thread[row], event_time[row]
        own = progress[U(thread)]
        burst = U(own[_BURST])
        if own[_TIME] != time:
            while burst < U(len(burst_end)) and burst_thread[burst] == thread and burst_end[burst] < time:
                burst += U(1)
            own[_TIME], own[_BURST], own[_ENTRY], own[_STACK], own[_LINE] = time, burst, -1, 0, 0
            own[_COUNTING] = burst < U(len(burst_end)) and burst_thread[burst] == thread and burst_begin[burst] < time
        for _ in range(event_pairs[row]):
            event_type, value = np.int64(pair_type[pair]), pair_value[pair]
            pair += U(1)
            slot = find_slot(slots, event_type)  # type: ignore[arg-type]
            role, column = roles[slot], U(columns[slot])
            if role == _COUNTER:
                if own[_COUNTING] and own[U(_READ_AT) + column] != time:
                    own[U(_READ_AT) + column] = time
                    reading = value if value >= 0 else BAD_READING
                    counters[column, burst] = add_readings(counters[column, burst], reading)
            elif (role == _CALLER or role == _CALLER_LINE) and value:
                frame = mix(event_type, value) & SITE_BITS & ~1  # type: ignore[arg-type]
                line = (event_type << 32 | value & 0xFFFFFFFF) if role == _CALLER_LINE else 0
                if own[_ENTRY] < 0:
                    own[_STACK], own[_LINE] = own[_STACK] ^ frame, own[_LINE] or line
                else:
                    entry = U(own[_ENTRY])
                    mark_site[entry], mark_line[entry] = mark_site[entry] ^ frame, mark_line[entry] or line
            elif role == _CALL or role == _NESTED_CALL:
                mark, n_marks = U(n_marks), n_marks + 1
                mark_thread[mark], mark_time[mark], mark_channel[mark], mark_site[mark] = thread, time, column, 0
                mark_communicator[mark] = 0
                if value:
                    mark_site[mark] = (mix(event_type, value) & SITE_BITS | 1) ^ own[_STACK]  # type: ignore[arg-type]
                    mark_value[mark], mark_line[mark] = value, own[_LINE]
                    own[_ENTRY], own[_STACK], own[_LINE] = mark, 0, 0
            elif role == _COMMUNICATOR and own[_ENTRY] >= 0:
                mark_communicator[U(own[_ENTRY])] = value & 0x7FFFFFFF
            elif role == _COUNTER_SET:
                own[_COUNTING] = False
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
