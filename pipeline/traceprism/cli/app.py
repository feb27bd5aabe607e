"""The `traceprism` command, put together from its subcommands."""

from importlib.metadata import version
from typing import Annotated

import typer

from traceprism.cli.batch import schedule, submit, sweep
from traceprism.cli.commands import analyze, cluster, export, info, ingest, synth, trim
from traceprism.cli.studies import compare, scaling
from traceprism.cli.whatif import whatif

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (analyze, ingest, cluster, info, trim, export, whatif, scaling, compare, submit, sweep, schedule, synth):
    app.command()(command)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"traceprism {version('traceprism')}")
        raise typer.Exit


@app.callback()
def options(
    _: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Post-mortem analysis of large HPC traces."""
