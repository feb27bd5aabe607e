import json

import pytest

import prv
import traceprism
from simulation import Run
from traceprism import InputError
from traceprism.model.results.invariants import enforce_invariants

MS = 10**6
CLOCK = 44000001


def settings(*overrides):
    return traceprism.load_settings(None, ["signals.bins=64", *overrides])


@pytest.fixture(scope="module")
def long_start(tmp_path_factory):
    """Rank 0 starts with a second of its own, and then rank 2 is the busiest in a short loop."""
    run = Run(3, lambda: 100)
    for rank in run.ranks:
        run.compute(rank, 1000 * MS if rank == 0 else MS)
    run.collective("Barrier")
    for _ in range(30):
        for rank in run.ranks:
            run.compute(rank, (4 if rank == 2 else 2) * MS, "solve")
        run.collective("Allreduce")
    return run.write_paraver(tmp_path_factory.mktemp("long") / "trace")


def test_the_loop_leads_and_a_long_start_gets_its_own_finding(long_start, tmp_path):
    result = traceprism.analyze(long_start, tmp_path, settings())
    focus, found = result["focus"], [(f["kind"], f["ranks"], f["function"]) for f in result["findings"]]
    assert (focus["chosen"], focus["regions"]) == ("main loops", [1])
    assert focus["efficiency"]["load_balance"] == pytest.approx(2 / 3, abs=0.02)
    assert result["efficiency"]["load_balance"] < 0.5
    assert found == [("imbalance", [2], "solve"), ("outside_loops", [0], "update")]

    path = {row["function"]: row for row in result["critical_path"]["functions"] if not row["call"]}
    assert (path["update"]["time_ns"], path["update"]["ranks"][0]["rank"]) == (1000 * MS, 0)
    assert (path["solve"]["time_ns"], path["solve"]["ranks"][0]["rank"]) == (120 * MS, 2)
    assert path["solve"]["excess_ns"] == pytest.approx(40 * MS, rel=0.05)


def test_the_user_chooses_a_time(long_start, tmp_path, command):
    assert command("analyze", long_start, "-o", tmp_path, "--from", "0.1s", "--to", "0.6s").returncode == 0
    result = traceprism.open_result(tmp_path)
    assert (result["focus"]["chosen"], result["focus"]["efficiency"]["runtime_ns"]) == ("requested", 500 * MS)
    assert [(f["kind"], f["ranks"], f["function"]) for f in result["findings"]] == [("imbalance", [0], "update")]


@pytest.mark.parametrize(("choice", "message"), [("region=9", "no loop 9"), ("begin=1h", "holds nothing")])
def test_an_empty_choice_is_refused(long_start, tmp_path, choice, message):
    with pytest.raises(InputError, match=message):
        traceprism.analyze(long_start, tmp_path, settings(f"focus.{choice}"))


def test_a_delay_is_traced_through_the_ranks_that_pass_it_on(tmp_path):
    run = Run(5, lambda: 100)
    for _ in range(30):
        for rank in run.ranks:
            run.compute(rank, (5 if rank == 0 else 1) * MS, "solve")
            run.compute(rank, 8 * MS)
        for rank in range(4):
            run.transfer(rank, rank + 1, 8)
        run.collective("Barrier")
    result = traceprism.analyze(run.write_paraver(tmp_path / "trace"), tmp_path / "out", settings())
    direct, cause = {row["rank"]: row["caused_ns"] for row in result["waits"]["ranks"]}, result["root_causes"][0]
    assert direct[0] == pytest.approx(sum(direct.values()) / 4, rel=0.01)
    assert (cause["function"], cause["ranks"][0]["rank"]) == ("solve", 0)
    assert cause["ranks"][0]["time_ns"] > 0.75 * sum(direct.values())


@pytest.mark.parametrize(("on_cpu", "kinds"), [(0.25, ["descheduled"]), (1, [])])
def test_ranks_that_share_cores_are_told_so(tmp_path, on_cpu, kinds):
    records = []
    for step in range(30):
        for rank in range(4):
            begin, end = step * 4 * MS, (step + 1) * 4 * MS - 1000
            records += [prv.state(rank, begin, end), prv.state(rank, end, end + 1000, 13)]
            records.append(prv.event(rank, end, prv.COLLECTIVE, 10, CLOCK, int((end - begin) * on_cpu)))
            records.append(prv.event(rank, end + 1000, prv.COLLECTIVE, 0, CLOCK, 1000))
    (tmp_path / "t.pcf").write_text(f"EVENT_TYPE\n7 {CLOCK} perf::TASK-CLOCK\n")
    found = traceprism.analyze(prv.write(tmp_path / "t.prv", records), tmp_path / "out", settings())["findings"]
    assert [finding["kind"] for finding in found] == kinds
    assert all("4 threads get 1.0 cores" in finding["evidence"] for finding in found)


def test_calls_that_are_slow_now_and_then_are_not_blamed_on_the_network(tmp_path):
    def top(name, delays):
        run = Run(2, iter(delays).__next__)
        for _ in range(len(delays) // 2):
            for rank in run.ranks:
                run.compute(rank, MS)
            run.collective("Allreduce")
        trace = run.write_paraver(tmp_path / name)
        return traceprism.analyze(trace, tmp_path / f"{name}-out", settings("focus.begin=0"))["findings"][0]

    steady = top("steady", [MS // 2] * 80)
    assert (steady["kind"], "of 500 us each for 8 B" in steady["evidence"]) == ("transfer", True)
    assert top("erratic", [2000, 2000, MS, MS] * 20)["kind"] == "unexplained"


def test_what_breaks_an_invariant_is_withheld(analysed_example):
    summary = json.loads(json.dumps(analysed_example[1].summary))
    assert summary["violations"] == []
    summary["focus"]["efficiency"]["transfer_efficiency"] = 1.5
    summary["critical_path"]["length_ns"] //= 2
    enforce_invariants(summary)
    assert (summary["focus"]["efficiency"]["transfer_efficiency"], summary["critical_path"]) == (None, None)
    assert len(summary["violations"]) == 3
