"""Casas's speedup model: the ratio of two run times as a product of factors.

With P threads, run time T and r = P/P0 under weak scaling (else 1), the speedup r T0/T equals
(P/P0) x (parallel efficiency / its reference value) x computation scalability. This is an identity.
"""

import math
from typing import cast

from traceprism.model.results.efficiency import Factors, all_factors
from traceprism.model.results.studies import Scalability
from traceprism.studies.names import FACTORS
from traceprism.studies.runs import Run, ratio

NO_LOSS = 0.02  # a smaller fall is within the noise between two runs
_HYBRID = ("mpi_load_balance", "mpi_communication_efficiency", "openmp_parallel_efficiency")
_SPLITS = (  # a factor and those whose product it is, in the order in which they are tried
    ("parallel_efficiency", _HYBRID),
    ("parallel_efficiency", ("load_balance", "communication_efficiency")),
    ("communication_efficiency", ("serialization_efficiency", "transfer_efficiency")),
    ("mpi_communication_efficiency", ("mpi_serialization_efficiency", "mpi_transfer_efficiency")),
    ("openmp_parallel_efficiency", ("openmp_load_balance", "openmp_communication_efficiency")),
    ("computation_scalability", ("instruction_scalability", "ipc_scalability", "frequency_scalability")),
)


def speedup_of(run: Run, reference: Run, *, weak: bool = False) -> float:
    return (run.threads / reference.threads if weak else 1) * reference.time_ns / run.time_ns


def scalability(run: Run, reference: Run, *, weak: bool = False) -> Scalability:
    """The fields that a run has only beside a reference."""
    growth = run.threads / reference.threads if weak else 1
    computation = growth * reference.useful_ns / run.useful_ns
    instructions = ratio(reference.total("useful_instructions"), run.total("useful_instructions"))
    return {
        "speedup": speedup_of(run, reference, weak=weak),
        "ideal_speedup": run.threads / reference.threads,
        "global_efficiency": (run.efficiency["parallel_efficiency"] or 0) * computation,
        "computation_scalability": computation,
        "instruction_scalability": instructions and growth * instructions,
        "ipc_scalability": ratio(run.efficiency["ipc"], reference.efficiency["ipc"]),
        "frequency_scalability": ratio(run.frequency_ghz, reference.frequency_ghz),
    }


def finest_factors(runs: list[Run], reference: Run, *, weak: bool = False) -> dict[str, list[float]]:
    """The most detailed factors that all runs have, per run. Their product is the global efficiency."""
    hybrid = any(run.efficiency["hybrid"] for run in runs)
    rows = []
    for run in runs:
        relative = cast(Factors, scalability(run, reference, weak=weak))
        factors = all_factors(run.efficiency) | (_as_hybrid(run) if hybrid else {}) | relative
        rows.append({name: value or 0.0 for name, value in factors.items()})
    names = ["parallel_efficiency", "computation_scalability"]
    for whole, parts in _SPLITS:
        if whole in names and all(
            math.isclose(math.prod(row.get(part, 0) for part in parts), row[whole], rel_tol=1e-9) for row in rows
        ):
            at = names.index(whole)
            names[at : at + 1] = parts
    return {name: [row[name] for row in rows] for name in names}


def factor_ratios(run: Run, reference: Run, *, weak: bool = False) -> dict[str, float]:
    """Each of the finest factors of `run` over that of `reference`."""
    factors = finest_factors([run, reference], reference, weak=weak)
    return {name: value / reference_value for name, (value, reference_value) in factors.items()}


def _as_hybrid(run: Run) -> Factors:
    """The hybrid factors of a run with one thread a rank: all of its loss is MPI's. Nothing for any other run."""
    if run.efficiency["hybrid"] or run.threads > run.ranks:
        return {}
    layers = (name.partition("_") for name in FACTORS)
    return {
        f"{layer}_{name}": 1.0 if layer == "openmp" else all_factors(run.efficiency)[name]
        for layer, _, name in layers
        if layer in ("mpi", "openmp")
    }


def worst_factor(ratios: dict[str, float]) -> tuple[str, float] | None:
    """The factor that has fallen most, and its share of all the falls, as logarithms. None unless one fell by 2%."""
    falls = {name: max(-math.log(value), 0) for name, value in ratios.items()}
    worst = max(falls, key=lambda name: falls[name])
    return (worst, falls[worst] / sum(falls.values())) if ratios[worst] < 1 - NO_LOSS else None
