"""The kinds of computation: their scatter, their table, and the representative iterations coloured by them."""

import numpy as np

from traceprism.clustering.labels import NOISE, label_table, read_examples
from traceprism.model.results.clustering import (
    Cluster,
    ClusterTrend,
    has_narrower_focus,
    share_in_clusters,
    unclustered_time,
)
from traceprism.model.window import Window
from traceprism.report import plots
from traceprism.report.analysed import Analysed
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
    duration,
    number,
    percent,
    share_cell,
    spelled,
    words,
)
from traceprism.report.reducing import block_size
from traceprism.support.arrays import Columns, concat, length, take
from traceprism.support.layout import CLUSTERS
from traceprism.support.units import counted

_LISTED, _POINTS = 64, 500  # clusters in the table; bursts of each colour in the scatter
_THREADS, _BARS, _READ = 32, 3000, 1 << 19  # threads and bursts drawn in the window, and bursts read for it
_NOTABLE = 0.001  # of the useful time
_UNEVEN = 0.25  # with this error in its trend, a cluster's time jumps about too much to be called steady
_OTHERS, _UNCLUSTERED = len(plots.COLOURS) + 1, 0


def clusters(run: Analysed) -> list[Block]:
    clustering = run.summary["clustering"]
    if not clustering["clusters"]:
        bursts = counted(clustering["bursts"]["total"], "burst")
        return [Absent(f"No cluster was found among the trace's {bursts}."), *_window(run)]
    features = " and ".join(map(spelled, clustering["features"]))
    text = (
        f"A burst is a stretch of computation between two calls. The {clustering['bursts']['total']:,} bursts were "
        f"grouped by {features} into {counted(clustering['cluster_count'], 'cluster')}, which hold "
        f"{percent(share_in_clusters(clustering))} of the useful time."
    )
    rest = [(reason, shares["useful_time_share"]) for reason, _, shares in unclustered_time(clustering)]
    if notable := [f"{percent(share)} {reason}" for reason, share in rest if share >= _NOTABLE]:
        text += f" In no cluster: {', '.join(notable)}."
    if (score := clustering["spmd_score"]) is not None:
        text += f" The SPMD score is {score:.2f}, where 1 means that all ranks run the same sequence of clusters."
    return [
        Text(text),
        _table(clustering["clusters"][:_LISTED], run.summary["trace"]["ranks"]),
        _scatter(run),
        *_window(run),
    ]


def colour(cluster: int) -> str:
    return plots.GREY if cluster == _UNCLUSTERED else plots.COLOURS[cluster - 1] if cluster < _OTHERS else plots.SOFT


def _groups(labels: np.ndarray) -> list[tuple[int, str, np.ndarray]]:
    """Each colour's cluster, name and rows. Only the largest clusters have a colour of their own."""
    group = (labels - NOISE).clip(_UNCLUSTERED, _OTHERS)
    names = {cluster: f"Cluster {cluster}" for cluster in range(1, _OTHERS)}
    names |= {_OTHERS: "Further clusters", _UNCLUSTERED: "No cluster"}
    return [(cluster, name, rows) for cluster, name in names.items() if len(rows := np.flatnonzero(group == cluster))]


def _table(listed: list[Cluster], ranks: int) -> Table:
    has_ipc, has_trend = any(cluster["ipc"] for cluster in listed), any(cluster["trend"] for cluster in listed)
    has_balance, has_focus = ranks > 1, has_narrower_focus(listed)
    rows: list[Row] = [
        [
            Cell(str(cluster["id"]), colour=colour(cluster["id"])),
            *[share_cell(cluster["focus_share"])] * has_focus,
            share_cell(cluster["useful_time_share"]),
            f"{cluster['bursts']:,}",
            duration(cluster["mean_duration_ns"]),
            *[number(cluster["ipc"], ".2f")] * has_ipc,
            *[percent(cluster["imbalance"]["load_balance"], 0)] * has_balance,
            *[_trend(cluster["trend"])] * has_trend,
            _place(cluster),
        ]
        for cluster in listed
    ]
    heads = ["Cluster", *[">Of the focus"] * has_focus, ">Of the run", ">Bursts", ">Mean length"]
    heads += [">IPC"] * has_ipc + [">Balance"] * has_balance + [">Trend"] * has_trend + ["Where it runs"]
    caption = "Shares are of the useful time."
    caption += " Balance is the ranks' mean time in the cluster over the greatest." * has_balance
    caption += (
        " Trend is the change in its time per iteration from the main loop's first third to its last." * has_trend
    )
    return Table("Clusters by time", heads, rows, caption, shown=len(plots.COLOURS))


def _trend(trend: ClusterTrend | None) -> str:
    if not trend:
        return MISSING
    if trend["direction"] == "steady":
        return "uneven" if trend["change_error"] > _UNEVEN else "steady"
    agrees = trend["growth"] is not None and trend["growth"] * trend["change"] > 0
    return f"{trend['growth']:+z.0%}" if agrees else trend["direction"]


def _place(cluster: Cluster) -> Cell:
    ends = [end for place in cluster["locations"][:1] for end in (place["from"], place["to"])]
    details = [" → ".join(end["description"] for end in ends if end)] if ends and all(ends) else []
    details += [
        f"{driver['counter']} {driver['direction']} with rising {spelled(axis['rising'])}"
        for axis in cluster["shape"] or ()
        for driver in axis["drivers"][:1]
    ][:1]
    return Cell(cluster["description"] or MISSING, "\n".join(filter(None, details)))


def _scatter(run: Analysed) -> Figure:
    examples = read_examples(run.folder / CLUSTERS)
    features = [name for name in run.summary["clustering"]["features"] if name in examples]
    if len(features) < 2:  # one feature is shown against time
        names = ["begin_ns", features[0] if features else "duration"]
    else:
        names = sorted(features[:2], key=lambda name: name != "ipc")
    (x, x_axis), (y, y_axis) = (_dimension(run, name, examples[name]) for name in names)
    points = examples | {"x": x, "y": y, "rank": run.rank[examples["thread"]]}
    points = take(points, np.lexsort((points["thread"], points["begin_ns"])))
    traces = [
        _cloud(cluster, name, take(points, rows[:: block_size(len(rows), _POINTS)]))
        for cluster, name, rows in _groups(points["label"])
    ]
    caption = (
        "Each mark is a burst, from a sample of each cluster, so the number of marks does not show a cluster's weight. "
        "A tight cloud is one kind of computation; a stretched one varies by rank or over time."
    )
    return Figure("clusters", "Bursts by cluster", caption, {"": plots.plot(traces, x_axis, y_axis, 420)})


def _cloud(cluster: int, name: str, points: Columns) -> Spec:
    is_coloured = _UNCLUSTERED < cluster < _OTHERS
    marker: Spec = {"size": 4, "opacity": 0.5}
    if is_coloured:
        marker = {"size": 7 if length(points) > 30 else 10, "opacity": 0.75, "symbol": plots.SYMBOLS[cluster - 1]}
    hover = f"{_hover_name(cluster)}, rank %{{customdata[1]}}<br>%{{text}}<extra></extra>"
    return plots.marks(name, plots.typed(points["x"]), plots.typed(points["y"]), colour(cluster), hover, **marker) | {
        "customdata": plots.typed(np.column_stack([points["label"] - NOISE, points["rank"]]), "i4"),
        "text": [duration(ns) for ns in points["duration"].tolist()],
        "zorder": int(is_coloured),
    }


def _hover_name(cluster: int) -> str:
    return "Cluster %{customdata[0]}" if cluster else "No cluster"


def _dimension(run: Analysed, name: str, values: np.ndarray) -> tuple[np.ndarray, Spec]:
    if name == "begin_ns":
        return values / run.unit.ns, run.unit.axis("Start of the burst")
    if name == "ipc":
        return values, plots.axis("Instructions per cycle")
    positive = values[values > 0]
    if name == "duration":
        ticks = plots.decades(positive.min(), positive.max(), duration)
        return values, plots.axis("Length of the burst", type="log", **ticks)
    title = f"{plots.label(words(name))} per burst"
    if len(positive) < len(values) or positive.max() < 10 * positive.min():
        return values, plots.axis(title)
    ticks = plots.decades(positive.min(), positive.max(), str)["tickvals"]
    return values, plots.axis(title, type="log", tickvals=ticks, tickformat="~s")


def _window(run: Analysed) -> list[Block]:
    cut = run.main_cut
    begin, whole_end = (cut["begin_ns"], cut["end_ns"]) if cut else run.span
    threads = _shown_threads(run)
    bursts, end = _read_window(run, threads, begin, min(whole_end, begin + run.time_holding(_READ)))
    if not length(bursts):
        return [Absent("There is no burst to draw in the representative stretch.")]
    shortened = f" This is the first {duration(end - begin)} of {duration(whole_end - begin)}." * (end < whole_end)
    if not cut:
        begin, end = max(begin, int(bursts["begin_ns"].min())), min(end, int(bursts["end_ns"].max()))
    unit = plots.TimeUnit.fitting(end - begin)
    bursts |= {"row": np.searchsorted(threads, bursts["thread"]), "offset_ns": bursts["begin_ns"] - begin}
    traces = [_bars(cluster, name, take(bursts, rows), unit) for cluster, name, rows in _groups(bursts["label"])]
    title = "The run, by cluster"
    if cut:
        traces.append(plots.boundaries((run.boundaries(begin, end) - begin) / unit.ns, -1, len(threads)))
        title = f"The representative iterations of loop {cut['region']}, by cluster"
    caption = "Each bar is a burst, and white is time outside computation. Uneven bars of one colour are imbalance."
    caption += shortened
    if len(threads) < len(run.activity.active_threads):
        caption += f" {len(threads)} threads are shown: any unusual ones, and others evenly spread."
    if length(bursts) == _BARS:
        caption += " The shortest bursts are left out."
    height = 110 + int(np.clip(22 * len(threads), 110, 420))
    options: Spec = {"barmode": "overlay", "showlegend": True}
    figure = plots.plot(traces, unit.excerpt_axis(begin, end), _thread_axis(run, threads), height, **options)
    return [Figure("window", title, caption, {"": figure})]


def _bars(cluster: int, name: str, bursts: Columns, unit: plots.TimeUnit) -> Spec:
    lengths = (bursts["end_ns"] - bursts["begin_ns"]) / unit.ns
    return {
        "type": "bar",
        "orientation": "h",
        "name": name,
        "width": 0.8,
        "y": plots.typed(bursts["row"], "u1"),
        "base": (bursts["offset_ns"] / unit.ns).round(6).tolist(),
        "x": plots.typed(lengths),
        # Plotly widens an opaque bar to a whole pixel, which would let short bursts hide long ones.
        "marker": {"color": colour(cluster), "line": {"width": 0}, "opacity": 0.99},
        "customdata": plots.typed(np.column_stack([bursts["label"] - NOISE, lengths])),
        "hovertemplate": f"{_hover_name(cluster)}: %{{customdata[1]:.3~g}} {unit.name}<extra></extra>",
    }


def _shown_threads(run: Analysed) -> np.ndarray:
    active = run.activity.active_threads
    if len(active) <= _THREADS:
        return active
    useful, rank = run.activity.thread_totals["useful_ns"][active], run.rank[active]
    unusual = np.searchsorted(rank, run.summary["signals"]["unusual_ranks"][:6])
    notable = np.union1d(unusual, [useful.argmin(), useful.argmax()])
    return active[np.union1d(notable, np.linspace(0, len(active) - 1, _THREADS - len(notable)).astype(int))]


def _read_window(run: Analysed, threads: np.ndarray, begin: int, end: int) -> tuple[Columns, int]:
    """The longest bursts, and an end early enough for them to hold nearly all of the useful time."""
    table, shown = label_table(run.folder / CLUSTERS), np.zeros(run.summary["trace"]["threads"], bool)
    shown[threads] = True
    parts = [take(rows, shown[rows["thread"]]) for rows in table.scan(window=Window(begin, end))]
    bursts = concat(parts or [table.layout.empty()])
    while True:
        bursts = take(bursts, (bursts["begin_ns"] < end) & (bursts["end_ns"] > begin))
        times = bursts["end_ns"].clip(max=end) - bursts["begin_ns"].clip(min=begin)
        longest = np.sort(times)[-_BARS:]
        if longest.sum(dtype=float) >= 0.97 * times.sum(dtype=float):
            rows = np.flatnonzero(times >= longest.min(initial=2**62))
            order = np.lexsort((bursts["thread"][rows], bursts["begin_ns"][rows], -times[rows]))
            return take(bursts, rows[order[:_BARS]]), end
        end = begin + (end - begin) // 2


def _thread_axis(run: Analysed, threads: np.ndarray) -> Spec:
    ticks = {"tickvals": list(range(len(threads))), "ticktext": run.thread_names(threads), "tickfont": {"size": 11}}
    return plots.axis(run.thread_title, range=[len(threads) - 0.5, -0.5], showgrid=False, **ticks)
