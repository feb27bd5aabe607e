"""One sweep over a run's calls and messages in order of real time.

A rank's *logical clock* stands still while the rank is in MPI, and jumps forward to the clock of whatever it depends
on. It is the rank's time outside MPI plus an offset. Clocks are read only at the sweep's own instant, so none passes
real time and no order of records can deadlock. There is one set of clocks per *lane*, which restarts at that lane's
edges: the run, its loops and their iterations are replayed in one pass.

An *anchor* is an instant at which all ranks are in one synchronising collective. All clocks are equal there and nothing
earlier has any effect later, so the stretches between anchors can be replayed apart.
"""

from typing import Any, NamedTuple

import numpy as np

from traceprism.support.arrays import find_slot
from traceprism.support.jit import rare_kernel, tight_kernel

U = np.uint64
NEVER = np.iinfo(np.int64).min

# Kinds of event, in the order in which simultaneous ones are taken.
EDGE, RECEIVE, BURST_END, EXIT, ENTRY, POST, SEND, INSTANT_EXIT, RESUME, PAUSE, FINISH = range(11)
KIND_BITS = 4
# What a call does.
SYNCHRONISES, GATHERS, POSTS, BLOCKS, HANDSHAKES = 1, 2, 4, 8, 16
LATE_SENDER, LATE_RECEIVER, COLLECTIVE = range(3)


def _record(fields: str) -> np.dtype:
    return np.dtype([(name, np.int64) for name in fields.split()])


# `label` and `longest` describe the longest clustered burst since the rank last waited: what others wait for.
# `excused` is the group whose last collective ended without the rank, by skewed clocks.
RANK = _record("outside since in_mpi computing label longest posted_at excused")
# The open call, and its longest wait so far. `next` links the threads in one group's synchronising collective.
THREAD = _record("rank depth entry slot flags group queued next wait pattern cause label")
# A communicator: its synchronising collective under way, then its other collectives.
GROUP = _record("head queued fresh inside last_entry last_rank last_label")
LANE = _record("edge start")
# `streak` counts entries to one group's synchronising collective with no exit from any between them.
SWEEP = _record("ranks eager_limit open_calls streak streak_group streak_begin time")


class State(NamedTuple):
    sweep: np.ndarray  # one record
    ranks: np.ndarray
    threads: np.ndarray
    groups: np.ndarray
    lanes: np.ndarray
    offset: np.ndarray  # (ranks, lanes)
    posted: np.ndarray  # the clocks at each rank's latest posting of a receive
    marked: np.ndarray  # the time outside MPI at each lane's latest edge
    gathered: np.ndarray  # (groups, lanes): the latest clocks at an entry to a collective that does not synchronise
    latest: np.ndarray  # (lanes,): scratch


class Tables(NamedTuple):
    site_slots: np.ndarray
    site_flags: np.ndarray
    member_start: np.ndarray
    members: np.ndarray
    edge_lane: np.ndarray
    edge_owner: np.ndarray  # the row of `Totals.outside` for the stretch that follows, or -1


class Totals(NamedTuple):
    ideal: np.ndarray  # of the stretch that follows each edge
    outside: np.ndarray  # (owners, ranks)
    site_waits: np.ndarray  # (slots, patterns)
    rank_caused: np.ndarray
    label_caused: np.ndarray


@tight_kernel
def _outside(rank: Any, time: int) -> int:
    return rank.outside + (time - rank.since) * (rank.in_mpi == 0 or rank.computing > 0)


@tight_kernel
def _advance(rank: Any, time: int) -> None:
    rank.outside, rank.since = _outside(rank, time), time


@tight_kernel
def _read(state: State, rank: int, time: int, clocks: np.ndarray) -> None:
    """Raise `clocks` to the rank's."""
    outside = _outside(state.ranks[U(rank)], time)
    for lane in range(len(clocks)):
        clocks[lane] = max(clocks[lane], outside + state.offset[U(rank), lane])


@tight_kernel
def _raise(state: State, rank: int, time: int, clocks: np.ndarray) -> None:
    """Raise the rank's clocks to `clocks`."""
    outside = _outside(state.ranks[U(rank)], time)
    for lane in range(len(clocks)):
        state.offset[U(rank), lane] = max(state.offset[U(rank), lane] + outside, clocks[lane]) - outside


@rare_kernel
def _follow(state: State, rank: int, leader: int, time: int) -> None:
    _read(state, leader, time, _cleared(state.latest))
    _raise(state, rank, time, state.latest)


@tight_kernel
def _cleared(clocks: np.ndarray) -> np.ndarray:
    for lane in range(len(clocks)):
        clocks[lane] = NEVER
    return clocks


@tight_kernel
def _note_wait(thread: Any, until: int, pattern: int, cause: int, label: int) -> None:
    """A call that waits for several things is put down to the last of them."""
    wait = until - thread.entry
    ahead = wait == thread.wait and (pattern, cause) < (thread.pattern, thread.cause)
    if thread.depth and (wait > thread.wait or ahead):
        thread.wait, thread.pattern, thread.cause, thread.label = wait, pattern, cause, label


@tight_kernel
def _book_wait(state: State, totals: Totals, thread: Any) -> None:
    if thread.wait > 0:
        totals.site_waits[U(thread.slot), U(thread.pattern)] += thread.wait
        totals.rank_caused[U(thread.cause)] += thread.wait
        totals.label_caused[U(thread.label)] += thread.wait
        state.ranks[U(thread.rank)].longest = thread.wait = 0


@rare_kernel
def restart_lane(state: State, tables: Tables, totals: Totals, number: int, time: int) -> None:
    """Book the lane's stretch up to `time`, and set all its clocks to that time."""
    lane = state.lanes[number]
    owner, latest = tables.edge_owner[lane.edge], lane.start
    for rank in range(len(state.ranks)):
        outside = _outside(state.ranks[rank], time)
        latest = max(latest, outside + state.offset[rank, number])
        if owner >= 0:
            totals.outside[owner, rank] += outside - state.marked[rank, number]
        state.offset[rank, number], state.marked[rank, number] = time - outside, outside
    totals.ideal[lane.edge] += latest - lane.start
    lane.start = time


@rare_kernel
def _release(state: State, tables: Tables, totals: Totals, number: int, time: int, anchor: bool) -> None:
    """End a group's synchronising collective, which its first thread is leaving.

    Members that have not entered yet are late only by the skew of their clocks: they take part from where they are,
    and their own call is then passed over. Instances are never counted, so a cut trace needs no special care.
    """
    group, latest = state.groups[number], _cleared(state.latest)
    members = tables.members[tables.member_start[number] : tables.member_start[number + 1]]
    counts = anchor or group.fresh > 0
    if counts and group.queued < len(members):
        for rank in members:
            _read(state, rank, time, latest)
        for rank in members:
            _raise(state, rank, time, latest)
            state.ranks[rank].excused = number
    last, at = state.threads[group.head], group.head
    while at >= 0:
        thread = state.threads[at]
        _read(state, thread.rank, time, latest)
        if (thread.entry, -thread.rank) > (last.entry, -last.rank):
            last = thread
        at = thread.next
    label, at = state.ranks[last.rank].label, group.head
    while at >= 0:
        thread = state.threads[at]
        if counts:
            _raise(state, thread.rank, time, latest)
            _note_wait(thread, last.entry, COLLECTIVE, last.rank, label)
        _book_wait(state, totals, thread)
        own = state.ranks[thread.rank]
        own.excused, own.label, own.longest, thread.queued, at = -1, 0, 0, 0, thread.next
    group.head, group.queued, group.fresh = -1, 0, 0


@rare_kernel
def _enter_collective(state: State, number: int, time: int) -> None:
    sweep, thread = state.sweep[0], state.threads[number]
    group, rank = state.groups[thread.group], state.ranks[thread.rank]
    if thread.flags & SYNCHRONISES:
        thread.queued, thread.next, group.head = 1, group.head, number
        group.queued += 1
        group.fresh += rank.excused != thread.group
        if sweep.streak == 0 or sweep.streak_group != thread.group:
            sweep.streak, sweep.streak_group, sweep.streak_begin = 0, thread.group, thread.entry
        sweep.streak += rank.in_mpi == 1
        sweep.streak_begin = min(sweep.streak_begin, thread.entry)
        return
    if not group.inside:
        _cleared(state.gathered[thread.group])
    if not group.inside or (thread.entry, -thread.rank) > (group.last_entry, -group.last_rank):
        group.last_entry, group.last_rank, group.last_label = thread.entry, thread.rank, rank.label
    group.inside += 1
    _read(state, thread.rank, time, state.gathered[thread.group])


@rare_kernel
def _leave_collective(state: State, tables: Tables, totals: Totals, number: int, time: int) -> bool:
    """Returns whether this is an anchor."""
    sweep, thread = state.sweep[0], state.threads[number]
    anchor = thread.queued > 0 and sweep.streak == sweep.ranks and sweep.open_calls == sweep.ranks
    sweep.streak = 0
    if thread.queued:
        _release(state, tables, totals, thread.group, time, anchor)
    elif thread.flags & GATHERS:
        group = state.groups[thread.group]
        _raise(state, thread.rank, time, state.gathered[thread.group])
        _note_wait(thread, group.last_entry, COLLECTIVE, group.last_rank, group.last_label)
        group.inside -= 1
    return anchor


@tight_kernel
def _holds_sender(state: State, sender: Any, sent_at: int, size: int) -> bool:
    """Whether the call that sent a message is still open, and cannot end before the receive is posted."""
    waits = sender.flags & HANDSHAKES or (sender.flags & BLOCKS and size >= state.sweep[0].eager_limit)
    return sender.depth > 0 and sender.entry <= sent_at and waits > 0


@tight_kernel
def sweep_events(
    events: tuple, rows: tuple, state: State, tables: Tables, totals: Totals, start: int, stop_from: int
) -> int:
    """Take the events from `start` on. Returns how far it got, which is before the end only just after an anchor whose
    collective was entered at `stop_from` or later; that is returned as its negative."""
    keys, row_bits, times = events
    (call_thread, call_begin, call_site, call_group), messages, bursts, first_edge = rows
    senders, receivers, sent_at, posted_at, sizes, sent_clocks, sent_label = messages
    burst_thread, burst_length, burst_label = bursts
    sweep = state.sweep[0]

    for at in range(start, len(keys)):
        key, time = keys[U(at)], times[U(at)]
        kind, row = key >> row_bits & (1 << KIND_BITS) - 1, U(key & (1 << row_bits) - 1)
        if kind == ENTRY:
            thread = state.threads[U(call_thread[row])]
            rank = state.ranks[U(thread.rank)]
            _advance(rank, time)
            rank.in_mpi += 1
            sweep.open_calls += 1
            thread.depth += 1
            if thread.depth == 1:  # a call within another is part of it
                thread.entry, thread.slot = call_begin[row], find_slot(tables.site_slots, call_site[row])
                thread.flags = tables.site_flags[U(thread.slot)]
                if thread.flags & POSTS:
                    rank.posted_at = thread.entry
                    _read(state, thread.rank, time, _cleared(state.posted[U(thread.rank)]))
                if thread.flags & (SYNCHRONISES | GATHERS):
                    thread.group = call_group[row]
                    _enter_collective(state, np.int64(call_thread[row]), time)  # type: ignore[arg-type]
        elif kind == EXIT or kind == INSTANT_EXIT:
            thread, anchor = state.threads[U(call_thread[row])], False
            rank = state.ranks[U(thread.rank)]
            if thread.depth == 1:
                if thread.flags & (SYNCHRONISES | GATHERS):
                    anchor = _leave_collective(state, tables, totals, np.int64(call_thread[row]), time)  # type: ignore[arg-type]
                _book_wait(state, totals, thread)
            _advance(rank, time)
            rank.in_mpi -= 1
            sweep.open_calls -= 1
            thread.depth -= 1
            if anchor and sweep.streak_begin >= stop_from:
                sweep.time = time
                return -(at + 1)
        elif kind == SEND:
            sender, to = state.threads[U(senders[row])], state.threads[U(receivers[row])].rank
            _read(state, sender.rank, time, sent_clocks[row])
            sent_label[row] = state.ranks[U(sender.rank)].label
            latest_post = state.ranks[U(to)].posted_at <= posted_at[row] <= time  # earlier ones are forgotten
            if latest_post and _holds_sender(state, sender, time, sizes[row]):
                _raise(state, sender.rank, time, state.posted[U(to)])
        elif kind == RECEIVE:
            receiver, source = state.threads[U(receivers[row])], state.threads[U(senders[row])].rank
            if sent_at[row] < time:
                _raise(state, receiver.rank, time, sent_clocks[row])
                _note_wait(receiver, sent_at[row], LATE_SENDER, source, sent_label[row])
            else:  # by skewed clocks: the sender is about to send
                _follow(state, receiver.rank, source, time)
                _note_wait(receiver, time, LATE_SENDER, source, state.ranks[U(source)].label)
        elif kind == BURST_END:
            rank = state.ranks[U(state.threads[U(burst_thread[row])].rank)]
            if (burst_length[row], burst_label[row]) > (rank.longest, rank.label):
                rank.longest, rank.label = burst_length[row], burst_label[row]
        elif kind == POST:
            sender, to = state.threads[U(senders[row])], state.threads[U(receivers[row])].rank
            if _holds_sender(state, sender, sent_at[row], sizes[row]):
                _follow(state, sender.rank, to, time)
                _note_wait(sender, time, LATE_RECEIVER, to, state.ranks[U(to)].label)
        elif kind == EDGE:
            edge = first_edge + np.int64(row)
            restart_lane(state, tables, totals, tables.edge_lane[edge], time)
            state.lanes[tables.edge_lane[edge]].edge = edge
        else:
            rank = state.ranks[row if kind == FINISH else U(state.threads[U(burst_thread[row])].rank)]
            _advance(rank, time)
            rank.in_mpi += kind == FINISH
            rank.computing += (kind == RESUME) - (kind == PAUSE)
    return len(keys)
