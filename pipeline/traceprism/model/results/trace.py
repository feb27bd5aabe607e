"""What a trace holds."""

from typing import Annotated, ReadOnly, TypedDict


class RecordCounts(TypedDict):
    """The records of a trace, by kind."""

    states: Annotated[int, "State records"]
    events: Annotated[int, "Events, as type-value pairs"]
    messages: Annotated[int, "Point-to-point messages"]


class StoredTrace(TypedDict):
    """What is known of a trace once it has been read into a store."""

    format: Annotated[str, "The trace's format, such as `prv` or `otf2`"]
    name: Annotated[str, "Its file name"]
    text_bytes: Annotated[int, "Its size, uncompressed"]
    ranks: Annotated[int, "The number of ranks"]
    threads: Annotated[int, "The number of threads that it declares, over all ranks"]
    begin_ns: ReadOnly[Annotated[int | None, "The begin of the first state; null without any"]]
    end_ns: ReadOnly[Annotated[int | None, "The end of the last state"]]
    salvaged: Annotated[str | None, "Where the trace is damaged, if only its readable part was used"]
    records: RecordCounts
    other_records: Annotated[int, "Comments and records of other kinds"]
    counters: Annotated[list[str], "The counters, by the name of their column"]
    otf2_events: Annotated[int | None, "The events of an OTF2 archive; null for other formats"]
    outdated: Annotated[str | None, "What a new ingest would add to a store of an earlier release, as advice"]


class InspectedTrace(StoredTrace):
    """What is known of a trace once its bursts and calls have been derived."""

    set_aside: Annotated[
        dict[str, int],
        "Counts of [faults that were worked around](traces.md#faults-that-are-counted), and of "
        "[what an OTF2 reader left out](otf2.md#what-is-counted)",
    ]


class Trace(InspectedTrace):
    """The trace that was analysed."""

    begin_ns: ReadOnly[Annotated[int, "The begin of the first state"]]
    end_ns: ReadOnly[Annotated[int, "The end of the last state"]]


class ProfileRow(TypedDict):
    """The time in one MPI call, runtime call or user function."""

    name: Annotated[str, "The call or function"]
    kind: Annotated[str, "What it does, such as `mpi_p2p`, `mpi_collective`, `io` or `function`"]
    calls: Annotated[int, "How often it was called"]
    total_ns: Annotated[int, "Its time over all threads, the calls within it included"]
