"""Studies of runs whose loops were found imperfectly, whose start-up is long, or whose counters have gaps."""

import json
import re
import shutil

import pytest

import traceprism
from traceprism import InputError
from traceprism.cli.study_text import compare_lines, scaling_lines
from traceprism.studies.matching import Item, _tracks


def changed(folder, target, change, *, tables=True):
    """A copy of an analysed folder, whose summary `change` has edited."""
    shutil.copytree(folder, target) if tables else target.mkdir()
    summary = json.loads((folder / "summary.json").read_text())
    change(summary)
    (target / "summary.json").write_text(json.dumps(summary))
    return target


def one_too_many(summary):
    summary["regions"][0]["iterations"] += 1


def doubtful(summary):
    summary["regions"][0] |= {"confidence": 0.89, "doubtful": True}


def delayed(trace, output, delay_ns):
    """The analysed folder of a trace in which every rank's first burst is longer by `delay_ns`."""
    header, *lines = trace.read_text().splitlines()
    records = [re.sub(r":(\d+)_ns", lambda found: f":{int(found[1]) + delay_ns}_ns", header, count=1)]
    for fields in (line.split(":") for line in lines):
        for at in {"1": (5, 6), "2": (5,), "3": (5, 6, 11, 12)}.get(fields[0], ()):
            fields[at] = str(int(fields[at]) and int(fields[at]) + delay_ns)
        records.append(":".join(fields))
    output.with_suffix(".prv").write_text("\n".join([*records, ""]))
    shutil.copy(trace.with_suffix(".pcf"), output.with_suffix(".pcf"))
    return traceprism.analyze(output.with_suffix(".prv"), output).path


@pytest.mark.parametrize("scope", ["auto", "loop"])
def test_a_miscounted_iteration_changes_no_speedup(strong, tmp_path, scope):
    right = traceprism.scaling([strong[2], strong[4]], tmp_path / "right", scope=scope)
    miscounted = changed(strong[2], tmp_path / "miscounted", one_too_many)
    study = traceprism.scaling([miscounted, strong[4]], tmp_path / "out", scope=scope)
    for name in ("speedup", "loop_speedup", "whole_speedup"):
        assert study["runs"][1][name] == pytest.approx(right["runs"][1][name], rel=1e-9)


def test_counts_that_differ_by_one_and_cannot_be_checked_are_not_divided_by(strong, tmp_path):
    runs = [changed(strong[2], tmp_path / "bare", one_too_many, tables=False), strong[4]]
    study = traceprism.scaling(runs, tmp_path / "out")
    assert (study["scope"], study["runs"][1]["loop_speedup"]) == ("run", None)
    assert "may be a miscount" in study["notes"][0]


def test_no_study_rests_on_a_doubtful_loop(made, strong, tmp_path):
    runs = [strong[4], changed(made("long-4", 4, iterations=40, latency="2ms"), tmp_path / "unsure", doubtful)]
    study = traceprism.compare(runs, tmp_path / "out")
    assert (study["scope"], study["difference"]["loop_ratio"], study["difference"]["loops"]) == ("run", None, [])
    assert study["runs"][1]["iterations"] is None
    assert "unsure has a doubtful main loop (confidence 0.89)" in study["notes"][0]
    with pytest.raises(InputError, match="unsure: has a doubtful main loop"):
        traceprism.compare(runs, tmp_path / "out", scope="loop")


def test_a_start_up_that_does_not_scale_is_the_limit_and_the_loop_is_given_too(made, tmp_path):
    sound = [made(f"fast-{ranks}", ranks) for ranks in (2, 8)]
    runs = [delayed(run.with_suffix(".prv"), tmp_path / run.name, 10**9) for run in sound]
    study = traceprism.scaling(runs, tmp_path / "out", predict=16)
    limit, last = study["limit"], study["runs"][1]
    assert (study["scope"], limit["factor"], study["predictions"][0]["limit"]) == ("run", *["outside_loops"] * 2)
    assert limit["share"] > 0.9
    assert last["loop_speedup"] == pytest.approx(4, rel=0.03)
    assert last["speedup"] == last["whole_speedup"] < 3
    text = "\n".join(scaling_lines(study, "out"))
    assert f"whole run's speedup is {last['speedup']:.2f}" in text
    assert f"main loop's speedup is {last['loop_speedup']:.2f}" in text

    unsure = [changed(run, tmp_path / f"unsure-{run.name}", doubtful) for run in runs]
    limit = traceprism.scaling(unsure, tmp_path / "out")["limit"]
    assert (limit["factor"], "before the first call" in limit["text"]) == ("outside_loops", True)


def test_start_up_does_not_bury_a_loop_that_slowed(made, strong, tmp_path):
    before = delayed(strong[4].with_suffix(".prv"), tmp_path / "before", 3 * 10**9)
    after = made("heavier-4", 4, work_ms=520, latency="2ms")
    study = traceprism.compare([before, after], tmp_path / "out")
    difference = study["difference"]
    assert (study["scope"], difference["ratio"]) == ("loop", pytest.approx(1.28, abs=0.02))
    assert difference["whole_ratio"] < 0.7
    assert re.search(
        r"per iteration .*\(\+2\d.\d%\)\. Its whole run .*\(-\d+.\d%\)\. The largest rise", difference["text"]
    )

    study = traceprism.compare([before, strong[4]], tmp_path / "out")  # only the start-up has changed
    assert (study["scope"], study["difference"]["loop_ratio"]) == ("run", pytest.approx(1))
    assert re.search(r"\(\+0.0%\)\. The largest fall is in cluster \d, before MPI_Init", study["difference"]["text"])


def test_bursts_without_a_reading_do_not_lower_the_frequency(strong, tmp_path):
    lines = strong[4].with_suffix(".prv").read_text().splitlines(keepends=True)
    unread = (re.sub(r":4200005[09]:\d+", "", line) if line.startswith("2:1:1:1:") else line for line in lines)
    (tmp_path / "gaps.prv").write_text("".join(line for line in unread if not re.fullmatch(r"2(:\d+){5}\n", line)))
    shutil.copy(strong[4].with_suffix(".pcf"), tmp_path / "gaps.pcf")
    gaps = traceprism.analyze(tmp_path / "gaps.prv", tmp_path / "gaps")
    assert gaps["clustering"]["unread_time_share"]["cycles"] == pytest.approx(0.25, abs=0.04)
    last = traceprism.scaling([strong[2], gaps], tmp_path / "out", scope="run")["runs"][1]
    assert (last["frequency_scalability"], last["instruction_scalability"]) == pytest.approx((1, 1), abs=0.02)
    in_loop = traceprism.scaling([strong[2], gaps], tmp_path / "out", scope="loop")["runs"][1]
    assert in_loop["frequency_scalability"] in (None, pytest.approx(1, abs=0.02))


def test_runs_far_apart_in_efficiency_never_behave_alike(made, strong, tmp_path):
    runs = [strong[2], made("slow-net", 4, latency="20ms"), made("slower-net", 4, latency="90ms")]
    study = traceprism.compare(runs, tmp_path)
    assert [run["group"] for run in study["runs"]] == [1, 2, 3]
    assert "No two runs are alike" in compare_lines(study, "out")
    assert "No two of the runs behave alike" in (tmp_path / "compare.html").read_text()


def test_loops_with_as_many_iterations_match_though_one_makes_few_of_the_others_calls():
    def loop(number, calls, iterations, share):
        places = [(((call, "a.c"),), 1.0) for call in calls]
        return Item(number, places, (share, iterations, len(calls), 1), iterations)

    serial = [loop(1, "a", 25, 0.6)]
    parallel = [loop(1, "abcdefgh", 25, 0.7), loop(2, "bcd", 200, 0.6)]
    assert _tracks([serial, parallel], (0.5, 0.15, 0.3, 0.5), splits=False) == [[[1], [1]], [[], [2]]]
