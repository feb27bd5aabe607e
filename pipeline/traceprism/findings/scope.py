"""The part of a run that a finding is about."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from traceprism.model.results.clustering import Cluster
from traceprism.model.results.structure import main_loop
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
    """A top-level loop, or the whole run."""

    summary: dict[str, Any]
    threads: Columns  # the whole run's totals of the threads that have a state
    region: dict[str, Any] | None = None
    iterations: Columns | None = None  # of a very long loop, a sample
    weight: float = 1.0  # the iterations that each of those stands for

    @property
    def name(self) -> str:
        return f"loop {self.region['id']}" if self.region else "the run"

    @property
    def efficiency(self) -> Any:
        return (self.region or self.summary)["efficiency"]

    @property
    def runtime_ns(self) -> int:
        return self.efficiency["runtime_ns"]

    def holds(self, cluster: dict[str, Any]) -> bool:
        """Trends are taken over the longest loop, so only that loop's clusters can be told from the rest."""
        longest = main_loop(self.summary["regions"])
        in_longest = bool(cluster["trend"]) and cluster["trend"]["share_in_loop"] > 0.5
        return self.region is None or in_longest == (self.region is longest)

    def share(self, time_ns: float) -> str:
        return f"{time_ns / self.runtime_ns:.0%} of {self.name}"


def cluster_place(cluster: Cluster) -> str:
    """`cluster 2 (the bursts before MPI_Send at ...)`."""
    return f"cluster {cluster['id']} ({cluster['description']})"
