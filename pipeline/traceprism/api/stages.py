"""The stages that both analysing and cutting start from."""

from functools import partial
from pathlib import Path
from typing import cast

from traceprism.formats.protocol import Trace
from traceprism.formats.table import reader_of, vocabulary_of
from traceprism.model.results.trace import StoredTrace
from traceprism.runtime.records import UNKNOWN
from traceprism.runtime.workspace import Stage, Workspace, require_space, stage_key
from traceprism.settings.model import Settings
from traceprism.store.manifest import Manifest, read_manifest
from traceprism.support.code_key import code_key
from traceprism.support.errors import InputError
from traceprism.support.layout import BURSTS, STORE
lazy from traceprism.spans.derive import derive_activity
lazy from traceprism.store.store import Store

_STORE_SHARE, _DERIVED_SHARE = 0.2, 0.15  # of the text


def store_stage(workspace: Workspace, trace: Trace, settings: Settings, *, derived: bool) -> Stage:
    """The store of `trace`. A folder belongs to one trace: the same file, or the same content elsewhere."""
    origin = {"path": str(trace.path.resolve()), "content": trace.content_id()}
    if (present := workspace.finished(STORE)) and not present.result.items() & origin.items():
        if present.result["content"] == UNKNOWN:
            raise InputError(
                f"{workspace.path}: is a copy that does not say which trace it holds; choose a new folder, "
                "or give this one in place of the trace to analyse its store"
            )
        raise InputError(
            f"{workspace.path}: holds the results of another trace ({present.result['path']}); choose a new folder"
        )
    workspace.require_outside_stages(trace.path)

    def build(folder: Path) -> dict[str, str]:
        require_space(folder, int(trace.text_size() * (_STORE_SHARE + _DERIVED_SHARE * derived)))
        trace.ingest(folder, settings.ingest.shard_size, salvage=settings.ingest.salvage)
        return origin

    inputs = [trace.path.name, trace.fingerprint(), settings.ingest.model_dump()]
    stage = workspace.stage(STORE, None, inputs, build, code=code_key(trace.parser), resumable=True)
    return stage if stage.result == origin else workspace.amend(stage, origin)  # the trace has moved


def stored_stage(workspace: Workspace) -> Stage:
    """The store as it is, whichever code made it: its trace may be gone."""
    if not (stage := workspace.finished(STORE)):
        raise InputError(f"{workspace.path}: holds no finished store; run `traceprism ingest` or `analyze` first")
    return stage


def whole_store(workspace: Workspace) -> Stage:
    """The store, unless it has lost records."""
    stage = stored_stage(workspace)
    for name in stage.damaged():
        if name.endswith(".parquet"):
            raise InputError(f"{stage.path / name}: missing or changed; analyse {stage.result['path']} to repair it")
    return stage


def bursts_stage(workspace: Workspace, store: Stage) -> Stage:
    build = partial(derive_model, Store(store.path))
    return workspace.stage(BURSTS, store, None, build, code=_bursts_code(store))


def fresh_bursts(workspace: Workspace) -> Stage | None:
    """The bursts, if they are what `bursts_stage` would make now."""
    store, bursts = workspace.finished(STORE), workspace.finished(BURSTS)
    fresh = store and bursts and bursts.key == stage_key(store, None, _bursts_code(store)) and not bursts.damaged()
    return bursts if fresh else None


def _bursts_code(store: Stage) -> str:
    reader = reader_of(read_manifest(store.path).format)  # its module imports the vocabulary
    return code_key("traceprism.spans.derive", reader.vocabulary.__module__)


def derive_model(store: Store, folder: Path) -> None:
    derive_activity(store, vocabulary_of(store), folder)


def describe_trace(store: Path, manifest: Manifest) -> StoredTrace:
    """What the store in the folder `store` holds."""
    names = "format", "name", "text_bytes", "ranks", "threads", "begin_ns", "end_ns", "salvaged"
    records = {kind: manifest.records[kind] for kind in ("states", "events", "messages")}
    counters = [counter.column for counter in manifest.counters]
    extra = {"records": records, "other_records": manifest.records["other"], "counters": counters}
    extra["otf2_events"] = manifest.records.get("otf2")
    lacking = ", ".join(reader_of(manifest.format).not_stored(store, manifest))
    advice = f"An earlier release stored this trace without its {lacking}; ingest the trace again to use them"
    extra["outdated"] = advice if lacking else None
    return cast(StoredTrace, {name: getattr(manifest, name) for name in names} | extra)
