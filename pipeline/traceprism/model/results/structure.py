"""A run's loops, and the phases around them."""

from collections.abc import Iterable
from typing import Annotated, Literal, ReadOnly, TypedDict

from traceprism.model.results.efficiency import Efficiency, MeasuredEfficiency, UsageFactors

SURE = 0.9  # of the loops at this confidence or more, at least nine in ten are real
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


class RankGroup(TypedDict):
    """Ranks that go through a loop together, and run other code in it than the rest."""

    ranks: Annotated[str, "As text such as `0-3,8`"]
    count: Annotated[int, "How many those are"]
    efficiency: Annotated[UsageFactors, "Of these ranks alone, over the loop's iterations"]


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
    drift: Annotated[float, "[The period at its end](structure.md#drift) over that at its begin, minus 1"]
    drifts: Annotated[bool, "Whether that is large, and beyond the scatter"]
    perturbed_iterations: Annotated[dict[str, int], "Their number, by [cause](structure.md#why-an-iteration-is-slow)"]
    slow_iterations: Annotated[dict[str, int] | None, "The number of the other slow ones, by cause"]
    ranks: Annotated[str | None, "[The ranks that run it](structure.md#groups-of-ranks); null for all"]
    rank_count: Annotated[int | None, "How many those are; null for all"]
    groups: Annotated[list[RankGroup], "Empty unless some of its ranks run other code than the rest"]
    efficiency: ReadOnly[Annotated[MeasuredEfficiency, "Over its iterations"]]
    confidence: Annotated[float, "[How sure it is](structure.md#confidence) that this is a loop of the program, 0 to 1"]
    doubtful: Annotated[bool, "Whether that is under 0.9. No cut, finding or study then rests on it"]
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


def is_doubtful(region: MeasuredRegion) -> bool:
    """Whether nothing may rest on this loop."""
    return region["doubtful"]


def sure_loops[R: MeasuredRegion](regions: Iterable[R]) -> list[R]:
    """The outermost loops that are not doubtful. `regions` has parents first, as a summary does."""
    outermost: list[R] = []
    covered: set[int | None] = set()
    for region in regions:
        if region["parent"] not in covered and not is_doubtful(region):
            outermost.append(region)
        if region["parent"] in covered or not is_doubtful(region):
            covered.add(region["id"])
    return outermost


def main_loop[R: MeasuredRegion](regions: Iterable[R]) -> R | None:
    """The loop that cuts, findings and studies rest on: of the sure ones, that which takes most of the ranks' time."""
    return max(
        sure_loops(regions),
        key=lambda region: region["efficiency"]["runtime_ns"] * (region["rank_count"] or 1),
        default=None,
    )


def is_main(loop: MeasuredRegion, regions: Iterable[MeasuredRegion]) -> bool:
    """True for a loop that can stand for its run: it is not doubtful, it computes, and no other is far longer."""
    longest, usage = (main_loop(regions) or loop)["efficiency"], loop["efficiency"]
    is_long = usage["runtime_ns"] >= _MAIN_SHARE * longest["runtime_ns"]
    return is_long and usage["useful_total_ns"] > 0 and not is_doubtful(loop)
