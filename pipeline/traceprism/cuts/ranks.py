"""The ranks that stand for all in the cut of a very wide run, and their weights."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from traceprism.model.window import Window
from traceprism.runtime.graph import compute, map_tasks
from traceprism.store.selection import Ranges, Selection, format_ranges, parse_ranges
from traceprism.store.store import MESSAGES, Store
from traceprism.store.tables import Table

MAX_RANKS = 1024  # more add nothing that a viewer can show
MIN_RANKS = 16
_CULPRITS, _PARTNERS = 64, 16  # one rank in so many of those kept, at most, is a culprit or a culprit's partner


@dataclass(frozen=True)
class RankSample:
    ranks: np.ndarray  # rising
    weights: np.ndarray  # how many ranks each stands for
    culprits: np.ndarray

    @property
    def ranges(self) -> Ranges:
        return parse_ranges(format_ranges(self.ranks))

    def mean(self, rank: np.ndarray, values: np.ndarray) -> float:
        """The weighted mean of the kept ranks' threads, given every thread's rank and value."""
        kept = np.isin(rank, self.ranks)
        return float(np.average(values[kept], weights=self.weights[self.ranks.searchsorted(rank[kept])]))


def sample_ranks(
    store: Store, window: Window, rank: np.ndarray, useful_ns: np.ndarray, groups: Sequence[str], count: int
) -> RankSample:
    """About `count` ranks: those that compute most, their partners in messages, and one of each stratum of the rest.

    `rank` and `useful_ns` are by thread. A stratum is equally many ranks of one of `groups`, with like useful time.
    """
    ranks, row = np.unique(rank, return_inverse=True)
    useful, most = np.bincount(row, useful_ns), np.zeros(len(ranks))
    np.maximum.at(most, row, useful_ns)
    culprits = ranks[np.argsort(-most, kind="stable")[: -(-count // _CULPRITS)]]
    partners = _partners(store, window, culprits)[: max(count // _PARTNERS, 2)]
    weights = np.isin(ranks, [*culprits, *partners]).astype(int)

    group = np.zeros(len(ranks), int)
    for number, members in enumerate(groups, 1):
        group[Selection(0, 0, parse_ranges(members)).keeps_ranks(ranks)] = number
    rest = np.flatnonzero(weights == 0)
    per_rank = (count - weights.sum()) / max(len(rest), 1)
    for number in np.unique(group[rest]):
        ordered = (rows := rest[group[rest] == number])[np.argsort(useful[rows], kind="stable")]
        for stratum in np.array_split(ordered, int(np.clip(per_rank * len(rows), 1, len(rows)))):
            weights[stratum[np.abs(useful[stratum] - useful[stratum].mean()).argmin()]] = len(stratum)
    return RankSample(ranks[weights > 0], weights[weights > 0], np.sort(culprits))


def _partners(store: Store, window: Window, culprits: np.ndarray) -> np.ndarray:
    """The other ranks that exchange messages with the culprits in `window`, by falling number of messages."""
    rank = store.threads["rank"]
    blocks = store.table(MESSAGES).within(window).split()
    found = compute(
        "partners", map_tasks(_peers, blocks, window=window, threads=np.flatnonzero(np.isin(rank, culprits)))
    )
    peers, messages = np.unique(rank[np.concatenate([np.empty(0, np.int32), *found])], return_counts=True)
    peers = peers[np.argsort(-messages, kind="stable")]
    return peers[~np.isin(peers, culprits)]


def _peers(messages: Table, *, window: Window, threads: np.ndarray) -> np.ndarray:
    """The thread at the other end of each message of `threads`."""
    peers = [np.empty(0, np.int32)]
    for rows in messages.scan(["sender", "receiver"], window):
        peers += [
            rows["receiver"][np.isin(rows["sender"], threads)],
            rows["sender"][np.isin(rows["receiver"], threads)],
        ]
    return np.concatenate(peers)
