"""What a trace says of the machine and the processes that it ran on, for the writers of other formats."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

lazy import numpy as np

type Ranks = np.ndarray  # an alias is evaluated late, so that `info` need not load NumPy


class Communicator(NamedTuple):
    name: str
    ranks: Ranks  # of the whole run, in the communicator's order


@dataclass(frozen=True)
class System:
    """Names are given for all tracks or nodes, or for none."""

    communicators: Mapping[int, Communicator] = field(default_factory=dict)  # by the number that calls have
    track_names: Sequence[str] = ()
    node_names: Sequence[str] = ()
