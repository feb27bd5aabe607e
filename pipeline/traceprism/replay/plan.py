"""What every task of a replay shares."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from traceprism.replay import kernels
from traceprism.replay.semantics import call_flags
from traceprism.spans.activity import Activity
from traceprism.store.store import Store
from traceprism.support.arrays import hash_slots, index_keys


@dataclass(frozen=True)
class Edges:
    """The instants at which lanes restart, in time order."""

    time: np.ndarray
    lane: np.ndarray
    owner: np.ndarray
    starts: list[np.ndarray]  # per series, the edge at which each of its stretches begins

    @classmethod
    def of(cls, series: Sequence[np.ndarray], owners: int) -> Edges:
        """For (n, 2) arrays of sorted, disjoint stretches. Series that lie apart in time share a lane. The first
        `owners` series have each rank's time outside MPI measured."""
        free_from: list[int] = []
        times, lanes, owned = [], [], []
        for number in np.argsort([own[0, 0] for own in series], kind="stable"):
            own = series[number]
            free = next((lane for lane, time in enumerate(free_from) if time <= own[0, 0]), len(free_from))
            free_from[free : free + 1] = [own[-1, 1]]
            kept = np.column_stack([np.ones(len(own), bool), np.r_[own[:-1, 1] != own[1:, 0], True]])
            times.append(own[kept])
            lanes.append(np.full(kept.sum(), free))
            owned.append(np.broadcast_to([number, -1], own.shape)[kept])
        # Each lane opens with an edge of no series, so that every instant follows one.
        time, lane, owner = (
            np.concatenate([opening, *rest])
            for opening, rest in (
                (np.full(len(free_from), kernels.NEVER), times),
                (np.arange(len(free_from)), lanes),
                (np.full(len(free_from), -1), owned),
            )
        )
        order = np.argsort(time, kind="stable")
        time, lane, owner = time[order], lane[order], owner[order]
        starts = [np.flatnonzero(owner == number) for number in range(len(series))]
        return cls(time, lane, np.where(owner < owners, owner, -1), starts)


@dataclass(frozen=True)
class Plan:
    tables: kernels.Tables
    edge_time: np.ndarray
    group_keys: np.ndarray  # sorted `group_key`s
    thread_key: np.ndarray  # the `group_key` of each thread's unknown communicator
    rank: np.ndarray  # of each thread
    finish_time: np.ndarray  # of each rank
    active_ranks: int
    overlapping: bool  # whether a rank may compute on one thread while another is in MPI
    labels: int
    eager_limit: int

    @property
    def lanes(self) -> int:
        return int(self.tables.edge_lane.max()) + 1


def make_plan(*, store: Store, activity: Activity, edges: Edges, labels: int, eager_limit: int) -> Plan:
    rank, ranks = store.threads["rank"].astype(np.int64), store.manifest.ranks
    thread_key, members = store.threads["application"].astype(np.int64) << 32, activity.members
    keys = thread_key[members["thread"]] | members["communicator"]
    group_keys = np.union1d(keys, thread_key)
    group, member = np.divmod(np.unique(group_keys.searchsorted(keys) * ranks + rank[members["thread"]]), ranks)

    sites = activity.index.sites
    slots = hash_slots(2 * len(sites))
    flags = np.zeros(len(slots), np.int64)
    flags[index_keys(np.array([site.site for site in sites], np.int64), slots)] = [call_flags(site) for site in sites]

    finish = np.full(ranks, store.span.begin)
    np.maximum.at(finish, rank[activity.active_threads], activity.thread_totals["end_ns"][activity.active_threads])
    active = len(np.unique(rank[activity.active_threads]))
    starts = group.searchsorted(np.arange(len(group_keys) + 1))
    tables = kernels.Tables(slots, flags, starts, member, edges.lane, edges.owner)
    overlapping = len(activity.active_threads) > active
    return Plan(tables, edges.time, group_keys, thread_key, rank, finish, active, overlapping, labels, eager_limit)
