"""Between an archive's ticks and the store's nanoseconds, outside the interpreter."""

from dataclasses import dataclass

import numpy as np

from traceprism.support.jit import kernel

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
        return _rescaled(ticks, self.origin_ticks, self.ns_per_tick, 1 + self.drift, self.origin_ns + self.offset_ns)

    def ticks_at(self, nanoseconds: np.ndarray) -> np.ndarray:
        """The nearest ticks of the aligned clock."""
        return _rescaled(nanoseconds, self.origin_ns, 1 / self.ns_per_tick, 1.0, self.origin_ticks)

    def aligned(self, ticks: np.ndarray) -> np.ndarray:
        return self.ticks_at(self.nanoseconds(ticks)) if self.offset_ns or self.drift else np.maximum(ticks, 0)


@kernel
def _rescaled(times: np.ndarray, origin: int, scale: float, stretch: float, new_origin: int) -> np.ndarray:
    rescaled = np.empty(len(times), np.int64)
    for row in range(len(times)):
        elapsed = min(max((times[row] - origin) * scale * stretch, -_LIMIT), _LIMIT)
        rescaled[row] = np.maximum(new_origin + np.int64(np.rint(elapsed)), 0)
    return rescaled
