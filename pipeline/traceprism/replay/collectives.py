"""Collectives in the replay, in three ways.

Those that *synchronise* are matched by real time alone, as all members are inside at once. So are *overlaps*, where the
trace does not say whom a member needs. The others, rooted or not blocking, are *instances*, matched by counting each
member's calls since the last anchor.
"""

from typing import Any

from traceprism.replay.clocks import cleared, merge, note_wait, raise_to, read, shift, transfer_time
from traceprism.replay.state import COLLECTIVE, MAX_STARTED, NEVER, Does, Needs, State, Tables
from traceprism.support.jit import rare_kernel, tight_kernel

_NOT_YET, _NOBODY = -1, -2  # in place of the member that a collective waits for


@rare_kernel
def pay_for_collective(state: State, tables: Tables, rank: int, group: int, size: int) -> None:
    """On a network that is not ideal, a collective takes the steps of a binary tree."""
    members, steps = tables.member_start[group + 1] - tables.member_start[group], 0
    while 1 << steps < members:
        steps += 1
    shift(state, rank, steps * transfer_time(tables, size))


@tight_kernel
def _is_later(time: int, thread: int, entry: Any) -> bool:
    return time > entry.time or (time == entry.time and thread < entry.thread)


@rare_kernel
def enter_synchronising(state: State, number: int) -> None:
    sweep, thread = state.sweep[0], state.threads[number]
    group, rank = state.groups[thread.group], state.ranks[thread.rank]
    thread.queued, thread.next, group.head = 1, group.head, number
    group.queued += 1
    group.fresh += rank.excused != thread.group
    if sweep.streak == 0 or sweep.streak_group != thread.group:
        sweep.streak, sweep.streak_group, sweep.streak_begin = 0, thread.group, thread.entry
    sweep.streak += rank.in_mpi == 1
    sweep.streak_begin = min(sweep.streak_begin, thread.entry)


@rare_kernel
def release(state: State, tables: Tables, number: int, time: int, anchor: bool) -> int:
    """End a group's synchronising collective, which its first thread is leaving. Returns the list of its threads.

    Members that have not entered yet are late only by the skew of their clocks: they take part from where they are,
    and their own call is then passed over. Instances are never counted, so a cut trace needs no special care.
    """
    group, latest = state.groups[number], cleared(state.latest)
    members = tables.members[tables.member_start[number] : tables.member_start[number + 1]]
    counts = anchor or group.fresh > 0
    if counts and group.known and group.queued < len(members):
        for rank in members:
            read(state, rank, time, latest)
        for rank in members:
            raise_to(state, rank, time, latest, 0)
            state.ranks[rank].excused = number
    head = last = at = group.head
    while at >= 0:
        thread = state.threads[at]
        read(state, thread.rank, time, latest)
        if (thread.entry, -at) > (state.threads[last].entry, -last):
            last = at
        at = thread.next
    label, at = state.ranks[state.threads[last].rank].label, head
    while at >= 0:
        thread = state.threads[at]
        if counts:
            raise_to(state, thread.rank, time, latest, 0)
            note_wait(thread, state.threads[last].entry, COLLECTIVE, last, label)
        pay_for_collective(state, tables, thread.rank, number, thread.bytes)
        rank = state.ranks[thread.rank]
        rank.excused, rank.label, rank.longest, thread.queued, at = -1, 0, 0, 0, thread.next
    group.head, group.queued, group.fresh = -1, 0, 0
    return head


@rare_kernel
def enter_overlap(state: State, number: int, time: int) -> None:
    """A new overlap begins when nobody is inside, or when a thread comes back while others have yet to leave."""
    thread = state.threads[number]
    group = state.groups[thread.group]
    if not group.inside or (thread.round_group == thread.group and thread.round == group.round):
        group.round, group.inside = group.round + 1, 0
    last, clocks = state.overlaps[thread.group, group.round & 1], state.overlap_clocks[thread.group, group.round & 1]
    if not group.inside:
        cleared(clocks)
    if not group.inside or _is_later(thread.entry, number, last):
        last.id, last.time, last.thread, last.label = group.round, thread.entry, number, state.ranks[thread.rank].label
    thread.round, thread.round_group, group.inside = group.round, thread.group, group.inside + 1
    read(state, thread.rank, time, clocks)


@rare_kernel
def leave_overlap(state: State, number: int, time: int) -> None:
    thread = state.threads[number]
    group, last = state.groups[thread.group], state.overlaps[thread.group, thread.round & 1]
    group.inside -= thread.round == group.round
    if last.id == thread.round:
        raise_to(state, thread.rank, time, state.overlap_clocks[thread.group, thread.round & 1], 0)
        note_wait(thread, last.time, COLLECTIVE, last.thread, last.label)


@rare_kernel
def join_instance(state: State, tables: Tables, number: int, time: int, is_root: bool) -> None:
    """Enter the group's next collective, and add it to those that the thread has started."""
    thread, ring = state.threads[number], state.entries.shape[1]
    low, high = tables.member_start[thread.group], tables.member_start[thread.group + 1]
    while high - low > 1:
        middle = (low + high) >> 1
        low, high = (middle, high) if tables.members[middle] <= thread.rank else (low, middle)
    member = state.members[low]
    member.last = max(member.last, state.sweep[0].anchors << 32) + 1  # so counting starts again at each anchor
    instance, entry = state.instances[thread.group, member.last % ring], state.entries[low, member.last % ring]
    if instance.id < member.last:
        instance.id, instance.root, instance.folded = member.last, _NOT_YET, tables.member_start[thread.group]
    if is_root and instance.id == member.last:
        instance.root = low
    entry.id, entry.time, entry.thread, entry.label = member.last, thread.entry, number, state.ranks[thread.rank].label
    read(state, thread.rank, time, cleared(state.entry_clocks[low, member.last % ring]))
    if thread.started == MAX_STARTED:
        _forget(state, number, 0)
    started, thread.started = state.started[number, thread.started], thread.started + 1
    started.entry, started.group, started.member, started.id = thread.entry, thread.group, low, member.last
    started.needs, started.bytes = tables.site_needs[thread.slot], thread.bytes


@tight_kernel
def _forget(state: State, number: int, at: int) -> None:
    state.threads[number].started -= 1
    for place in range(at, state.threads[number].started):
        state.started[number, place] = state.started[number, place + 1]


@rare_kernel
def _fold(state: State, tables: Tables, started: Any, last: int) -> bool:
    """Make the entry of each member up to `last` stand for all before it too. False if one has not entered yet."""
    slot = started.id % state.entries.shape[1]
    instance = state.instances[started.group, slot]
    while instance.folded <= last:
        member = instance.folded
        entry = state.entries[member, slot]
        if entry.id != started.id:
            return False
        if member > tables.member_start[started.group]:
            before = state.entries[member - 1, slot]
            merge(state.entry_clocks[member, slot], state.entry_clocks[member - 1, slot])
            if _is_later(before.time, before.thread, entry):
                entry.time, entry.thread, entry.label = before.time, before.thread, before.label
        instance.folded += 1
    return True


@rare_kernel
def _needed_entry(state: State, tables: Tables, started: Any) -> int:
    """The member whose entry stands for all that a collective waits for."""
    instance = state.instances[started.group, started.id % state.entries.shape[1]]
    if instance.id != started.id or started.id >> 32 != state.sweep[0].anchors:  # too long ago to be known
        return _NOBODY
    if started.needs == Needs.ROOT:
        return _NOBODY if instance.root == started.member else instance.root
    if started.needs == Needs.ALL_IF_ROOT and instance.root != started.member:
        return _NOBODY
    last = started.member if started.needs == Needs.LOWER else tables.member_start[started.group + 1] - 1
    return last if _fold(state, tables, started, last) else _NOT_YET


@rare_kernel
def complete_instance(state: State, tables: Tables, number: int, at: int, time: int) -> None:
    """End the collective at this place among those that the thread has started."""
    thread, started = state.threads[number], state.started[number, at]
    member, slot = _needed_entry(state, tables, started), started.id % state.entries.shape[1]
    if member >= 0 and state.entries[member, slot].id == started.id:
        entry = state.entries[member, slot]
        raise_to(state, thread.rank, time, state.entry_clocks[member, slot], 0)
        note_wait(thread, entry.time, COLLECTIVE, entry.thread, entry.label)
    elif (
        member == _NOT_YET and started.needs != Needs.ROOT
    ):  # by skewed clocks: the first that is missing is about to enter
        late = tables.members[state.instances[started.group, slot].folded]
        read(state, late, time, cleared(state.latest))
        raise_to(state, thread.rank, time, state.latest, 0)
        note_wait(thread, time, COLLECTIVE, tables.first_thread[late], state.ranks[late].label)
    pay_for_collective(state, tables, thread.rank, started.group, started.bytes)
    thread.arrivals = 1
    _forget(state, number, at)


@rare_kernel
def complete_linked(state: State, tables: Tables, number: int, began: int, time: int) -> None:
    """The trace says that the collective which the thread started at `began` is completed now."""
    for at in range(state.threads[number].started - 1, -1, -1):
        if state.started[number, at].entry <= began:
            complete_instance(state, tables, number, at, time)
            return


@rare_kernel
def complete_ready(state: State, tables: Tables, number: int, time: int) -> None:
    """A completing call ends, and the trace does not say for which requests.

    It is taken to complete the oldest collective whose members have entered. If it received messages, it is taken to
    do so only if that collective was the last thing that it could have waited for. A wait that can be for nothing
    else completes the oldest in any case.
    """
    thread = state.threads[number]
    for at in range(thread.started):
        started = state.started[number, at]
        member = _needed_entry(state, tables, started)
        if member != _NOT_YET:
            entered = state.entries[member, started.id % state.entries.shape[1]].time if member >= 0 else NEVER
            if not thread.arrivals or entered > max(thread.entry, thread.until):
                complete_instance(state, tables, number, at, time)
                return
    if not (thread.arrivals or thread.sent or thread.does & Does.LOOKS):
        complete_instance(state, tables, number, 0, time)


@tight_kernel
def overlaps_too(tables: Tables, thread: Any) -> bool:
    """Whether a rooted collective moves so much data that its members wait for those they send to."""
    return thread.does & Does.JOINS and thread.does & Does.HOLDS_LARGE and thread.bytes >= tables.network.eager_limit
