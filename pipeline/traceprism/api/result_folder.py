"""An output folder as it was when a result was opened."""

from dataclasses import dataclass
from pathlib import Path

from traceprism.runtime.workspace import Workspace
from traceprism.support.errors import InputError
from traceprism.support.layout import BURSTS, CALL_TREE, CLUSTERS, DEVICES, FOCUS, METRICS, REPLAY, SIGNALS, STORE

_STAGES = FOCUS, STORE, BURSTS, SIGNALS, CLUSTERS, REPLAY, METRICS, CALL_TREE, DEVICES


@dataclass(frozen=True)
class Snapshot:
    """A later analysis may replace a stage, whose rows would then not match the summary that is held."""

    path: Path
    keys: tuple[tuple[str, str | None], ...]

    @classmethod
    def of(cls, path: Path) -> Snapshot:
        return cls(path, tuple((name, _key(path, name)) for name in _STAGES))

    def stage(self, name: str) -> Path:
        if not (self.path / name).is_dir():
            raise InputError(f"{self.path / name}: missing; copy the whole output folder, or analyse the trace again")
        if _key(self.path, name) != dict(self.keys)[name]:
            raise InputError(f"{self.path}: has been analysed again since this result was opened; open it again")
        return self.path / name


def _key(path: Path, name: str) -> str | None:
    stage = Workspace(path).finished(name)
    return stage.key if stage else None
