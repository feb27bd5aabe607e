"""Traces cut from a run."""

from typing import Annotated, TypedDict


class CutError(TypedDict):
    """How far a cut is from the loop that it stands for."""

    parallel_efficiency: Annotated[float | None, "The cut's minus the loop's"]
    load_balance: Annotated[float | None, "Likewise"]
    communication_efficiency: Annotated[float | None, "Likewise"]
    ipc: Annotated[float | None, "The cut's over the loop's, minus 1"]
    period: Annotated[float, "Likewise, for the mean iteration"]


class WindowCut(TypedDict):
    """A stretch of the run, written as a trace."""

    path: Annotated[str, "The file; in a summary, relative to `DIR`"]
    begin_ns: Annotated[int, "Where it begins in the run"]
    end_ns: Annotated[int, "Where it ends"]
    bytes: Annotated[int, "Its size"]


class LoopCut(WindowCut):
    """[Consecutive iterations](trimming.md#the-representative-iterations) that stand for their loop."""

    region: Annotated[int, "The id of the loop"]
    first_iteration: Annotated[int, "From 1"]
    iterations: Annotated[int, "How many it holds"]
    perturbed_iterations: Annotated[int, "How many of those are perturbed"]
    reduction: Annotated[float, "The trace's size over the cut's"]
    time_reduction: Annotated[float, "The loop's time over the cut's: what to multiply the cut's totals by"]
    weight: Annotated[float, "The loop's share of the run time"]
    error: CutError
