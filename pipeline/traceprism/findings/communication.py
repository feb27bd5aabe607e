"""Findings about the time in MPI that is not waiting for other ranks' work."""

from collections.abc import Iterator
from typing import Literal

import numpy as np

from traceprism.findings.evidence import Evidence, within
from traceprism.findings.scope import Finding
from traceprism.model.operations import MPI_KINDS
from traceprism.model.results.waits import CallCost, MpiTime
from traceprism.support.units import counted, format_duration, format_size

_LARGE_BYTES = 32 << 10  # a call: from here its time tells the bandwidth, and below it the latency
_SPECK = 0.15  # of the cost: a smaller part is not worth a finding of its own, and goes with the largest
_MOSTLY_PLAUSIBLE = 0.5  # of the transfer: with more time unexplained in the same calls, the network is not blamed
_MOST = 0.4  # of a time: with less, a call is one among several


def beyond_waiting(found: Evidence, times: MpiTime, cost: float) -> Iterator[Finding]:
    """`cost` is what instant MPI calls would save. It is shared out as the calls' own time is."""
    parts = {_transfer: times["transfer_ns"], _polling: times["polling_ns"]}
    parts[_unexplained] = times["opaque_ns"] + times["unexplained_ns"]
    if times["unexplained_ns"] > _MOSTLY_PLAUSIBLE * times["transfer_ns"]:  # then that is only an upper bound
        parts[_unexplained] += parts.pop(_transfer)
    total = sum(parts.values())
    kept = {finding: time for finding, time in parts.items() if time > _SPECK * total}
    for finding, time in kept.items():
        yield finding(found, times, cost * time / sum(kept.values()))


def _top(times: MpiTime, field: Literal["moving_ns", "polling_ns", "opaque_ns"]) -> tuple[CallCost, str | None]:
    """The call with most of this time, and its function if that has most of it."""
    call = max(times["calls"], key=lambda call: call[field])
    in_function = sum(other[field] for other in times["calls"] if other["function"] == call["function"])
    return call, call["function"] if in_function >= _MOST * sum(other[field] for other in times["calls"]) else None


def _rate(call: CallCost) -> str:
    each, size = call["moving_ns"] / call["calls"], call["bytes"] / call["calls"]
    text = f"{call['description']}: {counted(call['calls'], 'call')} of {format_duration(each)}"
    if size >= _LARGE_BYTES:
        return f"{text} and {format_size(size)} each, a bandwidth of {format_size(1e9 * size / max(each, 1))}/s"
    return text + " each" * (call["calls"] > 1) + f" for {format_size(size)}" * (size >= 1)


def _transfer(found: Evidence, times: MpiTime, cost: float) -> Finding:
    call, function = _top(times, "moving_ns")
    small = 0 < call["bytes"] < _LARGE_BYTES * call["calls"]
    evidence = [f"Waiting aside, the costliest call is {_rate(call)}{', which is latency' * small}."]
    title = f"The network and the MPI library take {found.share(cost)}" + f",{within(function)}" * bool(function)
    return Finding("transfer", cost, title, evidence, None, function)


def _polling(found: Evidence, times: MpiTime, cost: float) -> Finding:
    call, function = _top(times, "polling_ns")
    evidence = [f"The costliest is {call['description']}, which finds nothing while no rank is late."]
    return Finding("polling", cost, f"Polling{within(function)} takes {found.share(cost)}", evidence, None, function)


def _unexplained(found: Evidence, times: MpiTime, cost: float) -> Finding:
    if times["opaque_ns"] >= times["unexplained_ns"]:
        call, function = _top(times, "opaque_ns")
        evidence = [
            f"The trace does not show whom {call['description']} waits for, so this may be waiting or transfer."
        ]
    else:
        call, function = _top(times, "moving_ns")
        evidence = [
            f"Calls go on after their partners have arrived, for longer than their sizes and quick calls account for. "
            f"The costliest is {_rate(call)}."
        ]
        if np.isnan(found.threads["cpu_share"]).all():
            evidence.append("Shared cores look like this, and a task clock in the trace would show them.")
    return Finding("unexplained", cost, f"Unexplained time in MPI takes {found.share(cost)}", evidence, None, function)


def undivided(found: Evidence, cost: float) -> Finding:
    """For a run that cannot be replayed."""
    evidence = [
        f"The costliest call is {found.names.describe(site)}."
        for site, *_ in found.calls_of(MPI_KINDS)[:1]
        if found.activity.sites[site].event
    ]
    evidence.append(
        f"It cannot be split into waiting and transfer: {found.efficiency['not_measured']['ideal_runtime_ns']}."
    )
    return Finding("communication", cost, f"Even the busiest rank is in MPI for {found.share(cost)}", evidence)
