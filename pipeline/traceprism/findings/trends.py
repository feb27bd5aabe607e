"""Findings from how a loop's iterations differ."""

from collections.abc import Iterator

import numpy as np

from traceprism.findings.scope import Finding, Scope, cluster_place
from traceprism.support.arrays import Columns, length, take
from traceprism.support.units import format_duration

COLUMNS = ["runtime_ns", "useful_max_ns", "ipc", "perturbed"]
_PARTS = 8  # of a loop, whose medians must keep one direction
_MIN_CHANGE = 0.05


def trend_findings(scope: Scope) -> Iterator[Finding]:
    if scope.iterations is None or scope.region is None:
        return
    rows = scope.iterations
    steady = take(rows, ~rows["perturbed"])
    if length(steady) >= _PARTS and (slowing := _falling_ipc(scope, steady) or _slowing(scope, steady)):
        yield slowing
    if length(steady) and (held_up := rows["runtime_ns"][rows["perturbed"]]).size:
        usual = np.median(steady["runtime_ns"])
        cost = scope.weight * float((held_up - usual).clip(0).sum())
        causes = ", ".join(
            f"{cause} {count:,}" for cause, count in scope.region["perturbed_iterations"].items() if count
        )
        evidence = [
            f"Of {scope.region['iterations']:,} iterations, some are perturbed ({causes}). They average "
            f"{format_duration(held_up.mean())}, against {format_duration(usual)} for the rest."
        ]
        yield Finding("perturbation", cost, f"Perturbed iterations lose {scope.share(cost)}", evidence)


def _course(values: np.ndarray) -> tuple[float, float] | None:
    """The first and last level of values that clearly move one way."""
    if np.isnan(values).any():
        return None
    levels = np.array([np.median(part) for part in np.array_split(values, _PARTS)])
    if abs(levels[-1] - levels[0]) <= _MIN_CHANGE * levels[0]:
        return None
    return (levels[0], levels[-1]) if abs(levels[-1] - levels[0]) >= 0.6 * np.abs(np.diff(levels)).sum() else None


def _falling_ipc(scope: Scope, rows: Columns) -> Finding | None:
    if not (course := _course(rows["ipc"])) or course[1] > course[0]:
        return None
    first, last = course
    cost = scope.weight * float(rows["useful_max_ns"] @ (1 - rows["ipc"] / first))
    evidence = [
        f"IPC falls from {first:.2f} in the first iterations to {last:.2f} in the last. Data that scatters in memory "
        "as the run goes on is a usual cause.",
        *_growing_cluster(scope),
    ]
    return Finding("falling_ipc", cost, f"Falling IPC loses {scope.share(cost)}", evidence)


def _slowing(scope: Scope, rows: Columns) -> Finding | None:
    if not (course := _course(rows["runtime_ns"].astype(float))) or course[1] < course[0]:
        return None
    cost = scope.weight * float((rows["runtime_ns"] - course[0]).sum())
    evidence = [f"Iterations grow from {' to '.join(map(format_duration, course))}.", *_growing_cluster(scope)]
    return Finding("slowing", cost, f"Iterations that grow longer take an extra {scope.share(cost)}", evidence)


def _growing_cluster(scope: Scope) -> list[str]:
    rising = [
        cluster
        for cluster in scope.summary["clustering"]["clusters"]
        if scope.holds(cluster) and cluster["trend"] and cluster["trend"]["direction"] == "rising"
    ]
    rising.sort(key=lambda cluster: -cluster["trend"]["change"] * cluster["time_ns"])
    return [f"Most of the growth is in {cluster_place(cluster)}." for cluster in rising[:1]]
