"""Reading and moving the ranks' logical clocks, and booking what calls wait for."""

from typing import Any

import numpy as np

from traceprism.replay.state import BUSY, FOCUS, NEVER, RUN, Does, State, Tables, Totals
from traceprism.support.jit import rare_kernel, tight_kernel

U = np.uint64
_MAY_FOLLOW_LOOKING = Does.RECEIVES | Does.COMPLETES


@tight_kernel
def time_outside(rank: Any, time: int) -> int:
    return rank.outside + (time - rank.since) * (rank.in_mpi == 0 or rank.computing > 0)


@tight_kernel
def advance(rank: Any, time: int) -> None:
    rank.outside, rank.since = time_outside(rank, time), time


@tight_kernel
def cleared(clocks: np.ndarray) -> np.ndarray:
    for lane in range(len(clocks)):
        clocks[lane] = NEVER
    return clocks


@tight_kernel
def merge(clocks: np.ndarray, others: np.ndarray) -> None:
    for lane in range(len(clocks)):
        clocks[lane] = max(clocks[lane], others[lane])


@tight_kernel
def read(state: State, rank: int, time: int, clocks: np.ndarray) -> None:
    """Raise `clocks` to the rank's."""
    outside = time_outside(state.ranks[U(rank)], time)
    for lane in range(len(clocks)):
        clocks[lane] = max(clocks[lane], outside + state.offset[U(rank), lane])


@tight_kernel
def raise_to(state: State, rank: int, time: int, clocks: np.ndarray, delay: int) -> None:
    """Raise the rank's clocks to `delay` after `clocks`."""
    outside = time_outside(state.ranks[U(rank)], time)
    for lane in range(len(clocks)):
        state.offset[U(rank), lane] = max(state.offset[U(rank), lane], clocks[lane] + delay - outside)


@tight_kernel
def shift(state: State, rank: int, delay: int) -> None:
    for lane in range(state.offset.shape[1]):
        state.offset[U(rank), lane] += delay


@rare_kernel
def keep_time(state: State, rank: int, time: int, busy: int) -> None:
    """Count the last `busy` before `time` as outside MPI, in each lane only as far back as its latest edge."""
    state.ranks[rank].outside += busy
    for lane in range(len(state.lanes)):
        earlier = max(state.lanes[lane].start - (time - busy), 0)
        state.offset[rank, lane] -= earlier
        state.marked[rank, lane] += earlier


@tight_kernel
def transfer_time(tables: Tables, size: int) -> int:
    return np.int64(tables.network.latency_ns + tables.network.ns_per_byte * max(size, 0))  # type: ignore[return-value]


@tight_kernel
def note_wait(thread: Any, until: int, pattern: int, cause: int, label: int) -> None:
    """The open call needed what the thread `cause` did at `until`. Of several needs, the last is what it waited for.

    The probes and polls just before the call waited for the same.
    """
    wait = max(until - thread.entry, 0)
    if thread.looked and thread.does & _MAY_FOLLOW_LOOKING:
        wait += min(thread.looked, max(until - thread.looked_from, 0))
    ahead = until == thread.until and (pattern, cause) < (thread.pattern, thread.cause)
    if thread.depth and wait and (not thread.wait or until > thread.until or ahead):
        thread.wait, thread.until, thread.pattern, thread.cause, thread.label = wait, until, pattern, cause, label


@tight_kernel
def book_wait(state: State, totals: Totals, waits: np.ndarray, number: int) -> None:
    """Add the wait of a thread's open call to the totals and to the table `waits`."""
    thread, sweep = state.threads[U(number)], state.sweep[0]
    looked = thread.wait - max(thread.until - thread.entry, 0)
    slot = U(thread.looked_slot if 2 * looked > thread.wait else thread.slot)
    for scope in range(RUN, FOCUS + (thread.in_focus & sweep.in_focus)):
        totals.site_waits[scope, slot, U(thread.pattern)] += thread.wait
        totals.sites[scope, U(thread.looked_slot), BUSY] -= looked
    totals.rank_caused[U(state.threads[U(thread.cause)].rank)] += thread.wait
    totals.label_caused[U(thread.label)] += thread.wait
    row, sweep.waits = U(sweep.waits), sweep.waits + 1
    waits[0, row], waits[1, row], waits[2, row] = number, thread.until - thread.wait, thread.until
    waits[3, row], waits[4, row], waits[5, row] = slot, thread.pattern, thread.cause
    state.ranks[U(thread.rank)].longest, thread.wait, thread.looked = 0, 0, thread.looked - looked


@rare_kernel
def restart_lane(state: State, tables: Tables, totals: Totals, number: int, time: int) -> None:
    """Book the lane's stretch up to `time`, and set all its clocks to that time."""
    lane = state.lanes[number]
    owner, latest = tables.edge_owner[lane.edge], lane.start
    for rank in range(len(state.ranks)):
        outside = time_outside(state.ranks[rank], time)
        latest = max(latest, outside + state.offset[rank, number])
        if owner >= 0:
            totals.outside[owner, rank] += outside - state.marked[rank, number]
        state.offset[rank, number], state.marked[rank, number] = time - outside, outside
    totals.ideal[lane.edge] += latest - lane.start
    lane.start = time
