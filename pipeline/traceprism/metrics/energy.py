"""A power sensor's energy over the run, its phases and its iterations, and the trend of its power."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import zarr

from traceprism.metrics import modes
from traceprism.metrics.integrals import NS_PER_S, Integral
from traceprism.metrics.readings import Readings
from traceprism.metrics.series import Series
from traceprism.model.results.metrics import Energy, LoopEnergy, PowerTrend
from traceprism.model.results.structure import Phase
from traceprism.signals.binning import Grid
from traceprism.structure.iterations import read_iterations

TABLE = "energy"


@dataclass(frozen=True)
class Timeline:
    """The stretches of a run that get an energy."""

    phases: Sequence[Phase]
    iterations: Path

    def edges(self) -> np.ndarray:
        iterations = read_iterations(self.iterations, ["begin_ns", "end_ns"]).values()
        return np.unique(np.concatenate([self.phase_edges().ravel(), *iterations]))

    def phase_edges(self) -> np.ndarray:
        return np.array([(phase["begin_ns"], phase["end_ns"]) for phase in self.phases], np.int64).T


@dataclass(frozen=True)
class Sensor:
    """A power sensor, integrated between the edges of all phases and iterations."""

    series: Series
    readings: Readings
    edges: np.ndarray
    stretches: Integral  # between the edges

    def measure(self, begin: np.ndarray, end: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The energy between edges, and the mean power while there were readings; NaN where there were none."""
        first, last = np.searchsorted(self.edges, begin), np.searchsorted(self.edges, end)
        area, covered = (np.r_[0, sums.cumsum(dtype=float)] for sums in self.stretches)
        read = np.r_[0, np.cumsum(self.stretches.covered_ns > 0)]
        energy = np.where(read[last] > read[first], (area[last] - area[first]) / NS_PER_S, np.nan)
        return energy, energy * NS_PER_S * self.readings.threads / np.maximum(covered[last] - covered[first], 1)

    def summary(self, timeline: Timeline, folder: Path, salvaged: str | None, trend: PowerTrend | None) -> Energy:
        """The sensor's part of the summary. It also writes the energy of each iteration under `folder`."""
        (energy,), (power,) = self.measure(self.edges[:1], self.edges[-1:])
        possible = float(self.edges[-1] - self.edges[0]) * max(self.readings.threads, 1)
        return {
            "name": self.series.name,
            "label": self.series.label,
            "unit": "J" if self.series.unit else None,
            "energy": number(energy),
            "mean_power": number(power),
            "coverage": float(self.stretches.covered_ns.sum(dtype=float) / possible),
            "phases": [number(joules) for joules in self.measure(*timeline.phase_edges())[0]],
            "regions": self._iterations(timeline, folder, salvaged),
            "trend": trend,
        }

    def _iterations(self, timeline: Timeline, folder: Path, salvaged: str | None) -> list[LoopEnergy]:
        rows = read_iterations(timeline.iterations, ["region", "iteration", "begin_ns", "end_ns"])
        rows["energy"], rows["mean_power"] = self.measure(rows["begin_ns"], rows["end_ns"])
        columns = {name: pa.array(column, from_pandas=True) for name, column in rows.items()}
        names = {"sensor": pa.repeat(self.series.name, len(rows["region"]))}
        (folder / TABLE).mkdir(exist_ok=True)
        with pa.OSFile(str(folder / TABLE / f"{self.series.name}.parquet"), "wb") as file:
            pq.write_table(pa.table(names | columns, metadata={"salvaged": salvaged} if salvaged else None), file)
        regions: list[LoopEnergy] = []
        for region in np.unique(rows["region"]).tolist():
            read = rows["energy"][(rows["region"] == region) & ~np.isnan(rows["energy"])]
            total, each = (float(read.sum()), float(read.mean())) if len(read) else (None, None)
            regions.append({"region": region, "energy": total, "per_iteration": each})
        return regions


def number(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None


def write_modes(parent: zarr.Group, sensor: Sensor, bins: Integral, grid: Grid) -> PowerTrend | None:
    """Decompose the power, in bins no finer than its samples. Returns the summary's `trend`; None if too short."""
    threads, read = sensor.readings.threads, np.flatnonzero(bins.covered_ns)
    points = min(modes.MAX_POINTS, len(read), sensor.readings.table.rows // max(threads, 1))
    if points < modes.MIN_POINTS:
        return None
    stride = -(-(read[-1] + 1 - read[0]) // points)
    starts = np.arange(read[0], read[-1] + 1, stride)
    area, covered = (np.add.reduceat(sums, starts, dtype=float) for sums in bins)
    time, step = grid.edges[starts], stride * grid.width / NS_PER_S
    seconds, known = (time - grid.begin) / NS_PER_S + step / 2, covered > 0
    if np.count_nonzero(known) < modes.MIN_POINTS // 2:
        return None
    power = np.interp(seconds, seconds[known], threads * area[known] / covered[known])
    found, group = modes.decompose(power), parent.create_group(sensor.series.name)
    for name, values in {"time_ns": time, "power": power, "trend": found.trend}.items():
        group.create_array(name, data=values, dimension_names=["time_ns"])
    group.create_array("frequency_hz", data=found.frequency / step, dimension_names=["frequency_hz"])
    group.create_array("hilbert", data=found.hilbert, dimension_names=["frequency_hz", "time_ns"])
    quadratic = np.polynomial.Polynomial.fit(seconds, found.trend, 2).convert().coef
    return {
        "modes": found.count,
        "dominant_hz": float(found.frequency[found.hilbert.sum(axis=1).argmax()] / step) if found.count else None,
        "quadratic": np.pad(quadratic, (0, 3 - len(quadratic))).tolist(),
        "energy": float(found.trend @ covered / threads / NS_PER_S),
    }
