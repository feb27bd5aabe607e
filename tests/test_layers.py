"""The layers of the package, read from its source: what may import what, and who may know a format's conventions."""

import ast
import re
from collections import defaultdict
from graphlib import CycleError, TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

from traceprism.formats import numbering
from traceprism.formats.mpi import mpi_operation

ROOT = Path(__file__).parents[1] / "pipeline" / "traceprism"
MAY_KNOW_FORMATS = {"formats", "synth", "api", "cli", "batch"}
SHARED_BY_FORMATS = {"slices"}
EVENT_NUMBERS = range(8_000_000, 100_000_000)  # the block that Extrae and the runtimes that use it number events in


def parse(sources):
    """Syntax trees by module name, from texts by path within the package."""
    return {path.removesuffix(".py").replace("/", "."): ast.parse(text) for path, text in sources.items()}


@pytest.fixture(scope="module")
def package():
    return parse({path.relative_to(ROOT).as_posix(): path.read_text() for path in ROOT.glob("*/**/*.py")})


def imports(modules):
    """(importer, imported) as lists of names within the package. Lazy, relative and nested imports count."""
    for module, tree in modules.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = ""
                if isinstance(node, ast.ImportFrom):
                    parent = f"traceprism.{module}".rpartition(".")[0]
                    prefix = resolve_name("." * node.level + (node.module or ""), parent) + "."
                for top, *imported in ((prefix + alias.name).split(".") for alias in node.names):
                    if top == "traceprism" and imported:
                        yield module.split("."), imported


def formats_in_analyses(modules):
    return [pair for pair in imports(modules) if pair[0][0] not in MAY_KNOW_FORMATS and pair[1][0] == "formats"]


def formats_in_formats(modules):
    def folder(name):
        return name[1] if name[0] == "formats" and len(name) > 1 and name[1] in folders else None

    folders = {name.split(".")[1] for name in modules if name.startswith("formats.") and name.count(".") > 1}
    return [
        (importer, imported)
        for importer, imported in imports(modules)
        if folder(importer)
        and (
            folder(imported) not in {None, folder(importer), *SHARED_BY_FORMATS} or imported[:2] == ["formats", "table"]
        )
    ]


def circle(modules):
    needs = defaultdict(set)
    for importer, imported in imports(modules):
        needs[importer[0]] |= {imported[0]} - {importer[0]}
    try:
        TopologicalSorter(needs).prepare()
    except CycleError as error:
        return error.args[1]
    return []


def is_state(node):
    """Whether the expression is a variable, attribute or column called `state`, or some rows of one."""
    match node:
        case ast.Name("state") | ast.Attribute(attr="state") | ast.Subscript(slice=ast.Constant("state")):
            return True
    return isinstance(node, ast.Subscript) and isinstance(node.value, ast.Subscript) and is_state(node.value)


def is_convention(node):
    """An event number, a comparison with the number of a state, or the name of an MPI call outside a sentence."""
    match node:
        case ast.Constant(int(number)):  # a round number is more likely a size or a time, unless a format has it
            return number in EVENT_NUMBERS and (number % 1_000_000 > 0 or number in vars(numbering).values())
        case ast.Constant(str(text)):
            return " " not in text.strip() and bool(re.search(r"\bP?MPI_", text) or is_standard_call(text))
        case ast.Compare(left, _, rights):
            numbers = [part for side in (left, *rights) for part in getattr(side, "elts", [side])]
            has_number = any(isinstance(part, ast.Constant) and type(part.value) is int for part in numbers)
            return has_number and any(map(is_state, (left, *rights)))
    return False


def is_standard_call(text):
    """Fields such as `mpi_ns` are spelt like calls too, so in lower case only those count that communicate."""
    return (operation := mpi_operation(text)) is not None and operation.name != "LOCAL"


def conventions_in_analyses(modules):
    return [
        f"{module}:{node.lineno}: {ast.unparse(node)}"
        for module, tree in modules.items()
        if module.split(".")[0] not in MAY_KNOW_FORMATS
        for node in ast.walk(tree)
        if is_convention(node)
    ]


@pytest.mark.parametrize("breaches", [formats_in_analyses, formats_in_formats, circle, conventions_in_analyses])
def test_the_package_has_no(package, breaches):
    assert {"formats.paraver.parser", "replay.stage"} <= package.keys()
    assert breaches(package) == []


@pytest.mark.parametrize(
    ("breaches", "path", "code"),
    [
        (formats_in_analyses, "replay/a.py", "lazy from traceprism.formats.mpi import mpi_operation"),
        (formats_in_analyses, "replay/a.py", "def f():\n    import traceprism.formats.otf2.trace"),
        (formats_in_analyses, "replay/a.py", "from .. import formats"),
        (formats_in_formats, "formats/paraver/a.py", "from traceprism.formats import otf2"),
        (formats_in_formats, "formats/paraver/a.py", "from traceprism.formats.table import READERS"),
        (formats_in_formats, "formats/slices/a.py", "from ..otf2.trace import Otf2Trace"),
        (circle, "store/a.py", "from traceprism.spans import derive"),
        (conventions_in_analyses, "replay/a.py", "sends = types == 50_000_001"),
        (conventions_in_analyses, "replay/a.py", "CALLER = 70000000"),
        (conventions_in_analyses, "replay/a.py", "running = states['state'][rows] == 1"),
        (conventions_in_analyses, "replay/a.py", "waits = row.state in (3, 8)"),
        (conventions_in_analyses, "replay/a.py", "waits = name.startswith('MPI_Wait')"),
        (conventions_in_analyses, "replay/a.py", "blocks = name.lower() == 'mpi_barrier'"),
    ],
)
def test_a_planted_breach_is_found(breaches, path, code):
    clean = {
        "formats/otf2/trace.py": "from traceprism.formats.slices import table\nfrom traceprism.store import store",
        "spans/derive.py": "from traceprism.store import store\nadvice = 'Post MPI_Irecv earlier.'\nkey = 'mpi_ns'",
    }
    assert not breaches(parse(clean))
    assert breaches(parse(clean | {path: code}))
