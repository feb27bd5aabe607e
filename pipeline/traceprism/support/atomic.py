"""Writing a file of our own folders so that no reader ever sees a part of it."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a hidden file to write, which then becomes `path`: all of it or none."""
    unfinished = path.with_name(f".{path.name}.partial")
    try:
        unfinished.unlink(missing_ok=True)  # were it a link, its target would be written
        yield unfinished
        unfinished.replace(path)
    finally:
        with suppress(OSError):
            unfinished.unlink()


def write_json(path: Path, document: Any, *, readable: bool = False) -> None:
    """Indenting takes several times as long, so it is for files that people read."""
    with replacing(path) as unfinished:
        unfinished.write_text(json.dumps(document, indent=1 if readable else None, allow_nan=False) + "\n")
