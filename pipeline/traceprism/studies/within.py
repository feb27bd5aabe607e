"""What happens inside a loop, which a summary does not say: read from the run's tables."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from traceprism.clustering.labels import NOISE, label_table
from traceprism.model.contexts import Site
from traceprism.model.results.structure import Region
from traceprism.model.window import Window
from traceprism.runtime.graph import MAX_TASKS, compute, map_tasks, reduce_tree
from traceprism.spans.activity import Activity
from traceprism.store.tables import Table
from traceprism.structure.iterations import read_iterations
from traceprism.studies.runs import Run
from traceprism.support.arrays import factorize

_TASK_ROWS = 1 << 20
_SAMPLED_ITERATIONS = 3

Totals = tuple[Counter[int], Counter[int]]  # by key: time, and intervals begun


def calls_per_iteration(run: Run, region: Region) -> list[tuple[Site, float]]:
    """What the first thread calls in a few iterations in the middle of a loop; nothing without the tables."""
    if not (run.activity and run.iterations):
        return []
    starts, ends = _iterations(run, region)
    middle = slice(first := max(len(starts) - _SAMPLED_ITERATIONS, 0) // 2, first + _SAMPLED_ITERATIONS)
    starts, ends, thread = starts[middle], ends[middle], int(run.activity.active_threads[0])
    window = Window(int(starts[0]), int(ends[-1]), thread, thread + 1)
    _, calls = _totals(run.activity.calls, by="site", stretches=(starts, ends), window=window)
    return [(run.activity.sites[site], count / len(starts)) for site, count in sorted(calls.items()) if count]


def loop_totals(run: Run, activity: Activity, region: Region) -> tuple[Totals, Counter[int]]:
    """Over all iterations and threads: the time and calls of each call site, and the time of each cluster."""
    assert run.clusters
    starts, ends = _iterations(run, region)
    joined = starts[1:] == ends[:-1]
    stretches = starts[np.r_[True, ~joined]], ends[np.r_[~joined, True]]
    window, graph = Window(int(starts[0]), int(ends[-1])), []
    for table, by in ((activity.calls, "site"), (label_table(run.clusters), "label")):
        blocks = table.within(window).split(max(_TASK_ROWS, table.rows // MAX_TASKS))
        graph.append(reduce_tree(_add, map_tasks(_totals, blocks, by=by, stretches=stretches, window=window)))
    calls, (labels, _) = compute("time in the loop", graph)
    return calls, Counter({label - NOISE: time for label, time in labels.items() if label > NOISE})


def _iterations(run: Run, region: Region) -> tuple[np.ndarray, np.ndarray]:
    assert run.iterations
    rows = read_iterations(run.iterations, ["begin_ns", "end_ns"], region=region["id"])
    return rows["begin_ns"], rows["end_ns"]


def _totals(table: Table, *, by: str, stretches: tuple[np.ndarray, np.ndarray], window: Window) -> Totals:
    starts, ends = stretches
    earlier = np.r_[0, np.cumsum(ends - starts)]

    def covered(times: np.ndarray) -> np.ndarray:
        at = np.maximum(starts.searchsorted(times, "right") - 1, 0)
        return earlier[at] + np.clip(times - starts[at], 0, ends[at] - starts[at])

    totals: Totals = Counter(), Counter()
    for rows in table.scan([by, "begin_ns", "end_ns"], window):
        codes, first = factorize(rows[by].astype(np.int64))
        before = covered(rows["begin_ns"])
        amounts = covered(rows["end_ns"]) - before, covered(rows["begin_ns"] + 1) - before
        for total, amount in zip(totals, amounts, strict=True):
            sums = np.zeros(len(first), np.int64)
            np.add.at(sums, codes, amount)
            total.update(dict(zip(rows[by][first].tolist(), sums.tolist(), strict=True)))
    return totals


def _add(parts: Sequence[Totals]) -> Totals:
    times, counts = (sum(counters, Counter[int]()) for counters in zip(*parts, strict=True))
    return times, counts
