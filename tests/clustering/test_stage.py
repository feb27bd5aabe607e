"""The clustering stage on traces with planted bursts."""

import json
import subprocess
import sys

import dask
import numpy as np
import pytest
from sklearn.cluster import DBSCAN
from sklearn.metrics import adjusted_rand_score

from clustering.planted import Run, draw_phases, in_turn, write_bursts
from traceprism.cli.cluster_text import cluster_lines
from traceprism.clustering import labels, sampling, sequences, tuner
from traceprism.model.results.clustering import growth
from traceprism.store.tables import Table
from traceprism.support.errors import InputError

THREE = [(4e8, 1.0, 0.01), (1e8, 2.0, 0.01), (1e7, 0.6, 0.01)]
# Spreads from 0.3% to 20%, so densities differ 4,000 times; the two tightest are 10% apart.
UNEVEN = [(2e8, 1.5, 0.003), (2.2e8, 1.5, 0.006), (3e7, 0.6, 0.2), (5e6, 2.2, 0.08), (9e8, 0.8, 0.03), (1e6, 0.9, 0.05)]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def uneven(folder, rng, ranks=8, bursts=400, shuffled=True):
    kinds = rng.choice(6, (ranks, bursts), p=[0.4, 0.25, 0.15, 0.1, 0.03, 0.07])
    kinds = kinds if shuffled else in_turn([0, 1, 0, 2, 0, 1, 3, 4, 5, 0], ranks, bursts // 10)
    duration, counters = draw_phases(UNEVEN, kinds, rng)
    counters |= {name: rng.lognormal(10, 2, kinds.shape) for name in ("PAPI_L1_DCM", "PAPI_L2_DCM", "PAPI_BR_MSP")}
    return write_bursts(folder, duration, counters), kinds.ravel()


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_uneven_densities_with_noise_counters_need_no_setting(tmp_path, seed, shuffled):
    trace, kinds = uneven(tmp_path, np.random.default_rng(seed), shuffled=shuffled)
    summary, table = Run(trace, tmp_path).cluster()
    assert adjusted_rand_score(kinds, table["label"]) >= 0.99
    assert {"PAPI_L1_DCM", "PAPI_L2_DCM", "PAPI_BR_MSP"} <= set(summary["feature_selection"]["noise"])
    assert summary["spmd_score"] < 0.6 if shuffled else summary["spmd_score"] > 0.99


def assert_close(one, other):
    if isinstance(one, dict | list):
        assert len(one) == len(other)
        for key in one if isinstance(one, dict) else range(len(one)):
            assert_close(one[key], other[key])
    else:
        assert one == (pytest.approx(other, rel=1e-9) if isinstance(one, float) else other)


@pytest.mark.parametrize("settings", [{}, {"eps": 0.01, "min_points": 8}, {"features": "duration"}], ids=str)
def test_shards_tasks_and_threads_change_nothing(tmp_path, rng, monkeypatch, settings):
    monkeypatch.setattr(sampling, "SIZE", 1000)
    monkeypatch.setattr(tuner, "SAMPLE", 700)
    trace, _ = uneven(tmp_path, rng, ranks=4, bursts=1000, shuffled=False)
    with dask.config.set(scheduler="sync"):
        summary, table = Run(trace, tmp_path).cluster(**settings)
    sharded, split = Run(trace, tmp_path, 30_000, window_rows=500), Table.split
    monkeypatch.setattr(Table, "split", lambda table, rows=0: split(table, 1)[::-1])
    assert len(sharded.activity.bursts.split()) > 4
    other_summary, other_table = sharded.cluster(**settings)
    assert all(np.array_equal(table[name], other_table[name]) for name in table)
    assert_close(summary, other_summary)


def test_explicit_parameters_mean_plain_dbscan(tmp_path, rng):
    duration, counters = draw_phases(UNEVEN, rng.integers(6, size=(4, 300)), rng)
    run = Run(write_bursts(tmp_path, duration, counters), tmp_path)
    summary, table = run.cluster(eps=0.01, min_points=10, min_duration="700us")
    long = duration.ravel().astype(int) >= 700_000
    instructions, cycles = (values.ravel()[long] for values in counters.values())
    points = np.column_stack([np.log(instructions), instructions / cycles])
    expected = DBSCAN(0.01, min_samples=10).fit((points - points.min(axis=0)) / np.ptp(points, axis=0))
    found, core = table["label"][long], expected.core_sample_indices_
    assert np.array_equal(table["label"] == labels.DURATION_FILTERED, ~long)
    assert np.array_equal(found == labels.NOISE, expected.labels_ < 0)
    assert adjusted_rand_score(found[core], expected.labels_[core]) == 1
    times = np.bincount(found - labels.NOISE, duration.ravel().astype(int)[long])
    assert [c["time_ns"] for c in summary["clusters"]] == sorted(times[1:], reverse=True) == times[1:].tolist()
    assert summary["noise_time_share"] == pytest.approx(times[0] / times.sum())
    assert summary["spmd_score"] > 0.2


@pytest.mark.parametrize("settings", [{"eps": 0.05}, {"min_points": 6}], ids=str)
def test_a_missing_parameter_is_tuned(tmp_path, rng, settings):
    run = Run(write_bursts(tmp_path, *draw_phases(THREE, in_turn(range(3), 4, 30), rng)), tmp_path)
    summary, table = run.cluster(**settings)
    assert np.mean(table["label"] == [6, 7, 8] * 120) > 0.98
    assert summary["parameters"].items() >= (settings | {"chosen": "partly tuned"}).items()


@pytest.mark.parametrize("settings", [{}, {"eps": 0.15, "min_points": 5}], ids=str)
def test_many_features_are_fitted_on_a_sample_and_say_so(tmp_path, rng, settings):
    kinds = in_turn([0, 1], 4, 100)
    duration, counters = draw_phases([THREE[0]] * 2, kinds, rng)
    counters["PAPI_TOT_CYC"] = counters["PAPI_TOT_INS"] = np.full(kinds.shape, 4e8)
    counters |= {name: (1 + 9 * kinds) * rng.lognormal(9, 0.02, kinds.shape) for name in ("PAPI_L1_DCM", "PAPI_L2_DCM")}
    run = Run(write_bursts(tmp_path, duration, counters), tmp_path)
    summary, table = run.cluster(features="instructions, ipc, PAPI_L1_DCM, PAPI_L2_DCM", **settings)
    assert adjusted_rand_score(kinds.ravel(), table["label"]) == 1
    assert summary["parameters"]["fitted_on"] == "sample"
    assert "4 features" in summary["parameters"]["sampled_because"]
    summary, table = run.cluster(features="select", **settings)
    assert summary["features"] in (["PAPI_L1_DCM"], ["PAPI_L2_DCM"])
    assert adjusted_rand_score(kinds.ravel(), table["label"]) == 1
    with pytest.raises(InputError, match="no 'misses'; it has duration"):
        run.cluster(features="misses")


def test_without_counters_call_context_and_duration_tell_phases_apart(tmp_path, rng):
    kinds = in_turn([0, 1, 2, 3, 4, 2, 3, 1], 4, 40)
    duration = np.array([5e6, 5e6, 1e6, 300, 9e7])[kinds] * rng.lognormal(0, 0.05, kinds.shape)
    summary, table = Run(write_bursts(tmp_path, duration, lines=10 + kinds), tmp_path).cluster()
    found = table["label"].reshape(kinds.shape)
    assert summary["features"] == ["duration", "call_context"]
    assert (found[kinds == 3] == labels.DURATION_FILTERED).all()
    assert (found[kinds == 4] == labels.NOISE + 1).all()
    assert not set(found[:, 8:][kinds[:, 8:] == 0]) & set(found[kinds == 1])
    (place,) = summary["clusters"][0]["locations"]
    ends = [(place[end]["call"], place[end]["location"]) for end in ("from", "to")]
    assert (ends, place["share"]) == ([("MPI_Barrier", "13 (a.c)"), ("MPI_Barrier", "14 (a.c)")], 1.0)


def test_refinement_merges_a_phase_that_ranks_run_differently(tmp_path, rng):
    kinds = in_turn(range(3), 8, 30)
    kinds[4:][kinds[4:] == 0] = 3
    run = Run(write_bursts(tmp_path, *draw_phases([*THREE, (6e8, 1.0, 0.01)], kinds, rng)), tmp_path)
    split, merged = run.cluster(refine=False)[0], run.cluster()[0]
    assert (split["cluster_count"], merged["cluster_count"], merged["spmd_score"]) == (4, 3, 1)
    assert split["spmd_score"] < 0.6
    assert merged["clusters"][0]["imbalance"]["load_balance"] == pytest.approx(5 / 6, abs=0.01)
    assert merged["clusters"][0]["imbalance"]["slowest_rank"] >= 4


def test_bad_readings_are_counted_and_distort_nothing(tmp_path, rng):
    duration, counters = draw_phases(THREE, in_turn(range(3), 4, 30), rng)
    counters["PAPI_TOT_INS"][0, :3] = 2.0**62, -5, np.nan
    counters["PAPI_TOT_CYC"][0, 3:5] = 0, 3
    run = Run(write_bursts(tmp_path, duration, counters), tmp_path)
    for settings in ({}, {"eps": 0.03, "min_points": 4}):
        summary, table = run.cluster(**settings)
        assert table["label"].tolist() == [1, 1, 1, 1, 1, 8] + [6, 7, 8] * 118
        assert summary["readings"]["instructions"] == {"missing": 4, "absurd": 0}  # an impossible IPC is no reading
        assert summary["negative_readings"] == 3
        assert (summary["bursts"]["missing_data"], summary["bursts"]["range_filtered"]) == (5, 0)
        assert summary["clusters"][0]["ipc"] == pytest.approx(1, abs=0.01)


def test_rotating_counters_are_extrapolated_with_their_coverage(tmp_path, rng):
    kinds = in_turn(range(3), 4, 80)
    duration, counters = draw_phases(THREE, kinds, rng)
    misses = counters["PAPI_TOT_INS"] * 0.01 * (1 + kinds) * rng.lognormal(0, 0.05, kinds.shape)
    counters["PAPI_L2_DCM"] = np.where((np.arange(240) % 4 == 0) & (kinds < 2), misses, np.nan)
    clusters = Run(write_bursts(tmp_path, duration, counters), tmp_path).cluster()[0]["clusters"]
    for kind in (0, 1):
        found = clusters[kind]["counters"]["PAPI_L2_DCM"]
        assert found["coverage"] == 0.25
        assert found["relative_error"] == pytest.approx(0.05 * np.sqrt(0.75 / 80), rel=0.3)
        assert found["total"] == pytest.approx(misses[kinds == kind].sum(), rel=4 * found["relative_error"])
    assert clusters[2]["counters"]["PAPI_L2_DCM"] == {
        "total": None,
        "mean": None,
        "coverage": 0,
        "relative_error": None,
    }


def test_the_driver_of_a_cluster_and_its_trend_are_named(tmp_path, rng):
    kinds = in_turn(range(3), 8, 60)
    _, counters = draw_phases(THREE, kinds, rng)
    pressure = (kinds == 0) * (np.linspace(0, 0.6, 180) + rng.uniform(0, 0.2, kinds.shape))
    counters["PAPI_TOT_CYC"] *= 1 + pressure
    counters |= {"PAPI_L1_DCM": rng.lognormal(9, 0.3, kinds.shape), "PAPI_L3_TCM": 1e6 * (0.1 + pressure)}
    run = Run(write_bursts(tmp_path, counters["PAPI_TOT_CYC"] / 2.5, counters), tmp_path)
    bursts = run.activity.bursts.read()
    edges = np.append(np.unique(bursts["begin_ns"])[::3], bursts["end_ns"].max())
    slowing, steady, _ = run.cluster(np.column_stack([edges[:-1], edges[1:]]))[0]["clusters"]
    axis = slowing["shape"][0]
    assert axis["rising"] == "ipc"
    assert [(driver["counter"], driver["direction"]) for driver in axis["drivers"]] == [("PAPI_L3_TCM", "falls")]
    assert (slowing["trend"]["direction"], steady["trend"]["direction"]) == ("rising", "steady")
    assert slowing["trend"]["change"] == pytest.approx(0.6 / 1.4, abs=0.02)
    examples = labels.read_examples(run.output)
    assert np.median(examples["ipc"][examples["label"] == labels.NOISE + 2]) == pytest.approx(2, abs=0.02)
    assert labels.label_names(run.output)[labels.NOISE + 3] == "Cluster 3"


@pytest.mark.parametrize(("ranks", "iterations"), [(1000, 2), (2, 1200)])
def test_wide_and_long_runs_align_a_bounded_part(tmp_path, rng, ranks, iterations):
    trace = write_bursts(tmp_path, *draw_phases(THREE, in_turn(range(3), ranks, iterations), rng))
    summary, _ = Run(trace, tmp_path).cluster()
    assert (summary["cluster_count"], summary["spmd_score"]) == (3, pytest.approx(1))
    assert summary["aligned"]["threads"] == min(ranks, sequences.MAX_THREADS)
    assert summary["aligned"]["bursts"] < 0.7 * summary["bursts"]["total"]


@pytest.mark.parametrize("settings", [{}, {"eps": 0.1, "min_points": 1}, {"min_points": 9}, {"min_duration": "1h"}])
@pytest.mark.parametrize("bursts", [0, 1, 2, 40])
def test_the_smallest_traces(tmp_path, bursts, settings):
    trace = write_bursts(tmp_path, np.full((1, max(bursts, 1)), 5000 if bursts else 0))
    summary, table = Run(trace, tmp_path).cluster(**settings)
    json.dumps(summary, allow_nan=False)
    assert len(table["label"]) == bursts
    if not bursts or "min_duration" in settings:
        assert (summary["clusters"], summary["spmd_score"], summary["noise_time_share"]) == ([], None, None)
    else:
        assert sum(c["time_share"] for c in summary["clusters"]) + summary["noise_time_share"] == pytest.approx(1)


def test_the_stage_does_not_import_scikit_learn():
    code = (
        "import sys, traceprism.clustering.stage; sys.exit('sklearn' in sys.modules or 'scipy.spatial' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_bursts_that_the_first_sample_misses_are_still_clustered(tmp_path, rng, monkeypatch):
    monkeypatch.setattr(sampling, "SIZE", 8)
    duration = np.full((4, 500), 10**6)
    duration[:, 250] = 3 * 10**6
    summary, _ = Run(write_bursts(tmp_path, duration), tmp_path).cluster(min_duration="2ms")
    assert [cluster["bursts"] for cluster in summary["clusters"]] == [4]


def test_worker_processes_give_the_same_answer(tmp_path, rng):
    distributed = pytest.importorskip("distributed")
    run, cases = Run(uneven(tmp_path, rng)[0], tmp_path), [{}, {"eps": 0.01, "min_points": 8}]
    expected = [run.cluster(**settings)[0] for settings in cases]
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(**options) as workers, distributed.Client(workers):
        assert_close([run.cluster(**settings)[0] for settings in cases], expected)


@pytest.mark.parametrize("settings", [{}, {"eps": 0.02, "min_points": 4}], ids=str)
def test_clusters_are_numbered_by_their_time_in_the_focus(tmp_path, rng, settings):
    kinds = np.c_[np.zeros((4, 30), int), in_turn([1, 2], 4, 60)]  # a start-up that outweighs the loop
    run = Run(write_bursts(tmp_path, *draw_phases(THREE, kinds, rng)), tmp_path, 5_000, window_rows=40)
    bursts = run.activity.bursts.read()
    begins = np.unique(bursts["begin_ns"])
    focus = np.array([[begins[29] + 10**8, begins[80] + 1000], [begins[90], begins[-1]]])  # edges split bursts
    summary, table = run.cluster(focus=focus, **settings)
    inside = sum(
        (np.minimum(table["end_ns"], end) - np.maximum(table["begin_ns"], begin)).clip(0) for begin, end in focus
    )
    expected = np.bincount(table["label"], inside)[labels.NOISE + 1 :]
    assert [cluster["focus_time_ns"] for cluster in summary["clusters"]] == expected.tolist()
    assert [cluster["focus_share"] for cluster in summary["clusters"]] == pytest.approx(expected / inside.sum())
    start_up = table["label"][0] - labels.NOISE
    assert start_up == (1 if settings else 3)  # plain DBSCAN numbers them as ClusteringSuite does
    assert settings or sorted(expected, reverse=True) == expected.tolist()
    assert summary["spmd_score"] > 0.99


def test_time_without_readings_is_stated(tmp_path, rng):
    duration, counters = draw_phases(THREE, in_turn([0, 1, 2], 5, 20), rng)
    for readings in counters.values():
        readings[0] = np.nan
    summary, _ = Run(write_bursts(tmp_path, duration, counters), tmp_path).cluster()
    unread = duration[0].sum() / duration.sum()
    assert summary["unclustered"]["missing_data"]["useful_time_share"] == pytest.approx(unread)
    parts = [*summary["clusters"], *summary["unclustered"].values()]
    assert sum(part["useful_time_share"] for part in parts) == pytest.approx(1)
    assert cluster_lines(summary)[-1].split(maxsplit=3) == ["none", "60", f"{unread:.1%}", "no counter reading"]


def test_a_clusters_ipc_is_over_the_bursts_that_read_both_counters(tmp_path, rng):
    duration = rng.normal(1e7, 1e4, (4, 50))
    rate = np.where(np.arange(50) % 2, 1.0, 3.0)  # every other burst is mostly switched out, at the same IPC
    counters = {"PAPI_TOT_INS": 2 * rate * duration, "PAPI_TOT_CYC": np.where(rate > 1, rate * duration, np.nan)}
    summary, _ = Run(write_bursts(tmp_path, duration, counters), tmp_path).cluster(features="duration")
    assert summary["clusters"][0]["ipc"] == pytest.approx(2)


def test_no_clock_drives_a_cluster_and_no_time_falls_by_more_than_all(analysed_example):
    clusters = analysed_example[1]["clustering"]["clusters"]
    assert "perf_TASK_CLOCK" in clusters[0]["counters"]
    axes = [axis for cluster in clusters for axis in cluster["shape"] or ()]
    assert axes and "perf_TASK_CLOCK" not in {driver["counter"] for axis in axes for driver in axis["drivers"]}
    assert [growth(times) for times in ([900, 50, 0], [10, 10, 15], [0, 5, 9])] == [-1, 0.5, None]
