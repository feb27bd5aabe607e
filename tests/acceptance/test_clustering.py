"""The clustering against ClusteringSuite's labels and public labelled point sets. `pytest -s` prints the figures."""

from pathlib import Path

import numpy as np
import pytest
from sklearn.cluster import HDBSCAN
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

from clustering.planted import Run
from traceprism.clustering import spmd
from traceprism.clustering.estimators import AutoDBSCAN
from traceprism.clustering.labels import NOISE

SHARED = Path(__file__).parents[3] / "shared"
pytestmark = pytest.mark.skipif(not SHARED.is_dir(), reason="needs the shared traces, references and point sets")

SYNT10 = [  # size, centre and deviation of the blobs that Mahdavi et al. test FSCM on
    (100, (22, -3), 1.5),
    (250, (-28, 0), 3),
    (100, (-17, 14), 1.2),
    (120, (-16, 9), 0.9),
    (130, (5, -13), 1.5),
    (180, (9, -9), 1.1),
    (140, (2, -8), 1.2),
    (200, (10, 15), 1.1),
    (190, (15, 15), 0.8),
    (220, (20, 15), 1.5),
]


@pytest.fixture(scope="module")
def epoch(tmp_path_factory):
    return Run(next(SHARED.glob("traces/public/*/epoch_16proc.prv*")), tmp_path_factory.mktemp("epoch"))


@pytest.fixture(scope="module")
def reference():
    return np.genfromtxt(SHARED / "reference/epoch_16proc.clusters.csv.gz", delimiter=",", names=True, dtype=None)


def labels_of(reference, table):
    found = dict(zip(zip(table["thread"] + 1, table["begin_ns"], strict=True), table["label"], strict=True))
    return np.array([found[burst] for burst in zip(reference["task"], reference["begin_ns"], strict=True)])


def weighted_rand_index(one, other, weights):
    """The adjusted Rand index with every nanosecond as an item."""
    shares = np.zeros((one.max() + 1, other.max() + 1))
    np.add.at(shares, (one, other), weights / weights.sum())
    both, rows, columns = (np.square(part).sum() for part in (shares, shares.sum(axis=1), shares.sum(axis=0)))
    return (both - rows * columns) / ((rows + columns) / 2 - rows * columns)


def test_explicit_parameters_give_clustering_suites_labels(epoch, reference):
    summary, table = epoch.cluster(eps=0.01, min_points=10, min_duration="1ms")
    assert np.array_equal(labels_of(reference, table), reference["cluster"] + NOISE)
    assert np.bincount(np.minimum(table["label"], NOISE)).tolist() == [0, 16, 30114, 0, 0, 582]
    assert summary["spmd_score"] > 0.9


def test_no_settings_match_clustering_suites_refinement(epoch, reference):
    summary, table = epoch.cluster()
    refined, duration = reference["cluster_refined"], reference["duration_ns"]
    bursts, times = np.bincount(refined), np.bincount(refined, duration)
    stretch = spmd.Stretch([refined[reference["task"] == task] for task in range(1, 17)])
    theirs = spmd.spmd_score(spmd.align([stretch], np.diag(spmd.match_weights(bursts, times))).scores(), times)
    index = weighted_rand_index(refined, labels_of(reference, table), duration)
    print(f"\nSPMD {summary['spmd_score']:.4f}, theirs {theirs:.4f}; ARI {index:.4f}")
    print(f"noise {summary['noise_time_share']:.4f}, clusters {summary['cluster_count']}")
    assert summary["spmd_score"] >= theirs > 0.97
    assert index >= 0.9
    assert summary["noise_time_share"] < 0.02


def scores(name, points, truth):
    fitted = AutoDBSCAN().fit(points)
    ours = adjusted_rand_score(truth, fitted.labels_)
    sizes = (5, 15)
    theirs = [adjusted_rand_score(truth, HDBSCAN(size, copy=True).fit_predict(points)) for size in sizes]
    print(f"\n| {name} | {ours:.2f} | {'yes' if fitted.fscm_ else 'no'} | {theirs[0]:.2f} | {theirs[1]:.2f} |", end="")
    return ours, theirs[0]


def test_synt10_without_labels():
    sizes, centres, deviations = zip(*SYNT10, strict=True)
    assert (
        scores("Synt10", *make_blobs(list(sizes), centers=centres, cluster_std=deviations, random_state=4))[0] >= 0.75
    )


def test_public_point_sets_beside_hdbscan():
    tables = {path.stem: np.loadtxt(path, delimiter=",", skiprows=1) for path in sorted(SHARED.glob("points/*.csv"))}
    ours, theirs = np.mean([scores(name, table[:, :-1], table[:, -1]) for name, table in tables.items()], axis=0)
    print(f"\nmean {ours:.2f}, HDBSCAN with its defaults {theirs:.2f}")
    assert ours >= 0.6
