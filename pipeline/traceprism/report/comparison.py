"""The page of a comparison: what changed between two runs, or how many runs group."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Literal

from traceprism.model.results.studies import CompareStudy, Difference, Grouping, LoopChange, PartChange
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
from traceprism.support.units import counted

_BARS, _COLUMNS = 10, 8


def write_compare_page(path: Path, study: CompareStudy, command: list[str], settings: SettingValues) -> None:
    """`study` is the content of compare.json; `command` the words after `traceprism` that make it."""
    runs = study["runs"]
    builders: dict[str, Callable[[], list[Block]]] = {}
    if difference := study["difference"]:
        builders["Findings"] = partial(_difference, study, difference)
        builders |= {
            "Changes": lambda: [*_changes(difference["changes"]), *_contexts(difference)],
            "Loops": partial(_loops, difference["loops"]),
        }
        title = f"{runs[0]['label']} → {runs[1]['label']}"
    else:
        builders["Findings"], title = partial(_grouping, study), f"{len(runs)} runs by behaviour"
    builders |= {"Efficiency": partial(_efficiency, study), "Runs": partial(_runs, study, path.parent)}
    sections = [section(name, build) for name, build in builders.items()]
    write_study(path, study, "Comparison", title, sections, command, settings)


def _change(ns: float | None) -> str:
    return "+" * bool(ns and ns > 0) + duration(ns).replace("-", "\N{MINUS SIGN}")


def _both[T](values: Sequence[T | None], text: Callable[[T], str]) -> str:
    if all(value is None for value in values):
        return MISSING
    return " → ".join(MISSING if value is None else text(value) for value in values)


def _difference(study: CompareStudy, difference: Difference) -> list[Block]:
    first, second = study["runs"]
    tiles = [
        (f"{time_name(study)}, first", duration(first["time_ns"]), first["label"]),
        (f"{time_name(study)}, second", duration(second["time_ns"]), second["label"]),
        ("Change", f"{difference['ratio'] - 1:+z.1%}".replace("-", "\N{MINUS SIGN}"), _change(difference["change_ns"])),
    ]
    views = {
        "By cluster and call": [(part_cell(part).text, part["change_ns"]) for part in difference["changes"][:_BARS]],
        "By factor": [(words(factor["factor"]), factor["change_ns"]) for factor in difference["factors"]],
    }
    caption = "Bars to the right make the second run slower, and bars to the left faster. The largest are on top."
    drawn = {name: _change_bars(bars) for name, bars in views.items() if bars}
    figure = (
        Figure("changes", "What changed", caption, drawn) if drawn else Absent("The change could not be attributed.")
    )
    return [Text(difference["text"], lead=True), *notes(study), Tiles(tiles), figure]


def _change_bars(bars: list[tuple[str, int]]) -> Spec:
    changes = [change for _, change in bars]
    unit, rows = plots.TimeUnit.fitting(max(map(abs, changes))), list(range(len(bars)))
    trace = {
        "type": "bar",
        "orientation": "h",
        "x": [change / unit.ns for change in changes],
        "y": rows,
        "text": [_change(change) for _, change in bars],
        "textposition": "outside",
        "width": 0.65,
        "marker": {"color": [plots.RED if change > 0 else plots.BLUE for change in changes]},
        "hovertemplate": "%{y}: %{text}<extra></extra>",
    }
    names = {"tickvals": rows, "ticktext": [plots.label(name, 40) + " " for name, _ in bars], "ticks": ""}
    y = plots.axis("", range=[len(bars) - 0.5, -0.5], showgrid=False, showline=False, **names)
    low, high = min(0, *changes), max(0, *changes)
    room = (high - low) / 8 or 1  # for the labels
    x = unit.axis("Change in time per thread", (low - room, high + room), zeroline=True, zerolinecolor=plots.SOFT)
    return plots.plot([trace], x, y, 340)


def _contexts(difference: Difference) -> list[Block]:
    rows: list[Row] = [
        [
            path_cell(row["path"]),
            _change(row["change_ns"]),
            _both(row["time_ns"], duration),
            _both(row["inclusive_ns"], duration),
        ]
        for row in difference["contexts"] or ()
    ]
    heads = ["Function or call", ">Change", ">Exclusive time per thread", ">Inclusive"]
    return (
        [Table("By calling context", heads, rows, "The changes of exclusive time add up to the whole.", 8)]
        if rows
        else []
    )


def _changes(changes: list[PartChange]) -> list[Block]:
    forms: dict[Literal["time_ns", "calls", "ipc", "load_balance"], tuple[str, Callable[[float], str]]] = {
        "time_ns": ("Time per thread", duration),
        "calls": ("Count", lambda count: f"{count:{',.0f' if count >= 100 else '.3g'}}"),
        "ipc": ("IPC", "{:.2f}".format),
        "load_balance": ("Balance", "{:.0%}".format),
    }
    forms = {name: form for name, form in forms.items() if any(any(part[name]) for part in changes)}
    rows: list[Row] = [
        [
            part_cell(part, part["cause"]),
            _change(part["change_ns"]),
            *(_both(part[name], text) for name, (_, text) in forms.items()),
        ]
        for part in changes
    ]
    heads = ["Part", ">Change", *(f">{head}" for head, _ in forms.values())]
    return [
        Table(
            "Clusters and calls", heads, rows, "Each pair is first run → second run. The changes add up to the whole."
        )
    ]


def _loops(loops: list[LoopChange]) -> list[Block]:
    if not loops:
        return [Absent("No loop was found with enough confidence to compare it.")]
    rows: list[Row] = [
        [
            _both(loop["regions"], str),
            _both(loop["iterations"], number),
            _both(loop["period_ns"], duration),
            _both(loop["parallel_efficiency"], percent),
            _change(loop["change_ns"]),
        ]
        for loop in loops
    ]
    heads = ["Loop", ">Iterations", ">Period", ">Parallel efficiency", ">Change in time"]
    return [Table("Matched loops", heads, rows, "A dash is a loop that was not found in that run.")]


def _grouping(study: CompareStudy) -> list[Block]:
    if not (grouping := study["grouping"]):
        return [Absent("The runs could not be grouped."), *notes(study)]
    groups, runs = grouping["groups"], study["runs"]
    if (score := grouping["silhouette"]) is None:
        text = "The runs behave alike." if len(groups) == 1 else "No two of the runs behave alike."
    else:
        text = f"The {len(runs)} runs fall into {len(groups)} groups. "
        text += f"Their silhouette is {score:z.2f}, where 1 means perfectly apart."
    rows: list[Row] = [
        [
            Cell(f"Group\xa0{group['id']}", colour=plots.COLOURS[index % len(plots.COLOURS)]),
            f"{len(group['runs']):,}",
            runs[group["typical"]]["label"],
            "\n".join(
                f"{words(trait['feature'])}: {number(trait['mean'], '.3g')} against {number(trait['others'], '.3g')}"
                for trait in group["traits"]
            )
            or MISSING,
        ]
        for index, group in enumerate(groups)
    ]
    table = Table("Groups", ["Group", ">Runs", "Typical run", "Its mean against the median of the other runs"], rows)
    return [Text(text, lead=True), *notes(study), table, _components(study, grouping)]


def _components(study: CompareStudy, grouping: Grouping) -> Figure:
    traces = []
    for index, group in enumerate(grouping["groups"]):
        x, y = zip(*(grouping["points"][run] for run in group["runs"]), strict=True)
        labels = [plots.label(study["runs"][run]["label"]) for run in group["runs"]]
        traces.append(plots.series(index, f"Group {group['id']}", x, y, "%{text}", text=labels, mode="markers"))
        traces[-1]["marker"]["size"] = 10
    x_axis, y_axis = (
        plots.axis(f"{order} component ({percent(share, 0)} of the variance)")
        for order, share in zip(("First", "Second"), grouping["explained_variance"], strict=True)
    )
    caption = "Each mark is a run, and near marks behave alike; point at one for its name."
    if grouping["selected"]:
        caption += f" The runs differ most in: {', '.join(map(words, grouping['selected']))}."
    return Figure(
        "groups", "Runs by behaviour", caption, {"": plots.plot(traces, x_axis, y_axis, 400, showlegend=True)}
    )


def _efficiency(study: CompareStudy) -> list[Block]:
    runs = study["runs"]
    if study["difference"]:
        return efficiency_tree(list(zip(("First", "Second"), runs, strict=True)))
    if len(runs) <= _COLUMNS or not study["grouping"]:
        return efficiency_tree([(run["label"], run) for run in runs[:_COLUMNS]])
    groups = study["grouping"]["groups"][:_COLUMNS]
    columns = [(f"Group {group['id']}", runs[group["typical"]]) for group in groups]
    return [Text(f"These are the typical runs of {counted(len(groups), 'group')}."), *efficiency_tree(columns)]


def _runs(study: CompareStudy, folder: Path) -> list[Block]:
    grouped = bool(study["grouping"])
    rows: list[Row] = [
        [
            run_cell(run, folder),
            *[number(run["group"])] * grouped,
            f"{run['ranks']:,}",
            f"{run['threads']:,}",
            duration(run["time_ns"]),
            percent(run["parallel_efficiency"]),
        ]
        for run in study["runs"]
    ]
    heads = ["Run", *[">Group"] * grouped, ">Ranks", ">Threads", f">{time_name(study)}", ">Parallel efficiency"]
    return [Table("Compared runs", heads, rows, "A name leads to that run's own report.", shown=20)]
