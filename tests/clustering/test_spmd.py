"""Alignment, the SPMD score and the merging of phases."""

import numpy as np
import pytest

from traceprism.clustering import spmd
from traceprism.clustering.phases import merge_phases


def scores(*sequences, **cuts):
    return spmd.align([spmd.Stretch([np.array(s, np.int64) for s in sequences], **cuts)], np.eye(5)).scores()


def test_a_case_worked_by_hand():
    found = scores([1, 2, 3, 1, 2], [1, 2, 3, 1, 2], [1, 3, 1, 2], [1, 2, 4, 1, 2])
    assert found[1:].tolist() == [1, (3 / 4 + 1) / 2, 3 / 4, 1 / 4]
    assert spmd.spmd_score(found, np.array([10.0, 50, 40, 0, 0])) == pytest.approx(0.5 + 0.4 * 7 / 8)


def test_an_idle_rank_lowers_the_score_and_a_cut_end_does_not():
    assert scores([1, 2], [])[1] == 0.5
    assert scores([4, 1, 2, 3], [1, 2])[3:].tolist() == [0.5, 0.5]
    assert scores([4, 1, 2, 3], [1, 2], cut_start=True, cut_end=True)[1:].tolist() == [1, 1, 1, 1]


def slow_best(one, other):
    """The best value of a pairwise alignment."""
    table = -0.3 * np.add.outer(np.arange(len(one) + 1), np.arange(len(other) + 1))
    for i, j in np.ndindex(len(one), len(other)):
        table[i + 1, j + 1] = max(table[i, j] + (one[i] == other[j]), table[i, j + 1] - 0.3, table[i + 1, j] - 0.3)
    return table[-1, -1]


@pytest.mark.parametrize("seed", range(20))
def test_two_sequences_are_aligned_optimally(seed):
    rng = np.random.default_rng(seed)
    one, other = (rng.integers(4, size=rng.integers(1, 30)) for _ in range(2))
    counts = spmd.align([spmd.Stretch([one, other])], np.eye(4)).counts
    assert np.array_equal(counts.sum(axis=0), np.bincount([*one, *other], minlength=4))
    assert (counts == 2).sum() - 0.3 * (counts.sum(axis=1) == 1).sum() == pytest.approx(slow_best(one, other))


def test_thousands_of_ranks_that_each_miss_some_bursts():
    rng = np.random.default_rng(0)
    program = np.tile([1, 2, 3, 4], 10)
    assert scores(*(program[rng.random(40) > 0.05] for _ in range(2000)))[1:] == pytest.approx(0.95, abs=0.01)


def merged(sequences, alike=1.0):
    likeness = np.zeros((5, 5))
    likeness[2, 3] = likeness[3, 2] = alike
    return merge_phases([spmd.Stretch([np.array(s) for s in sequences])], likeness, np.ones(5)).tolist()


def test_only_alike_clusters_in_the_same_columns_are_one_phase():
    halves = [[1, 2, 4] * 10] * 4 + [[1, 3, 4] * 10] * 4
    assert merged(halves) == [0, 1, 2, 2, 4]
    assert merged(halves, alike=0) == [0, 1, 2, 3, 4]
    assert merged([[1, 2, 3, 4] * 10] * 8) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("shares", [(0.25, 0.25, 0.25, 0.25), (0.1, 0.6, 0.2, 0.1), (0, 0.7, 0.3, 0)])
def test_clusters_in_random_order_are_not_merged(shares):
    assert merged(np.random.default_rng(0).choice([1, 2, 3, 4], (32, 100), p=shares)) == [0, 1, 2, 3, 4]
