"""The findings of a run, by the time they cost."""

from pathlib import Path

from traceprism.findings import trends
from traceprism.findings.devices import device_findings, outside_devices, replaces_host_findings
from traceprism.findings.evidence import Evidence
from traceprism.findings.losses import focus_findings
from traceprism.findings.outside import outside_focus
from traceprism.findings.scope import Finding, Scope
from traceprism.focus.stage import FocusTotals
from traceprism.model.results.findings import Finding as RankedFinding
from traceprism.model.results.findings import Severity
from traceprism.model.results.structure import Region
from traceprism.model.results.summary import Measurements
from traceprism.spans.activity import Activity
from traceprism.structure.iterations import read_iterations
from traceprism.support.arrays import length

SEVERITIES: dict[Severity, float] = {"high": 0.2, "medium": 0.1, "low": 0.02}  # the least share of the focus
_SAMPLED = 1 << 18  # iterations of a loop, at most


def rank_findings(summary: Measurements, activity: Activity, totals: FocusTotals, table: Path) -> list[RankedFinding]:
    """The focus's serious findings come first, and then the rest, each by falling cost. `table` has the iterations."""
    found, loops = Evidence(summary, activity, totals), summary["focus"]["regions"]
    on_devices = replaces_host_findings(summary)
    losses = device_findings(summary) if on_devices else focus_findings(found)
    within = [(finding, loops[0] if len(loops) == 1 else None) for finding in losses]
    if summary["focus"]["chosen"] == "main loops" and not on_devices:
        for region in (region for region in summary["regions"] if region["id"] in loops):
            within += [
                (trend, region["id"]) for trend in trends.trend_findings(_loop_scope(found, region, table), activity)
            ]
    # A rank that is held up makes the others wait in turn. Where that is most of the serialisation, it is the finding.
    held_up = sum(finding.cost_ns for finding, _ in within if finding.kind == "perturbation")
    within = [pair for pair in within if pair[0].kind != "serialization" or pair[0].cost_ns > 2 * held_up]
    run_ns = summary["efficiency"]["runtime_ns"]
    ranked = [_ranked(finding, loop, run_ns, _severity(finding.cost_ns / found.runtime_ns)) for finding, loop in within]
    serious = sorted((f for f in ranked if f and f["severity"] != "low"), key=lambda finding: -finding["cost_ns"])
    rest = [finding for finding in ranked if finding and finding["severity"] == "low"]
    if summary["focus"]["chosen"] != "requested":
        outside, mendable = outside_devices(summary) or outside_focus(found)
        severity = _severity(outside.cost_ns / run_ns)
        rest += filter(None, [_ranked(outside, None, run_ns, severity if mendable else severity and "low")])
    return serious + sorted(rest, key=lambda finding: -finding["cost_ns"])


def _severity(share: float) -> Severity | None:
    return next((name for name, least in SEVERITIES.items() if share >= least), None)


def _ranked(finding: Finding, region: int | None, run_ns: int, severity: Severity | None) -> RankedFinding | None:
    return severity and {
        "kind": finding.kind,
        "severity": severity,
        "title": finding.title,
        "evidence": " ".join(finding.evidence),
        "cost_ns": round(finding.cost_ns),
        "share": finding.cost_ns / run_ns,
        "region": region,
        "ranks": finding.ranks,
        "function": finding.function,
    }


def _loop_scope(found: Evidence, region: Region, table: Path) -> Scope:
    step = -(-region["iterations"] // _SAMPLED) | 1  # odd, as programs often do something every 2^n or 10^n steps
    step += 2 * (step % 5 == 0)
    rows = read_iterations(table, trends.COLUMNS, region=region["id"], rows=slice(0, None, step))
    return Scope(found.summary, region, rows, region["iterations"] / length(rows))
