"""Studies of several runs: how a program scales, and how runs differ."""

import hashlib
import os
from collections import Counter
from collections.abc import Callable, Iterable
from importlib.metadata import version
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import NamedTuple

from traceprism.api.analysis import analyze
from traceprism.api.result import open_result
from traceprism.batch.discovery import plain_name
from traceprism.formats.table import name_of, open_trace
from traceprism.model.results.studies import CompareStudy, ScalingStudy
from traceprism.model.results.summary import FORMAT_VERSION, Document, SettingValues, Summary
from traceprism.report.comparison import write_compare_page
from traceprism.report.scaling import write_scaling_page
from traceprism.runtime.placement import collective
from traceprism.runtime.progress import log
from traceprism.runtime.workspace import PRIVATE, SUMMARY, open_workspace
from traceprism.settings.model import Settings
from traceprism.spans.activity import Activity
from traceprism.structure import iterations
from traceprism.studies.comparison import compare_runs
from traceprism.studies.devices import by_devices
from traceprism.studies.runs import Run
from traceprism.studies.scope import KINDS, SCOPES
from traceprism.studies.series import scale_runs
from traceprism.studies.tables import Table, compare_tables, scaling_tables
from traceprism.support.atomic import write_json
from traceprism.support.errors import InputError
from traceprism.support.layout import BURSTS, CALL_TREE, CLUSTERS
from traceprism.support.spreadsheet import write_csv

_RUNS = "runs"
_MAX_SIZE = 10**9

Paths = Iterable[str | PathLike]


class _Kind[S](NamedTuple):
    """A kind of study: its command, and how its document `S` is made and shown."""

    name: str
    build: Callable[[list[Run]], S]
    tabulate: Callable[[S], dict[str, Table]]
    write_page: Callable[[Path, S, list[str], SettingValues], None]


@collective
def scaling(
    runs: Paths,
    output: str | PathLike,
    settings: Settings | None = None,
    *,
    predict: int | Iterable[int] = (),
    kind: str = "auto",
    scope: str = "auto",
) -> ScalingStudy:
    """Explain the speedup of runs of several sizes, and predict it at others.

    The speedup is split into the factors of Casas's model, which multiply back to it exactly. Each factor is then
    extrapolated on its own. `docs/scaling.md` has the method and its accuracy.

    Args:
        runs: At least two, of at least two sizes. A trace is analysed into `output/runs`; an analysed folder, or a
            `Result`, is only read.
        output: A new or empty folder, or an earlier study's. It gets `scaling.json`, `scaling.html` and CSV tables.
        settings: For the runs that must be analysed.
        predict: The sizes to predict. They count ranks, or threads if the runs differ in threads per rank.
        kind: `strong` for a fixed problem, `weak` for one that grows with the threads, or `auto`.
        scope: `run` compares whole runs, `loop` the mean iteration of the main loop, and `auto` chooses.

    Returns:
        The content of `scaling.json`.

    Raises:
        InputError: If a run cannot be read, or the runs are all of one size.
    """
    sizes = list(predict) if isinstance(predict, Iterable) else [predict]
    for size in sizes:
        if not isinstance(size, Integral) or not 1 <= int(size) <= _MAX_SIZE:
            raise InputError(f"predict: {size!r} is not a whole number from 1 to {_MAX_SIZE:,}")
    _require_choice("kind", kind, KINDS)
    _require_choice("scope", scope, SCOPES)
    targets = sorted(set(map(int, sizes)))
    options = [f"--kind={kind}", f"--scope={scope}", *(f"--predict={size}" for size in targets)]

    def build(loaded: list[Run]) -> ScalingStudy:
        return {**_heading(), **scale_runs(loaded, targets, kind, scope)}

    return _study(_Kind("scaling", build, scaling_tables, write_scaling_page), options, runs, output, settings)


@collective
def compare(
    runs: Paths, output: str | PathLike, settings: Settings | None = None, *, scope: str = "auto"
) -> CompareStudy:
    """Rank what changed from one run to a second, or group more runs by behaviour.

    Clusters and loops are matched between two runs by their call sites, so the change in time is split among the same
    pieces of code, and among the efficiency factors.

    Args:
        runs: At least two traces, analysed folders or `Result`s, as for `scaling`.
        output: A new or empty folder, or an earlier study's. It gets `compare.json`, `compare.html` and CSV tables.
        settings: For the runs that must be analysed.
        scope: `run` compares whole runs, `loop` the mean iteration of the main loop, and `auto` chooses.

    Returns:
        The content of `compare.json`, with a `difference` for two runs and a `grouping` for more.

    Raises:
        InputError: If a run cannot be read, or `scope` is `loop` and a run lacks the main loop.
    """
    _require_choice("scope", scope, SCOPES)

    def build(loaded: list[Run]) -> CompareStudy:
        return {**_heading(), **compare_runs(loaded, scope)}

    kind = _Kind("compare", build, compare_tables, write_compare_page)
    return _study(kind, [f"--scope={scope}"], runs, output, settings)


def _heading() -> Document:
    return {"format_version": FORMAT_VERSION, "version": version("traceprism")}


def _require_choice(name: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise InputError(f"{name}: {value!r} is not one of {', '.join(choices)}")


def _study[S](kind: _Kind[S], options: list[str], given: Paths, output: str | PathLike, settings: Settings | None) -> S:
    """Analyse the runs that are traces, make the study and write its files. `options` are for its command line."""
    paths, (name, build, tabulate, write_page) = _checked(given, Path(output)), kind
    with open_workspace(Path(output)) as workspace:
        runs = []
        for number, (path, label) in enumerate(zip(paths, _labels(paths), strict=True), 1):
            folder = path
            if not _is_analysed(path):
                log.info("run %d of %d", number, len(paths))
                identity = hashlib.sha256(os.fsencode(path.resolve())).hexdigest()[:8]
                folder = workspace.claim(_RUNS) / f"{plain_name(_name(path))}-{identity}"
                analyze(path, folder, settings)
            runs.append(_load(label, path, folder.resolve(), workspace.path.resolve()))
        document = build(by_devices(runs))
        tables = {workspace.claim(file): table for file, table in tabulate(document).items()}
        page = workspace.claim(f"{name}.html")
        (result := workspace.claim(f"{name}.json")).unlink(missing_ok=True)  # it vouches for the other files
        for file, table in tables.items():
            write_csv(file, *table)
        command = [name, *(str(path.absolute()) for path in paths), "-o", str(workspace.path.absolute()), *options]
        write_page(page, document, command, (settings or Settings()).model_dump(mode="json"))
        write_json(result, document, readable=True)
    return document


def _checked(given: Paths, output: Path) -> list[Path]:
    """Every input is looked at before any is analysed."""
    paths = [Path(given)] if isinstance(given, str | PathLike) else [Path(path) for path in given]
    paths = [path.parent if path.name == SUMMARY else path for path in paths]
    if len(paths) < 2:
        raise InputError("give at least two runs: traces, or folders written by `traceprism analyze`")
    if twice := [path for path, count in Counter(map(os.path.realpath, paths)).items() if count > 1]:
        raise InputError(f"{twice[0]}: given twice")
    for path in paths:
        if _is_analysed(path):
            _read_summary(path)
            if output.resolve().is_relative_to(path.resolve()):
                raise InputError(f"{output}: lies in the run {path}, which is only read; choose another folder")
        elif os.path.isdir(path / PRIVATE):  # noqa: PTH112 (Path.is_dir raises where permission is lacking)
            raise InputError(f"{path}: holds no finished analysis; run `traceprism analyze` on it, or give its trace")
        else:
            open_trace(path)
    if _is_analysed(output):
        raise InputError(f"{output}: holds the analysis of one run; a study needs a folder of its own")
    return paths


def _is_analysed(path: Path) -> bool:
    return os.path.isfile(path / SUMMARY)  # noqa: PTH113


def _name(path: Path) -> str:
    path = Path(os.path.normpath(path.absolute()))
    return name_of(path)


def _labels(paths: list[Path]) -> list[str]:
    """Each run's name. Where names repeat, its path below the folder that they share."""
    names, full = [_name(path) for path in paths], [Path(os.path.normpath(path.absolute())) for path in paths]
    labels = []
    for name, path in zip(names, full, strict=True):
        namesakes = [other.parent for same, other in zip(names, full, strict=True) if same == name]
        labels.append(str(path.relative_to(os.path.commonpath(namesakes))) if len(namesakes) > 1 else name)
    return list(map(_text, labels))


def _read_summary(folder: Path) -> Summary:
    summary = open_result(folder).summary
    if not summary["efficiency"]["useful_total_ns"]:
        raise InputError(f"{folder}: the run has no computation to compare")
    return summary


def _load(label: str, source: Path, folder: Path, output: Path) -> Run:
    bursts, clusters, table = (
        path if path.exists() else None for path in (folder / BURSTS, folder / CLUSTERS, folder / iterations.FILE)
    )
    place = folder.relative_to(output) if folder.is_relative_to(output) else folder
    activity = Activity(bursts) if bursts else None
    summary = _read_summary(folder)
    tree = folder / CALL_TREE if summary["call_tree"] and (folder / CALL_TREE).is_dir() else None
    return Run(label, _text(source), _text(place), summary, activity, clusters, table, tree)


def _text(name: str | Path) -> str:
    """A file's name need not be valid UTF-8."""
    return os.fsencode(name).decode(errors="replace")
