"""The neutral model that analyses read, whatever format the trace had."""

from dataclasses import dataclass
from enum import IntEnum
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy as np

RUNNING = 1  # the state of useful computation


class CallKind(IntEnum):
    MPI_P2P = 1
    MPI_COLLECTIVE = 2
    MPI_OTHER = 3
    MPI_IO = 4
    THREADING = 5  # OpenMP and pthread runtime calls
    ACCELERATOR = 6
    FUNCTION = 7  # user and outlined functions: computation, not overhead
    OTHER = 8
    IO = 9
    FLUSH = 10  # the tracer writing its buffer
    UNTRACED = 11  # tracing switched off


MPI_KINDS = (CallKind.MPI_P2P, CallKind.MPI_COLLECTIVE, CallKind.MPI_OTHER, CallKind.MPI_IO)
IO_KINDS = (CallKind.MPI_IO, CallKind.IO)
PERTURBING_KINDS = (*IO_KINDS, CallKind.FLUSH, CallKind.UNTRACED)


def kind_mask(kinds: tuple[CallKind, ...]) -> list[bool]:
    """Indexed by kind: whether it is one of `kinds`."""
    return [kind in kinds for kind in range(max(CallKind) + 1)]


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


@dataclass(frozen=True)
class Window:
    """Times begin <= t < end on threads first_thread <= thread < end_thread."""

    begin: int = 0
    end: int = 2**63 - 1
    first_thread: int = 0
    end_thread: int = 2**31 - 1

    def holds(self, time: "np.ndarray") -> "np.ndarray":
        return (time >= self.begin) & (time < self.end)


EVERYTHING = Window()
