"""The part of a run that a finding is about."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from traceprism.model.operations import PERTURBING_KINDS
from traceprism.model.results.efficiency import rank_factors
from traceprism.model.results.structure import main_loop
from traceprism.support.arrays import Columns

OVERHEAD_COLUMNS = ["io_ns", "flush_ns", "untraced_ns"]


class Finding(NamedTuple):
    kind: str
    cost_ns: float  # the run time that removing it would save, at best
    title: str
    evidence: list[str]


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

    def mpi(self, factor: str) -> float | None:
        """A factor of the ranks, without what their threads lose."""
        return rank_factors(self.efficiency)[factor]

    @property
    def overhead_ns(self) -> float:
        """The mean thread's time in I/O, in flushing the trace and untraced."""
        if self.iterations:
            total = self.weight * sum(float(self.iterations[name].sum(dtype=float)) for name in OVERHEAD_COLUMNS)
        else:
            kinds = {kind.name.lower() for kind in PERTURBING_KINDS}
            total = sum(call["total_ns"] for call in self.summary["profile"] if call["kind"] in kinds)
        return total / len(self.threads["rank"])

    def holds(self, cluster: dict[str, Any]) -> bool:
        """Trends are taken over the longest loop, so only that loop's clusters can be told from the rest."""
        longest = main_loop(self.summary["regions"])
        in_longest = bool(cluster["trend"]) and cluster["trend"]["share_in_loop"] > 0.5
        return self.region is None or in_longest == (self.region is longest)

    def share(self, time_ns: float) -> str:
        return f"{time_ns / self.runtime_ns:.0%} of {self.name}"


def cluster_place(cluster: dict[str, Any]) -> str:
    """`cluster 2 (the bursts before MPI_Send at ...)`."""
    return f"cluster {cluster['id']} ({cluster['description']})"
