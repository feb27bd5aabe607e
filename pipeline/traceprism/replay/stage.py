"""The replay stage: the rest of the efficiency model, the wait states and the communication matrix."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from traceprism.calltree.names import Names
from traceprism.clustering.labels import NOISE, label_names
from traceprism.efficiency.factors import hybrid_factors, of_one, replay_factors, run_usage
from traceprism.model.results.structure import MeasuredRegion
from traceprism.replay.matrix import matrix_graph
from traceprism.replay.plan import Edges
from traceprism.replay.semantics import NETWORK_KINDS, sends
from traceprism.replay.sweep import Replayed, replay_graph
from traceprism.runtime.graph import compute
from traceprism.settings.model import ReplaySettings
from traceprism.spans.activity import Activity
from traceprism.store.store import Store
from traceprism.structure import iterations

PATTERNS = ("late_sender", "late_receiver", "collective")  # in the kernels' order
_IDEAL = ("ideal_runtime_ns", "serialization_efficiency", "transfer_efficiency")
_LISTED = 32
_UNMATCHED_SHARE = 0.1  # of the messages; with more, too many dependencies are missing


def replay_run(
    store: Store,
    activity: Activity,
    folder: Path,
    settings: ReplaySettings,
    regions: list[MeasuredRegion],
    table: Path,
    clusters: Path,
) -> dict[str, Any]:
    """Write the matrix and the completed table of iterations into `folder`.

    Returns the summary's `efficiency`, `regions`, `waits` and `communication`.
    """
    usage, span = run_usage(activity, store.span), store.span
    wholes: list[Any] = [usage.efficiency() | usage.balance(activity), *(region["efficiency"] for region in regions)]
    loops = [iterations.read_edges(table, region["id"]) for region in regions]
    has_mpi = any(site.kind in NETWORK_KINDS for site in activity.index.sites)
    rank = activity.thread_totals["rank"][activity.active_threads]
    is_hybrid = has_mpi and len(np.unique(rank)) < len(rank)
    obstacle = _obstacle(store, activity) if has_mpi else "the trace has no MPI calls"

    series = [np.array([[span.begin, span.end]]), *map(_unbroken, loops), *loops]
    edges, graph = Edges.of(series, len(wholes)), None
    if has_mpi:
        labels = max(label_names(clusters)) - NOISE + 1
        graph = replay_graph(store, activity, clusters, edges, labels=labels, eager_limit=settings.eager_limit)
    replayed, communication = compute("replay", (graph, matrix_graph(store, folder)))
    ideal = [None] * len(series) if obstacle else _ideal_times(replayed, edges)

    completed = []
    for number, (whole, own) in enumerate(zip(wholes, ideal, strict=False)):
        whole = whole | {"ideal_runtime_ns": None if own is None else int(own.sum())}
        whole |= of_one(replay_factors, whole)
        outside = replayed.totals.outside[number, rank] if has_mpi else None
        whole["outside_mpi_max_ns"] = None if outside is None else int(outside.max())
        whole["hybrid"] = hybrid_factors(whole, outside) if outside is not None and is_hybrid else None
        completed.append(whole | {"not_measured": _not_measured(whole, obstacle)})
    by_region = dict(zip((region["id"] for region in regions), ideal[len(wholes) :], strict=True))
    iterations.extend_iterations(table, folder / iterations.FILE, lambda rows: _iteration_factors(rows, by_region))
    return {
        "efficiency": completed[0],
        "regions": [region | {"efficiency": own} for region, own in zip(regions, completed[1:], strict=True)],
        "waits": None if obstacle else _waits(replayed, activity),
        "communication": communication,
    }


def _obstacle(store: Store, activity: Activity) -> str | None:
    """Why a trace with MPI calls cannot be replayed."""
    manifest = store.manifest
    if not manifest.records["messages"] and manifest.ranks > 1 and any(map(sends, activity.index.sites)):
        return "the trace has point-to-point calls but no message records"
    if manifest.faults.get("unmatched_sends", 0) > _UNMATCHED_SHARE * manifest.records["messages"] + manifest.ranks:
        return "the trace does not show where many of its messages were received"
    return None


def _not_measured(efficiency: dict[str, Any], obstacle: str | None) -> dict[str, str]:
    reasons = dict.fromkeys(_IDEAL, obstacle) if obstacle else {}
    if efficiency["ipc"] is None:
        reasons["ipc"] = "instructions and cycles were not both counted"
    return reasons


def _unbroken(stretches: np.ndarray) -> np.ndarray:
    """Stretches that touch, as one."""
    gaps = stretches[1:, 0] > stretches[:-1, 1]
    return np.column_stack([stretches[np.r_[True, gaps], 0], stretches[np.r_[gaps, True], 1]])


def _ideal_times(replayed: Replayed, edges: Edges) -> list[Any]:
    after_edge = np.zeros(len(edges.time), np.int64)
    after_edge[replayed.first_edge :][: len(replayed.totals.ideal)] = replayed.totals.ideal
    return [after_edge[starts] for starts in edges.starts]


def _iteration_factors(rows: pa.Table, by_region: dict[int, np.ndarray | None]) -> dict[str, pa.Array]:
    totals = {name: rows[name].to_numpy() for name in ("region", "iteration", "runtime_ns", "useful_max_ns")}
    ideal = by_region[totals["region"][0]] if len(rows) else None
    if ideal is None:
        return {name: pa.nulls(len(rows), pa.int64() if name.endswith("_ns") else pa.float64()) for name in _IDEAL}
    added = {"ideal_runtime_ns": ideal[totals["iteration"] - 1]}
    return {name: pa.array(own, from_pandas=True) for name, own in (added | replay_factors(totals | added)).items()}


def _waits(replayed: Replayed, activity: Activity) -> dict[str, Any]:
    totals = replayed.totals

    def largest(times: np.ndarray) -> list[tuple[int, int]]:
        return [(at, int(times[at])) for at in np.argsort(-times, kind="stable")[:_LISTED].tolist() if times[at]]

    names, by_place = Names(activity), dict[tuple[str, str], dict[str, Any]]()
    for slot, pattern in np.argwhere(totals.site_waits).tolist():
        site = activity.sites[int(replayed.site_slots[slot])]
        blank = {"name": site.name, **names.caller(site.site), "kind": PATTERNS[pattern], "wait_ns": 0}
        row = by_place.setdefault((names.describe(site.site), PATTERNS[pattern]), blank)
        row["wait_ns"] += int(totals.site_waits[slot, pattern])
    return {
        "total_ns": dict(zip(PATTERNS, map(int, totals.site_waits.sum(axis=0)), strict=True)),
        "sites": sorted(by_place.values(), key=lambda row: -row["wait_ns"])[:_LISTED],
        "ranks": [{"rank": rank, "caused_ns": time} for rank, time in largest(totals.rank_caused)],
        "clusters": [{"cluster": label or None, "caused_ns": time} for label, time in largest(totals.label_caused)],
    }
