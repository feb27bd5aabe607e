"""Everything after the bursts: the stages in their folders, each keyed by what it depends on, and the summary."""

import shutil
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from traceprism.api.inspection import describe_trace
from traceprism.api.layout import CLUSTERS, METRICS, REPLAY, REPORT, SIGNALS, STRUCTURE, TRIMMED
from traceprism.api.result import FORMAT_VERSION
from traceprism.bursts.activity import Activity
from traceprism.clustering.stage import cluster_bursts, stage_inputs
from traceprism.cuts.cutter import Cutter
from traceprism.findings.ranking import rank_findings
from traceprism.metrics.stage import Timeline, measure_metrics, metrics_inputs
from traceprism.replay.stage import replay_run
from traceprism.report.run import write_report
from traceprism.runtime.graph import together
from traceprism.runtime.workspace import SUMMARY, Stage, Workspace, replacing, write_json
from traceprism.settings.model import Settings
from traceprism.signals.stage import write_signals
from traceprism.store.store import Store
from traceprism.structure import iterations
from traceprism.structure.stage import find_structure

_PROFILE_ROWS = 50


def analyze_bursts(workspace: Workspace, stored: Stage, bursts: Stage, settings: Settings) -> dict[str, Any]:
    """Run the stages that are not up to date, and write the report and the summary. Returns the summary."""
    run = _Run(workspace, Store(stored.path), Activity(bursts.path), settings)
    results, signals = together(partial(run.from_structure, bursts), partial(run.signals, bursts))
    summary = {
        "format_version": FORMAT_VERSION,
        "version": version("traceprism"),
        "trace": describe_trace(run.store.manifest) | {"set_aside": run.activity.index.set_aside},
        **results,
        "signals": signals.result,
        "profile": run.activity.index.profile()[:_PROFILE_ROWS],
        "settings": settings.model_dump(mode="json"),
    }
    summary["findings"] = rank_findings(summary, run.activity, workspace.path / iterations.FILE)
    write_report(workspace.claim(REPORT), summary, stored.result["path"])
    write_json(workspace.claim(SUMMARY), summary)
    return summary


@dataclass(frozen=True)
class _Run:
    workspace: Workspace
    store: Store
    activity: Activity
    settings: Settings

    def signals(self, bursts: Stage) -> Stage:
        build = partial(write_signals, self.store, self.activity, settings=self.settings.signals)
        return self.workspace.stage(SIGNALS, bursts, self.settings.signals.model_dump(), build)

    def from_structure(self, bursts: Stage) -> dict[str, Any]:
        """The structure and the stages that need it, as parts of the summary."""
        build = partial(find_structure, self.store, self.activity, settings=self.settings.structure)
        structure = self.workspace.stage(STRUCTURE, bursts, self.settings.structure.model_dump(), build)
        clusters, metrics = together(partial(self._clusters, structure), partial(self._metrics, structure))
        replay, trimmed = together(partial(self._replay, structure, clusters), partial(self._trim, structure, clusters))
        with replacing(self.workspace.claim(iterations.FILE)) as copy:
            shutil.copyfile(replay.path / iterations.FILE, copy)
        cuts = [cut | {"path": f"{TRIMMED}/{cut['path']}"} for cut in trimmed.result]
        found = {"metrics": metrics.result, "clustering": clusters.result, "trimmed": cuts}
        return structure.result | replay.result | found

    def _clusters(self, structure: Stage) -> Stage:
        def build(folder: Path) -> dict[str, Any]:
            regions, table = _loops(structure)
            main = max(regions, key=lambda region: region["efficiency"]["runtime_ns"], default=None)
            edges = iterations.read_edges(table, main["id"]) if main else None
            return cluster_bursts(self.store, self.activity, folder, self.settings.clustering, edges)

        return self.workspace.stage(CLUSTERS, structure, stage_inputs(self.settings.clustering), build)

    def _metrics(self, structure: Stage) -> Stage:
        settings, bins = self.settings.metrics, self.settings.signals.bins
        timeline = Timeline(structure.result["phases"], _loops(structure)[1])
        build = partial(measure_metrics, self.store, self.activity, settings=settings, bins=bins, timeline=timeline)
        return self.workspace.stage(METRICS, structure, metrics_inputs(settings, bins), build)

    def _replay(self, structure: Stage, clusters: Stage) -> Stage:
        def build(folder: Path) -> dict[str, Any]:
            return replay_run(self.store, self.activity, folder, settings, *_loops(structure), clusters.path)

        settings = self.settings.replay
        return self.workspace.stage(REPLAY, clusters, settings.model_dump(), build)

    def _trim(self, structure: Stage, clusters: Stage) -> Stage:
        cutter, settings = Cutter(self.store, self.activity, *_loops(structure), clusters.path), self.settings.trim
        build = partial(cutter.write_representatives, settings=settings)
        return self.workspace.stage(TRIMMED, clusters, settings.model_dump(), build)


def _loops(structure: Stage) -> tuple[list[dict[str, Any]], Path]:
    """The regions, and the table of their iterations."""
    return structure.result["regions"], structure.path / iterations.FILE
