"""The stages of an analysis in their folders, each keyed by what it depends on."""

import shutil
from pathlib import Path
from typing import Any

from traceprism.api.layout import BURSTS, CLUSTERS, METRICS, REPLAY, SIGNALS, STORE, STRUCTURE, TRIMMED
from traceprism.errors import InputError
from traceprism.runtime.workspace import Stage, Workspace, replacing
from traceprism.settings.model import Settings
from traceprism.store.store import Store

# Each stage imports its own code, so that a command loads only what it runs.


def stored_stage(workspace: Workspace) -> Stage:
    if not (stage := workspace.finished(STORE)):
        raise InputError(f"{workspace.path}: holds no finished store; run `traceprism ingest` or `analyze` first")
    return stage


def bursts_stage(workspace: Workspace, store: Stage) -> Stage:
    from traceprism.bursts.derive import derive_activity

    return workspace.stage(BURSTS, store, None, lambda folder: derive_activity(Store(store.path), folder))


def analysis_stages(workspace: Workspace, stored: Stage, bursts: Stage, settings: Settings) -> dict[str, Any]:
    """Everything after the bursts. Returns those parts of the summary."""
    import numpy as np

    from traceprism.bursts.activity import Activity
    from traceprism.clustering.stage import cluster_bursts, stage_inputs
    from traceprism.cuts.cutter import Cutter
    from traceprism.metrics.stage import Timeline, measure_metrics, metrics_inputs
    from traceprism.replay.stage import replay_run
    from traceprism.signals.stage import write_signals
    from traceprism.structure import iterations
    from traceprism.structure.stage import find_structure

    store, activity = Store(stored.path), Activity(bursts.path)
    signals = workspace.stage(
        SIGNALS,
        bursts,
        settings.signals.model_dump(),
        lambda folder: write_signals(store, activity, folder, settings.signals),
    )
    structure = workspace.stage(
        STRUCTURE,
        bursts,
        settings.structure.model_dump(),
        lambda folder: find_structure(store, activity, folder, settings.structure),
    )
    table, regions = structure.path / iterations.FILE, structure.result["regions"]

    def build_clusters(folder: Path) -> dict[str, Any]:
        main = max(regions, key=lambda region: region["efficiency"]["runtime_ns"], default=None)
        rows = main and iterations.read_iterations(table, ["begin_ns", "end_ns"], region=main["id"])
        edges = np.column_stack(list(rows.values())) if rows else None
        return cluster_bursts(store, activity, folder, settings.clustering, edges)

    clusters = workspace.stage(CLUSTERS, structure, stage_inputs(settings.clustering), build_clusters)
    replay = workspace.stage(
        REPLAY,
        clusters,
        settings.replay.model_dump(),
        lambda folder: replay_run(store, activity, folder, settings.replay, regions, table, clusters.path),
    )
    bins, timeline = settings.signals.bins, Timeline(structure.result["phases"], table)
    metrics = workspace.stage(
        METRICS,
        structure,
        metrics_inputs(settings.metrics, bins),
        lambda folder: measure_metrics(store, activity, folder, settings.metrics, bins=bins, timeline=timeline),
    )
    cutter = Cutter(store, activity, regions, table, clusters.path)
    trimmed = workspace.stage(
        TRIMMED,
        clusters,
        settings.trim.model_dump(),
        lambda folder: cutter.write_representatives(folder, settings.trim),
    )
    with replacing(workspace.claim(iterations.FILE)) as copy:
        shutil.copyfile(replay.path / iterations.FILE, copy)
    return (
        structure.result
        | replay.result
        | {
            "signals": signals.result,
            "metrics": metrics.result,
            "clustering": clusters.result,
            "trimmed": [cut | {"path": f"{TRIMMED}/{cut['path']}"} for cut in trimmed.result],
        }
    )
