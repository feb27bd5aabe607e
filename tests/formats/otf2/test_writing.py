"""OTF2 and Chrome output, and the batch commands on archives."""

import json
import os
import re
import time
from collections import Counter

import pytest

import archives
import prv
import traceprism
from stored import rows
from traceprism import InputError
from traceprism.formats import numbering
from traceprism.formats.otf2 import writer
from traceprism.store import stream
from traceprism.store.store import MESSAGES, STATES, Store

PROGRAM = {"ranks": 6, "iterations": 40, "inner": 5}


@pytest.fixture(scope="module")
def twins(tmp_path_factory):
    """One made-up run in both formats: their folder, and their summaries."""
    folder = tmp_path_factory.mktemp("twins")
    for suffix in ("prv", "otf2"):
        traceprism.synthesize(folder / f"run.{suffix}", **PROGRAM)
    return folder, *(traceprism.analyze(folder / f"run.{suffix}", folder / suffix) for suffix in ("prv", "otf2"))


def messages(store):
    return rows(store.table(MESSAGES).read([name for name in MESSAGES.columns if "cpu" not in name]))


def test_both_formats_give_the_same_loops_clusters_and_efficiencies(twins):
    folder, paraver, otf2 = twins
    assert otf2["efficiency"] == paraver["efficiency"]
    assert otf2["efficiency"]["transfer_efficiency"] and otf2["efficiency"]["useful_instructions"]
    loops = [
        [(r["begin_ns"], r["end_ns"], r["iterations"], r["efficiency"]) for r in own["regions"]] for own in twins[1:]
    ]
    assert loops[0] == loops[1] and loops[0][0][2] == 40
    clusters = [[(c["bursts"], c["time_share"]) for c in own["clustering"]["clusters"]] for own in twins[1:]]
    assert clusters[0] == clusters[1] and len(clusters[0]) >= 4
    assert messages(Store(folder / "prv" / "store")) == messages(Store(folder / "otf2" / "store"))


def test_a_cut_holds_the_same_in_both_formats(twins, tmp_path):
    folder, _, summary = twins
    assert archives.printed(folder / "otf2" / summary["trimmed"][0]["path"], "-Werror")
    found = []
    for suffix in ("prv", "otf2"):
        traceprism.trim(folder / "otf2", tmp_path / f"cut.{suffix}", begin="51.234ms", end="97ms")
        found.append(traceprism.analyze(tmp_path / f"cut.{suffix}", tmp_path / suffix))
    kinds = Counter(kind for kind, _, _ in archives.printed(tmp_path / "cut.otf2", "-Werror"))
    assert kinds["ENTER"] == kinds["LEAVE"] and kinds["MPI_SEND"] == found[0]["trace"]["records"]["messages"] > 0
    assert found[0]["efficiency"] == found[1]["efficiency"]


def test_an_export_is_read_back_alike_across_windows_chunks_and_flushes(tmp_path, monkeypatch):
    run = archives.Builder(2)
    run.call(1, "MPI_Irecv", 1, 2, (1, "MpiIrecvRequest", 1))  # posted long before its window
    for at in range(10, 9000, 10):
        run.call(0, "MPI_Send", at, at + 3, (at + 1, "MpiSend", 1, 0, 2, at))
        run.call(1, "MPI_Recv", at - 5, at + 4, (at + 2, "MpiRecv", 0, 0, 2, at))
    run.call(0, "MPI_Send", 9000, 9003, (9001, "MpiSend", 1, 0, 1, 8))
    run.call(1, "MPI_Wait", 9000, 9005, (9004, "MpiIrecv", 0, 0, 1, 8, 1))
    traceprism.ingest(anchor := run.write(tmp_path / "run"), tmp_path / "first")
    monkeypatch.setattr(writer, "has_segments", lambda store: False)
    monkeypatch.setattr(stream, "_WINDOW_ROWS", 500)
    monkeypatch.setattr(writer, "BUFFER_BYTES", 20_000)
    written = traceprism.export(tmp_path / "first", again := tmp_path / "out" / "again.otf2")
    assert written["bytes"] == sum(path.stat().st_size for path in again.parent.rglob("[!.]*.*"))
    assert [row for row in archives.printed(again, "-Werror") if "PROGRAM" not in row[0]] == archives.printed(anchor)
    first, second = Store(tmp_path / "first" / "store"), archives.stored(again)
    assert (messages(first), rows(first.table(STATES).read())) == (messages(second), rows(second.table(STATES).read()))

    traceprism.synthesize(long := tmp_path / "long" / "long.otf2", ranks=1, iterations=5000)
    assert (long.with_suffix("") / "0.evt").stat().st_size > writer.CHUNK
    archives.assert_agrees_with_otf2_print(long, archives.stored(long))


def test_a_paraver_trace_keeps_its_useful_time_as_otf2(analysed_example, tmp_path):
    folder, summary = analysed_example
    traceprism.trim(folder, cut := tmp_path / "cut.otf2", region=1, iterations=80)
    assert archives.printed(cut, "-Werror")
    found = traceprism.analyze(cut, tmp_path / "result")["efficiency"]
    assert found["useful_total_ns"] == summary["regions"][0]["efficiency"]["useful_total_ns"]


@pytest.mark.parametrize(("begin", "first"), [(None, 0), (203, 2), (206, 2), (210, 2), (260, 3)])
def test_a_paraver_collective_s_root_is_given_to_every_member(tmp_path, begin, first):
    """Rank 1 is late, so that a cut may begin with one rank in a broadcast that the other has left."""
    call, comm, is_root, roots = numbering.MPI_COLLECTIVE, numbering.COMMUNICATOR, numbering.IS_ROOT, [1, 2, 2, 1, 2, 1]
    records = [prv.state(rank, 0, 700) for rank in range(3)]
    for step, root in enumerate(roots):
        for rank in (1, 2):
            at, marked = 100 * step + 5 * (rank == 1), (is_root, 1) * (rank == root)
            records += [prv.event(rank, at + 1, call, 7, comm, 4, *marked), prv.event(rank, at + 50, call, 0)]
    trace = prv.write(tmp_path / "t.prv", records)
    trace.write_text(trace.read_text().replace("\n", "\nc:1:4:2:3:2\n", 1))
    trace.with_suffix(".pcf").write_text(f"EVENT_TYPE\n0 {call} MPI Collective Comm\nVALUES\n7 MPI_Bcast_c\n")
    traceprism.ingest(trace, tmp_path / "result")
    if begin:
        traceprism.trim(tmp_path / "result", tmp_path / "t.otf2", begin=begin)
    else:
        traceprism.export(tmp_path / "result", tmp_path / "t.otf2")
    for rank in (1, 2):
        ends = [text for kind, _, text in archives.shown(tmp_path / "t.otf2")[1][rank] if kind == "MPI_COLLECTIVE_END"]
        assert [int(re.search(r"BCAST.*Root: \d .*?<(\d)>", text)[1]) for text in ends] == roots[first:]


def test_chrome_slices_nest_and_text_stays_text(tmp_path):
    function, name = 60000019, 'a"b\\c</script>'
    records = [prv.state(0, 0, 9000), prv.event(0, 1001, function, 1), prv.event(0, 2000, 50000001, 1)]
    trace = prv.write(tmp_path / "t.prv", [*records, prv.event(0, 3000, function, 0), prv.event(0, 4000, 50000001, 0)])
    trace.with_suffix(".pcf").write_text(f"EVENT_TYPE\n0 {function} User function\nVALUES\n1 {name}\n")
    traceprism.ingest(trace, tmp_path / "result")
    traceprism.export(tmp_path / "result", tmp_path / "t.json")
    events = json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    slices = [(own["ph"], own["ts"], own.get("name")) for own in events if own["ph"] != "M"]
    assert slices == [("B", 1.001, name), ("B", 2, "MPI_Send"), ("E", 4, None), ("E", 4, None)]


def test_a_chrome_cut_has_calls_messages_clusters_and_iterations(twins, tmp_path):
    traceprism.trim(twins[0] / "otf2", tmp_path / "cut.json", iterations=2)
    events = json.loads((tmp_path / "cut.json").read_text())["traceEvents"]
    begun = Counter(own["name"] for own in events if own["ph"] == "B")
    assert (begun["MPI_Sendrecv"], begun["Cluster 1"] > 0) == (2 * 2 * 6, True)
    by_phase = {phase: Counter((own["tid"], own["pid"]) for own in events if own["ph"] == phase) for phase in "BE"}
    flows = [sorted(own["id"] for own in events if own["ph"] == phase) for phase in "sf"]
    assert by_phase["B"] == by_phase["E"] and flows[0] == flows[1] == list(range(24))
    assert {"Rank 5", "Thread 0: Iteration"} <= {own["args"]["name"] for own in events if own["ph"] == "M"}


@pytest.mark.parametrize("name", ["cut.otf2", "cut.json"])
def test_a_cut_fits_its_size_and_replaces_only_our_own(twins, tmp_path, name):
    for _ in range(2):
        cut = traceprism.trim(twins[0] / "otf2", tmp_path / name, max_size=100_000)
    assert 70_000 < cut["bytes"] == sum(path.stat().st_size for path in tmp_path.rglob("[!.]*.*")) <= 100_000
    (tmp_path / name).write_text("{}")
    with pytest.raises(InputError, match="choose another name"):
        traceprism.trim(twins[0] / "otf2", tmp_path / name)
    assert (tmp_path / name).read_text() == "{}"


def test_an_archive_never_replaces_its_source_or_a_folder_in_its_way(twins):
    for name in ("run.otf2", "prv.otf2"):
        with pytest.raises(InputError, match="choose another name"):
            traceprism.export(twins[0] / "otf2", twins[0] / name)


def test_sweep_and_submit_see_the_whole_archive(tmp_path):
    traceprism.synthesize(anchor := tmp_path / "in" / "solver-12" / "traces.otf2", ranks=2, iterations=10)
    for path in anchor.parent.rglob("*"):
        os.utime(path, (time.time() - 86400 * (path.name != "1.evt"),) * 2)
    assert traceprism.sweep(tmp_path / "in", tmp_path / "out")["waiting"] == [str(anchor)]
    (run,) = traceprism.sweep(tmp_path / "in", tmp_path / "out", traceprism.load_settings(None, ["sweep.settle=0"]))[
        "runs"
    ]
    assert (run["status"], run["program"]) == ("done", "solver")
    small = traceprism.submit(anchor.parent, tmp_path / "job", dry_run=True)
    os.truncate(anchor.with_suffix("") / "1.evt", 100 << 30)
    large = traceprism.submit(anchor.parent, tmp_path / "job", dry_run=True)
    assert large["ranks_per_node"] * large["threads"] > small["ranks_per_node"] * small["threads"]
