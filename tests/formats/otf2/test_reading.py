"""Archives written by the OTF2 library, against what was put in them."""

import random
import shutil

import numpy as np
import pytest

import archives
import traceprism
from archives import ALLREDUCE, BCAST, CUDA, DOUBLE, GPU, MPI, NONE, OPENMP, SENSOR, USER, Builder, faults, pairs
from stored import rows
from traceprism.formats import numbering
from traceprism.formats.otf2 import locations, matching, regions, shards
from traceprism.formats.otf2.originals import LOCATIONS, stored_facts
from traceprism.formats.table import vocabulary_of
from traceprism.model.vocabulary import Role
from traceprism.spans.activity import Activity
from traceprism.spans.derive import derive_activity
from traceprism.store.store import MESSAGES, STATES

MESSAGE = "sender", "receiver", "logical_send_ns", "logical_receive_ns", "physical_receive_ns", "size"


def states(store):
    return rows(store.table(STATES).read(["thread", "begin_ns", "end_ns", "state"]))


def activity(store):
    derive_activity(store, vocabulary_of(store), store.path.parent)
    return Activity(store.path.parent)


def calls(store):
    found = activity(store)
    own = rows(found.calls.read(["thread", "begin_ns", "end_ns", "site"]))
    return [(*row[:3], found.sites[row[3]].name) for row in own]


def test_states_follow_the_regions_and_counters_become_deltas(tmp_path):
    run = Builder(rate=2 * 10**9, offset=7 * 10**15)
    run.metric(0, "PAPI_TOT_INS")
    steps = [(0, 5, "Enter", "main"), (10, 105, "Enter", "solve"), (20, 305, "Enter", "MPI_Wait")]
    steps += [(22, 310, "Enter", "callback"), (24, 315, "Leave", "callback"), (30, 320, "Leave", "MPI_Wait")]
    for time, total, kind, name in [*steps, (40, 720, "Leave", "solve"), (50, 1520, "Leave", "main")]:
        run.add(0, 7 * 10**15 + 2 * time, "Metric", 0, total)
        run.add(0, 7 * 10**15 + 2 * time, kind, name)
    store = archives.stored(run.write(tmp_path))
    assert states(store) == [(0, 0, 20, 1), (0, 20, 30, 8), (0, 30, 50, 1)]
    assert calls(store) == [(0, 0, 50, "main"), (0, 10, 40, "solve"), (0, 20, 30, "MPI_Wait"), (0, 22, 24, "callback")]
    assert rows(Activity(tmp_path).bursts.read(["begin_ns", "instructions"])) == [(0, 300), (30, 1200)]
    assert [site.location for site in Activity(tmp_path).index.sites if site.name == "MPI_Wait"] == ["solve"]


def test_local_ids_and_clock_corrections_are_applied_across_chunks(tmp_path):
    run = Builder(2, rate=2_849_998_814, offset=10**15)
    first, second = run.region("first"), run.region("second")
    run.local[0] += [("MappingTable", 3, [second, first])]
    run.local[1] += [("MappingTable", 3, {700: first, 0: second})]
    run.local[1] += [("ClockOffset", 10**15 + at, offset, 0.0) for at, offset in ((999, 77), (9**5, -40), (9**6, 5000))]
    for time in range(10**15, 10**15 + 12_000 * 71, 71):
        run.call(0, 1, time, time + 30)
        run.call(1, 700, time, time + 30)
    store = archives.stored(anchor := run.write(tmp_path))
    assert (tmp_path / "traces" / "1.evt").stat().st_size > 1 << 18
    archives.assert_agrees_with_otf2_print(anchor, store)
    assert {name for *_, name in calls(store)} == {"first"}


@pytest.mark.parametrize(
    ("name", "paradigm", "role", "usual", "state"),
    [
        ("mpi_allreduce_", USER, 1, "MPI_Allreduce", 13),
        ("MPI_Send()", USER, 1, "MPI_Send", 4),
        ("MPI_Reduce_local", MPI, 1, "MPI_Reduce_local", 15),
        ("MPI_File_write_at", MPI, 27, "MPI_File_write_at", 12),
        ("mpi_setup", 2, 1, "mpi_setup", 1),
        ("mpi_setup", MPI, 1, "mpi_setup", 1),
        ("MPI_SETUP [{a.f90} {3,1}-{9,1}]", MPI, 1, "MPI_SETUP [{a.f90} {3,1}-{9,1}]", 1),
        ("mpi_comm_rank_", USER, 1, "MPI_Comm_rank", 15),
        ("mpi_recv_init_", USER, 1, "MPI_Recv_init", 15),
        ("MPIX_Comm_agree", MPI, 1, "MPIX_Comm_agree", 15),
        ("!$omp for @a.c:1", OPENMP, 3, "!$omp for @a.c:1", 1),
        ("OpenMP implicit barrier", USER, 1, "OpenMP implicit barrier", 5),
        ("cudaDeviceSynchronize", CUDA, 2, "cudaDeviceSynchronize", 5),
    ],
)
def test_what_a_region_is(name, paradigm, role, usual, state):
    (callee,), _ = regions.find_callees([regions.Region(name, paradigm, role)] * 2)
    assert (callee.region.name, callee.state) == (usual, state)


def test_workers_streams_and_sensors_are_kept_apart(tmp_path):
    run, worker, stream, sensor = Builder(2), 2**32 + 1, 2**33, 2**34
    run.define("LocationGroup", 9, "device", 2, 0, 1)
    run.define("LocationGroup", 10, "no threads", 1, 0, NONE)
    for location, process, kind in ((worker, 1, 1), (stream, 9, GPU), (sensor, 0, SENSOR)):
        run.location(location, process, kind)
    run.region("parallel", OPENMP, 5), run.region("barrier", OPENMP, 16), run.region("kernel", CUDA)
    run.metric(0, "power", value_type=DOUBLE, synchronous=False, unit="W", exponent=-3)
    run.metric(1, "rapl:::PACKAGE_ENERGY")
    run.call(0, "main", 0, 100, (5, "Metric", 1, 70), (6, "Metric", 1, 90), (7, "ThreadTaskCreate", 0, 0, 0))
    run.add(1, 0, "Enter", "main")
    run.add(1, 10, "ThreadFork", OPENMP, 2)
    for thread in (1, worker):
        run.add(thread, 12, "ThreadTeamBegin", 0)
        run.call(thread, "parallel", 14, 60, (50, "Enter", "barrier"), (60, "Leave", "barrier"))
        run.add(thread, 62, "ThreadTeamEnd", 0)
    run.add(1, 64, "ThreadJoin", OPENMP)
    run.add(1, 100, "Leave", "main")
    run.call(stream, "kernel", 20, 30)
    run.events[sensor] += [("Metric", 3, 0, 2.5), ("Metric", 500, 0, 1.25)]
    summary = traceprism.analyze(anchor := run.write(tmp_path), tmp_path / "result")
    assert (summary["trace"]["ranks"], summary["efficiency"]["parallel_efficiency"]) == (2, pytest.approx(218 / 300))

    store = archives.stored(anchor)
    assert store.table(LOCATIONS).read()["location"].tolist() == [0, sensor, 1, worker, stream]
    assert store.threads["rank"].tolist() == [0, 0, 1, 1, 1]
    assert [row[1:] for row in states(store) if row[0] > 2] == [(12, 14, 7), (14, 50, 1), (50, 60, 5), (60, 62, 7)]
    assert (4, 20, 30, "kernel") in calls(store)
    power, energy = (event for event in store.manifest.event_types if event.role == Role.METRIC)
    assert (power.label, power.unit, power.floating, energy.unit) == ("power", "mW", True, None)
    assert [np.int64(row[3]).view(float) for row in pairs(store) if row[2] == power.type] == [2.5, 1.25]
    assert [row[3] for row in pairs(store) if row[2] == energy.type] == [70, 90]
    assert (faults(store), stored_facts(store)["left_out"]) == ({"tasks_without_threads": 1}, {"THREAD_TASK_CREATE": 1})


def test_flushes_pauses_calling_contexts_and_bad_nesting(tmp_path):
    run = Builder()
    run.define("CallingContext", 5, run.region("sampled"), NONE, NONE)
    run.add(0, 0, "Enter", "main")
    run.add(0, 10, "BufferFlush", 18)
    run.call(0, "outer", 10, 30, (20, "Enter", "never left"), (21, "IoOperationComplete", 0, 4096, 0))
    run.add(0, 35, "Leave", "never entered")
    run.add(0, 36, "Enter", 77)
    run.events[0] += [("MeasurementOnOff", 40, 2), ("MeasurementOnOff", 50, 1)]
    run.events[0] += [("CallingContextEnter", 60, 5, 1), ("CallingContextLeave", 70, 5)]
    store = archives.stored(run.write(tmp_path))
    assert states(store) == [(0, 0, 10, 1), (0, 10, 18, 12), (0, 18, 40, 1), (0, 40, 50, 14), (0, 50, 70, 1)]
    expected = [(0, 70, "main"), (10, 18, "Flushing Traces"), (10, 30, "outer"), (20, 30, "never left")]
    assert [row[1:] for row in calls(store)] == [*expected, (40, 50, "Tracing Disabled"), (60, 70, "sampled")]
    assert (0, 21, numbering.IO_SIZE, 4096) in pairs(store)
    assert faults(store) == {"regions_never_left": 2, "regions_never_entered": 1, "undefined_references": 1}


def test_a_call_s_line_comes_from_its_calling_context(tmp_path):
    run = Builder()
    run.define("SourceCodeLocation", 3, "/src/halo.c", 42)
    run.define("CallingContext", 0, run.region("exchange"), 3, NONE)
    run.define("CallingContext", 1, run.region("MPI_Wait"), NONE, 0)
    run.events[0] += [("CallingContextEnter", 10, 1, 2), ("CallingContextLeave", 20, 1)]
    (site,) = activity(archives.stored(run.write(tmp_path))).index.sites
    assert (site.name, site.location) == ("MPI_Wait", "42 (halo.c)")


def test_communicators_probes_and_cancelled_receives(tmp_path):
    run = Builder(3)
    run.communicator(1, [2, 0])
    run.communicator(2, [1])
    run.define("InterComm", 3, "between", 2, 3, 0, 0)
    run.call(0, "MPI_Send", 10, 12, (11, "MpiSend", 0, 1, 7, 100))  # to rank 2, as are the next two
    run.call(0, "MPI_Send", 20, 22, (21, "MpiSend", 2, 0, 7, 200))
    run.call(0, "MPI_Send", 30, 32, (31, "MpiSend", 2, 0, 7, 300))
    run.call(0, "MPI_Send", 40, 42, (41, "MpiSend", 0, 3, 7, 400))
    run.call(0, "MPI_Send", 50, 52, (51, "MpiSend", 1, 0, 8, 500))
    run.call(1, "MPI_Irecv", 1, 2, (1, "MpiIrecvRequest", 1), (1, "MpiIrecvRequest", 2), (2, "MpiRequestCancelled", 1))
    run.call(1, "MPI_Recv", 5, 60, (55, "MpiRecv", 1, 3, 7, 400), (56, "MpiRecv", 2, 0, 7, 1))
    run.call(2, "MPI_Mprobe", 35, 38, (36, "MpiProbe", 0, 0, 7, 1), (37, "MpiProbe", 0, 0, 7, 2))
    run.call(2, "MPI_Imrecv", 40, 42, (41, "MpiImrecvRequest", 2, 1))
    run.call(2, "MPI_Wait", 44, 46, (45, "MpiImrecv", 1, 300))
    run.call(2, "MPI_Mrecv", 50, 52, (51, "MpiMrecv", 1, 200))
    run.call(2, "MPI_Recv", 60, 62, (61, "MpiRecv", 1, 1, 7, 100))
    for rank in (0, 2):
        run.collective(rank, 70, 80, "MPI_Bcast", BCAST, comm=1, root=0)
    store = archives.stored(run.write(tmp_path))
    expected = [(0, 1, 40, 5, 55, 400), (0, 2, 10, 60, 61, 100), (0, 2, 20, 35, 51, 200), (0, 2, 30, 35, 45, 300)]
    assert rows(store.table(MESSAGES).read(MESSAGE)) == expected
    assert faults(store) == {"unmatched_sends": 1, "unmatched_receives": 1, "receives_never_completed": 1}
    assert rows(activity(store).calls.read(["communicator", "begin_ns"]))[-3:] == [(0, 60), (2, 70), (2, 70)]


def chatter(seed, ranks=5, count=400):
    """Sends, and receives that complete in any order. Also the messages, by MPI's rule of order."""
    draw, run, expected = random.Random(seed), Builder(ranks), []
    sent, plans = {}, [[] for _ in range(ranks)]
    for size in range(count):
        sender, receiver, tag = draw.randrange(ranks), draw.randrange(ranks), draw.randrange(2)
        time, posted = 30 * size + 10, 30 * max(0, size + draw.randint(-20, 20)) + 11 + draw.random()
        sent.setdefault((sender, receiver, tag), []).append((time, size))
        plans[sender].append((time, "MpiSend", receiver, tag, size))
        plans[receiver] += [(posted, "MpiIrecvRequest", sender, tag, size)]
        plans[receiver] += [(30 * (size + draw.randint(21, 90)), "MpiIrecv", sender, tag, size)]
    for rank, plan in enumerate(plans):
        taken = {}
        for time, kind, peer, tag, number in sorted(plan):
            if kind == "MpiSend":
                run.add(rank, time, kind, peer, 0, tag, number)
            elif kind == "MpiIrecvRequest":
                taken[number] = int(time), *sent[peer, rank, tag].pop(0)
                run.add(rank, time, kind, number)
            else:
                posted, when, size = taken[number]
                run.add(rank, time, kind, peer, 0, tag, size, number)
                expected.append((peer, rank, when, posted, time, size))
    return run, sorted(expected)


@pytest.mark.parametrize("seed", range(3))
def test_messages_match_in_the_order_of_posting_however_the_work_is_split(tmp_path, monkeypatch, seed):
    run, expected = chatter(seed, count=1500)
    whole = archives.stored(anchor := run.write(tmp_path))
    for module, name, value in (
        (shards, "BLOCK_ROWS", 30),
        (matching, "STEP_ROWS", 50),
        (locations, "MAX_WINDOW", 4500),
    ):
        monkeypatch.setattr(module, name, value)
    split = archives.stored(anchor, "split", shard_size=(64, 30_000, None)[seed])
    assert rows(whole.table(MESSAGES).read(MESSAGE)) == rows(split.table(MESSAGES).read(MESSAGE)) == expected
    assert (states(whole), faults(whole)) == (states(split), faults(split))


def test_the_ends_that_wait_for_a_match_are_bounded(tmp_path, monkeypatch):
    run = Builder(2)
    for time in range(0, 2000, 2):
        run.events[0] += [("MpiSend", time, 1, 0, 1, 8), ("MpiSend", time, 1, 0, 2, 8)]
        run.add(1, time + 1, "MpiRecv", 0, 0, 1, 8)
    for module, name, value in (
        (shards, "BLOCK_ROWS", 30),
        (matching, "STEP_ROWS", 50),
        (matching, "MAX_WAITING", 200),
    ):
        monkeypatch.setattr(module, name, value)
    held, pair = [], matching._pair
    monkeypatch.setattr(matching, "_pair", lambda sends, *rest: held.append(len(sends)) or pair(sends, *rest))
    store = archives.stored(run.write(tmp_path))
    assert (store.manifest.records["messages"], faults(store)) == (1000, {"unmatched_sends": 1000})
    assert max(held) < 700


@pytest.mark.parametrize(("skew", "drift"), [(0, 0), (25_000_000, 0), (-3_000_000, 2e-5)])
def test_clocks_are_aligned_on_collectives(tmp_path, skew, drift):
    run, draw, exits = Builder(3), random.Random(1), []
    for step in range(1, 301):
        for rank in range(3):
            times = step * 10**7 - draw.randrange(10**6), step * 10**7 + 500 + draw.randrange(2000)
            run.collective(
                rank, *(time * (1 + drift * rank) + skew * rank for time in times), "MPI_Allreduce", ALLREDUCE
            )
            exits.append((rank, times[1]))
    store = archives.stored(anchor := run.write(tmp_path))
    found = np.array([row[:2] for row in pairs(store) if row[2:] == (numbering.MPI_COLLECTIVE, 0)])
    error = np.abs(found - sorted(exits))[:, 1]
    assert (error[:300].max(), error.max() < 2500, error.any()) == (0, True, bool(skew))
    archives.assert_agrees_with_otf2_print(anchor, store)


def test_ranks_that_missed_collectives_are_not_aligned_on_the_wrong_ones(tmp_path):
    run = Builder(2)
    for step in range(20):
        for rank in range(1 + (step > 0)):
            run.collective(rank, 1000 * step, 1000 * step + 10)
    assert not archives.stored(run.write(tmp_path)).table(LOCATIONS).read()["offset_ns"].any()


def test_the_input_is_an_anchor_of_any_name_or_its_folder(tmp_path):
    run = Builder()
    run.call(0, "main", 0, 10)
    anchor = run.write(tmp_path / "run", "my run.v2")
    for number, path in enumerate([anchor, anchor.parent, anchor.parent / "my run.v2"]):
        assert traceprism.ingest(path, tmp_path / str(number))["end_ns"] == 10
        assert traceprism.info(path)["trace"]["otf2_events"] == 2
    traceprism.export(tmp_path / "0", tmp_path / "0" / "again.otf2")
    assert traceprism.info(tmp_path / "0")["trace"]["name"] == anchor.name  # a result stays one
    shutil.copy(anchor, anchor.with_name("other.otf2"))
    with pytest.raises(traceprism.InputError, match="several OTF2 archives"):
        traceprism.ingest(anchor.parent, tmp_path / "refused")
