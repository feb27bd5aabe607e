"""The stages that both analysing and cutting start from."""

from pathlib import Path

from traceprism.runtime.workspace import Stage, Workspace
from traceprism.store.store import Store
from traceprism.support.errors import InputError
from traceprism.support.layout import BURSTS, STORE
lazy from traceprism.formats.vocabularies import vocabulary_of
lazy from traceprism.spans.derive import derive_activity


def stored_stage(workspace: Workspace) -> Stage:
    if not (stage := workspace.finished(STORE)):
        raise InputError(f"{workspace.path}: holds no finished store; run `traceprism ingest` or `analyze` first")
    return stage


def bursts_stage(workspace: Workspace, store: Stage) -> Stage:
    return workspace.stage(BURSTS, store, None, lambda folder: derive_model(Store(store.path), folder))


def derive_model(store: Store, folder: Path) -> None:
    derive_activity(store, vocabulary_of(store), folder)
