"""A part of a run: a stretch of time on some tracks."""

from dataclasses import dataclass

lazy import numpy as np


@dataclass(frozen=True)
class Window:
    """Times begin <= t < end on threads first_thread <= thread < end_thread."""

    begin: int = 0
    end: int = 2**63 - 1
    first_thread: int = 0
    end_thread: int = 2**31 - 1

    def holds(self, time: np.ndarray) -> np.ndarray:
        return (time >= self.begin) & (time < self.end)


EVERYTHING = Window()
