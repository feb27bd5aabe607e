import json
import re
from dataclasses import replace

import pytest

from declared import check
from traceprism.api.studies import compare
from traceprism.cli.study_text import compare_lines
from traceprism.model.results.studies import CompareStudy


def slower_and_moved(steps):
    """The first phase does the same work at a third of the IPC, and an edit has moved every line."""
    first = replace(steps[0], work_ns=3 * steps[0].work_ns, ipc=steps[0].ipc / 3)
    return [replace(step, line=step.line + 20) for step in (first, *steps[1:])]


@pytest.mark.parametrize("iterations", [20, 33])
def test_finds_the_cluster_that_slowed_though_its_lines_moved(made, strong, tmp_path, iterations):
    after = made(f"after-{iterations}", 4, latency="2ms", edit=slower_and_moved, iterations=iterations)
    study = compare([strong[4], after], tmp_path)
    difference = study["difference"]
    worst, (loop,) = difference["changes"][0], difference["loops"]
    assert study["scope"] == ("run" if iterations == 20 else "loop")
    assert (worst["cause"], worst["name"].split(", ")[-1]) == ("IPC -67%", "before MPI_Sendrecv (synth.c:300)")
    assert worst["time_ns"][1] == pytest.approx(3 * worst["time_ns"][0], rel=0.06)
    assert (difference["factors"][0]["factor"], loop["iterations"]) == ("ipc_scalability", [20, iterations])
    for rows in (difference["changes"], difference["factors"]):
        assert sum(row["change_ns"] for row in rows) == pytest.approx(difference["change_ns"], abs=50)
    assert re.search(r"is in cluster 1, .* more per thread \(IPC -67%\)", "\n".join(compare_lines(study, "out")))
    assert study == json.loads((tmp_path / "compare.json").read_text())
    check(study, CompareStudy)


def test_a_new_phase_is_not_matched(made, strong, tmp_path):
    def more(steps):
        return [*steps[:-1], replace(steps[0], work_ns=60e6, ipc=3.5, line=40), steps[-1]]

    worst = compare([strong[4], made("more", 4, latency="2ms", edit=more)], tmp_path)["difference"]["changes"][0]
    assert (worst["cause"], worst["clusters"][0]) == ("only in the second run", [])


def test_a_repeat_has_not_changed(made, strong, tmp_path):
    study = compare([strong[2], made("again-2", 2, latency="2ms", jitter=0.003)], tmp_path)
    assert "No cluster or call changes by 1%" in study["difference"]["text"]


def test_groups_runs_by_behaviour(made, tmp_path):
    kinds = {"sound": {}, "network": {"latency": "30ms"}, "uneven": {"imbalance": 0.6}}
    runs = [
        made(f"{kind}-{copy}", 4, work_ms=400 + copy, iterations=6, **program)
        for copy in range(3)
        for kind, program in kinds.items()
    ]
    study = compare(runs, tmp_path)
    check(study, CompareStudy)
    groups = study["grouping"]["groups"]
    assert [group["runs"] for group in groups] == [[0, 3, 6], [1, 4, 7], [2, 5, 8]]
    assert groups[2]["traits"][0]["feature"] == "load_balance"
    assert [run["group"] for run in study["runs"]] == [1, 2, 3] * 3
    assert "3 groups" in "\n".join(compare_lines(study, "out"))
    alike = compare(runs[::3], tmp_path)
    assert "do not fall into distinct groups" in "\n".join(compare_lines(alike, "out"))


def test_a_trace_without_locations_matches_by_names_and_counters(made, strong, tmp_path):
    difference = compare([strong[4], made("unplaced", 4, latency="2ms", callers=False)], tmp_path)["difference"]
    assert [loop["regions"] for loop in difference["loops"]] == [[1, 1]]
    assert "No cluster or call changes" in difference["text"]
