"""The findings of a run whose devices do the work, or whose collectives run beside its threads.

They share out the time in which the mean device does not compute, so no time is in two of them.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from traceprism.findings.scope import Finding
from traceprism.model.results.devices import Collectives, DeviceEfficiency, Devices, HostFunction, devices_lead
from traceprism.model.results.focus import scope_name
from traceprism.model.results.summary import Measurements
from traceprism.store.selection import format_ranges
from traceprism.support.units import counted, format_duration

_MAIN_PART = 1 / 3  # of a finding's cost: a function with less is listed, but not named as its cause
_LISTED_PART = 0.1


def replaces_host_findings(summary: Measurements) -> bool:
    """Whether the host's factors would mislead: its threads only feed devices, or do not wait in their calls."""
    has_mpi = any(call["kind"].startswith("mpi") for call in summary["profile"])
    return devices_lead(summary["devices"]) or bool(summary["collectives"] and not has_mpi)


def device_findings(summary: Measurements) -> list[Finding]:
    """For a run for which `replaces_host_findings` holds."""
    devices, collectives = summary["devices"], summary["collectives"]
    scoped = devices or collectives
    assert scoped
    words = _Words(scoped["runtime_ns"], scope_name(summary["focus"]), devices)
    waits = {"collectives": (collectives and collectives["exposed_waiting_ns"]) or 0}
    found, missing = [], summary["trace"]["set_aside"].get("missing_ranks", 0)
    if collectives:
        found += (
            [_late_ranks(collectives, waits.pop("collectives"), missing, words)] if collectives["late_ranks"] else []
        )
        found.append(_transfer(collectives, missing, words))
    if devices:
        waits |= {"mpi": devices["idle"]["mpi_ns"], "synchronisation": devices["idle"]["synchronisation_ns"]}
        found += [
            _imbalance(devices, summary["focus"]["efficiency"]["device"], waits, words),
            *_idling(devices, waits, words),
        ]
    if cost := waits.get("collectives"):
        title = f"Ranks wait for each other in collectives for {words.share(cost)}"
        found.append(Finding("collective_waiting", cost, title, ["No rank is the late one most of the time."]))
    return found


def outside_devices(summary: Measurements) -> tuple[Finding, bool] | None:
    """What devices that do the work lose outside the time looked at, and that the program may be unable to mend it."""
    devices, whole, run_ns = summary["devices"], summary["efficiency"]["device"], summary["efficiency"]["runtime_ns"]
    if not (devices and whole and devices_lead(devices)):
        return None
    time = run_ns - devices["runtime_ns"]
    cost = max(time - ((whole["parallel_efficiency"] or 0) * whole["runtime_ns"] - devices["compute_ns"]), 0)
    title = f"Start-up and other stretches outside {scope_name(summary['focus'])} lose {cost / run_ns:.0%} of the run"
    evidence = f"They last {format_duration(time)}, at a device efficiency of {1 - cost / max(time, 1):.0%}."
    return Finding("outside_loops", cost, title, [evidence, "This matters less the longer the run is."]), False


@dataclass(frozen=True)
class _Words:
    runtime_ns: int
    scope: str
    devices: Devices | None

    def share(self, time_ns: float) -> str:
        return f"{time_ns / self.runtime_ns:.0%} of {self.scope}"

    def subject(self, verb: str) -> str:
        """`The device waits` or `The devices wait`."""
        return f"The device {verb}s" if self.devices and self.devices["count"] == 1 else f"The devices {verb}"

    def places(self, opening: str, functions: list[HostFunction], cost_ns: float) -> list[str]:
        """A sentence on where a cost lies, or none."""
        listed = [found for found in functions if found["time_ns"] >= _LISTED_PART * cost_ns > 0]
        parts = [f"{found['place']} ({format_duration(found['time_ns'])})" for found in listed]
        return [f"{opening} {', '.join(parts)}."] * bool(parts)


def _main(functions: list[HostFunction], cost_ns: float) -> str | None:
    return functions[0]["function"] if functions and functions[0]["time_ns"] >= _MAIN_PART * cost_ns else None


def _late_ranks(collectives: Collectives, cost: int, missing: int, words: _Words) -> Finding:
    late, functions, longer = (
        collectives["late_ranks"],
        collectives["late_functions"],
        collectives["late_compute_ns"] or 0,
    )
    subject = f"Rank {late[0]} is" if len(late) == 1 else f"Ranks {format_ranges(np.array(late))} are"
    their = "its" if len(late) == 1 else "their"
    evidence = [f"{collectives['late_share'] or 0:.0%} of the waiting in collectives is for {their} arrival."]
    if longer >= _LISTED_PART * cost > 0:
        evidence.append(f"Kernels compute for {format_duration(longer)} longer there than on the other ranks.")
    evidence += words.places(f"Beyond the other ranks, {their} host spends time in", functions, cost)
    evidence += [f"The trace lacks {counted(missing, 'rank')}, which may be later still."] * bool(missing)
    function = _main(functions, cost) if functions and functions[0]["time_ns"] > longer else None
    title = f"{subject} late for collectives{f', in {function}' * bool(function)}, which costs {words.share(cost)}"
    return Finding("late_rank", cost, title, evidence, late, function)


def _transfer(collectives: Collectives, missing: int, words: _Words) -> Finding:
    cost = collectives["exposed_ns"] - (collectives["exposed_waiting_ns"] or 0)
    title = f"Collectives that no computation hides take {words.share(cost)}"
    if missing:
        reason = f"The trace lacks {counted(missing, 'rank')}, so this may be waiting for those as well as transfer."
    elif unmatched := collectives["count"] - collectives["matched"]:
        reason = (
            f"{unmatched:,} of {collectives['count']:,} have no match on another rank, so this may hold waiting too."
        )
    else:
        reason = "This is their time after the last rank has arrived."
    return Finding("exposed_communication", cost, title, [reason])


def _imbalance(devices: Devices, factors: DeviceEfficiency | None, waits: dict[str, int], words: _Words) -> Finding:
    """Less busy devices show their slack as waiting. That much is taken out of `waits`."""
    balance = (factors and factors["load_balance"]) or 1
    slack, cost = round(devices["compute_ns"] * (1 / balance - 1)), 0
    for name, time in waits.items():
        taken = min(time, slack - cost)
        waits[name], cost = time - taken, cost + taken
    rank = devices["busiest_rank"]
    evidence = [f"The busiest, of rank {rank}, computes for {1 / balance - 1:.0%} longer than the mean."]
    return Finding(
        "device_imbalance", cost, f"Uneven work among the devices loses {words.share(cost)}", evidence, [rank]
    )


def _idling(devices: Devices, waits: dict[str, int], words: _Words) -> Iterator[Finding]:
    idle, functions = devices["idle"], devices["host_functions"]
    loading = sum(found["time_ns"] for found in functions if found["loads_data"])
    if loading:
        loader = next(found["function"] for found in functions if found["loads_data"])
        evidence = [f"Nothing is queued while the host is in {loader}. More workers or prefetching can hide that."]
        title = f"{words.subject('wait')} for the data loader for {words.share(loading)}"
        yield Finding("data_loading", loading, title, evidence, function=loader)

    cost, functions = idle["host_ns"] - loading, [found for found in functions if not found["loads_data"]]
    function = _main(functions, cost)
    title = f"{words.subject('wait')} for the host for {words.share(cost)}" + f", above all in {function}" * bool(
        function
    )
    evidence = ["Nothing is queued while the host is busy.", *words.places("It is in", functions, cost)]
    yield Finding("host_late", cost, title, evidence + _host_waits(devices, words), function=function)

    cost, calls = waits["mpi"], devices["mpi_calls"]
    title = f"{words.subject('idle')} while the host is in MPI for {words.share(cost)}"
    yield Finding("host_in_mpi", cost, title, words.places("It is in", calls, cost), function=_main(calls, cost))

    cost, calls = waits["synchronisation"], devices["synchronising_calls"]
    evidence = [
        "The host waits for a device, whose queue then runs empty.",
        *words.places("The calls are", calls, cost),
    ]
    title = (
        f"Synchronising with the host leaves {words.subject('idle').lower().removesuffix('s')} for {words.share(cost)}"
    )
    yield Finding("synchronisation", cost, title, evidence, function=_main(calls, cost))

    cost, operations = idle["launches_ns"], max(devices["operations"] / devices["count"], 1)
    mean = format_duration((devices["runtime_ns"] - devices["idle_ns"]) / operations)
    evidence = [
        f"A device runs {operations:,.0f} kernels and copies of {mean} on average, with short gaps between them."
    ]
    evidence.append("Fewer and larger kernels, or a graph that launches many at once, leave fewer gaps.")
    yield Finding("small_launches", cost, f"Gaps between small launches take {words.share(cost)}", evidence)

    cost = devices["exposed_memory_ns"]
    evidence = ["No kernel runs meanwhile."]
    yield Finding("exposed_copies", cost, f"Copies that no computation hides take {words.share(cost)}", evidence)

    cost = idle["queued_ns"] + idle["unexplained_ns"]
    evidence = [f"For {format_duration(idle['queued_ns'])}, launched work does not start."] * bool(idle["queued_ns"])
    evidence += [f"For {format_duration(idle['unexplained_ns'])}, the rank is not being recorded."] * bool(
        idle["unexplained_ns"]
    )
    yield Finding(
        "unexplained",
        cost,
        f"{words.subject('idle')} for no reason that the trace shows for {words.share(cost)}",
        evidence,
    )


def _host_waits(devices: Devices, words: _Words) -> list[str]:
    """A host that spends its time waiting could prepare the next launch meanwhile."""
    calls = [call for call in devices["waiting_calls"][:1] if call["time_ns"] >= _MAIN_PART * words.runtime_ns]
    return [f"For {words.share(call['time_ns'])} it only waits for the device, in {call['place']}." for call in calls]
