"""What must hold in every result: shares within 0 and 1, parts within their whole, and factors that multiply back.

A result that breaks one has a fault of ours or of its trace. It is withheld, since it cannot be trusted.
"""

import math
from collections.abc import Iterator
from typing import Any, cast

from traceprism.model.results.efficiency import Efficiency, all_factors
from traceprism.model.results.summary import Summary

_ROUNDING = 1e-6
_PRODUCTS = {
    "parallel_efficiency": ("load_balance", "communication_efficiency"),
    "load_balance": ("load_balance_between_nodes", "load_balance_within_nodes"),
    "communication_efficiency": ("serialization_efficiency", "transfer_efficiency"),
    "mpi_parallel_efficiency": ("mpi_load_balance", "mpi_communication_efficiency"),
    "mpi_communication_efficiency": ("mpi_serialization_efficiency", "mpi_transfer_efficiency"),
}
_SHARES = {*_PRODUCTS, *(part for parts in _PRODUCTS.values() for part in parts), "openmp_parallel_efficiency"}


def enforce_invariants(summary: Summary) -> None:
    """Withhold, in place, what breaks an invariant, and list each breach in `violations`."""
    run, violations = summary["efficiency"], summary["violations"]
    parts = {"the focus": summary["focus"]["efficiency"]} | {
        f"loop {r['id']}": r["efficiency"] for r in summary["regions"]
    }
    for name, efficiency in {"the run": run, **parts}.items():
        for factors, breach in list(_breaches(efficiency, run)):
            violations.append(f"in {name}, {breach}")
            for factor in factors:
                holder = efficiency if factor in efficiency else efficiency["hybrid"]
                cast(dict[str, Any], holder)[factor], efficiency["not_measured"][factor] = None, breach
    for finding in list(summary["findings"]):
        if not 0 < finding["share"] <= 1 + _ROUNDING:
            violations.append(f"a finding of the kind {finding['kind']} costs more than the run")
            summary["findings"].remove(finding)
    if (waits := summary["waits"]) and (causes := summary["root_causes"]) is not None:
        waited, caused = sum(waits["total_ns"].values()), sum(cause["cost_ns"] for cause in causes)
        if not math.isclose(waited, caused, rel_tol=_ROUNDING, abs_tol=len(causes)):
            violations.append("the root causes do not add up to the waiting")
            summary["root_causes"] = None
    if (path := summary["critical_path"]) and not math.isclose(path["length_ns"], run["runtime_ns"], rel_tol=_ROUNDING):
        violations.append("the critical path is not as long as the run")
        summary["critical_path"] = None


def _breaches(efficiency: Efficiency, run: Efficiency) -> Iterator[tuple[tuple[str, ...], str]]:
    """Each with the factors that it voids."""
    factors = {name: share for name, share in all_factors(efficiency).items() if name in _SHARES and share is not None}
    for name, share in factors.items():
        if not 0 <= share <= 1 + _ROUNDING:
            yield (name,), f"{name} is not between 0 and 1"
    for whole, (first, second) in _PRODUCTS.items():
        if {whole, first, second} <= factors.keys() and abs(
            factors[first] * factors[second] - factors[whole]
        ) > _ROUNDING:
            yield (first, second), f"{first} and {second} do not multiply to {whole}"
    if efficiency["runtime_ns"] > run["runtime_ns"] or efficiency["useful_total_ns"] > run["useful_total_ns"] * (
        1 + _ROUNDING
    ):
        yield tuple(factors), "the time is more than the run's"
