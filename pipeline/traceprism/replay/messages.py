"""Point-to-point messages in the replay.

A message's `clocks` are its sender's at the send. If the send waits for its receive to be posted, a *rendezvous*, they
then rise to the receiver's at the posting.
"""

from typing import NamedTuple

import numpy as np

from traceprism.replay.clocks import cleared, merge, note_wait, raise_to, read, time_outside, transfer_time
from traceprism.replay.state import LATE_RECEIVER, LATE_SENDER, NEVER, Does, State, Tables
from traceprism.support.jit import rare_kernel, tight_kernel

U = np.uint64
EAGER, BLOCKING, REQUESTED = range(3)  # how a message holds its sender: not at all, in the send, or in a later call


class Messages(NamedTuple):
    sender: np.ndarray
    receiver: np.ndarray
    logical_send_ns: np.ndarray
    logical_receive_ns: np.ndarray  # when its receive was posted
    size: np.ndarray
    completed_ns: np.ndarray  # when its send's request was, or NEVER if the trace does not say
    clocks: np.ndarray
    label: np.ndarray  # the cluster that its sender last computed; for a rendezvous, whichever end was later
    holds: np.ndarray


@tight_kernel
def post(state: State, number: int, time: int) -> None:
    """Remember the rank's clocks, for a rendezvous whose send comes later."""
    rank = state.ranks[U(number)]
    at, rank.posts = U(rank.posts & (state.post_times.shape[1] - 1)), rank.posts + 1
    state.post_times[U(number), at] = time
    read(state, number, time, cleared(state.post_clocks[U(number), at]))


@tight_kernel
def send(state: State, tables: Tables, messages: Messages, row: int, time: int) -> None:
    sender = state.threads[U(messages.sender[row])]
    read(state, sender.rank, time, messages.clocks[row])
    messages.label[row], sender.sent = state.ranks[U(sender.rank)].label, 1
    large = sender.does & Does.HOLDS_LARGE and messages.size[row] >= tables.network.eager_limit
    if sender.depth and (large or sender.does & Does.HOLDS_ANY):
        messages.holds[row] = REQUESTED if sender.does & Does.STARTS else BLOCKING
        if messages.logical_receive_ns[row] <= time:
            _meet_earlier_post(state, tables, messages, row, time)


@rare_kernel
def _meet_earlier_post(state: State, tables: Tables, messages: Messages, row: int, time: int) -> None:
    """A posting that has left the ring adds no dependency."""
    to, ring = state.threads[messages.receiver[row]].rank, state.post_times.shape[1]
    posts = state.ranks[to].posts
    for number in range(posts - 1, max(posts - ring, 0) - 1, -1):
        if state.post_times[to, number % ring] <= messages.logical_receive_ns[row]:
            merge(messages.clocks[row], state.post_clocks[to, number % ring])
            break
    _hold_sender(state, tables, messages, row, time, NEVER)


@rare_kernel
def meet_later_post(state: State, tables: Tables, messages: Messages, row: int, time: int) -> None:
    """The receive is posted now. Its send may be over already, if the library in fact buffered the message."""
    sender, sent = state.threads[messages.sender[row]], messages.logical_send_ns[row]
    if messages.holds[row] == BLOCKING:
        pending = sender.depth > 0 and sender.entry <= sent
    elif messages.completed_ns[row] != NEVER:
        pending = messages.completed_ns[row] >= time
    else:  # taken to be complete once the thread has waited and then begun to send again
        pending = sent >= sender.sending_from
    if not (pending and sent >= state.sweep[0].time):
        messages.holds[row] = EAGER
        return
    to = state.threads[messages.receiver[row]].rank
    read(state, to, time, messages.clocks[row])
    messages.label[row] = state.ranks[to].label
    _hold_sender(state, tables, messages, row, time, time)


@rare_kernel
def _hold_sender(state: State, tables: Tables, messages: Messages, row: int, time: int, posted: int) -> None:
    """`posted` is when the receive was, if that was after the send."""
    number = messages.sender[row]
    sender, delay = state.threads[number], transfer_time(tables, messages.size[row])
    if messages.holds[row] == BLOCKING:
        raise_to(state, sender.rank, time, messages.clocks[row], delay)
        note_wait(sender, posted, LATE_RECEIVER, messages.receiver[row], messages.label[row])
    elif messages.completed_ns[row] == NEVER:  # the next completing call is taken to be the one
        for lane in range(len(state.lanes)):
            state.awaited[number, lane] = max(state.awaited[number, lane], messages.clocks[row, lane] + delay)
        ahead = posted == sender.awaited_until and messages.receiver[row] < sender.awaited_cause
        if posted > sender.awaited_until or ahead:
            sender.awaited_cause, sender.awaited_label = messages.receiver[row], messages.label[row]
        sender.awaited_until = max(sender.awaited_until, posted, 0)


@rare_kernel
def complete_send(state: State, tables: Tables, messages: Messages, row: int, time: int) -> None:
    """The trace says that the message's request is completed now."""
    sender, sent, posted = (
        state.threads[messages.sender[row]],
        messages.logical_send_ns[row],
        messages.logical_receive_ns[row],
    )
    if messages.holds[row] == REQUESTED and posted <= time and sent >= state.sweep[0].time:
        raise_to(state, sender.rank, time, messages.clocks[row], transfer_time(tables, messages.size[row]))
        note_wait(
            sender, posted if posted > sent else NEVER, LATE_RECEIVER, messages.receiver[row], messages.label[row]
        )


@rare_kernel
def complete_awaited(state: State, number: int, time: int) -> None:
    """A completing call ends, and is taken to complete the sends whose receives have been posted."""
    thread = state.threads[number]
    raise_to(state, thread.rank, time, state.awaited[number], 0)
    note_wait(thread, thread.awaited_until, LATE_RECEIVER, thread.awaited_cause, thread.awaited_label)
    cleared(state.awaited[number])
    thread.awaited_until = NEVER


@tight_kernel
def receive(state: State, tables: Tables, messages: Messages, row: int, time: int) -> None:
    number, sent = messages.sender[row], messages.logical_send_ns[row]
    receiver, source = state.threads[U(messages.receiver[row])], state.threads[U(number)].rank
    delay = transfer_time(tables, messages.size[row])
    if sent >= time:  # by skewed clocks: the sender is about to send
        read(state, source, time, messages.clocks[row])
        messages.label[row], sent = state.ranks[U(source)].label, time
    elif receiver.looked_outside != NEVER and sent <= receiver.entry and messages.holds[row] == EAGER:
        delay += time_outside(state.ranks[U(receiver.rank)], time) - receiver.looked_outside  # the probe needed it
    if sent >= state.sweep[0].time:
        raise_to(state, receiver.rank, time, messages.clocks[row], delay)
        note_wait(receiver, sent, LATE_SENDER, number, messages.label[row])
    receiver.arrivals, receiver.bytes = 1, max(receiver.bytes, 0) + max(messages.size[row], 0)
