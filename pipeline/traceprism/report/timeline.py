"""The run over time: its phases, loops and cuts, and what each rank does."""

import numpy as np

from traceprism.model.results.cuts import LoopCut
from traceprism.model.results.structure import Phase, Region
from traceprism.report import plots
from traceprism.report.analysed import Analysed
from traceprism.report.parts import Block, Figure, Spec, Text, duration
from traceprism.report.reducing import block_argmax, block_means, block_size
from traceprism.support.units import counted

_BINS, _MAP_ROWS, _MAP_CELLS = 1 << 16, 256, 1 << 18
_BAND_CELLS = 1 << 22  # read at once
_ALIGNED: Spec = {"margin": {"l": 72, "r": 84, "t": 10, "b": 44}, "meta": {"zoomsWith": ["timeline", "ranks"]}}
_ACTIVITIES = {
    "computing": ("Computing", plots.BLUE),
    "in_mpi": ("In MPI", "#f3cd7f"),
    "perturbed": ("Flush, I/O or tracing off", plots.RED),
}
_PHASE_COLOURS = {"loop": "#b5d8ee", "start-up": "#dfe3e8", "output": "#ecc9dd", "other": "#eef0f3"}


def timeline(run: Analysed) -> list[Block]:
    signals = run.summary["signals"]
    blocks: list[Block] = [_overview(run), _rank_map(run)]
    if unusual := signals["unusual_ranks"]:
        listed = ", ".join(map(str, unusual[:20])) + " and others" * (len(unusual) > 20)
        blocks.append(Text(f"Ranks that behave unlike the rest, by their spectra: {listed}."))
    return blocks


def _overview(run: Analysed) -> Figure:
    lanes, marks = _lanes(run)
    names, traces = run.summary["signals"]["names"], []
    for name, (title, colour) in _ACTIVITIES.items():
        if name in names:
            values = np.asarray(run.signal(f"global/{name}")[:]) * (100 / len(run.activity.active_threads))
            size = block_size(len(values), _BINS)
            bins = _bins(run, block_means(values, size), 100, size * run.summary["signals"]["bin_ns"], 3)
            hover = f"%{{y:.0f}}% at %{{x:.6~g}} {run.unit.name}"
            style: Spec = {"stackgroup": "all", "fillcolor": colour, "line": {"width": 0, "shape": "hvh"}, "meta": bins}
            if name == "perturbed":  # it overlaps the others
                style = {"meta": bins | {"hideZero": True}, "mode": "markers", "marker": plots.OUTLIER | {"size": 6}}
            traces.append(plots.line(title, None, None, colour, hover, **style))
    strip = 26 * len(lanes) / (26 * len(lanes) + 170)
    figure = plots.plot(
        traces + marks,
        run.unit.axis("Time", run.span, showgrid=False),
        plots.axis("Threads (%)", range=[0, 100], domain=[0, 0.96 - strip], fixedrange=True),
        26 * len(lanes) + 260,
        yaxis2={
            "domain": [1 - strip, 1],
            "range": [len(lanes) - 0.5, -0.5],
            "tickvals": list(range(len(lanes))),
            "ticktext": [f"{lane} " for lane in lanes],
            "fixedrange": True,
            "showgrid": False,
            "zeroline": False,
            "automargin": True,
        },
        barmode="overlay",
        **_ALIGNED,
        showlegend=True,
        uniformtext={"mode": "hide", "minsize": 11},
    )
    caption = (
        "The bars are the run's phases, any nested loops, and the stretches that were cut. Below them is what the "
        "threads do; white is anything else, such as idling. Drag to zoom, and double-click to go back."
    )
    return Figure("timeline", "Phases, loops and cuts", caption, {"": figure})


def _bins(run: Analysed, values: np.ndarray, top: float, bin_ns: int, pixels: int) -> Spec:
    return plots.zoomable(values, top, run.span[0] / run.unit.ns, bin_ns / run.unit.ns, pixels)


def _lanes(run: Analysed) -> tuple[list[str], list[Spec]]:
    """The names of the lanes above the signal, and their bars."""
    loops = {loop["id"]: loop for loop in run.loops}
    bars: list[tuple[int, Phase | Region | LoopCut, str, str]] = []  # lane, stretch, text and colour
    for phase in run.summary["phases"]:
        text = _loop_name(loops[phase["region"]]) if phase["region"] else phase["kind"]
        bars.append((0, phase, text, _PHASE_COLOURS[phase["kind"]]))
    lanes = ["Phases"]
    taken: dict[int, int] = {}
    for loop in (region for region in run.summary["regions"] if region["parent"]):  # parents come first
        lane = taken[loop["id"]] = 1 + max(
            (at for other, at in taken.items() if loops[other]["end_ns"] > loop["begin_ns"]), default=0
        )
        lanes += ["Nested"] * (lane + 1 - len(lanes))
        bars.append((lane, loop, _loop_name(loop), "#d9ebf7"))
    lanes += ["Cuts"] * bool(run.summary["trimmed"])
    bars += [(len(lanes) - 1, cut, cut["path"].rpartition("/")[2], plots.INK) for cut in run.summary["trimmed"]]
    trace = {
        "type": "bar",
        "orientation": "h",
        "yaxis": "y2",
        "y": [lane for lane, *_ in bars],
        "base": [stretch["begin_ns"] / run.unit.ns for _, stretch, *_ in bars],
        "x": [(stretch["end_ns"] - stretch["begin_ns"]) / run.unit.ns for _, stretch, *_ in bars],
        "text": [plots.label(text) for *_, text, _ in bars],
        "customdata": [f"{duration(stretch['begin_ns'])} to {duration(stretch['end_ns'])}" for _, stretch, *_ in bars],
        "marker": {
            "color": [colour for *_, colour in bars],
            # An outline keeps a cut of a millionth of the run in sight.
            "line": {"color": [plots.INK if colour == plots.INK else "#fff" for *_, colour in bars], "width": 1.5},
        },
        "width": 0.85,
        "textposition": "inside",
        "insidetextanchor": "middle",
        "textangle": 0,
        "hovertemplate": "%{text}<br>%{customdata}<extra></extra>",
        "showlegend": False,
    }
    return lanes, [trace]


def _loop_name(loop: Region) -> str:
    return f"loop {loop['id']}: {loop['iterations']:,} \N{MULTIPLICATION SIGN} {duration(loop['period_ns'])}"


def _rank_map(run: Analysed) -> Figure:
    ranks, names = len(run.threads_per_rank), run.summary["signals"]["names"]
    group, views = block_size(ranks, _MAP_ROWS), {}
    caption = "Each row is a rank."
    if group > 1:
        caption = f"Each row is the mean of {counted(group, 'rank')} or, under “outliers”, the one least like the rest."
    caption += " Stripes across all rows are iterations; a row unlike its neighbours is imbalance."
    for name, title, scale in (
        ("computing", "Computing", plots.LIGHT_BLUES),
        ("in_mpi", "In MPI", plots.ORANGES),
        ("ipc", "IPC", "Cividis"),
    ):
        if name in names:
            means, oddest, size = _read_map(run, name, group)
            views[title] = _heatmap(run, means, group, size, name, scale)
            if oddest is not None:
                views["Computing: outliers"] = _heatmap(run, oddest, group, size, name, scale)
    caption += " A rank's value is the mean of its threads." * run.is_threaded
    caption += f" Zooming shows detail down to {duration(size * run.summary['signals']['rank_bin_ns'])}."
    return Figure("ranks", "Ranks over time", caption, views)


def _read_map(run: Analysed, name: str, group: int) -> tuple[np.ndarray, np.ndarray | None, int]:
    """Each group's mean and, for `computing`, its most unusual rank; and how many bins make a column."""
    array, threads = run.signal(f"ranks/{name}"), run.threads_per_rank
    ranks, bins = array.shape
    size = block_size(bins, min(4096, _MAP_CELLS // -(-ranks // group)))
    per_thread = np.where(threads > 0, 1 if name == "ipc" else 100 / threads.clip(min=1), np.nan).astype(np.float32)
    means, oddest, step = [], [], group * max(1, _BAND_CELLS // (group * bins))
    for first in range(0, ranks, step):
        values = np.asarray(array[first : first + step])
        values *= per_thread[first : first + step, None]
        means.append(block_means(values, group, axis=0))
        if group > 1 and name == "computing":
            gap = values - np.repeat(means[-1], group, axis=0)[: len(values)]
            oddest.append(values[block_argmax(np.einsum("ij,ij->i", gap, gap), group)])
    return block_means(np.vstack(means), size), block_means(np.vstack(oddest), size) if oddest else None, size


def _heatmap(run: Analysed, values: np.ndarray, group: int, size: int, name: str, scale: list | str) -> Spec:
    known, ranks = values[np.isfinite(values)], len(run.threads_per_rank)
    top, title, value = 100.0, "Share of the time (%)", "%{z:.0f}%"
    if 0 < known.max(initial=0) < 50:
        top, value = float(known.max()), "%{z:.2~g}%"
    if name == "ipc":
        top = (float(np.quantile(known, 0.995)) if len(known) else 0) or 1
        title, value = "Instructions per cycle", "IPC %{z:.2f}"
    rank = "Rank" if group == 1 else "Around rank"
    trace = {
        "type": "heatmap",
        "meta": _bins(run, values, top, size * run.summary["signals"]["rank_bin_ns"], 1),
        "y0": (group - 1) / 2,
        "dy": group,
        "zmin": 0,
        "zmax": top,
        "colorscale": scale,
        "colorbar": plots.colour_bar(title),
        "hoverongaps": False,
        "hovertemplate": f"{rank} %{{y:,.0f}} at %{{x:.6~g}} {run.unit.name}: {value}<extra></extra>",
    }
    y = plots.whole_axis("Rank", ranks, range=[ranks - 0.5, -0.5], showgrid=False)
    height = int(np.clip(70 + 18 * ranks, 210, 400))
    return plots.plot([trace], run.unit.axis("Time", run.span, showgrid=False), y, height, **_ALIGNED)
