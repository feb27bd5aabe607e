"""The replay of a run on a slow network must equal the same program's run on an instant one."""

import json
import random
from collections import defaultdict

import pyarrow.parquet as pq
import pytest

import prv
import traceprism
from traceprism.replay import matrix, sweep
from traceprism.spans import derive

CALLS = {"Send": (prv.P2P, 1), "Recv": (prv.P2P, 2), "Isend": (prv.P2P, 3), "Irecv": (prv.P2P, 4)}
CALLS |= {"Waitall": (prv.P2P, 6), "Bcast": (prv.COLLECTIVE, 7), "Allreduce": (prv.COLLECTIVE, 10)}
COMMUNICATOR, LARGE = 50100004, 1 << 20


class Run:
    """Ranks that compute and call MPI. Every call and message takes `delay()`."""

    def __init__(self, ranks, delay=lambda: 0, skew=None):
        self.clock, self.delay, self.skew = [0] * ranks, delay, skew or [0] * ranks
        self.records, self.waits, self.caused = [], defaultdict(int), defaultdict(int)

    def compute(self, rank, time):
        self.records.append(prv.state(rank, self.seen(rank), self.seen(rank) + time))
        self.clock[rank] += time

    def seen(self, rank, time=None):
        return 1000 + (self.clock[rank] if time is None else time) + self.skew[rank]

    def call(self, rank, name, until=0, *pairs, pattern=None, cause=None):
        (kind, value), begin = CALLS[name], self.seen(rank)
        if pattern and until > self.clock[rank]:
            self.waits[pattern] += until - self.clock[rank]
            self.caused[cause] += until - self.clock[rank]
        self.clock[rank] = max(self.clock[rank], until) + self.delay()
        self.records += [prv.event(rank, begin, kind, value, *pairs), prv.event(rank, self.seen(rank), kind, 0)]
        self.records += [prv.state(rank, begin, self.seen(rank), 13)] * (self.seen(rank) > begin)

    def message(self, sender, receiver, sent, posted, size=8):
        times = self.seen(sender, sent), self.seen(receiver)
        self.records.append(prv.message(sender, receiver, *times, size, self.seen(receiver, posted)))

    def allreduce(self, members, communicator):
        last = max(members, key=lambda rank: (self.clock[rank], -rank))
        until = self.clock[last]
        for rank in members:
            self.call(rank, "Allreduce", until, COMMUNICATOR, communicator, pattern="collective", cause=last)

    def send(self, sender, receiver, size):
        sent, posted = self.clock[sender], self.clock[receiver]
        self.call(sender, "Send", posted * (size == LARGE), pattern="late_receiver", cause=receiver)
        self.call(receiver, "Recv", sent, pattern="late_sender", cause=sender)
        self.message(sender, receiver, sent, posted, size)

    def exchange(self, shift, work):
        ranks, sent = range(len(self.clock)), list(self.clock)
        for rank in ranks:
            self.call(rank, "Isend")
            self.compute(rank, work())
        for rank in ranks:
            source, posted = (rank - shift) % len(ranks), self.clock[rank]
            self.call(rank, "Waitall", sent[source], pattern="late_sender", cause=source)
            self.message(source, rank, sent[source], posted, LARGE)


def program(seed, run, steps=60):
    rng, ranks = random.Random(seed), range(len(run.clock))

    def work():
        return rng.randrange(1000, 90_000)

    for _ in range(steps):
        for rank in ranks:
            run.compute(rank, work())
        step = rng.random()
        if step < 0.2:
            run.allreduce(ranks, 1)
        elif step < 0.4:
            run.allreduce(ranks[::2], 2)
            run.allreduce(ranks[1::2], 3)
        elif step < 0.6:
            run.exchange(rng.randrange(1, len(ranks)), work)
        else:
            run.send(*rng.sample(ranks, 2), rng.choice([8, LARGE]))
    for rank in ranks:
        run.compute(rank, work())
    return run


def slow(seed):
    rng = random.Random(seed)
    return lambda: rng.choice([1, 50, 3000, 200_000])


def analyse(folder, records, *overrides):
    folder.mkdir(exist_ok=True)
    settings = traceprism.load_settings(None, ["signals.bins=64", *overrides])
    return traceprism.analyze(prv.write(folder / "t.prv", records), folder / "out", settings)


@pytest.fixture
def in_small_pieces(monkeypatch):
    def shrink():
        monkeypatch.setattr(derive, "WINDOW_ROWS", 100)
        monkeypatch.setattr(sweep, "WINDOW_ROWS", 40)
        monkeypatch.setattr(sweep, "_TASK_WINDOWS", 1)
        monkeypatch.setattr(sweep, "worker_threads", lambda: 8)
        return "ingest.shard_size=2000"

    return shrink


@pytest.mark.parametrize("seed", range(8))
def test_the_ideal_time_and_the_waits_are_exact_in_any_pieces(tmp_path, in_small_pieces, seed):
    ranks = 2 + seed % 4
    real, ideal = program(seed, Run(ranks, slow(seed)), 120), program(seed, Run(ranks), 120)
    for found in analyse(tmp_path / "a", real.records), analyse(tmp_path / "b", real.records, in_small_pieces()):
        assert found["efficiency"]["ideal_runtime_ns"] == max(ideal.clock) < max(real.clock)
        assert {name: time for name, time in found["waits"]["total_ns"].items() if time} == real.waits
        assert {row["rank"]: row["caused_ns"] for row in found["waits"]["ranks"]} == real.caused


def test_a_real_trace_gives_the_same_in_small_pieces(tmp_path, analysed_example, example, monkeypatch):
    monkeypatch.setattr(derive, "WINDOW_ROWS", 5000)
    monkeypatch.setattr(sweep, "WINDOW_ROWS", 2000)
    folder, whole = analysed_example
    pieces = traceprism.analyze(example, tmp_path, traceprism.load_settings(None, ["ingest.shard_size=200kB"]))
    for name in ("efficiency", "waits", "communication"):
        assert pieces[name] == whole[name]
    ours, theirs = (pq.read_table(path / "iterations.parquet").to_pydict() for path in (tmp_path, folder))
    assert ours["ideal_runtime_ns"] == theirs["ideal_runtime_ns"]
    assert all(
        a <= b <= c for a, b, c in zip(ours["useful_max_ns"], ours["ideal_runtime_ns"], ours["runtime_ns"], strict=True)
    )


@pytest.mark.parametrize("seed", range(3))
def test_skewed_clocks_cost_at_most_the_skew_per_step(tmp_path, seed):
    """A lost dependency would cost about fifty times that."""
    real = program(seed, Run(4, lambda: 20, skew=[0, 300, -300, 150]), 200)
    ideal = max(program(seed, Run(4), 200).clock)
    assert analyse(tmp_path, real.records)["efficiency"]["ideal_runtime_ns"] == pytest.approx(ideal, abs=200 * 600)


def test_a_trace_that_starts_within_a_collective_recovers(tmp_path):
    def reductions(run):
        run.call(0, "Allreduce", 0, COMMUNICATOR, 1)  # the others left this one before the cut
        for step in range(50):
            for rank in range(3):
                run.compute(rank, 1000 * (1 + (rank + step) % 3))
            run.allreduce(range(3), 1)
        return run

    found = analyse(tmp_path, reductions(Run(3, lambda: 100)).records)["efficiency"]
    assert found["ideal_runtime_ns"] == pytest.approx(50 * 3000, abs=100)


def test_a_chain_of_ranks_is_serial(tmp_path):
    run = Run(5, lambda: 10)
    for rank in range(5):
        run.compute(rank, 10_000)
        if rank < 4:
            run.send(rank, rank + 1, 8)
    found = analyse(tmp_path, run.records)["efficiency"]
    assert (found["load_balance"], found["serialization_efficiency"]) == (1, pytest.approx(1 / 5))


def test_the_root_of_a_broadcast_does_not_wait(tmp_path):
    run = Run(2, lambda: 10)
    for rank, before, after in ((0, 1000, 9000), (1, 8000, 1000)):
        run.compute(rank, before)
        run.call(rank, "Bcast", 0, COMMUNICATOR, 1)
        run.compute(rank, after)
    assert analyse(tmp_path, run.records)["efficiency"]["ideal_runtime_ns"] == 10_000


def test_without_messages_the_factors_are_null_with_the_reason(tmp_path):
    records = [record for record in program(0, Run(3, slow(0))).records if record[0] != 3]
    found = analyse(tmp_path, records)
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
    assert found["waits"]["sites"][0] | {"wait_ns": 0} == {
        "name": "MPI_Allreduce", "location": "30 (synth.c)", "kind": "collective", "wait_ns": 0
    }  # fmt: skip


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
    records, expected = program(1, Run(6, slow(1))).records, defaultdict(lambda: [0, 0])
    for record in (record for record in records if record[0] == 3):
        pair = expected[tuple((record[at] - 1) // block * block for at in (3, 9))]
        pair[:] = pair[0] + 1, pair[1] + record[13]
    found = analyse(tmp_path, records, "ingest.shard_size=2000")["communication"]
    rows = pq.read_table(tmp_path / "out" / "replay" / matrix.FILE).to_pylist()
    assert {(row["sender"], row["receiver"]): [row["messages"], row["bytes"]] for row in rows} == expected
    assert (found["ranks_per_block"], found["pairs"]) == (block, len(expected))
