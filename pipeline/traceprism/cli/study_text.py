"""Studies as short text for a terminal or a job's log."""

from pathlib import Path
from typing import Any, cast

from traceprism.cli.text import percent, printable, table
from traceprism.model.results.efficiency import all_factors
from traceprism.studies.names import FACTORS, factor_name
from traceprism.summary import Json
from traceprism.support.units import format_duration

_ROWS, _COLUMNS = 8, 8
_SMALL = 0.005  # of the time compared


def scaling_lines(study: Json, folder: str) -> list[str]:
    runs, compared = study["runs"], "the main loop's iterations" if study["scope"] == "loop" else "whole runs"
    lines = [f"{study['kind'].capitalize()} scaling of {compared}. {study['kind_evidence']}"]
    for first in range(0, len(runs), _COLUMNS):
        lines += ["", *_factor_table(study, runs[first : first + _COLUMNS])]
    lines += [f"  Not fitted: {run['label']}: {run['anomaly']}" for run in runs if run["anomaly"]]
    if limit := study["limit"]:
        at = limit["run"]
        rows = [(own["kind"], percent(own["loss"][at]), own["name"]) for own in study["losses"]]
        shown = [row for row, own in zip(rows, study["losses"], strict=True) if own["loss"][at] >= _SMALL][:_ROWS]
        head = f"Time lost in {runs[at]['label']}, against perfect scaling"
        lines += ["", limit["text"], "", head, *table(("kind", "share", "where"), shown)]
    else:
        lines += ["", "No factor has fallen by more than 2%."]
    return _finished([*lines, *_prediction_lines(study)], study, folder, "scaling.html")


def _factor_table(study: Json, runs: list[Json]) -> list[str]:
    rows = [
        (study["axis"], *(f"{run['size']:,}" for run in runs)),
        ("iteration" if study["scope"] == "loop" else "run time", *(format_duration(run["time_ns"]) for run in runs)),
        ("speedup", *("-" if run["speedup"] is None else f"{run['speedup']:.2f}" for run in runs)),
    ]
    for name, (depth, label) in FACTORS.items():
        values = [all_factors(cast(Any, run)).get(name) for run in runs]
        if any(value is not None for value in values):
            rows.append(("  " * depth + label, *map(percent, values)))
    return table(("", *(run["label"] for run in runs), ""), [(*row, "") for row in rows])


def _prediction_lines(study: Json) -> list[str]:
    if not (predictions := study["predictions"]):
        return []
    rows = [
        (
            f"{own['size']:,}",
            f"{own['speedup']:.2f}",
            f"{own['speedup_low']:.2f} to {own['speedup_high']:.2f}",
            format_duration(own["time_ns"]),
            f"{own['amdahl_speedup']:.2f}",
            own["reliability"],
            factor_name(own["limit"]) if own["limit"] else "-",
        )
        for own in predictions
    ]
    heads = study["axis"], "speedup", f"{study['fit']['level']:.0%} interval", "time", "Amdahl", "reliability", "limit"
    doubts = [f"  At {own['size']:,}: {' '.join(own['reasons'])}" for own in predictions if own["reasons"]]
    return ["", "Predictions", *table(heads, rows), *doubts]


def compare_lines(study: Json, folder: str) -> list[str]:
    rows = [
        (
            run["label"],
            f"{run['ranks']:,}",
            f"{run['threads']:,}",
            format_duration(run["time_ns"]),
            percent(run["parallel_efficiency"]),
            f"{run['ipc']:.2f}" if run["ipc"] else "-",
            run["group"] or "",
        )
        for run in study["runs"]
    ]
    time, group = "iteration" if study["scope"] == "loop" else "time", "group" * bool(study["grouping"])
    lines = [*table(("run", "ranks", "threads", time, "efficiency", "IPC", group), rows), ""]
    return _finished(
        lines + (_group_lines(study) if group else _difference_lines(study)), study, folder, "compare.html"
    )


def _signed(ns: int) -> str:
    return "+" * (ns > 0) + format_duration(ns)


def _both(values: list, form: Any) -> list[str]:
    return ["-" if value is None else form(value) for value in values]


def _difference_lines(study: Json) -> list[str]:
    difference, least = study["difference"], _SMALL * study["runs"][0]["time_ns"]
    factors = [
        (
            factor_name(own["factor"]),
            *_both(own["values"], str if own["factor"] == "threads" else percent),
            _signed(own["change_ns"]),
            "",
        )
        for own in difference["factors"]
        if abs(own["change_ns"]) >= least
    ]
    changes = [
        (
            own["kind"],
            *_both(own["time_ns"], format_duration),
            _signed(own["change_ns"]),
            ": ".join(filter(None, [own["name"], own["cause"]])),
        )
        for own in difference["changes"][:_ROWS]
        if abs(own["change_ns"]) >= least
    ]
    loops = [
        (
            " and ".join(_both(own["regions"], str)),
            " and ".join(_both(own["iterations"], "{:,}".format)),
            *_both(own["period_ns"], format_duration),
            _signed(own["change_ns"]),
            "",
        )
        for own in difference["loops"][:_ROWS]
    ]
    lines = [difference["text"]]
    for title, heads, rows in (
        ("By factor", ("factor", "first", "second", "change", ""), factors),
        ("By cluster and call, per thread", ("kind", "first", "second", "change", "where"), changes),
        ("Loops", ("ids", "iterations", "first period", "second period", "change in all", ""), loops),
    ):
        lines += ["", title, *table(heads, rows)] if rows else []
    return lines


def _group_lines(study: Json) -> list[str]:
    grouping = study["grouping"]
    if len(groups := grouping["groups"]) == 1:
        return ["The runs do not fall into distinct groups."]
    rows = [
        (
            group["id"],
            len(group["runs"]),
            study["runs"][group["typical"]]["label"],
            "; ".join(f"{own['feature']} {own['mean']:.3g} against {own['others']:.3g}" for own in group["traits"]),
        )
        for group in groups
    ]
    head = f"{len(groups)} groups, silhouette {grouping['silhouette']:.2f}, on {', '.join(grouping['selected'])}"
    return [head, *table(("group", "runs", "typical", "unlike the other runs in"), rows)]


def _finished(lines: list[str], study: Json, folder: str, page: str) -> list[str]:
    notes = ["", *(f"Note: {note}" for note in study["notes"])] if study["notes"] else []
    return [printable(line) for line in (*lines, *notes, "", f"Results are in {folder}; open {Path(folder, page)}")]
