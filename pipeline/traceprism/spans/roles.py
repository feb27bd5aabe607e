"""A vocabulary as the tables that kernels look things up in."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from traceprism.model.vocabulary import EventType, Role, StateType
from traceprism.model.window import Window
from traceprism.support.arrays import hash_slots, index_keys

STATE_TYPE = -1  # the event type of a call that a state stands in for


@dataclass(frozen=True, eq=False)
class Roles:
    """What workers need of a vocabulary: the event types and states that bursts and calls are made from."""

    event_types: tuple[EventType, ...]
    state_types: tuple[StateType, ...]
    rank: np.ndarray  # of each thread
    run: Window

    @cached_property
    def counters(self) -> list[str]:
        return [event.column for event in self.event_types if event.column]

    @cached_property
    def cpu_clock(self) -> str | None:
        """The counter of time on a CPU."""
        return next((event.column for event in self.event_types if event.cpu_time), None)

    @cached_property
    def operands(self) -> list[str]:
        """The optional columns of calls that some event fills."""
        present = {event.role for event in self.event_types}
        return ["bytes"] * (Role.BYTES in present) + ["root"] * bool(present & {Role.ROOT, Role.IS_ROOT})

    @cached_property
    def standing_in(self) -> list[int]:
        """The states that stand in for calls, in rising order."""
        return [state.state for state in self.state_types if state.kind]

    @cached_property
    def channels(self) -> list[EventType]:
        """One per type of call event, then one per state that stands in for calls."""
        calls = [event for event in self.event_types if event.role in (Role.CALL, Role.NESTED_CALL)]
        return calls + [EventType(STATE_TYPE, s.label, 0, Role.CALL, s.kind) for s in self.state_types if s.kind]

    @cached_property
    def meanings(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A hash table from event type to role, and to its counter's or channel's number."""
        slots = hash_slots(8 * len(self.event_types))
        places = index_keys(np.array([event.type for event in self.event_types], np.int64), slots)
        roles, columns = np.zeros(len(slots), np.int8), np.zeros(len(slots), np.int16)
        numbers = {event.type: number for number, event in enumerate(self.channels)}
        numbers |= {event.type: self.counters.index(event.column) for event in self.event_types if event.column}
        roles[places] = [event.role for event in self.event_types]
        columns[places] = [numbers.get(event.type, 0) for event in self.event_types]
        return slots, roles, columns
