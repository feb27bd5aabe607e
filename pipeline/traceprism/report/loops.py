"""The loops of a run, and the time of each iteration."""

import heapq
from operator import itemgetter
from typing import Any

import numpy as np

from traceprism.model.results.structure import Region
from traceprism.report import plots
from traceprism.report.analysed import Analysed
from traceprism.report.parts import Absent, Block, Cell, Figure, Row, Spec, Table, duration, percent, share_cell, words
from traceprism.report.reducing import Envelope, block_size
from traceprism.support.units import counted

_POINTS, _OUTLIERS, _VIEWS = 2000, 200, 6
_CAUSES = {"flush": "trace flush", "untraced": "tracing off", "io": "I/O", "noise": "one rank held up"}
_CAUSES |= {"inner_iterations": "more inner iterations", "calls": "more calls", "instructions": "more instructions"}
_CAUSES |= {"computation": "longer computation on all ranks", "unexplained": "unexplained"}


def loops(run: Analysed) -> list[Block]:
    if not run.loops:
        return [Absent("No loop was found: neither the calls nor the signals repeat often enough to show one.")]
    heads = ["Loop", ">Iterations", ">Period", ">Spread", ">Share of the run", ">Confidence", "Evidence"]
    caption = "Spread is the standard deviation of the iterations' times, as a share of their mean."
    table = Table("Loops found", heads, [_row(run, loop) for loop in run.summary["regions"]], caption)
    drawn = [run.loops[0], *sorted(run.loops[1:_VIEWS], key=lambda loop: loop["id"])]
    caption = "Each iteration's length and, below, its parallel efficiency."
    caption += " The shaded stretch is in the trimmed trace." * bool(run.summary["trimmed"])
    if perturbed := max(sum(_slow(loop).values()) for loop in drawn):
        caption += " Triangles are iterations that were slow or perturbed; point at one for the cause."
        caption += f" Only the {_OUTLIERS} longest have one." * (perturbed > _OUTLIERS)
    if any(loop["iterations"] > _POINTS for loop in drawn):
        caption += " In a long loop the line is a local mean, and the band reaches the lowest and highest iterations."
    views = {f"Loop {loop['id']}": _iterations(run, loop) for loop in drawn}
    return [table, Figure("iterations", "Iteration times", caption, views)]


def _slow(loop: Region) -> dict[str, int]:
    return loop["perturbed_iterations"] | (loop["slow_iterations"] or {})


def _row(run: Analysed, loop: Region) -> Row:
    slow = [f"{_CAUSES[cause]} ({count:,})" for cause, count in _slow(loop).items() if count]
    remarks = ["Doubtful: no cut or finding rests on it."] * loop["doubtful"]
    remarks += [f"Run by ranks {loop['ranks']}."] * bool(loop["ranks"])
    for group in loop["groups"]:
        efficiency = percent(group["efficiency"]["parallel_efficiency"], 0)
        remarks.append(f"Ranks {group['ranks']} alone have a parallel efficiency of {efficiency}.")
    remarks += [f"Slow or perturbed: {', '.join(slow)}."] * bool(slow)
    if loop["drifts"] and loop["drift"] > -1:  # the first release could write less
        remarks.append(f"The period {'grows' if loop['drift'] > 0 else 'shrinks'} by {abs(loop['drift']):.0%}.")
    source, *witnesses = loop["evidence"]
    others = [witness for witness in witnesses if not witness.startswith("autocorrelation")]
    if signals := len(witnesses) - len(others):
        others.insert(0, counted(signals, "signal"))
    source += f", confirmed by {' and '.join(others)}" * bool(others)
    return [
        Cell(f"Loop\xa0{loop['id']}", loop["function"], indent=run.depth(loop)),
        f"{loop['iterations']:,}",
        duration(loop["period_ns"]),
        percent(loop["period_cv"], 0),
        share_cell(run.share(loop)),
        f"{loop['confidence']:.2f}",
        Cell(words(source), " ".join(remarks)),
    ]


def _read(run: Analysed, loop: Region, unit: plots.TimeUnit) -> tuple[Envelope, Envelope, list[tuple[float, int, str]]]:
    """The times and efficiencies; and the time, number and cause of the longest iterations that have one."""
    count = loop["iterations"]
    size = 1 if count <= _POINTS else block_size(count, _POINTS // 4)
    times, efficiencies = Envelope(count, size), Envelope(count, size)
    worst: list[tuple[float, int, str]] = []
    cause = "perturbation" if loop["slow_iterations"] is None else "slow_because"
    for rows in run.iterations(loop, ["iteration", "runtime_ns", "parallel_efficiency", cause]):
        first, lengths = int(rows["iteration"][0]) - 1, rows["runtime_ns"] / unit.ns
        times.add(first, lengths)
        efficiencies.add(first, 100 * rows["parallel_efficiency"])
        perturbed = np.flatnonzero(rows[cause].astype(bool))
        longest = perturbed[np.argsort(-lengths[perturbed], kind="stable")[:_OUTLIERS]].tolist()
        worst += [(lengths[at], first + at + 1, rows[cause][at]) for at in longest]
        worst = heapq.nlargest(_OUTLIERS, worst, key=itemgetter(0))
    return times, efficiencies, sorted(worst, key=itemgetter(1))


def _iterations(run: Analysed, loop: Region) -> Spec:
    unit, count = plots.TimeUnit.fitting(loop["median_period_ns"]), loop["iterations"]
    times, efficiencies, worst = _read(run, loop, unit)
    hover = f"iteration %{{x:,}}: %{{y:.4~g}} {unit.name}"
    traces = _series("Time", times, plots.BLUE, hover)
    traces += _series("Efficiency", efficiencies, plots.GREEN, "iteration %{x:,}: %{y:.1f}%", yaxis="y2")
    if worst:
        lengths, numbers, causes = zip(*worst, strict=True)
        x, y = plots.typed(numbers, "f8"), plots.typed(lengths)
        traces.append(
            plots.marks("Slow or perturbed", x, y, plots.RED, hover + ", %{text}<extra></extra>", **plots.OUTLIER)
        )
        traces[-1]["text"] = [_CAUSES[cause] for cause in causes]
    shapes = [
        {"type": "rect", "yref": "paper", "y0": 0, "y1": 1, "layer": "below", "fillcolor": plots.PALE}
        | {"x0": cut["first_iteration"] - 0.5, "x1": cut["first_iteration"] + cut["iterations"] - 0.5}
        | {"line": {"color": plots.GREY, "width": 1}}
        for cut in run.summary["trimmed"]
        if cut["region"] == loop["id"]
    ]
    x = plots.whole_axis("Iteration", count, range=[0.5 - count / 200, count + 0.5 + count / 200], anchor="y2")
    y = unit.axis("Time", domain=[0.38, 1], rangemode="tozero")
    y2 = plots.axis("Efficiency (%)", domain=[0, 0.3], range=[0, 104])
    return plots.plot(traces, x | {"showgrid": False}, y, 380, yaxis2=y2, shapes=shapes, showlegend=False)


def _series(name: str, values: Envelope, colour: str, hover: str, **options: Any) -> list[Spec]:
    """Every value or, of too many, the mean of each group of neighbours in a band from its least to its greatest."""
    hover += "<extra></extra>"
    middles = np.arange(0, values.count, values.size) + (values.size + 1) // 2
    x, y = plots.typed(middles.clip(max=values.count), "f8"), plots.typed(values.means)
    if values.size == 1:
        style: Spec = {"mode": "lines+markers" if values.count <= 150 else "lines", "width": 1.2}
        return [plots.line(name, x, y, colour, hover, **style | options)]
    band = plots.band(f"{name} range", x, plots.typed(values.low), plots.typed(values.high), colour, **options)
    return [*band, plots.line(name, x, y, colour, f"around {hover}", **options)]
