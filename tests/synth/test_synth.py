import json

import pytest

import prv
import traceprism


def test_the_same_seed_gives_the_same_bytes(tmp_path):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        traceprism.synthesize(tmp_path / f"{name}.prv", iterations=10, seed=seed)
    assert (tmp_path / "a.prv").read_bytes() == (tmp_path / "b.prv").read_bytes() != (tmp_path / "c.prv").read_bytes()


@pytest.mark.parametrize("program", [{"ranks": 1}, {"ranks": 300, "counters": False}, {"calls": False, "inner": 5}])
def test_a_size_is_met(tmp_path, program):
    traceprism.synthesize(tmp_path / "t.prv", size="8MB", **program)
    assert (tmp_path / "t.prv").stat().st_size == pytest.approx(8e6, rel=0.05)


def test_threads_are_always_in_one_state_and_messages_go_forwards(tmp_path):
    truth = traceprism.synthesize(tmp_path / "t.prv", ranks=3, iterations=20, noise=0.3, inner=2)
    records = prv.read(tmp_path / "t.prv")
    for task in (1, 2, 3):
        states = [record for record in records if record[0] == 1 and record[3] == task]
        assert [0, *(record[6] for record in states)] == [*(record[5] for record in states), truth["duration_ns"]]
    assert [record[5] < record[12] for record in records if record[0] == 3] == [True] * (3 * 20 * 2)


def test_the_analysis_recovers_what_was_planted(tmp_path):
    traceprism.synthesize(tmp_path / "t.prv.gz", ranks=16, iterations=50, phases=3, inner=6, imbalance=0.25)
    (truth,) = json.loads((tmp_path / "t.truth.json").read_text())["regions"]
    summary = traceprism.analyze(tmp_path / "t.prv.gz", tmp_path / "out")
    outer, inner = summary["regions"]
    assert [outer[key] for key in ("begin_ns", "end_ns", "iterations")] == [truth["begin_ns"], truth["end_ns"], 50]
    assert (inner["parent"], inner["iterations"]) == (outer["id"], 300)
    assert outer["efficiency"]["load_balance"] == pytest.approx(1 / 1.25, abs=0.005)
    assert sorted(cluster["bursts"] for cluster in summary["clustering"]["clusters"][:4]) == [800, 800, 800, 4800]
