"""Results as short text for a terminal or a job's log."""

import textwrap
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import cast

from traceprism.cli.cluster_text import cluster_lines
from traceprism.cli.device_text import device_lines
from traceprism.cli.layout import percent, printable, table
from traceprism.model.results.commands import TraceInfo
from traceprism.model.results.cuts import LoopCut, WindowCut, describe_error
from traceprism.model.results.devices import devices_lead
from traceprism.model.results.efficiency import Efficiency, rank_factors
from traceprism.model.results.findings import Finding
from traceprism.model.results.focus import focus_name
from traceprism.model.results.metrics import Metrics
from traceprism.model.results.structure import Region, main_loop
from traceprism.model.results.summary import Summary
from traceprism.model.results.trace import StoredTrace
from traceprism.support.layout import REPORT
from traceprism.support.units import counted, format_duration, format_size

_ROWS, _FINDINGS = 8, 3


def _runtime_ns(trace: StoredTrace) -> int:
    return (trace["end_ns"] or 0) - (trace["begin_ns"] or 0)


def trace_lines(trace: StoredTrace, set_aside: Mapping[str, int] | None = None) -> list[str]:
    """What the trace holds, and the counts of what was `set_aside` in it."""
    runtime = "no states" if trace["begin_ns"] is None else format_duration(_runtime_ns(trace))
    size, events, records = format_size(trace["text_bytes"]), trace["otf2_events"], trace["records"]
    held = f"{size} of text" if events is None else f"{counted(events, 'OTF2 event')} in {size}"
    lines = [
        f"{printable(trace['name'])}: {counted(trace['ranks'], 'rank')}, {counted(trace['threads'], 'thread')}, "
        f"{runtime}, {held}",
        f"  {counted(records['states'], 'state')}, {counted(records['events'], 'event')}, "
        f"{counted(records['messages'], 'message')}",
        f"  counters: {', '.join(trace['counters']) or 'none'}",
    ]
    if trace["salvaged"]:
        lines.append(f"  PARTIAL, salvaged from {printable(trace['salvaged'])}")
    if trace["outdated"]:
        lines.append(f"  {printable(trace['outdated'])}")
    counts = {name: count for name, count in (set_aside or {}).items() if count and not name.endswith("_ns")}
    if counts:
        lines.append(
            "  set aside: " + ", ".join(f"{name.replace('_', ' ')} {count:,}" for name, count in counts.items())
        )
    return lines


def summary_lines(summary: Summary, folder: str) -> list[str]:
    lines = [*trace_lines(summary["trace"], summary["trace"]["set_aside"]), "", *_finding_lines(summary["findings"])]
    lines += ["", *_efficiencies(summary), *(f"Withheld: {printable(breach)}" for breach in summary["violations"])]
    if unusual := summary["signals"]["unusual_ranks"]:
        lines.append(
            f"Ranks unlike the rest: {', '.join(map(str, unusual[:_ROWS]))}" + ", ..." * (len(unusual) > _ROWS)
        )
    lines += [
        "",
        *_loop_lines(summary["regions"], devices_lead(summary["devices"])),
        "",
        *cluster_lines(summary["clustering"]),
    ]
    if metrics := summary["metrics"]:
        lines += ["", *_metric_lines(metrics)]
    if summary["trimmed"]:
        lines += ["", "Trimmed traces", *(line for cut in summary["trimmed"] for line in _cut_lines(cut))]
    return [*lines, "", f"Results are in {printable(folder)}; open {printable(str(Path(folder, REPORT)))}"]


def _finding_lines(findings: list[Finding]) -> list[str]:
    lines = ["Findings" if findings else "No finding: none of the known causes costs 2% of the time"]
    for number, finding in enumerate(findings[:_FINDINGS], 1):
        lines.append(printable(f"  {number}. {finding['title']} ({format_duration(finding['cost_ns'])})"))
        lines += textwrap.wrap(printable(finding["evidence"]), 115, initial_indent=" " * 5, subsequent_indent=" " * 5)
    return lines


def _efficiencies(summary: Summary) -> list[str]:
    """Where the devices do the work, they come first and the host's factors are named as such."""
    host, devices = _focus_lines(summary), device_lines(summary)
    return (
        [*devices, "On the hosts", *(f"  {line}" for line in host)]
        if devices_lead(summary["devices"])
        else host + devices
    )


def _focus_lines(summary: Summary) -> list[str]:
    """The focus's efficiency is the headline, with the whole run's beside it."""
    focus, run = summary["focus"], summary["efficiency"]
    if (time := focus["efficiency"]["runtime_ns"]) == run["runtime_ns"]:
        return _efficiency_lines(run)
    what = focus_name(focus) if focus["regions"] else focus["chosen"]
    span = f"from {format_duration(focus['begin_ns'])} to {format_duration(focus['end_ns'])}"
    return [
        f"Focus: {what}, {span}, {percent(time / run['runtime_ns'])} of the run",
        *_efficiency_lines(focus["efficiency"]),
        f"Whole run: parallel efficiency {percent(run['parallel_efficiency'])}",
    ]


def _efficiency_lines(efficiency: Efficiency) -> list[str]:
    def product(whole: str, parts: Iterable[tuple[str, float | None]]) -> str:
        return f"{whole} = " + " x ".join(f"{name} {percent(share)}" for name, share in parts)

    whole = f"Parallel efficiency {percent(efficiency['parallel_efficiency'])}"
    if hybrid := efficiency["hybrid"]:
        levels = [("MPI", hybrid["mpi_parallel_efficiency"]), ("OpenMP", hybrid["openmp_parallel_efficiency"])]
        lines, whole = [product(whole, levels)], f"MPI {percent(hybrid['mpi_parallel_efficiency'])}"
    else:
        lines = []
    factors = rank_factors(efficiency)
    parts = ("serialization", "transfer") if factors["serialization_efficiency"] is not None else ("communication",)
    named = [(name.replace("z", "s"), factors[f"{name}_efficiency"]) for name in parts]
    lines.append(product(whole, [("load balance", factors["load_balance"]), *named]))
    lines[0] += f"; IPC {efficiency['ipc']:.2f}" if efficiency["ipc"] else ""
    return lines


def _loop_lines(regions: list[Region], on_devices: bool) -> list[str]:
    if not regions:
        return ["No loop found"]
    depth: dict[int | None, int] = {None: -1}
    rows = []
    for region in regions:
        depth[region["id"]] = depth[region["parent"]] + 1
        perturbed = sum(region["perturbed_iterations"].values())
        notes = [*["doubtful"] * region["doubtful"], region["evidence"][0]]
        notes += [f"ranks {region['ranks']}"] * bool(region["ranks"]) + [f"{perturbed} perturbed"] * bool(perturbed)
        notes += [f"drifts {region['drift']:+.0%}"] * region["drifts"]
        notes += [f"in {region['function']}"] * bool(region["function"])
        times = map(format_duration, (region["period_ns"], region["begin_ns"], region["end_ns"]))
        efficiency = (on_devices and region["efficiency"]["device"]) or region["efficiency"]
        shares = percent(efficiency["parallel_efficiency"]), f"{region['confidence']:.2f}"
        rows.append(
            (
                "  " * depth[region["id"]] + str(region["id"]),
                f"{region['iterations']:,}",
                *times,
                *shares,
                "; ".join(notes),
            )
        )
        for group in region["groups"] * (region is main_loop(regions)):
            alone = percent(group["efficiency"]["parallel_efficiency"])
            rows.append(("", "", "", "", "", alone, "", f"ranks {group['ranks']} alone"))
    return [
        "Loops",
        *table(("id", "iterations", "period", "from", "to", "efficiency", "confidence", "evidence"), rows),
    ]


def _metric_lines(metrics: Metrics) -> list[str]:
    lines = [f"Metrics: {len(metrics['signals'])} signals"]
    lines += [f"  nothing in the trace matches {printable(pattern)!r}" for pattern in metrics["not_found"]]
    if io := metrics["io"]:
        size = "" if io["bytes"] is None else f", {format_size(io['bytes'])}"
        period = io["period_ns"] and f"every {format_duration(io['period_ns'])} (confidence {io['confidence']:.2f})"
        lines.append(f"  I/O: {io['calls']:,} calls{size}, {period or 'no period found'}")
    sensors = [sensor for sensor in metrics["energy"] if sensor["energy"] is not None]
    sensors.sort(key=lambda sensor: -(sensor["energy"] or 0))
    if sensors:
        rows = [(f"{sensor['energy']:.5g}", sensor["unit"] or "?", sensor["label"]) for sensor in sensors[:_ROWS]]
        lines += table(("energy", "unit", "sensor"), rows)
        lines += ["  ?: the trace declares no unit; set metrics.scale"] * any(not sensor["unit"] for sensor in sensors)
    return lines


def cut_line(cut: WindowCut | LoopCut) -> str:
    line = f"{printable(cut['path'])}: {format_size(cut['bytes'])}, "
    if "iterations" not in cut:
        return line + f"from {format_duration(cut['begin_ns'])} to {format_duration(cut['end_ns'])}"
    cut = cast(LoopCut, cut)
    iterations = f"{counted(cut['iterations'], 'iteration')} of loop {cut['region']}"
    ranks = f", {len(kept['ranks']):,} weighted ranks" if (kept := cut["kept_ranks"]) else ""
    verdict = "at worst" if cut["matches"] else "NOT a close match:"
    return (
        f"{line}{iterations}{ranks}, {cut['reduction']:,.0f}x smaller, {verdict} {describe_error(cut['worst_error'])}"
    )


def _cut_lines(cut: LoopCut) -> list[str]:
    lines = [f"  {cut_line(cut)}"]
    for kind in cut["kinds"]:
        like = f"{counted(kind['iterations_like_it'], 'iteration')} like it take {percent(kind['weight'])} of the loop"
        lines.append(f"    {printable(kind['path'])}: iteration {kind['iteration']:,}; {like}")
    return lines


def info_lines(info: TraceInfo) -> list[str]:
    trace, lines = info["trace"], trace_lines(info["trace"], info["trace"]["set_aside"])
    if info["event_types"]:
        rows = [(event["type"], f"{event['count']:,}", event["label"]) for event in info["event_types"]]
        lines += ["", "Event types", *table(("type", "count", "label"), rows)]
    if info["profile"]:
        total = _runtime_ns(trace) * trace["threads"]
        calls = [
            (
                call["kind"],
                f"{call['calls']:,}",
                format_duration(call["total_ns"]),
                percent(call["total_ns"] / total if total > 0 else None),
                call["name"],
            )
            for call in info["profile"]
        ]
        lines += ["", "Time per call, over all threads", *table(("kind", "calls", "time", "share", "name"), calls)]
    return lines
