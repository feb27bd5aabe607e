"""The report's section on where waiting begins, and on the critical path."""

from traceprism.model.results.causes import CodePlace, RankCost
from traceprism.model.results.focus import focus_name
from traceprism.report.analysed import Analysed
from traceprism.report.parts import Absent, Block, Cell, Table, duration, share_cell

_SHOWN_RANKS = 4


def causes(run: Analysed) -> list[Block]:
    summary = run.summary
    scope, tables = focus_name(summary["focus"]), list[Table]()
    if found := [cause for cause in summary["root_causes"] or () if cause["focus_cost_ns"]]:
        total = sum(cause["focus_cost_ns"] for cause in found)
        rows = [
            [_place(c), duration(c["focus_cost_ns"]), share_cell(c["focus_cost_ns"] / total), _ranks(c["ranks"])]
            for c in found
        ]
        caption = "Each wait is traced back, through the waits that passed it on, to the work that began it."
        tables.append(
            Table(f"Root causes in {scope}", ["Code", ">Waiting caused", ">Share", "Most on ranks"], rows, caption, 5)
        )
    if path := summary["critical_path"]:
        time = summary["focus"]["efficiency"]["runtime_ns"]
        rows = [
            [
                _place(f),
                duration(f["focus_ns"]),
                share_cell(f["focus_ns"] / time),
                duration(f["excess_ns"]) if f["excess_ns"] else "",
                _ranks(f["ranks"] or []),
            ]
            for f in path["functions"]
            if f["focus_ns"]
        ]
        heads = ["Code", ">On the path", ">Share", ">Over the mean rank", "Most on ranks"]
        caption = (
            "Only work on the critical path decides the run time. Its excess over the mean is uneven or serial work."
        )
        tables.append(Table(f"The critical path in {scope}", heads, rows, caption, 5))
    if idle := summary["idle_threads"]:
        rows = [
            [c["function"] or "Unnamed code", "parallel" if c["parallel"] else "serial", duration(c["idle_ns"])]
            for c in idle
        ]
        tables.append(
            Table(f"What idle threads wait for in {scope}", ["Function", "Work", ">Idle time"], rows, shown=5)
        )
    return [*tables] or [Absent("The trace shows no waiting to trace back.")]


def _place(place: CodePlace) -> Cell | str:
    if place["call"]:
        return Cell(place["call"], place["function"] and f"in {place['function']}")
    return place["function"] or "Unnamed code"


def _ranks(ranks: list[RankCost]) -> str:
    """Those with at least half as much as the first."""
    most = [str(rank["rank"]) for rank in ranks if 2 * rank["focus_ns"] >= ranks[0]["focus_ns"]]
    return ", ".join(most[:_SHOWN_RANKS]) + " and others" * (len(most) > _SHOWN_RANKS)
