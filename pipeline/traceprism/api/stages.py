"""The stages that both analysing and cutting start from."""

from traceprism.errors import InputError
from traceprism.layout import BURSTS, STORE
from traceprism.runtime.workspace import Stage, Workspace
from traceprism.store.store import Store


def stored_stage(workspace: Workspace) -> Stage:
    if not (stage := workspace.finished(STORE)):
        raise InputError(f"{workspace.path}: holds no finished store; run `traceprism ingest` or `analyze` first")
    return stage


def bursts_stage(workspace: Workspace, store: Stage) -> Stage:
    from traceprism.bursts.derive import derive_activity

    return workspace.stage(BURSTS, store, None, lambda folder: derive_activity(Store(store.path), folder))
