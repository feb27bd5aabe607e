"""Calling loops and clusters by the user's functions."""

from collections import Counter, defaultdict
from collections.abc import Callable, Container, Mapping, Sequence
from typing import TypedDict

import numpy as np

from traceprism.calltree.outline import IDLE, NO_PARENT, Node
from traceprism.model.results.call_tree import CallTree, Traffic
from traceprism.model.results.clustering import Cluster
from traceprism.model.results.sites import CallSite
from traceprism.model.results.summary import StageResults
from traceprism.model.symbols import short_name
from traceprism.support.arrays import Columns
from traceprism.support.units import counted, format_duration

_NEARLY_ALL = 0.9  # of a loop's time and of its calls; the rest may be a convergence test or occasional output
_MOST = 0.5  # of a cluster's time
_MENTIONED = 0.15  # of it; a function with less does not help to recognise the cluster


class Code(TypedDict):
    """Where a cluster's bursts run."""

    function: str | None
    words: str | None  # such as `in flux (flux.c:12) and limit`


class TreeResults(TypedDict):
    """What the call tree's stage returns. Loops and clusters are by their id, as text."""

    call_tree: CallTree | None
    traffic: Traffic | None
    loop_functions: dict[str, str | None]
    cluster_code: dict[str, Code]


def with_names(results: StageResults, tree: TreeResults) -> StageResults:
    """The other stages' results with those of the call tree, and with names for their loops and clusters."""
    clusters = name_clusters(results["clustering"]["clusters"], tree["cluster_code"])
    return {
        **results,
        "regions": [{**loop, "function": tree["loop_functions"].get(str(loop["id"]))} for loop in results["regions"]],
        "clustering": {**results["clustering"], "clusters": clusters},
        "call_tree": tree["call_tree"],
        "traffic": tree["traffic"],
    }


def loop_function(nodes: Sequence[Node], sums: Columns) -> str | None:
    """The innermost of the user's functions that holds nearly all of a loop's time, and nearly all of its calls.

    By time alone a loop would be named after its one costly kernel. `sums` are by node.
    """
    included = np.array([not node.on_device for node in nodes])
    included[IDLE] = False
    amounts = np.column_stack([sums["exclusive_ns"], sums["calls"]]) * included[:, None]
    within, depth = defaultdict[str, np.ndarray](lambda: np.zeros(2)), dict[str, int]()
    paths: dict[int, tuple[str, ...]] = {NO_PARENT: ()}
    for number in np.flatnonzero(sums["occurs"] * included).tolist():
        node = nodes[number]
        is_new = node.function == node.name and node.name not in paths[node.parent]
        paths[number] = (*paths[node.parent], node.name) if is_new else paths[node.parent]
        for level, function in enumerate(paths[number]):
            within[function] += amounts[number]
            depth[function] = max(depth.get(function, 0), level)
    holding = [name for name, held in within.items() if (held >= _NEARLY_ALL * amounts.sum(axis=0)).all()]
    return min(holding, key=lambda name: (within[name][0], -depth[name]), default=None)


def cluster_code(nodes: Sequence[Node], times: np.ndarray, sampled: Container[int]) -> Code:
    """From the time of a cluster's example bursts by node. The time of a `sampled` node is that of other functions."""
    shares, first = Counter[str](), dict[str, Node]()
    for number in np.argsort(-times, kind="stable")[: np.count_nonzero(times)].tolist():
        node = nodes[number]
        is_kernel = node.on_device and node.parent != NO_PARENT
        if (function := node.name if is_kernel else node.function) and number not in sampled:
            shares[function] += times[number] / times.sum()
            first.setdefault(function, node)
    if not (leading := [name for name, share in shares.most_common(3) if share >= _MENTIONED]):
        return {"function": None, "words": None}
    node, covers = first[leading[0]], sum(shares[name] for name in leading)
    listed = ", ".join(leading[:-1]) + f" and {leading[-1]}" if len(leading) > 1 else leading[0]
    place = f" ({node.place})" if node.place and len(leading) == 1 and node.kind != "caller" else ""
    relation = "partly " * bool(covers < _MOST) + ("in or near" if node.kind == "caller" else "in")
    return {"function": leading[0] if shares[leading[0]] >= _MOST else None, "words": f"{relation} {listed}{place}"}


def name_clusters(clusters: Sequence[Cluster], code: Mapping[str, Code]) -> list[Cluster]:
    """The clusters with their `function` and a `description` that no other has.

    It begins with where the bursts run, or else with the call that ends them. Clusters that this leaves alike also get
    each further trait that tells some of them apart.
    """
    found = [code.get(str(cluster["id"]), {"function": None, "words": None}) for cluster in clusters]
    parts: list[list[str | None]] = [
        [where["words"] or _before(cluster) or _length(cluster)] for where, cluster in zip(found, clusters, strict=True)
    ]
    for trait in _TRAITS:
        alike = defaultdict[tuple[str | None, ...], list[int]](list)
        for at, words in enumerate(parts):
            alike[tuple(filter(None, words))].append(at)
        for group in alike.values():
            traits = {at: trait({**clusters[at], "function": found[at]["function"]}) for at in group}
            if len(set(traits.values())) > 1:
                for at in group:
                    parts[at].append(traits[at])
    return [
        {**cluster, "function": where["function"], "description": ", ".join(filter(None, words))}
        for cluster, where, words in zip(clusters, found, parts, strict=True)
    ]


def _before(cluster: Cluster) -> str | None:
    return next((_call("before", place["to"], cluster) for place in cluster["locations"]), None)


def _after(cluster: Cluster) -> str | None:
    return next((_call("after", place["from"], cluster) for place in cluster["locations"]), None)


def _call(relation: str, site: CallSite | None, cluster: Cluster) -> str | None:
    """The cluster's own function is not said twice."""
    if site and site["function"] and site["function"] == cluster["function"]:
        return f"{relation} {short_name(site['call'])}" + f" ({site['place']})" * bool(site["place"])
    return f"{relation} {site['description']}" if site else None


def _length(cluster: Cluster) -> str:
    return f"bursts of {format_duration(float(format(cluster['mean_duration_ns'], '.2g')))}"


_TRAITS: tuple[Callable[[Cluster], str | None], ...] = (
    _before,
    _length,
    _after,
    lambda cluster: f"IPC {cluster['ipc']:.2f}" if cluster["ipc"] else None,
    lambda cluster: f"most on rank {cluster['imbalance']['slowest_rank']}",
    lambda cluster: counted(cluster["bursts"], "burst"),
    lambda cluster: f"number {cluster['id']}",
)
