"""The metrics stage: a signal for each metric and for I/O, the period of I/O, and energy."""

import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import zarr

from traceprism.metrics import modes
from traceprism.metrics.energy import Sensor, Timeline, number, write_modes
from traceprism.metrics.integrals import NS_PER_S, Heights, Integral, integral_graph
from traceprism.metrics.periodicity import Periodicity, find_periodicity
from traceprism.metrics.readings import Readings, collect_readings
from traceprism.metrics.series import IN_IO, IO_BYTES, Form, Series, choose_series, not_found
from traceprism.model.operations import IO_KINDS
from traceprism.model.results.metrics import Energy, InputOutput, Metrics, MetricSignal
from traceprism.runtime.graph import MAX_TASKS, compute, task
from traceprism.settings.metrics import MetricsSettings
from traceprism.signals.binning import Grid
from traceprism.spans.activity import Activity
from traceprism.spans.index import Site
from traceprism.store.store import Store

SIGNALS = "signals.zarr"
_SCRATCH = "readings"
_CALLS = Series(IN_IO, "threads in an I/O call", (), Form.LEVEL, "threads")
_MOST_FALLS = 0.1  # of the readings of a running total; with more, they are increases


@dataclass(frozen=True)
class _Output:
    folder: Path
    root: zarr.Group
    grid: Grid
    timeline: Timeline
    modes: zarr.Group | None
    salvaged: str | None


@dataclass(frozen=True)
class _Written:
    """What is learnt of one signal as it is written."""

    signal: MetricSignal
    area: float = 0.0  # these two are of I/O
    periodicity: Periodicity | None = None
    energy: Energy | None = None  # of a sensor


def metrics_inputs(settings: MetricsSettings, bins: int) -> list[object]:
    """What the stage depends on, besides the structure."""
    return [settings.model_dump(), bins, modes.available()]


def measure_metrics(
    store: Store, activity: Activity, folder: Path, settings: MetricsSettings, *, bins: int, timeline: Timeline
) -> Metrics | None:
    """Fill `folder`, and return the `metrics` part of the summary. With no metric and no I/O, nothing is read."""
    manifest, io_sites = store.manifest, [site for site in activity.index.sites if site.kind in IO_KINDS]
    series, missing = choose_series(manifest.event_types, settings), not_found(manifest.event_types, settings)
    if not (series or io_sites or missing):
        return None
    grid = Grid.over(store.span.begin, store.span.end, bins)
    root = zarr.create_group(folder / SIGNALS, attributes={"bin_ns": grid.width, "salvaged": manifest.salvaged})
    root.create_array("time_ns", data=grid.edges[:-1], chunks=grid.shape[1:], dimension_names=["time_ns"])
    decomposed = settings.modes and any(chosen.sensor for chosen in series) and modes.available()
    output = _Output(
        folder, root, grid, timeline, root.create_group("modes") if decomposed else None, manifest.salvaged
    )

    (folder / _SCRATCH).mkdir()
    sources = list(zip(series, collect_readings(store, series, folder / _SCRATCH), strict=True)) if series else []
    sources += [(_CALLS, Readings(activity.calls, 1, 0))] * bool(io_sites)
    edges, no_edges, graph = task(timeline.edges), task(np.empty, shape=0, dtype=np.int64), []
    for source, readings in sources:
        wanted, heights = edges if source.sensor else no_edges, _heights(source, readings, settings)
        integrals = integral_graph(readings.table, heights, grid, wanted, MAX_TASKS // len(sources))
        graph.append(task(_write, integrals, wanted, series=source, readings=readings, output=output))
    results: list[_Written] = compute("metric signals", graph)
    shutil.rmtree(folder / _SCRATCH)

    io = {result.signal["name"]: result for result in results if result.signal["name"] in (IO_BYTES, IN_IO)}
    return {
        "bin_ns": grid.width,
        "not_found": missing,
        "signals": [result.signal for result in results],
        "io": _describe_io(io, io_sites, grid) if io else None,
        "energy": [result.energy for result in results if result.energy],
    }


def _heights(series: Series, readings: Readings, settings: MetricsSettings) -> Heights:
    if series is _CALLS:
        return Heights()
    increases = series.form == Form.TOTAL and readings.falls > max(1, _MOST_FALLS * readings.table.rows)
    heights = Heights(series.form, series.factor, settings.power_lag)
    return replace(heights, form=Form.INCREASE) if increases else heights


def _write(
    integrals: tuple[Integral, Integral], edges: np.ndarray, *, series: Series, readings: Readings, output: _Output
) -> _Written:
    """Write one signal. A level is the mean over the threads that have one. The others add up over threads."""
    (bins, stretches), is_io = integrals, series.name in (IN_IO, IO_BYTES)
    widths, covered = np.diff(output.grid.edges).astype(float), bins.covered_ns.astype(float)
    weights = widths if is_io else covered if series.kind == "level" else widths * (covered > 0)
    values = np.divide(bins.area, weights, out=np.full(len(widths), np.nan), where=weights > 0)
    with np.errstate(over="ignore"):
        output.root.create_array(
            series.name,
            data=values.astype(np.float32),
            chunks=values.shape,
            fill_value=np.nan,
            dimension_names=["time_ns"],
            attributes={"long_name": series.label} | ({"units": series.unit} if series.unit else {}),
        )
    mean = number(bins.area.sum() / weights.sum()) if weights.any() else None
    signal: MetricSignal = {
        "name": series.name,
        "label": series.label,
        "kind": series.kind,
        "unit": series.unit,
        "mean": mean,
    }
    if is_io:
        return _Written(signal, area=float(bins.area.sum()), periodicity=find_periodicity(bins.area))
    if not series.sensor:
        return _Written(signal)
    sensor = Sensor(series, readings, edges, stretches)
    trend = None if output.modes is None else write_modes(output.modes, sensor, bins, output.grid)
    return _Written(signal, energy=sensor.summary(output.timeline, output.folder, output.salvaged, trend))


def _describe_io(signals: dict[str, _Written], sites: list[Site], grid: Grid) -> InputOutput:
    """The period is that of the first signal to have one. Sizes come before time in calls, as they tell a checkpoint
    from a slow line in a log."""
    periodic = ((name, written.periodicity) for name, written in signals.items() if written.periodicity)
    name, found = next(periodic, (None, None))
    return {
        "calls": sum(site.calls for site in sites),
        "total_ns": sum(site.total_ns for site in sites),
        "bytes": round(signals[IO_BYTES].area / NS_PER_S) if IO_BYTES in signals else None,
        "period_ns": round(found.period * grid.width) if found else None,
        "confidence": round(found.confidence, 3) if found else None,
        "bursts": found.bursts if found else None,
        "signal": name,
    }
