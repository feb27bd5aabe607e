"""Chrome trace JSON as it is really written, and PyTorch cuts."""

import gzip
import json
import random
from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpu
import traceprism
from gpu import TIMES, Rank, analysed, rows, training, write_ranks
from traceprism import InputError, load_settings
from traceprism.api.stages import derive_model
from traceprism.formats.chrome import kernels, shard
from traceprism.spans.activity import Activity
from traceprism.store.store import LINKS, Store


def model(trace, *settings):
    """The calls, bursts and launches of a trace, and the reader's counts."""
    folder = next(path for n in range(99) if not (path := trace.with_name(f"store-{n}")).exists())
    traceprism.ingest(trace, folder, load_settings(None, list(settings)))
    (folder / "model").mkdir()
    derive_model(store := Store(folder / "store"), folder / "model")
    activity = Activity(folder / "model")
    calls, bursts, links = (
        sorted(zip(*(column.tolist() for column in table.read(names).values()), strict=True))
        for table, names in (
            (activity.calls, ["thread", "begin_ns", "end_ns", "site"]),
            (activity.bursts, ["thread", "begin_ns", "end_ns"]),
            (store.table(LINKS), None),
        )
    )
    named = sorted((*call[:3], activity.sites[call[3]].name) for call in calls)
    return named, bursts, links, {name: count for name, count in store.manifest.faults.items() if count}


@pytest.fixture
def clean(tmp_path):
    return training(4, load=300).write(tmp_path / "clean.json", 0)


def test_calls_bursts_and_launches(tmp_path):
    rank = Rank()
    rank.span("aten::mm", 10, 20)
    rank.work("gemm", 40, 5, launched=15)
    rank.span("not work", 0, 99, "gpu_user_annotation", 7, device=0)
    calls, bursts, links, faults = model(rank.write(tmp_path / "t.json"))
    assert calls == [(0, 0, 20_000, "aten::mm"), (0, 5_000, 8_000, "cudaLaunchKernel"), (1, 30_000, 35_000, "gemm")]
    assert bursts == [(0, 0, 5_000), (0, 8_000, 20_000), (1, 30_000, 35_000)]
    assert links == [(6, 0, 5_000, 1, 30_000)] and not faults


def shuffled(document):
    random.Random(0).shuffle(document["traceEvents"])
    return json.dumps(document).encode()


def as_in_2021(document):
    names = {"cpu_op": "Operator", "user_annotation": "Operator", "kernel": "Kernel", "cuda_runtime": "Runtime"}
    for event in document["traceEvents"]:
        event |= {
            "cat": names[event["cat"]],
            "tid": f"stream {event['tid']}" if event["pid"] == 0 else str(event["tid"]),
        }
    return json.dumps(document).encode()


FORMS = {
    "indented, with CRLF and a BOM": lambda document: (
        b"\xef\xbb\xbf" + json.dumps(document, indent=2).replace("\n", "\r\n").encode()
    ),
    "sorted keys, no spaces": lambda document: json.dumps(document, sort_keys=True, separators=(",", ":")).encode(),
    "gzip": lambda document: gzip.compress(json.dumps(document).encode()),
    "a bare list, left open": lambda document: json.dumps(document["traceEvents"])[:-1].encode() + b",\n",
    "shuffled": shuffled,
    "2021": as_in_2021,
}


@pytest.mark.parametrize("form", FORMS)
def test_any_layout_in_any_shares_gives_the_same(clean, monkeypatch, form):
    expected = model(clean)
    clean.with_name("other.JSON").write_bytes(FORMS[form](json.loads(clean.read_text())))
    monkeypatch.setattr(shard, "BLOCK", 700)
    monkeypatch.setattr(shard, "MAX_EVENT", 900)
    monkeypatch.setattr("traceprism.formats.slices.ingest.WINDOW_ROWS", 8)
    assert model(clean.with_name("other.JSON"), "ingest.shard_size=1013") == expected


@given(st.decimals(-(10**15), 10**15, places=4), st.sampled_from(["{}", '"{}"', "{:e}"]))
def test_times_are_exact_to_the_nanosecond(time, form):
    text = np.frombuffer(
        bytearray(f'{{"ph":"X","ts":{form.format(time)}}}'.encode() + bytes(kernels.PADDING)), np.uint8
    )
    found, totals = np.zeros((2, kernels.FIELDS), np.int64), np.zeros(7, np.int64)
    kernels.scan(text, len(text) - kernels.PADDING, len(text), kernels.member_table(), found, totals)
    assert abs(Decimal(int(found[0, kernels.TIME])) - 1000 * time) <= (Decimal("0.5") if abs(time) < 10**14 else 1)


@pytest.mark.parametrize("shard_size", [10**6, 1013])
@pytest.mark.parametrize(
    "broken", [b'"a "quoted" name"', b'"one " quote"', b'"two\nlines"', b'"x", "args": {"a": [1}', b'"x", "ts": null']
)
def test_a_broken_event_is_skipped_and_counted(clean, broken, shard_size):
    event = b'{"ph": "X", "cat": "cpu_op", "pid": 1, "tid": 1, "ts": 1500, "dur": 1, "name": %s}, ' % broken
    text = clean.read_bytes()
    at = text.index(b'{"ph"', 3000)
    clean.with_name("t.json").write_bytes(text[:at] + event + text[at:])
    assert model(clean.with_name("t.json"), f"ingest.shard_size={shard_size}") == (
        *model(clean)[:3],
        {"broken_events": 1},
    )


def test_names_survive_bad_bytes_and_lose_addresses(tmp_path):
    rank = Rank()
    for at, name in enumerate(
        ["BAD", "PATH(3): f", "<built-in method of X object at 0x7f01>", "<built-in method of X object at 0x9>"]
    ):
        rank.span(name, at + 1, 1, "python_function")
    path = rank.write(tmp_path / "t.json")
    path.write_bytes(path.read_bytes().replace(b"BAD", b"caf\xe9").replace(b"PATH", rb"C:\Users\a.py"))
    assert [call[3] for call in model(path)[0]] == ["caf\ufffd", "f", *["<built-in method of X object>"] * 2]


def test_slices_that_cross_are_made_to_nest(tmp_path):
    rank = Rank()
    for name, begin, end in [("a", 0, 100), ("sticks out", 90, 101), ("long", 40, 200), ("inside", 50, 60)]:
        rank.span(name, begin, end - begin)
    calls = {name: (begin // 1000, end // 1000) for _, begin, end, name in model(rank.write(tmp_path / "t.json"))[0]}
    assert calls == {"a": (0, 100), "sticks out": (90, 100), "long": (100, 200), "inside": (50, 60)}


def test_begins_and_ends_are_paired_across_shares(tmp_path):
    traceprism.synthesize(tmp_path / "t.prv", ranks=2, iterations=20)
    traceprism.ingest(tmp_path / "t.prv", tmp_path / "out")
    traceprism.export(tmp_path / "out", tmp_path / "t.json")
    calls, *_, faults = model(tmp_path / "t.json")
    assert model(tmp_path / "t.json", "ingest.shard_size=1013")[0] == calls and not faults
    assert len(calls) == (tmp_path / "t.json").read_text().count('"ph":"B"') and {call[0] for call in calls} == {0, 1}


def test_ranks_share_one_clock_and_keep_their_numbers(tmp_path):
    training(2, start=5000).write(tmp_path / "run/a.json", 3, 4, baseTimeNanoseconds=10**18)
    training(2, start=1000).write(tmp_path / "run/b.json", 1, 4, baseTimeNanoseconds=10**18 + 4_000_000)
    (tmp_path / "run/config.json").write_text('{"lr": 0.1}')
    result = analysed(tmp_path / "run")
    assert rows(result.devices(), "rank", "begin_ns") == [(1, 10_000), (3, 10_000)]
    assert result["trace"]["set_aside"]["missing_ranks"] == 2


def test_what_is_not_one_run_is_refused(tmp_path):
    training(2).write(tmp_path / "twice/a.json", 0, 2)
    training(2).write(tmp_path / "twice/b.json", 0, 2)
    training(2).write(tmp_path / "apart/a.json")
    training(2, start=10**7).write(tmp_path / "apart/b.json")
    Rank().write(tmp_path / "empty.json")
    for name, message in [
        ("twice", "is of rank 0, and so is a.json"),
        ("apart", "at the same time"),
        ("empty.json", "holds no kernel"),
    ]:
        with pytest.raises(InputError, match=message):
            traceprism.ingest(tmp_path / name, tmp_path / f"out-{name}")


@pytest.mark.parametrize("end", [-1, -2, -40, -3000])
def test_a_file_that_is_cut_off_is_refused_or_salvaged(clean, end):
    clean.write_bytes(clean.read_bytes()[:end].rstrip(b"}") if end == -1 else clean.read_bytes()[:end])
    with pytest.raises(InputError, match=r"clean\.json: the file is cut off.*--salvage"):
        traceprism.info(clean)
    assert "cut off" in traceprism.info(clean, salvage=True)["trace"]["salvaged"]


@pytest.mark.parametrize("ranks", [1, 3])
def test_a_cut_is_a_pytorch_trace(tmp_path, ranks):
    run = [training(12, load=300), *(training(12, others_load=300) for _ in range(ranks - 1))]
    result = analysed(write_ranks(tmp_path / "run", run))
    traceprism.trim(result, cut := tmp_path / "cut.json", begin="1420us", end="7100us")
    for rank in range(ranks):
        document = json.loads((cut if ranks == 1 else tmp_path / f"cut/rank-{rank}.json").read_text())
        assert document["distributedInfo"] == {"rank": rank, "world_size": ranks}
        kept = [event for event in run[rank].events if 2420 <= event["ts"] < 8100]
        written = [event for event in document["traceEvents"] if event["ph"] == "X"]
        assert sorted(written, key=json_key) == sorted(kept, key=json_key)
    again = analysed(cut)
    assert rows(again.devices(), "rank", TIMES[0]) == [(rank, 4_000_000) for rank in range(ranks)]
    assert again["collectives"]["late_ranks"] == [0] * (ranks > 1)
    assert json.loads((result.path / result["trimmed"][0]["path"]).read_text())["traceEvents"]


def json_key(event):
    return event["ts"], event["name"]


@pytest.mark.parametrize("suffix", [".prv", ".otf2"])
def test_an_export_to_another_format_keeps_the_devices(tmp_path, suffix):
    result = analysed(write_ranks(tmp_path / "run", [training(load=300), training(others_load=300)]))
    traceprism.export(result, tmp_path / f"back{suffix}")
    assert rows(analysed(tmp_path / f"back{suffix}").devices(), "rank", *TIMES) == rows(
        result.devices(), "rank", *TIMES
    )


def test_a_sweep_takes_a_folder_of_ranks_as_one_run_and_others_singly(tmp_path):
    (tmp_path / "traces").mkdir()
    write_ranks(tmp_path / "traces/job", [training(), training()])
    for name in ("first", "second"):
        training().write(tmp_path / f"traces/{name}.pt.trace.json", 0)
    for rank in (0, 1):
        gpu.write_export(tmp_path / f"traces/nsys/{rank}.sqlite", [training()], mpi_ranks=[rank])
    (tmp_path / "traces/notes.json").write_text("{}")
    runs = traceprism.sweep(tmp_path / "traces", tmp_path / "out", load_settings(None, ["sweep.settle=0"]))["runs"]
    assert sorted((run["program"], run["ranks"]) for run in runs) == [
        ("first", 1),
        ("job", 2),
        ("nsys", 2),
        ("second", 1),
    ]
    assert "traceprism-job" in traceprism.submit(tmp_path / "traces/job", tmp_path / "sent", dry_run=True)["script"]
