"""A key for the code that makes a result: the source of some modules, and of all of ours that they import."""

import hashlib
import os
import re
import time
from functools import cache
from pathlib import Path

_ROOT = Path(__file__).parents[2]
_LOADED_NS = time.time_ns()
_IMPORT = re.compile(r"from (traceprism[\w.]*) import (\([^)]*\)|.*)")  # lazy or not, and at any depth
_PLACEMENT = "traceprism.runtime."  # it decides where work runs, which changes no result


def code_key(*modules: str) -> str:
    """Reads the sources, and imports nothing."""
    return hashlib.sha256(" ".join(map(source_key, sorted(imported_by(*modules)))).encode()).hexdigest()[:24]


def imported_by(*modules: str) -> set[str]:
    """These modules and those that they import, directly or not."""
    found, waiting = set[str](), list(modules)
    while waiting:
        if (module := waiting.pop()) not in found and not module.startswith(_PLACEMENT):
            found.add(module)
            waiting += _read(module)[1]
    return found


def source_key(module: str) -> str:
    """The key of one module's own source."""
    return _read(module)[0]


@cache
def _read(module: str) -> tuple[str, list[str]]:
    stem = _ROOT.joinpath(*module.split("."))
    file = stem / "__init__.py" if _submodules(module) else stem.with_suffix(".py")
    source, imports = file.read_text("utf-8"), []
    for package, names in _IMPORT.findall(source):
        imports += [
            package,
            *(f"{package}.{name}" for name in re.findall(r"\w+", names) if name in _submodules(package)),
        ]
    if _LOADED_NS < file.stat().st_mtime_ns <= time.time_ns():  # updated under this process, which may run the old code
        source += f"{os.getpid()} {_LOADED_NS}"
    return hashlib.sha256(source.encode()).hexdigest(), imports


@cache
def _submodules(package: str) -> set[str]:
    folder = _ROOT.joinpath(*package.split("."))
    return {path.stem for path in folder.iterdir()} if (folder / "__init__.py").exists() else set()
