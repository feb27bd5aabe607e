"""The replay of a run on a slow network must equal the same program's run on an instant one."""

import json
from collections import defaultdict

import pyarrow.parquet as pq
import pytest

import prv
import traceprism
from simulation import LARGE, SMALL, Run, random_program, slow_calls
from traceprism.causes import sweep as causes
from traceprism.replay import matrix, sweep
from traceprism.spans import derive


def analyse(trace, *overrides):
    settings = traceprism.load_settings(None, ["signals.bins=64", *overrides])
    result = traceprism.analyze(trace, trace.parent.with_name(f"{trace.parent.name}-{len(overrides)}"), settings)
    assert result["violations"] == []
    return result


@pytest.fixture
def in_small_pieces(monkeypatch):
    def shrink():
        monkeypatch.setattr(derive, "WINDOW_ROWS", 100)
        monkeypatch.setattr(sweep, "WINDOW_ROWS", 40)
        monkeypatch.setattr(causes, "WINDOW_ROWS", 60)
        monkeypatch.setattr(sweep, "_TASK_WINDOWS", 1)
        monkeypatch.setattr(sweep, "worker_threads", lambda: 8)
        return "ingest.shard_size=2000"

    return shrink


@pytest.mark.parametrize("write", [Run.write_paraver, Run.write_otf2])
@pytest.mark.parametrize("seed", range(6))
def test_the_ideal_time_and_the_waits_are_exact_in_any_pieces(tmp_path, in_small_pieces, seed, write):
    ranks = 2 + seed % 4
    real, ideal = random_program(seed, Run(ranks, slow_calls(seed)), 150), random_program(seed, Run(ranks), 150)
    trace = write(real, tmp_path / "trace")
    whole, pieces = analyse(trace), analyse(trace, in_small_pieces())
    for found in whole, pieces:
        assert found["efficiency"]["ideal_runtime_ns"] == max(ideal.clock) < max(real.clock)
        assert {name: time for name, time in found["waits"]["total_ns"].items() if time} == real.waits
        assert {row["rank"]: row["caused_ns"] for row in found["waits"]["ranks"]} == real.caused
    assert pieces["mpi_time"] == whole["mpi_time"]
    costs = [{cause["function"]: cause["cost_ns"] for cause in found["root_causes"]} for found in (whole, pieces)]
    assert costs[0] == pytest.approx(costs[1], abs=1)


ABSORBERS = {
    "allreduce": lambda run: run.collective("Allreduce"),
    "iallreduce": lambda run: run.collective("Allreduce", work=lambda: 100),
    "broadcast": lambda run: run.collective("Bcast", root=1),
    "fence": lambda run: run.collective("Win_fence"),
    "collective I/O": lambda run: run.collective("File_write_all"),
    "receive": lambda run: [run.transfer(1, rank, SMALL) for rank in (0, 2)],
    "probe": lambda run: [run.transfer(1, rank, SMALL, receive="Probe") for rank in (0, 2)],
    "poll": lambda run: [run.transfer(1, rank, SMALL, receive="Iprobe") for rank in (0, 2)],
    "rendezvous": lambda run: [run.transfer(rank, 1, LARGE, "Isend") for rank in (0, 2)],
}


@pytest.mark.parametrize("absorber", ABSORBERS)
def test_an_imbalance_gets_one_diagnosis_whichever_operation_absorbs_it(tmp_path, absorber):
    run = Run(3, lambda: 100)
    for _ in range(30):
        for rank in run.ranks:
            run.compute(rank, 2_000_000 if rank == 1 else 500_000, "solve")
            run.compute(rank, 3_000_000)
        ABSORBERS[absorber](run)
    result = analyse(run.write_paraver(tmp_path / "trace"))
    (found,) = (finding for finding in result["findings"] if finding["severity"] != "low")
    assert (found["kind"], found["ranks"], found["function"]) == ("imbalance", [1], "solve")
    assert found["cost_ns"] / result["focus"]["efficiency"]["runtime_ns"] == pytest.approx(0.2, abs=0.015)
    assert traceprism.whatif(result, balance="solve")["gain"] == pytest.approx(0.2, abs=0.015)


def test_a_real_trace_gives_the_same_in_small_pieces(tmp_path, analysed_example, example, monkeypatch):
    monkeypatch.setattr(derive, "WINDOW_ROWS", 5000)
    monkeypatch.setattr(sweep, "WINDOW_ROWS", 2000)
    folder, whole = analysed_example
    pieces = traceprism.analyze(example, tmp_path, traceprism.load_settings(None, ["ingest.shard_size=200kB"]))
    for name in ("efficiency", "focus", "waits", "mpi_time", "communication"):
        assert pieces[name] == whole[name]
    ours, theirs = (pq.read_table(path / "iterations.parquet").to_pydict() for path in (tmp_path, folder))
    assert ours["ideal_runtime_ns"] == theirs["ideal_runtime_ns"]
    assert all(
        a <= b <= c for a, b, c in zip(ours["useful_max_ns"], ours["ideal_runtime_ns"], ours["runtime_ns"], strict=True)
    )


@pytest.mark.parametrize("seed", range(3))
def test_skewed_clocks_cost_at_most_the_skew_per_step(tmp_path, seed):
    """A lost dependency would cost about fifty times that."""
    real = random_program(seed, Run(4, lambda: 20, skew=[0, 300, -300, 150]), 200, overlaps=False)
    ideal = max(random_program(seed, Run(4), 200, overlaps=False).clock)
    assert analyse(real.write_paraver(tmp_path / "trace"))["efficiency"]["ideal_runtime_ns"] == pytest.approx(
        ideal, abs=200 * 600
    )


def test_a_trace_that_starts_within_a_collective_recovers(tmp_path):
    def reductions(run):
        run.call(0, "Allreduce", pairs=(50100004, 1))  # the others left this one before the cut
        for step in range(50):
            for rank in range(3):
                run.compute(rank, 1000 * (1 + (rank + step) % 3))
            run.collective("Allreduce")
        return run

    found = analyse(reductions(Run(3, lambda: 100)).write_paraver(tmp_path / "trace"))["efficiency"]
    assert found["ideal_runtime_ns"] == pytest.approx(50 * 3000, abs=100)


def test_a_chain_of_ranks_is_serial(tmp_path):
    run = Run(5, lambda: 10)
    for rank in range(5):
        run.compute(rank, 10_000)
        if rank < 4:
            run.transfer(rank, rank + 1, SMALL)
    found = analyse(run.write_paraver(tmp_path / "trace"))["efficiency"]
    assert (found["load_balance"], found["serialization_efficiency"]) == (1, pytest.approx(1 / 5))


def test_the_root_of_a_broadcast_does_not_wait(tmp_path):
    run = Run(2, lambda: 10)
    for rank, before, after in ((0, 1000, 9000), (1, 8000, 1000)):
        run.compute(rank, before)
        run.call(rank, "Bcast", pairs=(50100004, 1))
        run.compute(rank, after)
    assert analyse(run.write_paraver(tmp_path / "trace"))["efficiency"]["ideal_runtime_ns"] == 10_000


def test_without_messages_the_factors_are_null_with_the_reason(tmp_path):
    found = analyse(random_program(0, Run(3, slow_calls(0))).write_paraver(tmp_path / "trace", messages=False))
    assert (found["efficiency"]["transfer_efficiency"], found["waits"], found["communication"]) == (None, None, None)
    assert "no message records" in found["efficiency"]["not_measured"]["transfer_efficiency"]


def test_each_iteration_is_replayed_and_waits_name_the_cluster(tmp_path):
    traceprism.synthesize(tmp_path / "t.prv", ranks=8, iterations=30, phases=1, imbalance=0.3, latency="1ms")
    found = traceprism.analyze(tmp_path / "t.prv", tmp_path / "out")
    rows = pq.read_table(tmp_path / "out" / "iterations.parquet").to_pydict()
    assert [real - ideal for real, ideal in zip(rows["runtime_ns"], rows["ideal_runtime_ns"], strict=True)] == [
        10**6
    ] * 30
    assert found["regions"][0]["efficiency"]["ideal_runtime_ns"] == sum(rows["ideal_runtime_ns"])
    assert (found["waits"]["ranks"][0]["rank"], found["waits"]["clusters"][0]["cluster"]) == (7, 1)
    site = found["waits"]["sites"][0]
    assert (site["name"], site["location"], site["kind"]) == ("MPI_Allreduce", "30 (synth.c)", "collective")


def test_hybrid_factors_and_nodes(tmp_path):
    lines = ["#Paraver (01/02/2020 at 10:30):1000_ns:2(2,2):1:2(2:1,2:2)"]
    for task, (main, worker) in enumerate([(400, 200), (800, 400)], 1):
        lines += [f"1:0:1:{task}:1:0:{main}:1", f"1:0:1:{task}:2:0:{worker}:1", f"1:0:1:{task}:1:{main}:1000:13"]
        lines += [f"2:0:1:{task}:1:{main}:{prv.COLLECTIVE}:10", f"2:0:1:{task}:1:1000:{prv.COLLECTIVE}:0"]
    (tmp_path / "t.prv").write_text("\n".join(lines) + "\n")
    found = traceprism.analyze(tmp_path / "t.prv", tmp_path / "out")["efficiency"]
    mpi = {"parallel_efficiency": 0.6, "load_balance": 0.75, "communication_efficiency": 0.8}
    mpi |= {"serialization_efficiency": 1, "transfer_efficiency": 0.8}
    openmp = {"parallel_efficiency": 0.75, "load_balance": 0.75, "communication_efficiency": 1}
    expected = {f"mpi_{name}": own for name, own in mpi.items()} | {f"openmp_{n}": own for n, own in openmp.items()}
    assert found["hybrid"] == pytest.approx(expected)
    assert (found["load_balance_between_nodes"], found["load_balance_within_nodes"]) == (0.75, 0.75)
    json.dumps(found, allow_nan=False)


@pytest.mark.parametrize(("limit", "block"), [(1000, 1), (9, 2)])
def test_the_matrix_holds_every_message_within_its_budget(tmp_path, monkeypatch, limit, block):
    monkeypatch.setattr(matrix, "MAX_PAIRS", limit)
    run, expected = random_program(1, Run(6, slow_calls(1))), defaultdict(lambda: [0, 0])
    for sender, receiver, *_, size in run.messages:
        pair = expected[sender // block * block, receiver // block * block]
        pair[:] = pair[0] + 1, pair[1] + size
    result = analyse(run.write_paraver(tmp_path / "trace"), "ingest.shard_size=2000")
    found, rows = result["communication"], result.communication().to_arrow().to_pylist()
    assert {(row["sender"], row["receiver"]): [row["messages"], row["bytes"]] for row in rows} == expected
    assert (found["ranks_per_block"], found["pairs"]) == (block, len(expected))
