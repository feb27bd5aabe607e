"""The focus's lost time, split into its causes. One cause gives one finding."""

from traceprism.findings import balance, communication, overheads
from traceprism.findings.evidence import Evidence
from traceprism.findings.scope import Finding

_EFFECTS_OF_SHARING = ("serialization", "transfer", "polling", "unexplained", "communication")
_LEAST_SHARING = 0.05  # of the focus. Ranks also leave their CPUs while they wait, which costs nothing


def focus_findings(found: Evidence) -> list[Finding]:
    if not found.efficiency["useful_max_ns"]:
        return []
    findings = _one_per_function(found, _losses(found))
    return _with_shared_cores(found, findings) if overheads.shares_cores(found) else findings


def _losses(found: Evidence) -> list[Finding]:
    """The steps from the mean useful time, by the longest, the longest outside MPI and the ideal, to the real time."""
    efficiency, runtime, times = found.efficiency, found.runtime_ns, found.summary["mpi_time"]
    threaded = found.ranks < len(found.threads["rank"])
    outside = efficiency["outside_mpi_max_ns"] or runtime
    held_up = 0 if threaded else outside - efficiency["useful_max_ns"]
    findings = list(overheads.overheads(found, held_up))
    overhead = sum(finding.cost_ns for finding in findings)
    if threaded:
        available = runtime * (found.of_ranks("parallel_efficiency") if efficiency["hybrid"] else 1) - overhead
        findings.append(
            balance.idle_threads(found, available - runtime * (efficiency["parallel_efficiency"] or 0), available)
        )
    else:
        findings.append(overheads.gaps(found, held_up - overhead))
    if efficiency["hybrid"] or not threaded:
        spread = found.of_ranks("communication_efficiency") - found.of_ranks("parallel_efficiency")
        findings.append(balance.imbalance(found, runtime * spread))
    if times:
        findings.append(balance.serialization(found, times["least_runtime_ns"] - outside))
        findings += communication.beyond_waiting(found, times, runtime - times["least_runtime_ns"])
    elif outside < runtime:
        findings.append(communication.undivided(found, runtime - outside))
    return [finding for finding in findings if finding.cost_ns > 0]


def _one_per_function(found: Evidence, findings: list[Finding]) -> list[Finding]:
    """A function's uneven work shows as imbalance where it stays on its ranks, and as serialisation where it moves."""
    builders = {"imbalance": balance.imbalance, "slow_rank": balance.imbalance, "serialization": balance.serialization}
    pair = sorted((finding for finding in findings if finding.kind in builders), key=lambda finding: -finding.cost_ns)
    if len(pair) < 2 or not pair[0].function or pair[0].function != pair[1].function:
        return findings
    merged = builders[pair[0].kind](found, pair[0].cost_ns + pair[1].cost_ns)
    return [merged, *(finding for finding in findings if finding.kind not in builders)]


def _with_shared_cores(found: Evidence, findings: list[Finding]) -> list[Finding]:
    """What ranks without a core of their own lose in MPI is put down to that. Imbalance is judged by time on a CPU."""
    useful = found.threads["useful_ns"]
    on_cpu = useful * overheads.computing_on_cpu(found)
    off_cpu = float((useful - on_cpu).mean())
    on_one_node = found.threads["node"].min() == found.threads["node"].max()  # so there is no network to wait for
    suspect = ("unexplained", "transfer") if on_one_node else ("unexplained",)
    if off_cpu + sum(f.cost_ns for f in findings if f.kind in suspect) < _LEAST_SHARING * found.runtime_ns:
        return findings
    effects = set(_EFFECTS_OF_SHARING)
    if any(finding.kind == "threads" and not finding.function for finding in findings):
        effects.add("threads")  # at barriers, they wait for a thread that has no core
    if on_cpu.max() / max(on_cpu.mean(), 1) - 1 < (useful.max() / useful.mean() - 1) / 2:
        effects |= {"imbalance", "slow_rank"}
    cost = off_cpu + sum(finding.cost_ns for finding in findings if finding.kind in effects)
    return [overheads.descheduled(found, cost), *(finding for finding in findings if finding.kind not in effects)]
