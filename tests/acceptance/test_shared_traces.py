"""Other people's traces and our own recordings, against the reference tools beside the checkout."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import prv
import traceprism
from traceprism.model.operations import Operation
from traceprism.replay.state import BEHAVIOURS, Does

SHARED = Path(__file__).parents[3] / "shared"
TRACES = {path.parent.name: path for path in sorted(SHARED.glob("traces/*/*/*.prv.gz"))}
REFERENCES = {name: SHARED / "reference" / path.name.replace(".prv.gz", ".json") for name, path in TRACES.items()}
RUNNING_IS_NOT_ALL_USEFUL = {"hpcc-2", "compss-gemm-8"}  # one polls, and the other's threads wait for tasks


def tool(name, *arguments):
    """The JSON on the last line that a reference tool prints."""
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    argv = [sys.executable, "-B", SHARED / "tools" / name, *arguments]
    lines = subprocess.run(argv, capture_output=True, text=True, check=True, env=environment).stdout
    print(lines)
    return json.loads(lines.splitlines()[-1])


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return tmp_path_factory.mktemp("results")


def test_the_traces_are_there():
    assert len(TRACES) >= 40
    assert sum(path.exists() for path in REFERENCES.values()) == 9


@pytest.mark.parametrize("name", TRACES)
def test_counts_and_useful_time_equal_the_slow_totals(name, results):
    expected = tool("prv_totals.py", TRACES[name])
    if not expected["records"]["states"]:
        with pytest.raises(traceprism.InputError, match="nothing to analyse"):
            traceprism.analyze(TRACES[name], results / name)
        assert traceprism.info(results / name)["trace"]["records"] == expected["records"]
        return
    summary = traceprism.analyze(TRACES[name], results / name)
    assert summary["trace"]["records"] == expected.pop("records")
    found = summary["efficiency"]
    assert (found["runtime_ns"], found["running_total_ns"]) == (expected["runtime_ns"], expected["useful_total_ns"])
    if name in RUNNING_IS_NOT_ALL_USEFUL:
        assert found["useful_total_ns"] < found["running_total_ns"]
    else:
        assert found["parallel_efficiency"] == pytest.approx(expected.pop("parallel_efficiency"), rel=1e-12)
        assert {key: found[key] for key in expected} == expected
    for own in (part["efficiency"] for part in (summary, *summary["regions"])):
        assert own["not_measured"].get("ideal_runtime_ns") or (
            own["useful_max_ns"] <= own["ideal_runtime_ns"] <= own["runtime_ns"]
        )


@pytest.mark.parametrize("name", [name for name, path in REFERENCES.items() if path.exists()])
def test_useful_time_and_counters_equal_paramedir(name, results):
    expected = json.loads(REFERENCES[name].read_text())
    found = traceprism.analyze(TRACES[name], results / name)["efficiency"]
    for key in ("useful_total_ns", "useful_max_ns", "useful_instructions", "useful_cycles"):
        assert found[key] == expected[key]


@pytest.mark.parametrize("name", [name for name in TRACES if name.startswith("epoch")])
def test_the_ideal_time_equals_that_of_dimemas(name, results, tmp_path, monkeypatch):
    """Its figures fit rooted collectives that hold up all members. Ours wait for less, so they can only be quicker."""
    dimemas_ns = 1000 * json.loads(REFERENCES[name].read_text())["published_basicanalysis"]["Runtime (ideal)"]
    ideal_ns = traceprism.analyze(TRACES[name], results / name)["efficiency"]["ideal_runtime_ns"]
    for rooted in (Operation.ONE_TO_ALL, Operation.ALL_TO_ONE):
        monkeypatch.setitem(BEHAVIOURS, rooted, Does.SYNCHRONISES)
    as_barriers_ns = traceprism.analyze(TRACES[name], tmp_path / "out")["efficiency"]["ideal_runtime_ns"]
    assert as_barriers_ns == pytest.approx(dimemas_ns, rel=0.0005)
    assert 0.999 * dimemas_ns <= ideal_ns <= as_barriers_ns


@pytest.mark.parametrize("name", [name for name, path in TRACES.items() if path.stat().st_size < 800_000])
def test_export_returns_every_record(name, tmp_path):
    traceprism.ingest(TRACES[name], tmp_path / "store")
    traceprism.export(tmp_path / "store", tmp_path / "out.prv")
    assert sorted(prv.read(tmp_path / "out.prv")) == sorted(prv.read(TRACES[name]))


def test_loops_are_found_and_cuts_are_faithful(results):
    score = tool("score_structure.py", *(path.parent for path in TRACES.values()), "--results", results)
    assert score["found"] == score["cases"] >= 21
    assert score["clean"] >= score["cases"] - 1
    # The score holds a cut to the loop's time in Running states, while a cut is chosen by its useful time.
    plain = (path.parent for name, path in TRACES.items() if name not in RUNNING_IS_NOT_ALL_USEFUL)
    score = tool("score_structure.py", *plain, "--results", results)
    assert score["faithful"] == score["cases"] >= 20


def test_loops_of_production_runs_are_clean_and_their_cuts_faithful(results):
    score = tool("score_structure.py", *sorted(SHARED.glob("cases/production/*")), "--results", results)
    assert min(score["found"], score["clean"], score["faithful"]) >= score["cases"] - 1 >= 9


@pytest.mark.parametrize(
    ("case", "counts"),
    [
        ("faults/loops-in-a-row", [46, 23, 28, 52, 52, 30, 20, 50, 25, 30]),
        ("faults/phantom-outer-loop", [200]),
        ("faults/recursion", [10]),
        ("faults/master-worker", [pytest.approx(5000, rel=0.02)]),
        ("gpu/otf2-jacobi-cuda-gpu-2", [1000]),
    ],
)
def test_loops_that_are_easily_invented_split_or_merged(case, counts, tmp_path):
    regions = traceprism.analyze(trace_of(case), tmp_path / "out")["regions"]
    assert [region["iterations"] for region in regions] == counts


@pytest.mark.parametrize(
    ("case", "kind", "function"),
    [("planted/extra-work-a", "extra_work", "solve_pressure"), ("faults/growing-work-called-noise", "slowing", None)],
)
def test_work_is_not_called_noise(case, kind, function, tmp_path):
    findings = traceprism.analyze(trace_of(case), tmp_path / "out")["findings"]
    assert (findings[0]["kind"], findings[0]["function"]) == (kind, function)
    assert "perturbation" not in [finding["kind"] for finding in findings]


def trace_of(case):
    folder = SHARED / "cases" / case
    return next(path for path in sorted(folder.iterdir()) if path.name.endswith((".prv", ".prv.gz", ".otf2")))
