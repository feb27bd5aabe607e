"""The parts of a Paraver trace that the store keeps as they came: the header, the .pcf and the .row."""

from pathlib import Path

from traceprism.formats.paraver.header import Header, read_header
from traceprism.formats.paraver.source import COMPANIONS, Source
from traceprism.store.store import Store

_FOLDER = "paraver"


def keep_originals(source: Source, header: Header, root: Path) -> dict[str, bytes]:
    """Returns the companions' content by suffix."""
    companions = source.companions()
    (root / _FOLDER).mkdir(exist_ok=True)
    (root / _FOLDER / "header.prv").write_bytes(header.text())
    for suffix, content in companions.items():
        (root / _FOLDER / f"trace{suffix}").write_bytes(content)
    return companions


def has_originals(store: Store) -> bool:
    return (store.path / _FOLDER).is_dir()


def stored_header(store: Store) -> Header:
    path = store.path / _FOLDER / "header.prv"
    with path.open("rb") as stream:
        return read_header(stream, str(path))


def stored_companions(store: Store) -> dict[str, bytes]:
    paths = {suffix: store.path / _FOLDER / f"trace{suffix}" for suffix in COMPANIONS}
    return {suffix: path.read_bytes() for suffix, path in paths.items() if path.exists()}
