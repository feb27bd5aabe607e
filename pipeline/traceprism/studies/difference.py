"""Two runs side by side: what changed, ranked by the time it gains or loses."""

import math
from typing import NamedTuple

import numpy as np

from traceprism.model.results.clustering import counter_total
from traceprism.model.results.structure import Region, is_doubtful
from traceprism.model.results.studies import Difference, FactorChange, LoopChange, PartChange
from traceprism.studies.contexts import context_changes
from traceprism.studies.matching import match_loops
from traceprism.studies.parts import TimedPart, clusters_of, split_time
from traceprism.studies.runs import Run, ratio
from traceprism.studies.shared_loop import loops_of
from traceprism.studies.speedup import finest_factors
from traceprism.support.units import format_duration

_SIDES = "first", "second"
_UNCHANGED = 0.01  # of the time compared
_NOTABLE = 0.03  # of a part's own time


class _Rates(NamedTuple):
    """A cluster's counters in one run. Instructions are per thread, in the part of its time that is compared."""

    instructions: float | None = None
    ipc: float | None = None
    frequency: float | None = None
    load_balance: float | None = None


def difference(first: Run, second: Run) -> Difference:
    runs = [first, second]
    changes = [_change(runs, part) for part in split_time(runs, np.array([-1.0, 1.0]))]
    matched = [loops_of(runs, track) for track in match_loops(runs)]
    factors = _by_change(_factors(first, second))
    is_whole = not (first.salvaged or second.salvaged)
    return {
        "ratio": second.time_ns / first.time_ns,
        "whole_ratio": second.whole_ns / first.whole_ns if is_whole else None,
        "loop_ratio": second.shared.iteration_ns / first.shared.iteration_ns
        if first.shared and second.shared
        else None,
        "change_ns": round(second.time_ns - first.time_ns),
        "text": f"{_headline(first, second)} {_explanation(first, second, changes)}",
        "factors": factors,
        "loops": _by_change([_loop(loops) for loops in matched if not any(map(is_doubtful, filter(None, loops)))]),
        "changes": changes,
        "contexts": context_changes(first, second),
    }


def _by_change[T: (FactorChange, LoopChange)](rows: list[T]) -> list[T]:
    return sorted(rows, key=lambda row: -abs(row["change_ns"]))


def _headline(first: Run, second: Run) -> str:
    """The times that are compared, and beside them those of the other scope."""

    def against(before: float, after: float, per: str = "", whose: str = "") -> str:
        return f"{format_duration(after)}{per} against {format_duration(before)}{whose} ({after / before - 1:+z.1%})"

    text = f"{second.label} takes "
    text += against(first.time_ns, second.time_ns, " per iteration" * bool(first.loop), f" for {first.label}") + "."
    if first.loop and not (first.salvaged or second.salvaged):
        text += f" Its whole run takes {against(first.whole_ns, second.whole_ns)}"
        counts = [round(run.repeats) for run in (second, first)]
        text += ", with {:,} iterations against {:,}.".format(*counts) if counts[0] != counts[1] else "."
    elif not first.loop and first.shared and second.shared:
        text += (
            f" Its main loop takes {against(first.shared.iteration_ns, second.shared.iteration_ns, ' per iteration')}."
        )
    return text


def _explanation(first: Run, second: Run, changes: list[PartChange]) -> str:
    """The part that does most for the change. One that moves the other way, however far, does not explain it."""
    least, where = _UNCHANGED * first.time_ns, " in the loop" * bool(first.loop)
    if abs(changes[0]["change_ns"]) < least:
        return f"No cluster or call changes by {_UNCHANGED:.0%} of the time{where}."
    sign = 1 if second.time_ns >= first.time_ns else -1
    largest = max(changes, key=lambda change: sign * change["change_ns"])
    amount = f"{format_duration(abs(largest['change_ns']))} {'more' if sign > 0 else 'less'}"
    cause = f" ({largest['cause']})" if largest["cause"] else ""
    return f"The largest {'rise' if sign > 0 else 'fall'}{where} is in {largest['name']}: {amount} per thread{cause}."


def _factors(first: Run, second: Run) -> list[FactorChange]:
    """The time is inversely proportional to each factor. Shares by the logarithmic mean add up to the change."""
    factors = finest_factors([first, second], first)
    factors["threads"] = [first.threads, second.threads]
    growth = math.log(second.time_ns / first.time_ns)
    mean = (second.time_ns - first.time_ns) / growth if growth else first.time_ns
    return [
        {"factor": name, "values": values, "change_ns": round(mean * math.log(values[0] / values[1]))}
        for name, values in factors.items()
        if name != "threads" or values[0] != values[1]
    ]


def _loop(loops: list[Region | None]) -> LoopChange:
    times = [loop["efficiency"]["runtime_ns"] if loop else None for loop in loops]
    return {
        "regions": [loop["id"] if loop else None for loop in loops],
        "iterations": [loop["iterations"] if loop else None for loop in loops],
        "period_ns": [loop["period_ns"] if loop else None for loop in loops],
        "time_ns": times,
        "parallel_efficiency": [loop["efficiency"]["parallel_efficiency"] if loop else None for loop in loops],
        "change_ns": (times[1] or 0) - (times[0] or 0),
    }


def _change(runs: list[Run], part: TimedPart) -> PartChange:
    sides = list(map(_rates, runs, part.clusters or [[], []], part.time_ns.tolist(), strict=True))
    return {
        **part.describe(),
        "change_ns": round(part.time_ns[1] - part.time_ns[0]),
        "calls": [*part.calls] if part.calls else [None, None],
        "instructions": [side.instructions for side in sides],
        "ipc": [side.ipc for side in sides],
        "load_balance": [side.load_balance for side in sides],
        "cause": _cause(part, *sides) if part.time_ns.all() else _absence(runs, part),
    }


def _rates(run: Run, ids: list[int], time_ns: float) -> _Rates:
    if not (clusters := clusters_of(run, ids)):
        return _Rates()

    def count(name: str) -> float | None:
        totals = [total for cluster in clusters if (total := counter_total(cluster, name)) is not None]
        whole_ns = sum(cluster["time_ns"] for cluster in clusters)
        return sum(totals) * time_ns / whole_ns if len(totals) == len(clusters) else None

    instructions, cycles = count("instructions"), count("cycles")
    balance = clusters[0]["imbalance"]["load_balance"] if len(clusters) == 1 else None
    return _Rates(instructions, ratio(instructions, cycles), ratio(cycles, time_ns), balance)


def _cause(part: TimedPart, first: _Rates, second: _Rates) -> str | None:
    """The quantity that accounts for most of a part's change."""
    before, after = part.time_ns.tolist()
    if part.kind == "other":
        return None
    if abs(growth := math.log(after / before)) < _NOTABLE:
        return None
    # Each candidate is a name, its ratio between the runs, and the power of that ratio in the part's time.
    if part.calls and (calls := ratio(part.calls[1], part.calls[0])):
        candidates = [("calls", calls, 1), ("time per call", after / before / calls, 1)]
    else:
        ratios = [
            ("instructions", ratio(second.instructions, first.instructions), 1),
            ("IPC", ratio(second.ipc, first.ipc), -1),
            ("frequency", ratio(second.frequency, first.frequency), -1),
        ]
        candidates = [(name, value, power) for name, value, power in ratios if value]
    if not candidates:
        return None
    name, value, _ = max(candidates, key=lambda candidate: candidate[2] * math.log(candidate[1]) * growth)
    return f"{name} {value - 1:+z.0%}"


def _absence(runs: list[Run], part: TimedPart) -> str | None:
    """Why one run has no time in a part. If it makes the calls around a cluster, it may run the same code, with bursts
    that were only clustered in another way."""
    if part.kind == "other":
        return None
    has, lacks = (0, 1) if part.time_ns[0] else (1, 0)
    if part.clusters and not part.clusters[lacks]:
        activity, cluster = runs[lacks].activity, clusters_of(runs[has], part.clusters[has])[0]
        made = {(site.name, site.location) for site in activity.sites.values()} if activity else None
        ends = [end for place in cluster["locations"][:1] for end in (place["from"], place["to"]) if end]
        if made is None or all((end["call"], end["location"]) in made for end in ends):
            return f"no such cluster in the {_SIDES[lacks]} run"
    return f"only in the {_SIDES[has]} run"
