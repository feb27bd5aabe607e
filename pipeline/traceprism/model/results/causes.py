"""Where waiting begins, and what decides the run time."""

from typing import Annotated, TypedDict


class RankCost(TypedDict):
    """One rank's part."""

    rank: Annotated[int, "From 0"]
    time_ns: Annotated[int, "Over the whole run"]
    focus_ns: Annotated[int, "In the focus"]


class CodePlace(TypedDict):
    """A function's own code, or a call that it makes."""

    function: Annotated[str | None, "The user's function; null where the trace names none"]
    call: Annotated[str | None, "Null for the function's own code. A last row, `other functions`, holds the rest"]


class RootCause(CodePlace):
    """[Work that began waiting](causes.md#root-causes), directly or through the waits that passed it on."""

    cost_ns: Annotated[int, "The waiting that it caused, over all ranks and the whole run"]
    focus_cost_ns: Annotated[int, "The part of that in the focus"]
    ranks: Annotated[list[RankCost], "The 32 ranks on which it caused most"]


class PathFunction(CodePlace):
    """Code on the critical path."""

    time_ns: Annotated[int, "Its time on the path"]
    focus_ns: Annotated[int, "The part of that in the focus"]
    excess_ns: Annotated[int | None, "That part less the mean rank's time in it; null for a call"]
    ranks: Annotated[list[RankCost] | None, "The 32 ranks on which the path spends most time in it; null for a call"]


class CriticalPath(TypedDict):
    """[The chain of work without waiting](causes.md#the-critical-path) that leads to the run's end."""

    length_ns: Annotated[int, "The sum over its functions, which is the run time"]
    functions: Annotated[list[PathFunction], "By falling time in the focus"]


class IdleCause(TypedDict):
    """[Work during which other threads of the rank idle](causes.md#idle-threads)."""

    function: Annotated[str | None, "The user's function; null where the trace names none"]
    parallel: Annotated[bool, "Whether it lies in a parallel region, which is then uneven. If not, it is serial"]
    idle_ns: Annotated[int, "The other threads' idle time, in the focus"]


class Causes(TypedDict):
    """What the causes stage returns."""

    root_causes: Annotated[list[RootCause] | None, "By falling cost in the focus; null where `waits` is"]
    critical_path: Annotated[CriticalPath | None, "Null where `waits` is"]
    idle_threads: Annotated[list[IdleCause] | None, "The 32 largest; null unless ranks have several threads"]
