"""Exports and cuts of an archive's own records, against what otf2-print shows of the original."""

import json
import random
import re
import shutil
from collections import Counter

import pytest

import archives
import traceprism
from archives import ALLREDUCE, BCAST, NONE, OPENMP, Builder
from traceprism.formats.otf2 import edges, marks, segments

RANKS, STEPS, STEP = 3, 12, 1000


def varied_run(seed):
    """Every kind of pair, with ranks so far out of step that any edge splits some of them."""
    draw, run = random.Random(seed), Builder(RANKS)
    run.communicator(1, [2, 0])
    run.define("RmaWin", 0, "halo", 0, 1)
    run.metric(0, "PAPI_TOT_INS")
    for rank in range(RANKS):
        run.location(10 + rank, rank)
        run.local[rank] += [("MappingTable", 6, {7: 0})]
        run.events[rank] += [("ProgramBegin", 0, 0, []), ("Enter", 0, run.region("main")), ("RmaWinCreate", 1, 0)]
        for step in range(STEPS):
            _step(run, rank, step, STEP * step + draw.randrange(10, 300))
        end = STEP * STEPS + 100
        run.events[rank] += [("RmaWinDestroy", end, 0), ("Leave", end, run.region("main")), ("ProgramEnd", end, 0)]
    run.define("Group", 3, "", 4, OPENMP, 0, [0, 10, 1, 11, 2, 12])
    for rank in range(RANKS):
        run.define("Group", 4 + rank, "", 5, OPENMP, 0, [2 * rank, 2 * rank + 1])
        run.define("Comm", 2 + rank, f"team {rank}", 4 + rank, NONE, 0)
    return run


def _step(run, rank, step, at):
    right, left, request = (rank + 1) % RANKS, (rank - 1) % RANKS, 10 * step
    run.call(rank, "MPI_Irecv", at, at + 5, (at + 2, "MpiIrecvRequest", request))
    run.call(rank, "MPI_Isend", at + 10, at + 15, (at + 12, "MpiIsend", right, 7, step % 2, 100 + step, request + 1))
    run.call(rank, "MPI_Ibcast", at + 20, at + 25, (at + 22, "NonBlockingCollectiveRequest", request + 2))
    run.events[rank] += [("ThreadFork", at + 30, OPENMP, 2)]
    for thread, late in ((rank, 0), (10 + rank, 20)):
        run.add(thread, at + 40 + late, "ThreadTeamBegin", 2 + rank)
        lock = (at + 70, "ThreadAcquireLock", OPENMP, 1, step), (at + 90, "ThreadReleaseLock", OPENMP, 1, step)
        run.call(thread, "parallel", at + 45 + late, at + 140 - late, *lock)
        run.add(thread, at + 150 - late, "ThreadTeamEnd", 2 + rank)
    run.events[rank] += [("ThreadJoin", at + 160, OPENMP)]
    run.call(rank, "MPI_Put", at + 170, at + 200, (at + 175, "RmaPut", 0, right, 8, step))
    run.call(rank, "MPI_Test", at + 210, at + 220, (at + 212, "MpiRequestTest", request))
    fence = (at + 231, "RmaCollectiveBegin"), (at + 240, "RmaOpCompleteBlocking", 0, step)
    run.call(rank, "MPI_Win_fence", at + 230, at + 400, *fence, (at + 390, "RmaCollectiveEnd", 0, 1, 0, NONE, 0, 0))
    done = (at + 420, "MpiIrecv", left, 0, step % 2, 100 + step, request), (at + 430, "MpiIsendComplete", request + 1)
    broadcast = at + 440, "NonBlockingCollectiveComplete", BCAST, 0, step % RANKS, 0, step, request + 2
    run.call(rank, "MPI_Waitall", at + 410, at + 450, *done, broadcast)
    if rank != 1:  # the two threads of rank 0 take turns
        thread = 10 if rank == 0 and step % 2 else rank
        reduction = (at + 461, "MpiCollectiveBegin"), (at + 590, "MpiCollectiveEnd", 12, 1, 0, step, 0)
        run.call(thread, "MPI_Reduce", at + 460, at + 600, *reduction)


@pytest.fixture(scope="module")
def ingested(tmp_path_factory):
    """The anchor, and its results with segments of the usual size and with tiny ones."""
    folder = tmp_path_factory.mktemp("varied")
    traceprism.ingest(anchor := varied_run(0).write(folder / "run"), folder / "usual")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(segments, "SEGMENT_EVENTS", 7)
        traceprism.ingest(anchor, folder / "tiny")
    return anchor, folder / "usual", folder / "tiny"


def test_an_export_has_the_same_records_with_the_original_gone(tmp_path):
    run = varied_run(1)
    run.local[1] += [("ClockOffset", 0, 5, 0.0), ("ClockOffset", 9000, 70, 0.0)]
    run.events[11] += [("BufferFlush", 20_000, 20_500), ("ProgramBegin", 20_000, 0, [1] * 3000)]
    copy = shutil.copytree((anchor := run.write(tmp_path / "run")).parent, tmp_path / "copy")
    traceprism.ingest(copy, tmp_path / "result")
    shutil.rmtree(copy)
    traceprism.export(tmp_path / "result", tmp_path / "again.otf2")
    archives.assert_same_records(anchor, tmp_path / "again.otf2")


def numbered(events, kind, pattern):
    """By location, the number that tells apart the records of one kind."""
    found = {at: [int(re.search(pattern, text)[1]) for k, _, text in rows if k == kind] for at, rows in events.items()}
    return {location: numbers for location, numbers in found.items() if numbers}


@pytest.mark.parametrize("seed", range(12))
def test_a_cut_has_no_halves_and_loses_nothing_whole(ingested, tmp_path, monkeypatch, seed):
    (anchor, usual, tiny), draw = ingested, random.Random(seed)
    begin = draw.randrange(STEP * (STEPS - 1))
    end, ranks = min(begin + draw.randrange(50, 5 * STEP), STEP * STEPS), "0,2" if seed % 4 == 3 else None
    traceprism.trim(usual, cut := tmp_path / "cut.otf2", begin=begin, end=end, ranks=ranks)
    assert archives.halves(cut) == archives.halves(anchor) == set()
    assert archives.is_accepted(cut) == archives.is_accepted(anchor)
    monkeypatch.setattr(edges, "PIECE_SEGMENTS", 1 + seed % 3)
    traceprism.trim(tiny, tmp_path / "pieces.otf2", begin=begin, end=end, ranks=ranks)
    shown = archives.shown(cut)
    assert shown == archives.shown(tmp_path / "pieces.otf2")

    whole, kept = archives.shown(anchor)[1], shown[1]
    assert {at % 10 for at in kept} == ({0, 2} if ranks else {0, 1, 2})
    assert all(begin <= time <= end for rows in kept.values() for _, time, _ in rows)
    times = {
        (at, kind): [row[1] for row in rows if row[0] == kind] for at, rows in whole.items() for kind, _, _ in rows
    }
    for rank in [2] if ranks else range(RANKS):
        ends = zip(times[rank, "MPI_ISEND"], times[(rank + 1) % RANKS, "MPI_IRECV"], strict=True)
        expected = [100 + step for step, (sent, received) in enumerate(ends) if begin <= sent and received <= end]
        assert numbered(kept, "MPI_ISEND", r"Length: (\d+)").get(rank, []) == expected

    def reductions(location):
        return zip(times[location, "MPI_COLLECTIVE_BEGIN"], times[location, "MPI_COLLECTIVE_END"], strict=True)

    parts = zip(sorted([*reductions(0), *reductions(10)]), reductions(2), strict=True)
    expected = [
        step for step, both in enumerate(parts) if all(left > begin and entered < end for entered, left in both)
    ]
    found = numbered(kept, "MPI_COLLECTIVE_END", r"Sent: (\d+)")
    assert sorted(found.get(0, []) + found.get(10, [])) == found.get(2, []) == expected


def test_edges_reopen_pauses_and_contexts_and_share_out_counters(tmp_path):
    run = Builder()
    run.metric(0, "total")
    run.metric(1, "increase", mode=32)
    for context, name in enumerate(["main", "solve", "inner"]):
        run.define("CallingContext", context, run.region(name), NONE, context - 1 if context else NONE)
    run.events[0] += [("Metric", 0, 0, 1000), ("Metric", 0, 1, 0), ("CallingContextEnter", 0, 0, 2)]
    run.events[0] += [("CallingContextSample", 5, 2, 3, 0), ("MeasurementOnOff", 10, 2), ("MeasurementOnOff", 30, 1)]
    run.events[0] += [("CallingContextSample", 40, 2, 0, 0), ("Metric", 100, 0, 2000), ("Metric", 100, 1, 500)]
    run.events[0] += [("CallingContextEnter", 100, 1, 2), ("Metric", 200, 0, 4000), ("Metric", 200, 1, 800)]
    run.events[0] += [("CallingContextLeave", 200, 1)]
    traceprism.ingest(run.write(tmp_path / "run"), tmp_path / "result")
    traceprism.trim(tmp_path / "result", tmp_path / "cut.otf2", begin=20, end=150)
    definitions, events = archives.shown(tmp_path / "cut.otf2")
    assert any("Global Offset: 20, Length: 130" in line for line in definitions)
    found = [
        (kind.split("_")[-1], time, *re.findall(r"(?:UINT64;|Distance:) (\d+)", text)) for kind, time, text in events[0]
    ]
    assert found == [
        *[("METRIC", 20, "1200"), ("METRIC", 20, "0"), ("ENTER", 20, "2"), ("OFF", 20), ("OFF", 30)],
        *[("SAMPLE", 40, "3"), ("METRIC", 100, "2000"), ("METRIC", 100, "400"), ("ENTER", 100, "2")],
        *[("METRIC", 150, "3000"), ("METRIC", 150, "400"), ("LEAVE", 150)],
        *[("METRIC", 150, "3000"), ("METRIC", 150, "0"), ("LEAVE", 150)],
    ]


def test_marks_are_added_metrics_whatever_ids_a_location_maps(tmp_path, monkeypatch):
    run = Builder(2)
    run.metric(0, "PAPI_TOT_INS")
    run.local[1] += [("MappingTable", 5, {1: 0, 2: 0})]  # the ids that the marks get
    for rank in range(2):
        for at in range(0, 40_000_000, 1_000_000):
            run.add(rank, at + 900_000, "Metric", rank, at)
            run.collective(rank, at + 900_000, at + 1_000_000, "MPI_Allreduce", ALLREDUCE)
    traceprism.analyze(run.write(tmp_path / "run"), tmp_path / "result")
    monkeypatch.setattr(marks, "RUN_ROWS", 1)
    traceprism.trim(tmp_path / "result", cut := tmp_path / "cut.otf2", iterations=3)
    assert archives.is_accepted(cut)
    for events in archives.shown(cut)[1].values():
        readings = [
            re.search(r'"(.*)" <\d+>; \w+; (\d+)', text).groups() for kind, _, text in events if kind == "METRIC"
        ]
        iterations = [int(value) for name, value in readings if name == "Iteration"]
        assert iterations == [*range(iterations[0], iterations[0] + 3), 0]
        assert Counter(name for name, _ in readings)["Cluster ID"] == 6
        assert (events[0][0], events[-1][0]) == ("PROGRAM_BEGIN", "PROGRAM_END")


def test_a_store_without_the_records_and_a_cut_by_event_type_are_converted(tmp_path):
    run = Builder(3)
    run.communicator(1, [2, 0])
    for rank in (0, 2):
        run.collective(rank, 10, 20, "MPI_Bcast_c", BCAST, comm=1, root=0)
    traceprism.ingest(run.write(tmp_path / "run"), result := tmp_path / "result")
    traceprism.trim(result, tmp_path / "types.otf2", event_types="50000002,50100001-50100005")
    manifest = json.loads((path := result / "store" / "manifest.json").read_text())
    manifest["parts"] = {name: parts for name, parts in manifest["parts"].items() if not name.startswith("otf2_")}
    path.write_text(json.dumps(manifest))
    traceprism.export(result, tmp_path / "old.otf2")
    for name in ("types.otf2", "old.otf2"):
        assert archives.is_accepted(tmp_path / name)
        assert numbered(archives.shown(tmp_path / name)[1], "MPI_COLLECTIVE_END", r"Root: (\d+)") == {0: [0], 2: [0]}
