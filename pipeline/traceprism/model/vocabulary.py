"""What a trace's records mean.

Every format's reader stores states, events and messages as numbers. Its *vocabulary* says what the numbers mean, and
is all that the derivation of spans knows of a format.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple, Protocol

lazy import numpy as np

from traceprism.model.contexts import Frame
from traceprism.model.operations import CallKind, Operation
from traceprism.model.system import System

RUNNING = 1  # every reader stores computation as this state

Event = tuple[int, int]  # a type and a value


class Role(IntEnum):
    """What the events of one type mean. Stores hold these numbers."""

    NONE = 0
    COUNTER = 1  # the increase since the thread's previous reading
    COUNTER_SET = 2  # the readings that follow at this time are baselines
    CALL = 3  # non-zero enters a call and ends the previous one, zero leaves
    NESTED_CALL = 4  # non-zero enters a call within the previous one, zero leaves the innermost
    CALLER = 5  # a function on the stack of the call entered at this time
    CALLER_LINE = 6  # a source line on that stack
    COMMUNICATOR = 7  # of the call entered at this time: a positive number that all its members share
    METRIC = 8  # a sample of a sensor or of a running total
    IO_BYTES = 9  # the size of an I/O call
    BYTES = 10  # sent or received by the collective or one-sided call entered at this time; the larger counts
    ROOT = 11  # that collective's root, as a rank of the whole run, counted from 1
    IS_ROOT = 12  # non-zero on that collective's root
    SAMPLE = 13  # all or part of the stack that was sampled at this time
    POLLING_TIME = 20  # the time in failed polls, which were not recorded, since the last such event
    POLL_MISSES = 21  # 0 at the first of those polls, and then their number
    MPI_TIME = 22  # the time in MPI calls, which were not recorded, since the last such event


class Covers(IntEnum):
    """What time the value of a metric is about. Stores hold these numbers."""

    UNSAID = 0  # its own instant, or else the label tells
    PAST_LEVEL = 1  # it held since the previous value
    PAST_INCREASE = 2  # it was gained since the previous value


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
    covers: int = Covers.UNSAID
    cpu_time: bool = False  # a counter of the nanoseconds that the thread was on a CPU
    marks_work: bool = False  # a call of a task runtime: a thread computes only while the innermost is a TASK


@dataclass(frozen=True)
class StateType:
    state: int
    label: str
    kind: int = 0  # the CallKind that this state stands in for, where no event records such calls


class Callee(NamedTuple):
    """What a call's event enters."""

    name: str
    kind: CallKind
    operation: Operation
    defined: Frame | None = None  # its own file and line


class Vocabulary(Protocol):
    @property
    def event_types(self) -> Sequence[EventType]:
        """Those that occur, in rising order."""

    @property
    def state_types(self) -> Sequence[StateType]:
        """Those that occur, in rising order."""

    def callee(self, entry: Event) -> Callee:
        """For an event whose role is CALL or NESTED_CALL."""

    def stack(self, events: Sequence[Event]) -> tuple[Frame, ...]:
        """The frames, outermost first, that the CALLER and CALLER_LINE events of a call name, or those of a SAMPLE."""

    def system(self) -> System:
        """Only writers ask for it."""

    def tracks(self) -> dict[str, np.ndarray]:
        """Each track's `kind` (a TrackKind), and its `device` within its rank or else NO_DEVICE."""
