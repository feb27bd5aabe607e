"""The output folder: claimed once, locked while in use, and filled by atomic, resumable stages."""

import errno
import hashlib
import json
import os
import shutil
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from traceprism.runtime.progress import log
from traceprism.runtime.records import (
    PRIVATE,
    RECORDS,
    SUMMARY,
    UNKNOWN,
    adopt,
    is_output_folder,
    read_record,
    write_record,
)
from traceprism.runtime.stage_files import Listing, damaged_files, keep, make_room, move_in
from traceprism.support.errors import InputError
from traceprism.support.files import checksum, files_in
from traceprism.support.locks import BusyError, LockCheck, locked
from traceprism.support.units import format_size

_WITHDRAWN = f"{RECORDS}/withdrawn-summary"


class NoSpaceError(InputError):
    """The disk is too full to begin; the input is not at fault."""


class DiskFullError(OSError):
    """The disk or the quota ran out on the way."""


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
    files: Listing

    def damaged(self) -> list[str]:
        """Its files that are gone or changed."""
        return damaged_files(self.path, self.files)


def stage_key(after: Stage | None, inputs: Any, code: str) -> str:
    basis = [after.path.name, after.key] if after else None
    return hashlib.sha256(json.dumps([code, basis, inputs], sort_keys=True).encode()).hexdigest()[:24]


@dataclass(frozen=True)
class Workspace:
    """An output folder. Only one that `open_workspace` gave may be written."""

    path: Path
    require_lock: LockCheck = field(default=lambda: None, compare=False)
    claimed: set[str] = field(default_factory=set, compare=False)
    claiming: threading.Lock = field(default_factory=threading.Lock, compare=False)  # stages run side by side

    def stage(
        self,
        name: str,
        after: Stage | None,
        inputs: Any,
        build: Callable[[Path], Any],
        *,
        code: str,
        resumable: bool = False,
    ) -> Stage:
        """The folder `name`, made by `build(folder)` unless it is there, whole, for that basis, inputs and code.

        `inputs` and the builder's result are JSON values, and `code` is a `code_key`. The builder works in a private
        folder, whose files replace the old ones only when it is complete. A `resumable` builder gets its folder back
        as an interrupted run left it.
        """
        key = stage_key(after, inputs, code)
        if (finished := self.finished(name)) and finished.key == key:
            if not (damaged := finished.damaged()):
                log.info("%s: up to date", name)
                return finished
            log.warning("%s: missing or changed, so %s is made again", finished.path / damaged[0], name)

        private = self.path.absolute() / PRIVATE  # workers start elsewhere
        unfinished = private / f"{name}.{key}.partial"
        for stale in private.glob(f"{name}.*.partial"):
            if not (resumable and stale == unfinished):
                shutil.rmtree(stale)
        self._require_ours(name)
        unfinished.mkdir(exist_ok=True)
        try:
            result = json.loads(json.dumps(build(unfinished)))
        except InputError as error:
            if not (isinstance(error, NoSpaceError) and any(unfinished.iterdir())):  # good shards wait for room
                shutil.rmtree(unfinished, ignore_errors=True)
            raise
        files, basis = self._replace(name, unfinished), [after.path.name, after.key] if after else None
        return self.amend(Stage(self.path.absolute() / name, key, None, basis, files), result)

    def _replace(self, name: str, unfinished: Path) -> Listing:
        """Wherever this is interrupted, the record lists the files of ours that are in the folder."""
        self.require_lock()
        self._require_ours(name)
        self.withdraw_summary()
        new = {file: checksum(unfinished / file) for file in files_in(unfinished)}
        if record := read_record(self.path, name):
            write_record(self.path, name, record | {"key": None})
            make_room(self.path / name, record.get("files"), new)
        write_record(self.path, name, {"key": None, "files": {file: (found, 0) for file, found in new.items()}})
        return move_in(unfinished, self.path / name, new)

    def amend(self, stage: Stage, result: Any) -> Stage:
        """Record the stage as finished, with this result."""
        name = stage.path.name
        write_record(self.path, name, {"key": stage.key, "basis": stage.basis, "result": result, "files": stage.files})
        return replace(stage, result=result)

    def finished(self, name: str) -> Stage | None:
        record, path = read_record(self.path, name), self.path.absolute() / name
        if not (record and (key := record["key"]) and path.is_dir()):
            return None
        return Stage(path, key, record["result"], record.get("basis"), record.get("files", {}))

    def current(self, name: str) -> Stage | None:
        """A finished stage, unless one that it was built on has since been replaced."""
        stage = self.finished(name)
        if stage and stage.basis:
            earlier = self.current(stage.basis[0])
            return stage if earlier and earlier.key == stage.basis[1] else None
        return stage

    def claim(self, name: str) -> Path:
        """The path of the output `name`, for us to write. If the user has changed our file there, a copy is kept."""
        path = self.path / name
        self.require_lock()
        with self.claiming:
            if name not in self.claimed:
                self._require_ours(name)
                record = read_record(self.path, name)
                if record and path.is_file() and record.get("checksum") not in (None, checksum(path)):
                    keep(self.path, name, copy=True)
                write_record(self.path, name, {"key": None})
                self.claimed.add(name)
        return path

    def seal(self) -> None:
        """Note the content of the claimed files, so that the next run can tell whether someone has changed them."""
        for name in self.claimed:
            written = checksum(self.path / name) if (self.path / name).is_file() else UNKNOWN
            write_record(self.path, name, {"key": None, "checksum": written})

    def _require_ours(self, name: str) -> None:
        if os.path.lexists(self.path / name) and not read_record(self.path, name):
            raise InputError(f"{self.path / name}: not written by traceprism, so it is not replaced; move it away")

    def require_outside_stages(self, path: Path) -> None:
        root = self.path.resolve()
        if any(parent.parent == root and self.finished(parent.name) for parent in path.resolve().parents):
            raise InputError(f"{path}: lies in a folder that each analysis into {self.path} replaces")

    def withdraw_summary(self) -> None:
        """The summary vouches for the folder, so it goes before anything that it describes changes."""
        with suppress(FileNotFoundError):
            self.claim(SUMMARY).replace(self.path / _WITHDRAWN)

    def last_settings(self) -> dict[str, Any]:
        """Those of the last analysis that finished, even if a later one was interrupted."""
        for path in (self.path / SUMMARY, self.path / _WITHDRAWN):
            try:
                return json.loads(path.read_text())["settings"]
            except FileNotFoundError, NotADirectoryError:
                continue
            except (ValueError, KeyError, TypeError) as error:
                raise InputError(f"{path}: its settings cannot be read: {error}") from None
        return {}


def require_output_folder(path: Path) -> None:
    try:
        # In this order, because a rival run may be making the folder.
        if path.exists() and any(path.iterdir()) and not is_output_folder(path):
            raise InputError(f"{path}: holds files that traceprism did not write; choose a new or empty folder")
    except OSError as error:
        raise InputError(f"{path}: cannot be the output folder: {error.strerror}") from None


@contextmanager
def open_workspace(path: Path, *, existing: bool = False) -> Iterator[Workspace]:
    """Lock `path`, which must be new, empty or already an output folder."""
    if existing and not is_output_folder(path):
        raise InputError(f"{path}: not a folder written by `traceprism ingest` or `analyze`")
    require_output_folder(path)
    with ExitStack() as held:
        try:
            (private := path / PRIVATE).mkdir(parents=True, exist_ok=True)
            workspace = Workspace(path, held.enter_context(locked(private / "lock", path)))
            adopt(path)
        except OSError as error:
            raise InputError(f"{path}: cannot be the output folder: {error.strerror}") from None
        try:
            yield workspace
        except InputError:
            if {entry.name for entry in path.iterdir()} <= {PRIVATE, RECORDS} and _is_bare(private):  # nothing was made
                workspace.claimed.clear()
                for name in (RECORDS, PRIVATE):
                    shutil.rmtree(path / name, ignore_errors=True)
            raise
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                full = "the disk is full" if error.errno == errno.ENOSPC else "the disk quota is used up"
                raise DiskFullError(f"{path}: {full}; make room, and the same command resumes the run") from error
            raise
        finally:
            with suppress(OSError, BusyError):
                workspace.require_lock()
                workspace.seal()


def _is_bare(private: Path) -> bool:
    return all(entry.name.startswith("lock") for entry in private.iterdir())
