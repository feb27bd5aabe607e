"""What to compare: whole runs or iterations of their main loop, and for a fixed problem or a growing one."""

from dataclasses import replace
from typing import cast

import numpy as np

from traceprism.model.results.structure import Region
from traceprism.model.results.studies import Overview, ScalingKind
from traceprism.studies.matching import Track, match_loops
from traceprism.studies.parts import lacks_detail
from traceprism.studies.runs import Run, work_of
from traceprism.studies.within import calls_per_iteration
from traceprism.support.errors import InputError

SCOPES, KINDS = ("auto", "run", "loop"), ("auto", "strong", "weak")
_WEAK_FROM, _CLEARLY_STRONG, _CLEARLY_WEAK = 0.8, 0.3, 0.25  # exponents of work against threads
_SAME = 0.05  # a logarithm of work
_MAIN_SHARE = 0.5  # of the time of a run's longest loop


def choose_scope(runs: list[Run], scope: str, kind: str = "auto") -> tuple[list[Run], list[str]]:
    """The runs, each with its `loop` set if iterations are to be compared, and notes on the choice."""
    mains = [run.main_loop for run in runs]
    partial, counts = any(run.salvaged for run in runs), {loop["iterations"] for loop in mains if loop}
    if scope == "run" or (scope == "auto" and not partial and len(counts) < 2):
        return runs, []
    loops = _main_loops(runs)
    if lacking := [run for run, loop in zip(runs, loops, strict=True) if not loop]:
        if scope == "loop":
            what = "no loop that matches the others' main loop" if lacking[0].main_loop else "no loop"
            raise InputError(f"{lacking[0].source}: has {what}; compare whole runs with --scope run")
        return runs, [f"Whole runs are compared: {lacking[0].label} has no loop that matches the others' main loop."]
    looped = [replace(run, loop=loop) for run, loop in zip(runs, loops, strict=True)]
    if scope == "loop":
        return looped, []
    if partial:
        return looped, ["Iterations of the main loop are compared, because a run is partial."]
    low, high = min(run.repeats for run in looped), max(run.repeats for run in looped)
    if low == high:
        return runs, []
    differ = f"The main loop has {low:,} to {high:,} iterations"
    gain = _misfit(runs, kind) - _misfit(looped, kind)
    if gain > _SAME or (gain > -_SAME and high > (1 + _SAME) * low and _same_body(looped)):
        return looped, [f"{differ}, so time per iteration is compared; --scope run compares whole runs."]
    return runs, [f"{differ}, but the work does not follow them, so whole runs are compared; see --scope loop."]


def overview(runs: list[Run], notes: list[str]) -> Overview:
    """The fields that both kinds of study have."""
    partial = [f"{run.label} is partial: {run.salvaged}" for run in runs if run.salvaged]
    bare = [f"{run.label} has no tables, so its loop's time is not split up." for run in runs if lacks_detail(run)]
    return {"scope": "loop" if runs[0].loop else "run", "partial": bool(partial), "notes": partial + notes + bare}


def region_of(run: Run, ids: list[int]) -> Region | None:
    return next((region for region in run.summary["regions"] if region["id"] in ids), None)


def _main_loops(runs: list[Run]) -> list[Region | None]:
    """Per run, its part in the matched loop that is a main loop most often, and takes most time."""

    def members(track: Track) -> list[Region | None]:
        regions = [region_of(run, ids) for run, ids in zip(runs, track, strict=True)]
        return [loop if loop and _is_main(run, loop) else None for run, loop in zip(runs, regions, strict=True)]

    def weight(regions: list[Region | None]) -> tuple[int, float]:
        shares = [
            loop["efficiency"]["runtime_ns"] / run.time_ns for run, loop in zip(runs, regions, strict=True) if loop
        ]
        return len(shares), sum(shares)

    return max(map(members, match_loops(runs)), key=weight, default=[None for _ in runs])


def _is_main(run: Run, region: Region) -> bool:
    longest, usage = (run.main_loop or region)["efficiency"], region["efficiency"]
    return usage["useful_total_ns"] > 0 and usage["runtime_ns"] >= _MAIN_SHARE * longest["runtime_ns"]


def _misfit(runs: list[Run], kind: str) -> float:
    """How far the work is from being either constant or in proportion to the threads."""
    work, threads = np.log(work_of(runs)[0]), np.log([run.threads for run in runs])
    return min(float(np.ptp(work - power * threads)) for power in {"strong": [0], "weak": [1]}.get(kind, [0, 1]))


def _same_body(runs: list[Run]) -> bool:
    """False if one run's iteration makes twice the calls of another's: it is then two of that run's iterations."""
    calls = [
        {(site.name, site.location): n for site, n in calls_per_iteration(run, run.loop)} for run in runs if run.loop
    ]
    common = sorted(set.intersection(*map(set, calls)), key=str)
    return not common or min(np.ptp(np.log([counts[site] for counts in calls])) for site in common) < np.log(1.5)


def choose_kind(runs: list[Run], kind: str) -> tuple[ScalingKind, str, list[str]]:
    """`strong` or `weak`, the evidence, and notes if it is in doubt. The runs must have at least two sizes."""
    work, unit = work_of(runs)
    threads = np.log([run.threads for run in runs])
    first, second = np.nonzero(threads[:, None] < threads)
    power = float(np.median((np.log(work)[second] - np.log(work)[first]) / (threads[second] - threads[first])))
    seen: ScalingKind = "weak" if power >= _WEAK_FROM else "strong"
    evidence = f"Each doubling of the threads multiplies the {unit} by {2**power:.2f}."
    if kind != "auto":
        return (
            cast(ScalingKind, kind),
            f"Stated. {evidence}",
            [f"The runs look like {seen} scaling. {evidence}"] * (kind != seen),
        )
    if power < _CLEARLY_STRONG or (abs(power - 1) < _CLEARLY_WEAK and seen == "weak" and unit != "useful time"):
        return seen, evidence, []
    doubt = (
        "without counters, more work cannot be told from slower work"
        if unit == "useful time"
        else "the work is neither constant nor in proportion to the threads"
    )
    return seen, evidence, [f"Taken for {seen} scaling, but {doubt}; state it with --kind."]
