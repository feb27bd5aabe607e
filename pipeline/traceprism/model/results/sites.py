"""The places in a program that results point at."""

from typing import Annotated, TypedDict


class Caller(TypedDict):
    """Where a call is made from."""

    location: Annotated[str | None, "Its source line, as the trace labels it"]
    function: Annotated[str | None, "[The user's function](call-tree.md#names) that makes it"]
    place: Annotated[str | None, "The file and line in that function, or else the nearest that the trace has"]
    description: Annotated[str, "The call, function and place in words"]


class CallSite(Caller):
    """A call, and the place that it is made from."""

    call: Annotated[str, "The function called"]
