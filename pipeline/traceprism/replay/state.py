"""What the replay's sweep remembers, looks up and adds up.

A rank's *logical clock* stands still while the rank is in MPI, and jumps forward to the clock of whatever it depends
on. It is the rank's time outside MPI plus an offset. Events are taken in order of real time, so no order of records can
deadlock. There is one set of clocks per *lane*, which restarts at that lane's edges: the run, the focus, the loops and
their iterations are replayed in one pass.

An *anchor* is an instant at which all ranks are in one synchronising collective. All clocks are equal there and nothing
earlier has any effect later, so the stretches between anchors can be replayed apart.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from traceprism.model.operations import MPI_KINDS
from traceprism.model.operations import Operation as Op

NEVER = np.iinfo(np.int64).min // 2  # a clock or time before all others, to which a duration can still be added
LATE_SENDER, LATE_RECEIVER, COLLECTIVE = range(3)  # what a call waits for
RUN, FOCUS = range(2)  # the first two series of stretches, and the rows of `Totals.sites`
MAX_STARTED = 8  # collectives that one thread has under way; an older one is forgotten
TIME_BINS = 40  # of a call's time, in powers of two


class Does(IntEnum):
    """What the replay does at a call, as bits."""

    SYNCHRONISES = 1  # waits for all members, and none leaves before the last has entered
    OVERLAPS = 2  # waits for the members that enter while it is open, as the trace does not say whom it needs
    JOINS = 4  # takes part in its communicator's next collective, and there `Needs` some members
    STARTS = 8  # leaves the waiting to the call that completes its request
    POSTS = 16  # a receive
    SENDS = 32
    HOLDS_LARGE = 64  # a large message's send waits for its receive to be posted
    HOLDS_ANY = 128
    COMPLETES = 256  # requests
    LOOKS = 512  # probes or polls: its time is waiting for whatever the thread next receives or completes
    RECEIVES = 1024
    KEEPS_TIME = 2048  # does work, such as I/O, that an ideal network leaves as long as it is
    OPAQUE = 4096  # may wait for ranks that the trace does not name
    LOCAL = 8192


class Needs(IntEnum):
    """Whose entry a member of a collective waits for."""

    ALL = 0
    ROOT = 1
    ALL_IF_ROOT = 2
    LOWER = 3


_ROOTED = Does.JOINS | Does.HOLDS_LARGE  # with much data, a member also waits for those that it sends to
BEHAVIOURS: dict[Op, int] = {
    Op.SEND: Does.SENDS | Does.HOLDS_LARGE,
    Op.SYNCHRONOUS_SEND: Does.SENDS | Does.HOLDS_ANY,
    Op.BUFFERED_SEND: Does.SENDS,
    Op.START_SEND: Does.SENDS | Does.HOLDS_LARGE | Does.STARTS,
    Op.START_SYNCHRONOUS_SEND: Does.SENDS | Does.HOLDS_ANY | Does.STARTS,
    Op.RECEIVE: Does.POSTS | Does.RECEIVES,
    Op.START_RECEIVE: Does.POSTS | Does.STARTS,
    Op.SEND_RECEIVE: Does.POSTS | Does.RECEIVES | Does.SENDS | Does.HOLDS_LARGE,
    Op.START_REQUESTS: Does.POSTS | Does.HOLDS_LARGE | Does.STARTS,
    Op.PROBE: Does.LOOKS,
    Op.POLL: Does.LOOKS | Does.COMPLETES,
    Op.WAIT: Does.COMPLETES,
    **dict.fromkeys((Op.ALL_TO_ALL, Op.INITIALISE, Op.FINALISE), Does.SYNCHRONISES),
    **dict.fromkeys((Op.ONE_TO_ALL, Op.ALL_TO_ONE), _ROOTED),
    Op.PREFIX: Does.JOINS,
    **dict.fromkeys((Op.SOME_TO_SOME, Op.FENCE), Does.OVERLAPS),
    Op.COLLECTIVE_IO: Does.OVERLAPS | Does.KEEPS_TIME,
    **dict.fromkeys((Op.START_ALL_TO_ALL, Op.START_ONE_TO_ALL, Op.START_ALL_TO_ONE), Does.JOINS | Does.STARTS),
    Op.START_SOME_TO_SOME: Does.STARTS,
    **dict.fromkeys((Op.LOCAL, Op.REMOTE_ACCESS, Op.BEGIN_EXPOSURE), Does.LOCAL),
    **dict.fromkeys((Op.NEIGHBOURHOOD, Op.BEGIN_ACCESS, Op.END_ACCESS, Op.END_EXPOSURE, Op.REMOTE_SYNC), Does.OPAQUE),
    **dict.fromkeys((Op.UNKNOWN, Op.SUMMARISED), Does.OPAQUE),
}
NEEDS = {
    **dict.fromkeys((Op.ONE_TO_ALL, Op.START_ONE_TO_ALL), Needs.ROOT),
    **dict.fromkeys((Op.ALL_TO_ONE, Op.START_ALL_TO_ONE), Needs.ALL_IF_ROOT),
    Op.PREFIX: Needs.LOWER,
}


def behaviour(kind: int, operation: Op) -> int:
    """Nothing for a call whose time the replay keeps as it is, such as one rank's own I/O."""
    return BEHAVIOURS.get(operation, 0) if kind in MPI_KINDS else 0


def _record(*fields: str) -> np.dtype:
    return np.dtype([(name, np.int64) for group in fields for name in group.split()])


RANK = _record(
    "outside since",  # its time outside MPI, up to the time `since`
    "in_mpi computing",  # how many of its threads are
    "label longest",  # the cluster and length of its longest burst since it last waited: what others wait for
    "excused",  # the group whose last collective ended without it, by skewed clocks
    "posts",  # receives so far
)
THREAD = _record(
    "rank depth",
    "entry slot does group bytes in_focus",  # of the open call
    "wait until pattern cause label",  # that call's longest wait so far: for the thread `cause`, up to the time `until`
    "arrivals",  # whether anything has completed in that call
    "queued next",  # the threads in a group's synchronising collective are a linked list
    "round round_group",  # the overlap that it last took part in
    "looked looked_from looked_slot looked_outside",  # time in probes and polls that no wait has claimed yet
    "sent",  # whether the trace has the message of its latest send
    "sending_from has_waited",  # when its first send after a completing call began
    "awaited_until awaited_cause awaited_label",  # the latest receive to be posted for a send that is not complete
    "started",  # collectives that are not complete
)
GROUP = _record(  # a communicator
    "known",  # whether its members are; if not, they are taken to be all ranks
    "head queued fresh",  # its synchronising collective under way
    "round inside",  # its overlap under way
)
ENTRY = _record("id time thread label")  # to an overlap (the latest entry), or by a member to a collective
INSTANCE = _record("id root folded")  # a collective: its root's place among the members, and see `_fold`
MEMBER = _record("last")  # the id of the last collective that it joined
STARTED = _record("entry group member id needs bytes")
LANE = _record("edge start")
SWEEP = _record(
    "ranks open_calls",
    "streak streak_group streak_begin",  # entries to one group's synchronising collective with no exit between them
    "anchors time",  # how many there have been, and the latest
    "in_focus focus_edge",  # whether it is now, and since when
    "waits",  # the rows in the table of waits
)
# Sums by site: its calls, the time in which they did not wait, the part of that in calls whose partners the trace does
# not show, and the bytes that they received or passed.
CALLS, BUSY, OPAQUE, BYTES = range(4)


class State(NamedTuple):
    """Arrays of clocks have a last axis of lanes."""

    sweep: np.ndarray  # one record
    ranks: np.ndarray
    threads: np.ndarray
    groups: np.ndarray
    lanes: np.ndarray
    offset: np.ndarray  # by rank
    marked: np.ndarray  # by rank, the time outside MPI at each lane's latest edge
    post_times: np.ndarray  # by rank, a ring of its latest postings of a receive
    post_clocks: np.ndarray
    awaited: np.ndarray  # by thread, the clocks that its sends need before they are complete
    overlaps: np.ndarray  # by group, its last two overlaps
    overlap_clocks: np.ndarray
    members: np.ndarray
    instances: np.ndarray  # by group, a ring of its latest collectives
    entries: np.ndarray  # by member, a ring of its entries to those
    entry_clocks: np.ndarray
    started: np.ndarray  # by thread
    latest: np.ndarray  # scratch


class Network(NamedTuple):
    """What communication costs in the replay. The default is the ideal network."""

    eager_limit: int
    latency_ns: float = 0.0
    ns_per_byte: float = 0.0
    as_measured: bool = False  # every call keeps the time in which it did not wait


class Tables(NamedTuple):
    site_slots: np.ndarray
    site_does: np.ndarray
    site_needs: np.ndarray
    member_start: np.ndarray  # by group
    members: np.ndarray  # ranks, rising within each group
    first_thread: np.ndarray  # by rank
    edge_lane: np.ndarray
    edge_owner: np.ndarray  # the series of the stretch that follows, if it has a row in `Totals.outside`; or -1
    focus_lane: int
    linked: bool  # whether the trace says which call completes each collective's request
    network: Network


class Totals(NamedTuple):
    """Sums over all ranks are float64, as they can pass 2^63."""

    ideal: np.ndarray  # of the stretch that follows each edge
    outside: np.ndarray  # (series, ranks)
    site_waits: np.ndarray  # (RUN or FOCUS, slots, patterns)
    sites: np.ndarray  # (RUN or FOCUS, slots, sums by site)
    busy_times: np.ndarray  # (slots, TIME_BINS): the focus's calls, by the time in which they did not wait
    rank_caused: np.ndarray
    label_caused: np.ndarray
