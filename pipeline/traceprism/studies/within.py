"""What happens inside a loop, which a summary does not say: read from the run's tables."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from dask.delayed import Delayed

from traceprism.clustering.labels import NOISE, label_table
from traceprism.model.contexts import Site
from traceprism.model.results.structure import Region
from traceprism.model.window import Window
from traceprism.runtime.graph import MAX_TASKS, compute, map_tasks, reduce_tree
from traceprism.spans.activity import Activity
from traceprism.store.tables import Table
from traceprism.structure.iterations import read_edges
from traceprism.studies.runs import Run
from traceprism.support.arrays import factorize
from traceprism.support.stretches import covered, overlap

_TASK_ROWS = 1 << 20
_SAMPLED_ITERATIONS = 3

Totals = tuple[Counter[int], Counter[int]]  # by key: time, and intervals begun


def calls_per_iteration(run: Run, region: Region) -> list[tuple[Site, float]]:
    """What the first thread calls in a few iterations in the middle of a loop; nothing without the tables."""
    if not (run.activity and run.iterations):
        return []
    edges = read_edges(run.iterations, region["id"])
    edges = edges[max(len(edges) - _SAMPLED_ITERATIONS, 0) // 2 :][:_SAMPLED_ITERATIONS]
    thread = int(run.activity.active_threads[0])
    window = Window(int(edges[0, 0]), int(edges[-1, 1]), thread, thread + 1)
    _, calls = _totals(run.activity.calls, by="site", stretches=edges, window=window)
    return [(run.activity.sites[site], count / len(edges)) for site, count in sorted(calls.items()) if count]


def calls_in_loop(run: Run, region: Region) -> Counter[int]:
    """The calls of each call site, over all iterations and threads."""
    assert run.activity
    return compute("calls in the loop", _in_loop(run, region, run.activity.calls, "site"))[1]


def loop_totals(run: Run, activity: Activity, region: Region) -> tuple[Totals, Counter[int]]:
    """Over all iterations and threads: the time and calls of each call site, and the time of each cluster."""
    assert run.clusters
    graph = _in_loop(run, region, activity.calls, "site"), _in_loop(run, region, label_table(run.clusters), "label")
    calls, (labels, _) = compute("time in the loop", graph)
    return calls, Counter({label - NOISE: time for label, time in labels.items() if label > NOISE})


def _in_loop(run: Run, region: Region, table: Table, by: str) -> Delayed:
    """The graph of a table's `Totals` within a loop, by one of its columns."""
    assert run.iterations
    stretches = covered(read_edges(run.iterations, region["id"]))
    window = Window(int(stretches[0, 0]), int(stretches[-1, 1]))
    blocks = table.within(window).split(max(_TASK_ROWS, table.rows // MAX_TASKS))
    return reduce_tree(_add, map_tasks(_totals, blocks, by=by, stretches=stretches, window=window))


def _totals(table: Table, *, by: str, stretches: np.ndarray, window: Window) -> Totals:
    totals: Totals = Counter(), Counter()
    for rows in table.scan([by, "begin_ns", "end_ns"], window):
        codes, first = factorize(rows[by].astype(np.int64))
        begin = rows["begin_ns"]
        amounts = overlap(stretches, begin, rows["end_ns"]), overlap(stretches, begin, begin + 1)
        for total, amount in zip(totals, amounts, strict=True):
            sums = np.zeros(len(first), np.int64)
            np.add.at(sums, codes, amount)
            total.update(dict(zip(rows[by][first].tolist(), sums.tolist(), strict=True)))
    return totals


def _add(parts: Sequence[Totals]) -> Totals:
    times, counts = (sum(counters, Counter[int]()) for counters in zip(*parts, strict=True))
    return times, counts
