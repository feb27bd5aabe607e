"""The page of a scaling study."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from traceprism.model.results.efficiency import all_factors
from traceprism.model.results.studies import Backtest, ContextLoss, Loss, Prediction, ScaledRun, ScalingStudy
from traceprism.model.results.summary import SettingValues
from traceprism.report import plots
from traceprism.report.call_tree import path_cell
from traceprism.report.efficiency import efficiency_tree
from traceprism.report.page import section
from traceprism.report.parts import (
    MISSING,
    Absent,
    Block,
    Cell,
    Figure,
    Row,
    Spec,
    Table,
    Text,
    Tiles,
    duration,
    number,
    percent,
    words,
)
from traceprism.report.studies import notes, part_cell, run_cell, time_name, write_study
from traceprism.studies.names import OUTSIDE_LOOPS, factor_name, verdicts


def write_scaling_page(path: Path, study: ScalingStudy, command: list[str], settings: SettingValues) -> None:
    """`study` is the content of scaling.json; `command` the words after `traceprism` that make it."""
    builders: dict[str, Callable[[ScalingStudy], list[Block]]] = {
        "Findings": _findings,
        "Predictions": _predictions,
        "Efficiency": _efficiency,
        "Losses": _losses,
        "Runs": partial(_runs, folder=path.parent),
    }
    sections = [section(title, partial(build, study)) for title, build in builders.items()]
    first, last = study["runs"][0], study["runs"][-1]
    title = f"{study['kind'].capitalize()} scaling from {first['size']:,} to {_size(study, last)}"
    write_study(path, study, "Scaling study", title, sections, command, settings)


def _size(study: ScalingStudy, run: ScaledRun | Prediction | Backtest) -> str:
    return f"{run['size']:,}\xa0{study['axis'].removesuffix('s' * (run['size'] == 1))}"


def _times(speedup: float | None) -> str:
    return MISSING if speedup is None else f"{speedup:{'.3g' if speedup < 999 else ',.0f'}}\N{MULTIPLICATION SIGN}"


def _findings(study: ScalingStudy) -> list[Block]:
    limit = study["limit"]
    last = study["runs"][limit["run"] if limit else -1]
    tiles = [
        (f"Speedup on {_size(study, last)}", _times(last["speedup"]), f"of an ideal {_times(last['ideal_speedup'])}"),
        (
            "Global efficiency there",
            percent(last["global_efficiency"]),
            f"parallel efficiency {percent(last['parallel_efficiency'])}",
        ),
    ]
    if study["scope"] == "run" and last["loop_speedup"]:
        tiles.append(("The main loop's speedup there", _times(last["loop_speedup"]), "per iteration"))
    tiles += [
        (
            f"Predicted on {_size(study, prediction)}",
            _times(prediction["speedup"]),
            f"{_interval(prediction)}; {prediction['reliability']} reliability",
        )
        for prediction in study["predictions"][-1:]
    ]
    headline, *other_scope = verdicts(study)
    if limit and (part := max(study["losses"], key=lambda part: part["loss"][limit["run"]] or 0, default=None)):
        share = percent(part["loss"][limit["run"]], 0)
        headline += f" The part that loses most, {share} of that run's time, is {part['name']}."
    anomalies = [Text(f"{run['label']}: {run['anomaly']}") for run in study["runs"] if run["anomaly"]]
    return [
        Text(headline, lead=True),
        *map(Text, other_scope),
        Text(study["kind_evidence"]),
        *anomalies,
        *notes(study),
        Tiles(tiles),
        _speedup(study),
    ]


def _interval(prediction: Prediction) -> str:
    return f"{_times(prediction['speedup_low'])} to {_times(prediction['speedup_high'])}"


def _size_axis(study: ScalingStudy) -> Spec:
    sizes = sorted({run["size"] for run in study["runs"]} | {run["size"] for run in study["predictions"]})
    return plots.axis(study["axis"].capitalize(), type="log", tickvals=sizes, tickformat=",d")


def _speedup(study: ScalingStudy) -> Figure:
    runs, fit, predictions = study["runs"], study["fit"], study["predictions"]
    hover = f"%{{y:.3~r}} on %{{x:,.0f}} {study['axis']}"
    sizes, curve = fit["sizes"], fit["speedup"]
    traces = [
        plots.line("Ideal", sizes, fit["ideal_speedup"], plots.GREY, hover),
        *plots.band(f"{fit['level']:.0%} interval", sizes, curve["low"], curve["high"], plots.BLUE),
        plots.line("Fitted factors", sizes, curve["value"], plots.BLUE, hover),
        plots.line("Amdahl's law", sizes, fit["amdahl_speedup"], plots.ORANGE, hover, dash="dash"),
    ]
    caption = (
        "The gap to the ideal line is the loss. Both axes are logarithmic. The blue curve is the product of the fitted "
        "factors; a plain Amdahl fit is there for comparison."
    )
    for name, rows, colour, symbol in (
        ("Measured", [run for run in runs if not run["anomaly"]], plots.INK, "circle"),
        ("Anomalous", [run for run in runs if run["anomaly"]], plots.RED, "triangle-up"),
        ("Predicted", predictions, plots.BLUE, "diamond-open"),
    ):
        if rows:
            x, speedups = [row["size"] for row in rows], [row["speedup"] for row in rows]
            traces.append(plots.marks(name, x, speedups, colour, hover, symbol=symbol, size=9))
    known = [value for trace in traces for value in trace["y"] if value and value > 0] or [1]
    ticks = plots.decades(min(known), 1.01 * max(known), "{:,g}".format)
    y = plots.axis(f"Speedup over {_size(study, runs[study['reference']])}", type="log", **ticks)
    return Figure("speedup", "Speedup", caption, {"": plots.plot(traces, _size_axis(study), y, 420)})


def _predictions(study: ScalingStudy) -> list[Block]:
    if not study["predictions"]:
        return [Absent("Nothing was predicted. Ask for a size with --predict, given enough runs to fit.")]
    rows: list[Row] = [
        [
            _size(study, prediction),
            _times(prediction["speedup"]),
            _interval(prediction),
            duration(prediction["time_ns"]),
            _times(prediction["amdahl_speedup"]),
            words(factor_name(prediction["limit"])) if prediction["limit"] else MISSING,
            Cell(prediction["reliability"].capitalize(), " ".join(prediction["reasons"])),
        ]
        for prediction in study["predictions"]
    ]
    heads = ["Size", ">Speedup", ">Interval", f">{time_name(study)}", ">By Amdahl", "Limited by", "Reliability"]
    caption = ""
    if test := study["fit"]["backtest"]:
        caption = (
            f"As a check, a fit without the largest run predicts {_times(test['predicted'])} on {_size(study, test)}, "
            f"where {_times(test['measured'])} was measured."
        )
    return [Table("Predicted runs", heads, rows, caption)]


def _efficiency(study: ScalingStudy) -> list[Block]:
    runs, fitted = study["runs"], study["fit"]["factors"]
    hover, traces = f"%{{y:.1%}} on %{{x:,.0f}} {study['axis']}", []
    for index, name in enumerate(fitted):
        values = [all_factors(run).get(name) for run in runs]
        style: Spec = {"legendgroup": name, "mode": "markers"}
        traces.append(plots.series(index, words(name), [run["size"] for run in runs], values, hover, **style))
        model = f"{hover}<extra>{plots.label(fitted[name]['model'])}</extra>"
        curve = study["fit"]["sizes"], fitted[name]["value"], traces[-1]["marker"]["color"], model
        traces.append(plots.line("", *curve, legendgroup=name, showlegend=False))
    caption = "Marks are measured, and lines are the fitted models."
    if study["limit"] and study["limit"]["factor"] == OUTSIDE_LOOPS:
        caption += " These factors mix the loops with the time outside them, which is the limit; --scope loop omits it."
    figure = plots.plot(traces, _size_axis(study), plots.axis("Efficiency", tickformat=".0%"), 380)
    tree = efficiency_tree([(_size(study, run), run) for run in runs])
    return [*tree, Figure("factors", "Factors by size", caption, {"": figure})]


def _losses(study: ScalingStudy) -> list[Block]:
    if not study["losses"]:
        return [Absent("The loss could not be attributed to clusters or calls.")]
    runs, reference = study["runs"], study["reference"]
    shown = [at for at in range(len(runs)) if at != reference][-6:]

    def cells(part: Loss | ContextLoss) -> Row:
        losses = (Cell(number(part["loss"][at], "+z.1%"), duration(part["time_ns"][at])) for at in shown)
        return [duration(part["time_ns"][reference]), *losses]

    heads = [
        "Part",
        f">Time on {_size(study, runs[reference])}",
        *(f">Loss on {_size(study, runs[at])}" for at in shown),
    ]
    caption = (
        "A loss is the share of that run's time that the part takes beyond ideal scaling; a negative one is a gain. "
        "Under it is the part's mean time per thread."
    )
    rows = [[part_cell(part), *cells(part)] for part in study["losses"]]
    blocks: list[Block] = [Table("Where the loss is", heads, rows, caption, shown=6)]
    if rows := [[path_cell(context["path"]), *cells(context)] for context in study["contexts"] or ()]:
        caption = "The same loss, by the exclusive time of each function and call."
        blocks.append(Table("By calling context", ["Function or call", *heads[1:]], rows, caption, shown=6))
    return blocks


def _runs(study: ScalingStudy, folder: Path) -> list[Block]:
    rows: list[Row] = [
        [
            run_cell(run, folder, run["anomaly"]),
            f"{run['ranks']:,}",
            f"{run['threads']:,}",
            duration(run["time_ns"]),
            _times(run["speedup"]),
            _times(run["ideal_speedup"]),
        ]
        for run in study["runs"]
    ]
    heads = ["Run", ">Ranks", ">Threads", f">{time_name(study)}", ">Speedup", ">Ideal"]
    return [Table("Measured runs", heads, rows, "A name leads to that run's own report.", shown=20)]
