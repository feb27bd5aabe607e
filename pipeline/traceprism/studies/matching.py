"""Which clusters, and which loops, are the same code in different runs.

Ids say nothing: they follow time. Two items match by the call sites that they involve and by their size. Sites are
compared at several levels, down to the call's name alone, so that a match survives an edit that moves source lines.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

import numpy as np
lazy from scipy.optimize import linear_sum_assignment

from traceprism.model.contexts import Site
from traceprism.model.results.clustering import Cluster, counter_total
from traceprism.model.results.sites import CallSite
from traceprism.model.results.structure import Region
from traceprism.studies.runs import Run, ratio
from traceprism.studies.within import calls_per_iteration

Place = tuple[tuple[str | None, str | None], ...]  # the call and location of each site: two around a burst, or one
Track = list[list[int]]  # per run, the ids that it has there

_LEVELS: tuple[Callable[[Place], Hashable], ...] = (
    lambda place: tuple(call for call, _ in place),
    lambda place: tuple((call, _file(location)) for call, location in place),
    lambda place: place[0],
    lambda place: place[-1],
    lambda place: place,
)
_MOVED_WEIGHTS = 6, 8, 1, 1, 1  # of those levels, once an edit has moved the lines
_SITE_WEIGHT, _MAX_COST = 3.0, 2.5  # the cost of wholly different sites; a trait that differs by e costs about 1
_MAX_TRAIT = 2.0  # the most that one trait can cost, so that it cannot outweigh the sites
_SAME_PLACE = 0.75  # the likeness from which two items are at the same place in the code
_LOOPS = 32  # of a run, by falling time


@dataclass(frozen=True)
class Item:
    """A cluster or a loop of one run, by what it is matched on."""

    id: int
    places: list[tuple[Place, float]]  # with their weights
    traits: tuple[float | None, ...]  # positive; the first is the item's share of its run
    iterations: int = 0  # of a loop

    @cached_property
    def histograms(self) -> list[dict[Hashable, float]]:
        whole = sum(weight for _, weight in self.places)
        histograms: list[dict[Hashable, float]] = [defaultdict(float) for _ in _LEVELS]
        for histogram, level in zip(histograms, _LEVELS, strict=True):
            for place, weight in self.places:
                histogram[level(place)] += weight / whole
        return histograms


def match_clusters(runs: list[Run]) -> list[Track]:
    """A cluster that another run splits in two is matched with both parts."""
    counted = all(run.summary["efficiency"]["useful_instructions"] for run in runs)
    items = [
        [_cluster_item(run, cluster, counted) for cluster in run.summary["clustering"]["clusters"]] for run in runs
    ]
    return _tracks(items, weights=(0.7, 1.0, 0.5), splits=True)


def match_loops(runs: list[Run]) -> list[Track]:
    """Loops match by the calls in an iteration, their share of the time, their iterations and their depth."""

    def longest(run: Run) -> list[Region]:
        return sorted(run.summary["regions"], key=lambda region: -region["efficiency"]["runtime_ns"])[:_LOOPS]

    bodies = [[(region, calls_per_iteration(run, region)) for region in longest(run)] for run in runs]
    # A kind of call that a whole run does without, as one rank does without messages, tells no loop from another.
    names = [{site.name for _, calls in loops for site, _ in calls} for loops in bodies]
    shared = set.intersection(*filter(None, names)) if any(names) else set()
    items = [
        [
            _loop_item(run, region, [call for call in calls if call[0].name in shared] or calls)
            for region, calls in loops
        ]
        for run, loops in zip(runs, bodies, strict=True)
    ]
    return _tracks(items, weights=(0.5, 0.15, 0.3, 0.5), splits=False)


def _cluster_item(run: Run, cluster: Cluster, counted: bool) -> Item:
    def site(end: CallSite | None) -> tuple[str | None, str | None]:
        return (end["call"], end["location"]) if end else (None, None)

    places = [
        ((site(place["from"]), site(place["to"])), place["share"]) for place in cluster["locations"] if place["share"]
    ]
    instructions = counter_total(cluster, "instructions") if counted else None
    share = ratio(instructions, run.summary["efficiency"]["useful_instructions"]) or cluster["useful_time_share"]
    bursts = cluster["bursts"] / run.summary["clustering"]["bursts"]["total"]
    return Item(cluster["id"], [*places], (share, cluster["ipc"], bursts))


def _loop_item(run: Run, region: Region, calls: list[tuple[Site, float]]) -> Item:
    share = region["efficiency"]["runtime_ns"] / run.summary["efficiency"]["runtime_ns"]
    traits = share, region["iterations"], sum(count for _, count in calls), np.e if region["parent"] else 1
    return Item(region["id"], [(((site.name, site.location),), 1.0) for site, _ in calls], traits, region["iterations"])


def _file(location: str | None) -> str:
    """A location without its line numbers, which an edit moves."""
    return re.sub(r"\d+", "", location or "")


def _files(items: list[Item]) -> set[str]:
    return {_file(location) for item in items for place, _ in item.places for _, location in place if location}


def _gone(items: list[Item], others: list[Item]) -> list[bool]:
    """Whether most of each item lies at sites that the other run has nowhere."""
    known = {site for item in others for place, _ in item.places for site in place}
    return [sum(-weight if known.issuperset(place) else weight for place, weight in item.places) > 0 for item in items]


def _likeness(a: Item, b: Item, levels: int, moved: bool) -> float:
    """The share of their call sites that two items have in common, averaged over the first `levels`.

    Line numbers count for little if each item's sites are missing from the other's run.
    """
    if not (a.places and b.places):
        return 0.7  # no evidence either way
    pairs = zip(a.histograms[:levels], b.histograms, strict=False)
    common = [
        sum(min(one[key], other[key]) for key in sorted(one.keys() & other.keys(), key=str)) for one, other in pairs
    ]
    return fmean(common, _MOVED_WEIGHTS[:levels] if moved else None)


def _tracks(runs: list[list[Item]], weights: tuple[float, ...], splits: bool) -> list[Track]:
    """Each run is matched with the one before it, and with whatever that one lacked of earlier runs."""
    tracks: list[Track] = []
    latest: list[tuple[Track, Item]] = []
    for number, items in enumerate(runs):
        owners: dict[int, Track] = {}
        for old, new in _pairs([item for _, item in latest], items, weights, splits):
            track = latest[old][0]
            if (first := owners.setdefault(new, track)) is not track:
                _absorb(first, track)
                latest = [(first if other is track else other, item) for other, item in latest]
                owners = {at: first if other is track else other for at, other in owners.items()}
        for new, item in enumerate(items):
            if new not in owners:
                tracks.append(owners.setdefault(new, [[] for _ in runs]))
            owners[new][number].append(item.id)
        latest = [(track, item) for track, item in latest if not track[number]]
        latest += [(owners[at], item) for at, item in enumerate(items)]
    return [[sorted(ids) for ids in track] for track in tracks if any(track)]


def _absorb(track: Track, other: Track) -> None:
    for ids, more in zip(track, other, strict=True):
        ids += more
        more.clear()


def _pairs(old: list[Item], new: list[Item], weights: tuple[float, ...], splits: bool) -> list[tuple[int, int]]:
    """The positions of the items that match, at the least total cost. With `splits`, one may match several."""
    if not (old and new):
        return []
    moved = np.outer(_gone(old, new), _gone(new, old))
    levels = len(_LEVELS) if _files(old) & _files(new) else 1  # another tracer or build names places in its own way
    likeness = np.array([[_likeness(a, b, levels, moved[i, j]) for j, b in enumerate(new)] for i, a in enumerate(old)])
    before, after = (np.array([[trait or np.nan for trait in item.traits] for item in side]) for side in (old, new))
    distance = np.minimum(np.nan_to_num(np.abs(np.log(before[:, None] / after))), _MAX_TRAIT)
    cost = _SITE_WEIGHT * (1 - likeness) + distance @ weights
    # The only item at its place in both runs is the same code, however much it has changed.
    same = likeness >= _SAME_PLACE
    # So are the only loops with as many iterations, if they share any call: on one rank, most calls are not made.
    twins = np.array([[0 < a.iterations == b.iterations for b in new] for a in old]) & (likeness > 0)
    alone = _only_pairs(same) | _only_pairs(twins)
    cost = np.minimum(np.where(alone, np.minimum(cost, _MAX_COST / 2), cost), _MAX_COST)
    # The large items choose first, in effect: a small one must not take the partner of a large one.
    gain = (_MAX_COST - cost) * np.minimum(before[:, None, 0], after[:, 0]) ** 0.25
    chosen = zip(*linear_sum_assignment(np.nan_to_num(gain), maximize=True), strict=True)
    pairs = [(int(a), int(b)) for a, b in chosen if cost[a, b] < _MAX_COST]
    if not splits:
        return pairs
    parts = _parts(pairs, same, before[:, 0], after[:, 0])
    flipped = _parts([(b, a) for a, b in pairs], same.T, after[:, 0], before[:, 0])
    return [*pairs, *parts, *((a, b) for b, a in flipped)]


def _only_pairs(candidates: np.ndarray) -> np.ndarray:
    """The candidates that are alone in both their row and their column."""
    return candidates & (candidates.sum(axis=0) == 1) & (candidates.sum(axis=1) == 1)[:, None]


def _parts(
    pairs: list[tuple[int, int]], same: np.ndarray, whole: np.ndarray, shares: np.ndarray
) -> Iterable[tuple[int, int]]:
    """An unmatched item is a part of a matched one at its place, if it makes up for work that the partner lacks."""
    lacking = {a: whole[a] - shares[b] for a, b in pairs}
    for b in sorted(set(range(len(shares))) - {b for _, b in pairs}, key=lambda b: (-shares[b], b)):
        if hosts := [a for a in lacking if same[a, b] and lacking[a] > shares[b] / 2]:
            host = min(hosts, key=lambda a: abs(lacking[a] - shares[b]))
            lacking[host] -= shares[b]
            yield host, b
