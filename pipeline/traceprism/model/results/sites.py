"""The places in a program that results point at, and how they are put in words."""

import re
from typing import Annotated, TypedDict

_BINARY_ONLY = re.compile(r"\?\?:0 \[\?\?:0, (?:.*/)?(.+)\]")
_LINE_FIRST = re.compile(r"(\d+) \(([^,]+?)(?:, .*)?\)")


class CallSite(TypedDict):
    """A call, and the place that it is made from."""

    call: Annotated[str, "The function called"]
    location: Annotated[str | None, "Its source line, as the trace labels it"]


def source_line(location: str | None) -> str | None:
    """A trace's `12 (solve.c, binary)` as `solve.c:12`. Line 0 is an unknown line.

    Without debugging information, Extrae names only the binary, so that is given. Any other label stays as it is.
    """
    if match := _BINARY_ONLY.fullmatch(location or ""):
        return match[1]
    if not (match := _LINE_FIRST.fullmatch(location or "")):
        return location
    return match[2] if match[1] == "0" else f"{match[2]}:{match[1]}"


def call_at(name: str, location: str | None) -> str:
    """`MPI_Send at solve.c:12`, or the name alone if the place is unknown."""
    return f"{name} at {source_line(location)}" if location else name
