"""Tracing waits back to the work that began them, in one sweep backwards through time.

A wait puts a *debt* on the thread that it waited for: its cost, and the lateness that the thread must explain. Going
back along that thread, each piece of work explains as much lateness as it was longer than usual, and each of the
thread's own waits as much as it lasted. Work keeps its share of the cost, and a wait passes its share on. What is still
unexplained where the thread last synchronised goes to the longest work just before the wait's end, as in
a pipeline.

This follows Böhme et al., "Identifying the root causes of wait states in large-scale parallel applications". They
compare the two threads' profiles since they last met. We compare with the usual time, which needs no such memory.
"""

from typing import Any, NamedTuple

import numpy as np

from traceprism.support.arrays import find_slot, mix
from traceprism.support.jit import kernel, rare_kernel, tight_kernel

U = np.uint64
IN_MPI, WORK, SYNCHRONISED = range(3)  # what a thread does in a segment
NONE = -1

DEBTOR = np.dtype(
    [
        *((name, "f8") for name in ("cost", "focus_cost", "lateness")),
        *((name, "i8") for name in ("passed_ns", "longest_ns", "longest_node")),  # work, since its latest debt
        *((name, "i8") for name in ("node", "begin", "end")),  # the work being passed, which may go on further back
        *((name, "i8") for name in ("next_node", "cursor")),  # what follows that work; the next segment to pass
    ]
)


class Segments(NamedTuple):
    """By thread and time. A node is a place in the tables of contexts."""

    thread: np.ndarray
    begin: np.ndarray
    end: np.ndarray
    node: np.ndarray


class Lookup(NamedTuple):
    activity: np.ndarray  # by node
    usual_keys: np.ndarray  # a hash table of `work_key`s
    usual_ns: np.ndarray
    unknown_node: int


class Charges(NamedTuple):
    """Rows of cost, filled as far as `rows[0]`."""

    rows: np.ndarray
    thread: np.ndarray
    node: np.ndarray
    cost: np.ndarray  # (2, rows): in all, and that of the focus


@tight_kernel
def work_key(node: int, next_node: int) -> int:
    """Work is compared with the work in the same context that is followed by the same call or function."""
    return mix(node, next_node) >> 1


@tight_kernel
def _charge(charges: Charges, debtor: Any, thread: int, node: int, share: float) -> None:
    row = U(charges.rows[0])
    charges.thread[row], charges.node[row] = thread, node
    charges.cost[0, row], charges.cost[1, row] = debtor.cost * share, debtor.focus_cost * share
    charges.rows[0] += 1
    _relieve(debtor, share)


@tight_kernel
def _relieve(debtor: Any, share: float) -> None:
    debtor.cost *= 1 - share
    debtor.focus_cost *= 1 - share
    debtor.lateness *= 1 - share
    if share == 1:
        debtor.longest_ns = debtor.passed_ns = 0


@tight_kernel
def _close_work(debtor: Any, thread: int, lookup: Lookup, charges: Charges) -> None:
    if debtor.node == NONE:
        return
    time = debtor.end - debtor.begin
    if debtor.lateness > 0:
        recent = min(time, np.int64(debtor.lateness) + 1 - debtor.passed_ns)
        if recent > debtor.longest_ns:
            debtor.longest_ns, debtor.longest_node = recent, debtor.node
        debtor.passed_ns += time
        excess = time - lookup.usual_ns[find_slot(lookup.usual_keys, work_key(debtor.node, debtor.next_node))]
        if excess > 0:
            _charge(charges, debtor, thread, debtor.node, min(excess / debtor.lateness, 1.0))
    debtor.next_node, debtor.node = debtor.node, NONE


@rare_kernel
def _settle(debtor: Any, thread: int, lookup: Lookup, charges: Charges) -> None:
    if debtor.lateness > 0:
        _charge(charges, debtor, thread, debtor.longest_node if debtor.longest_ns else lookup.unknown_node, 1.0)


@rare_kernel
def _go_back(debtor: Any, thread: int, time: int, segments: Segments, lookup: Lookup, charges: Charges) -> None:
    """Pass the thread's segments that end after `time`."""
    while debtor.cursor >= 0 and segments.thread[U(debtor.cursor)] == thread and segments.end[U(debtor.cursor)] > time:
        row, debtor.cursor = U(debtor.cursor), debtor.cursor - 1
        node = segments.node[row]
        if node == debtor.node and segments.end[row] == debtor.begin:
            debtor.begin = segments.begin[row]
            continue
        _close_work(debtor, thread, lookup, charges)
        if lookup.activity[U(node)] == WORK:
            debtor.node, debtor.begin, debtor.end = node, segments.begin[row], segments.end[row]
        else:
            debtor.next_node = node
            if lookup.activity[U(node)] == SYNCHRONISED:
                _settle(debtor, thread, lookup, charges)


@rare_kernel
def trace_back(
    waits: tuple,
    segments: Segments,
    lookup: Lookup,
    debtors: np.ndarray,
    charges: Charges,
    path: np.ndarray,
    last: bool,
) -> int:
    """Take a window's waits, the latest first, and all its segments. The `last` window settles every debt.

    The critical path is on the thread `path[0, 0]` at the window's end. It goes back to where that thread last waited,
    and on along the thread waited for. Each such step adds a row of thread and time to `path`; returns their number.
    """
    wait_thread, wait_begin, wait_end, wait_cause, wait_in_focus = waits
    steps = 0
    for row in range(len(wait_thread)):
        thread, cause, time = wait_thread[row], wait_cause[row], wait_end[row]
        waiter, late, length = debtors[U(thread)], debtors[U(cause)], time - wait_begin[row]
        _go_back(waiter, thread, time, segments, lookup, charges)
        _close_work(waiter, thread, lookup, charges)
        share = min(length / waiter.lateness, 1.0) if waiter.lateness > 0 else 0.0
        cost, focus_cost = length + waiter.cost * share, wait_in_focus[row] + waiter.focus_cost * share
        _relieve(waiter, share)
        _go_back(late, cause, time, segments, lookup, charges)
        if late.begin >= time:
            _close_work(late, cause, lookup, charges)
        late.cost, late.focus_cost, late.lateness = (
            late.cost + cost,
            late.focus_cost + focus_cost,
            max(late.lateness, length),
        )
        if length >= late.lateness:
            late.longest_ns = late.passed_ns = 0
        if thread == path[steps, 0]:
            steps += 1
            path[steps, 0], path[steps, 1] = cause, time
    for thread in range(len(debtors)):
        _go_back(debtors[thread], thread, -1, segments, lookup, charges)
        if last:
            _close_work(debtors[thread], thread, lookup, charges)
            _settle(debtors[thread], thread, lookup, charges)
    return steps


@rare_kernel
def work_keys(segments: Segments, keys: np.ndarray) -> None:
    """The `work_key` of each segment."""
    for row in range(len(keys)):
        follows = row + 1 < len(keys) and segments.thread[row + 1] == segments.thread[row]
        keys[row] = work_key(segments.node[row], segments.node[row + 1] if follows else NONE)


@kernel
def pair_with_legs(
    segments: Segments, leg_thread: np.ndarray, leg_begin: np.ndarray, leg_end: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The rows of each segment and leg that overlap on one thread."""
    segment, leg = np.empty((2, len(segments.thread) + len(leg_thread)), np.int64)
    count = 0
    for at in range(len(leg_thread)):
        row, high = 0, len(segments.thread)
        while row < high:
            middle = (row + high) >> 1
            before = (segments.thread[middle], segments.end[middle]) <= (leg_thread[at], leg_begin[at])
            row, high = (middle + 1, high) if before else (row, middle)
        while (
            row < len(segments.thread) and segments.thread[row] == leg_thread[at] and segments.begin[row] < leg_end[at]
        ):
            segment[count], leg[count], count, row = row, at, count + 1, row + 1
    return segment[:count], leg[:count]
