"""The last pass: write every burst's label, and add up what describes each cluster."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from traceprism.clustering.features import DURATION, READING_SLACK_NS, durations
from traceprism.clustering.fitted import Fitted, shared
from traceprism.clustering.labels import LABELS, NOISE
from traceprism.clustering.sampling import draws
from traceprism.runtime.graph import compute, map_tasks, reduce_tree
from traceprism.store.tables import Part, Table, TableWriter
from traceprism.support.arrays import Columns, concat, take
from traceprism.support.jit import kernel

BLOCK_ROWS = 1 << 17  # least bursts in a task; small, so that threads finish together
EXAMPLES = 256  # bursts kept of each cluster, about
# Per counter: the usable readings, their sum, the base and the time of their bursts; and the absurd readings.
MEASURED, TOTAL, BASE, TIME, ABSURD = range(5)
LABEL = " label"  # not a possible counter name


@dataclass(frozen=True)
class Tally:
    """Arrays have a row per label, up to the last described cluster, and one more for all other clusters."""

    totals: np.ndarray  # (label, 2): bursts and time
    rank_times: np.ndarray  # (rank, label)
    period_times: np.ndarray  # (period, label); the first is before the loop, the last after it
    counters: np.ndarray  # (counter, label, 5)
    ipc_terms: np.ndarray  # (label, 2): the instructions and cycles of the bursts that have a usable reading of both
    examples: Columns
    parts: list[Part]


@dataclass(frozen=True)
class TallyPlan:
    fitted: Fitted
    described: int  # clusters
    counters: Sequence[str]
    rank: np.ndarray  # per thread
    period_edges: np.ndarray

    @property
    def base(self) -> str:
        """What counters are extrapolated by: something that every clustered burst has."""
        return "instructions" if "instructions" in self.fitted.space.counters else DURATION


def label_bursts(bursts: Table, plan: TallyPlan, folder: Path) -> Tally:
    cells = (int(plan.rank.max(initial=0)) + 1) * (NOISE + plan.described)
    blocks = bursts.split(max(BLOCK_ROWS, 2 * cells))  # a task's per-rank totals must not outweigh its bursts
    graph = reduce_tree(_merge, map_tasks(_tally, enumerate(blocks), shared(plan), folder=folder), fan_in=4)
    tally = compute("labelling bursts", graph)
    order = np.lexsort((tally.examples["thread"], tally.examples["begin_ns"]))
    return replace(tally, examples=take(tally.examples, order))


def _tally(job: tuple[int, Table], plan: TallyPlan, *, folder: Path) -> Tally:
    number, block = job
    fitted, rows = plan.fitted, NOISE + plan.described + 2
    sums = np.zeros((rows, 2)), np.zeros((plan.rank.max(initial=0) + 1, rows))
    period_times, counters = (
        np.zeros((len(plan.period_edges) + 1, rows)),
        np.zeros((len(plan.counters), rows, ABSURD + 1)),
    )
    ipc_terms, chances, limits = np.zeros((rows, 2)), np.zeros(rows), fitted.space.rate_limits
    chances[NOISE:-1] = EXAMPLES / np.maximum(fitted.bursts[: plan.described + 1], 1)
    examples = [block.layout.empty() | {LABEL: np.empty(0, np.int32)}]
    writer = TableWriter(folder, LABELS, f"{number:06}")
    for bursts in block.scan():
        bursts[DURATION] = durations(bursts)
        labels = fitted.label_bursts(bursts)
        writer.write(bursts | {"label": labels})
        np.minimum(labels, rows - 1, out=labels)
        interval = bursts["thread"], bursts["begin_ns"], bursts[DURATION]
        _add_times(labels, *interval, plan.rank, plan.period_edges, *sums, period_times)
        for name, totals in zip(plan.counters, counters, strict=True):
            _add_counter(labels, bursts[name], bursts[plan.base], bursts[DURATION], limits[name], totals)
        if "instructions" in limits and "cycles" in limits:
            terms = bursts["instructions"], bursts["cycles"], bursts[DURATION]
            _add_ipc_terms(labels, *terms, (limits["instructions"], limits["cycles"]), ipc_terms)
        drawn = draws(bursts["thread"], bursts["begin_ns"]) < chances.take(labels)
        examples.append(take(bursts | {LABEL: labels}, drawn))
    return Tally(*sums, period_times, counters, ipc_terms, concat(examples), writer.close())


def _merge(parts: Sequence[Tally]) -> Tally:
    names = "totals", "rank_times", "period_times", "counters", "ipc_terms"
    sums = {name: np.asarray(sum(getattr(part, name) for part in parts)) for name in names}
    files = [file for part in parts for file in part.parts]
    return Tally(**sums, examples=concat([part.examples for part in parts]), parts=files)


@kernel
def _add_times(
    labels: np.ndarray,
    thread: np.ndarray,
    begin: np.ndarray,
    duration: np.ndarray,
    rank: np.ndarray,
    edges: np.ndarray,
    totals: np.ndarray,
    rank_times: np.ndarray,
    period_times: np.ndarray,
) -> None:
    """A burst belongs to the period that holds its middle."""
    period = 0
    for row in range(len(labels)):
        label, middle = labels[row], begin[row] + duration[row] // 2
        while period < len(edges) and edges[period] <= middle:
            period += 1
        while period > 0 and edges[period - 1] > middle:
            period -= 1
        totals[label, 0] += 1
        totals[label, 1] += duration[row]
        rank_times[rank[thread[row]], label] += duration[row]
        period_times[period, label] += duration[row]


@kernel
def _add_counter(
    labels: np.ndarray, values: np.ndarray, base: np.ndarray, duration: np.ndarray, limit: float, totals: np.ndarray
) -> None:
    for row in range(len(labels)):
        label = labels[row]
        if values[row] > limit * (duration[row] + READING_SLACK_NS):
            totals[label, ABSURD] += 1
        elif values[row] >= 0:
            totals[label, MEASURED] += 1
            totals[label, TOTAL] += values[row]
            totals[label, BASE] += base[row]
            totals[label, TIME] += duration[row]


@kernel
def _add_ipc_terms(
    labels: np.ndarray,
    instructions: np.ndarray,
    cycles: np.ndarray,
    duration: np.ndarray,
    limits: tuple[float, float],
    totals: np.ndarray,
) -> None:
    for row in range(len(labels)):
        time = duration[row] + READING_SLACK_NS
        if 0 < instructions[row] <= limits[0] * time and 0 < cycles[row] <= limits[1] * time:
            totals[labels[row], 0] += instructions[row]
            totals[labels[row], 1] += cycles[row]
