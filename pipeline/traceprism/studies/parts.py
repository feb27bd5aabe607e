"""Where a thread's time goes, in parts that are matched between runs and add up to the time compared."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from traceprism.model.operations import MPI_KINDS, PERTURBING_KINDS, CallKind
from traceprism.model.results.clustering import Cluster
from traceprism.model.results.studies import Part, PartKind
from traceprism.studies.matching import Track, match_clusters
from traceprism.studies.runs import Run
from traceprism.studies.within import loop_totals

_LISTED = 40
_OUTSIDE = {kind.name.lower() for kind in (*MPI_KINDS, *PERTURBING_KINDS)}  # calls that hold no computation
_COMPUTATION, _REST = "other computation", "idle, runtime and other calls"


@dataclass(frozen=True)
class TimedPart:
    """A cluster, a call or a remainder, with its time in each run."""

    kind: PartKind
    title: str
    time_ns: np.ndarray  # per run: the mean of its threads
    clusters: Track | None = None
    calls: list[float] | None = None  # per run and thread
    place: str | None = None  # the calls around a cluster

    def describe(self) -> Part:
        times = np.rint(self.time_ns).astype(np.int64).tolist()
        return {
            "kind": self.kind,
            "name": ", ".join(filter(None, [self.title, self.place])),
            "title": self.title,
            "place": self.place,
            "clusters": self.clusters,
            "time_ns": times,
        }


def split_time(runs: list[Run], weights: np.ndarray) -> list[TimedPart]:
    """The parts, by the falling magnitude of `time_ns @ weights`. Beyond 40, the least join the remainders.

    Clusters are named as in the run with the greatest weight.
    """
    scale = np.array([run.threads * run.repeats for run in runs], float)
    times, counts, clusters = zip(*map(_totals, runs), strict=True)
    parts = []
    for track in match_clusters(runs):
        time = np.array([sum(by_id[id_] for id_ in ids) for by_id, ids in zip(clusters, track, strict=True)], float)
        title, place = _cluster_name(runs, track, int(weights.argmax()))
        parts.append(TimedPart("cluster", title, time / scale, clusters=track, place=place))
    for name in sorted(set().union(*times)):
        time, calls = (np.array([by_name[name] for by_name in totals], float) / scale for totals in (times, counts))
        parts.append(TimedPart("call", name, time, calls=calls.tolist()))

    def by_effect(parts: list[TimedPart]) -> list[TimedPart]:
        return sorted((part for part in parts if part.time_ns.any()), key=lambda part: -abs(part.time_ns @ weights))

    parts = by_effect(parts)[:_LISTED]
    useful, whole = np.array([(run.useful_ns / run.threads, run.time_ns) for run in runs]).T
    for name, kind, total in ((_COMPUTATION, "cluster", useful), (_REST, "call", whole - useful)):
        rest = total - sum(part.time_ns for part in parts if part.kind == kind)
        parts.append(TimedPart("other", name, np.where(np.abs(rest) < 1e-12 * whole, 0, rest)))
    return by_effect(parts)


def clusters_of(run: Run, ids: list[int]) -> list[Cluster]:
    return [cluster for cluster in run.summary["clustering"]["clusters"] if cluster["id"] in ids]


def lacks_detail(run: Run) -> bool:
    """True if a loop's time cannot be split up, because the folder holds only its summary."""
    return bool(run.loop and not (run.activity and run.clusters and run.iterations))


def _totals(run: Run) -> tuple[Counter[str], Counter[str], Counter[int]]:
    """The time and the number of calls by name, and the time of each cluster."""
    times, counts = Counter[str](), Counter[str]()
    if lacks_detail(run):
        return times, counts, Counter()
    if run.loop and run.activity:
        (site_times, site_counts), clusters = loop_totals(run, run.activity, run.loop)
        sites = [(run.activity.sites[key], time, site_counts[key]) for key, time in site_times.items()]
        calls = [(site.name, CallKind(site.kind).name.lower(), time, count) for site, time, count in sites]
    else:
        clusters = Counter({cluster["id"]: cluster["time_ns"] for cluster in run.summary["clustering"]["clusters"]})
        profile = run.activity.index.profile() if run.activity else run.summary["profile"]
        calls = [(row["name"], row["kind"], row["total_ns"], row["calls"]) for row in profile]
    for name, kind, time, count in calls:
        if kind in _OUTSIDE and not run.on_devices:  # a host's calls overlap its devices' kernels
            times[name] += time
            counts[name] += count
    return times, counts, clusters


def _cluster_name(runs: list[Run], track: Track, subject: int) -> tuple[str, str | None]:
    """Its ids in the run `subject`, or else in the last that has it, and its function or else the calls around it."""
    at = next(at for at in (subject, *reversed(range(len(runs)))) if track[at])
    run, ids = runs[at], track[at]
    name = f"cluster {'+'.join(map(str, ids))}" + f" of {run.label}" * (at != subject)
    if (cluster := clusters_of(run, ids)[0])["function"]:
        return name, cluster["description"]
    ends = [
        f"{word} {site['description']}"
        for place in cluster["locations"][:1]
        for word, site in (("after", place["from"]), ("before", place["to"]))
        if site
    ]
    return name, ", ".join(ends) or None
