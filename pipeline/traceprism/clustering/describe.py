"""What each cluster is: its time, counters, balance, trend, place in the code, and what shapes it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from traceprism.calltree.names import Names
from traceprism.clustering import oca
from traceprism.clustering.features import DURATION, READING_SLACK_NS, SITES, context_keys, durations
from traceprism.clustering.labels import NOISE
from traceprism.clustering.tally import BASE, LABEL, MEASURED, TOTAL, Tally, TallyPlan
from traceprism.model.clocks import is_clock
from traceprism.model.contexts import Site
from traceprism.model.results.clustering import (
    Cluster,
    ClusterImbalance,
    ClusterLocation,
    ClusterTrend,
    CounterTotal,
    Driver,
    ShapeAxis,
    Spread,
    TimeShares,
    growth,
)
from traceprism.model.results.sites import CallSite
from traceprism.support.arrays import Columns, take

_PERIODS = 32  # groups of iterations in a trend
_EXPLAINED = 16  # clusters that OCA is run on
_LEAST_TREND, _TREND_ERRORS = 0.05, 3  # a trend is a change that matters, and is this many standard errors
_LISTED = 3  # locations and drivers


def periods(iteration_edges: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Times that cut the loop into groups of iterations, and the number of the iteration at each."""
    if iteration_edges is None or not len(iteration_edges):
        return np.empty(0, np.int64), np.empty(0, np.int64)
    count = len(iteration_edges)
    numbers = np.arange(min(count, _PERIODS) + 1) * count // min(count, _PERIODS)
    return np.append(iteration_edges[numbers[:-1], 0], iteration_edges[-1, 1]).astype(np.int64), numbers


def measured(value: float) -> float | None:
    """NaN as None, since JSON has no NaN."""
    return float(value) if math.isfinite(value) else None


@dataclass(frozen=True)
class Describer:
    """Turns the totals of the last pass into the summary's description of each cluster."""

    plan: TallyPlan
    tally: Tally
    sites: Mapping[int, Site]
    names: Names
    active_ranks: np.ndarray
    iteration_numbers: np.ndarray
    focus_times: np.ndarray  # by label

    def shares(self, labels: int | slice) -> TimeShares:
        """What some labels take of the useful time."""
        whole, focus = self.tally.totals[:, 1], self.focus_times
        return {
            "useful_time_share": whole[labels].sum() / (whole.sum() or 1),
            "focus_share": focus[labels].sum() / (focus.sum() or 1),
        }

    def cluster(self, number: int, spmd_score: float) -> Cluster:
        label, totals = NOISE + number, self.tally.totals
        bursts, time = totals[label]
        examples = take(self.tally.examples, self.tally.examples[LABEL] == label)
        examples[DURATION] = durations(examples)
        counters = self._counters(label, examples)
        instructions, cycles = self.tally.ipc_terms[label]
        return {
            "id": number,
            "function": None,  # the call tree names the clusters
            "description": None,
            "bursts": int(bursts),
            "time_ns": int(time),
            "time_share": time / totals[NOISE:, 1].sum(),
            **self.shares(label),
            "focus_time_ns": int(self.focus_times[label]),
            "mean_duration_ns": time / bursts,
            "ipc": instructions / cycles if cycles else None,
            "features": {f.name: _spread(f.raw(examples)) for f in self.plan.fitted.space.features},
            "counters": counters,
            "imbalance": self._imbalance(self.tally.rank_times[self.active_ranks, label]),
            "trend": self._trend(self.tally.period_times[1:-1, label], time),
            "locations": self._locations(examples),
            "shape": self._shape(examples) if number <= _EXPLAINED else None,
            "spmd_score": measured(spmd_score),
        }

    def _readings(self, name: str, examples: Columns) -> np.ndarray:
        limit = self.plan.fitted.space.rate_limits[name] * (examples[DURATION] + READING_SLACK_NS)
        return np.where((examples[name] >= 0) & (examples[name] <= limit), examples[name], np.nan)

    def _counters(self, label: int, examples: Columns) -> dict[str, CounterTotal]:
        """Totals are the ratio estimate: (counter / base, where measured) x all of the base."""
        sums, (bursts, time) = (
            dict(zip(self.plan.counters, self.tally.counters[:, label], strict=True)),
            self.tally.totals[label],
        )
        whole = time if self.plan.base == DURATION else sums[self.plan.base][TOTAL]
        described: dict[str, CounterTotal] = {}
        for name, found in sums.items():
            coverage = found[MEASURED] / bursts
            total = found[TOTAL] if coverage == 1 else found[TOTAL] * whole / found[BASE] if found[BASE] else None
            error = 0.0 if coverage == 1 else self._relative_error(name, examples, found[MEASURED], coverage)
            mean = None if total is None else total / bursts
            described[name] = {"total": total, "mean": mean, "coverage": coverage, "relative_error": error}
        return described

    def _relative_error(self, name: str, examples: Columns, readings: float, coverage: float) -> float | None:
        """The standard error of the ratio estimate, if readings are missing at random."""
        values = self._readings(name, examples)
        values, base = values[~np.isnan(values)], examples[self.plan.base][~np.isnan(values)].astype(float)
        if len(values) < 3 or not values.sum() or not base.sum():
            return None
        residuals = values - base * values.sum() / base.sum()
        return float(residuals.std(ddof=1) / values.mean() * np.sqrt((1 - coverage) / readings))

    def _imbalance(self, times: np.ndarray) -> ClusterImbalance:
        return {
            "ranks": int(np.count_nonzero(times)),
            "load_balance": times.mean() / times.max(),
            "slowest_rank": int(self.active_ranks[times.argmax()]),
            "lost_ns": int(times.max() - times.mean()),
        }

    def _trend(self, times: np.ndarray, whole: float) -> ClusterTrend | None:
        """`change` is the least-squares rise from the loop's start to its end, as a share of the mean."""
        if len(times) < 3 or not times.any():
            return None
        numbers = self.iteration_numbers
        series, places = times / np.diff(numbers), (numbers[:-1] + numbers[1:]) / (2 * numbers[-1])
        relative, places = series / series.mean() - 1, places - places.mean()
        change = places @ relative / (places @ places)
        error = np.sqrt(np.square(relative - change * places).sum() / (len(times) - 2) / (places @ places))
        per_iteration = np.rint(series).astype(np.int64).tolist()
        clear = abs(change) > max(_LEAST_TREND, _TREND_ERRORS * error)
        return {
            "direction": "steady" if not clear else "rising" if change > 0 else "falling",
            "change": change,
            "growth": growth(per_iteration),
            "change_error": error,
            "share_in_loop": times.sum() / whole,
            "time_per_iteration_ns": per_iteration,
        }

    def _locations(self, examples: Columns) -> list[ClusterLocation]:
        _, rows, inverse = np.unique(context_keys(examples), return_index=True, return_inverse=True)
        shares = np.bincount(inverse, examples[DURATION]) / examples[DURATION].sum(dtype=float)
        return [
            {"from": self._site(examples[SITES[0]][row]), "to": self._site(examples[SITES[1]][row]), "share": share}
            for share, row in sorted(zip(shares.tolist(), rows.tolist(), strict=True), reverse=True)[:_LISTED]
        ]

    def _site(self, key: int) -> CallSite | None:
        site = self.sites.get(int(key))
        return {"call": site.name, **self.names.caller(site.site)} if site else None

    def _shape(self, examples: Columns) -> list[ShapeAxis] | None:
        """OCA's axes. Where instructions are clustered on, counters are read per instruction.

        A clock is no driver: that it rises with the duration explains nothing.
        """
        space = self.plan.fitted.space
        names = [name for name in self.plan.counters if name not in space.counters and not is_clock(name)]
        if not names or len(examples[DURATION]) < oca.MIN_ROWS:
            return None
        passive = np.column_stack([self._readings(name, examples) for name in names])
        if self.plan.base != DURATION:
            passive /= np.maximum(examples[self.plan.base], 1)[:, None]
        axes = oca.organization_axes(replace(space, contexts=None).screen(examples).points, passive)
        features = [feature.name for feature in space.features]
        return [
            {
                "rising": features[axis.extent.argmax()],
                "extent": dict(zip(features, axis.extent.tolist(), strict=True)),
                "drivers": _drivers(axis, names),
            }
            for axis in axes
        ]


def _drivers(axis: oca.Axis, names: list[str]) -> list[Driver]:
    columns = sorted(np.flatnonzero(axis.significant), key=lambda column: -abs(axis.correlation[column]))
    return [
        {
            "counter": names[column],
            "direction": "rises" if axis.correlation[column] > 0 else "falls",
            "correlation": measured(axis.correlation[column]),
            "change": measured(axis.change[column]),
            "influence": measured(axis.influence[column]),
        }
        for column in columns[:_LISTED]
    ]


def _spread(values: np.ndarray) -> Spread:
    ranked = np.sort(values)[np.rint(np.array([0.05, 0.5, 0.95]) * (len(values) - 1)).astype(int)]
    return {"p05": float(ranked[0]), "median": float(ranked[1]), "p95": float(ranked[2])}
