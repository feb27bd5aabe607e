"""The evidence for the main loop's period: a signal, its wavelet scalogram and its spectrum."""

from dataclasses import dataclass

import numpy as np
import pywt

from traceprism.report import plots
from traceprism.report.analysed import Analysed
from traceprism.report.parts import Absent, Block, Figure, Spec, duration
from traceprism.report.reducing import block_means, block_size
from traceprism.runtime.graph import compute
from traceprism.signals.binning import Grid, signal_graph
from traceprism.signals.spectra import power_spectrum
from traceprism.support.units import counted

_SAMPLES, _COLUMNS, _VOICES = 8192, 512, 6  # of the scalogram; a voice is one of an octave's scales
_ABOVE = 6  # times the longest loop's period is the longest shown
_SHORTEST = 4  # samples in the shortest period shown
_PER_PERIOD, _PERIODS, _CLOSE_UP = 32, 128, 8  # samples that show an iteration; iterations in an excerpt; in a close-up
_BURSTS = 1 << 17  # in an excerpt that the stored signals are too coarse for
_SIGNALS = {
    "computing": "Threads computing",
    "in_mpi": "Threads in MPI",
    "ipc": "Instructions per cycle",
    "bytes_in_flight": "Messages in flight (bytes)",
    "burst_length": "Length of running bursts",
}


@dataclass(frozen=True)
class Signal:
    name: str
    values: np.ndarray
    begin: int
    width: int

    @property
    def end(self) -> int:
        return self.begin + self.width * len(self.values)

    def between(self, begin: int, end: int) -> Signal:
        first = max(0, (begin - self.begin) // self.width)
        values = self.values[first : -((self.begin - end) // self.width)]
        return Signal(self.name, values, self.begin + first * self.width, self.width)

    def shortened(self, most: int) -> Signal:
        size = block_size(len(self.values), most)
        return Signal(self.name, block_means(self.values, size), self.begin, self.width * size)


def periodicity(run: Analysed) -> list[Block]:
    signal = _signal(run)
    shown = signal.shortened(_SAMPLES)
    if run.loops and (period := run.loops[0]["median_period_ns"]) < 2 * _SHORTEST * shown.width:
        shown = signal.between(*_around_cut(run, _PERIODS * period)).shortened(_SAMPLES)
    if len(shown.values) < 16 * _SHORTEST or np.ptp(shown.values) == 0:
        return [_close_up(run, signal), Absent("The signal is too short or too even to have a spectrum.")]
    return [_close_up(run, signal), _spectra(run, shown)]


def _around_cut(run: Analysed, length: int) -> tuple[int, int]:
    loop = run.loops[0]
    begin = max(loop["begin_ns"], min((run.main_cut or loop)["begin_ns"], loop["end_ns"] - length))
    return begin, min(begin + length, loop["end_ns"])


def _signal(run: Analysed) -> Signal:
    """The one that repeats best: as stored if that shows an iteration's shape, or else over an excerpt."""
    correlations = run.loops[0]["autocorrelation"] if run.loops else {}
    stored = run.summary["signals"]
    name = max((name for name in _SIGNALS if name in stored["names"]), key=lambda name: _preference(name, correlations))
    if run.loops and (period := run.loops[0]["median_period_ns"]) < _PER_PERIOD * stored["bin_ns"]:
        begin, end = _around_cut(run, max(min(_PERIODS * period, run.time_holding(_BURSTS)), _CLOSE_UP * period))
        grid = Grid.over(begin, end, _SAMPLES)
        values, width = compute("report", signal_graph(run.store, run.activity, [grid])[0])[name][0], grid.width
    else:
        values, begin, width = np.asarray(run.signal(f"global/{name}")[:]), run.span[0], stored["bin_ns"]
    return Signal(name, np.nan_to_num(values), begin, width)


def _preference(name: str, correlations: dict[str, float]) -> float:
    """Threads computing is the easiest to read, so another has to be clearly better."""
    return correlations.get(name, 0) + 0.2 * (name == "computing")


def _close_up(run: Analysed, signal: Signal) -> Figure:
    title, marks = "The signal", []
    caption = "No loop was found. One would show here as a shape that repeats."
    if run.loops:
        loop = run.loops[0]
        signal = signal.between(*_around_cut(run, _CLOSE_UP * loop["median_period_ns"]))
        title = f"A few iterations of loop {loop['id']}"
        caption = "If the period is right, the same shape repeats between the dotted lines."
        if (correlation := loop["autocorrelation"].get(signal.name)) is not None:
            caption += f" This signal's correlation with itself one period later is {correlation:.2f}."
    signal = signal.shortened(1024)
    name, values = _SIGNALS[signal.name], signal.values
    if signal.name == "burst_length":
        length = plots.TimeUnit.fitting(values.max(initial=0))
        name, values = f"{name} ({length.name})", values / length.ns
    unit, top = plots.TimeUnit.fitting(signal.end - signal.begin), 1.05 * float(values.max(initial=0)) or 1
    if run.loops:
        marks = [plots.boundaries((run.boundaries(signal.begin, signal.end) - signal.begin) / unit.ns, 0, top)]
    step = signal.width / unit.ns
    style: Spec = {
        "x0": step / 2,
        "dx": step,
        "fill": "tozeroy",
        "fillcolor": "rgba(0,114,178,0.15)",
        "showlegend": False,
    }
    hover = f"%{{y:.4~g}} at %{{x:.5~g}} {unit.name}<extra></extra>"
    trace = plots.line(name, None, plots.typed(values), plots.BLUE, hover, width=1, **style)
    x = unit.excerpt_axis(signal.begin, signal.end)
    figure = plots.plot([trace, *marks], x, plots.axis(name, range=[0, top]), 270)
    return Figure("signal", title, caption, {"": figure})


def scalogram(values: np.ndarray, columns: int) -> tuple[np.ndarray, np.ndarray]:
    """Periods in samples, and at each the amplitude over time in `columns` equal stretches, by a Morlet wavelet.

    Each octave works on the signal at half the resolution of the one before, so the whole costs twice the first.
    """
    wavelet = pywt.ContinuousWavelet("cmor1.5-1.0")  # its scale is its period
    scales = _SHORTEST * 2 ** (np.arange(_VOICES) / _VOICES)
    periods, rows, level, stride = [], [], values - values.mean(dtype=float), 1
    while len(level) >= 4 * _SHORTEST:
        amplitudes = np.abs(pywt.cwt(level, scales, wavelet)[0]) / np.sqrt(scales)[:, None]
        size = max(1, len(level) // columns)
        smooth = block_means(amplitudes, size)
        times = (np.arange(smooth.shape[1]) + 0.5) * size * stride / len(values) * columns - 0.5
        rows += [np.interp(np.arange(columns), times, row) for row in smooth]
        periods.append(scales * stride)
        level, stride = block_means(np.convolve(level, [0.25, 0.5, 0.25], "same"), 2), 2 * stride
    return np.concatenate(periods), np.array(rows)


def _contrast(run: Analysed, signal: Signal, periods: np.ndarray, amplitudes: np.ndarray) -> float:
    """The amplitude of the darkest colour. It is taken within the main loop: start-up's steps are far larger."""
    if run.loops:
        loop, times = run.loops[0], np.linspace(signal.begin, signal.end, _COLUMNS)
        inside = amplitudes[periods < 1.5 * loop["median_period_ns"]][
            :, (times >= loop["begin_ns"]) & (times <= loop["end_ns"])
        ]
        if inside.size and (level := float(np.quantile(inside, 0.75, axis=1).max())):
            return 1.3 * level
    return float(np.quantile(amplitudes, 0.99)) or float(amplitudes.max()) or 1


def _spectra(run: Analysed, signal: Signal) -> Figure:
    periods, amplitudes = scalogram(signal.values, _COLUMNS)
    periods, unit = periods * signal.width, run.unit
    longest = _ABOVE * max((loop["median_period_ns"] for loop in run.loops), default=np.inf)
    rows = max(2 * _VOICES, int(np.searchsorted(periods, longest)))
    periods, amplitudes = periods[:rows], amplitudes[:rows]
    step, scale = (signal.end - signal.begin) / _COLUMNS / unit.ns, _contrast(run, signal, periods, amplitudes)
    heatmap = {
        "type": "heatmap",
        "z": plots.typed(np.rint(100 * amplitudes / scale).clip(max=100), "u1"),
        "x0": signal.begin / unit.ns + step / 2,
        "dx": step,
        "y": np.log10(periods).tolist(),
        "zmin": 0,
        "zmax": 100,
        "zsmooth": "fast",
        "colorscale": plots.BLUES,
        "colorbar": plots.colour_bar("Relative amplitude (%)"),
        "hovertemplate": f"Amplitude %{{z}}% at %{{x:.6~g}} {unit.name}<extra></extra>",
    }
    ticks = plots.decades(periods[0], periods[-1], duration)
    y = plots.axis("Period", range=np.log10(periods[[0, -1]]).tolist(), showgrid=False, **ticks)
    y["tickvals"] = np.log10(y["tickvals"]).tolist()
    spectrum = _spectrum(run, signal, periods[-1])
    x = unit.axis("Time", (signal.begin, signal.end), domain=[0, 0.77], showgrid=False, exponentformat="none")
    x2 = plots.axis("Share of variance (%)", domain=[0.8, 1], rangemode="tozero")
    figure = plots.plot([heatmap, spectrum, *_period_marks(run, signal)], x, y, 380, xaxis2=x2)
    caption = (
        "On the left is the same signal's wavelet scalogram: a loop is a dark band, or a row of even strokes, for as "
        "long as it runs. On the right is its Fourier spectrum"
    )
    if run.loops:
        caption += (
            " during the main loop. The dashed lines are the detected periods. Bands and peaks at a half or a third of "
            "a period are its harmonics, and may be the stronger"
        )
    if signal.end - signal.begin < 0.99 * run.runtime_ns:
        count = round((signal.end - signal.begin) / run.loops[0]["median_period_ns"])
        caption += f". The run is too long to show whole at this period, so this is {counted(count, 'iteration')}"
    return Figure("spectrum", "Scalogram and spectrum", caption + ".", {"": figure})


def _spectrum(run: Analysed, signal: Signal, longest: float) -> Spec:
    """Power summed over bands of a 24th of an octave, so that a period that jitters still makes one peak."""
    if run.loops:
        signal = signal.between(run.loops[0]["begin_ns"], run.loops[0]["end_ns"])
    power = power_spectrum(signal.values)[1:]
    periods = (signal.end - signal.begin) / np.arange(1, len(power) + 1)
    band = np.unique(np.rint(24 * np.log2(periods)), return_inverse=True)[1]
    shares, centres = np.bincount(band, power) / (power.sum() or 1), np.bincount(band, periods) / np.bincount(band)
    shares, centres = shares[centres <= longest], centres[centres <= longest]
    options: Spec = {"xaxis": "x2", "text": [duration(period) for period in centres], "showlegend": False}
    hover = "%{x:.1f}% of the variance at %{text}<extra></extra>"
    return plots.line(
        "Spectrum", plots.typed(100 * shares), plots.typed(np.log10(centres)), plots.BLUE, hover, **options
    )


def _period_marks(run: Analysed, signal: Signal) -> list[Spec]:
    marks: list[Spec] = []
    for loop in run.loops:
        if loop["begin_ns"] < signal.end and loop["end_ns"] > signal.begin:
            x = [loop["begin_ns"] / run.unit.ns, loop["end_ns"] / run.unit.ns]
            hover = f"Loop {loop['id']}: {duration(loop['median_period_ns'])}<extra></extra>"
            style: Spec = {"width": 2, "dash": "dash", "showlegend": not marks}
            y = [float(np.log10(max(loop["median_period_ns"], 1)))] * 2
            marks.append(plots.line("Detected period", x, y, plots.RED, hover, legendgroup="period", **style))
    if marks:  # the main loop's, beside its peak
        arrow = {"symbol": "triangle-right", "size": 10, "color": plots.RED}
        beside = {"xaxis": "x2", "x": [0], "mode": "markers", "marker": arrow, "showlegend": False, "cliponaxis": False}
        marks.append(marks[0] | beside | {"y": marks[0]["y"][:1]})
    return marks
