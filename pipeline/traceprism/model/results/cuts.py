"""Traces cut from a run."""

from typing import Annotated, TypedDict, cast


class CutError(TypedDict):
    """How far a cut is from the loop that it stands for."""

    parallel_efficiency: Annotated[float | None, "The cut's minus the loop's"]
    load_balance: Annotated[float | None, "Likewise"]
    communication_efficiency: Annotated[float | None, "Likewise"]
    ipc: Annotated[float | None, "The cut's over the loop's, minus 1"]
    period: Annotated[float, "Likewise, for the mean iteration"]


class WorstError(TypedDict):
    """The error of a cut that is furthest past what a match allows."""

    of: Annotated[str, "The name of a field of [CutError](#cuterror)"]
    error: Annotated[float, "Its value"]


class KeptRanks(TypedDict):
    """[The ranks that stand for all](trimming.md#wide-runs) in a cut that would be too large."""

    ranks: Annotated[list[int], "In rising order"]
    weights: Annotated[list[int], "How many ranks each stands for"]
    culprits: Annotated[list[int], "Those of them that compute most"]


class WindowCut(TypedDict):
    """A stretch of the run, written as a trace."""

    path: Annotated[str, "The file; in a summary, relative to `DIR`"]
    begin_ns: Annotated[int, "Where it begins in the run"]
    end_ns: Annotated[int, "Where it ends"]
    bytes: Annotated[int, "Its size"]


class KindCut(WindowCut):
    """One iteration that stands for [those of its kind](trimming.md#kinds-of-iteration)."""

    iteration: Annotated[int, "From 1"]
    calls: Annotated[int, "Its calls, on the thread that was read"]
    iterations_like_it: Annotated[int, "How many the kind has"]
    weight: Annotated[float, "The kind's share of the loop's time"]
    parallel_efficiency: Annotated[float | None, "Of this iteration. Their weighted sum is about the loop's"]
    kept_ranks: Annotated[KeptRanks | None, "Null if it has all ranks"]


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
    worst_error: WorstError
    matches: Annotated[
        bool, "Whether all its errors are [within the tolerance](trimming.md#the-representative-iterations)"
    ]
    kept_ranks: Annotated[KeptRanks | None, "Null if it has all ranks"]
    kinds: Annotated[list[KindCut], "Empty unless the loop has iterations of several kinds"]


# What an error counts for against the tolerance: parallel efficiency comes first, and the mean iteration time last.
ERROR_WEIGHTS = {
    "parallel_efficiency": 1,
    "load_balance": 0.5,
    "communication_efficiency": 0.5,
    "ipc": 0.5,
    "period": 0.05,
}


def worst_error(error: CutError) -> WorstError:
    """The largest error by its weight."""
    errors = {name: value or 0.0 for name, value in cast(dict[str, float | None], error).items()}
    name = max(errors, key=lambda name: abs(errors[name]) * ERROR_WEIGHTS[name])
    return {"of": name, "error": errors[name]}


def is_within(error: CutError, tolerance: float) -> bool:
    """Whether a cut with these errors matches its loop."""
    worst = worst_error(error)
    return abs(worst["error"]) * ERROR_WEIGHTS[worst["of"]] <= tolerance


def describe_error(worst: WorstError) -> str:
    """`period off by 12%`, or `load balance off by 0.31 points`."""
    if worst["of"] in ("ipc", "period"):
        return f"{worst['of'].replace('ipc', 'IPC')} off by {abs(worst['error']):.1%}"
    return f"{worst['of'].replace('_', ' ')} off by {100 * abs(worst['error']):.2f} points"
