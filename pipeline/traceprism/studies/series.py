"""The content of scaling.json."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from traceprism.model.results.studies import Axis, Fit, Limit, Loss, Prediction, Scalability, ScaledRun, Scaling
from traceprism.studies.anomalies import Anomaly, find_anomalies, typical_of
from traceprism.studies.contexts import context_losses
from traceprism.studies.limit import find_limit
from traceprism.studies.names import OUTSIDE_LOOPS, factor_name
from traceprism.studies.parts import split_time
from traceprism.studies.prediction import Predictor
from traceprism.studies.runs import Run, work_of
from traceprism.studies.scope import choose_kind, choose_scope, overview, per_iteration
from traceprism.studies.speedup import factor_ratios, finest_factors, scalability, speedup_of, worst_factor
from traceprism.support.errors import InputError


@dataclass(frozen=True)
class Series:
    runs: list[Run]  # by size
    weak: bool
    axis: Axis  # what a size counts: ranks or threads
    fitted: list[int]

    def size(self, at: int) -> int:
        return getattr(self.runs[at], self.axis)

    def typical(self, end: int) -> int:
        """The median run of the smallest (0) or the largest (-1) size."""
        repeats = [at for at in self.fitted if self.size(at) == self.size(self.fitted[end])]
        return typical_of(sorted(repeats, key=lambda at: self.runs[at].time_ns))

    def perfect(self, reference: int) -> np.ndarray:
        """Each run's time under perfect scaling, as a share of that of the run `reference`."""
        threads = np.array([run.threads for run in self.runs])
        return np.ones(len(threads)) if self.weak else threads[reference] / threads

    def limit(self, runs: list[Run]) -> Limit | None:
        """What limits `runs`: those of the series, whole or per iteration."""
        return find_limit(runs, self.typical(0), self.typical(-1), self.axis, weak=self.weak)


def scale_runs(runs: list[Run], targets: Sequence[int], kind: str, scope: str) -> Scaling:
    runs = sorted(runs, key=lambda run: (run.threads, run.ranks, run.label))
    _require_sizes(runs, "all have")
    runs, notes = choose_scope(runs, scope, kind)
    whole = [at for at, run in enumerate(runs) if run.loop or not run.salvaged]  # a partial run's time means nothing
    _require_sizes([runs[at] for at in whole], "that are not partial have")
    found_kind, evidence, doubts = choose_kind([runs[at] for at in whole], kind)
    anomalies = _anomalies(runs, whole, found_kind == "weak")
    axis: Axis = "ranks" if len({run.threads / run.ranks for run in runs}) == 1 else "threads"
    series = Series(runs, found_kind == "weak", axis, [at for at in whole if at not in anomalies])
    if len({run.ranks for run in runs}) > 1 and axis == "threads":
        notes.append("The runs differ in threads per rank, so a size counts all threads of a run.")
    reference, largest = series.typical(0), series.typical(-1)
    rows = [_row(series, at, reference, at in whole, anomalies.get(at)) for at in range(len(runs))]
    losses = _losses(series, reference, largest, whole)
    predictions, fit = _forecast(series, reference, targets)
    if (limit := series.limit(runs)) and limit["factor"] == OUTSIDE_LOOPS:
        for prediction in predictions:  # time that does not scale only weighs more in a larger run
            prediction["limit"] = OUTSIDE_LOOPS if prediction["size"] >= series.size(largest) else prediction["limit"]
    return {
        "kind": found_kind,
        "kind_evidence": evidence,
        "axis": axis,
        "reference": reference,
        **overview(runs, notes + doubts),
        "runs": rows,
        "limit": limit,
        "loop_limit": series.limit(per_iteration(runs)) if runs[0].shared else None,
        "losses": losses,
        "contexts": context_losses(runs, series.perfect(reference), reference, largest, whole),
        "predictions": predictions,
        "fit": fit,
    }


def _require_sizes(runs: list[Run], which: str) -> None:
    if len({run.threads for run in runs}) < 2:
        held = f"the runs {which} {runs[0].threads:,} threads" if runs else "all runs are partial"
        raise InputError(f"a scaling study needs two sizes, but {held}; `traceprism compare` takes runs of one size")


def _anomalies(runs: list[Run], whole: list[int], weak: bool) -> dict[int, Anomaly]:
    threads, times = np.array([(runs[at].threads, runs[at].time_ns) for at in whole]).T
    work, unit = work_of([runs[at] for at in whole])
    problem = threads if weak else 1
    instructions = None if unit == "useful time" else np.array(work) / problem
    found = find_anomalies(threads, threads * times / problem, instructions)
    found = {whole[at]: anomaly._replace(peer=whole[anomaly.peer]) for at, anomaly in found.items()}
    return {at: anomaly for at, anomaly in found.items() if not _other_layout(runs[at], runs[anomaly.peer])}


def _other_layout(run: Run, peer: Run) -> bool:
    """As many threads on another number of ranks are no repeat."""
    return run.threads == peer.threads and run.ranks != peer.ranks


def _row(series: Series, at: int, reference: int, whole: bool, anomaly: Anomaly | None) -> ScaledRun:
    run, text = series.runs[at], None
    relative = scalability(run, series.runs[reference], weak=series.weak)
    pair = [run, series.runs[reference]]
    as_wholes = [replace(member, per_iteration=False) for member in pair]
    whole_speedup = None if any(member.salvaged for member in pair) else speedup_of(*as_wholes, weak=series.weak)
    loop_speedup = speedup_of(*per_iteration(pair), weak=series.weak) if run.shared else None
    if not whole:
        relative = cast(Scalability, dict.fromkeys(relative) | {"ideal_speedup": relative["ideal_speedup"]})
    elif anomaly:
        peers = "its repeats" if series.size(anomaly.peer) == series.size(at) else "the sizes on either side"
        amount = f"{abs(anomaly.excess):.0%} {'more' if anomaly.excess > 0 else 'less'} {anomaly.what}"
        peer = series.runs[anomaly.peer]
        slower, faster = (run, peer) if anomaly.excess > 0 else (peer, run)
        worst = worst_factor(factor_ratios(slower, faster, weak=series.weak))
        cause = f", mostly through {factor_name(worst[0])}" if worst and anomaly.what == "time" else ""
        text = f"{amount} than {peers} suggest{cause}."
    return {
        **run.describe(),
        "size": series.size(at),
        **relative,
        "whole_speedup": whole_speedup,
        "loop_speedup": loop_speedup,
        "anomaly": text,
        "fitted": at in series.fitted,
    }


def _forecast(series: Series, reference: int, targets: Sequence[int]) -> tuple[list[Prediction], Fit]:
    runs, base = [series.runs[at] for at in series.fitted], series.runs[reference]
    factors = {name: np.array(values) for name, values in finest_factors(runs, base, weak=series.weak).items()}
    predictor = Predictor(np.array([series.size(at) for at in series.fitted]), factors, series.fitted.index(reference))
    predictions: list[Prediction] = []
    for row in predictor.predictions(targets):
        threads = round(row["size"] * base.threads / series.size(reference))
        if series.axis == "ranks":
            ranks = row["size"]
        else:  # as many as in every run, or as many threads in each as in the largest
            ranks = base.ranks if runs[-1].ranks == base.ranks else -(-threads * runs[-1].ranks // runs[-1].threads)
        time = base.time_ns / row["speedup"] * (threads / base.threads if series.weak else 1)
        predictions.append({"ranks": ranks, "threads": threads, "time_ns": round(time), **row})
    return predictions, predictor.curves(targets)


def _losses(series: Series, reference: int, largest: int, whole: list[int]) -> list[Loss]:
    """A part's loss is the time that it takes beyond perfect scaling, as a share of the run's time."""
    times, perfect = np.array([run.time_ns for run in series.runs]), series.perfect(reference)
    weights = np.zeros(len(times))
    weights[[largest, reference]] = 1, -perfect[largest]
    rows: list[Loss] = []
    for part in split_time(series.runs, weights):
        loss = ((part.time_ns - perfect * part.time_ns[reference]) / times).tolist()
        rows.append({**part.describe(), "loss": [share if at in whole else None for at, share in enumerate(loss)]})
    return sorted(rows, key=lambda row: -(row["loss"][largest] or 0))
