import json
import shutil
from collections import namedtuple

import numpy as np
import pyarrow.parquet as pq
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

import prv
import traceprism
from traceprism import InputError, load_settings
from traceprism.formats.paraver import ingest
from traceprism.spans import derive


def results(folder):
    summary = json.loads((folder / "summary.json").read_text())
    signals = {
        name: array[:]
        for name, array in zarr.open_group(folder / "signals.zarr").members(max_depth=2)
        if hasattr(array, "shape")
    }
    cuts = {path.name: sorted(path.read_bytes().splitlines()) for path in (folder / "trimmed").iterdir()}
    return summary | {"settings": None}, pq.read_table(folder / "iterations.parquet").to_pylist(), signals, cuts


def assert_close(a, b):
    if isinstance(a, dict):
        assert a.keys() == b.keys()
        assert_close(list(a.values()), [b[key] for key in a])
    elif isinstance(a, list | tuple):
        for left, right in zip(a, b, strict=True):
            assert_close(left, right)
    elif isinstance(a, np.ndarray):
        np.testing.assert_array_equal(a, b)
    else:
        assert a == (pytest.approx(b, rel=1e-9, abs=1e-12) if isinstance(b, float) else b)


@settings(max_examples=6)
@given(st.integers(0, 999), st.integers(3000, 200_000), st.integers(1, 5), st.booleans(), st.booleans())
def test_results_do_not_depend_on_shards_or_threads(tmp_path_factory, seed, shard_size, threads, calls, counters):
    folder = tmp_path_factory.mktemp("same")
    program = {"ranks": 1 + seed % 7, "iterations": 40, "inner": seed % 5, "jitter": 0.05, "noise": 0.05}
    traceprism.synthesize(folder / "t.prv", seed=seed, calls=calls, counters=counters, **program)
    traceprism.analyze(folder / "t.prv", folder / "whole", load_settings(None, ["run.threads=1"]))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ingest, "BLOCK_SIZE", shard_size // 3)
        patch.setattr(derive, "WINDOW_ROWS", shard_size // 100)
        sharded = load_settings(None, [f"ingest.shard_size={shard_size}", f"run.threads={threads}"])
        traceprism.analyze(folder / "t.prv", folder / "sharded", sharded)
    assert_close(results(folder / "sharded"), results(folder / "whole"))


def test_a_real_trace_gives_the_same_results_in_small_shards(analysed_example, example, tmp_path, monkeypatch):
    monkeypatch.setattr(derive, "WINDOW_ROWS", 5000)
    traceprism.analyze(example, tmp_path / "out", load_settings(None, ["ingest.shard_size=200kB", "run.threads=3"]))
    assert_close(results(tmp_path / "out"), results(analysed_example[0]))


def test_the_summary_agrees_with_the_iterations_and_its_phases_tile_the_run(analysed_example):
    folder, summary = analysed_example
    assert summary == json.loads((folder / "summary.json").read_text())
    (region,), rows = summary["regions"], pq.read_table(folder / "iterations.parquet").to_pydict()
    assert region["iterations"] == len(rows["region"]) == 80
    assert [region["begin_ns"], *rows["end_ns"]] == [*rows["begin_ns"], region["end_ns"]]
    assert sum(rows["useful_total_ns"]) == region["efficiency"]["useful_total_ns"]
    assert set(rows["ipc"]) == {None}
    phases, trace = summary["phases"], summary["trace"]
    assert [phase["kind"] for phase in phases] == ["start-up", "loop", "other"]
    assert [trace["begin_ns"], *(p["end_ns"] for p in phases)] == [*(p["begin_ns"] for p in phases), trace["end_ns"]]


@pytest.mark.parametrize(
    "records",
    [
        [prv.state(0, 5, 6)],
        [prv.state(0, 0, 10**15, 13)],
        [prv.state(0, 0, 10**6, 14), prv.state(1, 0, 900)],
        [prv.state(1, 0, 9), prv.message(0, 1, 3, 2)],
        prv.messy_run(3, faults=True),
    ],
    ids=["one nanosecond", "no burst", "never traced", "one burst", "faulty"],
)
def test_degenerate_runs_are_analysed(tmp_path, records):
    summary = traceprism.analyze(prv.write(tmp_path / "t.prv", records), tmp_path / "out")
    assert summary["efficiency"]["useful_total_ns"] == sum(end - begin for _, begin, end, *_ in prv.bursts(records))
    assert (summary["regions"], summary["trimmed"], [phase["kind"] for phase in summary["phases"]]) == (
        [],
        [],
        ["other"],
    )
    assert pq.read_table(tmp_path / "out/iterations.parquet").num_rows == 0


def test_a_trace_without_states_says_so(tmp_path):
    with pytest.raises(InputError, match="nothing to analyse: the trace has no state records"):
        traceprism.analyze(prv.write(tmp_path / "t.prv", [prv.event(0, 1, 2, 3)]), tmp_path / "out")
    assert not (tmp_path / "out/summary.json").exists()


@pytest.fixture
def trace(tmp_path):
    traceprism.synthesize(tmp_path / "t.prv", iterations=30)
    return tmp_path / "t.prv"


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_folder_holding_something_else_is_left_alone(trace, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/summary.json").write_text("mine")
    traceprism.analyze(prv.write(tmp_path / "other.prv", prv.messy_run(0)), tmp_path / "others")
    traceprism.ingest(trace, tmp_path / "added")
    (tmp_path / "added/iterations.parquet").write_text("mine")
    before = snapshot(tmp_path)
    for name, cause in (("mine", "did not write"), ("others", "another trace"), ("t.pcf", "cannot be the output")):
        with pytest.raises(InputError, match=cause):
            traceprism.analyze(trace, tmp_path / name)
    assert snapshot(tmp_path) == before
    with pytest.raises(InputError, match="not written by traceprism"):
        traceprism.analyze(trace, tmp_path / "added")
    assert (tmp_path / "added/iterations.parquet").read_text() == "mine"


def test_earlier_results_survive_a_bad_input(trace, tmp_path):
    traceprism.analyze(trace, tmp_path / "out")
    before = snapshot(tmp_path / "out")
    trace.write_bytes(trace.read_bytes()[:9000])
    with pytest.raises(InputError, match="cut off"):
        traceprism.analyze(trace, tmp_path / "out")
    assert snapshot(tmp_path / "out") == before


def test_too_little_space_is_noticed_before_the_work(trace, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: namedtuple("Usage", "free")(1000))
    with pytest.raises(InputError, match="of disk space is needed, 1 kB is free"):
        traceprism.analyze(trace, tmp_path / "out")
    assert not snapshot(tmp_path / "out")


def test_clustering_again_needs_no_trace_and_keeps_the_other_settings(trace, tmp_path):
    first = traceprism.analyze(trace, tmp_path / "out", load_settings(None, ["trim.iterations=5"]))
    trace.unlink()
    second = traceprism.cluster(tmp_path / "out", load_settings(None, ["clustering.eps=5", "clustering.min_points=3"]))
    assert len(first["clustering"]["clusters"]) > len(second["clustering"]["clusters"]) == 1
    assert second["regions"] == first["regions"]
    assert second["trimmed"][0]["iterations"] == 5
    assert "Cluster 2" not in (tmp_path / "out/trimmed/region-1.pcf").read_text()


def test_info_is_the_same_for_a_trace_its_store_and_its_analysis(trace, tmp_path):
    found = traceprism.info(trace)
    assert {call["name"]: call["calls"] for call in found["profile"]} == {
        "MPI_Init": 8,
        "MPI_Sendrecv": 480,
        "MPI_Allreduce": 240,
        "MPI_Finalize": 8,
    }
    for run in (traceprism.ingest, traceprism.analyze):
        run(trace, tmp_path / "out")
        assert traceprism.info(tmp_path / "out") == found
