"""The commands that take several runs."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import traceprism
from traceprism.cli.console import show, show_progress
from traceprism.cli.options import Config, Overrides, Quiet, Salvage, settings_of
from traceprism.cli.study_text import compare_lines, scaling_lines

Kind = StrEnum("Kind", ["auto", "strong", "weak"])
Scope = StrEnum("Scope", ["auto", "run", "loop"])

Runs = Annotated[
    list[Path], Argument(metavar="TRACE_OR_DIR...", help="Traces, or folders written by analyze.", readable=False)
]
Study = Annotated[Path, Option("--output", "-o", metavar="DIR", help="A new or empty folder, or an earlier study's.")]
Compared = Annotated[Scope, Option(help="Compare whole runs, or iterations of their main loop.")]


def scaling(
    runs: Runs,
    output: Study,
    predict: Annotated[
        list[int] | None,
        Option(metavar="RANKS", help="A size to predict; may be repeated. Threads, if threads per rank differ."),
    ] = None,
    kind: Annotated[Kind, Option(help="A fixed problem, or one that grows with the threads.")] = Kind.auto,
    scope: Compared = Scope.auto,
    config: Config = None,
    overrides: Overrides = None,
    salvage: Salvage = False,
    quiet: Quiet = False,
) -> None:
    """Explain the speedup of runs of several sizes, and predict it."""
    settings = settings_of(config, overrides, salvage)
    with show_progress(quiet=quiet):
        study = traceprism.scaling(runs, output, settings, predict=predict or (), kind=kind.value, scope=scope.value)
    show(scaling_lines(study, str(output)))


def compare(
    runs: Runs,
    output: Study,
    scope: Compared = Scope.auto,
    config: Config = None,
    overrides: Overrides = None,
    salvage: Salvage = False,
    quiet: Quiet = False,
) -> None:
    """Rank what changed between two runs, or group more by behaviour."""
    settings = settings_of(config, overrides, salvage)
    with show_progress(quiet=quiet):
        study = traceprism.compare(runs, output, settings, scope=scope.value)
    show(compare_lines(study, str(output)))
