"""Findings from how a loop's iterations differ: extra work in some, a rank held up in others, and trends."""

from collections.abc import Iterator

import numpy as np

from traceprism.findings.extra_calls import function_of_extra_calls
from traceprism.findings.scope import Finding, Scope, cluster_place
from traceprism.spans.activity import Activity
from traceprism.structure.slowness import WORK
from traceprism.support.arrays import Columns, length, take
from traceprism.support.units import counted, format_duration

_TOTALS = ["runtime_ns", "useful_total_ns", "useful_max_ns", "useful_instructions", "calls", "inner_iterations"]
COLUMNS = [*_TOTALS, "begin_ns", "end_ns", "ipc", "perturbed", "slow_because", "excess_ns"]
_PARTS = 8  # of a loop, whose medians must keep one direction
_MIN_CHANGE = 0.05
_ONE_WAY = 0.6  # the net change between parts, as a share of all changes between them
_STANDARD_ERRORS = 5  # that a change must exceed
_MEASURES = {  # by cause: the column that shows it, and what it counts
    "inner_iterations": ("inner_iterations", "inner iterations"),
    "calls": ("calls", "calls"),
    "instructions": ("useful_instructions", "instructions"),
    "computation": ("useful_total_ns", "of computation over all threads"),
}


def trend_findings(scope: Scope, activity: Activity) -> Iterator[Finding]:
    """The findings about the iterations of a scope's loop, whose `iterations` have COLUMNS."""
    rows = scope.iterations
    usual = take(rows, ~rows["slow_because"].astype(bool))
    if length(usual) >= _PARTS and (slowing := _falling_ipc(scope, usual) or _slowing(scope, usual)):
        yield slowing
    if length(usual) and length(heavy := take(rows, np.isin(rows["slow_because"], WORK))):
        yield _extra_work(scope, activity, heavy, usual)
    if length(usual) and length(held_up := take(rows, rows["slow_because"] == "noise")):
        cost = scope.weight * float(held_up["excess_ns"].sum())
        who = "rank" if len(activity.first_threads) > 1 else "thread"
        evidence = [f"{_some(scope, held_up)} one {who} is held up, with no more work to do. {_times(held_up)}"]
        yield Finding(
            "perturbation", cost, f"Iterations in which a {who} is held up lose {scope.share(cost)}", evidence
        )


def _extra_work(scope: Scope, activity: Activity, heavy: Columns, usual: Columns) -> Finding:
    cost = scope.weight * float(heavy["excess_ns"].sum())
    cause = max(WORK, key=lambda name: heavy["excess_ns"][heavy["slow_because"] == name].sum())
    typical = take(heavy, heavy["slow_because"] == cause)
    column, noun = _MEASURES[cause]
    more, fewer = (np.median(rows[column]) for rows in (typical, usual))
    # In a loop whose work drifts, they may stand out from their neighbours and not from the whole.
    amounts = f": about {_amount(column, more)} {noun}, against {_amount(column, fewer)}" if more > fewer else ""
    function = function_of_extra_calls(activity, typical, usual) if cause in ("inner_iterations", "calls") else None
    where = f" in {function}" if function else ""
    evidence = [
        f"{_some(scope, heavy)} there is more work{where}{amounts or ' than in those around them'}.",
        _times(heavy),
    ]
    title = f"Extra work{where} in some iterations takes {scope.share(cost)}"
    return Finding("extra_work", cost, title, evidence, function=function)


def _some(scope: Scope, rows: Columns) -> str:
    about = "about " * (scope.weight > 1)
    return f"In {about}{round(scope.weight * length(rows)):,} of {counted(scope.region['iterations'], 'iteration')}"


def _times(rows: Columns) -> str:
    slow, excess = (format_duration(rows[name].mean()) for name in ("runtime_ns", "excess_ns"))
    return f"Such an iteration takes {slow}, of which that accounts for {excess}."


def _amount(column: str, value: float) -> str:
    return format_duration(value) if column.endswith("_ns") else f"{value:,.0f}"


def _levels(values: np.ndarray) -> np.ndarray:
    return np.array([np.median(part) for part in np.array_split(values, _PARTS)])


def _course(values: np.ndarray) -> np.ndarray | None:
    """The levels of the parts of a loop, if they clearly move one way."""
    if np.isnan(values).any():
        return None
    levels = _levels(values)
    change, error = abs(levels[-1] - levels[0]), np.median(np.abs(np.diff(values, 2))) * np.sqrt(_PARTS / len(values))
    least = max(_MIN_CHANGE * levels[0], _ONE_WAY * np.abs(np.diff(levels)).sum(), _STANDARD_ERRORS * error)
    # A change that is over after the first part is the loop settling in, as when a delay spreads to all ranks.
    return levels if change > least and abs(levels[-1] - levels[1]) > change / 2 else None


def _falling_ipc(scope: Scope, rows: Columns) -> Finding | None:
    if (levels := _course(rows["ipc"])) is None or levels[-1] > levels[0]:
        return None
    cost = scope.weight * float(rows["useful_max_ns"].sum() * (1 - levels.mean() / levels[0]))
    evidence = [
        f"IPC falls from {levels[0]:.2f} in the first iterations to {levels[-1]:.2f} in the last. Data that scatters "
        "in memory as the run goes on is a usual cause.",
        *_growing_cluster(scope),
    ]
    return Finding("falling_ipc", cost, f"Falling IPC loses {scope.share(cost)}", evidence)


def _slowing(scope: Scope, rows: Columns) -> Finding | None:
    """The cost comes from the same levels that the evidence gives, so the two agree."""
    if (levels := _course(rows["runtime_ns"].astype(float))) is None or levels[-1] < levels[0]:
        return None
    counts = [len(part) for part in np.array_split(rows["runtime_ns"], _PARTS)]
    cost = min(scope.weight * float((levels - levels[0]) @ counts), scope.runtime_ns)
    evidence = [f"Iterations grow from {format_duration(levels[0])} to {format_duration(levels[-1])}."]
    counted_work = not np.isnan(rows["useful_instructions"]).any()
    for column, noun in list(_MEASURES.values())[: 3 if counted_work else 4]:
        first, *_, last = _levels(rows[column].astype(float))
        if first and last / first >= np.sqrt(levels[-1] / levels[0]):  # it accounts for half the growth
            evidence.append(f"Their work grows from {_amount(column, first)} to {_amount(column, last)} {noun}.")
            title = f"Growing work takes an extra {scope.share(cost)}"
            return Finding("slowing", cost, title, evidence + _growing_cluster(scope))
    first, *_, last = _levels(rows["useful_max_ns"])
    if last - first < (levels[-1] - levels[0]) / 2:  # only waiting grows, which has other causes
        return None
    title = f"Iterations that grow longer take an extra {scope.share(cost)}"
    return Finding("slowing", cost, title, evidence + _growing_cluster(scope))


def _growing_cluster(scope: Scope) -> list[str]:
    rising = [
        ((trend["change"] or 0) * cluster["time_ns"], cluster_place(cluster))
        for cluster in scope.summary["clustering"]["clusters"]
        if scope.holds(cluster) and (trend := cluster["trend"]) and trend["direction"] == "rising"
    ]
    return [f"The cluster that grows most is {max(rising)[1]}."] if rising else []
