"""The call tree of every shared trace adds up, and its names reach the report."""

import json
from pathlib import Path

import numpy as np
import pytest

import traceprism
from traceprism.calltree.table import Tree
from traceprism.spans.activity import Activity
from traceprism.support.stretches import covered

SHARED = Path(__file__).parents[3] / "shared"
TRACES = {path.parent.name: path for form in ("*.prv", "*.prv.gz", "*.otf2") for path in sorted(SHARED.rglob(form))}
PLANTED = {path.parent.name: json.loads(path.read_text()) for path in SHARED.glob("cases/planted/*/diagnosis.json")}


@pytest.fixture(scope="module")
def analysed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("results")
    return lambda name: traceprism.analyze(TRACES[name], folder / name)


def busy_ns(activity, begin, end):
    """The time in any burst or call, summed over the threads that count."""
    spans = [table.read(["thread", "begin_ns", "end_ns"]) for table in (activity.bursts, activity.calls)]
    thread, *edges = (np.concatenate([rows[name] for rows in spans]) for name in spans[0])
    edges = np.column_stack(edges).clip(begin, end)
    return sum(int(np.diff(covered(edges[thread == one])).sum()) for one in activity.active_threads)


@pytest.mark.parametrize("name", TRACES)
def test_the_tree_adds_up(analysed, name):
    try:
        result = analysed(name)
    except traceprism.InputError as error:
        assert "nothing to analyse" in str(error)
        return
    assert result["violations"] == []
    activity, trace = Activity(result.path / "bursts"), result["trace"]
    run, focus = (Tree.read(result.path / "call_tree", scope) for scope in ("run", "focus"))
    threads = len(activity.active_threads)
    assert run.thread_time_ns == threads * (trace["end_ns"] - trace["begin_ns"])
    assert focus.thread_time_ns == threads * result["focus"]["efficiency"]["runtime_ns"]
    busy = sum(row["exclusive_ns"] for row in run.on_cpu if row["name"] != "(idle)")
    assert busy == busy_ns(activity, trace["begin_ns"], trace["end_ns"])
    for row in run.rows.values():
        assert 0 <= row["exclusive_ns"] <= row["inclusive_ns"] >= (row["waiting_ns"] or 0)
    if result["waits"]:
        waiting = sum(row["waiting_ns"] or 0 for row in run.rows.values() if row["parent"] is None)
        assert waiting == sum(result["waits"]["total_ns"].values())
    sent = [row for row in result.traffic().to_arrow().to_pylist() if row["kind"] == "point_to_point"]
    assert sum(row["count"] for row in sent) == trace["records"]["messages"]
    descriptions = [cluster["description"] for cluster in result["clustering"]["clusters"]]
    assert len(set(descriptions)) == len(descriptions)
    assert "??:0" not in (result.path / "report.html").read_text()


@pytest.mark.parametrize("name", [name for name, truth in PLANTED.items() if truth["ranks"]])
def test_the_planted_function_is_uneven_towards_its_rank(analysed, name):
    rows = analysed(name).call_tree(focus=True).to_arrow().to_pylist()
    (row,) = [row for row in rows if row["name"] == PLANTED[name]["function"]]
    assert row["slowest_rank"] in PLANTED[name]["ranks"]
    assert row["balance"] < 0.7


def test_openfoams_reductions_are_told_apart_by_solver(analysed):
    page = (analysed("simplefoam-gamg-2").path / "report.html").read_text()
    for solver in ("Foam::PCG::scalarSolve", "Foam::GAMGSolver::scale"):
        assert f"MPI_Allreduce in {solver}" in page


def test_samples_name_the_hot_function(analysed):
    hottest = analysed("namd-sampling")["call_tree"]["hottest"][0]
    assert (hottest["kind"], hottest["function"]) == ("sampled", "ComputeNonbondedUtil::calc_self_energy")
    assert hottest["share"] == pytest.approx(0.62, abs=0.01)
