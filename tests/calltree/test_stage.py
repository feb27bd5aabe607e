from collections import Counter

import numpy as np
import pyarrow.parquet as pq
import pytest

import prv
import traceprism
from stacks import labels, with_stacks
from stored import derived, rows
from traceprism.calltree import spread, tally
from traceprism.calltree.segments import read_segments
from traceprism.calltree.stage import build_call_tree
from traceprism.calltree.table import FOLDED, TRAFFIC, TREE, Tree
from traceprism.clustering.labels import NOISE, example_bursts, write_index
from traceprism.formats.table import vocabulary_of
from traceprism.model.window import EVERYTHING
from traceprism.store.tables import Layout, Table, TableWriter

WAITS = Layout("waits", {"thread": "i4", "begin_ns": "i8", "end_ns": "i8"}, ("begin_ns", "end_ns"))
SAMPLE, SENT, COMMUNICATOR = 30000000, 50100001, 50100004
FOCUS, LOOP = np.array([[100, 700], [900, 2500]]), np.array([[0, 300], [300, 400], [650, 1000]])


def built(tmp_path, trace, *, waits=(), **options):
    """The stage's folder, and the activity."""
    store, activity = derived(tmp_path, trace, **options)
    (folder := activity.path / "tree").mkdir()
    write_index(folder, [], 0, {name: np.array([0]) for name in WAITS.columns} | {"label": np.array([NOISE])})
    (writer := TableWriter(folder, WAITS, "0")).write(
        dict(zip(WAITS.columns, np.reshape(waits, (-1, 3)).T, strict=True))
    )
    table = Table(folder, WAITS, tuple(writer.close())) if waits else None
    build_call_tree(
        store,
        vocabulary_of(store),
        activity,
        folder,
        focus=FOCUS,
        loops={1: LOOP},
        examples=example_bursts(folder),
        waits=table,
    )
    return folder, activity


def by_path(folder, column, scope="run"):
    tree = Tree.read(folder, scope)
    return {" ".join(tree.path(row)): row[column] for row in tree.rows.values() if row[column]}


def path_of(activity, context):
    names = []
    while node := activity.contexts.get(context):
        names, context = [node.frame.function, *names[names[:1] == [node.frame.function] :]], node.parent
    return tuple(names) or ("(unnamed computation)",)


@pytest.mark.parametrize("seed", range(4))
def test_times_and_their_spread_are_those_of_counting_each_instant(tmp_path, seed):
    records = prv.messy_run(seed, faults=seed % 2)
    folder, activity = built(tmp_path, records)
    states = [record for record in records if record[0] == 1]
    run = set(range(min(state[5] for state in states), max(state[6] for state in states)))
    segments = rows(read_segments(activity, EVERYTHING))
    for scope, stretches in (("run", [[0, 10**5]]), ("focus", FOCUS), ("loop 1", LOOP)):
        instants = run & {time for stretch in stretches for time in range(*stretch)}
        exclusive = Counter({(("(idle)",), rank): len(instants) for rank in range(3)})
        for rank, begin, end, context, *_ in segments:
            exclusive[path_of(activity, context), rank] += (time := len(instants.intersection(range(begin, end))))
            exclusive[("(idle)",), rank] -= time
        tree = Tree.read(folder, scope)
        assert tree.thread_time_ns == 3 * len(instants)
        for row in tree.rows.values():
            path = tuple(tree.path(row))
            times = [
                sum(ns for (below, at), ns in exclusive.items() if at == rank and below[: len(path)] == path)
                for rank in range(3)
            ]
            assert row["exclusive_ns"] == sum(exclusive[path, rank] for rank in range(3))
            found = [row[name] for name in ("inclusive_ns", "min_rank_ns", "max_rank_ns", "slowest_rank", "ranks")]
            assert found == [sum(times), min(times), max(times), np.argmax(times), np.count_nonzero(times)]


@pytest.mark.parametrize("seed", range(3))
def test_calls_counters_and_messages_add_up_however_the_run_is_cut(tmp_path, monkeypatch, seed):
    records, waits = prv.messy_run(seed), [(0, 50, 800), (2, 10, 20), (2, 400, 3000)]
    whole, activity = built(tmp_path, records, waits=waits)
    assert sum(by_path(whole, "calls").values()) == activity.calls.rows
    assert sum(by_path(whole, "instructions").values()) == sum(burst[3] or 0 for burst in prv.bursts(records))
    sent = [row for row in pq.read_table(whole / TRAFFIC).to_pylist() if row["kind"] == "point_to_point"]
    assert sum(row["bytes"] for row in sent) == sum(record[13] for record in records if record[0] == 3)
    monkeypatch.setattr(tally, "WINDOW_ROWS", 30)
    monkeypatch.setattr(spread, "BAND_CELLS", 1)
    pieces, _ = built(tmp_path, records, waits=waits, shard_size=2000, window_rows=40)
    for name in (TREE, TRAFFIC):
        assert pq.read_table(pieces / name) == pq.read_table(whole / name)


def test_stacks_that_are_cut_short_join_their_one_known_caller_and_waiting_is_inclusive(tmp_path):
    steps = [(10, 40, "main:1 step:5 norm:9"), (100, 50, "main:1 step:7 couple:3 faces:20")] * 2
    folder, _ = built(tmp_path, with_stacks(tmp_path / "t.prv", [steps]), waits=[(0, 10, 30), (0, 150, 190)])
    assert by_path(folder, "exclusive_ns") == {
        "main": 10,
        "main step": 210,
        "main step norm MPI_Allreduce": 80,
        "main step couple faces MPI_Allreduce": 100,
    }
    assert by_path(folder, "waiting_ns")["main step"] == 60
    assert by_path(folder, "waiting_ns", "focus")["main step"] == 40
    assert "main;step;norm;MPI_Allreduce 80\n" in (folder / FOLDED).read_text()


def test_a_function_gets_the_counts_read_within_it_and_not_a_share_of_its_bursts(tmp_path):
    edges = [(0, 1, 0), (10, 2, 7), (90, 0, 1), (100, 0, 500)]
    records = [
        prv.state(0, 0, 100),
        *(prv.event(0, t, prv.FUNCTION, called, prv.INS, count) for t, called, count in edges),
    ]
    (tmp_path / "t.pcf").write_text(labels([([prv.FUNCTION], {"outer": 1, "inner": 2})]))
    folder, _ = built(tmp_path, prv.write(tmp_path / "t.prv", records))
    assert by_path(folder, "instructions") == {"outer": 507, "outer inner": 1}


def test_samples_divide_each_ranks_time_and_keep_their_own_readings(tmp_path):
    def sample(rank, time, function, count):
        return prv.event(rank, time, SAMPLE, function, SAMPLE + 1, 3, prv.INS, count)

    records = [prv.state(0, 0, 1000), prv.state(1, 0, 100), sample(1, 50, 5, 1)]
    records += [sample(0, 200, 4, 10), sample(0, 400, 4, 10), sample(0, 600, 4, 10), sample(0, 800, 5, 1)]
    (tmp_path / "t.pcf").write_text(labels([([SAMPLE, SAMPLE + 1], {"main": 3, "force": 4, "drift": 5})]))
    folder, _ = built(tmp_path, prv.write(tmp_path / "t.prv", records))
    assert by_path(folder, "exclusive_ns") == {"main force": 750, "main drift": 350, "(idle)": 900}
    assert by_path(folder, "samples") == {"main force": 3, "main drift": 2}
    assert by_path(folder, "instructions") == {"main force": 30, "main drift": 2}


def test_deep_recursion_is_one_row(tmp_path):
    depth = 2000
    records = [prv.state(0, 0, 2 * depth), *(prv.event(0, t, prv.FUNCTION, int(t < depth)) for t in range(2 * depth))]
    (tmp_path / "t.pcf").write_text(labels([([prv.FUNCTION], {"descend": 1})]))
    folder, _ = built(tmp_path, prv.write(tmp_path / "t.prv", records))
    assert by_path(folder, "calls") == {"descend": depth}
    assert by_path(folder, "inclusive_ns")["descend"] == 2 * depth - 1


def test_traffic_is_by_call_communicator_and_size(tmp_path):
    records = [prv.state(rank, 0, 100) for rank in range(2)] + [prv.message(0, 1, 5, 9, 3)]
    for time, size in ((10, 0), (20, 1024), (30, 2047)):
        records += [prv.event(0, time, prv.P2P, 1), prv.event(0, time, prv.P2P, 0), prv.message(0, 1, time, 40, size)]
    for rank, (time, communicator) in ((rank, call) for rank in range(2) for call in ((50, 1), (60, 2), (70, 2))):
        records += [prv.event(rank, time, prv.COLLECTIVE, 10, SENT, 8, COMMUNICATOR, communicator)]
        records += [prv.event(rank, time + 5, prv.COLLECTIVE, 0)]
    result = traceprism.analyze(prv.write(tmp_path / "t.prv", records), tmp_path / "out")
    columns = "call", "communicator", "min_bytes", "count", "bytes"
    assert {tuple(map(row.get, columns)) for row in result.traffic().to_arrow().to_pylist()} == {
        (None, None, 2, 1, 3),
        ("MPI_Send", None, 0, 1, 0),
        ("MPI_Send", None, 1024, 2, 3071),
        ("MPI_Allreduce", 1, 8, 2, 16),
        ("MPI_Allreduce", 2, 8, 4, 32),
    }
    assert result["traffic"]["communicators"][0] == {"communicator": 2, "ranks": 2, "count": 4, "bytes": 32}
    assert result["traffic"]["sizes"][-1] == {"kind": "collective", "min_bytes": 8, "count": 6, "bytes": 48}


def test_loops_clusters_and_wait_sites_are_named_by_the_users_functions(tmp_path):
    def iteration(late):
        flux = [(10**5, 10**4, "main:1 step:4 flux:10"), (5 * 10**6 + late, 10**6 - late, "main:1 step:4 flux:12")]
        return [*flux, (10**6, 10**4, "main:1 step:6 my_reduce:30")]

    trace = with_stacks(tmp_path / "t.prv", [iteration(late) * 30 for late in (0, 10**5)])
    result = traceprism.analyze(trace, tmp_path / "out")
    assert [loop["function"] for loop in result["regions"]] == ["step"]
    assert [cluster["function"] for cluster in result["clustering"]["clusters"]][:2] == ["flux", "step"]
    assert result["waits"]["sites"][0]["description"] == "MPI_Allreduce in flux (app.c:12)"
    assert result["call_tree"]["hottest"][0]["path"] == ["main", "step", "flux"]
    assert {"flux", "step"} < set(result.call_tree(region=1).to_arrow()["name"].to_pylist())


def test_no_two_clusters_share_a_description(analysed_example):
    descriptions = [cluster["description"] for cluster in analysed_example[1]["clustering"]["clusters"]]
    assert len(set(descriptions)) == len(descriptions) > 5
