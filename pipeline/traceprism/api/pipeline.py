"""Everything after the bursts: the stages in their folders, each keyed by what it depends on, and the summary."""

import shutil
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import cast

import numpy as np

from traceprism.api.stages import describe_trace
from traceprism.calltree.naming import with_names
from traceprism.calltree.stage import build_call_tree
from traceprism.causes.stage import find_causes
from traceprism.clustering.labels import example_bursts
from traceprism.clustering.stage import cluster_bursts, stage_inputs
from traceprism.cuts.cutter import Cutter
from traceprism.devices.stage import measure_devices, with_devices
from traceprism.findings.ranking import rank_findings
from traceprism.focus.stage import FocusTotals, measure_focus
from traceprism.formats.table import WRITERS, reader_of, vocabulary_of
from traceprism.metrics.stage import Timeline, measure_metrics, metrics_inputs
from traceprism.model.results.causes import Causes
from traceprism.model.results.invariants import enforce_invariants
from traceprism.model.results.structure import MeasuredRegion, main_loop
from traceprism.model.results.summary import FORMAT_VERSION, Measurements, StageResults, Summary
from traceprism.model.results.trace import Trace
from traceprism.replay.stage import read_pieces, replay_run, waits_table
from traceprism.report.run import write_report
from traceprism.runtime.graph import side_by_side
from traceprism.runtime.workspace import SUMMARY, Stage, Workspace
from traceprism.settings.model import Settings
from traceprism.signals.stage import write_signals
from traceprism.spans.activity import Activity
from traceprism.store.store import Store
from traceprism.structure import iterations
from traceprism.structure.stage import find_structure
from traceprism.support.atomic import replacing, write_json
from traceprism.support.code_key import code_key, source_key
from traceprism.support.layout import (
    CALL_TREE,
    CAUSES,
    CLUSTERS,
    DEVICES,
    FOCUS,
    METRICS,
    REPLAY,
    REPORT,
    SIGNALS,
    STRUCTURE,
    TRIMMED,
)

_PROFILE_ROWS = 50


def analyze_bursts(workspace: Workspace, stored: Stage, bursts: Stage, settings: Settings) -> Summary:
    """Run the stages that are not up to date, and write the report and the summary. Returns the summary."""
    run = _Run(workspace, Store(stored.path), bursts, Activity(bursts.path), settings)
    trace = describe_trace(stored.path, run.store.manifest)
    measured: Measurements = {
        "format_version": FORMAT_VERSION,
        "version": version("traceprism"),
        "trace": cast(Trace, {**trace, "set_aside": run.activity.index.set_aside}),
        **run.results(),
        "profile": run.activity.index.profile()[:_PROFILE_ROWS],
        "settings": settings.model_dump(mode="json"),
    }
    totals = FocusTotals(workspace.path / FOCUS)
    findings = rank_findings(measured, run.activity, totals, workspace.path / iterations.FILE)
    enforce_invariants(summary := Summary(**measured, findings=findings, violations=[]))
    write_report(workspace.claim(REPORT), summary, stored.result["path"])
    write_json(workspace.claim(SUMMARY), summary, readable=True)
    return summary


@dataclass(frozen=True)
class _Run:
    workspace: Workspace
    store: Store
    bursts: Stage
    activity: Activity
    settings: Settings

    def results(self) -> StageResults:
        """The stages' parts of the summary."""
        with side_by_side() as start:
            structure, signals = start(self._structure), start(self._signals)
            metrics = start(lambda: self._metrics(structure.result()))
            focus = start(lambda: self._focus(structure.result()))
            devices = start(lambda: self._devices(structure.result(), focus.result()))
            clusters = self._clusters(structure, focus)
            trimmed = start(self._trim, structure.result(), clusters)
            replay = self._replay(structure.result(), focus.result(), clusters)
            causes = start(self._causes, focus.result(), replay)
            tree = self._call_tree(structure.result(), focus.result(), clusters, replay)
            traced_back = causes.result().result
            cuts = trimmed.result().result
            found = {"metrics": metrics.result().result, "clustering": clusters.result, "trimmed": cuts}
            found["signals"], on_devices = signals.result().result, devices.result().result
        with replacing(self.workspace.claim(iterations.FILE)) as copy:
            shutil.copyfile(replay.path / iterations.FILE, copy)
        results = with_devices(structure.result().result | replay.result["results"] | traced_back | found, on_devices)
        return with_names(results, tree.result)

    def _stage(self, name: str, after: Stage, inputs: object, build: Callable, *uses: Callable) -> Stage:
        """Keyed by this file, and by the modules of a partial builder's function and of whatever else it `uses`."""
        functions = (build.func, *uses) if isinstance(build, partial) else uses or (build,)
        code = code_key(*(function.__module__ for function in functions)) + source_key(__name__)
        return self.workspace.stage(name, after, inputs, build, code=code)

    def _signals(self) -> Stage:
        build = partial(write_signals, self.store, self.activity, settings=self.settings.signals)
        return self._stage(SIGNALS, self.bursts, self.settings.signals.model_dump(), build)

    def _structure(self) -> Stage:
        build = partial(find_structure, self.store, self.activity, settings=self.settings.structure)
        return self._stage(STRUCTURE, self.bursts, self.settings.structure.model_dump(), build)

    def _focus(self, structure: Stage) -> Stage:
        regions, table = _loops(structure)
        build = partial(
            measure_focus, self.store, self.activity, settings=self.settings.focus, regions=regions, table=table
        )
        return self._stage(FOCUS, structure, self.settings.focus.model_dump(), build)

    def _clusters(self, structure: Future[Stage], focus: Future[Stage]) -> Stage:
        """Only the clusters' order and trends wait for the structure and the focus."""

        def main_iterations() -> np.ndarray | None:
            regions, table = _loops(structure.result())
            return iterations.read_edges(table, main["id"]) if (main := main_loop(regions)) else None

        def stretches() -> np.ndarray:
            return FocusTotals(focus.result().path).stretches

        settings = self.settings.clustering
        build = partial(
            cluster_bursts, self.store, self.activity, settings=settings, iterations=main_iterations, focus=stretches
        )
        inputs = [stage_inputs(settings), self.settings.structure.model_dump(), self.settings.focus.model_dump()]
        return self._stage(CLUSTERS, self.bursts, inputs, build, find_structure, measure_focus)

    def _metrics(self, structure: Stage) -> Stage:
        settings, bins = self.settings.metrics, self.settings.signals.bins
        timeline = Timeline(structure.result["phases"], _loops(structure)[1])
        build = partial(measure_metrics, self.store, self.activity, settings=settings, bins=bins, timeline=timeline)
        return self._stage(METRICS, structure, metrics_inputs(settings, bins), build)

    def _devices(self, structure: Stage, focus: Stage) -> Stage:
        given = focus.result, FocusTotals(focus.path).stretches
        build = partial(measure_devices, self.store, self.activity, focus=given, loops=_loops(structure))
        return self._stage(DEVICES, focus, None, build)

    def _replay(self, structure: Stage, focus: Stage, clusters: Stage) -> Stage:
        settings, given = self.settings.replay, (focus.result, FocusTotals(focus.path).stretches)
        build = partial(
            replay_run,
            self.store,
            self.activity,
            settings=settings,
            focus=given,
            loops=_loops(structure),
            clusters=clusters.path,
        )
        return self._stage(REPLAY, clusters, settings.model_dump(), build)

    def _causes(self, focus: Stage, replay: Stage) -> Stage:
        def build(_: Path) -> Causes:
            stretches = FocusTotals(focus.path).stretches
            return find_causes(self.activity, self.store.span, stretches, read_pieces(replay.result), replay.path)

        return self._stage(CAUSES, replay, None, build, find_causes)

    def _call_tree(self, structure: Stage, focus: Stage, clusters: Stage, replay: Stage) -> Stage:
        def build(folder: Path) -> object:
            regions, table = _loops(structure)
            loops = {region["id"]: iterations.read_edges(table, region["id"]) for region in regions}
            stretches, waits = FocusTotals(focus.path).stretches, waits_table(replay.result, replay.path)
            inputs = self.store, vocabulary_of(self.store), self.activity, folder
            examples = example_bursts(clusters.path)
            return build_call_tree(*inputs, focus=stretches, loops=loops, examples=examples, waits=waits)

        return self._stage(CALL_TREE, replay, None, build, build_call_tree)

    def _trim(self, structure: Stage, clusters: Stage) -> Stage:
        suffix, settings = reader_of(self.store.manifest.format).cut_suffix, self.settings.trim
        cutter = Cutter(self.store, self.activity, *_loops(structure), clusters.path, WRITERS[suffix].of(self.store))
        build = partial(cutter.write_representatives, settings=settings, suffix=suffix)
        return self._stage(TRIMMED, clusters, settings.model_dump(), build, reader_of)


def _loops(structure: Stage) -> tuple[list[MeasuredRegion], Path]:
    """The regions, and the table of their iterations."""
    return structure.result["regions"], structure.path / iterations.FILE
