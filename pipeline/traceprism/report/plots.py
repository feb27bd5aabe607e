"""Plotly figures as plain JSON, in one style. Text from outside must pass through `label`."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from traceprism.report.parts import Spec, duration

# Okabe and Ito's colours, which stay apart under each kind of colour blindness.
BLUE, ORANGE, GREEN, PINK, SKY, RED, YELLOW = (
    "#0072b2",
    "#e69f00",
    "#009e73",
    "#cc79a7",
    "#56b4e9",
    "#d55e00",
    "#e6d72a",
)
COLOURS = (BLUE, ORANGE, GREEN, PINK, SKY, RED, YELLOW)
SYMBOLS = ("circle", "square", "diamond", "triangle-up", "triangle-down", "cross", "x")
INK, SOFT, GREY, PALE = "#1d2530", "#586373", "#b9c0c9", "#eceef1"
GRADES = {"good": "#bfe8d9", "fair": "#fbe7a6", "poor": "#ee9a6e"}  # green to red, with a blue cast in the green
OUTLIER = {"color": RED, "symbol": "triangle-up", "size": 10}
BLUES = [[0, "#f7fafd"], [0.35, "#a5cde6"], [0.7, "#2f86bf"], [1, "#083763"]]
LIGHT_BLUES = [[0, "#f1f5f9"], [0.5, "#8fc1e0"], [1, "#00568c"]]  # for a map that is mostly at its top
ORANGES = [[0, "#fffaf2"], [0.35, "#f7cd85"], [0.7, "#d9820f"], [1, "#6e3400"]]

_FONT = 'Inter, system-ui, "Segoe UI", Roboto, "Helvetica Neue", Arial, sans-serif'
_ENTITIES = {ord(character): f"&#{ord(character)};" for character in "&<>%$"}
_TIME_UNITS = (("s", 10**9), ("ms", 10**6), ("\N{MICRO SIGN}s", 10**3), ("ns", 1))
_TOP_LEVEL, _MISSING_LEVEL = 250, 255


def label(text: str, most: int = 120) -> str:
    """Plotly reads tags, entities, `%{fields}` and `$formulas$` in any text that it shows."""
    shown = text if len(text) <= most else f"{text[: most // 2]}\N{HORIZONTAL ELLIPSIS}{text[-(most // 2 - 1) :]}"
    return shown.translate(_ENTITIES)


def typed(values: np.ndarray | Sequence[float | None], dtype: str = "f4") -> Spec:
    """An array in plotly's binary form. NaN and None are gaps."""
    array = np.ascontiguousarray(values, "<" + dtype)
    shape = {"shape": ",".join(map(str, array.shape))} if array.ndim > 1 else {}
    return {"dtype": dtype, "bdata": base64.b64encode(array.tobytes()).decode(), **shape}


def zoomable(values: np.ndarray, top: float, begin: float, width: float, pixels_per_bin: int) -> Spec:
    """Rows of equal time bins, one byte each, which the page averages to fit the zoom. This is a trace's `meta`."""
    levels = np.nan_to_num(np.rint(values * np.float32(_TOP_LEVEL / top)).clip(0, _TOP_LEVEL), nan=_MISSING_LEVEL)
    return {
        "levels": typed(levels, "u1")["bdata"],
        "step": top / _TOP_LEVEL,
        "begin": begin,
        "width": width,
        "bins": values.shape[-1],
        "pixelsPerBin": pixels_per_bin,
    }


@dataclass(frozen=True)
class TimeUnit:
    name: str
    ns: int

    @classmethod
    def fitting(cls, ns: float) -> TimeUnit:
        return cls(*next((unit for unit in _TIME_UNITS if ns >= unit[1]), _TIME_UNITS[-1]))

    def axis(self, title: str, span: tuple[float, float] | None = None, **options: Any) -> Spec:
        limits = {"range": [span[0] / self.ns, span[1] / self.ns]} if span else {}
        return axis(f"{title} ({self.name})", **limits | options)

    def excerpt_axis(self, begin: int, end: int) -> Spec:
        """Counts from the excerpt's start: microseconds an hour into a run make poor tick labels."""
        title = f"Time ({self.name})" + f", starting {duration(begin)} into the trace" * (begin > (end - begin) / 1000)
        return axis(title, range=[0, (end - begin) / self.ns], showgrid=False)


def axis(title: str, **options: Any) -> Spec:
    style: Spec = {"gridcolor": PALE, "linecolor": GREY, "tickcolor": GREY, "showline": True, "zeroline": False}
    ticks = {"ticks": "outside", "ticklen": 4, "automargin": True, "exponentformat": "SI", "separatethousands": True}
    return {"title": {"text": title, "standoff": 8, "font": {"size": 12}}, **style, **ticks, **options}


def whole_axis(title: str, count: int, **options: Any) -> Spec:
    """For ranks or iterations, which have no fractions."""
    return axis(title, tickformat=",d", **({"dtick": 1} if count <= 10 else {}) | options)


def decades(low: float, high: float, text: Any) -> Spec:
    """Ticks of a logarithmic scale, as `text(value)` writes them."""
    span = np.log10(high / low)
    steps = (1,) if span > 3 else (1, 2, 5) if span > 0.9 else (1, 1.5, 2, 3, 4, 5, 6, 8)
    powers = range(int(np.floor(np.log10(low))) - 1, int(np.log10(high)) + 2)
    values = [step * 10.0**power for power in powers for step in steps]
    return {"tickvals": values, "ticktext": [text(value) for value in values]}


def colour_bar(title: str, **options: Any) -> Spec:
    return {
        "title": {"text": title, "side": "right", "font": {"size": 12}},
        "thickness": 10,
        "outlinewidth": 0,
        "ypad": 0,
        **options,
    }


def line(
    name: str, x: Any, y: Any, colour: str, hover: str, *, width: float = 1.5, dash: str = "solid", **options: Any
) -> Spec:
    style: Spec = {"line": {"color": colour, "width": width, "dash": dash}, "marker": {"color": colour, "size": 6}}
    return {"type": "scatter", "mode": "lines", "name": name, "x": x, "y": y, "hovertemplate": hover} | style | options


def marks(name: str, x: Any, y: Any, colour: str, hover: str, **marker: Any) -> Spec:
    return line(name, x, y, colour, hover, mode="markers", marker={"color": colour, **marker})


def series(index: int, name: str, x: Any, y: Any, hover: str, **options: Any) -> Spec:
    """One of several lines, each with a colour and a symbol of its own."""
    colour, symbol = COLOURS[index % len(COLOURS)], SYMBOLS[(index + index // len(COLOURS)) % len(SYMBOLS)]
    style: Spec = {"mode": "lines+markers", "marker": {"color": colour, "symbol": symbol, "size": 7}}
    return line(name, x, y, colour, hover, **style | options)


def band(name: str, x: Any, low: Any, high: Any, colour: str, **options: Any) -> list[Spec]:
    edge = {"type": "scatter", "x": x, "mode": "lines", "line": {"width": 0}, "hoverinfo": "skip", **options}
    fill = {"y": high, "name": name, "fill": "tonexty", "fillcolor": f"{colour}30"}
    return [edge | {"y": low, "showlegend": False}, edge | fill]


def boundaries(x: np.ndarray, low: float, high: float) -> Spec:
    """Dotted lines between iterations."""
    ends = typed(np.tile([low, high, np.nan], len(x)))
    return line(
        "Iteration boundaries", typed(np.repeat(x, 3), "f8"), ends, INK, "", width=1, dash="dot", hoverinfo="skip"
    )


def plot(traces: list[Spec], x: Spec, y: Spec, height: int, **options: Any) -> Spec:
    layout = {
        "height": height,
        "xaxis": x,
        "yaxis": y,
        "font": {"family": _FONT, "size": 12, "color": SOFT},
        "margin": {"l": 64, "r": 16, "t": 10, "b": 44},
        "legend": {"orientation": "h", "x": 0, "y": 1.01, "yanchor": "bottom", "traceorder": "normal"},
        "hovermode": "closest",
        "hoverlabel": {"bgcolor": "#fff", "bordercolor": GREY, "namelength": -1, "font": {"color": INK}},
    }
    return {"data": traces, "layout": layout | options}
