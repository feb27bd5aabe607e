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
from traceprism.clustering.stage import cluster_bursts, stage_inputs
from traceprism.cuts.cutter import Cutter
from traceprism.findings.ranking import rank_findings
from traceprism.formats.table import WRITERS, reader_of, vocabulary_of
from traceprism.metrics.stage import Timeline, measure_metrics, metrics_inputs
from traceprism.model.results.findings import Finding
from traceprism.model.results.structure import MeasuredRegion, is_doubtful, main_loop, sure_main_loop
from traceprism.model.results.summary import FORMAT_VERSION, Measurements, StageResults, Summary
from traceprism.model.results.trace import Trace
from traceprism.replay.stage import replay_run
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
from traceprism.support.layout import CALL_TREE, CLUSTERS, METRICS, REPLAY, REPORT, SIGNALS, STRUCTURE, TRIMMED
from traceprism.support.stretches import union

_PROFILE_ROWS = 50


def analyze_bursts(workspace: Workspace, stored: Stage, bursts: Stage, settings: Settings) -> Summary:
    """Run the stages that are not up to date, and write the report and the summary. Returns the summary."""
    run = _Run(workspace, Store(stored.path), bursts, Activity(bursts.path), settings)
    measured: Measurements = {
        "format_version": FORMAT_VERSION,
        "version": version("traceprism"),
        "trace": cast(Trace, {**describe_trace(run.store.manifest), "set_aside": run.activity.index.set_aside}),
        **run.results(),
        "profile": run.activity.index.profile()[:_PROFILE_ROWS],
        "settings": settings.model_dump(mode="json"),
    }
    findings = rank_findings(measured, run.activity, workspace.path / iterations.FILE)
    summary: Summary = {**measured, "findings": cast(list[Finding], findings)}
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
            clusters = self._clusters(structure)
            trimmed = start(self._trim, structure.result(), clusters)
            replay = self._replay(structure.result(), clusters)
            tree = self._call_tree(structure.result(), clusters, replay)
            cuts = [cut | {"path": f"{TRIMMED}/{cut['path']}"} for cut in trimmed.result().result]
            found = {"metrics": metrics.result().result, "clustering": clusters.result, "trimmed": cuts}
            found["signals"] = signals.result().result
        with replacing(self.workspace.claim(iterations.FILE)) as copy:
            shutil.copyfile(replay.path / iterations.FILE, copy)
        return with_names(structure.result().result | replay.result | found, tree.result)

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

    def _clusters(self, structure: Future[Stage]) -> Stage:
        """Only the clusters' order and trends wait for the structure."""

        def main_iterations() -> np.ndarray | None:
            regions, table = _loops(structure.result())
            return iterations.read_edges(table, main["id"]) if (main := main_loop(regions)) else None

        def focus() -> np.ndarray:
            regions = _loops(structure.result())[0]
            loops = [loop for loop in regions if not is_doubtful(loop)] if sure_main_loop(regions) else []
            return union(np.array([(loop["begin_ns"], loop["end_ns"]) for loop in loops]))

        settings = self.settings.clustering
        build = partial(
            cluster_bursts, self.store, self.activity, settings=settings, iterations=main_iterations, focus=focus
        )
        inputs = [stage_inputs(settings), self.settings.structure.model_dump()]
        return self._stage(CLUSTERS, self.bursts, inputs, build, find_structure)

    def _metrics(self, structure: Stage) -> Stage:
        settings, bins = self.settings.metrics, self.settings.signals.bins
        timeline = Timeline(structure.result["phases"], _loops(structure)[1])
        build = partial(measure_metrics, self.store, self.activity, settings=settings, bins=bins, timeline=timeline)
        return self._stage(METRICS, structure, metrics_inputs(settings, bins), build)

    def _replay(self, structure: Stage, clusters: Stage) -> Stage:
        def build(folder: Path) -> object:
            return replay_run(self.store, self.activity, folder, settings, *_loops(structure), clusters.path)

        settings = self.settings.replay
        return self._stage(REPLAY, clusters, settings.model_dump(), build, replay_run)

    def _call_tree(self, structure: Stage, clusters: Stage, replay: Stage) -> Stage:
        def build(folder: Path) -> object:
            regions, table = _loops(structure)
            loops = {region["id"]: iterations.read_edges(table, region["id"]) for region in regions}
            focus = np.array([[self.store.span.begin, self.store.span.end]])
            inputs = self.store, vocabulary_of(self.store), self.activity, folder
            return build_call_tree(*inputs, focus=focus, loops=loops, clusters=clusters.path, waits=None)

        return self._stage(CALL_TREE, replay, None, build, build_call_tree)

    def _trim(self, structure: Stage, clusters: Stage) -> Stage:
        suffix, settings = reader_of(self.store.manifest.format).cut_suffix, self.settings.trim
        cutter = Cutter(self.store, self.activity, *_loops(structure), clusters.path, WRITERS[suffix].of(self.store))
        build = partial(cutter.write_representatives, settings=settings, suffix=suffix)
        return self._stage(TRIMMED, clusters, settings.model_dump(), build, reader_of)


def _loops(structure: Stage) -> tuple[list[MeasuredRegion], Path]:
    """The regions, and the table of their iterations."""
    return structure.result["regions"], structure.path / iterations.FILE
