"""The *scopes* that the tree is summed over: the run, the focus and each loop.

Scopes overlap, so time is cut into *classes*: all instants of one class lie in the same scopes. One pass sums by class,
and a scope is then the sum of its classes.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

RUN, FOCUS = "run", "focus"
MAX_SCOPES = 62  # a bit for each in an int64

_LIMITS = np.iinfo(np.int64)


def loop_scope(region: int) -> str:
    """The name of the scope of the loop with this id."""
    return f"loop {region}"


@dataclass(frozen=True, eq=False)
class Scopes:
    """The time from `edges[i]` to `edges[i + 1]` is of the class `classes[i]`. The edges span all time."""

    names: list[str]
    edges: np.ndarray
    classes: np.ndarray
    members: np.ndarray  # by scope and class: 1.0 if the class lies in the scope

    @classmethod
    def of(cls, stretches: Mapping[str, np.ndarray]) -> Self:
        """From each scope's sorted, disjoint (n, 2) stretches. All are clipped to the first scope."""
        edges = np.unique(np.concatenate([[_LIMITS.min, _LIMITS.max], *(part.ravel() for part in stretches.values())]))
        masks = np.zeros(len(edges) - 1, np.int64)
        for bit, part in enumerate(stretches.values()):
            masks |= (np.searchsorted(part.ravel(), edges[:-1], "right") & 1) << bit
        masks *= masks & 1
        changes = np.r_[True, masks[1:] != masks[:-1]]
        distinct, classes = np.unique(masks[changes], return_inverse=True)
        members = distinct >> np.arange(len(stretches))[:, None] & 1
        return cls(list(stretches), edges[np.r_[changes, True]], classes, members.astype(float))

    @property
    def timeline(self) -> tuple[np.ndarray, np.ndarray]:
        """The edges and classes, as kernels take them."""
        return self.edges, self.classes

    @property
    def class_count(self) -> int:
        return self.members.shape[1]

    @property
    def durations(self) -> np.ndarray:
        """The length of each scope."""
        return self.members @ np.bincount(self.classes[1:-1], np.diff(self.edges[1:-1]), self.class_count)
