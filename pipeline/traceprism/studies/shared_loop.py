"""The main loop that the runs of a study share, with its iterations counted alike in all of them.

Each run's loops were found on their own, so one may have an iteration too many, or lack its first or last. Dividing by
such counts would compare unlike with unlike. Where they differ, the calls decide: a call of the loop that every run
makes equally often shows that all ran the same iterations, and tells how many of those each found loop holds.
"""

from collections import Counter
from dataclasses import replace
from statistics import median

from traceprism.model.contexts import Site
from traceprism.model.results.structure import Region, is_doubtful, is_main
from traceprism.studies.matching import Track, match_loops
from traceprism.studies.runs import Run, SharedLoop
from traceprism.studies.within import calls_in_loop

type _Place = tuple[str, str | None]  # a call's name and location, which are the same in every run of a program

_IN_LOOP = 0.5  # of a call's occurrences: with fewer, it does not belong to the loop
_EACH_ITERATION = 0.75  # calls per iteration found: it is made in each, allowing for a miscount


def with_shared_loop(runs: list[Run]) -> tuple[list[Run], bool]:
    """The runs, each with `shared` set if all have the same main loop; and whether they run it equally often."""
    tracks = [loops_of(runs, track) for track in match_loops(runs)]
    mains = [loops for track in tracks if (loops := _if_all_sure(track)) and _are_main(runs, loops)]
    if not mains:
        return runs, False
    main = max(mains, key=lambda loops: sum(_time(loop) / run.whole_ns for run, loop in zip(runs, loops, strict=True)))
    others = [
        loops for track in tracks if (loops := _if_all_sure(track)) and all(map(_is_beside, loops, main, strict=True))
    ]
    found = [float(loop["iterations"]) for loop in main]
    recounted = found if len(set(found)) == 1 else _count_by_calls(runs, main)
    counts, shared = recounted or found, []
    for at, (run, loop, count) in enumerate(zip(runs, main, counts, strict=True)):
        # The iterations that were not found are still no time outside the loops.
        time = _time(loop) * (max(counts) / count if recounted else 1) + sum(_time(loops[at]) for loops in others)
        shared.append(replace(run, shared=SharedLoop(loop, count, min(time, run.whole_ns))))
    return shared, bool(recounted)


def loops_of(runs: list[Run], track: Track) -> list[Region | None]:
    """The region that each run has in a track of matched loops."""
    return [
        next((region for region in run.summary["regions"] if region["id"] in ids), None)
        for run, ids in zip(runs, track, strict=True)
    ]


def _if_all_sure(loops: list[Region | None]) -> list[Region] | None:
    sure = [loop for loop in loops if loop and not is_doubtful(loop)]
    return sure if len(sure) == len(loops) else None


def _are_main(runs: list[Run], loops: list[Region]) -> bool:
    return all(is_main(loop, run.summary["regions"]) for run, loop in zip(runs, loops, strict=True))


def _is_beside(loop: Region, main: Region) -> bool:
    return loop["parent"] is None and (loop["end_ns"] <= main["begin_ns"] or loop["begin_ns"] >= main["end_ns"])


def _time(loop: Region) -> int:
    return loop["efficiency"]["runtime_ns"]


def _count_by_calls(runs: list[Run], loops: list[Region]) -> list[float] | None:
    """The iterations that each loop holds, by the most frequent of its calls that all runs make equally often.

    None if there is no such call, as when the runs really differ in length, or if a folder lacks its tables.
    """
    in_run, in_loop = [], []
    for run, loop in zip(runs, loops, strict=True):
        if not (run.activity and run.iterations) or run.salvaged:
            return None
        sites = run.activity.sites
        in_run.append(_per_rank(run, [(site, site.calls) for site in sites.values()]))
        in_loop.append(_per_rank(run, [(sites[key], count) for key, count in calls_in_loop(run, loop).items()]))
    fewest = min(loop["iterations"] for loop in loops)
    witnesses = [
        place
        for place, total in in_run[0].items()
        if all(calls.get(place) == total for calls in in_run)
        and min(calls.get(place, 0) for calls in in_loop) >= max(_IN_LOOP * total, _EACH_ITERATION * fewest)
    ]
    if not witnesses:
        return None
    witness = max(sorted(witnesses, key=str), key=lambda place: min(calls[place] for calls in in_loop))
    counts = [calls[witness] for calls in in_loop]
    each = max(round(median(count / loop["iterations"] for count, loop in zip(counts, loops, strict=True))), 1)
    return [count / each for count in counts]


def _per_rank(run: Run, calls: list[tuple[Site, int]]) -> dict[_Place, float]:
    totals = Counter[_Place]()
    for site, count in calls:
        totals[site.name, site.location] += count
    return {place: count / run.ranks for place, count in totals.items()}
