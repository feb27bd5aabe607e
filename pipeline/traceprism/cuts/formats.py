"""The formats that a run or a cut can be written in, chosen by the output's suffix."""

from pathlib import Path

from traceprism.formats.otf2.archive import TEXT_RATIO
from traceprism.store.manifest import Manifest
from traceprism.store.store import Store
from traceprism.store.stream import Stream
from traceprism.support.errors import InputError
lazy from traceprism.formats.chrome.writer import write_chrome
lazy from traceprism.formats.otf2.naming import stored_names
lazy from traceprism.formats.otf2.writer import write_archive
lazy from traceprism.formats.paraver.export import write_paraver

# Each one's size beside that of plain Paraver text.
_SUFFIXES = {".prv": 1, ".prv.gz": 1 / 8, ".otf2": 1 / TEXT_RATIO, ".json": 2}


def output_format(path: Path) -> str:
    for suffix in _SUFFIXES:
        if path.name.lower().endswith(suffix):
            return suffix
    raise InputError(f"{path}: the output's name must end in .prv or .prv.gz, .otf2, or .json for Perfetto")


def expected_size(manifest: Manifest, path: Path) -> int:
    return int(manifest.text_bytes / _SUFFIXES[f".{manifest.format}"] * _SUFFIXES[output_format(path)])


def write_stream(stream: Stream, suffix: str, path: Path | None, store: Store) -> int:
    """Returns the size before any compression. With no path, nothing is written."""
    if suffix == ".json":
        return write_chrome(stream, path)
    if suffix == ".otf2":
        return write_archive(stream, path, stored_names(store))
    return write_paraver(stream, path, store)
