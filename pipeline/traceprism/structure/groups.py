"""Groups of ranks that may run different loops, by what they call and how often."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from traceprism.model.contexts import Site
from traceprism.model.operations import Operation
from traceprism.model.tracks import TrackKind
from traceprism.model.window import Window
from traceprism.runtime.graph import MAX_TASKS, compute, map_tasks, reduce_tree
from traceprism.signals.spectra import group_ranks
from traceprism.spans.activity import Activity
from traceprism.store.tables import Table
from traceprism.support.arrays import Columns, factorize
from traceprism.support.jit import tight_kernel

MAX_GROUPS = 6  # the smaller ones beyond these are taken to be like the largest
_DIMENSIONS = 32
# Between unit vectors. Ranks with no site in common are 1.41 apart, and those that share two thirds of their calls 0.8.
_SAME_CODE = 0.9
_OTHER_PACE = 1.25  # a gap in the ranks' sorted numbers of calls


@dataclass(frozen=True)
class Group:
    threads: np.ndarray  # of each of its ranks, the first that works
    code: int  # shared by groups that call the same sites, and differ only in how often


@dataclass(frozen=True)
class _SomeRanks(Activity):
    ranks: np.ndarray

    @cached_property
    def thread_totals(self) -> Columns:
        totals = Activity(self.path).thread_totals
        return totals | {"has_state": totals["has_state"] * np.isin(totals["rank"], self.ranks)}


def ranks_alone(activity: Activity, ranks: np.ndarray) -> Activity:
    """The run as efficiencies see it if only these ranks count."""
    return _SomeRanks(activity.path, ranks)


def token_counts(activity: Activity) -> np.ndarray:
    """Per thread, the length of its sequence."""
    return np.maximum(activity.thread_totals["calls"], activity.thread_totals["bursts"])


def reads_calls(activity: Activity, thread: int) -> bool:
    """Whether a thread's sequence is its calls. With far fewer of those than bursts, it is its bursts."""
    return bool(4 * activity.thread_totals["calls"][thread] >= activity.thread_totals["bursts"][thread])


def leading_threads(activity: Activity, min_tokens: int) -> np.ndarray:
    """Of each rank, the first thread with so long a sequence, or its busiest stream where kernels tell more.

    They do if they have more names than the hosts' calls, as when a host only launches and waits.
    """
    working, sites = np.flatnonzero(token_counts(activity) >= min_tokens), activity.index.sites
    if 2 * sum(site.operation == Operation.KERNEL for site in sites) > len(sites):
        is_stream = activity.tracks["kind"][working] == TrackKind.DEVICE_STREAM
        working = working[np.argsort(-activity.thread_totals["useful_ns"][working] * is_stream, kind="stable")]
    return working[np.unique(activity.thread_totals["rank"][working], return_index=True)[1]]


def find_groups(activity: Activity, threads: np.ndarray, window: Window) -> list[Group]:
    """The group of the first thread, and then the others by falling size. Code is compared within `window`."""
    if len(threads) < 2:
        return [Group(threads, 0)] * len(threads)
    tokens, code = token_counts(activity), group_ranks(_site_directions(activity, threads, window), _SAME_CODE).group
    order = np.lexsort((tokens[threads], code))
    parted = (np.diff(code[order]) != 0) | (np.diff(np.log(tokens[threads][order])) > np.log(_OTHER_PACE))
    members = [np.sort(rows) for rows in np.split(order, np.flatnonzero(parted) + 1)]
    members.sort(key=lambda rows: (rows[0] != 0, -len(rows), rows[0]))
    if rest := members[MAX_GROUPS:]:
        largest = max(range(MAX_GROUPS), key=lambda at: len(members[at]))
        members[largest] = np.r_[members[largest], *rest]
    return [Group(threads[rows], int(code[rows[0]])) for rows in members[:MAX_GROUPS]]


def _site_directions(activity: Activity, threads: np.ndarray, window: Window) -> np.ndarray:
    """Per thread, its calls by site, projected at random to a short unit vector. Angles are about kept."""
    calls = activity.calls.within(window)
    if not calls.rows or not reads_calls(activity, threads[0]):
        return np.zeros((len(threads), 1))
    row_of = np.full(len(activity.thread_totals["rank"]), -1, np.int32)
    row_of[threads] = np.arange(len(threads))
    blocks = calls.split(max(1 << 22, _DIMENSIONS * len(threads), calls.rows // MAX_TASKS))
    signs = {site.site: _signs(site) for site in activity.index.sites}
    sums = compute(
        "rank groups", reduce_tree(sum, map_tasks(_project, blocks, row_of=row_of, signs=signs, window=window))
    )
    return sums / np.linalg.norm(sums, axis=1, keepdims=True).clip(min=1)


def _signs(site: Site) -> int:
    """Random bits for a call and its callers, or 0 for a call that is made for as long as a rank waits.

    A site's own number will not do: in a library without symbols it differs from rank to rank.
    """
    if site.operation in (Operation.POLL, Operation.LOCAL, Operation.REMOTE_SYNC):
        return 0
    place = [(frame.function, frame.line) for frame in site.callers]
    return int.from_bytes(hashlib.blake2b(repr((site.name, place)).encode(), digest_size=_DIMENSIONS // 8).digest())


def _project(calls: Table, *, row_of: np.ndarray, signs: dict[int, int], window: Window) -> np.ndarray:
    sums = np.zeros((row_of.max() + 1, _DIMENSIONS), np.int64)
    for rows in calls.scan(["thread", "site"], window):
        code, first = factorize(rows["site"])
        by_code = np.array([signs[site] for site in rows["site"][first].tolist()], np.int64)
        _add_signs(row_of[rows["thread"]], by_code[code], sums)
    return sums


@tight_kernel
def _add_signs(row: np.ndarray, signs: np.ndarray, sums: np.ndarray) -> None:
    for call in range(len(row)):
        if row[call] >= 0 and signs[call]:
            for dimension in range(_DIMENSIONS):
                sums[row[call], dimension] += 2 * ((signs[call] >> dimension) & 1) - 1
