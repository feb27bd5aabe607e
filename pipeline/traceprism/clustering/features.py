"""What bursts are clustered on, and which bursts are left out."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from traceprism.clustering.labels import DURATION_FILTERED, MISSING_DATA, NOISE, RANGE_FILTERED
from traceprism.clustering.lookup import Lookup
from traceprism.support.arrays import Columns

DURATION = "duration"  # usable wherever a counter's name is
INTERVAL = ("thread", "begin_ns", "end_ns")
SITES = ("site_before", "site_after")
OPERATIONS = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide}
APART = 64.0  # more than the logarithms of any two durations differ by
READING_SLACK_NS = 10_000  # a reading also counts the tracer's own work around the burst


def durations(bursts: Columns) -> np.ndarray:
    return bursts[DURATION] if DURATION in bursts else bursts["end_ns"] - bursts["begin_ns"]


def context_keys(bursts: Columns) -> np.ndarray:
    """One number for the pair of calls that each burst runs between."""
    return bursts["site_before"] * np.int64(0x2545F4914F6CDD1D) + bursts["site_after"]


@dataclass(frozen=True)
class Feature:
    """A counter or the duration, or two of them joined by an operation."""

    name: str
    operands: tuple[str, ...]
    operation: str = "/"
    log: bool = True
    shift: float = 0.0  # added before the logarithm, for counters that are often zero
    low: float = -np.inf  # limits of the raw value
    high: float = np.inf
    factor: float = 1.0

    def raw(self, bursts: Columns) -> np.ndarray:
        """NaN where a reading is missing or the value, or its logarithm, does not exist."""
        columns = [durations(bursts) if name == DURATION else bursts[name] for name in self.operands]
        if self.operands == (DURATION,):  # always there, and positive
            return columns[0].astype(float)
        with np.errstate(divide="ignore", invalid="ignore"):
            values = OPERATIONS[self.operation](*columns, dtype=float) if columns[1:] else columns[0].astype(float)
        undefined = values <= -self.shift if self.log else np.zeros(len(values), bool)
        for column in columns:
            undefined |= column < 0
        values[undefined | np.isinf(values)] = np.nan
        return values

    def transform(self, raw: np.ndarray) -> np.ndarray:
        return np.log(raw + self.shift if self.shift else raw) if self.log else raw


class Screened(NamedTuple):
    labels: np.ndarray  # why each burst is left out, or NOISE
    rows: np.ndarray  # of the bursts to cluster
    points: np.ndarray


@dataclass(frozen=True)
class Space:
    """Turns bursts into points. With `contexts`, a last axis sets each call context far apart from the others."""

    features: tuple[Feature, ...]
    min_duration: int
    rate_limits: Mapping[str, float] = field(default_factory=dict)  # per nanosecond; more is absurd
    contexts: np.ndarray | None = None  # sorted keys; all others count as one more
    bounds: tuple[np.ndarray, np.ndarray] | None = None  # scaled to 0..factor, if given

    @property
    def dimensions(self) -> int:
        return len(self.features) + (self.contexts is not None)

    @property
    def counters(self) -> list[str]:
        return [name for name in _operands(self.features) if name != DURATION]

    @property
    def columns(self) -> list[str]:
        return ["begin_ns", "end_ns", *self.counters, *(SITES if self.contexts is not None else ())]

    @cached_property
    def _context_numbers(self) -> Lookup:
        return Lookup.of(np.asarray(self.contexts))

    def screen(self, bursts: Columns) -> Screened:
        duration = durations(bursts)
        rows = np.flatnonzero(enough := duration >= self.min_duration)
        labels = DURATION_FILTERED + enough * np.int32(NOISE - DURATION_FILTERED)
        long = {name: bursts[name].take(rows) for name in self.counters} | {DURATION: duration.take(rows)}
        values = [feature.raw(long) for feature in self.features]
        outside, missing = np.zeros(len(rows), bool), np.zeros(len(rows), bool)
        for feature, raw in zip(self.features, values, strict=True):
            outside |= (raw < feature.low) | (raw > feature.high)
            missing |= np.isnan(raw)
        for name in self.counters:
            outside |= long[name] > self.rate_limits.get(name, np.inf) * (long[DURATION] + READING_SLACK_NS)
        if outside.any() or missing.any():
            labels[rows[outside]], labels[rows[missing]] = RANGE_FILTERED, MISSING_DATA
            usable = ~(outside | missing)
            rows, values = rows[usable], [raw[usable] for raw in values]
        for name in self.counters:
            labels[bursts[name] < 0] = MISSING_DATA  # as in ClusteringSuite, also for short bursts
        return Screened(labels, rows, self._points(values, bursts, rows))

    def _points(self, values: list[np.ndarray], bursts: Columns, rows: np.ndarray) -> np.ndarray:
        points = np.empty((len(rows), self.dimensions))
        for axis, (feature, raw) in enumerate(zip(self.features, values, strict=True)):
            points[:, axis] = feature.transform(raw)
        if self.contexts is not None:
            np.multiply(self._context_numbers(context_keys(bursts).take(rows)), 2 * APART, out=points[:, -1])
        if self.bounds is not None:
            low, high = self.bounds
            points = (points - low) / np.where(high > low, high - low, 1) * [f.factor for f in self.features]
        return points


def _operands(features: Iterable[Feature]) -> list[str]:
    return list(dict.fromkeys(name for feature in features for name in feature.operands))
