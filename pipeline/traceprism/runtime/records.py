"""What an output folder remembers of each stage and file that we put there."""

import json
from pathlib import Path
from typing import Any, NotRequired, TypedDict

from traceprism.runtime.stage_files import Listing
from traceprism.support import layout
from traceprism.support.atomic import write_json
from traceprism.support.files import checksum

RECORDS = "traceprism-records"  # not hidden, so that `cp -r DIR/*` takes it along
PRIVATE = ".traceprism"  # the lock and unfinished stages; in the first release, the records too
SUMMARY = "summary.json"
UNKNOWN = "unknown"  # in place of a checksum or a trace's content

_MANIFEST = f"{layout.STORE}/manifest.json"
_FIRST_RELEASE = (
    *(layout.STORE, layout.BURSTS, layout.SIGNALS, layout.STRUCTURE, layout.CLUSTERS, layout.METRICS, layout.REPLAY),
    *(layout.TRIMMED, layout.REPORT, SUMMARY, "iterations.parquet"),
)


class Record(TypedDict):
    """That a name has a record at all makes it ours to write."""

    key: str | None  # of a finished stage
    basis: NotRequired[list[str] | None]
    result: NotRequired[Any]
    files: NotRequired[Listing]  # of a stage; the first release listed none
    checksum: NotRequired[str]  # of a single file, unless we may be writing it


def is_output_folder(path: Path) -> bool:
    return (path / PRIVATE).is_dir() or (path / RECORDS).is_dir() or _is_bare_copy(path)


def read_record(root: Path, name: str) -> Record | None:
    if (path := root / RECORDS / f"{name}.json").exists():
        return _load(path)
    if (path := root / PRIVATE / f"{name}.json").exists():
        return _load(path) | {"checksum": UNKNOWN}
    if name in _FIRST_RELEASE and (root / name).exists() and _is_bare_copy(root):
        return _guess(root, name)
    return None


def write_record(root: Path, name: str, record: Record) -> None:
    (root / RECORDS).mkdir(exist_ok=True)
    write_json(root / RECORDS / f"{name}.json", record)


def adopt(root: Path) -> None:
    """Give a folder of the first release today's records. They appear all at once."""
    if not (root / RECORDS).exists():
        names = {*_FIRST_RELEASE, *(path.stem for path in (root / PRIVATE).glob("*.json"))}
        if found := {name: record for name in names if (record := read_record(root, name))}:
            for name, record in found.items():
                write_record(root / PRIVATE, name, record)
            (root / PRIVATE / RECORDS).rename(root / RECORDS)


def _load(path: Path) -> Record:
    try:
        return json.loads(path.read_text())
    except ValueError:  # cut off by a loss of power
        return {"key": None, "checksum": UNKNOWN}


def _is_bare_copy(root: Path) -> bool:
    """A folder of the first release, copied without its hidden records."""
    try:
        is_store = "text_bytes" in json.loads((root / _MANIFEST).read_text())
        return is_store and not (root / RECORDS).exists() and not (root / PRIVATE / f"{layout.STORE}.json").exists()
    except OSError, ValueError, TypeError:
        return False


def _guess(root: Path, name: str) -> Record:
    """The store is whole once it has a manifest. A summary vouches for the other stages, and has their results."""
    key = f"copy-{checksum(root / _MANIFEST)}"
    if name == layout.STORE:
        trace = json.loads((root / _MANIFEST).read_text())["name"]
        return {"key": key, "result": {"path": trace, "content": UNKNOWN}}
    if (root / name).is_dir() and (root / SUMMARY).exists():
        return {"key": key, "basis": [layout.STORE, key], "result": _load(root / SUMMARY)}
    return {"key": None, "checksum": UNKNOWN}
