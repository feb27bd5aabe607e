"""The contexts of a run as tables for the kernels, and the functions that their costs are reported by."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from traceprism.calltree.names import Names
from traceprism.calltree.segments import read_segments
from traceprism.causes.kernels import IN_MPI, SYNCHRONISED, WORK, Lookup, Segments, work_keys
from traceprism.model.contexts import ROOT
from traceprism.model.operations import ENCLOSING, Operation
from traceprism.model.window import Window
from traceprism.replay.state import Does, behaviour
from traceprism.spans.activity import Activity
from traceprism.support.arrays import Columns, concat, factorize, find_slots, hash_slots, index_keys, take
from traceprism.support.stretches import sample_windows

_PARALLEL = (Operation.PARALLEL_REGION, Operation.TASK)
_SAMPLED_ROWS = 1 << 18  # of bursts and calls, from which the usual time of each piece of work is taken


class Place(NamedTuple):
    function: str | None
    call: str | None  # if the time is in a call that the function makes, and not in its own code


@dataclass(frozen=True)
class Places:
    """A *node* is a context's slot in the hash table `contexts`."""

    contexts: np.ndarray
    place: np.ndarray  # by node, its number in `named`
    named: list[Place]
    parallel: np.ndarray  # by node, whether it lies in a parallel region or a task
    lookup: Lookup

    def segments(self, activity: Activity, window: Window) -> Columns:
        rows = read_segments(activity, window)
        return rows | {"node": find_slots(self.contexts, rows["context"])}


def as_segments(rows: Columns) -> Segments:
    return Segments(rows["thread"], rows["begin_ns"], rows["end_ns"], rows["node"])


def find_places(*, activity: Activity, run: Window, focus: np.ndarray) -> Places:
    names, contexts = Names(activity), hash_slots(len(activity.contexts) + 1)
    nodes = index_keys(np.array([ROOT, *activity.contexts], np.int64), contexts)
    numbers, in_region = {Place(None, None): 0}, {ROOT: False}
    place, doing = np.zeros(len(contexts), np.int64), np.full(len(contexts), WORK)
    for node, context in zip(nodes[1:].tolist(), activity.contexts.values(), strict=True):
        in_region[context.context] = in_region[context.parent] or context.operation in _PARALLEL
        call = None if context.operation in ENCLOSING else context.frame.function
        place[node] = numbers.setdefault(Place(names.function(context.context), call), len(numbers))
        if context.site and (does := behaviour(activity.sites[context.site].kind, context.operation)):
            doing[node] = SYNCHRONISED if does & Does.SYNCHRONISES else IN_MPI
    parallel = np.zeros(len(contexts), bool)
    parallel[nodes] = list(in_region.values())
    places = Places(contexts, place, list(numbers), parallel, Lookup(doing, np.empty(0), np.empty(0), int(nodes[0])))
    keys, times = _usual_times(places, activity, run, focus)
    return replace(places, lookup=places.lookup._replace(usual_keys=keys, usual_ns=times))


def _usual_times(places: Places, activity: Activity, run: Window, focus: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean time of each piece of work in a sample of the focus.

    It is as if all that do it did it as often as any does, and shared it with the ranks that never enter its context.
    """
    rows = activity.bursts.rows + activity.calls.rows
    windows = sample_windows(focus, _SAMPLED_ROWS * (run.end - run.begin) // max(rows, 1))
    sample = concat([_keyed(places.segments(activity, Window(*window))) for window in windows.tolist()])
    sample = take(sample, np.isin(sample["thread"], activity.first_threads))
    codes, first = factorize(sample["key"])
    pairs, pair_first = factorize(codes.astype(np.int64) << 32 | sample["thread"])
    most = np.zeros(len(first))
    np.maximum.at(most, codes[pair_first], np.bincount(pairs))
    doing_it, visits = (
        np.bincount(codes[pair_first]),
        np.unique(sample["node"][pair_first] << 32 | sample["thread"][pair_first]),
    )
    in_context = np.bincount(visits >> 32)[sample["node"][first]]
    slots = hash_slots(len(first))
    times = np.zeros(len(slots))
    total = np.bincount(codes, sample["end_ns"] - sample["begin_ns"])
    times[index_keys(sample["key"][first], slots)] = (
        total / (most * doing_it) * in_context / len(activity.first_threads)
    )
    return slots, times


def _keyed(rows: Columns) -> Columns:
    work_keys(as_segments(rows), keys := np.empty(len(rows["node"]), np.int64))
    return rows | {"key": keys}
