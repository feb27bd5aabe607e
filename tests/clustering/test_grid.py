"""The exact DBSCAN against scikit-learn's."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn.cluster import DBSCAN

from traceprism.clustering import grid
from traceprism.clustering.exact import dbscan_graph
from traceprism.clustering.lookup import KeyedSums, Lookup

quick = settings(max_examples=150, deadline=None, derandomize=True, database=None)


@st.composite
def problems(draw):
    """Blobs, or points on a lattice: those have duplicates, ties and distances of exactly eps."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    shape = draw(st.integers(1, 600)), draw(st.integers(1, 3))
    if draw(st.booleans()):
        points, eps = rng.integers(-6, 12, shape).astype(float), draw(st.sampled_from([0.5, 1.0, 2.0, 3.0]))
    else:
        blob = rng.integers(5, size=shape[0])
        points = rng.normal(rng.uniform(-9, 9, (5, shape[1]))[blob], rng.uniform(0.02, 2, (5, 1))[blob])
        eps = draw(st.floats(0.02, 3))
    return points, eps, draw(st.integers(1, 14)), rng


def fit_blocks(blocks, eps, min_points):
    cells = grid.Grid.over(grid.bounds(np.concatenate(blocks)), eps, min_points)
    return dbscan_graph([partial(np.asarray, block) for block in blocks], cells).compute(scheduler="sync")


def same_partition(one, other):
    return len(set(zip(one, other, strict=True))) == len(set(one)) == len(set(other))


@quick
@given(problems())
def test_core_points_clusters_and_noise_are_scikit_learns(problem):
    points, eps, min_points, _ = problem
    clusters = fit_blocks(np.array_split(points, 3), eps, min_points)
    labels, core = clusters.label(points), clusters.core[clusters.owners(points)]
    expected = DBSCAN(eps, min_samples=min_points, algorithm="kd_tree").fit(points)
    assert np.flatnonzero(core).tolist() == expected.core_sample_indices_.tolist()
    assert same_partition(labels[core], expected.labels_[core])
    assert np.array_equal(labels < 0, expected.labels_ < 0)
    for row in np.flatnonzero(~core & (labels >= 0)):
        distances = cdist(points[[row]], points[core])[0]
        assert labels[row] in labels[core][distances == distances.min()]


@quick
@given(problems())
def test_order_and_partitioning_change_no_label(problem):
    points, eps, min_points, rng = problem
    blocks = np.split(rng.permutation(points), np.sort(rng.integers(0, len(points) + 1, 9)))
    assert np.array_equal(fit_blocks(blocks, eps, min_points).label(points), grid.dbscan(points, eps, min_points))


@quick
@given(problems())
def test_weights_equal_repeated_points(problem):
    points, eps, min_points, rng = problem
    weights = rng.integers(1, 4, len(points))
    repeated = grid.dbscan(np.repeat(points, weights, axis=0), eps, min_points)
    assert np.array_equal(np.repeat(grid.dbscan(points, eps, min_points, weights.astype(float)), weights), repeated)


@pytest.mark.parametrize(("corner", "clusters"), [(0.5, 1), (0.42, 2)])
def test_dense_cells_are_linked_by_points_that_are_not_extreme(corner, clusters):
    one = np.array([[0, 0], [0, 0.6], [0.6, 0], [corner, corner]])
    points = np.concatenate([one, 2.0 - one])  # the inner corners are 1.41 or 1.64 apart, the extremes 1.98
    cells = grid.Grid.over(grid.bounds(points), 1.42, 2)
    assert len(grid.plan(grid.summarise(cells, points), cells).undecided) == 1
    assert len(set(grid.dbscan(points, 1.42, 2))) == clusters


def test_the_graph_loads_nothing_until_computed():
    cells = grid.Grid.over(np.array([[0.0], [1.0]]), 0.1, 2)
    dbscan_graph([lambda: pytest.fail("loaded")], cells)


def test_a_grid_that_would_outgrow_memory_is_refused(monkeypatch):
    monkeypatch.setattr(grid, "MAX_HELD", 50)
    with pytest.raises(grid.GridUseless, match="would hold"):
        fit_blocks(np.split(np.random.default_rng(0).random((200, 2)), 2), 1e-3, 3)
    with pytest.raises(grid.GridUseless, match="too small"):
        grid.dbscan(np.array([[0.0], [1.0]]), 1e-12, 1)


def test_keyed_sums_grow_and_lookups_tell_unknown_keys():
    rng = np.random.default_rng(0)
    keys, values, sums = rng.integers(-500, 500, 5000) << 31, rng.integers(99, size=5000).astype(float), KeyedSums(3)
    for part in np.array_split(np.arange(5000), 4):
        sums.add(keys[part], values[part])
    distinct, inverse, counts = np.unique(keys, return_inverse=True, return_counts=True)
    for found, expected in zip(sums.result(), (distinct, counts, np.bincount(inverse, values)), strict=True):
        assert np.array_equal(found, expected)
    assert Lookup.of(distinct)(np.append(keys, 7)).tolist() == [*inverse, len(distinct)]
