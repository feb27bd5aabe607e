from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import traceprism
from traceprism.model.window import EVERYTHING
from traceprism.spans.activity import Activity
from traceprism.studies.anomalies import find_anomalies
from traceprism.studies.forecast import forecast, plain_amdahl
from traceprism.studies.grouping import partition, select_by_pca
from traceprism.studies.matching import Item, _tracks
from traceprism.studies.shapes import downey_speedup
from traceprism.studies.within import _totals

SIZES = np.array([2.0, 4, 8, 16, 32])


@pytest.mark.parametrize(
    ("model", "law"),
    [
        ("Amdahl", lambda size: 1 / (0.97 + 0.03 * size)),
        ("pipeline", lambda size: size / (0.2 + 0.8 * (2 * size - 1))),
        ("logarithmic", lambda size: 1 / (1 + 0.1 * np.log2(size))),
        ("constant", lambda size: 0.9 + 0 * size),
    ],
)
def test_an_exact_law_is_named_and_followed(model, law):
    targets = np.array([12.0, 64, 128])
    fitted = forecast(SIZES, {"load_balance": law(SIZES)}, targets)
    assert fitted.models == {"load_balance": model}
    assert fitted.efficiency.value == pytest.approx(law(targets), rel=0.04)


@given(st.lists(st.floats(1e-3, 1), min_size=6, max_size=6), st.integers(1, 10**9))
def test_any_series_gives_an_ordered_finite_interval(values, target):
    a, b = np.reshape(values, (2, 3))
    factors = {"load_balance": a, "communication_efficiency": b, "ipc_scalability": a / b}
    fitted = forecast(np.array([1, 4, 4]), factors, np.array([float(target)]))
    value, low, high = fitted.efficiency
    assert 0 < low <= value <= high < np.inf
    assert fitted.factors["load_balance"].high <= 1 >= fitted.factors["communication_efficiency"].high


def test_a_cache_effect_is_not_clipped():
    assert (
        forecast(SIZES, {"ipc_scalability": np.array([1, 1.02, 1.3, 1.5, 1.52])}, SIZES[-1:] * 2).efficiency.low > 1.2
    )


def test_the_classic_laws():
    assert plain_amdahl(SIZES, 1 / (0.1 + 1.8 / SIZES), np.array([180])) == pytest.approx(1 / 0.11)
    assert downey_speedup(np.array([1, 8, 15, 99]), 8, 1) == pytest.approx([1, 64 / 11.5, 8, 8])


@pytest.mark.parametrize(
    ("sizes", "cost", "work", "expected"),
    [
        ([1, 2, 4, 8], [1, 1.4, 1.1, 1.2], None, {1: "time"}),
        ([1, 2, 4], [1, 1.5, 1.2], None, {1: "time"}),
        ([1, 2, 4], [1, 1.5, 1.55], None, {}),  # the first use of the network
        ([1, 2, 4, 8], [1, 1.02, 1.1, 3], None, {}),  # a collapse
        ([1, 2, 4, 8, 16], [1, 1, 0.6, 0.6, 0.7], None, {}),  # a cache effect
        ([1, 1, 1, 2, 2], [1, 1.5, 1.01, 1.1, 1.4], None, {1: "time", 4: "time"}),
        ([1, 2, 2, 4, 8], [1, 1.4, 1.41, 1.1, 1.2], None, {}),  # it happened twice
        ([1, 2, 4, 8], [1, 1, 0.5, 1.1], [1, 1, 0.5, 1], {2: "work"}),
    ],
)
def test_anomalies(sizes, cost, work, expected):
    found = find_anomalies(np.array(sizes), np.array(cost, float), work and np.array(work))
    assert {at: own.what for at, own in found.items()} == expected


def test_a_split_cluster_is_one_track_and_a_gap_is_bridged():
    def item(id_, line, share, ipc=1.0):
        return Item(id_, [((("MPI_Wait", f"{line} (a.c)"), ("MPI_Send", f"{line} (b.c)")), 1.0)], (share, ipc))

    runs = [
        [item(1, 10, 0.6), item(2, 20, 0.3), item(3, 30, 0.1, 3)],
        [item(1, 10, 0.35), item(2, 20, 0.3), item(3, 10, 0.25, 0.7)],
        [item(1, 20, 0.7, 0.2), item(2, 10, 0.6), item(3, 30, 0.1, 3)],
    ]
    assert _tracks(runs, (0.7, 1), splits=True) == [[[1], [1, 3], [2]], [[2], [2], [1]], [[3], [], [3]]]


def test_time_within_stretches_against_a_loop(strong):
    calls = Activity(strong[2] / "bursts").calls
    edges = np.sort(np.random.default_rng(0).integers(traceprism.open_result(strong[2])["trace"]["end_ns"], size=60))
    rows, times, counts = calls.read(), Counter(), Counter()
    for site, begin, end in zip(rows["site"], rows["begin_ns"], rows["end_ns"], strict=True):
        for start, stop in edges.reshape(-1, 2):
            times[site] += max(min(end, stop) - max(begin, start), 0)
            counts[site] += start <= begin < stop
    assert _totals(calls, by="site", stretches=edges.reshape(-1, 2), window=EVERYTHING) == (times, counts)


def test_selection_keeps_one_counter_per_source_and_finds_the_groups():
    random = np.random.default_rng(0)
    sources = np.repeat([[0, 0], [1, 0], [0, 1], [1, 1]], 5, axis=0)
    table = np.c_[sources[:, [0, 0, 1, 1]], np.zeros((20, 3))] + random.normal(0, 0.03, (20, 7))
    selected, _, _ = select_by_pca(table - table.mean(axis=0))
    assert sorted(column // 2 for column in selected) == [0, 1]
    labels, score, _ = partition(5 * table)
    assert (len(set(labels)), score > 0.8) == (4, True)
    assert (labels.reshape(4, 5) == labels[::5, None]).all()
    assert len(set(partition(5 * table[:, 4:])[0])) == 1


@pytest.mark.parametrize("seed", range(20))
def test_rows_of_a_group_are_alike_whatever_the_order_and_the_outliers(seed):
    def together(labels):
        return labels[:, None] == labels

    random = np.random.default_rng(seed)
    table = random.uniform(0, 2.5, (12, 3))
    groups, order = together(partition(table)[0]), random.permutation(12)
    assert np.abs(table[:, None] - table).max(axis=2)[groups].max() <= 1
    assert (together(partition(table[order])[0]) == groups[order][:, order]).all()
    outlier = [[1000, np.nan, np.nan]]
    assert (together(partition(np.r_[table, outlier])[0])[:12, :12] == groups).all()
