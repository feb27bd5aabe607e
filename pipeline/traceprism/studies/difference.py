"""Two runs side by side: what changed, ranked by the time it gains or loses."""

import math

import numpy as np

from traceprism.studies.matching import Track, match_loops
from traceprism.studies.parts import Part, clusters_of, split_time
from traceprism.studies.runs import Run, ratio
from traceprism.studies.scope import region_of
from traceprism.studies.speedup import finest_factors
from traceprism.summary import Json
from traceprism.support.units import format_duration

_UNCHANGED = 0.01  # of the time compared
_NOTABLE = 0.03  # of a part's own time


def difference(first: Run, second: Run) -> Json:
    runs = [first, second]
    changes = [_change(runs, part) for part in split_time(runs, np.array([-1.0, 1.0]))]
    loops = [_loop(runs, track) for track in match_loops(runs)]
    return {
        "ratio": second.time_ns / first.time_ns,
        "change_ns": round(second.time_ns - first.time_ns),
        "text": _headline(first, second, changes[0]),
        "factors": _by_change(_factors(first, second)),
        "loops": _by_change(loops),
        "changes": changes,
    }


def _by_change(rows: list[Json]) -> list[Json]:
    return sorted(rows, key=lambda row: -abs(row["change_ns"]))


def _headline(first: Run, second: Run, largest: Json) -> str:
    change, per = second.time_ns / first.time_ns - 1, " per iteration" * bool(first.loop)
    times = f"{format_duration(second.time_ns)}{per} against {format_duration(first.time_ns)} for {first.label}"
    text = f"{second.label} takes {times} ({change:+.1%})."
    if abs(largest["change_ns"]) < _UNCHANGED * first.time_ns:
        return f"{text} No cluster or call changes by {_UNCHANGED:.0%} of that time."
    amount = f"{format_duration(abs(largest['change_ns']))} {'more' if largest['change_ns'] > 0 else 'less'}"
    cause = f" ({largest['cause']})" if largest["cause"] else ""
    return f"{text} The largest change is in {largest['name']}: {amount} per thread{cause}."


def _factors(first: Run, second: Run) -> list[Json]:
    """The time is inversely proportional to each factor. Shares by the logarithmic mean add up to the change."""
    factors = finest_factors([first, second], first) | {"threads": [first.threads, second.threads]}
    growth = math.log(second.time_ns / first.time_ns)
    mean = (second.time_ns - first.time_ns) / growth if growth else first.time_ns
    return [
        {"factor": name, "values": values, "change_ns": round(mean * math.log(values[0] / values[1]))}
        for name, values in factors.items()
        if name != "threads" or values[0] != values[1]
    ]


def _loop(runs: list[Run], track: Track) -> Json:
    regions = [region_of(run, ids) for run, ids in zip(runs, track, strict=True)]
    usage = [region and region["efficiency"] for region in regions]
    times = [own and own["runtime_ns"] for own in usage]
    return {
        "regions": [region and region["id"] for region in regions],
        **{name: [region and region[name] for region in regions] for name in ("iterations", "period_ns")},
        "time_ns": times,
        "parallel_efficiency": [own and own["parallel_efficiency"] for own in usage],
        "change_ns": (times[1] or 0) - (times[0] or 0),
    }


def _change(runs: list[Run], part: Part) -> Json:
    row = part.describe() | {"change_ns": round(part.time_ns[1] - part.time_ns[0])}
    row["calls"] = part.calls or [None, None]
    sides = [
        _cluster(run, ids, time) for run, ids, time in zip(runs, part.clusters or [[], []], part.time_ns, strict=True)
    ]
    row |= {name: [side.get(name) for side in sides] for name in ("instructions", "ipc", "load_balance")}
    return row | {"cause": _cause(part, sides)}


def _cluster(run: Run, ids: list[int], time_ns: float) -> Json:
    """Counters are per thread, and scaled to the part of the cluster's time that is compared."""
    if not (clusters := clusters_of(run, ids)):
        return {}

    def count(name: str) -> float | None:
        totals = [own["counters"].get(name, {}).get("total") for own in clusters]
        return None if None in totals else sum(totals) * time_ns / sum(own["time_ns"] for own in clusters)

    instructions, cycles = count("instructions"), count("cycles")
    return {
        "instructions": instructions,
        "ipc": ratio(instructions, cycles),
        "frequency": ratio(cycles, time_ns),
        "load_balance": clusters[0]["imbalance"]["load_balance"] if len(clusters) == 1 else None,
    }


def _cause(part: Part, sides: list[Json]) -> str | None:
    """The quantity that accounts for most of a part's change."""
    before, after = part.time_ns.tolist()
    if part.kind == "other":
        return None
    if not (before and after):
        return f"only in the {'first' if before else 'second'} run"
    if abs(growth := math.log(after / before)) < _NOTABLE:
        return None
    if part.calls and (calls := ratio(part.calls[1], part.calls[0])):
        candidates = [("calls", calls, 1), ("time per call", after / before / calls, 1)]
    else:
        powers = ("instructions", 1), ("IPC", -1), ("frequency", -1)
        ratios = [(name, ratio(*(own.get(name.lower()) for own in sides[::-1])), power) for name, power in powers]
        candidates = [(name, value, power) for name, value, power in ratios if value]
    if not candidates:
        return None
    name, value, _ = max(candidates, key=lambda own: own[2] * math.log(own[1]) * growth)
    return f"{name} {value - 1:+.0%}"
