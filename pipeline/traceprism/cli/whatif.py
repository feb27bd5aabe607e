"""The command that replays a run with changes."""

import json
from typing import Annotated

from typer import Option

import traceprism
from traceprism.cli.commands import Folder
from traceprism.cli.console import show, show_progress
from traceprism.cli.options import Quiet
from traceprism.support.errors import InputError
from traceprism.support.units import format_duration


def whatif(
    folder: Folder,
    latency: Annotated[str | None, Option(metavar="TIME", help="Of a message, such as 2us.")] = None,
    bandwidth: Annotated[str | None, Option(metavar="RATE", help="Such as 10GB/s.")] = None,
    balance: Annotated[list[str] | None, Option(metavar="FUNCTION", help="Spread it evenly; may be repeated.")] = None,
    speed_up: Annotated[
        list[str] | None, Option(metavar="FUNCTION=FACTOR", help="Such as solve=2; may be repeated.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    quiet: Quiet = False,
) -> None:
    """Say what a balanced or faster function, or another network, would gain."""
    factors = dict(map(_factor, speed_up or ()))
    with show_progress(quiet=quiet):
        found = traceprism.whatif(folder, latency=latency, bandwidth=bandwidth, balance=balance or (), speed_up=factors)
    before, after = format_duration(found["runtime_ns"]), format_duration(found["predicted_ns"])
    change = f"{abs(found['gain']):.1%} {'less' if found['gain'] >= 0 else 'more'}"
    show([json.dumps(found, indent=1) if as_json else f"The focus would take {after} in place of {before}: {change}"])


def _factor(text: str) -> tuple[str, float]:
    function, _, factor = text.rpartition("=")  # a C++ operator's name may hold one too
    try:
        return function, float(factor)
    except ValueError:
        raise InputError(f"--speed-up {text}: expected FUNCTION=FACTOR, such as solve=2") from None
