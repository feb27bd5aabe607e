"""The POP efficiency factors.

With u the useful time of each thread that has a state and T the run time: load balance = mean u / max u,
communication efficiency = max u / T, and parallel efficiency is their product. With T' the run time on an ideal
network, communication efficiency is serialisation, max u / T', times transfer, T' / T.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import cast

import numpy as np

from traceprism.model.results.efficiency import Balance, Efficiency, Factors, MeasuredEfficiency, UsageFactors
from traceprism.model.window import Window
from traceprism.spans.activity import Activity
from traceprism.store.selection import format_ranges
from traceprism.support.arrays import Columns, exact_sum, take

_LISTED_RANKS = 1000
_IDEAL = ("ideal_runtime_ns", "serialization_efficiency", "transfer_efficiency")
_OTHER_TIME = 0.1  # in I/O, device calls and the like; with more, max u / T' would show those and not serialisation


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


def _of_one(formula: Callable[..., Columns], totals: Mapping[str, object], *arguments: int) -> Factors:
    """Factors of a single row, with None for what is missing."""
    names = [name for name in totals if name.endswith(("_ns", "_instructions", "_cycles"))]
    ratios = formula({name: np.array([totals[name]], float) for name in names}, *arguments)
    return {name: None if np.isnan(value) else float(value) for name, (value,) in ratios.items()}


def complete_efficiency(
    measured: MeasuredEfficiency,
    ideal_ns: int | None,
    reason: str | None,
    outside_ns: np.ndarray | None,
    *,
    threaded: bool,
) -> Efficiency:
    """Add what the replay gives: the ideal time or the `reason` for none, and each thread's rank's time outside MPI."""
    totals = {**measured, "ideal_runtime_ns": ideal_ns}
    found, missing = _of_one(replay_factors, totals), dict.fromkeys(_IDEAL, reason) if reason else {}
    longest = None if outside_ns is None else int(outside_ns.max())
    other = ((longest or 0) - measured["useful_max_ns"]) / max(measured["runtime_ns"], 1)
    if not (reason or threaded) and other > _OTHER_TIME:
        found["serialization_efficiency"] = None
        missing["serialization_efficiency"] = (
            f"the busiest rank neither computes nor is in MPI for {other:.0%} of the time"
        )
    if measured["ipc"] is None:
        missing["ipc"] = "instructions and cycles were not both counted"
    hybrid = _hybrid_factors(totals, outside_ns) if threaded and outside_ns is not None else None
    return cast(Efficiency, totals | found | {"outside_mpi_max_ns": longest, "hybrid": hybrid, "not_measured": missing})


def _hybrid_factors(totals: dict[str, object], outside_ns: np.ndarray) -> Factors:
    """The multiplicative model. MPI's factors count the time outside MPI as useful, and OpenMP's are what remains."""
    of_ranks = totals | {"useful_total_ns": exact_sum(outside_ns), "useful_max_ns": outside_ns.max()}
    overall, mpi = (_of_one(factors, sums, len(outside_ns)) for sums in (totals, of_ranks))
    del mpi["ipc"]
    openmp = {name: whole / part if part and (whole := overall[name]) else None for name, part in mpi.items()}
    mpi |= _of_one(replay_factors, of_ranks)
    return {f"mpi_{name}": share for name, share in mpi.items()} | {f"openmp_{n}": share for n, share in openmp.items()}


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

    def measured(self, activity: Activity) -> MeasuredEfficiency:
        return {**self.efficiency(), **self.balance(activity)}

    def efficiency(self) -> UsageFactors:
        totals = {
            "runtime_ns": self.runtime_ns,
            "useful_total_ns": exact_sum(self.useful_ns),
            "useful_max_ns": int(self.useful_ns.max(initial=0)),
            "useful_instructions": self.instructions,
            "useful_cycles": self.cycles,
        }
        return cast(UsageFactors, totals | _of_one(factors, totals, len(self.useful_ns)))

    def balance(self, activity: Activity) -> Balance:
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
    return usage_of(take(activity.thread_totals, activity.active_threads), span.end - span.begin)


def usage_of(threads: Columns, runtime_ns: int) -> Usage:
    """From the sums of the threads that count."""
    return Usage(
        runtime_ns, threads["useful_ns"], *(exact_sum(threads[name]) or None for name in ("instructions", "cycles"))
    )
