"""Cutting a run into windows of bounded size that follow the way its records are stored."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from traceprism.model.window import Window
from traceprism.store.tables import Part

_TIME, _THREAD = 0, 1


def tile(parts: Sequence[Part], whole: Window, rows: int) -> list[Window]:
    """Windows that partition `whole`, each expected to hold at most about `rows` of the parts' rows.

    Each cut falls where it splits the fewest stored rows: in time for a trace sorted by time, between threads for
    one grouped by thread. The windows that hold any one thread come in time order.
    """
    low = np.array([(part.begin, part.first_thread) for part in parts], np.int64).reshape(-1, 2)
    last = np.array([(part.end, part.last_thread) for part in parts], np.int64).reshape(-1, 2)
    density = np.array([part.rows for part in parts]) / (last - low + 1.0).prod(axis=1)
    windows, pending = [], [(whole, low, last + 1, density)]
    while pending:
        window, low, high, density = pending.pop()
        low = np.maximum(low, (window.begin, window.first_thread))
        high = np.minimum(high, (window.end, window.end_thread))
        inside = (high > low).all(axis=1)
        low, high, density = low[inside], high[inside], density[inside]
        load = density * (high - low).prod(axis=1, dtype=float)
        cuts = [_best_cut(low[:, axis], high[:, axis], load) for axis in (_TIME, _THREAD)] if load.sum() > rows else []
        if not any(cuts):
            windows.append(window)
            continue
        _, axis, at = min((cut[0], axis, cut[1]) for axis, cut in enumerate(cuts) if cut)
        if axis == _TIME:
            halves = replace(window, end=at), replace(window, begin=at)
        else:
            halves = replace(window, end_thread=at), replace(window, first_thread=at)
        pending += [(half, low, high, density) for half in reversed(halves)]
    return windows


def _best_cut(low: np.ndarray, high: np.ndarray, load: np.ndarray) -> tuple[float, int] | None:
    """The cost and place of the best cut along one axis, or None if the axis is one unit wide."""
    by_start = np.argsort(low, kind="stable")
    quantiles = np.searchsorted(np.cumsum(load[by_start]), np.linspace(0.3, 0.7, 9) * load.sum())
    first, end = int(low.min()), int(high.max())
    places = np.unique([*low[by_start[quantiles]], (first + end) // 2])
    places = places[places > first]
    if not len(places):
        return None
    before = np.clip((places[:, None] - low) / (high - low), 0, 1)
    split = ((before > 0) & (before < 1)) @ load / load.sum()
    cost = split + 2 * (before @ load / load.sum() - 0.5) ** 2
    return float(cost.min()), int(places[cost.argmin()])
