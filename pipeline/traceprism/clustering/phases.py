"""Refinement: merge the clusters that are one phase of the program, and make noise of those that do not matter."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from traceprism.clustering import spmd
from traceprism.clustering.features import APART, SITES, context_keys
from traceprism.clustering.fitted import Fitted
from traceprism.clustering.sampling import Sample
from traceprism.model.contexts import Site
from traceprism.model.operations import Operation

_ALIKE = np.log(2)  # in every feature
_ALIKE_BY_CALL = np.log(5)  # in duration, if next to the same call
_SHARED = 0.7  # of a cluster's bursts must lie in a phase's columns for it to join the phase
_FILLED = 0.7  # the least score of a merged cluster
_HEAVY_TIME = 0.01  # a cluster with this share of the time stays, however few its bursts
_NEGLIGIBLE_TIME, _NEGLIGIBLE_BURSTS = 0.0005, 0.01  # one below both shares is noise


def alike_clusters(fitted: Fitted, kept: Sample, sites: Mapping[int, Site]) -> np.ndarray:
    """How well each pair of clusters could be one phase, from 0 (not at all) to 1."""
    assert fitted.landmarks is not None
    space, (points, bursts), count = fitted.space, fitted.landmarks, len(fitted.times)
    ids = fitted.label(points)
    weights = np.maximum(np.bincount(ids, bursts, count), 1)
    centres = np.column_stack([np.bincount(ids, bursts * axis, count) / weights for axis in points.T])
    distances = np.max([np.abs(axis[:, None] - axis) for axis in centres.T[: len(space.features)]], axis=0)
    alike = np.where(distances <= _ALIKE, 1 - 0.5 * distances / _ALIKE, 0)
    if space.contexts is not None:
        keys, rows = np.unique(context_keys(kept.bursts), return_index=True)
        rows = rows[np.searchsorted(keys, space.contexts)]
        context = np.rint(centres[:, -1] / (2 * APART)).astype(np.int64)  # a cluster has only one
        common = np.zeros((count, count))
        for name in SITES:
            places: dict[object, int] = {}
            found = [sites.get(key) for key in kept.bursts[name][rows].tolist()]
            codes = [places.setdefault(site and (site.name, site.location), len(places)) for site in found]
            place = np.array([*codes, np.nan])[context]
            common += place[:, None] == place
        alike = (alike + common * (distances <= _ALIKE_BY_CALL)) / 3
        # A kernel is one phase only with itself: not with another, and not with what a host does meanwhile.
        entered = [sites.get(key) for key in kept.bursts["site_before"][rows].tolist()]
        kernel = np.array([*(site.site if site and site.operation == Operation.KERNEL else 0 for site in entered), 0])
        alike *= kernel[context, None] == kernel[context]
    alike[0, :] = alike[:, 0] = 0
    return alike


def merge_phases(stretches: Sequence[spmd.Stretch], alike: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each label, the first label of its phase. Labels are in order of falling time.

    Clusters are one phase if they are alike, share their columns and together fill them: one step of the program,
    which some ranks run a little differently. Clusters that come in random order also share columns, so they must
    fill them better than chance would, or else belong to different threads.
    """
    likeness = np.maximum(np.eye(len(alike)), 0.8 * alike)
    counts, present = spmd.align(stretches, likeness * np.minimum.outer(weights, weights))
    bursts, phase = counts.sum(axis=0), np.arange(len(alike))
    threads = zip(*(stretch.sequences for stretch in stretches), strict=True)
    by_thread = np.array([np.bincount(np.concatenate(parts), minlength=len(alike)) for parts in threads])
    free, occurs = bursts > 0, np.ascontiguousarray((counts > 0).T)
    for leader in np.flatnonzero(free)[:, None]:
        if not free[leader]:
            continue
        members = leader
        while True:
            inside = counts[occurs[members].any(axis=0)].sum(axis=0)
            joining = free & alike[members].any(axis=0) & (inside >= _SHARED * bursts)
            if len(grown := np.union1d(members, np.flatnonzero(joining))) == len(members):
                break
            members = grown
        columns = occurs[members].any(axis=0)
        score = (counts[columns][:, members].sum(axis=1) / present[columns]).mean()
        chance = bursts[members].sum() / bursts.sum()
        separate = by_thread[:, members].max(axis=1).sum() >= 0.8 * bursts[members].sum()
        if score >= _FILLED and (score >= 0.55 + chance / 2 or separate):
            phase[members], free[members] = leader, False
        free[leader] = False
    return phase


def refine(
    fitted: Fitted, stretches: Sequence[spmd.Stretch], kept: Sample, sites: Mapping[int, Site]
) -> tuple[Fitted, np.ndarray]:
    """The clustering with its phases merged, and each old cluster's new id."""
    weights = spmd.match_weights(fitted.bursts, fitted.times)
    merged, ids = fitted.regrouped(merge_phases(stretches, alike_clusters(fitted, kept, sites), weights))
    parameters = fitted.parameters | {"merged_by_alignment": len(fitted.times) - len(merged.times)}
    return replace(merged, parameters=parameters), ids


def matters(fitted: Fitted, threads: int) -> np.ndarray:
    time, bursts = fitted.times / fitted.times.sum(), fitted.bursts / fitted.bursts.sum()
    recurs = fitted.bursts >= max(2, min(threads, 4), threads // 4)
    return (time >= _HEAVY_TIME) | (recurs & ((time >= _NEGLIGIBLE_TIME) | (bursts >= _NEGLIGIBLE_BURSTS)))
