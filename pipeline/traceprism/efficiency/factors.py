"""The POP efficiency factors.

With u the useful time of each thread that has a state and T the run time: load balance = mean u / max u,
communication efficiency = max u / T, and parallel efficiency is their product. With T' the run time on an ideal
network, communication efficiency is serialisation, max u / T', times transfer, T' / T.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from traceprism.model.window import Window
from traceprism.spans.activity import Activity
from traceprism.store.selection import format_ranges
from traceprism.support.arrays import Columns, exact_sum

_LISTED_RANKS = 1000


def ratio(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.divide(a, b, out=np.full(len(a), np.nan), where=b > 0)


def factors(totals: Columns, threads: int) -> Columns:
    """The factors of each row of `runtime_ns`, `useful_total_ns`, `useful_max_ns` and counters; NaN where undefined."""
    mean = totals["useful_total_ns"] / threads
    return {
        "parallel_efficiency": ratio(mean, totals["runtime_ns"]),
        "load_balance": ratio(mean, totals["useful_max_ns"]),
        "communication_efficiency": ratio(totals["useful_max_ns"], totals["runtime_ns"]),
        "ipc": ratio(totals["useful_instructions"], totals["useful_cycles"]),
    }


def replay_factors(totals: Columns) -> Columns:
    """The same for rows that also have `ideal_runtime_ns`."""
    return {
        "serialization_efficiency": ratio(totals["useful_max_ns"], totals["ideal_runtime_ns"]),
        "transfer_efficiency": ratio(totals["ideal_runtime_ns"], totals["runtime_ns"]),
    }


def of_one(formula: Callable[..., Columns], totals: dict[str, Any], *arguments: Any) -> dict[str, float | None]:
    """Factors of a single row, with None for what is missing."""
    names = [name for name in totals if name.endswith(("_ns", "_instructions", "_cycles"))]
    ratios = formula({name: np.array([totals[name]], float) for name in names}, *arguments)
    return {name: None if np.isnan(value) else float(value) for name, (value,) in ratios.items()}


def hybrid_factors(efficiency: dict[str, Any], outside_ns: np.ndarray) -> dict[str, float | None]:
    """The multiplicative model, given for each thread its rank's time outside MPI.

    MPI's factors count that time as useful. OpenMP's are what remains of the overall factors.
    """
    totals = efficiency | {"useful_total_ns": exact_sum(outside_ns), "useful_max_ns": outside_ns.max()}
    mpi = of_one(factors, totals, len(outside_ns))
    del mpi["ipc"]
    openmp = {name: efficiency[name] / own if own and efficiency[name] else None for name, own in mpi.items()}
    mpi |= of_one(replay_factors, totals)
    return {f"{level}_{name}": own for level, all_ in (("mpi", mpi), ("openmp", openmp)) for name, own in all_.items()}


@dataclass(frozen=True)
class Usage:
    """How some time was used."""

    runtime_ns: int
    useful_ns: np.ndarray  # of each thread that has a state
    instructions: int | None
    cycles: int | None

    def __add__(self, other: Usage) -> Usage:
        instructions, cycles = (
            (self.instructions or 0) + (other.instructions or 0),
            (self.cycles or 0) + (other.cycles or 0),
        )
        return Usage(
            self.runtime_ns + other.runtime_ns, self.useful_ns + other.useful_ns, instructions or None, cycles or None
        )

    def efficiency(self) -> dict[str, Any]:
        """The summary's `efficiency` object."""
        totals = {
            "runtime_ns": self.runtime_ns,
            "useful_total_ns": exact_sum(self.useful_ns),
            "useful_max_ns": int(self.useful_ns.max(initial=0)),
            "useful_instructions": self.instructions,
            "useful_cycles": self.cycles,
        }
        return totals | of_one(factors, totals, len(self.useful_ns))

    def balance(self, activity: Activity) -> dict[str, Any]:
        """Load balance as that between the nodes' means times that within nodes, and the ranks that compute most."""
        useful, most = self.useful_ns.astype(float), self.useful_ns.max(initial=0)
        rank, node = (activity.thread_totals[name][activity.active_threads] for name in ("rank", "node"))
        node = np.unique(node, return_inverse=True)[1]
        busiest_node = (np.bincount(node, useful) / np.bincount(node)).max()
        busiest = np.unique(rank[useful >= (useful.mean() + most) / 2 - 0.5])
        return {
            "load_balance_between_nodes": float(useful.mean() / busiest_node) if most else None,
            "load_balance_within_nodes": float(busiest_node / most) if most else None,
            "busiest": {
                "rank": int(rank[useful.argmax()]),
                "ranks": format_ranges(busiest[:_LISTED_RANKS]),
                "rank_list": busiest[:_LISTED_RANKS].tolist(),
                "count": len(busiest),
            },
        }


def run_usage(activity: Activity, span: Window) -> Usage:
    useful, counters = activity.thread_totals["useful_ns"][activity.active_threads], activity.index.counter_totals
    return Usage(span.end - span.begin, useful, counters.get("instructions"), counters.get("cycles"))
