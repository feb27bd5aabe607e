"""One sweep over a run's calls and messages in order of real time. `state.py` explains its clocks."""

from typing import NamedTuple

import numpy as np

from traceprism.replay import collectives, messages
from traceprism.replay.clocks import advance, book_wait, keep_time, restart_lane, shift, time_outside
from traceprism.replay.messages import Messages
from traceprism.replay.state import (
    BUSY,
    BYTES,
    CALLS,
    FOCUS,
    NEVER,
    OPAQUE,
    RUN,
    TIME_BINS,
    Does,
    State,
    Tables,
    Totals,
)
from traceprism.support.jit import rare_kernel, tight_kernel

U = np.uint64

# Kinds of event, in the order in which simultaneous ones are taken.
EDGE, RECEIVE, SEND_DONE, COLLECTIVE_DONE, BURST_END, EXIT, ENTRY, POST, SEND, INSTANT_EXIT = range(10)
RESUME, PAUSE, CHANGE, FINISH = range(10, 14)
KIND_BITS = 4
_COLLECTIVE = Does.SYNCHRONISES | Does.OVERLAPS | Does.JOINS
_NEEDS_PARTNER = Does.RECEIVES | Does.COMPLETES | Does.SENDS


class Rows(NamedTuple):
    """What the events of one batch refer to."""

    calls: tuple  # thread, begin, slot, group, bytes, root
    messages: Messages
    bursts: tuple  # thread, length, cluster
    requests: tuple  # of collectives: thread, begin
    changes: tuple  # of a what-if: thread, nanoseconds added
    first_edge: int


@tight_kernel
def _enter(state: State, tables: Tables, calls: tuple, row: int, time: int) -> None:
    call_thread, call_begin, call_slot, call_group, call_bytes, call_root = calls
    sweep, thread = state.sweep[0], state.threads[U(call_thread[row])]
    rank = state.ranks[U(thread.rank)]
    advance(rank, time)
    rank.in_mpi += 1
    sweep.open_calls += 1
    thread.depth += 1
    if thread.depth > 1:  # a call within another is part of it
        return
    thread.entry, thread.slot, thread.bytes, thread.in_focus = (
        call_begin[row],
        call_slot[row],
        call_bytes[row],
        sweep.in_focus,
    )
    thread.does, thread.arrivals, thread.until = tables.site_does[U(thread.slot)], 0, NEVER
    if thread.does & Does.POSTS and state.post_times.shape[1]:
        messages.post(state, thread.rank, time)
    if thread.does & Does.SENDS:
        thread.sending_from = thread.entry if thread.has_waited else thread.sending_from
        thread.sent = thread.has_waited = 0
    if thread.does & _COLLECTIVE:
        thread.group = call_group[row]
        _enter_collective(state, tables, np.int64(call_thread[row]), time, call_root[row] == thread.rank)  # type: ignore[arg-type]


@rare_kernel
def _enter_collective(state: State, tables: Tables, number: int, time: int, is_root: bool) -> None:
    thread = state.threads[number]
    if thread.does & Does.SYNCHRONISES:
        collectives.enter_synchronising(state, number)
    if collectives.overlaps_too(tables, thread):
        thread.does |= Does.OVERLAPS
    if thread.does & Does.OVERLAPS:
        collectives.enter_overlap(state, number, time)
    if thread.does & Does.JOINS:
        collectives.join_instance(state, tables, number, time, is_root)


@rare_kernel
def _leave_collective(state: State, tables: Tables, totals: Totals, waits: np.ndarray, number: int, time: int) -> bool:
    """Returns whether this is an anchor."""
    sweep, thread = state.sweep[0], state.threads[number]
    anchor = thread.queued > 0 and sweep.streak == sweep.ranks and sweep.open_calls == sweep.ranks
    sweep.streak = 0
    member = collectives.release(state, tables, thread.group, time, anchor) if thread.queued else -1
    while member >= 0:  # now, as another task may see them leave
        if state.threads[member].wait:
            book_wait(state, totals, waits, member)
        member = state.threads[member].next
    if thread.does & Does.OVERLAPS:
        collectives.leave_overlap(state, number, time)
    if thread.does & Does.JOINS and not thread.does & Does.STARTS and thread.started:
        collectives.complete_instance(state, tables, number, thread.started - 1, time)
    elif thread.does & Does.OVERLAPS:
        collectives.pay_for_collective(state, tables, thread.rank, thread.group, thread.bytes)
    return anchor


@tight_kernel
def _leave(state: State, tables: Tables, totals: Totals, waits: np.ndarray, number: int, time: int) -> bool:
    """Returns whether this is an anchor."""
    sweep, thread, anchor = state.sweep[0], state.threads[U(number)], False
    rank = state.ranks[U(thread.rank)]
    if thread.depth == 1:
        if thread.does & _COLLECTIVE:
            anchor = _leave_collective(state, tables, totals, waits, number, time)
        elif thread.does & Does.COMPLETES:
            thread.has_waited = 1
            if thread.awaited_until != NEVER:
                messages.complete_awaited(state, number, time)
            if thread.started and not tables.linked:
                collectives.complete_ready(state, tables, number, time)
        if thread.wait:
            book_wait(state, totals, waits, number)
        if not anchor:
            _count_call(state, tables, totals, number, time)
    advance(rank, time)
    rank.in_mpi -= 1
    sweep.open_calls -= 1
    thread.depth -= 1
    return anchor


@tight_kernel
def _count_call(state: State, tables: Tables, totals: Totals, number: int, time: int) -> None:
    """Book the time in which the call that is ending did not wait."""
    thread = state.threads[U(number)]
    rank, does, slot = state.ranks[U(thread.rank)], thread.does, U(thread.slot)
    busy = time - max(thread.entry, thread.until)
    if does & Does.KEEPS_TIME:
        keep_time(state, thread.rank, time, busy)
    looking = does & Does.LOOKS and not thread.arrivals and thread.until == NEVER
    if tables.network.as_measured and not looking:  # looking counts once it has turned out not to be waiting
        shift(state, thread.rank, (0 if does & Does.KEEPS_TIME else busy) + (0 if does & Does.LOCAL else thread.looked))
    if looking:
        thread.looked_from = thread.looked_from if thread.looked else thread.entry
        thread.looked, thread.looked_slot = thread.looked + busy, thread.slot
        thread.looked_outside = NEVER if does & Does.COMPLETES else time_outside(rank, time)
    elif not does & Does.LOCAL:
        thread.looked, thread.looked_outside = 0, NEVER
    partnered = thread.arrivals or (thread.sent and not does & Does.RECEIVES) or does & Does.LOOKS
    opaque = does & Does.OPAQUE or (does & _NEEDS_PARTNER and not partnered)
    in_focus = thread.in_focus & state.sweep[0].in_focus
    for scope in range(RUN, FOCUS + in_focus):
        sums = totals.sites[scope, slot]
        sums[CALLS] += 1
        sums[BUSY] += busy
        sums[OPAQUE] += busy if opaque else 0
        sums[BYTES] += max(thread.bytes, 0)
    if in_focus:
        bits = (np.float64(max(busy, 1)).view(np.int64) >> 52) - 1022
        totals.busy_times[slot, min(bits, TIME_BINS - 1)] += 1  # type: ignore[index, arg-type]


@rare_kernel
def pass_anchor(state: State, tables: Tables, totals: Totals, number: int) -> None:
    """Forget all that came before the anchor, as a task that starts there must. The thread `number` left it first."""
    sweep = state.sweep[0]
    sweep.anchors += 1
    for at in range(len(state.threads)):
        thread = state.threads[at]
        thread.started = thread.looked = thread.sent = thread.has_waited = 0
        thread.in_focus, thread.looked_outside = sweep.in_focus & (thread.entry >= sweep.focus_edge), NEVER
        if thread.awaited_until != NEVER:
            state.awaited[at, :], thread.awaited_until = NEVER, NEVER
    for at in range(len(state.ranks)):
        state.ranks[at].posts = 0
    _count_call(state, tables, totals, number, sweep.time)


@tight_kernel
def sweep_events(
    events: tuple, rows: Rows, state: State, tables: Tables, totals: Totals, waits: np.ndarray, start: int, stop: int
) -> tuple[int, int]:
    """Take the events from `start` on. Returns how far it got, and -1.

    At an anchor whose collective was entered at `stop` or later, it returns early, with the thread that left first in
    place of -1. The caller must then `pass_anchor`.
    """
    keys, row_bits, times = events
    sweep = state.sweep[0]
    for at in range(start, len(keys)):
        key, time = keys[U(at)], times[U(at)]
        kind, row = key >> row_bits & (1 << KIND_BITS) - 1, key & (1 << row_bits) - 1
        if kind == ENTRY:
            _enter(state, tables, rows.calls, U(row), time)  # type: ignore[arg-type]
        elif kind == EXIT or kind == INSTANT_EXIT:
            number = np.int64(rows.calls[0][U(row)])
            if _leave(state, tables, totals, waits, number, time):  # type: ignore[arg-type]
                sweep.time = time
                if sweep.streak_begin >= stop:
                    return at + 1, number  # type: ignore[return-value]
                pass_anchor(state, tables, totals, number)  # type: ignore[arg-type]
        elif kind == SEND:
            messages.send(state, tables, rows.messages, U(row), time)  # type: ignore[arg-type]
        elif kind == RECEIVE:
            messages.receive(state, tables, rows.messages, U(row), time)  # type: ignore[arg-type]
        elif kind == BURST_END:
            thread, length, label = rows.bursts
            rank = state.ranks[U(state.threads[U(thread[U(row)])].rank)]
            if (length[U(row)], label[U(row)]) > (rank.longest, rank.label):
                rank.longest, rank.label = length[U(row)], label[U(row)]
        else:
            _take_rare_event(rows, state, tables, totals, kind, row, time)
    return len(keys), -1


@rare_kernel
def _take_rare_event(rows: Rows, state: State, tables: Tables, totals: Totals, kind: int, row: int, time: int) -> None:
    if kind == POST:
        if rows.messages.holds[row]:
            messages.meet_later_post(state, tables, rows.messages, row, time)
    elif kind == SEND_DONE:
        messages.complete_send(state, tables, rows.messages, row, time)
    elif kind == COLLECTIVE_DONE:
        collectives.complete_linked(state, tables, np.int64(rows.requests[0][row]), rows.requests[1][row], time)  # type: ignore[arg-type]
    elif kind == CHANGE:
        shift(state, state.threads[rows.changes[0][row]].rank, rows.changes[1][row])
    elif kind == EDGE:
        edge = rows.first_edge + row
        lane = tables.edge_lane[edge]
        restart_lane(state, tables, totals, lane, time)
        state.lanes[lane].edge = edge
        if lane == tables.focus_lane:
            state.sweep[0].in_focus, state.sweep[0].focus_edge = tables.edge_owner[edge] == FOCUS, time
    else:
        rank = state.ranks[row if kind == FINISH else state.threads[rows.bursts[0][row]].rank]
        advance(rank, time)
        rank.in_mpi += kind == FINISH
        rank.computing += (kind == RESUME) - (kind == PAUSE)
