"""The POP efficiency factors.

With u the useful time of each thread that has a state and T the run time: load balance = mean u / max u,
communication efficiency = max u / T, and parallel efficiency is their product.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from traceprism.arrays import Columns, exact_sum
from traceprism.bursts.activity import Activity
from traceprism.store.model import Window


def factors(totals: Columns, threads: int) -> Columns:
    """The factors of each row of `runtime_ns`, `useful_total_ns`, `useful_max_ns` and counters; NaN where undefined."""

    def ratio(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.divide(a, b, out=np.full(len(a), np.nan), where=b > 0)

    mean = totals["useful_total_ns"] / threads
    return {
        "parallel_efficiency": ratio(mean, totals["runtime_ns"]),
        "load_balance": ratio(mean, totals["useful_max_ns"]),
        "communication_efficiency": ratio(totals["useful_max_ns"], totals["runtime_ns"]),
        "ipc": ratio(totals["useful_instructions"], totals["useful_cycles"]),
    }


@dataclass(frozen=True)
class Usage:
    """How some time was used."""

    runtime_ns: int
    useful_ns: np.ndarray  # of each thread that has a state
    instructions: int | None
    cycles: int | None

    def efficiency(self) -> dict[str, Any]:
        """The summary's `efficiency` object."""
        totals = {
            "runtime_ns": self.runtime_ns,
            "useful_total_ns": exact_sum(self.useful_ns),
            "useful_max_ns": int(self.useful_ns.max(initial=0)),
            "useful_instructions": self.instructions,
            "useful_cycles": self.cycles,
        }
        ratios = factors({name: np.array([value], float) for name, value in totals.items()}, len(self.useful_ns))
        not_measured = dict.fromkeys(("ideal_runtime_ns", "serialization_efficiency", "transfer_efficiency"))
        return (
            totals
            | {name: None if np.isnan(value) else float(value) for name, (value,) in ratios.items()}
            | not_measured
        )


def run_usage(activity: Activity, span: Window) -> Usage:
    useful, counters = activity.thread_totals["useful_ns"][activity.active_threads], activity.index.counter_totals
    return Usage(span.end - span.begin, useful, counters.get("instructions"), counters.get("cycles"))
