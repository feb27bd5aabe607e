"""The few consecutive iterations that best match their loop."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from traceprism.efficiency.measure import measure
from traceprism.model.results.cuts import ERROR_WEIGHTS, KeptRanks
from traceprism.model.results.efficiency import Factors
from traceprism.model.results.structure import MeasuredRegion
from traceprism.spans.activity import Activity
from traceprism.support.arrays import Columns, length

_TOTALS = ("runtime_ns", "useful_total_ns", "useful_instructions", "useful_cycles")
_SUMMED = (*_TOTALS, "useful_max_ns", "perturbed")
COLUMNS = ["iteration", "begin_ns", "end_ns", *_SUMMED]
MAX_SHARE = 0.2  # of a loop's time, once it has enough iterations to choose from
_ENOUGH = 20  # iterations
_FACTORS = ("parallel_efficiency", "load_balance", "communication_efficiency")
_SHIFTS = 0.5 ** np.arange(1, 8)  # of an iteration
_MEASURED = 6  # candidates of each length that are measured exactly


@dataclass(frozen=True)
class Excerpt:
    first: int  # iteration, from 0
    iterations: int
    begin_ns: int
    end_ns: int
    perturbed: int  # iterations
    error: dict[str, float | None]  # against the loop: efficiencies as differences, the others relative
    kept_ranks: KeptRanks | None = None

    @property
    def misfit(self) -> float:
        return float(_misfit({name: np.array(value or 0.0) for name, value in self.error.items()}))


def _misfit(error: Columns) -> np.ndarray:
    """The worst error, by its weight."""
    return np.max([np.nan_to_num(np.abs(value)) * ERROR_WEIGHTS[name] for name, value in error.items()], axis=0)


def representative(
    activity: Activity, region: MeasuredRegion, rows: Columns, *, count: int | None, tolerance: float, nested: bool
) -> Excerpt:
    """The best `count` iterations; without it, the fewest whose errors are within `tolerance`.

    Perturbed windows, and then long ones, are considered only while none matches the parallel efficiency.
    """
    tried: list[Excerpt] = []
    threads = len(activity.active_threads)
    sums = {name: np.r_[0, np.nan_to_num(rows[name].astype(float)).cumsum()] for name in _SUMMED}
    whole = {name: cast(Factors, region["efficiency"])[name] or 0 for name in _TOTALS} | {
        "iterations": region["iterations"]
    }
    whole["useful_max_ns"] = sums["useful_max_ns"][-1] / sums["runtime_ns"][-1] * whole["runtime_ns"]  # per iteration
    for tier, (counts, clean) in enumerate(_tiers(length(rows), count, nested)):
        firsts = [
            (first, size)
            for size in counts
            for first in _shortlist(sums, whole, size, clean, threads, limited=count is None)
        ]
        tried += _measure(activity, region, rows, firsts)
        if matching := [excerpt for excerpt in tried if excerpt.misfit <= tolerance]:
            return min(matching, key=lambda excerpt: (counts.index(excerpt.iterations), excerpt.misfit))
        if tried and (count or length(rows) < _ENOUGH):
            break
        close = [excerpt for excerpt in tried if abs(excerpt.error["parallel_efficiency"] or 0) <= tolerance]
        if close and tier:
            return min(close, key=lambda excerpt: excerpt.misfit)
    tried = tried or _measure(activity, region, rows, [(int(rows["runtime_ns"].argmin()), 1)])
    if count or length(rows) < _ENOUGH:
        return min(tried, key=lambda excerpt: excerpt.misfit)
    best = min(tried, key=_efficiency_error)
    if _efficiency_error(best) <= 2 * tolerance:
        return best
    return min([best, *_at_other_phases(activity, region, rows, best)], key=_efficiency_error)


def _efficiency_error(excerpt: Excerpt) -> float:
    return abs(excerpt.error["parallel_efficiency"] or 0)


def _at_other_phases(activity: Activity, region: MeasuredRegion, rows: Columns, near: Excerpt) -> list[Excerpt]:
    """As many iterations as `near`, begun a little earlier or later. Where an iteration begins is a convention."""
    first, edges = near.first + 1 - int(rows["iteration"][0]), np.append(rows["begin_ns"], rows["end_ns"][-1])
    starts = first + np.r_[-_SHIFTS, _SHIFTS]
    starts = starts[(starts >= 0) & (starts + near.iterations <= length(rows))]
    times = np.interp([starts, starts + near.iterations], np.arange(len(edges)), edges - edges[0]).astype(np.int64)
    short = times[1] - times[0] <= MAX_SHARE * region["efficiency"]["runtime_ns"]
    windows = [np.array([window]) + edges[0] for window in times.T[short]]
    excerpts = []
    for start, ((begin, end),), measured in zip(
        starts[short], windows, measure(activity, windows, "representative", calls=False), strict=True
    ):
        perturbed = int(rows["perturbed"][int(start) : int(start) + near.iterations + 1].sum())
        error = errors_of(measured.usage.efficiency(), region, near.iterations)
        excerpts.append(
            Excerpt(near.first - first + int(start), near.iterations, int(begin), int(end), perturbed, error)
        )
    return excerpts


def _tiers(total: int, count: int | None, nested: bool) -> Iterator[tuple[list[int], bool]]:
    if count:
        yield from (([min(count, total)], clean) for clean in (True, False))
        return
    most = max(1, int(MAX_SHARE * total))
    # Two iterations show a repeat; one does too if it holds a loop. A long loop keeps its cut under 1%.
    few = [size for size in ((1, 2, 3, 4, 6, 8) if nested else (2, 3, 4, 6, 8, 1)) if size <= most]
    many = [size for size in (5, 7, 10, 12, 16, 24, 32, 48, 64, 96, 128) if size <= most]
    short = [size for size in many if total < 1000 or size < total / 110]
    yield from ((few, True), (short, True), (few + short, False), (many[len(short) :], False))


def _shortlist(
    sums: Columns, whole: dict[str, float], size: int, clean: bool, threads: int, *, limited: bool
) -> list[int]:
    """First iterations of the windows that look best by the running `sums` of per-iteration totals."""
    window = {name: total[size:] - total[:-size] for name, total in sums.items()}

    def gap(top: str, bottom: str, *, relative: bool = False) -> np.ndarray:
        usual = whole[top] / (whole[bottom] or 1)
        return (window[top] / window[bottom].clip(min=1) - usual) / (usual or 1 if relative else 1)

    error = {
        "parallel_efficiency": gap("useful_total_ns", "runtime_ns") / threads,
        "communication_efficiency": gap("useful_max_ns", "runtime_ns"),
        "ipc": gap("useful_instructions", "useful_cycles", relative=True),
        "period": window["runtime_ns"] / size / (whole["runtime_ns"] / whole["iterations"]) - 1,
    }
    allowed = (window["perturbed"] == 0) | (not clean)
    if limited and whole["iterations"] >= _ENOUGH:
        allowed &= window["runtime_ns"] <= MAX_SHARE * whole["runtime_ns"]
    firsts = np.flatnonzero(allowed)
    overall = firsts[np.argsort(_misfit(error)[firsts], kind="stable")[: _MEASURED - 1]]
    closest = firsts[np.argsort(np.abs(error["parallel_efficiency"][firsts]), kind="stable")[:1]]
    return list(dict.fromkeys([*overall.tolist(), *closest.tolist()]))


def _measure(
    activity: Activity, region: MeasuredRegion, rows: Columns, windows: list[tuple[int, int]]
) -> list[Excerpt]:
    edges = [np.array([[rows["begin_ns"][first], rows["end_ns"][first + size - 1]]]) for first, size in windows]
    return [
        Excerpt(
            int(rows["iteration"][first]) - 1,
            size,
            int(begin),
            int(end),
            int(rows["perturbed"][first : first + size].sum()),
            errors_of(measured.usage.efficiency(), region, size),
        )
        for (first, size), ((begin, end),), measured in zip(
            windows, edges, measure(activity, edges, "representative", calls=False), strict=True
        )
    ]


def errors_of(part: Mapping[str, Any], region: MeasuredRegion, iterations: int) -> dict[str, float | None]:
    """Of the efficiency of some of a loop's iterations, against the loop's."""
    whole = cast(Any, region["efficiency"])
    error = {name: None if None in (part[name], whole[name]) else part[name] - whole[name] for name in _FACTORS}
    error["ipc"] = part["ipc"] / whole["ipc"] - 1 if part["ipc"] and whole["ipc"] else None
    error["period"] = part["runtime_ns"] / iterations / (whole["runtime_ns"] / region["iterations"]) - 1
    return error
