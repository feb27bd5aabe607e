"""The structure stage: loops become regions, with measured iterations, evidence and a sampling plan."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from traceprism.efficiency.factors import Usage
from traceprism.efficiency.measure import Measured, measure_in_batches
from traceprism.model.operations import MPI_KINDS
from traceprism.model.results.structure import SURE
from traceprism.runtime.graph import compute, task
from traceprism.settings.model import StructureSettings
from traceprism.signals.binning import Grid, signal_graph
from traceprism.spans.activity import Activity
from traceprism.store.selection import format_ranges
from traceprism.store.store import Store
from traceprism.structure import iterations, sampling
from traceprism.structure.detect import Program, detect_loops, same_loop
from traceprism.structure.groups import ranks_alone
from traceprism.structure.loops import Loop
from traceprism.structure.phases import phases_of, stretches_between
from traceprism.structure.slowness import CAUSES, PERTURBATIONS, drift, slow_causes
from traceprism.structure.spectral import MIN_CORRELATION, correlation_at
from traceprism.support.arrays import Columns, concat, length

_EXCERPT_ITERATIONS, _BINS_PER_ITERATION = 16, 256  # where a loop's signals are looked at closely

type _Slices = Iterator[tuple[slice, Measured]]


def find_structure(store: Store, activity: Activity, folder: Path, settings: StructureSettings) -> dict[str, Any]:
    """Write the iterations table into `folder`. Returns the summary's `regions` and `phases`."""
    programs = detect_loops(store, activity, settings)
    tree = [loop for program in programs for top in program.loops for loop in top.walk()]
    ids = {loop: number for number, loop in enumerate(tree, 1)}
    spectra = dict(zip(tree, _look_closely(store, activity, tree), strict=True))
    between = stretches_between([top for program in programs for top in program.loops], store.span)
    regions, io_ns = [], np.zeros(len(between))
    has_mpi = any(site.kind in MPI_KINDS for site in activity.index.sites)
    with iterations.IterationWriter(folder / iterations.FILE, has_mpi, store.manifest.salvaged) as table:
        for program in programs:
            part = _Part(activity, program, programs)
            rest = [between] * bool(tree and len(between) and len(programs) == 1)
            measured = part.measure(rest)
            for loop, parent in part.tree:
                intervals = None if parent else _all_rows(next(measured))
                usage, rows = _write_iterations(table, ids[loop], loop, parent, next(measured))
                correlations, shape_hz = spectra[loop]
                region = {"id": ids[loop], "parent": ids[parent] if parent else None} | _describe(loop, rows["cause"])
                region |= part.describe(usage) | _evidence(loop, correlations, program.witnesses)
                regions.append(region | {"sampling": intervals and sampling.sampling_plan(rows, intervals, shape_hz)})
            io_ns = _all_rows(next(measured))["io_ns"] if rest else io_ns
    tops = {ids[top]: top for program in programs for top in program.loops}
    return {"regions": regions, "phases": phases_of(tops, between, io_ns)}


@dataclass(frozen=True)
class _Part:
    """One program of a run, measured over its own ranks."""

    whole: Activity
    program: Program
    programs: Sequence[Program]

    @cached_property
    def activity(self) -> Activity:
        if len(self.programs) == 1:
            return self.whole
        threads = np.concatenate([group.threads for group in self.program.groups])
        return ranks_alone(self.whole, self.whole.thread_totals["rank"][threads])

    @cached_property
    def tree(self) -> list[tuple[Loop, Loop | None]]:
        """Each loop with its parent, parents first."""
        parents = {child: loop for top in self.program.loops for loop in top.walk() for child in loop.children}
        return [(loop, parents.get(loop)) for top in self.program.loops for loop in top.walk()]

    def measure(self, rest: list[np.ndarray]) -> Iterator[_Slices]:
        """In the order of `tree`: even intervals of a top-level loop, and then any loop's iterations. Then `rest`."""
        series: list[np.ndarray] = []
        pooled = set()
        for loop, parent in self.tree:
            if not parent:
                pooled.add(len(series))
                series.append(sampling.fixed_intervals(loop.begin[0], loop.end[-1]))
            series.append(np.column_stack([loop.begin, loop.end]))
        return measure_in_batches(self.activity, series + rest, "iterations", pooled={*pooled, len(series)})

    def describe(self, usage: Usage) -> dict[str, Any]:
        """A loop's ranks and efficiency, and those of each group of its ranks that runs other code."""
        rank_of, groups = self.whole.thread_totals["rank"], []
        ranks, codes = rank_of[self.activity.active_threads], sorted({group.code for group in self.program.groups})
        for code in codes * (len(codes) > 1):
            threads = np.concatenate([group.threads for group in self.program.groups if group.code == code])
            if (counted := np.isin(ranks, rank_of[threads])).any():
                efficiency = Usage(usage.runtime_ns, usage.useful_ns[counted], None, None).efficiency()
                groups.append(
                    dict(zip(("ranks", "count"), _listed(ranks[counted]), strict=True), efficiency=efficiency)
                )
        text, count = (None, None) if self.activity is self.whole else _listed(ranks)
        efficiency = usage.measured(self.activity)
        return {"ranks": text, "rank_count": count, "groups": groups, "efficiency": efficiency}


def _listed(ranks: np.ndarray) -> tuple[str, int]:
    distinct = np.unique(ranks)
    return format_ranges(distinct), len(distinct)


def _all_rows(slices: _Slices) -> Columns:
    return concat([measured.rows for _, measured in slices])


def _write_iterations(
    table: iterations.IterationWriter, region: int, loop: Loop, parent: Loop | None, slices: _Slices
) -> tuple[Usage, Columns]:
    """Returns the loop's usage, and the few columns that describe it as a whole."""
    usages, kept, position = [], [], _position(loop, parent)
    for at, measured in slices:
        rows = measured.rows | {"iteration": np.arange(at.start, at.stop) + 1, "calls": loop.calls[at]}
        inner = (child.middle.searchsorted([loop.begin[at], loop.end[at]]) for child in loop.children)
        rows["inner_iterations"] = sum((high - low for low, high in inner), np.zeros(length(rows), np.int64))
        rows["cause"], rows["excess_ns"] = slow_causes(rows, position[at], len(measured.usage.useful_ns))
        table.write(rows | {"region": np.full(length(rows), region)})
        usages.append(measured.usage)
        kept.append({name: rows[name] for name in ("cause", *sampling.COLUMNS)})
    return sum(usages[1:], usages[0]), concat(kept)


def _position(loop: Loop, parent: Loop | None) -> np.ndarray:
    """Each iteration's place within its parent's."""
    if parent is None:
        return np.zeros(len(loop), np.int64)
    holder = parent.iteration_at(loop.middle)
    return np.arange(len(loop)) - np.searchsorted(np.maximum.accumulate(holder), holder)


def _describe(loop: Loop, causes: np.ndarray) -> dict[str, Any]:
    change, drifts = drift(loop.duration)
    counts = dict(zip(CAUSES, np.bincount(causes, minlength=len(CAUSES) + 1)[1:].tolist(), strict=True))
    return {
        "begin_ns": int(loop.begin[0]),
        "end_ns": int(loop.end[-1]),
        "iterations": len(loop),
        "period_ns": round(loop.time / len(loop)),
        "median_period_ns": round(loop.period),
        "period_cv": float(loop.duration.std() / loop.duration.mean()),
        "drift": change,
        "drifts": drifts,
        "perturbed_iterations": {cause: count for cause, count in counts.items() if cause in PERTURBATIONS},
        "slow_iterations": {cause: count for cause, count in counts.items() if cause not in PERTURBATIONS},
    }


def _evidence(loop: Loop, correlations: dict[str, float], witnesses: list[list[Loop]]) -> dict[str, Any]:
    """Signals and other threads are named as witnesses. They share the run's accidents, so they remove no doubt."""
    periodic = [f"autocorrelation of {name}" for name, value in correlations.items() if value >= MIN_CORRELATION]
    agreeing = sum(any(same_loop(loop, other) for top in tree for other in top.walk()) for tree in witnesses)
    threads = [f"{agreeing + 1} of {len(witnesses) + 1} threads read"] * bool(agreeing)
    confidence = round(loop.confidence, 3)
    return {
        "confidence": confidence,
        "doubtful": confidence < SURE,
        "evidence": [str(loop.evidence), *periodic, *threads],
        "autocorrelation": {name: round(value, 3) for name, value in correlations.items()},
    }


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
        task(_spectral_view, part, grid=grid, period=period)
        for part, (grid, period) in zip(signals, excerpts, strict=True)
    ]
    return compute("evidence", graph)


def _spectral_view(signals: Columns, *, grid: Grid, period: float) -> tuple[dict[str, float], float | None]:
    correlations = {
        name: correlation_at(signal[0], period / grid.width) for name, signal in signals.items() if name != "perturbed"
    }
    return correlations, sampling.shape_frequency(signals["computing"][0], grid.width, period)
