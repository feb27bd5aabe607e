"""The call tree's stage: the tree, the traffic, and the functions that loops and clusters are named by."""

import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from traceprism.calltree import naming
from traceprism.calltree.callers import burst_contexts
from traceprism.calltree.outline import Outline
from traceprism.calltree.plan import DEVICE, TreePlan, track_sides
from traceprism.calltree.scopes import FOCUS, MAX_SCOPES, RUN, Scopes, loop_scope
from traceprism.calltree.spread import counted_ranks, spread_graph, with_descendants
from traceprism.calltree.table import FOLDED, TRAFFIC, TREE, Tree, summarise_tree, tree_table
from traceprism.calltree.tally import RANK_AMOUNTS, Sample, Sources, TreeTally, tally_graph
from traceprism.calltree.traffic import Places, summarise_traffic, traffic_table
from traceprism.model.vocabulary import Vocabulary
from traceprism.runtime.graph import compute
from traceprism.spans.activity import Activity
from traceprism.store.store import EVENTS, MESSAGES, Store
from traceprism.store.tables import Table
from traceprism.support.arrays import Columns
from traceprism.support.stretches import covered


def build_call_tree(
    store: Store,
    vocabulary: Vocabulary,
    activity: Activity,
    folder: Path,
    *,
    focus: np.ndarray,
    loops: Mapping[int, np.ndarray],
    examples: tuple[np.ndarray, ...],
    waits: Table | None,
) -> naming.TreeResults:
    """Write the tree, its folded stacks and the traffic into `folder`.

    `focus` and each of `loops` are sorted, disjoint (n, 2) stretches. `waits` has the `thread`, `begin_ns` and `end_ns`
    of each wait state, and is None if they were not measured. `examples` are some bursts of each cluster, as arrays of
    their thread, begin, end and cluster.
    """
    span, names = store.span, burst_contexts(activity).names
    longest = sorted(loops, key=lambda loop: -np.diff(loops[loop]).sum())[: MAX_SCOPES - 2]
    stretches = {RUN: np.array([[span.begin, span.end]]), FOCUS: focus} | {
        loop_scope(loop): covered(loops[loop]) for loop in longest
    }
    outline = Outline(activity, names, has_devices=DEVICE in track_sides(activity))
    scopes, places = Scopes.of(stretches), Places.of(activity, names)
    plan = TreePlan.of(activity, outline, scopes, places, examples, vocabulary.event_types)
    if not len(counted_ranks(plan)):
        return {"call_tree": None, "traffic": None, "loop_functions": {}, "cluster_code": {}}
    sources = Sources(
        activity.bursts,
        activity.calls,
        store.table(EVENTS),
        store.table(replace(MESSAGES, times=("logical_send_ns",))),
        waits,
    )
    tally = compute("call tree", tally_graph(plan, sources, span, folder))
    sampled = {
        sample: outline.sampled(sample[0], vocabulary.stack(tally.stacks[sample])) for sample in sorted(tally.stacks)
    }
    amounts = Table(folder, RANK_AMOUNTS, tuple(tally.parts))
    sums = compute("call tree by rank", spread_graph(plan, outline.nodes, sampled, amounts))
    shutil.rmtree(folder / RANK_AMOUNTS.name, ignore_errors=True)
    sums |= _totals(plan, outline, tally, sampled, sums)
    sums["waiting_ns"] *= 1 if waits else np.nan
    table, traffic = (
        tree_table(outline.nodes, scopes.names, sums, len(counted_ranks(plan))),
        traffic_table(places, tally.traffic[0]),
    )
    for name, rows in ((TREE, table), (TRAFFIC, traffic)):
        pq.write_table(rows, pa.OSFile(str(folder / name), "wb"))
    run = Tree.of(table, RUN)
    (folder / FOLDED).write_text("".join(run.folded()), "utf-8")
    return {
        "call_tree": summarise_tree(run, Tree.of(table, FOCUS)),
        "traffic": summarise_traffic(traffic, activity),
        "loop_functions": {
            str(loop): naming.loop_function(outline.nodes, {name: column[:, at] for name, column in sums.items()})
            for at, loop in enumerate(longest, 2)
        },
        "cluster_code": {
            str(cluster): naming.cluster_code(outline.nodes, times, {host for host, _ in sampled})
            for cluster, times in enumerate(tally.cluster_time)
        },
    }


def _totals(
    plan: TreePlan, outline: Outline, tally: TreeTally, sampled: Mapping[Sample, int], times: Columns
) -> Columns:
    """By node and scope: the calls, the counters, the waiting with that of descendants, and whether the node occurs."""
    added = (0, len(outline.nodes) - plan.node_count)
    calls, waiting = (np.pad(sums, [(0, 0), added]) for sums in (tally.calls, tally.waiting))
    counters = np.pad(tally.counters, [(0, 0), (0, 0), added])
    for (time_class, sample), counts in tally.sampled_counters.items():
        counters[:, time_class, sampled[sample]] += counts
    parent, members = np.array([node.parent for node in outline.nodes]), plan.scopes.members
    calls, waiting, *counted = ((members @ sums).T for sums in (calls, waiting, *counters))
    occurs = with_descendants(parent, calls + times["samples"] + times["exclusive_ns"]) > 0
    totals = {"calls": calls, "waiting_ns": with_descendants(parent, waiting), "occurs": occurs}
    return {name: sums for name, sums in zip(plan.counters, counted, strict=True) if name not in times} | totals
