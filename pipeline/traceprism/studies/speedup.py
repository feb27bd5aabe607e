"""Casas's speedup model: the ratio of two run times as a product of factors.

With P threads, run time T and r = P/P0 under weak scaling (else 1), the speedup r T0/T equals
(P/P0) x (parallel efficiency / its reference value) x computation scalability. This is an identity.
"""

import math

from traceprism.studies.names import FACTORS
from traceprism.studies.runs import Run, ratio
from traceprism.summary import Json

_NO_LOSS = 0.02
_HYBRID = ("mpi_load_balance", "mpi_communication_efficiency", "openmp_parallel_efficiency")
_SPLITS = (  # a factor and those whose product it is, in the order in which they are tried
    ("parallel_efficiency", _HYBRID),
    ("parallel_efficiency", ("load_balance", "communication_efficiency")),
    ("communication_efficiency", ("serialization_efficiency", "transfer_efficiency")),
    ("mpi_communication_efficiency", ("mpi_serialization_efficiency", "mpi_transfer_efficiency")),
    ("openmp_parallel_efficiency", ("openmp_load_balance", "openmp_communication_efficiency")),
    ("computation_scalability", ("instruction_scalability", "ipc_scalability", "frequency_scalability")),
)

Factors = dict[str, float | None]


def scalability(run: Run, reference: Run, *, weak: bool = False) -> Factors:
    """The fields that a run has only beside a reference."""
    growth = run.threads / reference.threads if weak else 1
    computation = growth * reference.useful_ns / run.useful_ns
    instructions = ratio(reference.total("useful_instructions"), run.total("useful_instructions"))
    return {
        "speedup": growth * reference.time_ns / run.time_ns,
        "ideal_speedup": run.threads / reference.threads,
        "global_efficiency": run.efficiency["parallel_efficiency"] * computation,
        "computation_scalability": computation,
        "instruction_scalability": instructions and growth * instructions,
        "ipc_scalability": ratio(run.efficiency["ipc"], reference.efficiency["ipc"]),
        "frequency_scalability": ratio(run.frequency_ghz, reference.frequency_ghz),
    }


def finest_factors(runs: list[Run], reference: Run, *, weak: bool = False) -> dict[str, list[float]]:
    """The most detailed factors that all runs have, per run. Their product is the global efficiency."""
    hybrid = any(run.efficiency.get("hybrid") for run in runs)
    rows: list[Json] = [
        run.efficiency | (_hybrid(run) if hybrid else {}) | scalability(run, reference, weak=weak) for run in runs
    ]
    names = ["parallel_efficiency", "computation_scalability"]
    for whole, parts in _SPLITS:
        if whole in names and all(
            math.isclose(math.prod(row.get(part) or 0 for part in parts), row[whole], rel_tol=1e-9) for row in rows
        ):
            at = names.index(whole)
            names[at : at + 1] = parts
    return {name: [row[name] for row in rows] for name in names}


def _hybrid(run: Run) -> Factors:
    """With one thread a rank, all of a run's loss is MPI's."""
    if run.efficiency.get("hybrid") or run.threads > run.ranks:
        return run.efficiency.get("hybrid") or {}
    layers = (name.partition("_") for name in FACTORS)
    return {
        f"{layer}_{name}": 1.0 if layer == "openmp" else run.efficiency.get(name)
        for layer, _, name in layers
        if layer in ("mpi", "openmp")
    }


def worst_factor(ratios: dict[str, float]) -> tuple[str, float] | None:
    """The factor that has fallen most, and its share of all the falls, as logarithms. None unless one fell by 2%."""
    falls = {name: max(-math.log(value), 0) for name, value in ratios.items()}
    worst = max(falls, key=lambda name: falls[name])
    return (worst, falls[worst] / sum(falls.values())) if ratios[worst] < 1 - _NO_LOSS else None
