"""The part of a run that the headline and the findings are about."""

from typing import Annotated, Literal, ReadOnly, TypedDict

from traceprism.model.results.efficiency import Efficiency, MeasuredEfficiency

type Chosen = Literal["main loops", "between MPI's start and end", "traced time", "whole run", "requested"]


class MeasuredFocus(TypedDict):
    """The focus, as it is known before the replay."""

    begin_ns: Annotated[int, "Its first instant"]
    end_ns: Annotated[int, "Its last. It may have gaps, so its length is `efficiency.runtime_ns`"]
    regions: Annotated[list[int], "The loops that it consists of, if it was chosen by them"]
    chosen: Annotated[Chosen, "Why it is the focus"]
    efficiency: ReadOnly[Annotated[MeasuredEfficiency, "Over the focus"]]


class Focus(MeasuredFocus):
    """[The part of the run](efficiency.md#the-focus) that the headline and the findings are about."""

    efficiency: ReadOnly[Annotated[Efficiency, "Over the focus"]]


def focus_name(focus: MeasuredFocus) -> str:
    """As a sentence calls it: `loop 2`, `the main loops`, `the run` or `the focus`."""
    if len(focus["regions"]) == 1:
        return f"loop {focus['regions'][0]}"
    return "the main loops" if focus["regions"] else "the run" if focus["chosen"] == "whole run" else "the focus"


def scope_name(focus: MeasuredFocus) -> str:
    """What a sentence calls the time over which devices are judged."""
    return focus_name(focus) if focus["regions"] or focus["chosen"] == "requested" else "the working time"
