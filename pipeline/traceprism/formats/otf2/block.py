"""What the interpreter remembers of each location, and the block of rows that it fills."""

from typing import NamedTuple

import numpy as np

HEADROOM = 512  # more rows of any table than one record makes
PENDING, CANCELLED = -1, -2  # in place of a receive's time


def record(*names: str, **others: str) -> np.dtype:
    return np.dtype([*((name, "i8") for name in names), *others.items()])


THREAD = record(
    *("thread", "rank", "type", "outside", "offset", "stack", "stack_size", "requests", "request_slots"),  # given
    *("now", "ticks", "begun", "done", "state", "since", "depth", "excess", "off", "flush_begin", "flush_end"),
    *("mpi_depth", "mpi_state", "mpi_entry", "mpi_ticks"),  # of the MPI call that it is in; depth 0 is none
    "has_window",  # whether that call has been given a window's communicator
    *("line", "caller"),  # where the next call is made from: its line and its calling context, counted from 1
    *("links_sends", "requested"),  # whether it records the completions of sends; how many requests it has started
    "switched_out",
    drift="f8",
)
# One end of a message. `order` is when it was posted, and `key` a hash of its ranks, communicator and tag.
END = record("key", "order", "time", "size", "tag", thread="i4", receiver="i4")
# Of one thread: from a request's start to its completion, with a LinkKind; or a kind below, with a hash of the team.
STRETCH = record("team", "begin_ns", "end_ns", kind="i4", thread="i4")
FORKS, MEMBER = -1, -2  # from a fork to its join; from a member's begin to its end
FRAME = record("since", "team")  # kept only for forks, teams and threads. The team is 0 until it is known
FAULTS = (
    *("regions_never_left", "regions_never_entered", "regions_too_deep", "nested_mpi_calls"),
    *("undefined_references", "times_before_zero", "unmatched_sends"),
)
TABLES = ("states", "events", "pairs", "sends", "receives", "late", "stretches")
TALLY = record(*TABLES, "earlier_receives", *FAULTS)


class Memory(NamedTuple):
    threads: np.ndarray
    stacks: np.ndarray  # of callees
    frames: np.ndarray  # beside `stacks`
    requests: np.ndarray
    totals: np.ndarray  # by location, each counter's last reading
    receives_any: np.ndarray  # by rank
    fields: np.ndarray


class Block(NamedTuple):
    """Columns of one length, filled as far as `tally` says."""

    tally: np.ndarray
    state_thread: np.ndarray
    state_begin: np.ndarray
    state_end: np.ndarray
    state: np.ndarray
    event_thread: np.ndarray
    event_time: np.ndarray
    event_pairs: np.ndarray
    event_ticks: np.ndarray
    pair_type: np.ndarray
    pair_value: np.ndarray
    sends: np.ndarray
    receives: np.ndarray  # in the order of posting; completion fills them in
    late: np.ndarray  # completed receives that an earlier block holds
    late_rows: np.ndarray
    stretches: np.ndarray


def new_block(rows: int) -> Block:
    dtypes = ["i4", "i8", "i8", "i4", "i4", "i8", "i4", "i8", "u4", "i8", END, END, END, "i8", STRETCH]
    return Block(np.zeros(1, TALLY), *(np.empty(rows + HEADROOM, dtype) for dtype in dtypes))
