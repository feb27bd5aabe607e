"""Damaged archives are refused with a place, or salvaged. MUTATIONS multiplies the number of mutations."""

import json
import os
import random
import shutil

import pytest

import archives
import traceprism
from archives import ALLREDUCE, DOUBLE, GPU, OPENMP, Builder
from traceprism import InputError
from traceprism.store.store import STATES

SALVAGE = traceprism.load_settings(None, ["ingest.salvage=true"])


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """Three ranks for 40 us, with a little of every record that is read."""
    run = Builder(3)
    run.communicator(1, [2, 0])
    run.define("InterComm", 3, "between", 1, 2, 0, 0)
    run.define("SourceCodeLocation", 0, "a.c", 7)
    run.define("CallingContext", 0, run.region("solve"), 0, archives.NONE)
    run.metric(0, "PAPI_TOT_INS")
    run.metric(1, "power", value_type=DOUBLE, synchronous=False)
    run.define("MetricInstance", 2, 1, 0, 0, 0)
    run.define("RmaWin", 0, "halo", 0, 0)
    run.location(9, 0, GPU)
    run.call(9, "kernel", 5, 9, (6, "Metric", 2, 1.5))
    for rank in range(3):
        run.local[rank] += [("MappingTable", 6, {4: 0}), ("MappingTable", 5, [0, 1])]
        run.local[rank] += [("ClockOffset", 0, 0, 0.0), ("ClockOffset", 50_000, 2, 0.0)]
        for at in range(0, 40_000, 1000):
            inside = [(at + 1, "Metric", 0, at), (at + 2, "ThreadFork", OPENMP, 1), (at + 2, "ThreadTeamBegin", 5)]
            inside += [(at + 3, "ThreadTeamEnd", 5), (at + 3, "ThreadJoin", OPENMP), (at + 3, "ThreadCreate", 6, at)]
            inside += [
                (at + 4, "BufferFlush", at + 5),
                (at + 6, "CallingContextEnter", 0, 1),
                (at + 7, "CallingContextSample", 0, 1, 0),
                (at + 7, "CallingContextLeave", 0),
                (at + 8, "ThreadWait", 6, at),
            ]
            run.call(rank, "solve", at, at + 500, *inside)
            inside = [(at + 510, "MpiIrecvRequest", at), (at + 520, "MpiIsend", (rank + 1) % 3, 4, 1, 8, 1)]
            inside += [(at + 530, "NonBlockingCollectiveRequest", 2), (at + 540, "RmaPut", 0, 1, 8, 3)]
            inside += [(at + 550, "NonBlockingCollectiveComplete", 1, 4, 0, 8, 8, 2), (at + 560, "MpiIsendComplete", 1)]
            run.call(
                rank, "MPI_Sendrecv", at + 500, at + 600, *inside, (at + 590, "MpiIrecv", (rank - 1) % 3, 0, 1, 8, at)
            )
            run.collective(rank, at + 700, at + 800, "MPI_Allreduce", ALLREDUCE)
    return run.write(tmp_path_factory.mktemp("original"))


@pytest.fixture
def anchor(original, tmp_path):
    return shutil.copytree(original.parent, tmp_path / "run") / original.name


def shorten(path, share):
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        (
            "traces/1.evt",
            lambda data: data[:3000],
            r"1\.evt: byte (29\d\d|3000), after event \d+: the file is cut off; --salvage",
        ),
        ("traces/1.evt", lambda data: data[:-2], r"1\.evt: .* after event 1040: the file is cut off"),
        ("traces/1.evt", lambda data: data[:18] + data[-2:], "does not hold the events that it declares"),
        ("traces/1.evt", lambda data: data[:25] + b"\1" + data[26:], r"1\.evt: byte 29, after event 1: the time"),
        ("traces/1.evt", None, r"1\.evt: the file is missing"),
        ("traces/1.def", None, r"1\.def: the file is missing"),
        ("traces/1.def", lambda data: data[:30], r"1\.def: byte \d+: the file is cut off"),
        ("traces.def", lambda data: data[:200], r"traces\.def: byte \d+: the file is cut off"),
        ("traces.def", None, "its definitions, traces.def, are missing"),
        ("traces.otf2", lambda data: b"", "not the anchor file"),
        ("traces.otf2", lambda data: data[:1] + b"\x23" + data[2:], "big-endian"),
        ("traces.otf2", lambda data: data[:28] + b"\2" + data[29:], "SIONlib"),
    ],
)
def test_damage_is_refused_with_its_place(anchor, tmp_path, file, change, message):
    path = anchor.parent / file
    path.write_bytes(change(path.read_bytes())) if change else path.unlink()
    with pytest.raises(InputError, match=message):
        traceprism.ingest(anchor, tmp_path / "result")
    assert not (tmp_path / "result" / "store").exists()


@pytest.mark.parametrize(("share", "threads", "end"), [(0.8, {0, 2, 3}, 32_000), (0.1, {0, 3}, 39_800)])
def test_salvage_ends_the_run_at_the_damage_or_leaves_the_thread_out(anchor, share, threads, end):
    shorten(anchor.parent / "traces" / "1.evt", share)
    store = archives.stored(anchor, salvage=True)
    states = store.table(STATES).read()
    assert set(states["thread"].tolist()) == threads
    assert [states["end_ns"][states["thread"] == own].max() for own in threads] == [pytest.approx(end, abs=999)] * len(
        threads
    )
    assert "1.evt: byte" in store.manifest.salvaged


def test_every_output_of_a_salvaged_run_says_so(anchor, tmp_path):
    shorten(anchor.parent / "traces" / "1.evt", 0.8)
    summary = traceprism.analyze(anchor, tmp_path / "result", SALVAGE)
    assert "cut off" in (damage := summary["trace"]["salvaged"])
    traceprism.trim(tmp_path / "result", tmp_path / "cut.prv")
    for number, cut in enumerate([tmp_path / "result" / summary["trimmed"][0]["path"], tmp_path / "cut.prv"]):
        assert traceprism.ingest(cut, tmp_path / str(number))["salvaged"] == damage
    traceprism.export(tmp_path / "result", tmp_path / "all.json")
    assert damage in json.loads((tmp_path / "all.json").read_text())["otherData"]["partial"]


def mutated(data, draw):
    data = bytearray(data)
    for _ in range(draw.choice([1, 1, 2, 8])):
        at, size = draw.randrange(len(data) + 1), draw.choice([1, 1, 1, 1, 2, 8, 40])
        filler = draw.choice([draw.randbytes(size), bytes([draw.choice([0, 1, 2, 4, 5, 8, 12, 31, 127, 255])]) * size])
        data[at : at + draw.choice([size] * 6 + [0, 2 * size, len(data)])] = filler
    return bytes(data)


def test_mutations_give_a_store_or_a_message(anchor, tmp_path):
    traceprism.synthesize(ours := anchor.parent / "ours" / "ours.otf2", ranks=2, iterations=5)  # it has attributes
    files, outcomes = (
        {own: [own, *[own.with_suffix(".def")] * 4, *sorted(own.with_suffix("").iterdir())] for own in (anchor, ours)},
        set(),
    )
    for seed in range(120 * int(os.environ.get("MUTATIONS", "1"))):
        draw = random.Random(seed)
        path, result = draw.choice(files[trace := ours if seed % 7 == 0 else anchor]), tmp_path / "result"
        path.write_bytes(mutated(content := path.read_bytes(), draw))
        try:
            found = traceprism.ingest(trace, result, SALVAGE if seed % 2 else None)
            outcomes.add("salvaged" if found["salvaged"] else "read")
            if seed % 10 < 3:
                traceprism.export(result, result / f"again.{('prv', 'otf2', 'json')[seed % 10]}")
            if seed % 10 > 5 and found["end_ns"]:
                begin = draw.randrange(found["end_ns"])
                traceprism.trim(
                    result, result / "cut.otf2", begin=begin, end=begin + 5000, ranks=draw.choice([None, "0"])
                )
        except InputError as error:
            assert str(anchor.parent) in str(error) or "holds nothing" in str(error), seed
            outcomes.add("refused")
        except Exception as error:
            raise AssertionError(f"seed {seed}, in {path.name}") from error
        path.write_bytes(content)
        shutil.rmtree(result, ignore_errors=True)
    assert outcomes == {"read", "salvaged", "refused"}
