"""`scaling` on the series that people bring."""

import csv
import json
import math
import shutil
from dataclasses import replace

import pytest

import traceprism
from declared import check
from traceprism import InputError
from traceprism.api.studies import scaling
from traceprism.model.results.studies import ScalingStudy


def column(study, name):
    return [run[name] for run in study["runs"]]


def files(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


def summary_only(folder, target, change=lambda summary: None):
    summary = json.loads((folder / "summary.json").read_text())
    change(summary)
    target.mkdir()
    (target / "summary.json").write_text(json.dumps(summary))
    return target


@pytest.mark.parametrize("scope", ["run", "loop"])
def test_factors_and_losses_add_up_to_the_speedup(strong, tmp_path, scope):
    study = scaling([strong[8], strong[2], strong[16], strong[4]], tmp_path, scope=scope)
    assert (study["kind"], study["scope"], column(study, "ranks")) == ("strong", scope, [2, 4, 8, 16])
    assert study == json.loads((tmp_path / "scaling.json").read_text())
    names = "load_balance", "serialization_efficiency", "transfer_efficiency"
    names += "instruction_scalability", "ipc_scalability", "frequency_scalability"
    first = study["runs"][0]
    for at, run in enumerate(study["runs"]):
        kept = math.prod(run[name] / first[name] for name in names)
        assert run["speedup"] == pytest.approx(first["runtime_ns"] / run["runtime_ns"], rel=1e-12)
        assert run["speedup"] == pytest.approx(run["ranks"] / 2 * kept, rel=1e-12)
        assert sum(part["loss"][at] for part in study["losses"]) == pytest.approx(1 - kept, abs=1e-9)
        assert sum(part["time_ns"][at] for part in study["losses"]) == pytest.approx(run["time_ns"], abs=50)


def test_names_the_network_and_predicts_the_next_run(strong, tmp_path):
    before = files(strong[2])
    study = scaling([strong[ranks] for ranks in (2, 4, 8, 16)], tmp_path, predict=[32, 4096])
    assert files(strong[2]) == before
    check(study, ScalingStudy)
    assert study["limit"]["factor"] == "transfer_efficiency"
    assert {part["name"] for part in study["losses"][:2]} == {"MPI_Sendrecv", "MPI_Allreduce"}
    measured = scaling(strong.values(), tmp_path)["runs"][-1]
    near, far = study["predictions"]
    assert near["speedup_low"] < measured["speedup"] < near["speedup_high"]
    assert (near["speedup"], near["time_ns"]) == pytest.approx((measured["speedup"], measured["time_ns"]), rel=0.05)
    assert (near["reliability"], near["limit"], far["reliability"]) == ("high", "transfer_efficiency", "low")
    assert study["fit"]["speedup"]["value"][study["fit"]["sizes"].index(32)] == pytest.approx(near["speedup"])


@pytest.mark.parametrize("scope", ["run", "loop"])
def test_a_cluster_that_does_not_scale_is_followed_through_its_changing_id(made, tmp_path, scope):
    def fixed(steps):
        return [replace(steps[0], work_ns=30e6), *steps[1:]]

    runs = [made(f"fixed-{ranks}", ranks, edit=fixed) for ranks in (2, 4, 16)]
    study = scaling(runs, tmp_path, scope=scope, kind="strong")
    worst = study["losses"][0]
    assert study["limit"]["factor"] == "instruction_scalability"
    assert worst["name"].endswith("before MPI_Sendrecv (synth.c:100)")
    assert worst["clusters"][0] != worst["clusters"][-1] == [1]
    assert worst["time_ns"] == pytest.approx([30e6 * (20 if scope == "run" else 1)] * 3, rel=0.06)


@pytest.mark.parametrize("counters", [True, False])
def test_weak_scaling_is_recognised(made, tmp_path, counters):
    runs = [made(f"weak-{ranks}-{counters}", ranks, work_ms=50 * ranks, counters=counters) for ranks in (2, 8)]
    study = scaling(runs, tmp_path, predict=16)
    last, predicted = study["runs"][1], study["predictions"][0]
    assert (study["kind"], last["speedup"]) == ("weak", pytest.approx(4, rel=0.03))
    assert (last["ipc_scalability"] is not None) == counters != any("--kind" in note for note in study["notes"])
    assert (predicted["time_ns"], predicted["reliability"]) == (pytest.approx(last["time_ns"], rel=0.05), "low")
    stated = scaling(runs, tmp_path, kind="strong")
    assert stated["runs"][1]["speedup"] == pytest.approx(1, rel=0.03)
    assert "look like weak" in stated["notes"][0]


def test_counters_in_only_some_runs(made, strong, tmp_path):
    study = scaling([strong[2], made("blind-4", 4, counters=False), strong[8]], tmp_path, predict=16)
    assert [own is None for own in column(study, "ipc_scalability")] == [False, True, False]
    assert "computation_scalability" in study["fit"]["factors"]


def test_more_iterations_are_not_mistaken_for_weak_scaling(made, strong, tmp_path):
    runs = [strong[2], made("long-4", 4, iterations=40, latency="2ms")]
    study = scaling(runs, tmp_path)
    assert (study["scope"], study["kind"], column(study, "iterations")) == ("loop", "strong", [20, 40])
    assert study["runs"][1]["speedup"] == pytest.approx(1.9, rel=0.05)
    assert scaling(runs, tmp_path, scope="run")["kind"] == "weak"


def test_repeats_and_an_anomalous_run(made, strong, tmp_path):
    again = made("again-2", 2, latency="2ms", jitter=0.003)
    slow = made("slow-8", 8, latency="2ms", slow_rank=0.8)
    study = scaling([strong[2], again, strong[4], slow, strong[16]], tmp_path / "with", predict=32)
    sound = scaling([strong[2], again, strong[4], strong[16]], tmp_path / "without", predict=32)
    assert column(study, "fitted") == [True, True, True, False, True]
    assert "more time than the sizes on either side suggest, mostly through load" in study["runs"][3]["anomaly"]
    assert study["runs"][study["reference"]]["time_ns"] == min(column(study, "time_ns")[:2])
    assert study["predictions"] == sound["predictions"]


def test_threads_alone_may_vary(strong, tmp_path):
    def one_rank(summary):
        summary["trace"]["ranks"] = 1

    runs = [summary_only(strong[size], tmp_path / str(size), one_rank) for size in (2, 4, 8)]
    study, expected = (scaling(own, tmp_path / "out", predict=16) for own in (runs, [strong[n] for n in (2, 4, 8)]))
    assert (study["axis"], column(study, "size")) == ("threads", [2, 4, 8])
    assert study["predictions"] == [expected["predictions"][0] | {"ranks": 1}]
    assert "has no tables" in scaling(runs, tmp_path / "out", scope="loop")["notes"][0]


def test_a_partial_run_counts_by_its_iterations_or_not_at_all(strong, tmp_path):
    def salvaged(summary):
        summary["trace"]["salvaged"] = "cut at line 7"

    runs = [strong[2], summary_only(strong[4], tmp_path / "cut", salvaged), strong[8]]
    study = scaling(runs, tmp_path / "out")
    assert (study["partial"], study["scope"], study["notes"][0]) == (True, "loop", "cut is partial: cut at line 7")
    whole = scaling(runs, tmp_path / "out", scope="run")
    assert (whole["runs"][1]["speedup"], column(whole, "fitted")) == (None, [True, False, True])
    with pytest.raises(InputError, match="that are not partial"):
        scaling(runs[:2], tmp_path / "out", scope="run")


def test_traces_of_one_name_are_analysed_apart_and_once(tmp_path):
    traces = [tmp_path / f"=cmd|{ranks}" / "app.prv" for ranks in (2, 4)]
    for ranks, trace in zip((2, 4), traces, strict=True):
        traceprism.synthesize(trace, ranks=ranks, iterations=8, period=f"{40 // ranks}ms")
    study = scaling(traces, tmp_path / "out")
    stores = [files(tmp_path / "out" / folder / "store") for folder in column(study, "folder")]
    assert all(stores)
    assert scaling(traces[::-1], tmp_path / "out") == study
    assert [files(tmp_path / "out" / folder / "store") for folder in column(study, "folder")] == stores
    rows = list(csv.DictReader((tmp_path / "out" / "scaling.csv").read_text().splitlines()))
    assert [row["label"] for row in rows] == ["'=cmd|2/app.prv", "'=cmd|4/app.prv"]
    assert [float(row["speedup"]) for row in rows] == column(study, "speedup")


def test_refusals(made, strong, tmp_path):
    out, two = tmp_path / "out", [strong[2], strong[4]]
    (tmp_path / "odd").mkdir()
    (tmp_path / "odd" / "summary.json").write_text('{"format_version": 1}')
    shutil.copytree(strong[8], tmp_path / "copy")
    traceprism.ingest(strong[2].with_suffix(".prv"), tmp_path / "ingested")
    for runs, output, options, message in [
        (strong[2], out, {}, "at least two runs"),
        ([strong[2], strong[2] / "summary.json"], out, {}, "given twice"),
        ([strong[2].with_suffix(".prv"), tmp_path / "absent.prv"], out, {}, "absent.prv"),
        ([strong[2], tmp_path / "odd"], out, {}, "not written by"),
        ([strong[4], tmp_path / "ingested"], out, {}, "no finished analysis"),
        ([strong[8], tmp_path / "copy"], out, {}, "needs two sizes"),
        ([strong[2], made("flat", 4, iterations=0)], out, {"scope": "loop"}, "flat: has no loop"),
        (two, strong[2] / "study", {}, "only read"),
        (two, tmp_path / "copy", {}, "a folder of its own"),
        (two, out, {"predict": [0]}, "whole number"),
        (two, out, {"kind": "feeble"}, "one of auto, strong, weak"),
    ]:
        with pytest.raises(InputError, match=message):
            scaling(runs, output, **options)
        assert not list(out.glob("*"))


def test_the_command(command, strong, tmp_path):
    done = command("scaling", strong[2], strong[4], strong[8], "-o", tmp_path, "--predict", 16, "--predict", 12)
    assert done.returncode == 0, done.stderr
    assert "The limit is transfer efficiency" in done.stdout
    assert "At 12: Only 3 sizes were fitted." in done.stdout
    assert len((tmp_path / "predictions.csv").read_text().splitlines()) == 3


def test_a_run_without_messages_has_the_same_loop(made, strong, tmp_path):
    alone = made("alone", 1, iterations=30, edit=lambda steps: [replace(steps[-1], work_ns=400e6)])
    study = scaling([alone, strong[4]], tmp_path)
    assert (study["scope"], column(study, "iterations")) == ("loop", [30, 20])
