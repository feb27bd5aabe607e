"""What the signals of a run show."""

from typing import Annotated, TypedDict


class RankGroup(TypedDict):
    """[Ranks that behave alike](structure.md#rank-groups) over time."""

    size: Annotated[int, "Their number"]
    ranks: Annotated[str, "The first 1,000, as text such as `0-3,8`; `ranks/group` in `signals.zarr` has all"]


class Signals(TypedDict):
    """What [`signals.zarr`](#signalszarr) holds."""

    names: Annotated[list[str], "The signals that the trace can give"]
    bin_ns: Annotated[int, "The width of a bin in the global signals"]
    rank_bin_ns: Annotated[int, "The width of a bin in each rank's signals"]
    rank_groups: list[RankGroup]
    unusual_ranks: Annotated[list[int], "Up to 1,000 ranks that are unlike most"]
