"""Choosing the focus: what the user asks for, or else the main loops, or else the run without its start and end."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from traceprism.model.operations import Operation
from traceprism.model.results.focus import Chosen
from traceprism.model.results.structure import MeasuredRegion, sure_loops
from traceprism.model.window import Window
from traceprism.runtime.graph import compute, map_tasks
from traceprism.settings.model import FocusSettings
from traceprism.spans.activity import Activity
from traceprism.store.tables import Table
from traceprism.structure.iterations import read_edges
from traceprism.support.errors import InputError
from traceprism.support.stretches import covered, duration, intersection, stretch, without

_MINOR_LOOP = 0.05  # of the time in all loops; a shorter loop is left out
_LEAST_OF_RUN = 0.05  # a run that is nearly all start-up is about its start-up
_LEAST_OF_REST = 0.5  # of the time from the first main loop on; with less, most of the work is not in loops


class Choice(NamedTuple):
    stretches: np.ndarray
    regions: list[int]
    chosen: Chosen


def choose_focus(
    activity: Activity, run: Window, regions: Sequence[MeasuredRegion], table: Path, settings: FocusSettings
) -> Choice:
    """`table` holds the iterations of `regions`. Time in which most ranks are not traced is left out."""
    whole = stretch(run.begin, run.end)
    traced = _or_else(without(whole, _untraced(activity)), whole)
    if settings != FocusSettings():
        return _requested(traced, run, regions, table, settings)
    program = _or_else(intersection(traced, _between_start_and_end(activity, run)), traced)
    if loops := _main_loops(regions):
        in_loops = intersection(traced, covered(np.concatenate([read_edges(table, loop) for loop in loops])))
        rest = intersection(program, stretch(in_loops.min(initial=run.end), run.end))
        if duration(in_loops) >= max(_LEAST_OF_RUN * duration(program), _LEAST_OF_REST * duration(rest), 1):
            return Choice(in_loops, loops, "main loops")
    if duration(program) < duration(traced):
        return Choice(program, [], "between MPI's start and end")
    return Choice(traced, [], "traced time" if duration(traced) < duration(whole) else "whole run")


def _or_else(stretches: np.ndarray, fallback: np.ndarray) -> np.ndarray:
    return stretches if len(stretches) else fallback


def _requested(
    traced: np.ndarray, run: Window, regions: Sequence[MeasuredRegion], table: Path, settings: FocusSettings
) -> Choice:
    stretches = stretch(
        max(settings.begin or 0, run.begin), run.end if settings.end is None else min(settings.end, run.end)
    )
    if settings.region is not None:
        if settings.region not in (ids := [region["id"] for region in regions]):
            raise InputError(f"there is no loop {settings.region}: the loops are {ids or 'none'}")
        stretches = intersection(stretches, covered(read_edges(table, settings.region)))
    if not len(stretches):
        raise InputError(f"the focus holds nothing: the run lasts from {run.begin:,} to {run.end:,} ns")
    loops = [] if settings.region is None else [settings.region]
    return Choice(_or_else(intersection(stretches, traced), stretches), loops, "requested")


def _main_loops(regions: Sequence[MeasuredRegion]) -> list[int]:
    """The outermost loops that are not in doubt, less the minor ones. Parents come first in `regions`."""
    times = {loop["id"]: loop["efficiency"]["runtime_ns"] for loop in sure_loops(regions)}
    return [
        loop for loop, time in times.items() if time >= _MINOR_LOOP * min(sum(times.values()), 2 * max(times.values()))
    ]


def _between_start_and_end(activity: Activity, run: Window) -> np.ndarray:
    """From when the last rank has started MPI to when the last begins to end it."""
    sites = activity.index.sites
    begin = max((site.last_end_ns for site in sites if site.operation == Operation.INITIALISE), default=run.begin)
    end = max((site.last_begin_ns for site in sites if site.operation == Operation.FINALISE), default=run.end)
    return stretch(begin, end)


def _untraced(activity: Activity) -> np.ndarray:
    sites = [site.site for site in activity.index.sites if site.operation == Operation.UNTRACED]
    if not sites:
        return stretch(0, 0)
    first_threads = activity.first_threads
    found = compute("untraced time", map_tasks(_intervals, activity.calls.split(), sites=sites, threads=first_threads))
    return covered(np.concatenate(found), len(first_threads) // 2 + 1)


def _intervals(calls: Table, *, sites: list[int], threads: np.ndarray) -> np.ndarray:
    found = [stretch(0, 0)]
    for rows in calls.scan(["thread", "site", "begin_ns", "end_ns"]):
        chosen = np.isin(rows["site"], sites) & np.isin(rows["thread"], threads)
        found.append(np.column_stack([rows["begin_ns"], rows["end_ns"]])[chosen])
    return np.concatenate(found)
