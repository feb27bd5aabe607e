"""The finding about the time outside the focus: start-up, a late start, and what follows the loops."""

import numpy as np

from traceprism.findings.evidence import MAX_RANKS, Evidence, rank_words, within
from traceprism.findings.scope import Finding
from traceprism.model.operations import Operation
from traceprism.support.units import format_duration

_MOST = 0.5  # of the loss
_MPI_ITSELF = (Operation.INITIALISE, Operation.FINALISE)


def outside_focus(found: Evidence) -> tuple[Finding, bool]:
    """Also whether the program could mend it. It cannot mend how its ranks and MPI are started."""
    run, activity, threads = found.summary["efficiency"], found.activity, len(found.threads["rank"])
    untraced = sum(site.total_ns for site in activity.index.sites if site.operation == Operation.UNTRACED) / threads
    time = max(run["runtime_ns"] - found.runtime_ns - untraced, 0)
    cost = max(time - (run["useful_total_ns"] - found.efficiency["useful_total_ns"]) / threads, 0)
    share = f"{cost / run['runtime_ns']:.0%} of the run"

    began = activity.thread_totals["begin_ns"][activity.first_threads].clip(max=found.summary["focus"]["begin_ns"])
    if cost and (spread := int(began.max() - began.min())) >= _MOST * cost:
        late = activity.thread_totals["rank"][activity.first_threads[began > began.min() + spread // 2]].tolist()
        ranks = rank_words(
            late[:MAX_RANKS], int(activity.thread_totals["rank"][activity.first_threads[began.argmax()]]), len(late)
        )
        evidence = [
            f"The last rank begins {format_duration(spread)} after the first. That is the launch, not the load."
        ]
        cost = min(cost, spread)
        title = f"A late start of {ranks} loses {cost / run['runtime_ns']:.0%} of the run"
        return Finding("late_start", cost, title, evidence, late[:MAX_RANKS]), False

    where = "Start-up and other stretches outside " + (
        "the loops" if found.summary["focus"]["regions"] else "the focus"
    )
    evidence = [f"They last {format_duration(time)}, at a parallel efficiency of {1 - cost / max(time, 1):.0%}."]
    in_mpi = sum(site.total_ns for site in activity.index.sites if site.operation in _MPI_ITSELF) / found.ranks
    function, culprits = _cause(found, _MOST * cost * found.ranks)
    if function and culprits:
        evidence.append(
            f"Most of the loss is waiting for {function} on {rank_words(culprits, culprits[0], len(culprits))}."
        )
    elif in_mpi >= _MOST * cost:
        evidence.append("Most of the loss is in starting and ending MPI.")
    evidence.append("This matters less the longer the run is.")
    title = f"{where} lose {share}" + f",{within(function)}" * bool(function)
    return Finding("outside_loops", cost, title, evidence, culprits, function), bool(function) or in_mpi < _MOST * cost


def _cause(found: Evidence, least_ns: float) -> tuple[str | None, list[int] | None]:
    """The function and ranks that cause at least so much waiting outside the focus."""
    for cause in found.summary["root_causes"] or []:
        if cause["function"] and cause["cost_ns"] - cause["focus_cost_ns"] >= max(least_ns, 1):
            costs = np.array([rank["time_ns"] - rank["focus_ns"] for rank in cause["ranks"]])
            return cause["function"], sorted(
                cause["ranks"][at]["rank"] for at in np.flatnonzero(2 * costs >= costs.max())
            )
    return None, None
