"""The focus stage: its stretches, and how the threads used them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from traceprism.efficiency.factors import usage_of
from traceprism.focus.choice import choose_focus
from traceprism.focus.cpu import cpu_shares
from traceprism.focus.sums import sums_within
from traceprism.model.results.focus import MeasuredFocus
from traceprism.model.results.structure import MeasuredRegion
from traceprism.settings.model import FocusSettings
from traceprism.spans.activity import Activity
from traceprism.store.store import Store
from traceprism.support.arrays import Columns, take
from traceprism.support.stretches import duration

_STRETCHES, _THREADS, _SITES = "stretches.npy", "threads.npz", "sites.npy"


@dataclass(frozen=True)
class FocusTotals:
    """What the stage wrote."""

    path: Path

    @cached_property
    def stretches(self) -> np.ndarray:
        return np.load(self.path / _STRETCHES)

    @cached_property
    def threads(self) -> Columns:
        """Of the threads that efficiencies count: their BURST_SUMS, `rank`, `node`, and `cpu_share` or NaN."""
        with np.load(self.path / _THREADS) as columns:
            return dict(columns)

    @cached_property
    def sites(self) -> dict[int, tuple[int, float]]:
        """By site, the number of calls and their time."""
        return {int(site): (int(calls), time) for site, calls, time in np.load(self.path / _SITES).tolist()}


def measure_focus(
    store: Store,
    activity: Activity,
    folder: Path,
    settings: FocusSettings,
    regions: Sequence[MeasuredRegion],
    table: Path,
) -> MeasuredFocus:
    """Choose the focus and write its totals into `folder`. `table` holds the iterations of `regions`."""
    stretches, loops, chosen = choose_focus(activity, store.span, regions, table, settings)
    sums, sites = sums_within(activity, store.span, stretches)
    sums |= {name: activity.thread_totals[name] for name in ("rank", "node")}
    threads = take(sums | {"cpu_share": cpu_shares(store, activity, stretches)}, activity.active_threads)
    np.save(folder / _STRETCHES, stretches)
    np.savez(folder / _THREADS, allow_pickle=False, **threads)
    np.save(folder / _SITES, np.array([(site, *totals) for site, totals in sites.items() if any(totals)], float))
    return {
        "begin_ns": int(stretches[0, 0]),
        "end_ns": int(stretches[-1, 1]),
        "regions": loops,
        "chosen": chosen,
        "efficiency": usage_of(threads, duration(stretches)).measured(activity),
    }
