"""Findings about time that is neither computation nor MPI, and about time off a CPU."""

from collections.abc import Iterator

import numpy as np

from traceprism.findings.evidence import Evidence, within
from traceprism.findings.scope import Finding
from traceprism.model.operations import CallKind, Operation
from traceprism.support.units import counted, format_duration

_OVERHEADS = {  # by kind of finding: the kinds of call, and the words for them
    "io": ((CallKind.IO, CallKind.MPI_IO), "Input and output{} take"),
    "tracing": ((CallKind.FLUSH,), "Writing the trace buffer takes"),
    "untraced": ((CallKind.UNTRACED,), "Tracing is off on some ranks for"),
    "device_wait": ((CallKind.ACCELERATOR,), "Calls to the device{} take"),
}
_HOST_OPERATIONS = (Operation.LAUNCH, Operation.DEVICE_WAIT, Operation.DEVICE_CALL)
_RUNTIME_KINDS = (CallKind.THREADING, CallKind.OTHER)
_SHARED_CORES = 0.75  # a thread that is on a CPU for less of its time has none to itself
_LEAST_CORES = 0.5  # threads that use less between them do not compete: they sleep, or the counter misses time


def overheads(found: Evidence, held_up_ns: float) -> Iterator[Finding]:
    """`held_up_ns` is how much longer the busiest rank is outside MPI than it computes.

    An overhead costs the mean thread's time in it, or its share of that time where it holds up a few ranks.
    """
    calls = {kind: found.calls_of(kinds) for kind, (kinds, _) in _OVERHEADS.items()}
    calls["device_wait"] = _host_calls(found, calls["device_wait"])
    times = {kind: sum(time for _, _, time in places) for kind, places in calls.items()}
    if mpi := found.summary["mpi_time"]:  # the waiting in collective I/O is not I/O
        collective = (s for s in found.totals.sites if found.activity.sites[s].operation == Operation.COLLECTIVE_IO)
        times["io"] = max(times["io"] + mpi["io_ns"] - sum(found.totals.sites[site][1] for site in collective), 0)
    lost = found.runtime_ns * (1 - (found.efficiency["parallel_efficiency"] or 0))
    for kind, time in times.items():
        if time:
            cost = max(time / len(found.threads["rank"]), min(time, held_up_ns * time / sum(times.values())))
            yield _overhead(found, kind, min(cost, lost), *calls[kind][0])


def _host_calls(found: Evidence, calls: list[tuple[int, int, float]]) -> list[tuple[int, int, float]]:
    """Those that the host makes to a device, or only the waits where they nest, as within OpenACC's regions."""
    sites = found.activity.sites
    on_host = [call for call in calls if sites[call[0]].operation in _HOST_OPERATIONS]
    waits = [call for call in on_host if sites[call[0]].operation == Operation.DEVICE_WAIT]
    return waits if waits and sum(call[2] for call in on_host) > found.runtime_ns * found.ranks else on_host


def _overhead(found: Evidence, kind: str, cost: float, site: int, calls: int, time: float) -> Finding:
    function = found.names.function(site) if kind in ("io", "device_wait") else None
    place = found.names.describe(site) if function else found.activity.sites[site].name
    evidence = [f"{place}: {counted(max(calls, 1), 'call')}, {format_duration(time)} over all threads."]
    evidence += ["An untraced run does not pay this; a larger buffer avoids it."] * (kind == "tracing")
    title = f"{_OVERHEADS[kind][1].format(within(function))} {found.share(cost)}"
    return Finding(kind, cost, title, evidence, None, function)


def gaps(found: Evidence, cost: float) -> Finding:
    """What is left of the busiest rank's time outside MPI, after its computation and the overheads."""
    site, _, time = next(iter(found.calls_of(_RUNTIME_KINDS)), (0, 0, 0.0))
    if time >= cost / 2:
        evidence = f"Outside MPI and I/O, {found.names.describe(site)} takes most time: {format_duration(time)} in all."
    else:
        evidence = (
            "It is in no call either: it has not begun, is switched out or idle, or its short bursts are left out."
        )
    return Finding("gaps", cost, f"The busiest rank shows no computation for {found.share(cost)}", [evidence])


def shares_cores(found: Evidence) -> bool:
    """Whether the ranks' first threads are mostly off a CPU. Other threads may well sleep between parallel regions."""
    shares = _first_shares(found)
    fill_a_core = np.nansum(found.threads["cpu_share"]) >= _LEAST_CORES
    return (
        len(found.threads["rank"]) > 1
        and len(shares) > 0
        and bool(fill_a_core)
        and bool(np.median(shares) < _SHARED_CORES)
    )


def _first_shares(found: Evidence) -> np.ndarray:
    shares = found.threads["cpu_share"][np.unique(found.threads["rank"], return_index=True)[1]]
    return shares[~np.isnan(shares)].clip(max=1)


def computing_on_cpu(found: Evidence) -> np.ndarray:
    """Each thread's share of its useful time in which it was on a CPU; 1 where the trace cannot tell."""
    threads, speed = found.threads, found.activity.index.full_speed_ghz
    on_cpu, time = threads["cpu_ns"], threads["clocked_ns"]
    if not time.any() and speed:
        on_cpu, time = threads["cycles"] / speed, threads["counted_ns"]
    return np.divide(on_cpu, time, out=np.ones(len(time)), where=time > 0).clip(max=1)


def descheduled(found: Evidence, cost: float) -> Finding:
    threads, share = found.threads, float(np.mean(_first_shares(found)))
    nodes = len(np.unique(threads["node"]))
    clock = "task clock" if found.activity.index.cpu_clock else "cycles"
    cores = f"{np.nansum(threads['cpu_share'].clip(max=1)) / nodes:.1f} cores{' a node' * (nodes > 1)}"
    evidence = [
        f"By the {clock}, the mean rank is on a CPU for {share:.0%} of the time: "
        f"{counted(len(threads['rank']), 'thread')} get {cores}.",
        "Waiting and transfer are then mostly that, and say little of the program. Give each thread a core.",
    ]
    return Finding("descheduled", cost, f"Ranks that share cores lose {found.share(cost)}", evidence)
