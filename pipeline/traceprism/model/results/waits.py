"""Who waits for whom, and how much the ranks send each other."""

from typing import Annotated, Literal, TypedDict

from traceprism.model.results.sites import Caller

type WaitKind = Literal["late_sender", "late_receiver", "collective"]


class WaitingSite(Caller):
    """A call that waited."""

    name: Annotated[str, "The call"]
    kind: Annotated[WaitKind, "What it waited for"]
    wait_ns: Annotated[int, "Its waiting, over all ranks"]


class AwaitedRank(TypedDict):
    """A rank that others waited for."""

    rank: Annotated[int, "From 0"]
    caused_ns: Annotated[int, "The waiting that it caused directly"]


class AwaitedCluster(TypedDict):
    """A cluster that was waited for: that of the late rank's longest burst since it last waited itself."""

    cluster: Annotated[int | None, "Its id; null for late ranks that had no clustered burst"]
    caused_ns: Annotated[int, "The waiting that it caused directly"]


class Waits(TypedDict):
    """[How long calls waited](efficiency.md#wait-states) for another rank to arrive, over the whole run."""

    total_ns: Annotated[dict[WaitKind, int], "The sum of each kind"]
    sites: Annotated[list[WaitingSite], "The 32 that waited longest"]
    ranks: Annotated[list[AwaitedRank], "The 32 that were waited for longest"]
    clusters: Annotated[list[AwaitedCluster], "The 32 that were waited for longest"]


class Communication(TypedDict):
    """The totals of [the communication matrix](efficiency.md#the-communication-matrix)."""

    messages: Annotated[int, "Point-to-point messages"]
    bytes: Annotated[int, "Their total size"]
    pairs: Annotated[int, "The rows of the matrix: pairs of ranks that communicate"]
    ranks_per_block: Annotated[int, "The neighbouring ranks that count as the first of them; 1 up to 4 million pairs"]
