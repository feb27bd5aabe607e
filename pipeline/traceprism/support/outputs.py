"""Writing to a name that the user chose, without ever destroying a file of theirs.

A writer fills a hidden folder, and its files are then moved into place. A hidden receipt beside them lists their
checksums. Only a file that still matches its receipt is ever replaced or deleted.
"""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

from traceprism.support.atomic import write_json
from traceprism.support.compression import SUFFIXES, without_compression
from traceprism.support.errors import InputError
from traceprism.support.files import checksum, files_in, holds, is_linked, move_file, remove_files
from traceprism.support.locks import leased


class _Entry(TypedDict):
    """One file in a receipt."""

    checksum: str
    output: str  # the name of the output that the file is, or goes with
    run: str | None  # set if that output holds a whole run


@contextmanager
def publishing(path: Path, *, run: str | None = None, whole: bool = False) -> Iterator[Path]:
    """Gives a path to write in place of `path`. All that is written beside it then moves beside `path`, or none does.

    `run` identifies the run that the output comes from. An output that holds the `whole` run may be the last copy of
    it, so only another output of that run may replace it.
    """
    if not (stem := Path(without_compression(path.name)).stem).strip("."):
        raise InputError(f"{path}: cannot name an output")
    place = _Place(path, path.with_name(f".{stem}.traceprism"), run)
    unfinished = path.with_name(f".{stem}.partial")
    with ExitStack() as held:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            require_lock = held.enter_context(leased(path.with_name(f".{stem}.lease"), path))
            place.require_free(path.name, place.proven([path.name]))  # before the long work
            shutil.rmtree(unfinished, ignore_errors=True)  # left by a writer that was killed
            (staging := unfinished / os.urandom(8).hex()).mkdir(parents=True)  # unknown to one that was suspended
        except OSError as error:
            raise InputError(f"{path}: cannot be written: {error.strerror}") from None
        try:
            yield staging / path.name
            require_lock()
            place.take(staging, whole=whole)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
            if unfinished.is_dir() and not any(unfinished.iterdir()):
                unfinished.rmdir()


@dataclass(frozen=True)
class _Place:
    """An output's name, and the receipt that it shares with the outputs of the same stem."""

    path: Path
    receipt: Path
    run: str | None

    def entries(self) -> dict[str, _Entry]:
        try:
            listed = json.loads(self.receipt.read_text())
            entries = {
                name: _Entry(checksum=e["checksum"], output=e["output"], run=e["run"]) for name, e in listed.items()
            }
        except OSError, ValueError, KeyError, TypeError, AttributeError:
            return {}
        return {
            name: entry for name, entry in entries.items() if not name.startswith("/") and ".." not in Path(name).parts
        }

    def proven(self, names: list[str]) -> set[str]:
        """Those of `names` that may be replaced: we wrote them, they are unchanged, and no other trace needs them."""
        entries, plain = self.entries(), without_compression(self.path.name)
        namesakes = {plain + suffix for suffix in ("", *SUFFIXES)} - {self.path.name}
        if any(self.path.with_name(name).exists() for name in namesakes):  # NAME.prv.gz uses NAME.prv's companions
            names = [name for name in names if name == self.path.name]
        return {
            name
            for name in names
            if (entry := entries.get(name))
            and entry["run"] in (None, self.run)
            and holds(self.path.parent, name, entry["checksum"])
        }

    def require_free(self, name: str, proven: set[str]) -> None:
        file = self.path.parent / name
        if is_linked(self.path.parent, name):
            problem = "is reached through a symbolic link, which traceprism does not write through"
        elif name in proven or not file.exists() or (file.is_file() and not file.stat().st_size):
            return
        elif not (entry := self.entries().get(name)):
            problem = "exists and was not written by traceprism"
        elif not holds(self.path.parent, name, entry["checksum"]):
            problem = "has changed since traceprism wrote it"
        else:
            problem = "exists and belongs to another trace"
        raise InputError(f"{file}: {problem}; move it away, or choose another name for {self.path.name}")

    def take(self, staging: Path, *, whole: bool) -> None:
        """Move the files of `staging` into place. The main file goes first and comes last, so no mixed set shows."""
        folder, entries, main = self.path.parent, self.entries(), self.path.name
        new = {name: checksum(staging / name) for name in files_in(staging)}
        earlier = [name for name, entry in entries.items() if entry["output"] == main]
        proven = self.proven(list({*earlier, *new}))
        new = {name: found for name, found in new.items() if name in proven or not holds(folder, name, found)}
        for name in new:
            self.require_free(name, proven)
        for name in {Path(name).parts[0] for name in new} - new.keys():  # a folder, such as an OTF2 archive's
            if (folder / name).is_file() or any(f"{name}/{file}" not in proven for file in files_in(folder / name)):
                raise InputError(
                    f"{folder / name}: holds what traceprism did not write; choose another name for {main}"
                )

        remove_files(folder, sorted(proven, key=lambda name: name != main))
        entries = {name: entry for name, entry in entries.items() if (folder / name).exists()}
        for name, found in new.items():
            entries[name] = _Entry(checksum=found, output=main, run=self.run if whole else None)
        write_json(self.receipt, entries)
        for name in sorted(new, key=lambda name: name == main):
            move_file(staging / name, folder / name)
