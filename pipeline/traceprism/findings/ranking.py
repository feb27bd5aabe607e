"""The findings of a run, by the time they cost."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from traceprism.findings import trends
from traceprism.findings.losses import factor_findings
from traceprism.findings.scope import OVERHEAD_COLUMNS, Finding, Scope
from traceprism.spans.activity import Activity
from traceprism.structure.iterations import read_iterations
from traceprism.support.arrays import length, take
from traceprism.support.units import format_duration

SEVERITIES = {"high": 0.2, "medium": 0.1, "low": 0.02}  # the least share of the run time
_MAIN_LOOP, _LOOPS_COVER = 0.05, 0.5  # shares of the run time
_SAMPLED = 1 << 18  # iterations of a loop, at most
_OVERHEADS = {  # the kinds of call, and what they are
    "io": (("io", "mpi_io"), "Input and output take"),
    "tracing": (("flush",), "Writing the trace buffer takes"),
    "untraced": (("untraced",), "Tracing is off, which counts as lost time, for"),
}


def rank_findings(summary: Any, activity: Activity, table: Path) -> list[dict[str, Any]]:
    """Factors are judged in the main loops where those make up most of the run, and else in the whole run."""
    run = Scope(summary, take(activity.thread_totals, activity.active_threads))
    loops = [
        _loop_scope(run, region, table)
        for region in summary["regions"]
        if region["parent"] is None and region["efficiency"]["runtime_ns"] >= _MAIN_LOOP * run.runtime_ns
    ]
    by_loop = sum(loop.runtime_ns for loop in loops) >= _LOOPS_COVER * run.runtime_ns
    found = [(scope, finding) for scope in (loops if by_loop else [run]) for finding in factor_findings(scope)]
    found += [(loop, finding) for loop in loops for finding in trends.trend_findings(loop)]
    found += [(run, finding) for finding in (*_overheads(run), *[_outside(run, loops)] * by_loop)]

    ranked = []
    for scope, (kind, cost, title, evidence) in sorted(found, key=lambda item: -item[1].cost_ns):
        share = cost / run.runtime_ns
        if severity := next((name for name, least in SEVERITIES.items() if share >= least), None):
            words = {"kind": kind, "severity": severity, "title": title, "evidence": " ".join(evidence)}
            region = scope.region["id"] if scope.region else None
            ranked.append(words | {"cost_ns": round(cost), "share": share, "region": region})
    return ranked


def _loop_scope(run: Scope, region: dict[str, Any], table: Path) -> Scope:
    step = -(-region["iterations"] // _SAMPLED) | 1  # odd, as programs often do something every 2^n or 10^n steps
    step += 2 * (step % 5 == 0)
    rows = read_iterations(table, trends.COLUMNS + OVERHEAD_COLUMNS, region=region["id"], rows=slice(0, None, step))
    return Scope(run.summary, run.threads, region, rows, region["iterations"] / length(rows))


def _overheads(run: Scope) -> Iterator[Finding]:
    for kind, (kinds, subject) in _OVERHEADS.items():
        if calls := [call for call in run.summary["profile"] if call["kind"] in kinds]:
            cost = min(sum(call["total_ns"] for call in calls) / len(run.threads["rank"]), run.runtime_ns)
            top = calls[0]
            evidence = [f"{top['name']}: {top['calls']:,} calls, {format_duration(top['total_ns'])} over all threads."]
            evidence = evidence if kind != "untraced" else ["Judge the efficiency by the stretches that were traced."]
            evidence += ["An untraced run does not pay this; a larger buffer avoids it."] * (kind == "tracing")
            yield Finding(kind, cost, f"{subject} {run.share(cost)}", evidence)


def _outside(run: Scope, loops: list[Scope]) -> Finding:
    time = run.runtime_ns - sum(loop.runtime_ns for loop in loops)
    useful = run.efficiency["useful_total_ns"] - sum(loop.efficiency["useful_total_ns"] for loop in loops)
    cost = time - useful / len(run.threads["rank"])
    evidence = [
        f"They last {format_duration(time)}, at a parallel efficiency of {1 - cost / max(time, 1):.0%}. "
        "This matters less the longer the loops run."
    ]
    return Finding(
        "outside_loops", cost, f"Start-up and other stretches outside the loops lose {run.share(cost)}", evidence
    )
