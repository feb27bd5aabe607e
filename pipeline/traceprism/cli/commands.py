"""The commands on one trace: options in, one call of the public API, text out."""

import json
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import traceprism
from traceprism.cli import text
from traceprism.cli.console import show, show_progress
from traceprism.cli.layout import printable
from traceprism.cli.options import Config, Overrides, Quiet, Salvage, Verbose, settings_of
from traceprism.support.units import format_duration, format_size

Trace = Annotated[
    Path, Argument(metavar="TRACE", help="A .prv, compressed or not, or an OTF2 anchor or its folder.", readable=False)
]
Folder = Annotated[Path, Argument(metavar="DIR", help="A folder written by ingest or analyze.")]
OutputFolder = Annotated[
    Path, Option("--output", "-o", metavar="DIR", help="A new or empty folder, or this trace's own.")
]
OutputTrace = Annotated[
    Path, Option("--output", "-o", metavar="OUT.prv", help="A .prv, .prv.gz, .otf2 or .json (for Perfetto).")
]


def analyze(
    trace: Trace,
    output: OutputFolder,
    begin: Annotated[
        str | None, Option("--from", metavar="TIME", help="Focus on the time from here, such as 1.5s.")
    ] = None,
    end: Annotated[str | None, Option("--to", metavar="TIME", help="And up to here.")] = None,
    region: Annotated[
        int | None, Option(metavar="ID", help="Focus on this loop; by default on the main loops.")
    ] = None,
    config: Config = None,
    overrides: Overrides = None,
    salvage: Salvage = False,
    quiet: Quiet = False,
    verbose: Verbose = False,
) -> None:
    """Find a trace's loops, clusters and efficiency, and cut it."""
    focus = [
        f"focus.{key}={value}"
        for key, value in {"begin": begin, "end": end, "region": region}.items()
        if value is not None
    ]
    settings = settings_of(config, [*(overrides or ()), *focus], salvage)
    with show_progress(quiet=quiet, verbose=verbose):
        result = traceprism.analyze(trace, output, settings)
    show(text.summary_lines(result.summary, str(output)))


def ingest(
    trace: Trace,
    output: OutputFolder,
    config: Config = None,
    overrides: Overrides = None,
    salvage: Salvage = False,
    quiet: Quiet = False,
    verbose: Verbose = False,
) -> None:
    """Read a trace into a Parquet store, and nothing more."""
    settings = settings_of(config, overrides, salvage)
    with show_progress(quiet=quiet, verbose=verbose):
        held = traceprism.ingest(trace, output, settings)
    show(text.trace_lines(held))


def cluster(
    folder: Folder, config: Config = None, overrides: Overrides = None, quiet: Quiet = False, verbose: Verbose = False
) -> None:
    """Cluster a store's bursts again, without reading the trace."""
    settings = settings_of(config, overrides)
    with show_progress(quiet=quiet, verbose=verbose):
        result = traceprism.cluster(folder, settings)
    show(text.summary_lines(result.summary, str(folder)))


def info(
    path: Annotated[Path, Argument(metavar="TRACE_OR_DIR", readable=False)],
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    salvage: Salvage = False,
    quiet: Quiet = False,
) -> None:
    """Show what a trace or store holds, and the time per call."""
    with show_progress(quiet=quiet):
        found = traceprism.info(path, salvage=salvage)
    show([json.dumps(found, indent=1)] if as_json else text.info_lines(found))


def export(
    folder: Folder,
    output: OutputTrace,
    clusters: Annotated[bool, Option(help="Add each burst's cluster, if the run has been analysed.")] = True,
    quiet: Quiet = False,
) -> None:
    """Write a store as the whole trace again."""
    with show_progress(quiet=quiet):
        written = traceprism.export(folder, output, clusters=clusters)
    show([f"{printable(written['path'])}: {format_size(written['bytes'])} of text"])


def trim(
    folder: Folder,
    output: OutputTrace,
    begin: Annotated[str | None, Option("--from", metavar="TIME", help="Such as 1.5s; a bare number is in ns.")] = None,
    end: Annotated[str | None, Option("--to", metavar="TIME")] = None,
    iterations: Annotated[int | None, Option(metavar="N", help="The N iterations that best match the loop.")] = None,
    max_size: Annotated[str | None, Option(metavar="SIZE", help="As many iterations as fit, such as 50MB.")] = None,
    region: Annotated[int | None, Option(metavar="ID", help="The loop; by default the longest.")] = None,
    ranks: Annotated[str | None, Option(metavar="LIST", help="Ranks to keep, from 0, such as 0-3,8.")] = None,
    events: Annotated[
        str | None, Option(metavar="LIST", help="Event types to keep, such as 50000001-50000003.")
    ] = None,
    min_burst: Annotated[str | None, Option(metavar="TIME", help="Leave out shorter Running states.")] = None,
    quiet: Quiet = False,
) -> None:
    """Write a part of a run as a well-formed trace."""
    with show_progress(quiet=quiet):
        cut = traceprism.trim(
            folder,
            output,
            begin=begin,
            end=end,
            iterations=iterations,
            max_size=max_size,
            region=region,
            ranks=ranks,
            event_types=events,
            min_burst=min_burst or 0,
        )
    show([text.cut_line(cut)])


def synth(
    context: typer.Context,
    output: OutputTrace,
    ranks: int = 8,
    iterations: int = 100,
    size: Annotated[str | None, Option(metavar="SIZE", help="Such as 2GB; it sets the iterations.")] = None,
    phases: Annotated[int, Option(help="Bursts per iteration, each of its own cluster.")] = 3,
    inner: Annotated[int, Option(help="Iterations of a solver nested in each iteration.")] = 0,
    period: Annotated[str, Option(metavar="TIME", help="Computation per iteration.")] = "10ms",
    jitter: Annotated[float, Option(help="Spread of a burst's length between iterations.")] = 0.02,
    drift: Annotated[float, Option(help="Change of the period from the first iteration to the last.")] = 0.0,
    imbalance: Annotated[float, Option(help="How much more the last rank computes than the mean.")] = 0.1,
    noise: Annotated[float, Option(help="Share of iterations in which a rank is held up.")] = 0.0,
    latency: Annotated[str | None, Option(metavar="TIME", help="Of every call; by default a fast network.")] = None,
    chain: Annotated[float, Option(help="Work that the ranks do one after another, as a share of the period.")] = 0.0,
    slow_rank: Annotated[float, Option(help="How much longer the middle rank takes for the same work.")] = 0.0,
    ipc_drift: Annotated[float, Option(help="Change of the IPC from the first iteration to the last.")] = 0.0,
    counters: bool = True,
    calls: bool = True,
    callers: bool = True,
    seed: int = 0,
    quiet: Quiet = False,
) -> None:
    """Write the trace of a made-up program with a known structure."""
    program = {name: value for name, value in context.params.items() if name not in ("output", "quiet")}
    with show_progress(quiet=quiet):
        truth = traceprism.synthesize(output, **program)
    planted = f"{ranks:,} ranks, {truth['program']['iterations']:,} iterations, {format_duration(truth['duration_ns'])}"
    show([f"{printable(str(output))}: {planted}, {format_size(output.stat().st_size)}"])
