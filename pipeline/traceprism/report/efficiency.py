"""The POP efficiency tree, and the useful time of each rank."""

from collections.abc import Sequence

import numpy as np

from traceprism.model.results.efficiency import Efficiency, all_factors
from traceprism.report import plots
from traceprism.report.analysed import Analysed
from traceprism.report.parts import MISSING, Absent, Block, Cell, Figure, Spec, Table, number, percent, spelled, words
from traceprism.report.reducing import extremes

type _Factor = tuple[str, int, str]  # its field, its depth in the tree, and what a low value means

_PARALLEL = ("parallel_efficiency", 0, "Threads spend their time outside computation")
_BY_CAUSE = (
    _PARALLEL,
    ("load_balance", 1, "Some threads compute for longer than others"),
    ("load_balance_between_nodes", 2, "Some nodes have more work"),
    ("load_balance_within_nodes", 2, "Work is uneven inside a node"),
    ("communication_efficiency", 1, "Even the busiest thread waits"),
    ("serialization_efficiency", 2, "Ranks would wait for each other on any network"),
    ("transfer_efficiency", 2, "Moving the data takes the time"),
)
_BY_LEVEL = (
    _PARALLEL,
    ("mpi_parallel_efficiency", 1, "Time is lost in MPI"),
    ("mpi_load_balance", 2, "Some ranks stay outside MPI for longer"),
    ("mpi_communication_efficiency", 2, "Even the busiest rank is in MPI"),
    ("mpi_serialization_efficiency", 3, "Ranks would wait for each other on any network"),
    ("mpi_transfer_efficiency", 3, "Moving the data takes the time"),
    ("openmp_parallel_efficiency", 1, "Threads idle outside MPI"),
    ("openmp_load_balance", 2, "Work is uneven among a rank's threads"),
    ("openmp_communication_efficiency", 2, "The threading runtime takes the time"),
)
_GLOBAL = ("global_efficiency", -1, "Time is lost to any of the causes below")
_SCALABILITY = (
    ("computation_scalability", 0, "The total computation time grows"),
    ("instruction_scalability", 1, "More instructions are run"),
    ("ipc_scalability", 1, "Fewer instructions finish per cycle"),
    ("frequency_scalability", 1, "The cores run at a lower clock"),
)
_GRADES = ((0.8, "good", ""), (0.6, "fair", "▽ "), (-np.inf, "poor", "▼ "))  # from this value: grade and mark
_LOOPS, _MINOR = 5, 0.02  # most loops in the table, and the share of the run that earns one a column
_POINTS = 1024


def efficiency(run: Analysed) -> list[Block]:
    columns: dict[str, Efficiency] = {"Whole run": run.summary["efficiency"]}
    focus = run.summary["focus"]
    if focus["efficiency"]["runtime_ns"] < run.runtime_ns and len(focus["regions"]) != 1:
        columns["Focus"] = focus["efficiency"]
    shown = run.loops[:1] + [loop for loop in run.loops[1:] if run.share(loop) >= _MINOR][: _LOOPS - 1]
    columns |= {f"Loop {loop['id']}": loop["efficiency"] for loop in sorted(shown, key=lambda loop: loop["id"])}
    tree = efficiency_tree(list(columns.items()))
    return [*tree, _useful_time(run)] if len(run.activity.active_threads) > 1 else tree


def graded(value: float | None) -> Cell:
    if value is None:
        return Cell(MISSING)
    _, grade, mark = _GRADES[_grade(value)]
    return Cell(mark + percent(value), fill=plots.GRADES[grade])


def _grade(value: float) -> int:
    return next(index for index, (least, *_) in enumerate(_GRADES) if round(value, 3) >= least)


def efficiency_tree(columns: Sequence[tuple[str, Efficiency]]) -> list[Block]:
    """The factors of each named column, and why any were not measured."""
    heads, efficiencies = [name for name, _ in columns], [efficiency for _, efficiency in columns]
    caption = (
        "Each factor is the product of those indented under it, so follow the lowest one down. "
        "Green is 80% or more, yellow ▽ is 60 to 80%, and red ▼ is less."
    )
    factors = _GLOBAL, *_BY_CAUSE, *_SCALABILITY
    tables = [_table("efficiency", "POP efficiency factors", factors, heads, efficiencies, caption)]
    if any(efficiency["hybrid"] for efficiency in efficiencies):
        caption = "MPI's factors count all time outside MPI as useful. OpenMP's are what remains."
        tables.append(
            _table("hybrid", "The same, split between MPI and OpenMP", _BY_LEVEL, heads, efficiencies, caption)
        )
    return [*tables, *_not_measured(efficiencies)]


def _table(
    name: str, title: str, factors: Sequence[_Factor], heads: list[str], efficiencies: list[Efficiency], caption: str
) -> Table:
    """A row for each of `factors` that tells something, and a column for each of `efficiencies`."""
    columns = [all_factors(efficiency) for efficiency in efficiencies]
    tree = [row for row in factors if row is _PARALLEL or any(column.get(row[0]) is not None for column in columns)]
    if all((column["load_balance_between_nodes"] or 1) > 1 - 1e-9 for column in columns):  # as on one node
        tree = [row for row in tree if not row[0].endswith("_nodes")]
    if any(efficiency["hybrid"] for efficiency in efficiencies):
        # Idle threads would count as serialisation, so only MPI's own split is shown.
        tree = [row for row in tree if row[0] not in ("serialization_efficiency", "transfer_efficiency")]
    top, explained = min(depth for _, depth, _ in tree), len(heads) <= 6
    values = [[column.get(field) for column in columns] for field, *_ in tree]
    rows = [
        [Cell(words(field), indent=depth - top), *map(graded, shares), *[Cell("", meaning)] * explained]
        for (field, depth, meaning), shares in zip(tree, values, strict=True)
    ]
    if factors is not _BY_LEVEL and any(column["ipc"] for column in columns):
        ipc = [Cell(number(column["ipc"], ".2f")) for column in columns]
        rows.append([Cell("Instructions per cycle"), *ipc, *[Cell("")] * explained])
    labels = ["\xa0" * 5 * (depth - top) + words(field) for field, depth, _ in tree]
    picture = Figure(name, "", "", {"": _picture(labels, heads, values)})
    titles = ["Factor", *(f">{head}" for head in heads), *["When it is low"] * explained]
    return Table(title, titles, rows, caption, len(rows), picture)


def _not_measured(efficiencies: list[Efficiency]) -> list[Block]:
    by_reason: dict[str, dict[str, None]] = {}
    for efficiency in efficiencies:
        for name, reason in efficiency["not_measured"].items():
            if not name.endswith("_ns"):
                by_reason.setdefault(reason, {})[spelled(name)] = None
    return [Absent(f"Not measured: {' and '.join(names)}, because {reason}.") for reason, names in by_reason.items()]


def _picture(names: list[str], heads: list[str], values: list[list[float | None]]) -> Spec:
    trace = {
        "type": "heatmap",
        "z": [[None if value is None else _grade(value) for value in row] for row in values],
        "text": [[graded(value).text for value in row] for row in values],
        "texttemplate": "%{text}",
        "textfont": {"color": plots.INK, "size": 13},
        "colorscale": [[index / 2, colour] for index, colour in enumerate(plots.GRADES.values())],
        "zmin": 0,
        "zmax": 2,
        "xgap": 2,
        "ygap": 2,
        "showscale": False,
    }
    bare = {"showgrid": False, "zeroline": False, "automargin": True, "ticks": ""}
    x = bare | {"side": "top", "tickvals": list(range(len(heads))), "ticktext": [plots.label(head) for head in heads]}
    y = bare | {"autorange": "reversed", "showticklabels": False}
    place = {"xref": "paper", "x": 0, "xanchor": "left", "xshift": -290, "showarrow": False, "font": {"size": 13}}
    labels = [place | {"y": row, "text": name} for row, name in enumerate(names)]
    margin = {"l": 300, "r": 10, "t": 34, "b": 10}
    size = {"width": 310 + 100 * len(heads), "margin": margin}
    return plots.plot([trace], x, y, 44 + 30 * len(names), annotations=labels, **size)


def _useful_time(run: Analysed) -> Figure:
    totals, owner = run.activity.thread_totals, "thread" if run.is_threaded else "rank"
    shares = np.where(totals["has_state"], 100 * (totals["useful_ns"] / run.runtime_ns), np.nan)
    threads = run.activity.active_threads[extremes(shares[run.activity.active_threads], _POINTS)]
    x, y = plots.typed(threads if run.is_threaded else run.rank[threads], "i4"), plots.typed(shares[threads])
    trace = plots.marks(
        "", x, y, plots.BLUE, f"{run.thread_title} %{{customdata}}: %{{y:.3~g}}%<extra></extra>", size=4
    )
    trace["customdata"] = run.thread_names(threads)
    if len(shares) <= 128:
        trace = {name: trace[name] for name in ("x", "y", "customdata", "hovertemplate")}
        trace |= {"type": "bar", "marker": {"color": plots.BLUE}, "width": 0.7}
    caption = "Uneven heights are load imbalance. The gap above the highest is communication and other overhead."
    if len(threads) < len(run.activity.active_threads):
        caption += " The lowest and highest of each group of neighbours are drawn."
    x_axis = plots.whole_axis(
        "Thread, counted over all ranks" if run.is_threaded else "Rank", len(shares), showgrid=False
    )
    top = 102 if (highest := float(np.nanmax(shares))) >= 10 else 1.1 * highest or 102
    figure = plots.plot([trace], x_axis, plots.axis("Share of the run time (%)", range=[0, top]), 250)
    return Figure("useful-time", f"Useful time of each {owner}", caption, {"": figure})
