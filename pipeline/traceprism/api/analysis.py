"""Analysing a trace."""

from os import PathLike
from pathlib import Path

from traceprism.api import stages
from traceprism.api.result import Result
from traceprism.api.stages import describe_trace, store_stage
from traceprism.formats.table import open_trace
from traceprism.model.results.summary import Summary
from traceprism.model.results.trace import StoredTrace
from traceprism.runtime.placement import collective
from traceprism.runtime.workspace import Stage, Workspace, open_workspace
from traceprism.settings.model import Settings
from traceprism.store.manifest import read_manifest
from traceprism.support.errors import InputError
lazy from traceprism.api.pipeline import analyze_bursts
lazy from traceprism.clustering.stage import stage_inputs


@collective
def ingest(trace: str | PathLike, output: str | PathLike, settings: Settings | None = None) -> StoredTrace:
    """Read a trace into the Parquet store under `output`. Returns what the trace holds."""
    settings, source = settings or Settings(), open_trace(Path(trace))
    with open_workspace(Path(output)) as workspace:
        store = store_stage(workspace, source, settings, derived=False).path
        return describe_trace(store, read_manifest(store))


@collective
def analyze(trace: str | PathLike, output: str | PathLike, settings: Settings | None = None) -> Result:
    """Find the loops, clusters and efficiency of a trace, and cut it.

    Stages that `output` already holds for the same input and settings are reused. `trace` may be `output` itself, to
    analyse the store in it without the original file.
    """
    settings, folder = settings or Settings(), Path(output)
    stage_inputs(settings.clustering)  # a bad XML is refused before any long work
    source = None if Path(trace).is_dir() and Path(trace).resolve() == folder.resolve() else open_trace(Path(trace))
    with open_workspace(folder, existing=not source) as workspace:
        store = store_stage(workspace, source, settings, derived=True) if source else stages.whole_store(workspace)
        return Result(folder, _analyze_store(workspace, store, settings))


@collective
def cluster(folder: str | PathLike, settings: Settings | None = None) -> Result:
    """Cluster the bursts of a store again with `settings.clustering`, without reading the trace.

    The other sections keep the values of the folder's last analysis.
    """
    settings, earlier = settings or Settings(), Workspace(Path(folder)).last_settings()
    if earlier:
        settings = Settings.model_validate(earlier | {"run": settings.run, "clustering": settings.clustering})
    return analyze(folder, folder, settings)


def _analyze_store(workspace: Workspace, store: Stage, settings: Settings) -> Summary:
    manifest = read_manifest(store.path)
    if manifest.begin_ns is None or manifest.end_ns is None or manifest.end_ns <= manifest.begin_ns:
        held = "no state that lasts any time" if manifest.records["states"] else "no state records"
        raise InputError(f"{manifest.name}: nothing to analyse: the trace has {held}; its records are in {store.path}")
    return analyze_bursts(workspace, store, stages.bursts_stage(workspace, store), settings)
