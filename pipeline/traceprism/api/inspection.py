"""What is in a trace or a store."""

import tempfile
from os import PathLike
from pathlib import Path

from traceprism.api.stages import derive_model, describe_trace, fresh_bursts
from traceprism.formats.table import recognise
from traceprism.model.results.commands import TraceInfo
from traceprism.runtime.placement import alone
from traceprism.runtime.workspace import Workspace
from traceprism.settings.model import IngestSettings, Settings
from traceprism.spans.index import ActivityIndex, read_index
from traceprism.store.manifest import FILE as MANIFEST
from traceprism.store.manifest import Manifest, read_manifest
from traceprism.support.layout import BURSTS, STORE
lazy from traceprism.api.analysis import ingest
lazy from traceprism.store.store import Store


def info(path: str | PathLike, *, salvage: bool = False) -> TraceInfo:
    """Records, event types and time per call of a trace or an output folder. Nothing is written there.

    An analysed folder answers at once. A trace is read into a temporary store first: with `salvage`, its
    readable part if it is damaged.
    """
    path = Path(path)
    is_output = path.is_dir() and ((path / STORE / MANIFEST).exists() or not recognise(path))
    if is_output:
        manifest, workspace = read_manifest(path / STORE), Workspace(path)
        if fresh_bursts(workspace):
            return _info(path / STORE, manifest, read_index(path / BURSTS))

    with alone(), tempfile.TemporaryDirectory(prefix="traceprism-") as scratch:  # no other node sees it
        if not is_output:
            ingest(path, scratch, Settings(ingest=IngestSettings(salvage=salvage)))
        store = Store((path if is_output else Path(scratch)) / STORE)
        derive_model(store, Path(scratch))
        return _info(store.path, store.manifest, read_index(Path(scratch)))


def _info(store: Path, manifest: Manifest, index: ActivityIndex) -> TraceInfo:
    return {
        "trace": {**describe_trace(store, manifest), "set_aside": index.set_aside},
        "event_types": [
            {"type": event.type, "label": event.label, "count": event.count} for event in manifest.event_types
        ],
        "states": [{"state": state.state, "label": state.label} for state in manifest.state_types],
        "profile": index.profile(),
    }
