"""The structure stage: loops become regions, with measured iterations, evidence and a sampling plan."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from traceprism.efficiency.factors import Usage
from traceprism.efficiency.measure import Measured, measure_in_batches
from traceprism.model.operations import MPI_KINDS
from traceprism.model.window import Window
from traceprism.runtime.graph import compute, task
from traceprism.settings.model import StructureSettings
from traceprism.signals.binning import Grid, signal_graph
from traceprism.spans.activity import Activity
from traceprism.store.store import Store
from traceprism.structure import iterations, sampling
from traceprism.structure.detect import detect_loops
from traceprism.structure.loops import Evidence, Loop
from traceprism.structure.perturbation import CAUSES, drift, perturbations
from traceprism.structure.spectral import MIN_CORRELATION, correlation_at
from traceprism.support.arrays import Columns, concat, length

_EXCERPT_ITERATIONS, _BINS_PER_ITERATION = 16, 256  # where a loop's signals are looked at closely
_OUTPUT_SHARE = 0.2  # of a stretch's length spent in I/O, over all threads, that makes it an output phase


def find_structure(store: Store, activity: Activity, folder: Path, settings: StructureSettings) -> dict[str, Any]:
    """Write the iterations table into `folder`. Returns the summary's `regions` and `phases`."""
    detection = detect_loops(store, activity, settings)
    tops, tree = detection.loops, list(_walk(detection.loops))
    between = _between(tops, store.span)
    ids = {loop: number for number, (loop, _) in enumerate(tree, 1)}
    spectra = _look_closely(store, activity, [loop for loop, _ in tree])
    series: list[np.ndarray] = []
    pooled = set()
    for loop, parent in tree:
        if not parent:
            pooled.add(len(series))
            series.append(sampling.fixed_intervals(loop.begin[0], loop.end[-1]))
        series.append(np.column_stack([loop.begin, loop.end]))
    rest = [between] * bool(tops and len(between))
    measured = measure_in_batches(activity, series + rest, "iterations", pooled={*pooled, len(series)})

    regions, has_mpi = [], any(site.kind in MPI_KINDS for site in activity.index.sites)
    with iterations.IterationWriter(folder / iterations.FILE, has_mpi, store.manifest.salvaged) as table:
        for (loop, parent), (correlations, shape_hz) in zip(tree, spectra, strict=True):
            intervals = None if parent else _all_rows(next(measured))
            usage, rows = _write_iterations(table, ids[loop], _position(loop, parent), next(measured))
            region = {"id": ids[loop], "parent": ids[parent] if parent else None} | _describe(loop, rows["cause"])
            region["efficiency"] = usage.measured(activity)
            region |= _evidence(loop, correlations, detection.others)
            region["sampling"] = intervals and sampling.sampling_plan(rows, intervals, shape_hz)
            regions.append(region)
    io_ns = _all_rows(next(measured))["io_ns"] if rest else np.zeros(len(between))
    return {"regions": regions, "phases": _phases(tops, ids, between, io_ns)}


def _all_rows(slices: Iterator[tuple[slice, Measured]]) -> Columns:
    return concat([measured.rows for _, measured in slices])


def _write_iterations(
    table: iterations.IterationWriter, region: int, position: np.ndarray, slices: Iterator[tuple[slice, Measured]]
) -> tuple[Usage, Columns]:
    """Returns the loop's usage, and the few columns that describe it as a whole."""
    usages, kept = [], []
    for at, measured in slices:
        rows = measured.rows | {"iteration": np.arange(at.start, at.stop) + 1}
        rows |= {"region": np.full(length(rows), region), "cause": perturbations(rows, position[at])}
        table.write(rows)
        usages.append(measured.usage)
        kept.append({name: rows[name] for name in ("cause", *sampling.COLUMNS)})
    return sum(usages[1:], usages[0]), concat(kept)


def _phases(tops: list[Loop], ids: dict[Loop, int], between: np.ndarray, io_ns: np.ndarray) -> list[dict[str, Any]]:
    """Start-up lasts until the first loop that is not small beside the longest."""
    longest = max((loop.time for loop in tops), default=0)
    started = next((loop.begin[0] for loop in tops if loop.time >= longest / 10), -1)
    phases = [_phase("loop", loop.begin[0], loop.end[-1], ids[loop]) for loop in tops]
    for (begin, end), io in zip(between, io_ns, strict=True):
        phases.append(
            _phase(
                "start-up" if end <= started else "output" if io >= _OUTPUT_SHARE * (end - begin) else "other",
                begin,
                end,
            )
        )
    return sorted(phases, key=lambda phase: phase["begin_ns"])


def _walk(loops: list[Loop] | tuple[Loop, ...], parent: Loop | None = None) -> Iterator[tuple[Loop, Loop | None]]:
    for loop in loops:
        yield loop, parent
        yield from _walk(loop.children, loop)


def _between(tops: list[Loop], span: Window) -> np.ndarray:
    edges = np.array([span.begin, *(edge for loop in tops for edge in (loop.begin[0], loop.end[-1])), span.end])
    return edges.reshape(-1, 2)[edges[::2] < edges[1::2]]


def _phase(kind: str, begin: int, end: int, region: int | None = None) -> dict[str, Any]:
    return {"kind": kind, "begin_ns": int(begin), "end_ns": int(end), "region": region}


def _position(loop: Loop, parent: Loop | None) -> np.ndarray:
    if parent is None:
        return np.zeros(len(loop), np.int64)
    holder = parent.iteration_at(loop.middle)
    return np.arange(len(loop)) - np.searchsorted(np.maximum.accumulate(holder), holder)


def _describe(loop: Loop, causes: np.ndarray) -> dict[str, Any]:
    change, drifts = drift(loop.duration)
    counts = np.bincount(causes, minlength=len(CAUSES) + 1)[1:].tolist()
    return {
        "begin_ns": int(loop.begin[0]),
        "end_ns": int(loop.end[-1]),
        "iterations": len(loop),
        "period_ns": round(loop.time / len(loop)),
        "median_period_ns": round(loop.period),
        "period_cv": float(loop.duration.std() / loop.duration.mean()),
        "drift": change,
        "drifts": drifts,
        "perturbed_iterations": dict(zip(CAUSES, counts, strict=True)),
    }


def _evidence(loop: Loop, correlations: dict[str, float], others: list[list[Loop]]) -> dict[str, Any]:
    """Confidence starts from how well iterations repeat and how unlikely that is by chance. Each independent witness
    that agrees removes part of the remaining doubt; other threads that all disagree lower it."""
    periodic = {name: value for name, value in correlations.items() if value >= MIN_CORRELATION}
    agreeing = sum(any(_same_loop(loop, other) for other, _ in _walk(tree)) for tree in others)
    doubt = 1 - loop.support.mean() * (1 - 2 ** (-max(loop.bits.sum(), 0) / 8))
    if loop.evidence != Evidence.SIGNAL:
        doubt *= 1 - max(periodic.values(), default=0) / 2
    confidence = 1 - doubt * 0.7**agreeing
    evidence = [str(loop.evidence), *(f"autocorrelation of {name}" for name in periodic)]
    return {
        "confidence": round(float(confidence * (0.8 if others and not agreeing else 1)), 3),
        "evidence": evidence + [f"{agreeing + 1} of {len(others) + 1} threads read"] * bool(agreeing),
        "autocorrelation": {name: round(value, 3) for name, value in correlations.items()},
    }


def _same_loop(loop: Loop, other: Loop) -> bool:
    return bool(abs(np.count_nonzero(other.inside(loop)) - len(loop)) <= max(1, 0.05 * len(loop)))


def _look_closely(store: Store, activity: Activity, loops: list[Loop]) -> list[tuple[dict[str, float], float | None]]:
    """Per loop, from a few iterations in its middle: each signal's correlation at the period, and the sampling
    frequency that shows an iteration's shape."""
    excerpts = []
    for loop in loops:
        run = np.cumsum(np.r_[0, loop.begin[1:] - loop.end[:-1] > loop.period / 2])
        unbroken = np.flatnonzero(run == run[len(run) // 2])
        chosen = loop.take(unbroken[max(0, (len(unbroken) - _EXCERPT_ITERATIONS) // 2) :][:_EXCERPT_ITERATIONS])
        grid = Grid.over(int(chosen.begin[0]), int(chosen.end[-1]), _BINS_PER_ITERATION * len(chosen))
        excerpts.append((grid, chosen.period))
    if not excerpts:
        return []
    signals = signal_graph(store, activity, [grid for grid, _ in excerpts])
    graph = [
        task(_spectral_view, own, grid=grid, period=period)
        for own, (grid, period) in zip(signals, excerpts, strict=True)
    ]
    return compute("evidence", graph)


def _spectral_view(signals: Columns, *, grid: Grid, period: float) -> tuple[dict[str, float], float | None]:
    correlations = {
        name: correlation_at(own[0], period / grid.width) for name, own in signals.items() if name != "perturbed"
    }
    return correlations, sampling.shape_frequency(signals["computing"][0], grid.width, period)
