"""What the store keeps of an archive beside its records."""

import json
import shutil
from pathlib import Path
from typing import Any

from traceprism.formats.otf2.archive import Archive
from traceprism.formats.otf2.definitions import Definitions, read_definitions
from traceprism.store.store import Store
from traceprism.store.tables import Layout
from traceprism.support.atomic import write_json

# Row = thread. Before alignment, a time t was (t - offset_ns - origin_ns) / (1 + drift) + origin_ns.
LOCATIONS = Layout(
    "locations", {"location": "i8", "type": "i4", "events": "i8", "offset_ns": "i8", "drift": "f8"}, thread=None
)
_FOLDER = "otf2"
_MAX_ANCHOR = 1 << 18  # OTF2 writes it as one chunk of this size


def keep_originals(archive: Archive, root: Path, facts: dict[str, Any]) -> None:
    (root / _FOLDER).mkdir(exist_ok=True)
    shutil.copyfile(archive.definitions, root / _FOLDER / "global.def")
    with archive.path.open("rb") as anchor:
        (root / _FOLDER / "anchor").write_bytes(anchor.read(_MAX_ANCHOR))
    write_json(root / _FOLDER / "archive.json", {"definition_chunk": archive.definition_chunk, **facts})


def stored_files(store: Store) -> tuple[bytes, bytes]:
    """The anchor and the global definitions, as they came."""
    return (store.path / _FOLDER / "anchor").read_bytes(), (store.path / _FOLDER / "global.def").read_bytes()


def stored_facts(store: Store) -> dict[str, Any]:
    return json.loads((store.path / _FOLDER / "archive.json").read_text())


def stored_definitions(store: Store) -> Definitions:
    return read_definitions(store.path / _FOLDER / "global.def", stored_facts(store)["definition_chunk"])
