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


class CallCost(TypedDict):
    """The MPI calls from one place, in the focus and over all ranks."""

    name: Annotated[str, "The call"]
    function: Annotated[str | None, "The user's function that makes it"]
    description: Annotated[str, "Both, with the source line"]
    calls: Annotated[int, "How many there are"]
    bytes: Annotated[int, "Those that they receive; for a collective or one-sided call, those that it passes"]
    wait_ns: Annotated[int, "Their waiting for other ranks"]
    wait_kind: Annotated[WaitKind | None, "What most of that is for"]
    moving_ns: Annotated[int, "Their other time, where the trace shows their partners"]
    polling_ns: Annotated[int, "Their other time, if they are polls"]
    opaque_ns: Annotated[int, "Their other time, where it does not show their partners"]


class MpiTimes(TypedDict):
    """The parts of the time in MPI."""

    wait_ns: Annotated[int, "Waiting for other ranks"]
    transfer_ns: Annotated[int, "What the network and the library [can plausibly need](efficiency.md#time-in-mpi)"]
    polling_ns: Annotated[int, "In polls that no late rank explains"]
    io_ns: Annotated[int, "In collective I/O, after the last rank has arrived"]
    opaque_ns: Annotated[int, "In calls whose partners the trace does not show"]
    unexplained_ns: Annotated[int, "The rest"]
    calls: Annotated[list[CallCost], "The 32 places with most time"]


class MpiTime(MpiTimes):
    """[What the focus's time in MPI is](efficiency.md#time-in-mpi), over all ranks."""

    least_runtime_ns: Annotated[int, "The focus's time on an ideal network, with only the dependencies that are known"]


class Communication(TypedDict):
    """The totals of [the communication matrix](efficiency.md#the-communication-matrix)."""

    messages: Annotated[int, "Point-to-point messages"]
    bytes: Annotated[int, "Their total size"]
    pairs: Annotated[int, "The rows of the matrix: pairs of ranks that communicate"]
    ranks_per_block: Annotated[int, "The neighbouring ranks that count as the first of them; 1 up to 4 million pairs"]
