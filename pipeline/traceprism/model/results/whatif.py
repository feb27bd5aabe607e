"""What `whatif` returns."""

from typing import Annotated, TypedDict


class WhatIf(TypedDict):
    """The focus, replayed with changes."""

    runtime_ns: Annotated[int, "Its measured time"]
    predicted_ns: Annotated[int, "Its time with the changes"]
    gain: Annotated[float, "The share of its time that they save; negative if they cost time"]
