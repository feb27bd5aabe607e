"""The time of each label within the focus, which the clusters are numbered by.

It must be known before the labels are written, so it takes a pass of its own. That pass is short: a row group that
lies wholly inside the focus, as most do, is not read, because the fit has its clusters' totals already.
"""

from dataclasses import replace

import numpy as np

from traceprism.clustering.features import durations
from traceprism.clustering.fitted import Fitted, shared
from traceprism.clustering.labels import NOISE
from traceprism.runtime.graph import compute, map_tasks, reduce_tree
from traceprism.store.tables import Part, Table
from traceprism.support.arrays import take
from traceprism.support.stretches import overlap


def time_outside(bursts: Table, fitted: Fitted, focus: np.ndarray | None) -> np.ndarray:
    """By label, the time of the bursts that lies outside the stretches `focus`. None stands for the whole run."""
    if focus is None or not len(focus):
        return np.zeros(NOISE + len(fitted.times))
    reaching_out = replace(bursts, parts=tuple(part for part in bursts.parts if not _is_inside(part, focus)))
    sums = map_tasks(_time_outside, reaching_out.split(), shared((fitted, focus)))
    return compute("clusters in the focus", reduce_tree(sum, sums))


def _is_inside(rows: Part, focus: np.ndarray) -> bool:
    return bool(overlap(focus, np.array(rows.begin), np.array(rows.end)) == rows.end - rows.begin)


def _time_outside(block: Table, context: tuple[Fitted, np.ndarray]) -> np.ndarray:
    fitted, focus = context
    times = np.zeros(NOISE + len(fitted.times))
    for file, index in block.row_groups():
        if not _is_inside(file.groups[index], focus):
            bursts = file.read(index, fitted.space.columns)
            outside = durations(bursts) - overlap(focus, bursts["begin_ns"], bursts["end_ns"])
            rows = np.flatnonzero(outside)
            times += np.bincount(fitted.label_bursts(take(bursts, rows)), outside[rows], len(times))
    return times
