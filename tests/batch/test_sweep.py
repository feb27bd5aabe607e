import os
import time

import pyarrow.parquet as pq
import pytest

import traceprism
from runtime.launching import SMALL_SHARDS, TRACEPRISM, running
from traceprism.batch import catalogue
from traceprism.batch.discovery import program_of
from traceprism.settings.batch import SweepSettings


def make(path, days_ago, **program):
    path.unlink(missing_ok=True)
    traceprism.synthesize(path, **{"ranks": 4, "iterations": 20} | program)
    age(path, days_ago)
    return path


def age(trace, days):
    for path in trace.parent.glob(f"{trace.stem}.*"):
        os.utime(path, (time.time() - days * 86400,) * 2)


def column(results, name):
    return pq.read_table(results / "catalogue.parquet")[name].to_pylist()


def test_each_finished_trace_is_analysed_once_past_a_bad_one(tmp_path):
    results = tmp_path / "results"  # among the traces: its trimmed traces are no new runs
    (bad := make(tmp_path / "bad.prv", 3)).write_bytes(bad.read_bytes()[:9000])
    age(bad, 3)
    good, fresh = make(tmp_path / "deep" / "er" / "good.prv", 2), make(tmp_path / "fresh.prv", 0)
    report = traceprism.sweep(tmp_path, results)
    assert [(run["trace"], run["status"]) for run in report["runs"]] == [(str(bad), "failed"), (str(good), "done")]
    assert "cut off" in report["runs"][0]["error"]
    assert report["waiting"] == [str(fresh)]
    assert (results / report["runs"][1]["folder"] / "summary.json").exists()

    age(good, 1)  # touched, as against a purge
    at_once = traceprism.load_settings(None, ["sweep.settle=0"])
    assert [run["trace"] for run in traceprism.sweep(tmp_path, results, at_once)["runs"]] == [str(fresh)]
    assert traceprism.sweep(tmp_path, results, at_once)["runs"] == []
    make(bad, 1)
    assert len(traceprism.sweep(tmp_path, results)["runs"]) == 1
    assert column(results, "status") == ["done"] * 3


def test_a_trace_waits_for_its_companions(tmp_path):
    make(tmp_path / "app.prv", 1).with_suffix(".pcf").touch()
    assert traceprism.sweep(tmp_path, tmp_path / "results")["waiting"] == [str(tmp_path / "app.prv")]


def test_a_slower_run_under_the_same_name_is_flagged(command, tmp_path):
    trace, results = tmp_path / "app.prv", tmp_path / "results"
    for days_ago, program in ((3, {}), (2, {"iterations": 40})):
        make(trace, days_ago, **program)
        traceprism.sweep(tmp_path, results)
    make(trace, 1, period="13ms")
    done = command("sweep", tmp_path, "-o", results, "--strict")
    assert done.returncode == 1
    assert f"REGRESSION {trace}: time per iteration up" in done.stdout
    assert column(results, "regression") == [None, False, True]


def flags(*changes, **settings):
    usual = {"status": "done", "trace": "", "program": "app", "ranks": 4, "threads": 4, "period_ns": None}
    usual |= {"runtime_ns": 100, "parallel_efficiency": 0.9}
    runs = [usual | {"modified_ns": at} | change for at, change in enumerate(changes)]
    catalogue.flag_regressions(runs, SweepSettings(**settings))
    return [run.get("regression") for run in runs]


def test_only_like_runs_are_compared():
    slow = {"runtime_ns": 200}
    assert flags({}, slow | {"ranks": 2}, slow | {"program": "other"}, slow) == [None, None, None, True]
    assert flags({}, {"parallel_efficiency": 0.87}, {"parallel_efficiency": 0.8}) == [None, False, True]
    assert flags({}, slow | {"modified_ns": -1}) == [False, None]


def test_a_regression_is_flagged_until_it_is_fixed_or_accepted():
    times = [100, *[130, 131, 129] * 5, 101, 130]
    runs = [{"runtime_ns": time, "trace": f"/runs/app-{night}.prv"} for night, time in enumerate(times)]
    assert flags(*runs) == [None, *[True] * 15, False, True]
    assert flags(*runs[:6], accept=["app-3.*"]) == [None, True, True, None, False, False]


def test_a_loop_counted_one_short_is_no_regression():
    usual = {"iterations": 6, "period_ns": 100}
    assert flags(usual, {"iterations": 5, "period_ns": 120}, {"iterations": 6, "period_ns": 135})[1:] == [False, True]


def test_a_change_within_the_programs_own_spread_is_no_regression():
    assert flags(*({"runtime_ns": time} for time in (100, 80, 120, 130)))[-1] is False
    assert flags(*({"runtime_ns": time} for time in (100, 99, 101, 130)))[-1] is True


@pytest.mark.parametrize(
    ("path", "pattern", "program"),
    [
        ("/runs/7/epoch2d.prv", None, "epoch2d"),
        ("/runs/wrf_2031-05-17_job812.prv.gz", None, "wrf"),
        ("/runs/812.prv", None, "812"),
        ("/runs/ocean/5/trace.prv", "/runs/([^/]+)/", "ocean"),
    ],
)
def test_the_programs_name(path, pattern, program):
    assert program_of(path, pattern) == program


def held_sweep(gate, trace, results):
    options = *SMALL_SHARDS, "--set", "sweep.settle=0"
    return running(TRACEPRISM, "sweep", trace.parent, "-o", results, *options, env=gate.env)


@pytest.mark.cluster
def test_overlapping_sweeps_analyse_a_trace_once(gate, trace, tmp_path):
    with held_sweep(gate, trace, tmp_path) as first:
        first.reach(gate.waiting)
        assert traceprism.sweep(trace.parent, tmp_path)["busy"]
        gate.open()
        assert first.finish().returncode == 0
    assert (column(tmp_path, "status"), column(tmp_path, "attempts")) == (["done"], [1])


@pytest.mark.cluster
def test_a_trace_that_grows_during_its_analysis_is_not_catalogued(gate, tmp_path):
    trace = make(tmp_path / "traces" / "app.prv", 1, size="2MB")
    with held_sweep(gate, trace, tmp_path / "results") as sweep:
        sweep.reach(gate.waiting)
        with trace.open("a") as file:
            file.write("# more\n")
        gate.open()
        assert "0 analysed, 0 regressed, 0 failed, 1 still being written" in sweep.finish().stdout
    assert column(tmp_path / "results", "status") == ["started"]


@pytest.mark.cluster
def test_a_trace_that_keeps_killing_the_sweep_is_given_up(gate, trace, tmp_path):
    for count, stop in enumerate(("kill", "terminate", "kill", "kill")):  # being told to stop is not the trace's fault
        with held_sweep(gate, trace, tmp_path) as sweep:
            sweep.reach(lambda count=count: gate.waiting() > count)
            getattr(sweep.process, stop)()
            sweep.finish()
    assert traceprism.sweep(trace.parent, tmp_path)["runs"] == []
    assert column(tmp_path, "error") == ["its analysis was killed 3 times"]


def test_a_sweep_takes_its_own_advice_to_salvage(command, tmp_path):
    (bad := make(tmp_path / "bad.prv", 3)).write_bytes(bad.read_bytes()[:9000])
    age(bad, 3)
    (run,) = traceprism.sweep(tmp_path, tmp_path / "results")["runs"]
    assert "--salvage" in run["error"]
    assert "1 analysed" in command("sweep", tmp_path, "-o", tmp_path / "results", "--salvage").stdout
    assert "cut off" in column(tmp_path / "results", "salvaged")[0]


def test_a_trace_edited_in_place_is_analysed_again(tmp_path):
    trace, results = make(tmp_path / "app.prv", 3), tmp_path / "results"
    (before,), status = traceprism.sweep(tmp_path, results)["runs"], trace.stat()
    trace.write_bytes(trace.read_bytes().replace(b":1\n", b":2\n", 30))
    os.utime(trace, ns=(status.st_atime_ns, status.st_mtime_ns))
    (after,) = traceprism.sweep(tmp_path, results)["runs"]
    assert column(results, "parallel_efficiency") == [after["parallel_efficiency"]] != [before["parallel_efficiency"]]


def test_a_catalogue_without_checksums_is_carried_on(tmp_path):
    make(tmp_path / "app.prv", 3)
    traceprism.sweep(tmp_path, results := tmp_path / "results")
    older = pq.read_table(results / "catalogue.parquet").drop_columns(["changed_ns", "checksum"])
    pq.write_table(older, results / "catalogue.parquet")
    assert traceprism.sweep(tmp_path, results)["runs"] == []
    assert column(results, "status") == ["done"]
