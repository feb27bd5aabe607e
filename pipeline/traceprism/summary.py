"""How every reader of `summary.json` understands it. The command line uses this, so it imports nothing costly."""

import re
from collections.abc import Iterable
from typing import Any

Json = dict[str, Any]  # an object of a JSON document

_LINE_FIRST = re.compile(r"(\d+) \(([^,]+?)(?:, .*)?\)")


def main_loop(regions: Iterable[Json]) -> Json | None:
    """The loop that takes the most time."""
    return max(regions, key=lambda region: region["efficiency"]["runtime_ns"], default=None)


def all_factors(efficiency: Json) -> Json:
    """With those of MPI and OpenMP beside the others."""
    return efficiency | (efficiency.get("hybrid") or {})


def rank_factors(efficiency: Json) -> Json:
    """The factors of the ranks, without what their threads lose."""
    return {name.removeprefix("mpi_"): share for name, share in (efficiency["hybrid"] or efficiency).items()}


def source_line(location: str | None) -> str | None:
    """A trace's `12 (solve.c, binary)` as `solve.c:12`. Line 0 is an unknown line. Any other label stays as it is."""
    if not (match := _LINE_FIRST.fullmatch(location or "")):
        return location
    return match[2] if match[1] == "0" else f"{match[2]}:{match[1]}"


def call_at(name: str, location: str | None) -> str:
    return f"{name} at {source_line(location)}" if location else name
