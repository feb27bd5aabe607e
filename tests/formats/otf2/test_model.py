"""What the reader tells the model: operands, links, stacks, tracks, and the time that a metric is about."""

import pytest

import archives
import traceprism
from archives import ALLREDUCE, BCAST, CUDA, DOUBLE, GPU, MPI, NONE, OPENMP, SENSOR, Builder, faults, pairs
from stored import rows
from traceprism.formats.otf2 import shards, teams
from traceprism.formats.table import vocabulary_of
from traceprism.model.contexts import Frame
from traceprism.model.links import LinkKind
from traceprism.model.operations import Operation
from traceprism.model.tracks import NO_DEVICE, TrackKind
from traceprism.model.vocabulary import Role
from traceprism.spans.activity import UNKNOWN, Activity
from traceprism.spans.derive import derive_activity
from traceprism.store.store import LINKS

SAMPLING, REDUCE = 21, 12


def activity(store):
    derive_activity(store, vocabulary_of(store), store.path.parent)
    return Activity(store.path.parent)


def operands(store):
    return rows(activity(store).calls.read(["thread", "begin_ns", "communicator", "root", "bytes"]))


def links(store):
    return rows(store.table(LINKS).read())


def test_a_root_is_a_rank_of_the_whole_run(tmp_path):
    run = Builder(4)
    run.communicator(1, [3, 1])
    run.define("Group", 3, "", 5, MPI, 1, [2, 3])  # its events name the world's ranks
    run.define("Comm", 2, "global members", 3, NONE, 0)
    run.communicator(3, [0])
    run.define("InterComm", 4, "between", 2, 4, 0, 0)
    run.collective(1, 10, 11, "MPI_Bcast", BCAST, comm=1, root=0)
    run.collective(2, 20, 21, "MPI_Reduce", REDUCE, comm=2, root=2)
    run.collective(0, 30, 31, "MPI_Bcast", BCAST, comm=4, root=1)
    run.collective(1, 30, 31, "MPI_Bcast", BCAST, comm=4, root=NONE - 1)
    run.collective(3, 30, 31, "MPI_Bcast", BCAST, comm=4, root=NONE - 2)
    run.collective(0, 40, 41, "MPI_Allreduce", ALLREDUCE, root=0)
    found = [(thread, begin, root) for thread, begin, _, root, _ in operands(archives.stored(run.write(tmp_path)))]
    assert found == [(0, 30, 1), (0, 40, UNKNOWN), (1, 10, 3), (1, 30, 1), (2, 20, 2), (3, 30, UNKNOWN)]


@pytest.mark.parametrize("block_rows", [2, 1000])
def test_requests_link_their_starting_call_to_their_completion(tmp_path, monkeypatch, block_rows):
    run = Builder(2)
    run.communicator(1, [1, 0])
    run.call(0, "MPI_Isend", 10, 13, (11, "MpiIsend", 1, 0, 5, 64, 1))
    run.call(0, "MPI_Ibcast", 20, 23, (21, "NonBlockingCollectiveRequest", 2))
    run.call(0, "MPI_Irecv", 30, 33, (31, "MpiIrecvRequest", 3), (32, "MpiIrecvRequest", 4))
    run.call(0, "MPI_Test", 40, 43, (41, "MpiRequestTest", 3), (42, "MpiRequestCancelled", 4))
    done = (51, "MpiIrecv", 1, 0, 5, 8, 3), (52, "NonBlockingCollectiveComplete", BCAST, 1, 0, 0, 256, 2)
    run.call(0, "MPI_Waitall", 50, 60, *done, (53, "MpiIsendComplete", 1))
    run.call(1, "MPI_Send", 5, 7, (6, "MpiSend", 0, 0, 5, 8))
    run.call(1, "MPI_Mprobe", 10, 13, (12, "MpiProbe", 0, 0, 5, 1))
    run.call(1, "MPI_Imrecv", 20, 22, (21, "MpiImrecvRequest", 1, 1))
    run.call(1, "MPI_Wait", 30, 32, (31, "MpiImrecv", 1, 64))
    monkeypatch.setattr(shards, "BLOCK_ROWS", block_rows)
    store = archives.stored(run.write(tmp_path))
    receives = [(LinkKind.RECEIVE_REQUEST, 0, 30, 0, 51), (LinkKind.RECEIVE_REQUEST, 1, 20, 1, 31)]
    assert links(store) == [
        (LinkKind.SEND_REQUEST, 0, 10, 0, 53),
        *receives,
        (LinkKind.COLLECTIVE_REQUEST, 0, 20, 0, 52),
    ]
    assert [row for row in operands(store) if row[2]] == [(0, 20, 2, 1, 256)]
    assert (store.manifest.records["messages"], faults(store)) == (2, {})


def test_one_sided_calls_have_their_window_s_communicator_and_their_bytes(tmp_path):
    run = Builder(2)
    run.communicator(1, [1, 0])
    run.define("RmaWin", 0, "halo", 1, 0)
    run.local[0] += [("MappingTable", 8, {7: 0})]
    run.call(0, "MPI_Win_fence", 10, 13, (11, "RmaCollectiveBegin"), (12, "RmaCollectiveEnd", 0, 1, 7, NONE, 0, 0))
    run.call(0, "MPI_Put", 20, 23, (21, "RmaPut", 7, 0, 4096, 1))
    run.call(0, "MPI_Fetch_and_op", 30, 33, (31, "RmaAtomic", 7, 0, 0, 4, 8, 2))
    run.call(0, "MPI_Win_wait", 40, 43, (42, "RmaGroupSync", 1, 7, 1))
    expected = [(10, 2, UNKNOWN), (20, 2, 4096), (30, 2, 8), (40, 2, UNKNOWN)]
    assert [
        (begin, comm, size) for _, begin, comm, _, size in operands(archives.stored(run.write(tmp_path)))
    ] == expected


@pytest.mark.parametrize("split", [False, True])
def test_forks_link_to_their_members_and_those_to_the_join(tmp_path, monkeypatch, split):
    run, expected = Builder(2), []
    for rank in range(2):
        run.location(worker := 10 + rank, rank)
        run.local[worker] += [("MappingTable", 6, {0: 5})]
        for at in range(100 + rank, 3000, 100):
            run.events[rank] += [("ThreadFork", at, OPENMP, 2), ("ThreadTeamBegin", at + 1, 5)]
            run.events[rank] += [("ThreadTeamEnd", at + 50, 5), ("ThreadJoin", at + 60, OPENMP)]
            run.events[worker] += [("ThreadTeamBegin", at + 9, 0), ("ThreadTeamEnd", at + 70, 0)]
            expected += [(LinkKind.FORK, 2 * rank, at, 2 * rank + member, at + 1 + 8 * member) for member in (0, 1)]
            expected += [(LinkKind.JOIN, 2 * rank + m, at + 50 + 10 * m, 2 * rank, at + 60) for m in (0, 1)]
    run.events[0] += [("ThreadCreate", 4000, 9, 1), ("ThreadWait", 4900, 9, 1)]
    run.events[10] += [("ThreadBegin", 4100, 9, 1), ("ThreadEnd", 4800, 9, 1)]
    expected += [(LinkKind.FORK, 0, 4000, 1, 4100), (LinkKind.JOIN, 1, 4800, 0, 4900)]
    if split:
        monkeypatch.setattr(shards, "BLOCK_ROWS", 10)
        monkeypatch.setattr(teams, "WINDOW_ROWS", 5)
    assert links(archives.stored(run.write(tmp_path), shard_size=64 if split else None)) == sorted(expected)


def test_samples_and_calls_have_the_stacks_of_their_calling_contexts(tmp_path):
    run = Builder()
    run.define("SourceCodeLocation", 0, "/src/main.c", 7)
    run.define("SourceCodeLocation", 1, "/src/halo.c", 42)
    run.define("CallingContext", 4, run.region("main", SAMPLING), 0, NONE)
    run.define("CallingContext", 5, run.region("exchange", SAMPLING), 1, 4)
    run.define("CallingContext", 6, run.region("MPI_Wait"), NONE, 5)
    run.events[0] += [("CallingContextSample", 5, 5, 3, 0), ("CallingContextEnter", 10, 6, 2)]
    run.events[0] += [("CallingContextLeave", 20, 6), ("CallingContextSample", 30, 4, 1, 0)]
    store = archives.stored(run.write(tmp_path))
    stack, vocabulary = (Frame("main", "/src/main.c", 7), Frame("exchange", "/src/halo.c", 42)), vocabulary_of(store)
    (sample,) = (event.type for event in vocabulary.event_types if event.role == Role.SAMPLE)
    found = [(time, vocabulary.stack([(kind, value)])) for _, time, kind, value in pairs(store) if kind == sample]
    assert found == [(5, stack), (30, stack[:1])]
    assert [(site.name, site.callers) for site in activity(store).index.sites] == [("MPI_Wait", stack)]
    assert rows(Activity(tmp_path).bursts.read(["begin_ns", "end_ns"])) == [(5, 10), (20, 30)]


def test_a_thread_that_lo2s_shows_switched_out_does_not_compute(tmp_path):
    run = Builder()
    run.location(1, 0)
    run.define("CallingContext", 0, run.region("app"), NONE, NONE)
    run.define("CallingContext", 1, run.region("app (100)"), NONE, 0)
    run.add(0, 0, "ThreadBegin", 0, 2**64 - 1)
    for thread in (0, 1):
        for at in range(0, 80, 4):
            run.events[thread] += [("CallingContextEnter", at, context, 2) for context in (0, 1)]
            run.events[thread] += [("CallingContextLeave", at + 1, context) for context in (1, 0)]
    efficiency = traceprism.analyze(run.write(tmp_path / "run"), tmp_path / "result")["efficiency"]
    assert (efficiency["parallel_efficiency"], efficiency["load_balance"]) == (pytest.approx(20 / 77), 1)
    sites = activity(archives.stored(tmp_path / "run" / "traces.otf2")).index.sites
    assert [site.total_ns for site in sites if site.operation == Operation.SWITCHED_OUT] == [2 * 57]


def test_tracks_have_kinds_and_devices_and_regions_their_places(tmp_path):
    run, tau = Builder(), "int main() C [{heat_mpi.c} {9,1}-{80,1}]"
    for group in (1, 2):
        run.define("LocationGroup", group, "context", 2, 0, 0)
    for location, group, kind in ((1, 1, GPU), (2, 2, GPU), (3, 1, GPU), (5, 0, SENSOR)):
        run.location(location, group, kind)
    run.define("Location", 4, "CUDA[7:13]", GPU, 0, 0)
    run.define("Region", 0, "solve", "solve", "", 1, 2, 0, "/src/a.c", 10, 90)
    run.regions["solve"] = 0
    run.region(tau, MPI), run.region("kernel", CUDA)
    run.call(0, tau, 0, 9, (1, "Enter", "solve"), (2, "Leave", "solve"))
    vocabulary = vocabulary_of(store := archives.stored(run.write(tmp_path)))
    tracks = vocabulary.tracks()
    assert tracks["kind"].tolist() == [TrackKind.CPU_THREAD, *[TrackKind.DEVICE_STREAM] * 4, TrackKind.SENSOR]
    assert tracks["device"].tolist() == [NO_DEVICE, 0, 1, 0, 7, NO_DEVICE]
    found = [vocabulary.callee(row[2:]) for row in pairs(store) if row[3]]
    assert [callee.defined for callee in found] == [Frame(tau, "heat_mpi.c", 9), Frame("solve", "/src/a.c", 10)]
    assert {callee.operation for callee in found} == {Operation.FUNCTION}


def test_a_task_clock_counts_the_time_on_a_cpu(tmp_path):
    run = Builder()
    run.metric(0, "task-clock")
    run.metric(1, "PAPI_TOT_INS")
    run.call(0, "main", 0, 9, (1, "Metric", 0, 5), (1, "Metric", 1, 5))
    events = vocabulary_of(archives.stored(run.write(tmp_path))).event_types
    assert [event.label for event in events if event.cpu_time] == ["task-clock"]


def test_a_metric_may_be_about_the_interval_just_past(tmp_path):
    run = Builder(rate=10)
    for metric, (name, mode, unit) in enumerate([("energy", 32, "J"), ("use", 33, "%"), ("power", 33, "W")]):
        run.metric(metric, name, mode=mode, value_type=DOUBLE, synchronous=False, unit=unit)
    readings = [(time, "Metric", 0, 10.0) for time in range(21)]
    readings += [
        (time, "Metric", metric, value) for metric in (1, 2) for time, value in ((0, 0.0), (18, 100.0), (20, 0.0))
    ]
    run.call(0, "main", 0, 20, *sorted(readings))
    metrics = traceprism.analyze(run.write(tmp_path / "run"), tmp_path / "result")["metrics"]
    assert [signal["mean"] for signal in metrics["signals"]] == pytest.approx([100, 90, 90])
    assert [sensor["energy"] for sensor in metrics["energy"]] == pytest.approx([200, 180])
