"""The devices stage: survey, match the collectives, measure, and describe."""

import shutil
from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from traceprism.devices import collectives
from traceprism.devices.functions import FunctionNamer
from traceprism.devices.measure import SCOPE, WHOLE_RUN, Measured, Plan, join_measured, measure_window, merge_steps
from traceprism.devices.survey import COLLECTIVES, Survey, join_surveys, survey_window
from traceprism.devices.tables import BUSY, STEPS, TOTALS
from traceprism.devices.work import WORK, Run
from traceprism.model.operations import MPI_KINDS
from traceprism.model.results.devices import DeviceEfficiency, IdleCauses
from traceprism.model.results.focus import MeasuredFocus
from traceprism.model.results.structure import MeasuredRegion
from traceprism.runtime.graph import compute, map_tasks, reduce_tree, task
from traceprism.spans.activity import Activity
from traceprism.store.store import LINKS, Store
from traceprism.store.tables import Table, TableWriter
from traceprism.support.arrays import concat, take
from traceprism.support.stretches import duration, intersection, stretch

_WORKING_SHARE = 0.1  # of the scope: in an MPI run whose devices are all less busy than this, the hosts do the work


def measure_devices(
    store: Store,
    activity: Activity,
    folder: Path,
    focus: tuple[MeasuredFocus, np.ndarray],
    loops: tuple[Sequence[MeasuredRegion], Path],
) -> dict[str, Any]:
    """Write the tables of devices and of their steps into `folder`.

    Returns the summary's `devices` and `collectives`, and as `efficiencies` the device factors of the whole run, the
    focus and each region. A run with neither devices nor such collectives is not read.
    """
    regions, iterations = loops
    found: dict[str, Any] = {"devices": None, "collectives": None, "efficiencies": [None] * (2 + len(regions))}
    if not any(site.operation in WORK for site in activity.index.sites):
        return found
    run = Run(activity, store.table(LINKS))
    windows = list(enumerate(run.windows(store.span)))
    survey = compute("devices", reduce_tree(join_surveys, map_tasks(survey_window, windows, run=run, folder=folder)))
    working = survey.last >= 0
    span = (
        stretch(survey.first.min(), survey.last.max()) if working.any() else stretch(store.span.begin, store.span.end)
    )
    scope = _scope(*focus, span)
    stepped = [region["id"] for region in regions if region["parent"] is None or region["id"] in focus[0]["regions"]]

    matching = map_tasks(collectives.match, collectives.plan_matching(survey), folder=folder, scope=scope)
    matched = (
        compute("collectives", reduce_tree(collectives.join_matched, matching)) if matching else collectives.Matched()
    )
    members = {series.rank for series in survey.pieces}
    late = collectives.late_ranks(matched.waited_for, len(members)) if matched.count else []
    waits = Table(folder, collectives.WAITS, tuple(matched.parts))
    plan = task(partial(Plan, run, folder, scope, iterations, stepped, working, survey.launchers, waits, late))
    measured = compute("devices", reduce_tree(join_measured, map_tasks(measure_window, windows, plan)))
    for scratch in (COLLECTIVES, collectives.WAITS):
        shutil.rmtree(folder / scratch.name, ignore_errors=True)

    namer = FunctionNamer(activity, store.span.end - store.span.begin)
    scoped = {"runtime_ns": duration(scope)}
    if working.any() and duration(scope):
        _write_tables(folder, run, survey, measured)
        times = {WHOLE_RUN: duration(span), SCOPE: duration(scope)} | {
            region["id"]: region["efficiency"]["runtime_ns"] for region in regions
        }
        found["efficiencies"] = [_efficiency(measured, working, key, time) for key, time in times.items()]
        found["devices"] = _describe_devices(run, namer, working, measured, duration(scope)) | scoped
    if measured.in_scope["collectives"]:
        found["collectives"] = _describe_collectives(run, namer, working, measured, matched, members, late) | scoped
    return found


def with_devices(results: Any, found: dict[str, Any]) -> Any:
    """The other stages' part of the summary, completed with what `measure_devices` has returned."""
    for whole, factors in zip([results, results["focus"], *results["regions"]], found["efficiencies"], strict=True):
        whole["efficiency"] = whole["efficiency"] | {"device": factors}
    return results | {name: found[name] for name in ("devices", "collectives")}


def _scope(focus: MeasuredFocus, stretches: np.ndarray, span: np.ndarray) -> np.ndarray:
    """The focus. Unless it is loops or the user's choice, it is cut to the `span` in which devices work."""
    working = intersection(stretches, span)
    return stretches if focus["regions"] or focus["chosen"] == "requested" or not len(working) else working


def _write_tables(folder: Path, run: Run, survey: Survey, measured: Measured) -> None:
    busy, span = measured.busy[WHOLE_RUN], survey.last - survey.first
    totals = run.devices | {"begin_ns": survey.first, "end_ns": survey.last, "span_ns": span}
    totals |= dict(zip(BUSY, busy.T, strict=True)) | {"idle_ns": span - busy.sum(axis=1)}
    totals["operations"] = np.asarray(measured.operations)
    for layout, rows in ((TOTALS, take(totals, survey.last >= 0)), (STEPS, merge_steps(concat(measured.split_steps)))):
        (writer := TableWriter(folder, layout, "whole")).write(rows)
        writer.close()


def _efficiency(measured: Measured, working: np.ndarray, key: int, runtime_ns: int) -> DeviceEfficiency:
    def ratio(part: float, whole: float) -> float | None:
        return float(part / whole) if whole else None

    busy, (useful, offloading) = measured.busy[key][working].astype(float), measured.host[key]
    compute, most_busy = busy[:, 0], busy.sum(axis=1).max()
    return {
        "runtime_ns": runtime_ns,
        "parallel_efficiency": ratio(compute.mean(), runtime_ns),
        "load_balance": ratio(compute.mean(), compute.max()),
        "communication_efficiency": ratio(compute.max(), most_busy),
        "orchestration_efficiency": ratio(most_busy, runtime_ns),
        "offload_efficiency": ratio(useful, useful + offloading) if offloading else None,
    }


def _mean_times(times: Counter[int], count: int) -> dict[int, float]:
    return {context: time / count for context, time in times.items()}


def _describe_devices(
    run: Run, namer: FunctionNamer, working: np.ndarray, measured: Measured, runtime_ns: int
) -> dict[str, Any]:
    busy, count, contexts = measured.busy[SCOPE][working], int(working.sum()), measured.causes.contexts
    means = dict(zip(BUSY, (round(column.mean()) for column in busy.T), strict=True))
    has_mpi = any(site.kind in MPI_KINDS for site in run.activity.index.sites)
    causes = {
        name: round(measured.causes.totals[name.removesuffix("_ns")] / count) for name in IdleCauses.__annotations__
    }
    return {
        "count": count,
        "do_the_work": not has_mpi or bool(busy.sum(axis=1).max() >= _WORKING_SHARE * runtime_ns),
        **means,
        "idle_ns": max(runtime_ns - sum(means.values()), 0),
        "operations": measured.in_scope["operations"],
        "busiest_rank": int(run.devices["rank"][working][busy[:, 0].argmax()]),
        "idle": causes,
        "host_functions": namer.functions(_mean_times(contexts["host"], count)),
        "mpi_calls": namer.calls(_mean_times(contexts["mpi"], count)),
        "synchronising_calls": namer.calls(_mean_times(contexts["synchronisation"], count)),
        "waiting_calls": namer.calls(_mean_times(contexts["waiting"], len(set(run.devices["rank"][working])))),
    }


def _describe_collectives(
    run: Run,
    namer: FunctionNamer,
    working: np.ndarray,
    measured: Measured,
    matched: collectives.Matched,
    members: set[int],
    late: list[int],
) -> dict[str, Any]:
    def mean(total: int) -> int | None:
        return round(total / len(members)) if matched.count else None

    late = late if 2 * matched.count > measured.in_scope["collectives"] else []  # a few matches name nobody
    is_late = np.isin(run.devices["rank"][working], late)
    compute = measured.busy[SCOPE][working, 0]
    compares = is_late.any() and not is_late.all()
    # The late ranks' mean time in each context, less the others'.
    cause, sizes = (
        ("host", (is_late.sum(), (~is_late).sum()))
        if compares
        else ("computing", (len(late), len(members) - len(late)))
    )
    of_late, of_all = measured.late_causes.contexts[cause], measured.causes.contexts[cause]
    excess = {
        context: time / sizes[0] - (of_all[context] - time) / max(sizes[1], 1) for context, time in of_late.items()
    }
    return {
        "count": measured.in_scope["collectives"],
        "matched": matched.count,
        "waiting_ns": mean(matched.waiting_ns),
        "transfer_ns": mean(matched.total_ns - matched.waiting_ns),
        "exposed_ns": round(measured.in_scope["exposed_ns"] / len(members)),
        "exposed_waiting_ns": mean(measured.in_scope["exposed_waiting_ns"]),
        "late_ranks": late,
        "late_share": sum(matched.waited_for[rank] for rank in late) / matched.waited_for.total() if late else None,
        "late_compute_ns": round(compute[is_late].mean() - compute[~is_late].mean()) if compares else None,
        "late_functions": namer.functions(excess) if late else [],
    }
