"""Sensors and I/O: their signals, the energy used and the period of the I/O."""

from collections.abc import Sequence

import numpy as np
import zarr

from traceprism.model.results.metrics import Energy, InputOutput, Metrics, MetricSignal
from traceprism.report import plots
from traceprism.report.analysed import Analysed
from traceprism.report.parts import Absent, Block, Cell, Figure, Row, Spec, Table, Text, duration, number, percent
from traceprism.report.reducing import block_means, block_size, extremes
from traceprism.support.layout import METRICS
from traceprism.support.units import counted, format_size

_SIGNALS = f"{METRICS}/signals.zarr"
_DRAWN, _POINTS, _SPECTRA, _COLUMNS = 24, 1024, 4, 256


def metrics(run: Analysed) -> list[Block]:
    if not (found := run.summary["metrics"]):
        return [Absent("The trace records no sensor and no I/O.")]
    blocks: list[Block] = [_io(found["io"])]
    if found["not_found"]:
        blocks.append(Text(f"These names in the settings match nothing: {', '.join(found['not_found'])}."))
    sensors = sorted(found["energy"], key=lambda sensor: -(sensor["energy"] or 0))
    if found["signals"]:
        blocks.append(_signals(run, found, sensors))
    blocks.append(_energy(run, sensors) if sensors else Absent("The trace records no power or energy."))
    if trends := [sensor for sensor in sensors if sensor["trend"]][:_SPECTRA]:
        caption = (
            "Above, the power and its slow trend. Below, the Hilbert spectrum of what is left: dark marks show how "
            "fast the power swings at each time."
        )
        blocks.append(
            Figure(
                "power", "Power: trend and swings", caption, _views(trends, [_modes(run, sensor) for sensor in trends])
            )
        )
    return blocks


def _io(io: InputOutput | None) -> Block:
    if not io:
        return Absent("The trace records no I/O.")
    text = f"I/O takes {duration(io['total_ns'])} over all threads, in {counted(io['calls'], 'call')}"
    text += f" that move {format_size(io['bytes'])}. " if io["bytes"] else ". "
    if io["period_ns"] is None:
        return Text(text + "It is not periodic.")
    rhythm = f"every {duration(io['period_ns'])}, {counted(io['bursts'] or 0, 'time')}"
    return Text(f"{text}It comes {rhythm}, with confidence {io['confidence']:.2f}.")


def _array(run: Analysed, name: str) -> np.ndarray:
    return np.asarray(zarr.open_array(run.folder / _SIGNALS / name, mode="r", zarr_format=3)[:])


def _views(signals: Sequence[Energy | MetricSignal], figures: list[Spec]) -> dict[str, Spec]:
    """Each figure under its signal's label or, where labels repeat, under its name, which is unique."""
    labels = [signal["label"] for signal in signals]
    return {
        signal["label"] if labels.count(signal["label"]) == 1 else signal["name"]: figure
        for signal, figure in zip(signals, figures, strict=True)
    }


def _signals(run: Analysed, found: Metrics, sensors: list[Energy]) -> Figure:
    first = [found["io"]["signal"] if found["io"] else None, *(sensor["name"] for sensor in sensors)]
    drawn = sorted(found["signals"], key=lambda signal: [*first, signal["name"]].index(signal["name"]))[:_DRAWN]
    figures = []
    for signal in drawn:
        values = _array(run, signal["name"])
        kept = extremes(values, _POINTS)
        x = plots.typed((run.span[0] + (kept + 0.5) * found["bin_ns"]) / run.unit.ns)
        hover = f"%{{y:.4~s}} at %{{x:.6~g}} {run.unit.name}<extra></extra>"
        trace = plots.line("", x, plots.typed(values[kept]), plots.BLUE, hover, width=1)
        title = f"{plots.label(signal['label'], 30)}<br>({plots.label(signal['unit'] or 'unit not declared', 30)})"
        x_axis = run.unit.axis("Time", run.span, showgrid=False)
        figures.append(plots.plot([trace], x_axis, plots.axis(title, rangemode="tozero"), 280))
    caption = "The lowest and highest value of each short stretch are drawn, so no peak is lost. A gap has no reading."
    if len(drawn) < len(found["signals"]):
        caption += f" These are {len(drawn)} of the {len(found['signals'])} signals in {_SIGNALS}."
    return Figure("metrics", "Recorded signals", caption, _views(drawn, figures))


def _energy(run: Analysed, sensors: list[Energy]) -> Table:
    kinds = [phase["kind"] for phase in run.summary["phases"]]
    shown = list(dict.fromkeys(kinds)) if len(set(kinds)) > 1 else []

    def amount(value: float | None, unit: str | None) -> str:
        text = number(value, ",.0f" if 1e3 <= abs(value or 0) < 1e15 else ".4g")
        return f"{text} {unit}" if unit and value is not None else text

    rows: list[Row] = []
    for sensor in sensors:
        unit, phases = sensor["unit"], list(zip(kinds, sensor["phases"], strict=True))
        by_kind = [[energy for phase, energy in phases if phase == kind and energy is not None] for kind in shown]
        per_iteration = {loop["region"]: loop["per_iteration"] for loop in sensor["regions"]}
        row: Row = [Cell(sensor["label"]), amount(sensor["energy"], unit), amount(sensor["mean_power"], unit and "W")]
        row += [amount(sum(energies) if energies else None, unit) for energies in by_kind]
        row += [amount(per_iteration.get(loop["id"]), unit) for loop in run.loops[:1]]
        rows.append([*row, percent(sensor["coverage"], 0)])
    heads = ["Sensor", ">Energy", ">Mean power", *(f">In {kind}" for kind in shown)]
    heads += [f">Per iteration of loop {loop['id']}" for loop in run.loops[:1]]
    caption = "Sensors can overlap, so do not add them up."
    if not all(sensor["unit"] for sensor in sensors):
        caption += " A figure with no unit is in the sensor's own, which the trace does not declare: set metrics.scale."
    return Table("Energy", [*heads, ">Run covered"], rows, caption, shown=6)


def _modes(run: Analysed, sensor: Energy) -> Spec:
    names = ("time_ns", "power", "trend", "frequency_hz", "hilbert")
    time, power, trend, frequency, hilbert = (_array(run, f"modes/{sensor['name']}/{name}") for name in names)
    x, size = time / run.unit.ns, block_size(len(time), _COLUMNS)
    hover, hilbert = f"%{{y:.4~s}} at %{{x:.6~g}} {run.unit.name}", np.nan_to_num(block_means(hilbert, size))
    heatmap = {
        "type": "heatmap",
        "yaxis": "y2",
        "x": plots.typed(block_means(x, size)),
        "y": plots.typed(frequency),
        "z": plots.typed(
            np.rint(100 * hilbert / (np.quantile(hilbert, 0.995) or hilbert.max() or 1)).clip(0, 100), "u1"
        ),
        "colorscale": plots.BLUES,
        "colorbar": plots.colour_bar("Relative strength (%)", len=0.55, y=0, yanchor="bottom"),
        "hovertemplate": f"%{{z}}% at %{{y:.3~s}}Hz, %{{x:.6~g}} {run.unit.name}<extra></extra>",
    }
    lines = [
        plots.line("Power", plots.typed(x), plots.typed(power), plots.BLUE, hover, width=1),
        plots.line("Trend", plots.typed(x), plots.typed(trend), plots.RED, hover, width=2, dash="dash"),
    ]
    y = plots.axis("Power (W)" if sensor["unit"] else "Power (sensor's unit)", domain=[0.62, 1])
    y2 = plots.axis("Frequency (Hz)", domain=[0, 0.55], type="log", dtick=1, showgrid=False)
    return plots.plot(
        [*lines, heatmap], run.unit.axis("Time", run.span, anchor="y2", showgrid=False), y, 440, yaxis2=y2
    )
