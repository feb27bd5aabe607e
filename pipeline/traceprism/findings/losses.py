"""Findings from the efficiency factors. With the overheads, their costs make up the time that is not computation."""

from collections.abc import Iterator

import numpy as np

from traceprism.findings.scope import Finding, Scope, cluster_place
from traceprism.support.units import counted, format_duration, format_size

_FEW_RANKS = 0.25  # of all: more than these are not singled out as slow
_SHOWN_RANGES = 4
_RUNTIME_KINDS = ("accelerator", "threading", "other")


def factor_findings(scope: Scope) -> Iterator[Finding]:
    efficiency, runtime = scope.efficiency, scope.runtime_ns
    if not efficiency["useful_max_ns"]:
        return
    threaded = len(np.unique(scope.threads["rank"])) < len(scope.threads["rank"])
    if threaded and not efficiency["hybrid"]:
        yield _threads(scope, 1.0, efficiency["load_balance"], efficiency["parallel_efficiency"])
        return
    busiest = scope.mpi("communication_efficiency") or 0.0
    yield _imbalance(scope, runtime * (busiest - (scope.mpi("parallel_efficiency") or 0)))
    outside = efficiency["outside_mpi_max_ns"] or runtime
    if (ideal := efficiency["ideal_runtime_ns"]) is None:
        yield _communication(scope, runtime - outside)
    else:
        yield _serialization(scope, ideal - outside)
        yield _transfer(scope, runtime - ideal)
    yield _gaps(scope, outside - runtime * busiest - scope.overhead_ns)
    if hybrid := efficiency["hybrid"]:
        names = "mpi_parallel_efficiency", "openmp_load_balance", "openmp_parallel_efficiency"
        yield _threads(scope, *(hybrid[name] or 0 for name in names))


def _imbalance(scope: Scope, cost: float) -> Finding:
    efficiency, busiest = scope.efficiency, scope.efficiency["busiest"]
    listed = np.array(busiest["rank_list"])
    ranks = f"rank{'s' * (busiest['count'] > 1)} {busiest['ranks'].replace(',', ', ')}"
    if np.count_nonzero(np.diff(listed) > 1) >= _SHOWN_RANGES or len(listed) < busiest["count"]:
        ranks = f"rank {busiest['rank']} and {counted(busiest['count'] - 1, 'other')}"
    if len(listed) < busiest["count"]:  # the summary names only the first of them
        listed = scope.threads["rank"][np.argsort(-scope.threads["useful_ns"], kind="stable")[: busiest["count"]]]
    balance = scope.mpi("load_balance") or 1.0
    evidence = [f"Load balance is {balance:.0%}: the busiest rank computes {1 / balance - 1:.0%} longer than the mean."]
    nodes, all_ranks = (len(np.unique(scope.threads[name])) for name in ("node", "rank"))
    if nodes < all_ranks and efficiency["load_balance_between_nodes"] < efficiency["load_balance_within_nodes"]:
        evidence.append(
            f"Most of it lies between nodes, whose balance is {efficiency['load_balance_between_nodes']:.0%}."
        )

    rates = _relative_rates(scope, listed)
    if rates and 1 / (rates["IPC"] * rates["frequency"]) > max(rates["instructions"], 1):
        cause = min(("IPC", "frequency"), key=rates.__getitem__)
        evidence.append(
            f"The cause is not more work: instructions differ from the other ranks' by {rates['instructions'] - 1:+.0%}"
            f", and the {cause} is {1 - rates[cause]:.0%} lower."
        )
        if busiest["count"] <= max(1, _FEW_RANKS * all_ranks):
            evidence.append("Look at the node, the pinning and the memory.")
            return Finding("slow_rank", cost, f"Slow execution on {ranks} loses {scope.share(cost)}", evidence)
    elif rates:
        evidence.append(f"Instructions on {ranks} differ from the others' by {rates['instructions'] - 1:+.0%}.")
    clusters = [own for own in scope.summary["clustering"]["clusters"] if scope.holds(own)]
    if worst := max(clusters, key=lambda cluster: cluster["imbalance"]["lost_ns"], default=None):
        uneven = worst["imbalance"]
        evidence.append(
            f"The most uneven is {cluster_place(worst)}: rank {uneven['slowest_rank']} spends "
            f"{format_duration(uneven['lost_ns'])} more in it than the mean."
        )
    return Finding("imbalance", cost, f"Load imbalance towards {ranks} loses {scope.share(cost)}", evidence)


def _relative_rates(scope: Scope, ranks: np.ndarray) -> dict[str, float] | None:
    """Instructions, IPC and frequency of some ranks' threads over those of the others."""
    chosen = np.isin(scope.threads["rank"], ranks)
    if chosen.all():
        return None
    totals = np.array([scope.threads[name] for name in ("instructions", "cycles", "useful_ns")], float)
    own, others = totals[:, chosen].mean(axis=1), totals[:, ~chosen].mean(axis=1)
    if not (own.all() and others.all()):
        return None
    instructions, cycles, time = (own / others).tolist()
    return {"instructions": instructions, "IPC": instructions / cycles, "frequency": cycles / time}


def _serialization(scope: Scope, cost: float) -> Finding:
    waits = scope.summary["waits"]
    evidence = [
        f"Serialisation efficiency is {scope.mpi('serialization_efficiency') or 0:.0%}: even the busiest rank waits "
        "for others, and would on an ideal network. Ranks work in turn, or the load moves between them."
    ]
    if waits["sites"]:
        site, total = waits["sites"][0], sum(waits["total_ns"].values())
        reason = {"late_sender": "for a late sender", "late_receiver": "for a late receiver"}
        evidence.append(
            f"{site['wait_ns'] / total:.0%} of the run's waiting is in {site['description']}, "
            f"{reason.get(site['kind'], 'for the last rank to arrive')}."
        )
        rank, cause = waits["ranks"][0], waits["clusters"][0]
        if rank["caused_ns"] > total * max(0.2, 2 / scope.summary["trace"]["ranks"]):
            evidence.append(f"Rank {rank['rank']} causes {rank['caused_ns'] / total:.0%} of it.")
        if cluster := next(
            (own for own in scope.summary["clustering"]["clusters"] if own["id"] == cause["cluster"]), None
        ):
            evidence.append(f"{cause['caused_ns'] / total:.0%} is waiting for {cluster_place(cluster)}.")
    return Finding("serialization", cost, f"Ranks waiting for each other lose {scope.share(cost)}", evidence)


def _transfer(scope: Scope, cost: float) -> Finding:
    evidence = [
        f"Transfer efficiency is {scope.efficiency['transfer_efficiency']:.0%}: with instant MPI calls {scope.name} "
        f"would take {format_duration(scope.efficiency['ideal_runtime_ns'])}, not {format_duration(scope.runtime_ns)}."
    ]
    busy = {call["name"]: call["total_ns"] for call in _mpi_calls(scope)}
    for site in scope.summary["waits"]["sites"]:
        if site["name"] in busy:
            busy[site["name"]] -= site["wait_ns"]
    slowest = max(busy, key=busy.__getitem__, default="")
    if slowest.startswith(("MPI_Init", "MPI_Finalize")):
        evidence.append(f"{slowest} takes most time, which matters less in a longer run.")
        return Finding("transfer", cost, f"MPI, with its start and end, takes {scope.share(cost)}", evidence)
    evidence += [f"Waiting aside, {slowest} takes most time."] * bool(slowest)
    if sent := scope.summary["communication"]:
        size = format_size(sent["bytes"] // sent["messages"])
        evidence.append(f"The run sends {counted(sent['messages'], 'message')}, of {size} on average.")
    return Finding("transfer", cost, f"The network and the MPI library take {scope.share(cost)}", evidence)


def _mpi_calls(scope: Scope) -> list[dict]:
    """By falling time. A loop does not hold the calls that start and end MPI."""
    kinds = ("mpi_p2p", "mpi_collective", *["mpi_other"] * (scope.region is None))
    return [call for call in scope.summary["profile"] if call["kind"] in kinds]


def _communication(scope: Scope, cost: float) -> Finding:
    evidence = [f"Communication efficiency is {scope.mpi('communication_efficiency') or 0:.0%}."]
    evidence += [f"{call['name']} takes most time." for call in _mpi_calls(scope)[:1]]
    evidence.append(f"It cannot be split further: {scope.efficiency['not_measured']['ideal_runtime_ns']}.")
    return Finding("communication", cost, f"Even the busiest rank is in MPI for {scope.share(cost)}", evidence)


def _gaps(scope: Scope, cost: float) -> Finding:
    if held := next((call for call in scope.summary["profile"] if call["kind"] in _RUNTIME_KINDS), None):
        time = format_duration(held["total_ns"])
        evidence = f"Outside MPI and I/O, {held['name']} takes most time: {time} over all threads."
    else:
        evidence = "It is not in MPI or I/O either: it is not yet created, or the trace leaves out its short bursts."
    return Finding("gaps", cost, f"The busiest rank shows no computation for {scope.share(cost)}", [evidence])


def _threads(scope: Scope, outside_mpi: float, balance: float, efficiency: float) -> Finding:
    cost = scope.runtime_ns * outside_mpi * (1 - efficiency) - scope.overhead_ns
    available = scope.runtime_ns * outside_mpi - scope.overhead_ns
    computing = 1 - cost / available if available > 0 else 0
    evidence = [f"Threads compute for {computing:.0%} of the time that is not spent in MPI, in I/O or untraced."]
    if balance**2 < efficiency:
        evidence.append(f"Their load balance is {balance:.0%}: look for serial sections and uneven loops.")
    else:
        evidence.append("They are evenly loaded, so look at synchronisation, scheduling and the size of the regions.")
    return Finding("threads", cost, f"Idle threads lose {scope.share(cost)}", evidence)
