"""A finding before it is ranked, and the loop that a trend is about."""

from dataclasses import dataclass
from typing import NamedTuple

from traceprism.model.results.clustering import Cluster
from traceprism.model.results.structure import Region, main_loop
from traceprism.model.results.summary import Measurements
from traceprism.support.arrays import Columns


class Finding(NamedTuple):
    kind: str
    cost_ns: float  # the run time that removing it would save, at best
    title: str
    evidence: list[str]
    ranks: list[int] | None = None  # the culprits
    function: str | None = None  # where the cause is


@dataclass(frozen=True)
class Scope:
    """A loop and its iterations."""

    summary: Measurements
    region: Region
    iterations: Columns  # of a very long loop, a sample
    weight: float  # the iterations that each of those stands for

    @property
    def runtime_ns(self) -> int:
        return self.region["efficiency"]["runtime_ns"]

    def holds(self, cluster: Cluster) -> bool:
        """Trends are taken over the longest loop, so only that loop's clusters can be told from the rest."""
        longest = main_loop(self.summary["regions"])
        in_longest = cluster["trend"] is not None and cluster["trend"]["share_in_loop"] > 0.5
        return in_longest == (self.region is longest)

    def share(self, time_ns: float) -> str:
        return f"{time_ns / self.runtime_ns:.0%} of loop {self.region['id']}"


def cluster_place(cluster: Cluster) -> str:
    """`cluster 2 (the bursts before MPI_Send at ...)`."""
    return f"cluster {cluster['id']} ({cluster['description']})"
