"""Each node's time in each scope, and its spread over the ranks, from a band of ranks at a time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from dask.delayed import Delayed

from traceprism.calltree.outline import IDLE, NO_PARENT, Node
from traceprism.calltree.plan import CPU, LEFT_OUT, TreePlan
from traceprism.calltree.tally import Sample
from traceprism.model.window import Window
from traceprism.runtime.graph import map_tasks, reduce_tree, task
from traceprism.store.tables import Table
from traceprism.support.arrays import Columns
from traceprism.support.jit import tight_kernel

BAND_CELLS = 1 << 20  # of nodes, scopes and ranks in memory at once
_SUMS = ("exclusive_ns", "inclusive_ns", "samples", "ranks")


@dataclass(frozen=True, eq=False)
class _Spreader:
    """A *move* takes a share of a host node's time to a node that was sampled during it."""

    plan: TreePlan
    parent: np.ndarray
    on_cpu: np.ndarray  # by node
    samples: np.ndarray  # sorted keys of the hosts and stacks
    move: np.ndarray  # of each of those
    hosts: np.ndarray  # by move
    targets: np.ndarray

    def itself(self) -> _Spreader:
        return self

    def band(self, amounts: Table, ranks: np.ndarray) -> Columns:
        """Arrays by node and scope."""
        plan = self.plan
        exclusive, counts = (
            plan.scopes.members @ sums for sums in self._read(amounts, ranks)
        )  # by node, scope and rank
        self._share_out(exclusive, counts)
        threads = np.bincount(plan.rank[plan.side == CPU], minlength=ranks[-1] + 1)[ranks]
        exclusive[IDLE] = np.outer(plan.scopes.durations, threads) - exclusive[self.on_cpu].sum(axis=0)
        inclusive, samples = with_descendants(self.parent, exclusive), np.zeros(exclusive.shape[:2])
        np.add.at(samples, self.targets, counts.sum(axis=2))
        return {
            "exclusive_ns": exclusive.sum(axis=2),
            "inclusive_ns": inclusive.sum(axis=2),
            "samples": samples,
            "ranks": np.count_nonzero(inclusive, axis=2),
            "min_rank_ns": inclusive.min(axis=2),
            "max_rank_ns": inclusive.max(axis=2),
            "slowest_rank": ranks[inclusive.argmax(axis=2)],
        }

    def _read(self, amounts: Table, ranks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Times by node, and samples by move; both then by class and rank."""
        shape = self.plan.scopes.class_count, len(ranks)
        time, counts = np.zeros((len(self.parent), *shape)), np.zeros((len(self.hosts), *shape))
        for rows in amounts.scan(None, Window(first_thread=ranks[0], end_thread=ranks[-1] + 1)):
            time_class, node = np.divmod(rows["cell"], self.plan.node_count)
            place = time_class * len(ranks) + np.searchsorted(ranks, rows["rank"])
            sums = time
            if rows["stack"].any():  # a row group holds only times or only samples
                sums, node = counts, self.move[np.searchsorted(self.samples, rows["stack"] + node)]
            np.add.at(sums.reshape(-1), node * np.prod(shape) + place, rows["amount"].astype(float))
        return time, counts

    def _share_out(self, time: np.ndarray, counts: np.ndarray) -> None:
        """Divide each rank's time in a host among the stacks sampled in it, in whole nanoseconds that add up."""
        first, after = (np.searchsorted(self.hosts, self.hosts, side) for side in ("left", "right"))
        running = np.concatenate([np.zeros((1, *counts.shape[1:])), counts.cumsum(axis=0)])
        total, available = np.maximum(running[after] - running[first], 1), time[self.hosts]
        upto, before = (np.rint(available * ((edge - running[first]) / total)) for edge in (running[1:], running[:-1]))
        np.subtract.at(time, self.hosts, upto - before)
        np.add.at(time, self.targets, upto - before)


def spread_graph(plan: TreePlan, nodes: Sequence[Node], sampled: Mapping[Sample, int], amounts: Table) -> Delayed:
    """Gives arrays by node and scope. `sampled` has the node of each sample. The spread is of inclusive times."""
    samples = np.array([(*sample, target) for sample, target in sampled.items()], np.int64).reshape(-1, 3)
    moves, move = np.unique(samples[:, ::2], axis=0, return_inverse=True)
    keys = samples[:, 0] + samples[:, 1]
    order = np.argsort(keys)
    parent, on_cpu = np.array([node.parent for node in nodes]), np.array([not node.on_device for node in nodes])
    spreader = _Spreader(plan, parent, on_cpu, keys[order], move[order], *moves.T)
    ranks = counted_ranks(plan)
    size = max(BAND_CELLS // ((len(nodes) + len(moves)) * max(plan.scopes.members.shape)), 1)
    bands = [ranks[first : first + size] for first in range(0, len(ranks), size)]
    return reduce_tree(_join, map_tasks(_band, bands, task(spreader.itself), amounts=amounts))


def counted_ranks(plan: TreePlan) -> np.ndarray:
    """The ranks that have a track in the tree."""
    return np.unique(plan.rank[plan.side != LEFT_OUT])


def with_descendants(parent: np.ndarray, exclusive: np.ndarray) -> np.ndarray:
    """Inclusive sums from exclusive ones, whose first axis is the node."""
    inclusive = np.array(exclusive, order="C")
    _add_to_parents(parent, inclusive.reshape(len(parent), -1))
    return inclusive


@tight_kernel
def _add_to_parents(parent: np.ndarray, sums: np.ndarray) -> None:
    for node in range(len(parent) - 1, -1, -1):
        if parent[node] != NO_PARENT:
            for column in range(sums.shape[1]):
                sums[parent[node], column] += sums[node, column]


def _band(ranks: np.ndarray, spreader: _Spreader, *, amounts: Table) -> Columns:
    return spreader.band(amounts, ranks)


def _join(bands: Sequence[Columns]) -> Columns:
    stacked = {name: np.stack([band[name] for band in bands]) for name in bands[0]}
    slowest = stacked["max_rank_ns"].argmax(axis=0)[None]
    whole = {name: np.take_along_axis(stacked[name], slowest, 0)[0] for name in ("max_rank_ns", "slowest_rank")}
    return (
        whole
        | {"min_rank_ns": stacked["min_rank_ns"].min(axis=0)}
        | {name: stacked[name].sum(axis=0) for name in _SUMS}
    )
