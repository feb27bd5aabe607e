"""What the workers of the call tree's pass need to know, as arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from traceprism.calltree import kernels
from traceprism.calltree.outline import Outline
from traceprism.calltree.scopes import Scopes
from traceprism.calltree.traffic import Places
from traceprism.model.operations import ENCLOSING
from traceprism.model.tracks import TrackKind
from traceprism.model.vocabulary import EventType, Role
from traceprism.spans.activity import Activity
from traceprism.support.arrays import Columns, hash_slots, index_keys

CPU, DEVICE, LEFT_OUT = range(3)  # the sides that a track can be on


def track_sides(activity: Activity) -> np.ndarray:
    """The tree covers the threads that efficiencies count, and the devices' streams."""
    sides = np.full(len(activity.tracks["kind"]), LEFT_OUT, np.int8)
    sides[activity.active_threads] = CPU
    sides[activity.tracks["kind"] == TrackKind.DEVICE_STREAM] = DEVICE
    return sides


@dataclass(frozen=True, eq=False)
class TreePlan:
    """Shared by all tasks. `examples` are the thread, begin, end and cluster of the clusters' example bursts."""

    activity: Activity
    scopes: Scopes
    places: Places
    examples: tuple[np.ndarray, ...]
    event_types: Sequence[EventType]
    counters: list[str]
    reads_events: bool  # for samples, or for counters that are read at functions within a burst
    rank: np.ndarray
    side: np.ndarray
    node_count: int
    slots: np.ndarray  # a hash table of the contexts
    nodes: np.ndarray  # by side and slot

    @classmethod
    def of(
        cls,
        activity: Activity,
        outline: Outline,
        scopes: Scopes,
        places: Places,
        examples: tuple[np.ndarray, ...],
        event_types: Sequence[EventType],
    ) -> Self:
        slots = hash_slots(2 * len(outline.on_cpu))
        filled = index_keys(np.array(list(outline.on_cpu), np.int64), slots)
        nodes = np.full((LEFT_OUT + 1, len(slots)), kernels.NO_NODE, np.int32)
        for side, numbers in ((CPU, outline.on_cpu), (DEVICE, outline.on_device)):
            nodes[side, filled] = [numbers[context] for context in outline.on_cpu]
        has_functions = any(site.operation in ENCLOSING for site in activity.index.sites)
        has_samples = any(event.role == Role.SAMPLE for event in event_types)
        counters, rank = activity.counters, activity.thread_totals["rank"]
        reads_events = has_samples or (has_functions and bool(counters))
        tracks = rank, track_sides(activity)
        sources = places, examples, event_types, counters, reads_events
        return cls(activity, scopes, *sources, *tracks, len(outline.nodes), slots, nodes)

    def itself(self) -> Self:
        """As a task, this sends the plan to each worker once."""
        return self

    def nodes_of(self, rows: Columns) -> np.ndarray:
        """The node of each row, from its `thread` and `context`."""
        return kernels.look_up(rows["thread"], rows["context"], self.side, self.slots, self.nodes)

    @property
    def cluster_count(self) -> int:
        return int(self.examples[-1].max(initial=0)) + 1

    @cached_property
    def roles(self) -> dict[int, int]:
        """Of the event types that the tree reads."""
        return {
            event.type: event.role
            for event in self.event_types
            if event.role in (Role.SAMPLE, Role.COUNTER_SET) or event.column in self.counters
        }

    @cached_property
    def meanings(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A hash table of those types, their roles, and each counter's place in `counters`."""
        slots = hash_slots(8 * len(self.roles))
        filled = index_keys(np.array(list(self.roles), np.int64), slots)
        roles, columns = np.zeros((2, len(slots)), np.int64)
        numbers = {
            event.type: self.counters.index(event.column) for event in self.event_types if event.column in self.counters
        }
        roles[filled], columns[filled] = list(self.roles.values()), [numbers.get(number, 0) for number in self.roles]
        return slots, roles, columns
