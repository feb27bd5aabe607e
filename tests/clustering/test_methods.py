"""The tuner, FSCM, RIFS and OCA on planted answers, and the estimators that wrap them."""

import numpy as np
import pytest
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.cluster import DBSCAN
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score
from sklearn.utils.estimator_checks import check_estimator

from traceprism.clustering.estimators import FSCM, RIFS, AutoDBSCAN, GridDBSCAN
from traceprism.clustering.neighbours import nearest, order_points
from traceprism.clustering.oca import organization_axes


@pytest.mark.parametrize("dimensions", [1, 2, 5])
def test_neighbours_and_ordering_match_slow_versions(dimensions):
    rng = np.random.default_rng(dimensions)
    points, queries = rng.normal(size=(150, dimensions)), rng.normal(size=(40, dimensions))
    distances, rows = nearest(points, queries, 7)
    assert distances == pytest.approx(np.sort(cdist(queries, points))[:, :7])
    assert np.array_equal(rows, cdist(queries, points).argmin(axis=1))

    core = nearest(points, points, 4)[0][:, -1]
    ordering = order_points(points, core)
    tree = minimum_spanning_tree(np.maximum(cdist(points, points), np.maximum.outer(core, core)))
    assert np.sort(ordering.levels[1:]) == pytest.approx(np.sort(tree.data))
    expected = DBSCAN(eps := 1.001 * np.median(core), min_samples=4).fit(points)
    rows = expected.core_sample_indices_
    assert adjusted_rand_score(ordering.clusters(eps)[rows], expected.labels_[rows]) == 1


@pytest.mark.parametrize("seed", range(4))
def test_tuner_finds_clusters_of_very_different_densities(seed):
    centres, spreads = [(0, 0), (0.15, 0), (2, 1), (4, -1), (1, -2)], [0.01, 0.02, 0.2, 0.4, 0.1]
    points, truth = make_blobs([3000, 1500, 900, 450, 180], centers=centres, cluster_std=spreads, random_state=seed)
    assert adjusted_rand_score(truth, AutoDBSCAN().fit_predict(points)) >= 0.95


def test_tuner_leaves_one_blob_whole_and_far_points_as_noise():
    points = np.vstack([np.random.default_rng(0).normal(size=(1500, 2)), [[30, 0], [0, -40]]])
    labels = AutoDBSCAN().fit_predict(points)
    assert labels.max() == 0
    assert labels[-2:].tolist() == [-1, -1]
    assert np.mean(labels < 0) < 0.01


def test_fscm_is_used_only_where_it_helps():
    even = make_blobs(600, centers=[(0, 0), (20, 0)], random_state=0)[0]
    uneven = make_blobs([500, 500, 200], centers=[(0, 0), (1, 0), (8, 8)], cluster_std=[0.15, 0.15, 2], random_state=0)
    assert not AutoDBSCAN().fit(even).fscm_
    assert AutoDBSCAN().fit(uneven[0]).fscm_
    assert not AutoDBSCAN(fscm=False).fit(uneven[0]).fscm_


def test_fscm_expands_the_dense_cluster_more():
    points, truth = make_blobs([1000, 200], centers=[(0, 0), (8, 8)], cluster_std=[0.3, 2], random_state=0)
    moved = FSCM().fit_transform(points)
    dense, diffuse = (moved[truth == k].std(axis=0).mean() / points[truth == k].std(axis=0).mean() for k in (0, 1))
    assert dense > 2 * diffuse
    assert FSCM(steps=0).fit_transform(points) == pytest.approx(points)


@pytest.mark.parametrize("rate", [0.001, 0.1])
def test_fscm_inverts_the_bilinear_map_of_every_cell(rate):
    rng = np.random.default_rng(0)
    curvature = FSCM(side=8, rate=rate).fit(rng.normal(size=(500, 2)) ** 3).map_
    straight = rng.uniform(0, 7, (2000, 2))
    (i, j), (u, v), nodes = straight.astype(int).T, (straight % 1).T[:, :, None], curvature.nodes
    bent = (1 - u) * ((1 - v) * nodes[i, j] + v * nodes[i, j + 1])
    bent += u * ((1 - v) * nodes[i + 1, j] + v * nodes[i + 1, j + 1])
    found = curvature(bent * curvature.spacing + curvature.low)
    assert (found - curvature.low) / curvature.spacing == pytest.approx(straight, abs=1e-6)


@pytest.mark.parametrize("noise_columns", [0, 4, 12])
def test_rifs_keeps_one_copy_of_each_source_and_no_noise(noise_columns):
    recovered = 0
    for seed in range(20):
        rng = np.random.default_rng(seed)
        sources = np.column_stack([rng.uniform(-2, 2, 2000), rng.laplace(size=2000), rng.choice([-1, 1], 2000)])
        copies = np.repeat(sources, 3, axis=1) + rng.normal(0, rng.uniform(0.1, 0.7, 9), (2000, 9))
        table = np.hstack([copies, rng.normal(size=(2000, noise_columns))])
        table *= rng.choice([-1, 1], table.shape[1]) * rng.lognormal(0, 3, table.shape[1])
        recovered += (RIFS().fit(table).get_support(indices=True) // 3).tolist() == [0, 1, 2]
    assert recovered == 20


def test_rifs_selects_nothing_from_noise_and_constants():
    table = np.column_stack([np.random.default_rng(0).normal(size=(500, 8)), np.ones(500)])
    assert not RIFS().fit(table).get_support().any()


@pytest.mark.parametrize("sign", [1, -1])
def test_oca_names_the_driver_of_each_axis_with_its_sign(sign):
    rng = np.random.default_rng(0)
    along, across = rng.uniform(-1, 1, 256), rng.uniform(-1, 1, 256)
    active = np.column_stack([0.25 * across + 0.1 * along**2, along])
    passive = rng.normal(0, 0.2, (256, 5))
    passive[:, 1] += sign * along
    passive[:, 3] -= sign * across
    passive[::2, 1], passive[:, 4] = np.nan, np.nan
    primary, secondary = organization_axes(active, passive)
    assert (primary.extent.argmax(), secondary.extent.argmax()) == (1, 0)
    assert np.flatnonzero(primary.significant).tolist() == [1]
    assert np.flatnonzero(secondary.significant).tolist() == [3]
    assert sign * primary.correlation[1] > 0.8
    assert sign * secondary.correlation[3] < -0.7
    assert (primary.influence.argmax() == 1) == (sign > 0)  # why influence alone is not the ranking


def test_oca_finds_no_axis_in_a_point():
    assert organization_axes(np.ones((50, 2)), np.random.default_rng(0).random((50, 2))) == []


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("estimator", [GridDBSCAN(), AutoDBSCAN(), RIFS(1)], ids=repr)
def test_scikit_learn_conventions(estimator):
    check_estimator(estimator)


def test_fscm_follows_the_conventions_on_two_features():
    assert clone(FSCM(side=5)).get_params()["side"] == 5
    with pytest.raises(ValueError, match="2 features"):
        FSCM().fit(np.zeros((9, 3)))
