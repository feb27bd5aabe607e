"""The clustering stage: choose the features, fit, align the ranks, label every burst and describe the clusters."""

import json
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from traceprism.calltree.names import Names
from traceprism.clustering import defaults, labels, phases, spmd, tuner
from traceprism.clustering.automatic import fit_automatic
from traceprism.clustering.definition import read_definition
from traceprism.clustering.describe import Describer, periods
from traceprism.clustering.features import DURATION, INTERVAL, Space, durations
from traceprism.clustering.fitted import Fitted
from traceprism.clustering.focus import time_outside
from traceprism.clustering.plain import fit_plain
from traceprism.clustering.sampling import Sample, sample_bursts
from traceprism.clustering.sequences import read_stretches
from traceprism.clustering.tally import ABSURD, BLOCK_ROWS, LABEL, MEASURED, TIME, Tally, TallyPlan, label_bursts
from traceprism.model.results.clustering import BadReadings, BurstCounts, Clustering, FeatureOrigin, SpaceChoices
from traceprism.settings.clustering import ClusteringSettings
from traceprism.spans.activity import Activity
from traceprism.store.store import Store
from traceprism.support.arrays import Columns, length

_MAX_ALIGNED = 511  # the largest clusters, which take part in the alignment of the ranks


def stage_inputs(settings: ClusteringSettings) -> object:
    """All that the result depends on besides the bursts and the iterations. A bad XML raises `InputError`."""
    return settings.model_dump(mode="json") | {"xml": settings.xml and read_definition(settings.xml).digest}


def cluster_bursts(
    store: Store,
    activity: Activity,
    folder: Path,
    settings: ClusteringSettings,
    iterations: Callable[[], np.ndarray | None],
    focus: Callable[[], np.ndarray | None] = lambda: None,
) -> Clustering:
    """Write the labels and example bursts into `folder`, and return the `clustering` object of the summary.

    `iterations` gives the begin and end of each iteration of the main loop, if there is one. `focus` gives the sorted,
    disjoint stretches that the clusters are ranked in; without any, that is the whole run. Both are (n, 2) nanoseconds,
    and are asked for late, so that the fit can run while the loops are being found.
    """
    fitted, stretches, choices = _find_clusters(store, activity, settings)
    outside = time_outside(activity.bursts, fitted, focus())
    if not _is_plain(settings):  # whose labels are those of ClusteringSuite
        fitted, ids = fitted.numbered_by(fitted.times - outside[labels.NOISE :])
        stretches = _relabel(stretches, ids)
        outside[labels.NOISE + ids] = outside[labels.NOISE :].copy()
    described = min(len(fitted.times) - 1, _most_described(activity))

    edges, iteration_numbers = periods(iterations())
    rank = np.array(store.threads["rank"], np.int64)
    plan = TallyPlan(fitted, described, activity.counters, rank, edges)
    tally = label_bursts(activity.bursts, plan, folder)
    labels.write_index(folder, tally.parts, len(fitted.times) - 1, _plotted(tally.examples, fitted.space))

    ranks = np.union1d(rank[activity.active_threads], rank[activity.thread_totals["bursts"] > 0])
    describer = Describer(
        plan, tally, activity.sites, Names(activity), ranks, iteration_numbers, _focus_times(tally, outside)
    )
    return _summary(describer, stretches, choices, activity)


def _find_clusters(
    store: Store, activity: Activity, settings: ClusteringSettings
) -> tuple[Fitted, list[spmd.Stretch], SpaceChoices]:
    """The clusters, the threads' sequences of them, and how their features were chosen."""
    sample = sample_bursts(activity.bursts.split())
    space, settings, choices = _choose_space(store, activity, sample, settings)
    kept = sample.subset(space.screen(sample.bursts).rows)
    if length(kept.bursts) < tuner.SAMPLE and kept.threshold < np.inf:  # the filters leave too little of the sample
        kept = sample_bursts(activity.bursts.split(), space)
    if choices["features_chosen"] == "default" and not space.counters and not _is_plain(settings):
        space = replace(space, contexts=defaults.main_contexts(kept))
    return *_fit(activity, space, kept, settings), choices


def _summary(
    describer: Describer, stretches: list[spmd.Stretch], choices: SpaceChoices, activity: Activity
) -> Clustering:
    fitted, described, tally = describer.plan.fitted, describer.plan.described, describer.tally
    space = fitted.space
    alignment = spmd.align(stretches, np.diag(spmd.match_weights(fitted.bursts, fitted.times)[: _MAX_ALIGNED + 1]))
    scores = alignment.scores()
    clustered_time = tally.totals[labels.NOISE :, 1].sum()
    summary: Clustering = {
        "spmd_score": spmd.spmd_score(scores, fitted.times),
        "noise_time_share": tally.totals[labels.NOISE, 1] / clustered_time if clustered_time else None,
        "clustered_time_share": clustered_time / tally.totals[:, 1].sum() if activity.bursts.rows else None,
        "cluster_count": len(fitted.times) - 1,
        "features": [feature.name for feature in space.features] + ["call_context"] * (space.contexts is not None),
        **choices,
        "parameters": fitted.parameters,
        "aligned": {"threads": len(stretches[0].sequences) if stretches else 0, "bursts": int(alignment.counts.sum())},
        "bursts": _burst_counts(tally, activity.bursts.rows),
        "unclustered": {
            "noise": describer.shares(labels.NOISE),
            "missing_data": describer.shares(labels.MISSING_DATA),
            "duration_filtered": describer.shares(labels.DURATION_FILTERED),
            "range_filtered": describer.shares(labels.RANGE_FILTERED),
        },
        "readings": _bad_readings(tally, activity),
        "unread_time_share": _unread_shares(tally, activity),
        "negative_readings": activity.index.set_aside["bad_counter_readings"],
        "clusters": [describer.cluster(number, scores[number]) for number in range(1, described + 1)],
    }
    return json.loads(json.dumps(summary, allow_nan=False))  # NumPy's floats become Python's


def _most_described(activity: Activity) -> int:
    """Per-rank totals have a budget. The automatic method keeps no more clusters; plain DBSCAN labels any number."""
    return min(max((1 << 22) // max(len(activity.active_threads), 1), 64), 256)


def _is_plain(settings: ClusteringSettings) -> bool:
    return bool(settings.eps or settings.min_points or settings.xml)


def _choose_space(
    store: Store, activity: Activity, sample: Sample, settings: ClusteringSettings
) -> tuple[Space, ClusteringSettings, SpaceChoices]:
    """The space, the settings completed by the XML, and what the summary says of both."""
    known = defaults.known_features(sample, activity.counters, plain=_is_plain(settings))
    features = defaults.usual_features(known, sample)
    origin: FeatureOrigin = "default"
    if settings.xml:
        definition = read_definition(settings.xml)
        unset = [name for name in ("eps", "min_points", "min_duration") if getattr(settings, name) is None]
        settings = settings.model_copy(update={name: getattr(definition, name) for name in unset})
        if settings.features == "auto":
            columns = {event.type: event.column for event in store.manifest.event_types if event.column}
            features, origin = definition.features_in(columns), "xml"
    min_duration = defaults.duration_filter(sample) if settings.min_duration is None else settings.min_duration
    space = Space(features, min_duration, defaults.rate_limits(sample, activity.counters))
    selection = defaults.selection(known, sample, space)
    if isinstance(settings.features, tuple):
        space, origin = replace(space, features=defaults.named_features(known, settings.features)), "given"
    elif settings.features == "select" and selection and selection["selected"]:
        space, origin = replace(space, features=defaults.named_features(known, selection["selected"])), "selected"
    choices: SpaceChoices = {
        "features_chosen": origin,
        "feature_selection": selection,
        "min_duration_ns": min_duration,
        "min_duration_chosen": "tuned" if settings.min_duration is None else "given",
    }
    return space, settings, choices


def _fit(
    activity: Activity, space: Space, kept: Sample, settings: ClusteringSettings
) -> tuple[Fitted, list[spmd.Stretch]]:
    """The clusters, and the threads' sequences of them."""
    blocks = activity.bursts.split(BLOCK_ROWS)
    if not length(kept.bursts):
        return Fitted(space, _nowhere, np.zeros(1, np.int64), np.zeros(1), np.zeros(1), {"method": None}), []
    if _is_plain(settings):
        fitted = fit_plain(blocks, space, kept, settings.eps, settings.min_points)
        return fitted, _relabel(read_stretches(activity, fitted, kept), fitted.first(_MAX_ALIGNED))

    fitted = fit_automatic(blocks, space, kept)
    fitted = fitted.regrouped(fitted.first(_MAX_ALIGNED))[0]
    stretches = read_stretches(activity, fitted, kept)
    if settings.refine:
        fitted, ids = phases.refine(fitted, stretches, kept, activity.sites)
        stretches = _relabel(stretches, ids)
    matters = phases.matters(fitted, len(activity.active_threads))
    fitted, ids = fitted.regrouped(fitted.first(_most_described(activity)) * matters)
    return fitted, _relabel(stretches, ids)


def _nowhere(points: np.ndarray) -> np.ndarray:
    return np.full(len(points), -1)


def _relabel(stretches: list[spmd.Stretch], ids: np.ndarray) -> list[spmd.Stretch]:
    return [stretch._replace(sequences=[ids[sequence] for sequence in stretch.sequences]) for stretch in stretches]


def _focus_times(tally: Tally, outside: np.ndarray) -> np.ndarray:
    """The time within the focus for each row of the tally, whose last row holds all clusters that are not described."""
    rows = len(tally.totals)
    return tally.totals[:, 1] - np.bincount(np.arange(len(outside)).clip(max=rows - 1), outside, rows)


def _burst_counts(tally: Tally, total: int) -> BurstCounts:
    bursts = tally.totals[:, 0].astype(np.int64).tolist()
    return {
        "total": total,
        "clustered": sum(bursts[labels.NOISE + 1 :]),
        "noise": bursts[labels.NOISE],
        "missing_data": bursts[labels.MISSING_DATA],
        "duration_filtered": bursts[labels.DURATION_FILTERED],
        "range_filtered": bursts[labels.RANGE_FILTERED],
    }


def _bad_readings(tally: Tally, activity: Activity) -> dict[str, BadReadings]:
    return {
        name: {
            "missing": activity.bursts.rows - int(found[MEASURED] + found[ABSURD]),
            "absurd": int(found[ABSURD]),
        }
        for name, found in zip(activity.counters, tally.counters.sum(axis=1), strict=True)
    }


def _unread_shares(tally: Tally, activity: Activity) -> dict[str, float]:
    useful, read = tally.totals[:, 1].sum(), tally.counters[:, :, TIME].sum(axis=1)
    return dict(zip(activity.counters, ((useful - read) / (useful or 1)).tolist(), strict=True))


def _plotted(bursts: Columns, space: Space) -> Columns:
    columns = {name: bursts[name] for name in INTERVAL} | {"label": bursts[LABEL]}
    features = {DURATION: durations(bursts).astype(float)} | {f.name: f.raw(bursts) for f in space.features}
    return features | columns
