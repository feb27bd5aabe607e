"""The index page of a sweep: its regressions, each program's trend, and its runs."""

import os
from collections import defaultdict
from datetime import UTC, datetime
from pathlib import Path, PurePath

from traceprism.batch.catalogue import DONE, FILE, read_catalogue
from traceprism.model.results.commands import SweptRun
from traceprism.report import plots
from traceprism.report.efficiency import graded
from traceprism.report.page import section, write_page
from traceprism.report.parts import Absent, Block, Cell, Figure, Page, Row, Spec, Table, Text, Tiles, duration, number
from traceprism.support.layout import REPORT
from traceprism.support.units import counted

_LISTED, _PROGRAMS, _POINTS = 500, 40, 400  # the latest of each


class Run(SweptRun):
    name: str  # its path below the folder that all traces share, as runs often differ only in their folder


def write_index_page(path: Path) -> None:
    """The page `path`, of the catalogue beside it."""
    rows = sorted(read_catalogue(path.parent), key=lambda run: (run["modified_ns"], run["trace"]), reverse=True)
    series: dict[tuple[object, ...], list[Run]] = defaultdict(list)
    root = os.path.commonpath([PurePath(run["trace"]).parent for run in rows] or [PurePath()])
    runs: list[Run] = [{**run, "name": str(PurePath(run["trace"]).relative_to(root))} for run in rows]
    for run in runs:
        if run["status"] == DONE and not run["salvaged"]:
            series[run["program"], run["ranks"], run["threads"]].append(run)
    sections = [
        section("Findings", lambda: _findings(runs, list(series.values()))),
        section("Trends", lambda: _trends(list(series.values()))),
        section("Runs", lambda: _runs(runs)),
    ]
    facts = [counted(len(runs), "run"), *([f"{_date(runs[-1])} to {_date(runs[0])} UTC"] if runs else [])]
    write_page(path, Page("Sweep", path.absolute().parent.name, facts, sections))


def _date(run: Run) -> str:
    return f"{datetime.fromtimestamp(run['modified_ns'] // 10**9, UTC):%Y-%m-%d %H:%M}"


def _name(run: Run, detail: str | None = None) -> Cell:
    return Cell(run["name"], detail, link=f"{run['folder']}/{REPORT}" if run["status"] == DONE else None)


def _program(run: Run) -> str:
    threads = f", {run['threads']:,} threads" * (run["threads"] != run["ranks"])
    return f"{run['program']} on {counted(run['ranks'] or 0, 'rank')}{threads}"


def _findings(runs: list[Run], series: list[list[Run]]) -> list[Block]:
    if not runs:
        return [Absent("No finished trace has been found yet.")]
    regressions, failed = [run for run in runs if run["regression"]], [run for run in runs if run["status"] != DONE]
    current = [history[0] for history in series if history[0]["regression"]]
    text = "No program's latest run is a regression."
    if current:
        listed = "; ".join(f"{_program(run)} ({run['reason']})" for run in current[:5])
        text = (
            f"The latest run is a regression for {listed}" + f", and {len(current) - 5} more" * (len(current) > 5) + "."
        )
    tiles = [
        (
            "Runs analysed",
            f"{len(runs) - len(failed):,}",
            f"of {counted(len({history[0]['program'] for history in series}), 'program')}",
        ),
        ("Regressions", f"{len(regressions):,}", "against earlier runs of the same size"),
        ("Not analysed", f"{len(failed):,}", "failed or unfinished"),
    ]
    blocks: list[Block] = [Text(text, lead=True), Tiles(tiles)]
    for title, head, rows in (
        ("Regressions", "What got worse", [(run, run["reason"]) for run in regressions]),
        ("Not analysed", "Why", [(run, run["error"]) for run in failed]),
    ):
        if rows:
            cells: list[Row] = [
                [_name(run), _date(run), reason or "Its analysis was interrupted"] for run, reason in rows[:_LISTED]
            ]
            blocks.append(Table(title, ["Trace", ">Written (UTC)", head], cells, shown=5))
    return blocks


def _trends(series: list[list[Run]]) -> list[Block]:
    drawn = sorted(
        (history for history in series if len(history) > 1), key=lambda history: not history[0]["regression"]
    )
    if not drawn:
        return [Absent("A trend needs two runs of one program on as many ranks and threads.")]
    caption = "Each mark is a run of the chosen program, and a triangle is a regression. Partial runs are left out."
    views = {_program(history[0]): _trend(history[:_POINTS][::-1]) for history in drawn[:_PROGRAMS]}
    return [Figure("trend", "Time and efficiency", caption, views)]


def _trend(history: list[Run]) -> Spec:
    has_period = all(run["period_ns"] for run in history)

    def time_ns(run: Run) -> float:
        return (run["period_ns"] if has_period else run["runtime_ns"]) or 0

    unit, traces = plots.TimeUnit.fitting(max(map(time_ns, history))), []
    for runs, style in (
        (history, {"mode": "lines+markers"}),
        ([run for run in history if run["regression"]], {"mode": "markers", "marker": plots.OUTLIER}),
    ):
        x, names = [_date(run) for run in runs], [plots.label(run["name"]) for run in runs]
        times, shares = [time_ns(run) / unit.ns for run in runs], [run["parallel_efficiency"] for run in runs]
        hover = "%{text}<br>%{x|%Y-%m-%d %H:%M}: "
        traces += [
            plots.line("", x, times, plots.BLUE, f"{hover}%{{y:.4~g}} {unit.name}<extra></extra>", text=names, **style),
            plots.line("", x, shares, plots.GREEN, hover + "%{y:.1%}<extra></extra>", text=names, yaxis="y2", **style),
        ]
    x_axis = plots.axis("Trace written (UTC)", type="date", anchor="y2", showgrid=False)
    y = unit.axis("Time per iteration" if has_period else "Run time", domain=[0.45, 1], rangemode="tozero")
    y2 = plots.axis("Parallel efficiency", domain=[0, 0.37], range=[0, 1.06], tickformat=".0%")
    return plots.plot(traces, x_axis, y, 420, yaxis2=y2, showlegend=False)


def _runs(runs: list[Run]) -> list[Block]:
    if not (done := [run for run in runs if run["status"] == DONE]):
        return [Absent("No run has been analysed yet.")]
    rows: list[Row] = [
        [
            _name(
                run,
                f"Partial: {run['salvaged']}" if run["salvaged"] else run["reason"] and "Regression",
            ),
            _date(run),
            number(run["ranks"]),
            duration(run["runtime_ns"]),
            number(run["iterations"]),
            duration(run["period_ns"]),
            graded(run["parallel_efficiency"]),
        ]
        for run in done[:_LISTED]
    ]
    heads = ["Trace", ">Written (UTC)", ">Ranks", ">Run time", ">Iterations", ">Period", ">Parallel efficiency"]
    caption = f"A name leads to its report. ▽ marks an efficiency under 80%, and ▼ under 60%. {FILE} has every run."
    return [Table("Latest first", heads, rows, caption, shown=20)]
