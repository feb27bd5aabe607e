"""The kinds of iteration in a loop, such as steps with and without a rebuild, and one iteration of each."""

from dataclasses import dataclass

import numpy as np

from traceprism.structure.slowness import SLOW, WORK
from traceprism.support.arrays import Columns

COLUMNS = ["calls", "slow_because"]
MAX_KINDS = 4
MIN_SHARE = 0.05  # of the loop's time: the iterations of a rarer kind count as the commonest


@dataclass(frozen=True)
class Kind:
    row: int  # of the iteration that stands for it
    share: float  # of the loop's time
    count_share: float  # of its iterations


def kinds_of(rows: Columns) -> list[Kind]:
    """The commonest first; none if all are alike.

    Iterations are of two kinds if a gap parts their numbers of calls, or if only one has more work with the same calls.
    """
    calls, runtime = np.unique(rows["calls"]), rows["runtime_ns"]
    band = np.r_[0, calls[1:] > SLOW * calls[:-1]].cumsum()[calls.searchsorted(rows["calls"])]
    label = 2 * band + np.isin(rows["slow_because"], WORK[2:])
    time = np.bincount(label, runtime) / runtime.sum()
    kept = [kind for kind in np.argsort(-time, kind="stable")[:MAX_KINDS] if time[kind] >= MIN_SHARE]
    if len(kept) < 2:
        return []
    kept.sort(key=lambda kind: -np.count_nonzero(label == kind))
    label = np.where(np.isin(label, kept), label, kept[0])
    return [_kind(rows, np.flatnonzero(label == kind)) for kind in kept]


def _kind(rows: Columns, members: np.ndarray) -> Kind:
    """Its iteration is the unperturbed one whose efficiency is nearest to that of all, with its length as a second."""
    runtime, useful = rows["runtime_ns"][members], rows["useful_total_ns"][members]
    efficiency_error = np.abs(useful / runtime / max(useful.sum() / runtime.sum(), 1e-12) - 1)
    misfit = efficiency_error + 0.1 * np.abs(runtime / runtime.mean() - 1) + rows["perturbed"][members]
    return Kind(
        int(members[misfit.argmin()]), runtime.sum() / rows["runtime_ns"].sum(), len(members) / len(rows["calls"])
    )
