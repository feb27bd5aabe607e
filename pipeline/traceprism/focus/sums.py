"""Each thread's and each site's totals within some stretches of a run."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from traceprism.model.window import Window
from traceprism.runtime.graph import MAX_TASKS, compute, map_tasks, reduce_tree, task
from traceprism.spans.activity import Activity
from traceprism.spans.sums import ALL_TIME, BURST_SUMS, add_bursts, merge_calls, sum_calls
from traceprism.store.tables import Part, Table
from traceprism.support.arrays import Columns
from traceprism.support.stretches import duration, without

_TASK_ROWS = 1 << 20


def sums_within(activity: Activity, run: Window, stretches: np.ndarray) -> tuple[Columns, dict[int, tuple[int, int]]]:
    """The BURST_SUMS of each thread, and by site the number of calls and their time.

    Stretches that make up most of the run are measured as the run's totals less the rest, which reads little.
    """
    by_difference = 2 * duration(stretches) > run.end - run.begin
    read = without(ALL_TIME, stretches) if by_difference else stretches
    shared, threads = task(np.copy, a=read), len(activity.thread_totals["rank"])
    columns = [name for name in ("instructions", "cycles", activity.index.cpu_clock) if name in activity.counters]
    clock = activity.index.cpu_clock if activity.index.cpu_clock in columns else None
    bursts = map_tasks(
        _sum_bursts, _blocks(activity.bursts, read), shared, threads=threads, columns=columns, clock=clock
    )
    calls = map_tasks(_sum_calls, _blocks(activity.calls, read), shared)
    sums, sites = compute("focus", (reduce_tree(sum, bursts, fan_in=3), reduce_tree(_merge, calls)))
    by_thread, by_site = dict(zip(BURST_SUMS, sums.T, strict=True)), {}
    for site in activity.index.sites:
        count, time, *_ = sites.get(site.site, (0, 0))
        by_site[site.site] = (site.calls - count, site.total_ns - time) if by_difference else (count, time)
    if by_difference:
        by_thread = {name: activity.thread_totals[name] - outside for name, outside in by_thread.items()}
    return by_thread, by_site


def _touches(part: Part, stretches: np.ndarray) -> bool:
    return bool(stretches[:, 1].searchsorted(part.begin, "right") < stretches[:, 0].searchsorted(part.end, "right"))


def _blocks(table: Table, stretches: np.ndarray) -> list[Table]:
    table = replace(table, parts=tuple(part for part in table.parts if _touches(part, stretches)))
    return table.split(max(_TASK_ROWS, table.rows // MAX_TASKS))


def _scan(table: Table, stretches: np.ndarray, names: Sequence[str]) -> Iterator[Columns]:
    groups = (group for group in table.row_groups() if _touches(group[0].groups[group[1]], stretches))
    return (file.read(index, [*names, "begin_ns", "end_ns"]) for file, index in groups)


def _sum_bursts(
    bursts: Table, stretches: np.ndarray, *, threads: int, columns: list[str], clock: str | None
) -> np.ndarray:
    sums = np.zeros((threads, len(BURST_SUMS)), np.int64)
    for rows in _scan(bursts, stretches, ["thread", *columns]):
        add_bursts(sums, rows, clock, stretches)
    return sums


def _sum_calls(calls: Table, stretches: np.ndarray) -> dict[int, list[int]]:
    return _merge([sum_calls(rows, stretches) for rows in _scan(calls, stretches, ["site"])])


def _merge(parts: Sequence[dict[int, list[int]]]) -> dict[int, list[int]]:
    whole: dict[int, list[int]] = {}
    for part in parts:
        merge_calls(whole, part)
    return whole
