"""The content of compare.json."""

from traceprism.model.results.studies import Comparison
from traceprism.studies.difference import difference
from traceprism.studies.grouping import group_runs
from traceprism.studies.runs import Run
from traceprism.studies.scope import buries_the_loop, choose_scope, overview, per_iteration


def compare_runs(runs: list[Run], scope: str) -> Comparison:
    """Two runs get a `difference`, and more a `grouping`, which is of whole runs."""
    pair = len(runs) == 2
    runs, notes = choose_scope(runs, scope) if pair or scope == "loop" else (runs, [])
    grouping = None if pair else group_runs(runs)
    if pair and scope == "auto" and not runs[0].loop and buries_the_loop(*runs):
        runs = per_iteration(runs)
        notes = [
            "Time per iteration is compared, because the change outside the loops would bury that of the main loop; "
            "--scope run compares whole runs."
        ]
    groups = {at: group["id"] for group in (grouping["groups"] if grouping else []) for at in group["runs"]}
    if pair and not runs[0].loop and any(run.salvaged for run in runs):
        notes.append("The time of a partial run is not that of the program, so the differences say little.")
    return {
        **overview(runs, notes),
        "runs": [{**run.describe(), "group": groups.get(at)} for at, run in enumerate(runs)],
        "difference": difference(*runs) if pair else None,
        "grouping": grouping,
    }
