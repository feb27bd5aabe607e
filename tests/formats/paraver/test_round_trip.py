"""The parser and the formatter, through ingest and export."""

import gzip

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import prv
import traceprism
from traceprism.formats.paraver import ingest

times = st.integers(0, 2**62) | st.integers(0, 1000)
ranks = st.integers(0, 2)
values = st.integers(-(2**63), 2**64 - 1) | st.sampled_from([0, -1, 2**63, 2**63 - 1, 10**18, 2**64 - 1])
types = st.integers(-(2**31), 2**32 - 1) | st.sampled_from([1, 2**32 - 1, -1])
pairs = st.lists(st.tuples(types, values), min_size=1, max_size=5)
records = st.lists(
    st.builds(prv.state, ranks, times, times, st.integers(-3, 40))
    | st.builds(lambda rank, time, own: prv.event(rank, time, *sum(own, ())), ranks, times, pairs)
    | st.builds(prv.message, ranks, ranks, times, times, st.integers(-5, 2**40), times)
    | st.builds(lambda time: (4, 1, 1, 1, 1, time, 91, 4, 0, -1, 0), times),
    max_size=30,
)


def round_trip(trace, folder, shard_size=None):
    overrides = [f"ingest.shard_size={shard_size}"] if shard_size else []
    held = traceprism.ingest(trace, folder / "store", traceprism.load_settings(None, overrides))
    traceprism.export(folder / "store", folder / "out.prv")
    return held, folder / "out.prv"


@settings(max_examples=60)
@given(records, st.integers(64, 600), st.booleans())
def test_any_records_in_any_order_come_back(tmp_path_factory, written, shard_size, compressed):
    folder = tmp_path_factory.mktemp("trip")
    trace = prv.write(folder / "t.prv", written, ranks=3, in_order=False)
    if compressed:
        trace.write_bytes(gzip.compress(trace.read_bytes()))
    held, out = round_trip(trace, folder, shard_size)
    back = prv.read(out)
    assert prv.atoms(back) == prv.atoms(written)
    assert prv.events_by_thread(back) == prv.events_by_thread(written)
    assert [record[5] for record in back] == sorted(record[5] for record in back)
    assert held["records"] == {
        "states": sum(record[0] == 1 for record in written),
        "events": sum((len(record) - 6) // 2 for record in written if record[0] == 2),
        "messages": sum(record[0] == 3 for record in written),
    }


def test_a_real_trace_comes_back_line_for_line_across_many_blocks(example, tmp_path, monkeypatch):
    monkeypatch.setattr(ingest, "BLOCK_SIZE", 300_000)
    _, out = round_trip(example, tmp_path, "2MB")
    assert sorted(out.read_bytes().splitlines()) == sorted(gzip.decompress(example.read_bytes()).splitlines())
    for suffix in (".pcf", ".row"):
        assert out.with_suffix(suffix).read_bytes() == example.with_suffix("").with_suffix(suffix).read_bytes()


@pytest.mark.parametrize(("unit", "ns"), [("", 1000), ("_us", 1000), ("_ms", 10**6), ("_ns", 1)])
def test_times_are_stored_in_nanoseconds_and_exported_in_their_unit(tmp_path, unit, ns):
    (trace := tmp_path / "t.prv").write_text(prv.header(1, 7, unit) + "1:1:1:1:1:2:7:1\n")
    held, out = round_trip(trace, tmp_path)
    assert (held["begin_ns"], held["end_ns"]) == (2 * ns, 7 * ns)
    assert out.read_text() == trace.read_text()


def test_several_applications_and_tasks_without_threads_keep_their_numbers(tmp_path):
    text = (
        "#Paraver (1/2/03 at 4:05):9:0:2:2(0:0,2:1),1(3:1),1\nc:1:1:2:1:-1\n#note\n1:0:1:2:2:0:9:1\n2:0:2:1:3:4:5:6\n"
    )
    (trace := tmp_path / "t.prv").write_text(text)
    held, out = round_trip(trace, tmp_path)
    assert (held["ranks"], held["threads"]) == (3, 5)
    assert out.read_text() == text


def test_export_can_compress(example, tmp_path):
    _, plain = round_trip(example, tmp_path)
    traceprism.export(tmp_path / "store", tmp_path / "packed.prv.gz")
    assert gzip.decompress((tmp_path / "packed.prv.gz").read_bytes()) == plain.read_bytes()
