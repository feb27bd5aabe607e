"""Hash tables on int64 keys, for the look-ups and sums that every burst goes through."""

from dataclasses import dataclass

import numpy as np

from traceprism.support.arrays import EMPTY_SLOT, find_slot, hash_slots
from traceprism.support.jit import kernel

_SLACK = 4  # a table this much larger than it must be seldom probes twice, which is what costs time


@dataclass(frozen=True)
class Lookup:
    """Finds each key's position among n distinct keys. A key that is not among them gets n."""

    slots: np.ndarray
    positions: np.ndarray

    @classmethod
    def of(cls, keys: np.ndarray) -> Lookup:
        slots = hash_slots(min(_SLACK * len(keys), max(len(keys), 1 << 16)))
        positions = np.full(len(slots), len(keys), np.int32)
        _insert(keys, slots, positions)
        return cls(slots, positions)

    def __call__(self, keys: np.ndarray) -> np.ndarray:
        """Overwrites `keys` with their positions."""
        _look_up(keys, self.slots, self.positions)
        return keys


@kernel
def _insert(keys: np.ndarray, slots: np.ndarray, positions: np.ndarray) -> None:
    for row in range(len(keys)):
        slot = find_slot(slots, keys[row])
        slots[slot], positions[slot] = keys[row], row


@kernel
def _look_up(keys: np.ndarray, slots: np.ndarray, positions: np.ndarray) -> None:
    for row in range(len(keys)):
        keys[row] = positions[find_slot(slots, keys[row])]


class KeyedSums:
    """Running counts and sums by key."""

    def __init__(self, capacity: int = (1 << 14) - 1) -> None:
        self._slots, self._held = hash_slots(capacity), 0
        self._totals = np.zeros((len(self._slots), 2))

    def add(self, keys: np.ndarray, values: np.ndarray, counts: np.ndarray | None = None) -> None:
        counts, row = np.empty(0) if counts is None else counts, 0
        while True:
            row, self._held = _add(keys, values, counts, row, self._held, self._slots, self._totals)
            if row == len(keys):
                return
            larger, (held, held_counts, sums) = KeyedSums(len(self._slots)), self.result()
            larger.add(held, sums, held_counts)
            self._slots, self._totals = larger._slots, larger._totals

    def result(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The keys in order, their counts and their sums."""
        used = np.flatnonzero(self._slots != EMPTY_SLOT)
        used = used[np.argsort(self._slots[used])]
        return self._slots[used], self._totals[used, 0], self._totals[used, 1]


@kernel
def _add(
    keys: np.ndarray, values: np.ndarray, counts: np.ndarray, row: int, held: int, slots: np.ndarray, totals: np.ndarray
) -> tuple[int, int]:
    """Add from `row` on, until the table is too full. Returns the next row, and the keys held."""
    while row < len(keys) and held * _SLACK < len(slots):
        slot = find_slot(slots, keys[row])
        held += slots[slot] == EMPTY_SLOT
        slots[slot] = keys[row]
        totals[slot, 0] += counts[row] if len(counts) else 1.0
        totals[slot, 1] += values[row]
        row += 1
    return row, held
