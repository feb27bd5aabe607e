"""What keeps the largest run of a series from its ideal speedup.

The factors of whole runs mix the loops with start-up, which does not scale at all. Start-up that waits for files or for
other processes then shows as a falling clock rate or IPC, neither of which is the cause. So the loss is first split
between the loops and the time outside them, and a factor is named only if the loops have most of it.
"""

from traceprism.model.results.studies import Axis, Limit
from traceprism.studies.names import OUTSIDE_LOOPS, factor_name
from traceprism.studies.runs import Run
from traceprism.studies.speedup import NO_LOSS, factor_ratios, speedup_of, worst_factor
from traceprism.support.units import counted, format_duration

_MOST = 0.5  # of the loss


def find_limit(runs: list[Run], reference: int, largest: int, axis: Axis, *, weak: bool) -> Limit | None:
    """The limit at the run `largest`; None if no factor has fallen."""
    run, base = runs[largest], runs[reference]
    ratios = factor_ratios(run, base, weak=weak)
    if not (worst := worst_factor(ratios)):
        return None
    speedup, ideal = speedup_of(run, base, weak=weak), run.threads / base.threads
    small, large = (counted(getattr(end, axis), axis.removesuffix("s")) for end in (base, run))
    subject = "main loop's" if run.loop else "whole run's"
    opening = f"On {large} the {subject} speedup is {speedup:.2f} of an ideal {ideal:.4g}."

    perfect = 1 if weak else 1 / ideal  # the run's time over the reference's, if it scaled perfectly
    before, after = _outside_ns(base), _outside_ns(run)
    lost = run.time_ns - perfect * base.time_ns
    if not run.loop and lost > NO_LOSS * run.time_ns and (outside := (after - perfect * before) / lost) > _MOST:
        what = "the time outside the loops, such as start-up" if run.shared else "start-up, before the first call"
        amount = f"{outside:.0%}" if outside < 1 else "all"
        text = (
            f"{opening} The limit is {what}: {format_duration(after)} in place of an ideal "
            f"{format_duration(perfect * before)}, and {amount} of the loss."
        )
        ratio = perfect * before / after
        return {"run": largest, "factor": OUTSIDE_LOOPS, "ratio": ratio, "share": min(outside, 1), "text": text}

    factor, share = worst
    fall = f"{factor_name(factor)}: {ratios[factor]:.0%} of its value on {small}"
    if lost > NO_LOSS * run.time_ns:
        text = f"{opening} The limit is {fall}, and {share:.0%} of the loss."
    else:
        text = f"{opening} Gains in other factors make up for a fall in {fall}."
    return {"run": largest, "factor": factor, "ratio": ratios[factor], "share": share, "text": text}


def _outside_ns(run: Run) -> float:
    """The time outside the loops that all runs share. Without any, the part of it that is certain: the mean rank's
    computation before its first call."""
    if run.shared:
        return run.whole_ns - run.shared.loops_ns
    opening = [
        cluster["time_ns"] * place["share"]
        for cluster in run.summary["clustering"]["clusters"]
        for place in cluster["locations"]
        if place["to"] and not place["from"] and cluster["bursts"] <= run.ranks
    ]
    return sum(opening) / run.ranks
