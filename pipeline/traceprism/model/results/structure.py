"""A run's loops, and the phases around them."""

from collections.abc import Iterable, Sequence
from typing import Annotated, Literal, ReadOnly, TypedDict

from traceprism.model.results.efficiency import Efficiency, MeasuredEfficiency

SURE_CONFIDENCE = 0.9  # of the loops at this confidence or more, at least nine in ten are real
_MAIN_SHARE = 0.5  # of the time of a run's longest loop

type PhaseKind = Literal["start-up", "loop", "output", "other"]


class SamplingPlan(TypedDict):
    """[How often to sample](structure.md#sampling) a loop, and the error that gives beside two other schemes."""

    metric: Annotated[Literal["ipc", "parallel_efficiency"], "What the errors are of: IPC, if there are counters"]
    frequency_hz: Annotated[float, "Samples per second; each is one whole iteration"]
    every_iterations: Annotated[int, "The same, in iterations"]
    time_share: Annotated[float, "The budget: the share of the loop that is observed"]
    error: Annotated[float | None, "The plan's mean relative error over all starting offsets"]
    shape_frequency_hz: Annotated[float | None, "The frequency that shows the shape of an iteration"]
    systematic_error: Annotated[float | None, "The error of about 30 evenly spaced intervals, at the same budget"]
    simpoint_error: Annotated[float | None, "The error of as many intervals, chosen by k-means"]


class MeasuredRegion(TypedDict):
    """A loop, as it is known before the replay."""

    id: Annotated[int, "From 1"]
    parent: Annotated[int | None, "The loop that holds it; null at the top"]
    begin_ns: Annotated[int, "The begin of its first iteration"]
    end_ns: Annotated[int, "The end of its last"]
    iterations: Annotated[int, "Their number"]
    period_ns: Annotated[int, "The mean iteration"]
    median_period_ns: Annotated[int, "The median iteration"]
    period_cv: Annotated[float, "The coefficient of variation of the iterations' length"]
    drift: Annotated[float, "[The change of period](structure.md#perturbations-and-drift) over the loop"]
    drifts: Annotated[bool, "Whether that is large, and beyond the scatter"]
    perturbed_iterations: Annotated[dict[str, int], "Their number, by [cause](structure.md#perturbations-and-drift)"]
    efficiency: ReadOnly[Annotated[MeasuredEfficiency, "Over its iterations"]]
    confidence: Annotated[float, "[A score](structure.md#confidence) from 0 to 1"]
    evidence: Annotated[list[str], "What shows the loop, the detector first"]
    autocorrelation: Annotated[dict[str, float], "Each signal's correlation at the period"]
    sampling: Annotated[SamplingPlan | None, "Null for a nested loop"]


class Region(MeasuredRegion):
    """A loop. A nested loop is one region across all iterations of its parent."""

    efficiency: ReadOnly[Annotated[Efficiency, "Over its iterations"]]
    function: Annotated[str | None, "[The user's function](call-tree.md#names) that holds its iterations"]


class Phase(TypedDict):
    """One of the consecutive stretches that make up a run."""

    kind: Annotated[PhaseKind, "What the run does there"]
    begin_ns: Annotated[int, "Its begin"]
    end_ns: Annotated[int, "Its end"]
    region: Annotated[int | None, "The id of the loop, if it is one"]


class Structure(TypedDict):
    """What the structure stage returns."""

    regions: Annotated[list[MeasuredRegion], "One per loop, parents first"]
    phases: Annotated[list[Phase], "In time order"]


def is_doubtful(loop: MeasuredRegion) -> bool:
    """A doubtful loop may not be real, or may be miscounted. It is shown, but nothing rests on it."""
    return loop["confidence"] < SURE_CONFIDENCE


def main_loop[R: MeasuredRegion](regions: Iterable[R]) -> R | None:
    """The loop that takes the most time."""
    return max(regions, key=lambda region: region["efficiency"]["runtime_ns"], default=None)


def is_main(loop: MeasuredRegion, regions: Iterable[MeasuredRegion]) -> bool:
    """True for a loop that can stand for its run: it is not doubtful, it computes, and no other is far longer."""
    longest, usage = (main_loop(regions) or loop)["efficiency"], loop["efficiency"]
    is_long = usage["runtime_ns"] >= _MAIN_SHARE * longest["runtime_ns"]
    return is_long and usage["useful_total_ns"] > 0 and not is_doubtful(loop)


def sure_main_loop[R: MeasuredRegion](regions: Sequence[R]) -> R | None:
    """The longest loop that can stand for its run. It may be nested in a doubtful one."""
    return main_loop(loop for loop in regions if is_main(loop, regions))
