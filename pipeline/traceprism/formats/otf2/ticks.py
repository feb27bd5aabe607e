"""Between an archive's ticks and the store's nanoseconds, outside the interpreter."""

from dataclasses import dataclass

import numpy as np

_LIMIT = 3e18  # of a time, so that a sum of two fits in 64 bits


@dataclass(frozen=True)
class LocationClock:
    """One location's clock. Its `offset_ns` and `drift` are what aligned it with rank 0's."""

    origin_ticks: int
    origin_ns: int
    ns_per_tick: float
    offset_ns: int = 0
    drift: float = 0.0

    def nanoseconds(self, ticks: np.ndarray) -> np.ndarray:
        """The store's times for those that `otf2-print` shows. The arithmetic is the interpreter's."""
        elapsed = ((ticks - self.origin_ticks) * self.ns_per_tick * (1 + self.drift)).clip(-_LIMIT, _LIMIT)
        return (self.origin_ns + self.offset_ns + np.rint(elapsed).astype(np.int64)).clip(min=0)

    def ticks_at(self, nanoseconds: np.ndarray) -> np.ndarray:
        """The nearest ticks of the aligned clock."""
        elapsed = ((nanoseconds - self.origin_ns) / self.ns_per_tick).clip(-_LIMIT, _LIMIT)
        return (self.origin_ticks + np.rint(elapsed).astype(np.int64)).clip(min=0)

    def aligned(self, ticks: np.ndarray) -> np.ndarray:
        return self.ticks_at(self.nanoseconds(ticks)) if self.offset_ns or self.drift else ticks.clip(min=0)
