"""The commands for batch jobs."""

import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import traceprism
from traceprism.cli.console import show_progress
from traceprism.cli.layout import printable
from traceprism.cli.options import Config, Overrides, Quiet, Salvage, settings_of

Watched = Annotated[Path, Argument(metavar="FOLDER", help="Where traces appear, at any depth.")]
Results = Annotated[Path, Option("--output", "-o", metavar="DIR", help="The folder of the catalogue and the results.")]
Site = Annotated[
    str | None, Option(metavar="NAME_OR_FILE", envvar="TRACEPRISM_SITE", help="The site's profile, in TOML.")
]
Size = Annotated[str | None, Option(metavar="BYTES", help="Size the job for a trace this large, such as 200GB.")]
Nodes = Annotated[int | None, Option(metavar="N", help="Instead of as many as the size calls for.")]
Time = Annotated[str | None, Option(metavar="LIMIT", help="The time limit, such as 30min or 2h.")]
DryRun = Annotated[bool, Option("--dry-run", help="Print the script, and change nothing.")]


def _note(text: str) -> None:
    print(printable(text), file=sys.stderr)


def submit(
    traces: Annotated[list[Path], Argument(metavar="TRACE...", help="Several make a job array.", readable=False)],
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="For several traces, a folder each in it.")],
    site: Site = None,
    after: Annotated[str | None, Option(metavar="JOB", help="Wait for this job to succeed; or afterany:JOB.")] = None,
    size: Size = None,
    nodes: Nodes = None,
    time: Time = None,
    dry_run: DryRun = False,
    config: Config = None,
    overrides: Overrides = None,
    salvage: Salvage = False,
) -> None:
    """Analyse traces in a Slurm job sized for them, and print its id."""
    settings = settings_of(config, overrides, salvage)
    sent = traceprism.submit(
        traces, output, settings, site=site, after=after, size=size, nodes=nodes, time=time, dry_run=dry_run
    )
    print(sent["script"] if dry_run else f"{sent['job']}\n", end="")
    if not dry_run:
        shape = "nodes: {nodes}, ranks a node: {ranks_per_node}, threads a rank: {threads}, limit: {minutes} min"
        _note(f"{shape.format(**sent)}; the log goes to {sent['logs']}")


def sweep(
    folder: Watched,
    output: Results,
    strict: Annotated[bool, Option("--strict", help="Exit with 1 after a failed trace or a regression.")] = False,
    config: Config = None,
    overrides: Overrides = None,
    salvage: Salvage = False,
    quiet: Quiet = False,
) -> None:
    """Analyse the new traces under a folder, and flag regressions."""
    settings = settings_of(config, overrides, salvage)
    with show_progress(quiet=quiet):
        report = traceprism.sweep(folder, output, settings)
    if report["busy"]:
        print(printable(f"Another sweep is at work in {output}; this one leaves the traces to it"))
        return
    runs = report["runs"]
    for run in runs:
        verdict = "FAILED" if run["error"] else "REGRESSION" if run["regression"] else "analysed"
        print(printable(": ".join(filter(None, [f"{verdict} {run['trace']}", run["error"] or run["reason"]]))))
    failed, regressed = (sum(bool(run[column]) for run in runs) for column in ("error", "regression"))
    counts = f"{len(runs) - failed} analysed, {regressed} regressed, {failed} failed"
    print(printable(f"{counts}, {len(report['waiting'])} still being written; see {report['catalogue']}"))
    if strict and (failed or regressed):
        raise typer.Exit(1)


def schedule(
    folder: Watched,
    output: Results,
    at: Annotated[str, Option(metavar="HH:MM", help="The time of day.")] = "02:00",
    resubmit: Annotated[bool, Option("--resubmit", help="Without scrontab: a job that submits the next.")] = False,
    site: Site = None,
    size: Size = None,
    nodes: Nodes = None,
    time: Time = None,
    dry_run: DryRun = False,
    config: Config = None,
    overrides: Overrides = None,
    salvage: Salvage = False,
) -> None:
    """Have Slurm sweep a folder every day."""
    settings = settings_of(config, overrides, salvage)
    plan = traceprism.schedule(
        folder,
        output,
        settings,
        site=site,
        at=at,
        resubmit=resubmit,
        size=size,
        nodes=nodes,
        time=time,
        dry_run=dry_run,
    )
    if dry_run:
        print("\n".join(filter(None, [plan["script"], plan["entry"]])), end="")
    elif resubmit:
        print(plan["job"])
        _note(f"To end the sweeps: scancel --name {plan['name']}")
    else:
        print(plan["entry"], end="")
        _note("That is now in your scrontab. To end the sweeps, remove it with `scrontab -e`")
