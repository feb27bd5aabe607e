"""The call tree as a flame graph, and its heaviest contexts as a table."""

from typing import Any

from traceprism.calltree.scopes import FOCUS, RUN
from traceprism.calltree.table import FOLDED, Tree
from traceprism.report import plots
from traceprism.report.analysed import Analysed
from traceprism.report.parts import MISSING, Absent, Block, Cell, Figure, Row, Spec, Table, Text, duration, percent
from traceprism.support.layout import CALL_TREE

_LEAST_DRAWN = 0.001  # of the time: about a pixel
_MOST_DRAWN, _LEVELS_SHOWN, _LEVEL_PIXELS = 3000, 16, 26
_CHARACTERS_ACROSS, _LEAST_CHARACTERS = 150, 6
_EVEN = 0.95  # with a balance above this, the rank with most time is not worth naming
_ROWS, _CALLERS_SHOWN = 100, 3
_COLOURS = {"function": "#f7cd85", "sampled": "#f7cd85", "caller": "#fbe7c2", "call": "#a5cde6", "other": plots.PALE}
_KEY = {
    "function": "orange is a function",
    "sampled": "orange is a function",
    "caller": "pale orange is a function that is known only as a caller",
    "call": "blue is a call to a runtime",
}


def call_tree(run: Analysed) -> list[Block]:
    """The section. The table is of the focus; the flame graph also shows the whole run, if that is longer."""
    if not (found := run.summary["call_tree"]) or not found["hottest"]:
        return [Absent("No thread has a state, so there is no call tree.")]
    focus, whole = (Tree.read(run.folder / CALL_TREE, scope) for scope in (FOCUS, RUN))
    trees = {"": whole} if focus.thread_time_ns == whole.thread_time_ns else {"Focus": focus, "Whole run": whole}
    kinds = {row["kind"] for tree in trees.values() for row in _drawn(tree)}
    key = ", ".join(dict.fromkeys(words for kind, words in _KEY.items() if kind in kinds))
    caption = "A box stands on its caller, and is as wide as its time over all threads. Click one to zoom in."
    caption += f" {key.capitalize()}." * bool(key) + f" Other tools can read {CALL_TREE}/{FOLDED}."
    levels = min(max(len(tree.path(row)) for tree in trees.values() for row in _drawn(tree)), _LEVELS_SHOWN) + 1
    figure = Figure(
        "flame-graph", "Flame graph", caption, {name: _flames(tree, levels) for name, tree in trees.items()}
    )
    return [
        Text(_origin(kinds, found["named_share"])),
        figure,
        _table(focus, run, "the focus" if len(trees) > 1 else "the run"),
    ]


def _origin(kinds: set[str], named_share: float | None) -> str:
    sources = {"function": "instrumented functions", "sampled": "samples", "caller": "the stacks of calls"}
    if not named_share:
        return "The trace names none of the program's functions. To see them, record callers, functions or samples."
    text = f"{percent(named_share, 0)} of the time is in a known function"
    present = [words for kind, words in sources.items() if kind in kinds]
    text += f", from {' and '.join(present)}." if present else "."
    inferred = " Where a function is known only as a caller, computation is given to it by the calls before and after,"
    return text + f"{inferred} and may have run in code close to it." * ("caller" in kinds)


def _drawn(tree: Tree) -> list[dict[str, Any]]:
    """The rows that are wide enough to see, by falling time and parents first."""
    least = max(_LEAST_DRAWN * tree.thread_time_ns, 1)
    rows = (row for row in tree.rows.values() if row["inclusive_ns"] >= least)
    return sorted(rows, key=lambda row: -row["inclusive_ns"])[:_MOST_DRAWN]


def _flames(tree: Tree, levels: int) -> Spec:
    rows, total = _drawn(tree), sum(row["exclusive_ns"] for row in tree.rows.values())
    rest = {None: total} | {row["context"]: row["inclusive_ns"] for row in rows}
    for row in rows:
        rest[row["parent"]] -= row["inclusive_ns"]
    notes = [
        f"{duration(row['inclusive_ns'])}, {percent(row['inclusive_ns'] / tree.thread_time_ns)} of all threads' time"
        f"<br>{duration(row['exclusive_ns'])} in itself; balance {percent(row['balance'], 0)}"
        for row in rows
    ]
    trace = {
        "type": "icicle",
        "ids": [str(context) for context in rest],
        "parents": ["", *(str(row["parent"]) for row in rows)],
        "labels": ["all threads", *(plots.label(row["name"]) for row in rows)],
        "text": ["all threads", *(plots.label(_fitted(row["name"], row["inclusive_ns"] / total)) for row in rows)],
        "textinfo": "text",
        "values": [max(float(time), 0) for time in rest.values()],
        "customdata": [duration(total), *notes],
        "hovertemplate": "<b>%{label}</b><br>%{customdata}<extra></extra>",
        "marker": {
            "colors": [plots.PALE, *(_COLOURS[row["kind"]] for row in rows)],
            "line": {"color": "#fff", "width": 1},
        },
        "leaf": {"opacity": 1},
        "tiling": {"orientation": "v", "flip": "y"},
        "pathbar": {"visible": False},
        "maxdepth": levels,
        "textposition": "middle left",
        "textfont": {"color": plots.INK, "size": 11},
    }
    margin, text = dict.fromkeys("lrtb", 2), {"minsize": 10, "mode": "hide"}
    return plots.plot([trace], {}, {}, levels * _LEVEL_PIXELS + 4, margin=margin, uniformtext=text)


def _fitted(name: str, share: float) -> str:
    """As much of a name as its box has room for. A box with no room keeps the name for when it is zoomed."""
    room, scopes = int(share * _CHARACTERS_ACROSS) - 1, name.split("::")
    fitting = (text for first in range(len(scopes)) if len(text := "::".join(scopes[first:])) <= room)
    return next(fitting, f"{scopes[-1][: room - 1]}…" if room >= _LEAST_CHARACTERS else scopes[-1])


def _table(tree: Tree, run: Analysed, scope: str) -> Table:
    """The contexts with most exclusive time, and those with most inclusive time."""
    total, rows = tree.thread_time_ns, [row for row in tree.rows.values() if row["inclusive_ns"]]
    orders = (sorted(rows, key=lambda row: -row[time])[: _ROWS // 2] for time in ("exclusive_ns", "inclusive_ns"))
    rows = sorted(
        {row["context"]: row for order in orders for row in order}.values(), key=lambda row: -row["exclusive_ns"]
    )

    def time(ns: float) -> Cell:
        return Cell(percent(ns / total), duration(ns), key=ns)

    columns = {
        "Function or call": lambda row: path_cell(tree.path(row), row["place"]),
        ">Calls": lambda row: Cell(f"{row['calls']:,}" if row["calls"] else MISSING, key=row["calls"] or 0),
        ">Exclusive": lambda row: time(row["exclusive_ns"]),
        ">Inclusive": lambda row: time(row["inclusive_ns"]),
    }
    caption = "Times are sums over all threads; inclusive time has that of the calls within."
    if any(row["waiting_ns"] for row in rows):
        columns[">Waiting"] = lambda row: time(row["waiting_ns"]) if row["waiting_ns"] else Cell(MISSING, key=0)
    if run.summary["trace"]["ranks"] > 1:
        columns[">Balance"] = lambda row: Cell(
            percent(row["balance"], 0),
            f"most on rank {row['slowest_rank']}" * (row["balance"] < _EVEN),
            key=row["balance"],
        )
        caption += " Balance is the mean rank's inclusive time over the greatest."
    if any(map(_ipc, rows)):
        columns[">IPC"] = lambda row: Cell(f"{ipc:.2f}" if (ipc := _ipc(row)) else MISSING, key=ipc)
    cells: list[Row] = [[cell(row) for cell in columns.values()] for row in rows]
    return Table(
        f"Where the time of {scope} goes", list(columns), cells, f"{caption} Click a heading to sort.", sortable=True
    )


def path_cell(path: list[str], place: str | None = None) -> Cell:
    """A function or call, with its place and its nearest callers under it."""
    callers = path[-2::-1]
    shown = callers[:_CALLERS_SHOWN] + ["…"] * (len(callers) > _CALLERS_SHOWN)
    return Cell(path[-1], " · ".join(filter(None, [place, f"from {' ← '.join(shown)}" * bool(shown)])))


def _ipc(row: dict[str, Any]) -> float:
    return row.get("instructions", 0) / row["cycles"] if row.get("cycles") and row["kind"] != "call" else 0
