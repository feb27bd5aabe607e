"""What every task of a replay shares."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from traceprism.model.links import LinkKind
from traceprism.replay.state import FOCUS, NEEDS, NEVER, Does, Needs, Network, Tables, behaviour
from traceprism.spans.activity import Activity
from traceprism.store.store import LINKS, Store
from traceprism.support.arrays import Columns, hash_slots, index_keys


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
                (np.full(len(free_from), NEVER), times),
                (np.arange(len(free_from)), lanes),
                (np.full(len(free_from), -1), owned),
            )
        )
        order = np.argsort(time, kind="stable")
        time, lane, owner = time[order], lane[order], owner[order]
        starts = [np.flatnonzero(owner == number) for number in range(len(series))]
        return cls(time, lane, np.where(owner < owners, owner, -1), starts)


@dataclass(frozen=True)
class ReplayPlan:
    tables: Tables
    edge_time: np.ndarray
    group_keys: np.ndarray  # sorted: application << 32 | communicator
    thread_key: np.ndarray  # the key of each thread's unknown communicator
    rank: np.ndarray  # of each thread
    finish_time: np.ndarray  # of each rank
    active_ranks: int
    overlapping: bool  # whether a rank may compute on one thread while another is in MPI
    labels: int

    @property
    def lanes(self) -> int:
        return int(self.tables.edge_lane.max()) + 1

    def has_calls(self, does: int) -> bool:
        return bool((self.tables.site_does & does).any())


def make_plan(*, store: Store, activity: Activity, edges: Edges, labels: int, network: Network) -> ReplayPlan:
    """Waits are put down to the clusters below `labels`."""
    rank, ranks, counted = store.threads["rank"].astype(np.int64), store.manifest.ranks, activity.active_threads
    thread_key, members = store.threads["application"].astype(np.int64) << 32, activity.members
    keys = np.r_[thread_key[members["thread"]] | members["communicator"], thread_key[counted]]
    group_keys = np.union1d(keys, thread_key)
    pairs = group_keys.searchsorted(keys) * ranks + rank[np.r_[members["thread"], counted]]
    group, member = np.divmod(np.unique(pairs), ranks)
    starts = group.searchsorted(np.arange(len(group_keys) + 1))

    finish = np.full(ranks, store.span.begin)
    np.maximum.at(finish, rank[counted], activity.thread_totals["end_ns"][counted])
    active = len(np.unique(rank[counted]))
    focus_lane = int(edges.lane[edges.owner == FOCUS].max(initial=-1))
    linked = any((rows["kind"] == LinkKind.COLLECTIVE_REQUEST).any() for rows in _links_if_needed(store, activity))
    tables = Tables(
        *_site_tables(activity),
        starts,
        member,
        rank.searchsorted(np.arange(ranks)),
        edges.lane,
        edges.owner,
        focus_lane,
        linked,
        network,
    )
    return ReplayPlan(tables, edges.time, group_keys, thread_key, rank, finish, active, len(counted) > active, labels)


def _links_if_needed(store: Store, activity: Activity) -> Iterable[Columns]:
    started = Does.JOINS | Does.STARTS
    needed = any(behaviour(site.kind, site.operation) & started == started for site in activity.index.sites)
    return store.table(LINKS).scan(["kind"]) if needed else ()


def _site_tables(activity: Activity) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A hash table of the sites, and by its slots what each does and whom it needs."""
    sites = activity.index.sites
    slots = hash_slots(2 * len(sites))
    places = index_keys(np.array([site.site for site in sites], np.int64), slots)
    does, needs = np.zeros((2, len(slots)), np.int64)
    does[places] = [behaviour(site.kind, site.operation) for site in sites]
    needs[places] = [NEEDS.get(site.operation, Needs.ALL) for site in sites]
    if "root" not in activity.index.call_columns:
        rooted = np.isin(needs, (Needs.ROOT, Needs.ALL_IF_ROOT))
        does[rooted] = np.where(does[rooted] & Does.STARTS, Does.STARTS, Does.OVERLAPS)
    return slots, does, needs
