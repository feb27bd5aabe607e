"""Findings about ranks and threads that wait for others' work."""

import numpy as np

from traceprism.findings.evidence import FEW_RANKS, Evidence, rank_words, within
from traceprism.findings.scope import Finding, cluster_place
from traceprism.model.operations import Operation
from traceprism.model.results.causes import RootCause
from traceprism.support.units import format_duration

_WAITS_FOR = {"late_sender": "a late sender", "late_receiver": "a late receiver", "collective": "the last rank"}
_MOST = 0.6  # of a cost: with this much, a few ranks or one function stand for it
_NOTICEABLE = 0.02  # a smaller difference between rates is not spoken of


def imbalance(found: Evidence, cost: float) -> Finding:
    efficiency, busiest = found.efficiency, found.efficiency["busiest"]
    culprits = busiest["rank_list"]
    ranks, balance = rank_words(culprits, busiest["rank"], busiest["count"]), found.of_ranks("load_balance") or 1.0
    evidence = [f"Load balance is {balance:.0%}: the busiest rank computes {1 / balance - 1:.0%} longer than the mean."]
    between, inside = (efficiency["load_balance_between_nodes"] or 1, efficiency["load_balance_within_nodes"] or 1)
    if len(np.unique(found.threads["node"])) < found.ranks and between < inside:
        evidence.append(f"Most of it lies between nodes, whose balance is {between:.0%}.")
    cause = found.main_cause(set(culprits))
    function = cause[0]["function"] if cause else None

    rates = _relative_rates(found, busiest["count"], culprits)
    if rates and 1 / (rates["IPC"] * rates["frequency"]) > max(rates["instructions"], 1 + _NOTICEABLE):
        rate = min(("IPC", "frequency"), key=rates.__getitem__)
        evidence.append(
            f"Most of it is not more work: {_instructions(rates)}, and the {rate} is {1 - rates[rate]:.0%} lower."
        )
        if busiest["count"] <= max(1, FEW_RANKS * found.ranks):
            evidence.append("Look at the node, the pinning and the memory.")
            title = f"Slow execution on {ranks}{within(function)} loses {found.share(cost)}"
            return Finding("slow_rank", cost, title, evidence, culprits, function)
    elif rates:
        evidence.append(f"On {ranks}, {_instructions(rates)}.")
    evidence += [_caused(found, *cause)] if cause and function else []
    if not (function and any(site.operation == Operation.FUNCTION for site in found.activity.index.sites)):
        evidence += _uneven_cluster(found)  # a caller may be far from the work, and a cluster says between which calls
    title = f"Load imbalance towards {ranks}{within(function)} loses {found.share(cost)}"
    return Finding("imbalance", cost, title, evidence, culprits, function)


def _instructions(rates: dict[str, float]) -> str:
    if abs(rates["instructions"] - 1) < _NOTICEABLE:
        return "instructions are as many as on the other ranks"
    return f"instructions differ from the others' by {rates['instructions'] - 1:+.0%}"


def _relative_rates(found: Evidence, count: int, listed: list[int]) -> dict[str, float] | None:
    """Instructions, IPC and frequency of the `count` busiest ranks' threads over those of the others.

    Rates are those of the bursts that were counted, and stand for the rest too.
    """
    threads = found.threads
    ranks = (
        listed if len(listed) == count else threads["rank"][np.argsort(-threads["useful_ns"], kind="stable")[:count]]
    )
    chosen = np.isin(threads["rank"], ranks)
    if chosen.all():
        return None
    totals = np.array([threads[name] for name in ("instructions", "cycles", "counted_ns", "useful_ns")], float)
    busy, others = totals[:, chosen].mean(axis=1), totals[:, ~chosen].mean(axis=1)
    if not (busy.all() and others.all()) or min(busy[2] / busy[3], others[2] / others[3]) < _MOST:
        return None
    instructions, cycles, counted, useful = (busy / others).tolist()
    return {
        "instructions": instructions * useful / counted,
        "IPC": instructions / cycles,
        "frequency": cycles / counted,
    }


def _caused(found: Evidence, cause: RootCause, share: float) -> str:
    code = f"{cause['call']} in {cause['function']}" if cause["call"] else cause["function"]
    return f"{share:.0%} of the waiting in {found.name} goes back to {code}."


def _uneven_cluster(found: Evidence) -> list[str]:
    """Only a cluster that lies in the focus and accounts for a good part of the imbalance."""
    lost = found.efficiency["useful_max_ns"] * (1 - (found.efficiency["load_balance"] or 1))
    clusters = [c for c in found.summary["clustering"]["clusters"] if (c["focus_time_ns"] or 0) >= _MOST * c["time_ns"]]
    worst = max(clusters, key=lambda cluster: cluster["imbalance"]["lost_ns"], default=None)
    if not worst or not max(lost / 4, 1) <= worst["imbalance"]["lost_ns"] <= 1.5 * lost:
        return []
    rank, time = worst["imbalance"]["slowest_rank"], format_duration(worst["imbalance"]["lost_ns"])
    if rank not in found.efficiency["busiest"]["rank_list"]:
        return []
    return [f"The most uneven is {cluster_place(worst)}: rank {rank} spends {time} more in it than the mean."]


def serialization(found: Evidence, cost: float) -> Finding:
    evidence = ["Even the busiest rank waits, and would on an ideal network: ranks work in turn, or the load moves."]
    times = found.summary["mpi_time"]
    if times and times["wait_ns"] and (call := max(times["calls"], key=lambda call: call["wait_ns"]))["wait_kind"]:
        share, awaited = call["wait_ns"] / times["wait_ns"], _WAITS_FOR[call["wait_kind"]]
        evidence.append(f"{share:.0%} of the waiting is in {call['description']}, for {awaited}.")
    culprits, function = None, None
    if cause := found.main_cause():
        function, first = cause[0]["function"], cause[0]["ranks"][0]
        evidence += [_caused(found, *cause)] * bool(function)
        if found.ranks * FEW_RANKS >= 1 and first["focus_ns"] * cause[1] >= _MOST * cause[0]["focus_cost_ns"]:
            culprits = [first["rank"]]
            evidence.append(f"Most of it begins on rank {first['rank']}.")
    title = f"Ranks waiting for each other{f' to finish {function}' * bool(function)} lose {found.share(cost)}"
    return Finding("serialization", cost, title, evidence, culprits, function)


def idle_threads(found: Evidence, cost: float, available_ns: float) -> Finding:
    """`available_ns` is the mean rank's time outside MPI, I/O and the tracer."""
    busy = 1 - cost / available_ns if available_ns > 0 else 0
    evidence = [f"Threads compute for {busy:.0%} of the time that is not spent in MPI, in I/O or untraced."]
    causes, total = found.summary["idle_threads"] or [], cost * len(found.threads["rank"])
    if not causes or total <= 0 or sum(cause["idle_ns"] for cause in causes) < total / 2:
        evidence.append(
            "They mostly idle all at once, so look at synchronisation, scheduling and the size of the regions."
        )
        return Finding("threads", cost, f"Idle threads lose {found.share(cost)}", evidence)
    top, share = causes[0], min(causes[0]["idle_ns"] / total, 1)
    if top["function"]:
        what = "some other threads do parallel work" if top["parallel"] else "the first thread does serial work"
        evidence.append(f"For {share:.0%} of their idle time, {what} in {top['function']}.")
    else:
        evidence.append("Some work while others idle: look for serial sections and uneven loops.")
    function = top["function"] if share >= 1 - _MOST else None
    title = f"Idle threads{f', waiting for {function},' * bool(function)} lose {found.share(cost)}"
    return Finding("threads", cost, title, evidence, None, function)
