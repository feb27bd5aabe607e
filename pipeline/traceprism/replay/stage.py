"""The replay stage: the rest of the efficiency model, the wait states and the communication matrix."""

from pathlib import Path
from typing import TypedDict

import numpy as np
import pyarrow as pa

from traceprism.calltree.names import Names
from traceprism.efficiency.factors import complete_efficiency, replay_factors, run_usage
from traceprism.model.operations import Operation
from traceprism.model.results.efficiency import Efficiency
from traceprism.model.results.focus import MeasuredFocus
from traceprism.model.results.structure import MeasuredRegion
from traceprism.model.results.summary import ReplayResults
from traceprism.replay.costs import describe_mpi_time, describe_waits, most_opaque
from traceprism.replay.matrix import matrix_graph
from traceprism.replay.plan import Edges
from traceprism.replay.state import FOCUS, RUN, Does, Network, behaviour
from traceprism.replay.sweep import WAITS, Piece, Replay, Replayed
from traceprism.runtime.graph import compute
from traceprism.settings.model import ReplaySettings
from traceprism.spans.activity import Activity
from traceprism.store.store import Store
from traceprism.store.tables import Part, Table
from traceprism.structure import iterations
from traceprism.support.stretches import covered, stretch

_IDEAL = ("ideal_runtime_ns", "serialization_efficiency", "transfer_efficiency")
_UNMATCHED_SHARE = 0.1  # of the messages; with more, too many dependencies are missing
# Calls with unknown partners void the ideal time if they take these shares of the time, and of MPI's beside waiting.
_OPAQUE_OF_TIME, _OPAQUE_OF_MPI = 0.02, 0.25


class ReplayOutput(TypedDict):
    results: ReplayResults
    pieces: list[Piece] | None  # None where there are no waits


def read_pieces(output: ReplayOutput) -> list[Piece] | None:
    """After their trip through JSON."""
    pieces = output["pieces"]
    return (
        None if pieces is None else [Piece(begin, end, [Part(*part) for part in parts]) for begin, end, parts in pieces]
    )


def waits_table(output: ReplayOutput, folder: Path) -> Table | None:
    pieces = read_pieces(output)
    return None if pieces is None else Table(folder, WAITS, tuple(part for piece in pieces for part in piece.waits))


def replay_run(
    store: Store,
    activity: Activity,
    folder: Path,
    *,
    settings: ReplaySettings,
    focus: tuple[MeasuredFocus, np.ndarray],
    loops: tuple[list[MeasuredRegion], Path],
    clusters: Path,
) -> ReplayOutput:
    """Write the waits, the matrix and the completed table of iterations into `folder`.

    `focus` comes with its stretches, and the regions of `loops` with the table of their iterations.
    """
    (regions, table), span, names = loops, store.span, Names(activity)
    run = run_usage(activity, span).measured(activity)
    wholes = [run, focus[0]["efficiency"], *(region["efficiency"] for region in regions)]
    steps = [iterations.read_edges(table, region["id"]) for region in regions]
    edges = Edges.of([stretch(span.begin, span.end), focus[1], *map(covered, steps), *steps], len(wholes))
    graph = (
        Replay(store, activity, clusters, Network(settings.eager_limit), folder).graph(edges)
        if has_mpi(activity)
        else None
    )
    replayed, communication = compute("replay", (graph, matrix_graph(store, folder)))

    obstacle = find_obstacle(store, activity)
    ideal = replayed.ideal_times(edges) if replayed else [np.empty(0, np.int64)] * len(edges.starts)
    doubts = [obstacle or _doubt(replayed, activity, scope, wholes[scope]["runtime_ns"]) for scope in (RUN, FOCUS)]
    rank, completed = activity.thread_totals["rank"][activity.active_threads], list[Efficiency]()
    reasons = [*doubts, *(doubts[FOCUS if focus[0]["regions"] else RUN] for _ in regions)]
    for number, (whole, reason) in enumerate(zip(wholes, reasons, strict=True)):
        outside = replayed.totals.outside[number, rank] if replayed else None
        time = None if reason else _with_local_calls(int(ideal[number].sum()), whole["useful_max_ns"], activity)
        completed.append(
            complete_efficiency(whole, time, reason, outside, threaded=len(activity.first_threads) < len(rank))
        )
    by_region = {
        region["id"]: (None if reason else times, efficiency)
        for region, reason, times, efficiency in zip(
            regions, reasons[2:], ideal[len(wholes) :], completed[2:], strict=True
        )
    }
    iterations.extend_iterations(table, folder / iterations.FILE, lambda rows: _iteration_factors(rows, by_region))
    mpi_time = None if obstacle else describe_mpi_time(replayed, activity, names)
    results: ReplayResults = {
        "efficiency": {**completed[RUN], "running_total_ns": activity.index.running_ns},
        "focus": {**focus[0], "efficiency": completed[FOCUS]},
        "regions": [
            {**region, "efficiency": found, "function": None}
            for region, found in zip(regions, completed[2:], strict=True)
        ],
        "waits": None if obstacle else describe_waits(replayed, activity, names),
        "mpi_time": {**mpi_time, "least_runtime_ns": int(ideal[FOCUS].sum())} if mpi_time else None,
        "communication": communication,
    }
    return {"results": results, "pieces": None if obstacle else replayed.pieces}


def has_mpi(activity: Activity) -> bool:
    return any(behaviour(site.kind, site.operation) for site in activity.index.sites)


def find_obstacle(store: Store, activity: Activity) -> str | None:
    """Why a run cannot be replayed."""
    manifest, sites = store.manifest, activity.index.sites
    if not has_mpi(activity):
        return "the trace has no MPI calls"
    if any(site.operation == Operation.SUMMARISED for site in sites):
        return "the trace has only the total time of MPI calls, as in burst mode"
    sends = any(behaviour(site.kind, site.operation) & Does.SENDS for site in sites)
    if not manifest.records["messages"] and manifest.ranks > 1 and sends:
        return "the trace has point-to-point calls but no message records"
    if manifest.faults.get("unmatched_sends", 0) > _UNMATCHED_SHARE * manifest.records["messages"] + manifest.ranks:
        return "the trace does not show where many of its messages were received"
    return None


def _with_local_calls(ideal_ns: int, useful_max_ns: int, activity: Activity) -> int:
    """Some tracers leave calls such as MPI_Comm_rank within useful time, while the replay takes no time for them."""
    local_ns = sum(site.total_ns for site in activity.index.sites if site.operation == Operation.LOCAL)
    return max(ideal_ns, min(useful_max_ns, ideal_ns + local_ns))


def _doubt(replayed: Replayed, activity: Activity, scope: int, runtime_ns: int) -> str | None:
    """Why the ideal time of the RUN or the FOCUS is only a lower bound."""
    opaque, busy, name = most_opaque(replayed, activity, scope)
    ranks = len(activity.first_threads)
    if ranks > 1 and opaque > max(_OPAQUE_OF_TIME * runtime_ns * ranks, _OPAQUE_OF_MPI * busy):
        return f"the trace does not show whom {name} waits for"
    return None


def _iteration_factors(
    rows: pa.Table, by_region: dict[int, tuple[np.ndarray | None, Efficiency]]
) -> dict[str, pa.Array]:
    """A factor that a loop lacks, its iterations lack too."""
    columns = {name: pa.nulls(len(rows), pa.int64() if name.endswith("_ns") else pa.float64()) for name in _IDEAL}
    totals = {name: rows[name].to_numpy() for name in ("region", "iteration", "runtime_ns", "useful_max_ns")}
    if not len(rows):
        return columns
    ideal, efficiency = by_region[totals["region"][0]]
    if ideal is not None:
        added = {"ideal_runtime_ns": ideal[totals["iteration"] - 1]}
        added |= replay_factors(totals | added)
        columns |= {
            name: pa.array(added[name], from_pandas=True) for name in added if name not in efficiency["not_measured"]
        }
    return columns
