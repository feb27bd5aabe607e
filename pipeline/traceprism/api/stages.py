"""The stages that both analysing and cutting start from."""

from pathlib import Path
from typing import cast

from traceprism.formats.protocol import Trace
from traceprism.formats.table import vocabulary_of
from traceprism.model.results.trace import StoredTrace
from traceprism.runtime.workspace import Stage, Workspace, require_space
from traceprism.settings.model import Settings
from traceprism.store.manifest import Manifest
from traceprism.support.errors import InputError
from traceprism.support.layout import BURSTS, STORE
lazy from traceprism.spans.derive import derive_activity
lazy from traceprism.store.store import Store

_STORE_SHARE, _DERIVED_SHARE = 0.2, 0.15  # of the text


def store_stage(workspace: Workspace, trace: Trace, settings: Settings, *, derived: bool) -> Stage:
    """The store of `trace`. A folder belongs to one trace: the same file, or the same content elsewhere."""
    origin = {"path": str(trace.path.resolve()), "content": trace.content_id()}
    if (present := workspace.finished(STORE)) and not present.result.items() & origin.items():
        raise InputError(
            f"{workspace.path}: holds the results of another trace ({present.result['path']}); choose a new folder"
        )
    workspace.require_outside_stages(trace.path)

    def build(folder: Path) -> dict[str, str]:
        require_space(folder, int(trace.text_size() * (_STORE_SHARE + _DERIVED_SHARE * derived)))
        trace.ingest(folder, settings.ingest.shard_size, salvage=settings.ingest.salvage)
        return origin

    inputs = [trace.path.name, trace.fingerprint(), settings.ingest.model_dump()]
    return workspace.stage(STORE, None, inputs, build, resumable=True)


def stored_stage(workspace: Workspace) -> Stage:
    if not (stage := workspace.finished(STORE)):
        raise InputError(f"{workspace.path}: holds no finished store; run `traceprism ingest` or `analyze` first")
    return stage


def bursts_stage(workspace: Workspace, store: Stage) -> Stage:
    return workspace.stage(BURSTS, store, None, lambda folder: derive_model(Store(store.path), folder))


def derive_model(store: Store, folder: Path) -> None:
    derive_activity(store, vocabulary_of(store), folder)


def describe_trace(manifest: Manifest) -> StoredTrace:
    names = "format", "name", "text_bytes", "ranks", "threads", "begin_ns", "end_ns", "salvaged"
    records = {kind: manifest.records[kind] for kind in ("states", "events", "messages")}
    counters = [counter.column for counter in manifest.counters]
    extra = {"records": records, "other_records": manifest.records["other"], "counters": counters}
    extra["otf2_events"] = manifest.records.get("otf2")
    return cast(StoredTrace, {name: getattr(manifest, name) for name in names} | extra)
