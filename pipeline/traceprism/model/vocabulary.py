"""What a trace's records mean."""

from dataclasses import dataclass
from enum import IntEnum

RUNNING = 1  # the state of useful computation


class Role(IntEnum):
    """What the events of one type mean."""

    NONE = 0
    COUNTER = 1  # the increase since the thread's previous reading
    COUNTER_SET = 2  # the readings that follow at this time are baselines
    CALL = 3  # non-zero enters a call and ends the previous one, zero leaves
    NESTED_CALL = 4  # non-zero enters a call within the previous one, zero leaves the innermost
    CALLER = 5  # a function on the stack of the call entered at this time
    CALLER_LINE = 6  # a source line on that stack
    COMMUNICATOR = 7  # of the collective entered at this time: a positive number that all its members share
    METRIC = 8  # a sample of a sensor or of a running total
    IO_BYTES = 9  # the size of an I/O call


@dataclass(frozen=True)
class EventType:
    type: int
    label: str
    count: int
    role: int = Role.NONE
    kind: int = 0  # the CallKind of a call
    column: str | None = None  # a counter's column among the bursts; `instructions` and `cycles` are canonical
    unit: str | None = None  # a metric's, if the trace declares it
    floating: bool = False  # a metric whose values are the bit patterns of float64


@dataclass(frozen=True)
class StateType:
    state: int
    label: str
    kind: int = 0  # the CallKind that this state stands in for, where no event records such calls
