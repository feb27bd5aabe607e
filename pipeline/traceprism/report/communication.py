"""Time in calls, time spent waiting, and who sends to whom."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from traceprism.model.symbols import short_name
from traceprism.replay import matrix
from traceprism.report import plots
from traceprism.report.analysed import Analysed
from traceprism.report.clusters import colour
from traceprism.report.parts import (
    Absent,
    Block,
    Cell,
    Figure,
    Pair,
    Row,
    Spec,
    Table,
    Text,
    duration,
    percent,
    share_cell,
    words,
)
from traceprism.report.reducing import block_size
from traceprism.report.traffic import traffic
from traceprism.support.layout import REPLAY
from traceprism.support.units import counted, format_size

_SIDE = 128
_SYMBOL_SHOWN = 80
_WAITS = {"late_sender": "for a late sender", "late_receiver": "for a late receiver", "collective": "at a collective"}


def calls(run: Analysed) -> list[Block]:
    if not (profile := run.summary["profile"]):
        return [Absent("The trace records no calls or functions.")]
    rows: list[Row] = [
        [
            _profiled(call["name"]),
            words(call["kind"]),
            f"{call['calls']:,}",
            duration(call["total_ns"] / call["calls"] if call["calls"] else None),
            duration(call["total_ns"]),
            share_cell(call["total_ns"] / run.thread_time_ns),
        ]
        for call in profile
    ]
    heads = ["Call", "Kind", ">Calls", ">Mean", ">Total", ">Share of all threads' time"]
    return [
        Table("Time per call", heads, rows, "Summed over all threads. A call's time includes the calls within it.", 8)
    ]


def _profiled(symbol: str) -> Cell:
    """The short name, and under it the start of the symbol, which tells overloads and outlined regions apart."""
    name = short_name(symbol)
    return Cell(name, None if name == symbol else symbol[:_SYMBOL_SHOWN] + "…" * (len(symbol) > _SYMBOL_SHOWN))


def waits(run: Analysed) -> list[Block]:
    if not (found := run.summary["waits"]):
        reason = run.summary["efficiency"]["not_measured"]["ideal_runtime_ns"]
        return [Absent(f"Wait states were not measured, because {reason}.")]
    if not (total := sum(found["total_ns"].values())):
        return [Absent("No rank waited for another.")]
    kinds = ", ".join(f"{duration(ns)} {_WAITS[kind]}" for kind, ns in found["total_ns"].items() if ns)
    text = f"Waiting adds up to {duration(total)}, {percent(total / run.thread_time_ns)} of all threads' time"

    def cost(ns: int) -> list[Cell | str]:
        return [duration(ns), share_cell(ns / total)]

    sites = [[site["description"], words(site["kind"]), *cost(site["wait_ns"])] for site in found["sites"]]
    ranks = [[f"Rank {late['rank']}", *cost(late["caused_ns"])] for late in found["ranks"]]
    clusters = [[_cluster(late["cluster"]), *cost(late["caused_ns"])] for late in found["clusters"]]
    heads = [">Waiting", ">Share of the waiting"]
    causes = [
        Table("Who is waited for", ["Late rank", *heads], ranks, "The rank that arrived last.", 5),
        Table(
            "What it was computing", ["Cluster", *heads], clusters, "The late rank's computation before the call.", 5
        ),
    ]
    return [
        Text(f"{text}: {kinds}."),
        Table("Where ranks wait", ["Call site", "Kind", *heads], sites, shown=5),
        Pair([table for table in causes if table.rows]),
    ]


def _cluster(cluster: int | None) -> Cell:
    return Cell(f"Cluster {cluster}" if cluster else "No cluster", colour=colour(cluster or 0))


def messages(run: Analysed) -> list[Block]:
    return [*_pairs(run), *traffic(run)]


def _pairs(run: Analysed) -> list[Block]:
    if not (totals := run.summary["communication"]) or not totals["messages"]:
        return [Absent("The trace records no point-to-point messages, so there is no communication matrix.")]
    ranks = run.summary["trace"]["ranks"]
    counted_together = totals["ranks_per_block"]
    group = block_size(ranks, _SIDE * counted_together) * counted_together
    sums = read_matrix(run.folder / REPLAY / matrix.FILE, ranks, group)
    views = {words(name): _matrix(cells, name, ranks, group) for name, cells in sums.items() if cells.any()}
    text = f"{counted(totals['messages'], 'message')} carry {format_size(totals['bytes'])}"
    text += f" between {counted(totals['pairs'], 'pair')} of ranks" * (counted_together == 1)
    text += f", {format_size(totals['bytes'] / totals['messages'])} each on average."
    caption = (
        "Lines along the diagonal are exchanges between neighbours; a full row or column is a rank that all talk to."
    )
    caption += f" Each cell sums {group:,} senders and {group:,} receivers." * (group > 1)
    return [Text(text), Figure("matrix", "Communication matrix", caption + " White is no message.", views)]


def read_matrix(path: Path, ranks: int, group: int) -> dict[str, np.ndarray]:
    """Bytes and messages between blocks of `group` ranks."""
    side = -(-ranks // group)
    sums = {name: np.zeros(side * side) for name in ("bytes", "messages")}
    with pa.OSFile(str(path)) as file:
        for batch in pq.ParquetFile(file).iter_batches(1 << 18):
            cell = batch["sender"].to_numpy() // group * side + batch["receiver"].to_numpy() // group
            for name, total in sums.items():
                total += np.bincount(cell, batch[name].to_numpy(), side * side)
    return {name: total.reshape(side, side) for name, total in sums.items()}


def _matrix(sums: np.ndarray, name: str, ranks: int, group: int) -> Spec:
    values = np.where(sums > 0, sums, np.nan)
    high = float(np.nanmax(values))
    low = min(float(np.nanmin(values)), high / 10)
    ticks = plots.decades(low, high, format_size if name == "bytes" else "{:,g}".format)
    ticks["tickvals"] = np.log10(ticks["tickvals"]).tolist()
    pair = "Rank %{y:,.0f} to rank %{x:,.0f}" if group == 1 else "Around rank %{y:,.0f} to around %{x:,.0f}"
    trace = {
        "type": "heatmap",
        "z": plots.typed(np.log10(values)),
        "customdata": plots.typed(values),
        **dict.fromkeys(("x0", "y0"), (group - 1) / 2),
        **dict.fromkeys(("dx", "dy"), group),
        **dict.fromkeys(("xgap", "ygap"), int(len(sums) <= 32)),
        "zmin": np.log10(low),
        "zmax": np.log10(high),
        "colorscale": [[0, "#d3e6f4"], *plots.BLUES[1:]],
        "colorbar": plots.colour_bar(f"{words(name)} sent", **ticks),
        "hoverongaps": False,
        "hovertemplate": f"{pair}: %{{customdata:.3~s}}{'B' if name == 'bytes' else ' messages'}<extra></extra>",
    }
    square = {"showgrid": False, "constrain": "domain", "mirror": True}
    x = plots.whole_axis("Receiving rank", ranks, range=[-0.5, ranks - 0.5], **square)
    y = plots.whole_axis("Sending rank", ranks, range=[ranks - 0.5, -0.5], scaleanchor="x", **square)
    side = 320 if ranks <= 8 else 480
    return plots.plot([trace], x, y, side, width=side + 130)
