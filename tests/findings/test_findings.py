import re

import pytest

import prv
import traceprism

FAULTS = {
    "imbalance": {"imbalance": 0.4},
    "serialization": {"chain": 0.5},
    "transfer": {"latency": "1ms"},
    "slow_rank": {"slow_rank": 0.4},
    "falling_ipc": {"ipc_drift": -0.45},
    "slowing": {"drift": 0.6},
    "perturbation": {"noise": 0.15},
}
SHAPES = [{"ranks": 4, "seed": 1}, {"ranks": 48, "seed": 2, "phases": 5, "iterations": 40}]


def findings(folder, **program):
    traceprism.synthesize(folder / "t.prv", **{"imbalance": 0.01, "iterations": 80} | program)
    return traceprism.analyze(folder / "t.prv", folder / "out")["findings"]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("kind", FAULTS)
def test_the_top_finding_is_the_planted_fault(tmp_path, kind, shape):
    assert findings(tmp_path, **FAULTS[kind], **shape)[0]["kind"] == kind


@pytest.mark.parametrize("shape", SHAPES)
def test_a_healthy_run_raises_no_alarm(tmp_path, shape):
    assert {finding["severity"] for finding in findings(tmp_path, **shape)} <= {"low"}


def test_a_finding_names_the_rank_the_cause_and_the_cost(tmp_path):
    top = findings(tmp_path, ranks=16, slow_rank=0.5)[0]
    assert "rank 8 " in top["title"]
    assert "IPC is 33% lower" in top["evidence"]
    assert top["cost_ns"] == pytest.approx(80 * 10e6 * 0.5 * 15 / 16, rel=0.03)


def test_without_counters_a_slow_rank_is_only_called_busy(tmp_path):
    top = findings(tmp_path, ranks=16, slow_rank=0.5, counters=False)[0]
    assert (top["kind"], "rank 8 " in top["title"], "cluster 1" in top["evidence"]) == ("imbalance", True, True)


def test_a_title_does_not_list_scattered_ranks(tmp_path):
    busy = [prv.state(rank, 0, 10**6 + rank if rank % 4 == 0 else 10**5) for rank in range(40)]
    found = traceprism.analyze(prv.write(tmp_path / "t.prv", busy), tmp_path / "out")["findings"]
    assert found[0]["title"].startswith("Load imbalance towards rank 36 and 9 others loses")


def test_evidence_covers_busiest_ranks_that_the_summary_does_not_list(tmp_path, monkeypatch):
    def instructions(folder):
        top = findings(tmp_path / folder, ranks=48, iterations=10, imbalance=0.4)[0]
        return re.search(r"differ from the others' by (\S+%)", top["evidence"])[1]

    listed = instructions("all")
    monkeypatch.setattr("traceprism.efficiency.factors._LISTED_RANKS", 2)
    assert instructions("two") == listed
