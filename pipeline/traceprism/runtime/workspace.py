"""The output folder: claimed once, locked while in use, and filled by atomic, resumable stages."""

import errno
import hashlib
import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

lazy from filelock import FileLock, Timeout

from traceprism.runtime.progress import log
from traceprism.support.atomic import write_json
from traceprism.support.errors import InputError
from traceprism.support.units import format_size

PRIVATE = ".traceprism"
SUMMARY = "summary.json"


class NoSpaceError(InputError):
    """The disk is too full to begin; the input is not at fault."""


class DiskFullError(OSError):
    """The disk or the quota ran out on the way."""


class BusyError(InputError):
    """Another run holds the folder."""


def require_space(folder: Path, needed: int) -> None:
    free = shutil.disk_usage(next(path for path in (folder, *folder.absolute().parents) if path.exists())).free
    if free < needed:
        raise NoSpaceError(
            f"{folder}: about {format_size(needed)} of disk space is needed, {format_size(free)} is free"
        )


@dataclass(frozen=True)
class Stage:
    """A finished stage: its folder, the key of all that it depends on, and what its builder returned."""

    path: Path
    key: str
    result: Any
    basis: list[str] | None  # the name and key of the stage it was built on


@dataclass(frozen=True)
class Workspace:
    path: Path

    def stage(
        self, name: str, after: Stage | None, inputs: Any, build: Callable[[Path], Any], *, resumable: bool = False
    ) -> Stage:
        """The folder `name`, made by `build(folder)` unless it already exists for that earlier stage and `inputs`.

        `inputs` and the builder's result are JSON values. The builder works in a private folder that replaces the
        old one only when it is complete. A `resumable` builder gets its folder back as an interrupted run left it.
        """
        basis = [after.path.name, after.key] if after else None
        key = hashlib.sha256(json.dumps([version("traceprism"), basis, inputs], sort_keys=True).encode()).hexdigest()[
            :24
        ]
        if (finished := self.finished(name)) and finished.key == key:
            log.info("%s: up to date", name)
            return finished

        final, private = self.path.absolute() / name, self.path.absolute() / PRIVATE  # workers start elsewhere
        unfinished = private / f"{name}.{key}.partial"
        for stale in private.glob(f"{name}.*.partial"):
            if not (resumable and stale == unfinished):
                shutil.rmtree(stale)
        self.claim(name)
        unfinished.mkdir(exist_ok=True)
        try:
            result = build(unfinished)
        except InputError as error:
            if not (isinstance(error, NoSpaceError) and any(unfinished.iterdir())):  # good shards wait for room
                shutil.rmtree(unfinished, ignore_errors=True)
            raise
        self.withdraw_summary()
        write_json(private / f"{name}.json", {"key": None})
        if final.exists():
            shutil.rmtree(final)
        unfinished.rename(final)
        write_json(private / f"{name}.json", {"key": key, "basis": basis, "result": result})
        return Stage(final, key, json.loads(json.dumps(result)), basis)

    def finished(self, name: str) -> Stage | None:
        try:
            record = json.loads((self.path / PRIVATE / f"{name}.json").read_text())
        except OSError, ValueError:
            return None
        path = self.path.absolute() / name
        complete = record["key"] and path.is_dir()
        return Stage(path, record["key"], record["result"], record["basis"]) if complete else None

    def current(self, name: str) -> Stage | None:
        """A finished stage, unless one that it was built on has since been replaced."""
        stage = self.finished(name)
        if stage and stage.basis:
            earlier = self.current(stage.basis[0])
            return stage if earlier and earlier.key == stage.basis[1] else None
        return stage

    def claim(self, name: str) -> Path:
        """The path of the output `name`, unless the user has put something of their own there."""
        record = self.path / PRIVATE / f"{name}.json"
        if not record.exists():
            if (self.path / name).exists():
                raise InputError(f"{self.path / name}: not written by traceprism, so it is not replaced; move it away")
            write_json(record, {"key": None})
        return self.path / name

    def require_outside_stages(self, path: Path) -> None:
        root = self.path.resolve()
        if any(parent.parent == root and self.finished(parent.name) for parent in path.resolve().parents):
            raise InputError(f"{path}: lies in a folder that each analysis into {self.path} replaces")

    def withdraw_summary(self) -> None:
        """The summary vouches for the folder, so it goes before anything that it describes changes."""
        self.claim(SUMMARY).unlink(missing_ok=True)


def require_output_folder(path: Path) -> None:
    try:
        # In this order, because a rival run may be making the folder.
        if path.exists() and any(path.iterdir()) and not (path / PRIVATE).is_dir():
            raise InputError(f"{path}: holds files that traceprism did not write; choose a new or empty folder")
    except OSError as error:
        raise InputError(f"{path}: cannot be the output folder: {error.strerror}") from None


@contextmanager
def open_workspace(path: Path, *, existing: bool = False) -> Iterator[Workspace]:
    """Lock `path`, which must be new, empty or already an output folder."""
    private = path / PRIVATE
    if existing and not private.is_dir():
        raise InputError(f"{path}: not a folder written by `traceprism ingest` or `analyze`")
    require_output_folder(path)
    try:
        private.mkdir(parents=True, exist_ok=True)
        lock = FileLock(private / "lock")
        lock.acquire(blocking=False)
    except Timeout:
        raise BusyError(f"{path}: another traceprism run is writing here") from None
    except OSError as error:
        raise InputError(f"{path}: cannot be the output folder: {error.strerror}") from None
    try:
        yield Workspace(path)
    except InputError:
        if list(path.iterdir()) == [private] and not any(private.glob("*.partial")):  # nothing was made
            with suppress(OSError):
                shutil.rmtree(private)
        raise
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            full = "the disk is full" if error.errno == errno.ENOSPC else "the disk quota is used up"
            raise DiskFullError(f"{path}: {full}; make room, and the same command resumes the run") from error
        raise
    finally:
        lock.release()
