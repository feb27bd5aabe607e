"""Runs grouped by behaviour: two runs share a group only if they are alike in every feature that both have.

The features, and their selection by PCA, follow Shin et al. Their grouping, k-means with k chosen by the silhouette,
we do not: it measures distances against those of the other runs, so one outlier makes all the rest look alike. We cut
a complete-linkage tree at a fixed distance instead, which no further run can change. For the same reason features are
not standardised, but scaled so that 1 is a difference that an analyst would care about.
"""

import numpy as np
lazy from scipy.cluster.hierarchy import fcluster, linkage
lazy from scipy.spatial.distance import squareform
lazy from sklearn.metrics import silhouette_score

from traceprism.model.clocks import is_clock
from traceprism.model.operations import IO_KINDS, MPI_KINDS, CallKind
from traceprism.model.results.clustering import counter_total
from traceprism.model.results.efficiency import all_factors
from traceprism.model.results.studies import Group, Grouping, Trait
from traceprism.studies.runs import Run, ratio

# The most that two runs of a group differ by: in a share of the time, and as a ratio of IPC or of a counter's rate.
# Rates such as cache misses change severalfold with the size of a run alone.
_ALIKE_SHARE, _ALIKE_IPC, _ALIKE_RATE = 0.1, 1.3, 3
_TRAIT = 0.5  # of those differences
_VARIANCE_KEPT, _REDUNDANT = 0.9, 0.95  # a share of the variance; a correlation
_MAX_SCORED, _TRAITS = 12, 3
_RARE = 0.1  # events per thousand instructions, below which a change of rate matters little
_ABSURD_RATE, _ABSURD_READINGS = 1e6, 0.001  # beyond either, a counter was misread
_FACTORS = "ipc", "load_balance", "communication_efficiency", "serialization_efficiency", "transfer_efficiency"
_CALL_SHARES = {
    "point_to_point_share": (CallKind.MPI_P2P,),
    "collective_share": (CallKind.MPI_COLLECTIVE,),
    "mpi_share": MPI_KINDS,
    "io_share": IO_KINDS,
}


def group_runs(runs: list[Run]) -> Grouping:
    rows = [_features(run) for run in runs]
    known = dict.fromkeys(name for row in rows for name in row)
    names = [name for name in known if sum(row.get(name) is not None for row in rows) > 1]
    values = np.array([[row.get(name) for name in names] for row in rows], float)  # NaN where a run lacks one
    table = np.column_stack([_scaled(name, column) for name, column in zip(names, values.T, strict=True)])
    selected, points, explained = select_by_pca(np.nan_to_num(table - np.nanmean(table, axis=0)))
    labels, score, scores = partition(table)
    members = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    members.sort(key=lambda group: (-len(group), group[0]))
    return {
        "features": names,
        "selected": [names[at] for at in selected],
        "silhouette": score,
        "silhouettes": [{"groups": count, "silhouette": value} for count, value in scores.items()],
        "explained_variance": explained.tolist(),
        "points": points.tolist(),
        "values": {name: [row.get(name) for row in rows] for name in names},
        "groups": [_describe(id_, group, table, values, names) for id_, group in enumerate(members, 1)],
    }


def select_by_pca(table: np.ndarray) -> tuple[list[int], np.ndarray, np.ndarray]:
    """The columns of a centred table that carry its main components; the rows on the first two, and their shares.

    Columns rank by their variance within the components that hold 90% of all variance. They are taken until those
    taken, with their near-copies, hold 90% of that.
    """
    left, singular, axes = np.linalg.svd(table, full_matrices=False)
    if singular[0] < 1e-9:
        return [], np.zeros((len(table), 2)), np.zeros(2)
    shares = singular**2 / (singular**2).sum()
    kept = int(np.searchsorted(np.cumsum(shares), _VARIANCE_KEPT)) + 1
    weight = shares[:kept] @ axes[:kept] ** 2
    unit = table / np.maximum(np.linalg.norm(table, axis=0), 1e-12)
    selected, covered = [], np.zeros(len(weight), bool)
    for column in np.argsort(-weight.round(12), kind="stable").tolist():
        if not covered[column] and weight[covered].sum() < _VARIANCE_KEPT * weight.sum():
            selected.append(column)
            covered |= np.abs(unit[:, column] @ unit) > _REDUNDANT
    signs = np.sign(axes[[0, 1], np.abs(axes[:2]).argmax(axis=1)])
    return selected, left[:, :2] * singular[:2] * signs, shares[:2]


def partition(table: np.ndarray) -> tuple[np.ndarray, float | None, dict[int, float]]:
    """Groups of rows that differ by at most 1 in every column, leaving out NaN.

    Returns each row's group, their mean silhouette, and that of each other number of groups in the same tree.
    """
    order = np.lexsort(table.T)  # so that the order given cannot break a tie
    distances = _distances(table[order])
    tree = linkage(squareform(distances), "complete")

    def score(labels: np.ndarray) -> float | None:
        is_defined = 1 < labels.max() < len(labels)
        return float(silhouette_score(distances, labels, metric="precomputed")) if is_defined else None

    cuts = [fcluster(tree, count, "maxclust") for count in range(2, min(len(table) - 1, _MAX_SCORED) + 1)]
    scores = {int(labels.max()): value for labels in cuts if (value := score(labels)) is not None}
    labels = fcluster(tree, 1, "distance")
    return labels[np.argsort(order)], score(labels), scores


def _distances(table: np.ndarray) -> np.ndarray:
    """Between each two rows, the greatest difference in a column that both have.

    Each column that only one of them has halves the room left below 1. Such rows can still share a group, but only
    after those that are known to be alike have formed theirs.
    """
    distances, one_sided = np.zeros((2, len(table), len(table)))
    for column in table.T:
        np.fmax(distances, np.abs(column[:, None] - column), out=distances)
        one_sided += np.isnan(column)[:, None] != np.isnan(column)
    return np.maximum(distances, 1 - 0.5**one_sided)


def _features(run: Run) -> dict[str, float | None]:
    """Of the whole run, but for the efficiency of its main loop, which a long start-up would hide.

    Counters are per thousand instructions, in the clusters that have read both.
    """
    efficiency, clustering = run.summary["efficiency"], run.summary["clustering"]
    features = {name: all_factors(efficiency)[name] for name in _FACTORS}
    features["parallel_efficiency"] = efficiency["parallel_efficiency"]
    features["loop_parallel_efficiency"] = run.main_loop["efficiency"]["parallel_efficiency"] if run.main_loop else None
    for name, kinds in _CALL_SHARES.items():
        time = sum(row["total_ns"] for row in run.summary["profile"] if CallKind[row["kind"].upper()] in kinds)
        features[name] = time / (run.threads * efficiency["runtime_ns"])
    for name in sorted(
        name for name in run.summary["trace"]["counters"] if name != "instructions" and not is_clock(name)
    ):
        totals = [
            (counter_total(cluster, name), counter_total(cluster, "instructions")) for cluster in clustering["clusters"]
        ]
        both = [(events, instructions) for events, instructions in totals if events is not None and instructions]
        rate = ratio(1000 * sum(events for events, _ in both), sum(instructions for _, instructions in both))
        absurd = clustering["readings"][name]["absurd"] if name in clustering["readings"] else 0
        misread = (rate or 0) > _ABSURD_RATE or absurd > _ABSURD_READINGS * clustering["bursts"]["total"]
        features[f"{name}_per_1000_instructions"] = None if misread else rate
    return features


def _scaled(name: str, values: np.ndarray) -> np.ndarray:
    """A feature in units of the most that alike runs differ by."""
    if name == "ipc":
        return np.log(values) / np.log(_ALIKE_IPC)
    return np.log(values + _RARE) / np.log(_ALIKE_RATE) if name.endswith("_instructions") else values / _ALIKE_SHARE


def _describe(id_: int, members: np.ndarray, table: np.ndarray, values: np.ndarray, names: list[str]) -> Group:
    """A group's traits are the features in which it lies furthest from the median of the other runs."""
    traits: list[tuple[float, Trait]] = []
    for name, scaled, column in zip(names, table.T, values.T, strict=True):
        inside = np.isin(np.arange(len(table)), members)
        inside, others = inside & ~np.isnan(column), ~inside & ~np.isnan(column)
        if inside.any() and others.any() and (gap := abs(scaled[inside].mean() - np.median(scaled[others]))) >= _TRAIT:
            mean, usual = float(column[inside].mean()), float(np.median(column[others]))
            traits.append((round(gap, 9), {"feature": name, "mean": mean, "others": usual}))
    return {
        "id": id_,
        "runs": members.tolist(),
        "typical": int(members[_distances(table[members]).sum(axis=1).round(9).argmin()]),
        "traits": [trait for _, trait in sorted(traits, key=lambda ranked: -ranked[0])[:_TRAITS]],
    }
