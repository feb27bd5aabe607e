"""Counting the event types and states of a trace as it is read."""

import numpy as np

from traceprism.support.arrays import EMPTY_SLOT, find_slot, hash_slots
from traceprism.support.jit import tight_kernel

MAX_DISTINCT = 1 << 16  # event types, and states


class Census:
    """How often each key occurs."""

    def __init__(self) -> None:
        self._slots = hash_slots(MAX_DISTINCT)
        self._counts = np.zeros(len(self._slots), np.int64)
        self.distinct = 0

    def add(self, keys: np.ndarray) -> None:
        """It stops counting once `distinct` passes MAX_DISTINCT."""
        self.distinct = _tally(keys.view(np.uint32), self._slots, self._counts, self.distinct)

    def items(self) -> list[tuple[int, int]]:
        """Keys, as unsigned 32-bit numbers, and their counts."""
        used = np.flatnonzero(self._slots != EMPTY_SLOT)
        return list(zip(self._slots[used].tolist(), self._counts[used].tolist(), strict=True))


@tight_kernel
def _tally(keys: np.ndarray, slots: np.ndarray, counts: np.ndarray, distinct: int) -> int:
    for key in keys:
        slot = find_slot(slots, np.int64(key))  # type: ignore[arg-type]
        if slots[slot] == EMPTY_SLOT:
            slots[slot], distinct = key, distinct + 1
            if distinct > MAX_DISTINCT:
                break
        counts[slot] += 1
    return distinct
