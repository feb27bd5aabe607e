"""What to compare: whole runs or iterations of their main loop, and for a fixed problem or a growing one."""

import math
from dataclasses import replace
from typing import cast

import numpy as np

from traceprism.model.results.structure import is_doubtful
from traceprism.model.results.studies import Overview, ScalingKind
from traceprism.studies.devices import DEVICES_NOTE
from traceprism.studies.parts import lacks_detail
from traceprism.studies.runs import Run, work_of
from traceprism.studies.shared_loop import with_shared_loop
from traceprism.studies.within import calls_per_iteration
from traceprism.support.errors import InputError

SCOPES, KINDS = ("auto", "run", "loop"), ("auto", "strong", "weak")
_WEAK_FROM, _CLEARLY_STRONG, _CLEARLY_WEAK = 0.8, 0.3, 0.25  # exponents of work against threads
_NEGLIGIBLE = 0.02  # of the iterations: counts this close give the same speedup, whichever is right
_SAME = 0.05  # a logarithm of work or of time: a smaller difference is within the noise between runs


def choose_scope(runs: list[Run], scope: str, kind: str = "auto") -> tuple[list[Run], list[str]]:
    """The runs, with their shared main loop and whether its iterations are compared; and notes on the choice."""
    runs, equally_long = with_shared_loop(runs)
    looped = per_iteration(runs)
    if not runs[0].shared:
        culprit, problem = _why_no_loop(runs)
        if scope == "loop":
            raise InputError(f"{culprit.source}: {problem}; compare whole runs with --scope run")
        has_loops = any(run.summary["regions"] for run in runs)
        return runs, [f"Only whole runs are compared: {culprit.label} {problem}."] * has_loops
    if scope == "auto" and any(run.salvaged for run in runs):
        return looped, ["Iterations of the main loop are compared, because a run is partial."]
    low, high = (round(extreme(run.repeats for run in looped)) for extreme in (min, max))
    if equally_long or high <= (1 + _NEGLIGIBLE) * low:
        return looped if scope == "loop" else runs, []
    differ = f"The main loop has {low:,} to {high:,} iterations"
    if doubt := _doubt_counts(runs, kind):
        if scope == "loop":
            return looped, [f"{differ}, but {doubt}, so these iterations may not be alike."]
        # Nor is the time per iteration given beside the run time.
        return [replace(run, shared=None) for run in runs], [f"{differ}, but {doubt}, so only whole runs are compared."]
    if scope == "auto":
        return looped, [f"{differ}, so time per iteration is compared; --scope run compares whole runs."]
    return (looped, []) if scope == "loop" else (runs, [f"{differ}, so the whole runs do not do the same work."])


def _doubt_counts(runs: list[Run], kind: str) -> str | None:
    """Why the differing counts of the runs' shared loop may not be of the same iterations."""
    looped = per_iteration(runs)
    counts = [run.repeats for run in looped]
    if any(run.salvaged for run in runs):  # whose count differs for a known reason
        return None
    if max(counts) - min(counts) <= 1:
        return "that may be a miscount"
    gain = _misfit(runs, kind) - _misfit(looped, kind)
    follows = gain > _SAME or (gain > -_SAME and max(counts) > (1 + _SAME) * min(counts) and _same_body(looped))
    return None if follows else "the work does not follow them"


def per_iteration(runs: list[Run]) -> list[Run]:
    """The runs as the mean iteration of their shared loop."""
    return [replace(run, per_iteration=True) for run in runs]


def buries_the_loop(first: Run, second: Run) -> bool:
    """True if the main loop has changed, but the time outside the loops by more, so that whole runs would hide it."""
    if not (first.shared and second.shared):
        return False
    in_loops = second.shared.loops_ns - first.shared.loops_ns
    has_changed = abs(math.log(second.shared.iteration_ns / first.shared.iteration_ns)) > _SAME
    return has_changed and abs(second.whole_ns - first.whole_ns - in_loops) > abs(in_loops)


def overview(runs: list[Run], notes: list[str]) -> Overview:
    """The fields that both kinds of study have."""
    partial = [f"{run.label} is partial: {run.salvaged}" for run in runs if run.salvaged]
    bare = [f"{run.label} has no tables, so its loop's time is not split up." for run in runs if lacks_detail(run)]
    bare += [DEVICES_NOTE] * runs[0].on_devices
    crowded = [run.label for run in runs if any(found["kind"] == "descheduled" for found in run.summary["findings"])]
    if crowded:
        notes = [
            *notes,
            f"Threads had to wait for a core in {', '.join(crowded)}, so those times are not the program's own.",
        ]
    return {"scope": "loop" if runs[0].loop else "run", "partial": bool(partial), "notes": partial + notes + bare}


def _why_no_loop(runs: list[Run]) -> tuple[Run, str]:
    """A run that keeps the study from having a main loop, and what is wrong with it."""
    for run in runs:
        if not run.summary["regions"]:
            return run, "has no loop"
        longest = max(run.summary["regions"], key=lambda loop: loop["efficiency"]["runtime_ns"])
        if not run.main_loop and is_doubtful(longest):
            return run, f"has a doubtful main loop (confidence {longest['confidence']:.2f})"
    return runs[-1], "has no main loop that matches one in every other run"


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
