"""A clustering of a trace, ready to label its bursts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from dask.delayed import Delayed

from traceprism.clustering.features import Space, durations
from traceprism.clustering.labels import NOISE
from traceprism.model.results.clustering import ClusteringParameters
from traceprism.runtime.graph import compute, map_tasks, reduce_tree, task
from traceprism.store.tables import Table
from traceprism.support.arrays import Columns

Finder = Callable[[np.ndarray], np.ndarray]  # points to positions in a table of clusters; -1 is its last entry


@dataclass(frozen=True)
class Fitted:
    """`find` gives each point a position in `ids`, so clusters can be merged and renumbered without fitting again."""

    space: Space
    find: Finder
    ids: np.ndarray  # per position, the cluster from 1, or 0 for noise
    bursts: np.ndarray  # per id
    times: np.ndarray
    parameters: ClusteringParameters
    landmarks: tuple[np.ndarray, np.ndarray] | None = None  # points that span all clusters, and the bursts at each

    def label(self, points: np.ndarray) -> np.ndarray:
        return self.ids.take(self.find(points)) if len(points) else np.empty(0, np.int64)

    def label_bursts(self, bursts: Columns) -> np.ndarray:
        """The label of each burst, as it is stored: why it is left out, or else `NOISE` plus its cluster."""
        labels, clustered, points = self.space.screen(bursts)
        labels[clustered] = NOISE + self.label(points)
        return labels

    def first(self, count: int) -> np.ndarray:
        """The groups that make noise of all but the first `count` clusters."""
        ids = np.arange(len(self.times))
        return ids * (ids <= count)

    def regrouped(self, groups: np.ndarray) -> tuple[Fitted, np.ndarray]:
        """Cluster c joins `groups[c]`, 0 being noise, and all are numbered by falling time. Also each c's new id."""
        bursts, times = np.bincount(groups, self.bursts), np.bincount(groups, self.times)
        merged, new = replace(self, ids=groups[self.ids], bursts=bursts, times=times).numbered_by(times)
        return merged, new[groups]

    def numbered_by(self, times: np.ndarray) -> tuple[Fitted, np.ndarray]:
        """The clusters numbered by falling `times`, less any that are empty; and each cluster's new id."""
        order = 1 + np.argsort(-times[1:], kind="stable")
        order = np.append(0, order[self.bursts[order] > 0])
        new = np.zeros(len(times), np.int64)
        new[order] = np.arange(len(order))
        return replace(self, ids=new[self.ids], bursts=self.bursts[order], times=self.times[order]), new


def shared(value: Any) -> Delayed:
    """A large constant as one node of the graph, so that it travels once to each worker and not once to each task."""
    return task(_identity, value=value)


def _identity(value: Any) -> Any:
    return value


def fit_by_pass(
    blocks: Sequence[Table], space: Space, find: Finder, count: int, parameters: ClusteringParameters
) -> Fitted:
    """Number by falling time the `count` clusters that `find` tells apart."""
    graph = reduce_tree(sum, map_tasks(_totals, blocks, shared(find), space=space, count=count))
    bursts, times = compute("ranking clusters", graph)
    ids = np.append(np.arange(1, count + 1), 0)
    return Fitted(space, find, ids, bursts, times, parameters).regrouped(np.arange(count + 1))[0]


def _totals(block: Table, find: Finder, *, space: Space, count: int) -> np.ndarray:
    totals = np.zeros((2, count + 1))
    for bursts in block.scan(space.columns):
        _, rows, points = space.screen(bursts)
        if len(rows):
            ids = find(points) + 1
            totals += np.bincount(ids, minlength=count + 1), np.bincount(ids, durations(bursts)[rows], count + 1)
    return totals
