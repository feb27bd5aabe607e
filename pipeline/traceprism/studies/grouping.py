"""Runs grouped by behaviour, after Shin et al.: features chosen by PCA, k-means, and k by the silhouette.

We depart from them in one way. Features are not standardised, since that makes the noise of a feature that hardly
varies as loud as a real difference. Rates enter as logarithms and shares of the time as they are, so that a distance of
0.1 is a change of about 10% either way.
"""

import numpy as np
lazy from scipy.spatial.distance import pdist
lazy from sklearn.cluster import KMeans
lazy from sklearn.metrics import silhouette_score

from traceprism.model.operations import IO_KINDS, MPI_KINDS, CallKind
from traceprism.model.results.clustering import counter_total
from traceprism.model.results.efficiency import all_factors
from traceprism.model.results.studies import Group, Grouping
from traceprism.studies.runs import Run, ratio

_VARIANCE_KEPT, _REDUNDANT = 0.9, 0.95
_MIN_SILHOUETTE = 0.5  # Kaufman and Rousseeuw's bound for a reasonable structure
_MIN_DISTANCE = 0.1  # between the means of two groups
_MAX_GROUPS, _TRAITS = 12, 3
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
    names = [name for name in rows[0] if all(row.get(name) is not None for row in rows)]
    values = np.array([[row[name] for name in names] for row in rows], float)
    table = np.column_stack([_scaled(name, column) for name, column in zip(names, values.T, strict=True)])
    table -= table.mean(axis=0)
    selected, points, explained = select_by_pca(table)
    labels, scores = best_partition(table[:, selected])
    members = sorted(
        (np.flatnonzero(labels == label) for label in np.unique(labels)), key=lambda rows: (-len(rows), rows[0])
    )
    return {
        "features": names,
        "selected": [names[at] for at in selected],
        "silhouette": scores.get(len(members)),
        "silhouettes": [{"groups": count, "silhouette": score} for count, score in scores.items()],
        "explained_variance": explained.tolist(),
        "points": points.tolist(),
        "values": dict(zip(names, values.T.tolist(), strict=True)),
        "groups": [_describe(id_, rows, table, values, names) for id_, rows in enumerate(members, 1)],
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


def best_partition(points: np.ndarray) -> tuple[np.ndarray, dict[int, float]]:
    """Each row's group, and the mean silhouette of each number of groups that are far enough apart to matter."""
    order = np.lexsort(points.T) if points.shape[1] else np.arange(len(points))  # the order given must not matter
    distinct = len(np.unique(points.round(6), axis=0)) if points.shape[1] else 1
    best, scores = np.zeros(len(points), int), dict[int, float]()
    for count in range(2, min(distinct, len(points) - 1, _MAX_GROUPS) + 1):
        means = KMeans(count, n_init=10, random_state=0).fit(points[order])
        if pdist(means.cluster_centers_).min() < _MIN_DISTANCE:
            continue
        labels = means.predict(points)
        score = float(silhouette_score(points, labels))
        if score > max([_MIN_SILHOUETTE, *scores.values()]):
            best = labels
        scores[count] = score
    return best, scores


def _features(run: Run) -> dict[str, float | None]:
    """Of the whole run. Counters are per thousand instructions, in the clusters that have read both."""
    efficiency, clustering = run.summary["efficiency"], run.summary["clustering"]
    features = {name: all_factors(efficiency)[name] for name in _FACTORS}
    for name, kinds in _CALL_SHARES.items():
        time = sum(row["total_ns"] for row in run.summary["profile"] if CallKind[row["kind"].upper()] in kinds)
        features[name] = time / (run.threads * efficiency["runtime_ns"])
    for name in sorted(set(run.summary["trace"]["counters"]) - {"instructions", "cycles"}):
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
    return np.log(values + _RARE) if name == "ipc" or name.endswith("_instructions") else values


def _describe(id_: int, members: np.ndarray, table: np.ndarray, values: np.ndarray, names: list[str]) -> Group:
    points, others = table[members], np.setdiff1d(np.arange(len(table)), members)
    gaps = np.abs(points.mean(axis=0) - table[others].mean(axis=0)) if len(others) else np.zeros(len(names))
    return {
        "id": id_,
        "runs": members.tolist(),
        "typical": int(members[np.linalg.norm(points - points.mean(axis=0), axis=1).round(12).argmin()]),
        "traits": [
            {
                "feature": names[at],
                "mean": float(values[members, at].mean()),
                "others": float(values[others, at].mean()),
            }
            for at in np.argsort(-gaps, kind="stable")[:_TRAITS]
            if gaps[at] >= _MIN_DISTANCE / 2
        ],
    }
