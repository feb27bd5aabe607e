"""Studies as short text for a terminal or a job's log."""

from collections.abc import Callable, Sequence
from pathlib import Path

from traceprism.cli.layout import percent, printable, table
from traceprism.model.results.efficiency import all_factors
from traceprism.model.results.studies import (
    ComparedRun,
    CompareStudy,
    Difference,
    Grouping,
    ScaledRun,
    ScalingStudy,
    Study,
    path_words,
)
from traceprism.studies.names import FACTORS, factor_name, verdicts
from traceprism.support.units import format_duration

_ROWS, _COLUMNS = 8, 8
_SMALL = 0.005  # of the time compared


def scaling_lines(study: ScalingStudy, folder: str) -> list[str]:
    runs, compared = study["runs"], "the main loop's iterations" if study["scope"] == "loop" else "whole runs"
    lines = [f"{study['kind'].capitalize()} scaling of {compared}. {study['kind_evidence']}"]
    for first in range(0, len(runs), _COLUMNS):
        lines += ["", *_factor_table(study, runs[first : first + _COLUMNS])]
    lines += [f"  Not fitted: {run['label']}: {run['anomaly']}" for run in runs if run["anomaly"]]
    lines += ["", *verdicts(study)]
    if limit := study["limit"]:
        at = limit["run"]
        notable = [part for part in study["losses"] if (part["loss"][at] or 0) >= _SMALL][:_ROWS]
        shown = [(part["kind"], percent(part["loss"][at]), part["name"]) for part in notable]
        head = f"Time beyond perfect scaling in {runs[at]['label']}, as a share of its time"
        lines += ["", head, *table(("kind", "share", "where"), shown)] if shown else []
        contexts = [context for context in study["contexts"] or () if (context["loss"][at] or 0) >= _SMALL][:_ROWS]
        rows = [(percent(context["loss"][at]), path_words(context)) for context in contexts]
        lines += ["", "The same, by calling context", *table(("share", "where"), rows)] if rows else []
    return _finished([*lines, *_prediction_lines(study)], study, folder, "scaling.html")


def _factor_table(study: ScalingStudy, runs: list[ScaledRun]) -> list[str]:
    """The time and speedup of the whole run and of its main loop, and then the factors of the one compared."""
    whole = [
        ("run time", *(format_duration(run["whole_ns"]) for run in runs)),
        ("run's speedup", *_both([run["whole_speedup"] for run in runs], "{:.2f}".format)),
    ]
    loop = [
        ("main loop's iteration", *_both([run["iteration_ns"] for run in runs], format_duration)),
        ("main loop's speedup", *_both([run["loop_speedup"] for run in runs], "{:.2f}".format)),
    ] * (runs[0]["iteration_ns"] is not None)
    rows = [(study["axis"], *(f"{run['size']:,}" for run in runs))]
    rows += whole + loop if study["scope"] == "loop" else loop + whole
    for name, (depth, label) in FACTORS.items():
        values = [all_factors(run).get(name) for run in runs]
        if any(value is not None for value in values):
            rows.append(("  " * depth + label, *map(percent, values)))
    return table(("", *(run["label"] for run in runs), ""), [(*row, "") for row in rows])


def _prediction_lines(study: ScalingStudy) -> list[str]:
    if not (predictions := study["predictions"]):
        return []
    rows = [
        (
            f"{run['size']:,}",
            f"{run['speedup']:.2f}",
            f"{run['speedup_low']:.2f} to {run['speedup_high']:.2f}",
            format_duration(run["time_ns"]),
            f"{run['amdahl_speedup']:.2f}",
            run["reliability"],
            factor_name(run["limit"]) if run["limit"] else "-",
        )
        for run in predictions
    ]
    heads = study["axis"], "speedup", f"{study['fit']['level']:.0%} interval", "time", "Amdahl", "reliability", "limit"
    doubts = [f"  At {run['size']:,}: {' '.join(run['reasons'])}" for run in predictions if run["reasons"]]
    return ["", "Predictions", *table(heads, rows), *doubts]


def compare_lines(study: CompareStudy, folder: str) -> list[str]:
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
    time, efficiency = ("iteration", "loop's efficiency") if study["scope"] == "loop" else ("time", "efficiency")
    lines = [*table(("run", "ranks", "threads", time, efficiency, "IPC", "group" * bool(study["grouping"])), rows), ""]
    if study["grouping"]:
        lines += _group_lines(study["grouping"], study["runs"])
    if study["difference"]:
        lines += _difference_lines(study["difference"], study["runs"][0]["time_ns"])
    return _finished(lines, study, folder, "compare.html")


def _signed(ns: int) -> str:
    return "+" * (ns > 0) + format_duration(ns)


def _both[T](values: Sequence[T | None], form: Callable[[T], str]) -> list[str]:
    return ["-" if value is None else form(value) for value in values]


def _difference_lines(difference: Difference, first_ns: int) -> list[str]:
    least = _SMALL * first_ns
    factors = [
        (
            factor_name(factor["factor"]),
            *_both(factor["values"], str if factor["factor"] == "threads" else percent),
            _signed(factor["change_ns"]),
            "",
        )
        for factor in difference["factors"]
        if abs(factor["change_ns"]) >= least
    ]
    changes = [
        (
            part["kind"],
            *_both(part["time_ns"], format_duration),
            _signed(part["change_ns"]),
            ": ".join(filter(None, [part["name"], part["cause"]])),
        )
        for part in difference["changes"][:_ROWS]
        if abs(part["change_ns"]) >= least
    ]
    contexts = [
        (_signed(context["change_ns"]), *_both(context["time_ns"], format_duration), path_words(context))
        for context in (difference["contexts"] or [])[:_ROWS]
        if abs(context["change_ns"]) >= least
    ]
    loops = [
        (
            " and ".join(_both(loop["regions"], str)),
            " and ".join(_both(loop["iterations"], "{:,}".format)),
            *_both(loop["period_ns"], format_duration),
            _signed(loop["change_ns"]),
            "",
        )
        for loop in difference["loops"][:_ROWS]
    ]
    lines = [difference["text"]]
    for title, heads, rows in (
        ("By factor", ("factor", "first", "second", "change", ""), factors),
        ("By cluster and call, per thread", ("kind", "first", "second", "change", "where"), changes),
        ("By calling context, per thread", ("change", "first", "second", "where"), contexts),
        ("Loops", ("ids", "iterations", "first period", "second period", "change in all", ""), loops),
    ):
        lines += ["", title, *table(heads, rows)] if rows else []
    return lines


def _group_lines(grouping: Grouping, runs: list[ComparedRun]) -> list[str]:
    if len(groups := grouping["groups"]) == 1:
        return ["The runs do not fall into distinct groups."]
    rows = [
        (
            group["id"],
            len(group["runs"]),
            runs[group["typical"]]["label"],
            "; ".join(
                f"{trait['feature']} {trait['mean']:.3g} against {trait['others']:.3g}" for trait in group["traits"]
            ),
        )
        for group in groups
    ]
    score = grouping["silhouette"]
    head = f"{len(groups)} groups, silhouette {score:z.2f}" if score is not None else "No two runs are alike"
    return [head, *table(("group", "runs", "typical", "unlike the median of the other runs in"), rows)]


def _finished(lines: list[str], study: Study, folder: str, page: str) -> list[str]:
    notes = ["", *(f"Note: {note}" for note in study["notes"])] if study["notes"] else []
    return [printable(line) for line in (*lines, *notes, "", f"Results are in {folder}; open {Path(folder, page)}")]
