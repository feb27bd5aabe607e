"""Files that are broken, or past a limit."""

import gzip
import re

import pytest

import prv
import traceprism
from traceprism import InputError


def refusal(tmp_path, text, *overrides):
    (trace := tmp_path / "bad.prv").write_bytes(text)
    with pytest.raises(InputError) as caught:
        traceprism.ingest(trace, tmp_path / "out", traceprism.load_settings(None, overrides))
    assert not list(tmp_path.glob("out/**/*.parquet"))
    return str(caught.value).removeprefix(str(trace))


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("1:1:1:1:1:5:x:1", "not a whole number"),
        ("1:1:1:1:1:5:6.5:1", "not a whole number"),
        ("1:1:1:1:1:5:6", "must have 8 fields"),
        ("2:1:1:1:1:5:7", "type:value pairs"),
        ("3:1:1:1:1:5:6", "a message 15"),
        ("7:1:1:1:1:5:6:1", "not a Paraver record"),
        ("1:1:1:1:1:5:6:1:9", "must have 8 fields"),
        ("hello", "not a Paraver record"),
        ("1:1:1:4:1:5:6:1", "no such application, task or thread"),
        ("3:1:1:1:1:5:6:1:1:1:2:7:8:9:9", "no such application, task or thread"),
        ("1:1:1:1:1:-5:6:1", "time is negative"),
        ("2:1:1:1:1:5:7:18446744073709551616", "64 bits"),
        ("2:1:1:1:1:5:4294967296:1", "out of range"),
        pytest.param("2:1:1:1:1:5" + ":1:1" * 300_000, "longer than the limit", id="long"),
    ],
)
def test_a_bad_record_is_named_with_its_line(tmp_path, line, cause, pack):
    lines = prv.write(tmp_path / "t.prv", prv.messy_run(1)).read_bytes().splitlines()
    text = b"\n".join([*lines[:149], line.encode(), *lines[149:], b""])
    assert re.match(rf":150: .*{cause}.*--salvage", refusal(tmp_path, pack(text), "ingest.shard_size=5000"))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b"", "empty"),
        (b"\n\n", "empty"),
        (b"\x89PNG\r\n", "not a Paraver trace"),
        (b"#Paraver (01/02/2020 at 10:30):100_ns:1(2):1:2(1:1,", "cut off or malformed"),
        (b"#Paraver (x):1_ns:0:1:3(1:1,1:1)\n", "declares 3 tasks and lists 2"),
        (b"#Paraver (x):1_ns:0:2:1(1:1)\n", "declares 2 applications"),
        (b"#Paraver (x):1_ns:0:1:1(1:1)\r1:1:1:1:1:0:1:1\r", "carriage return alone"),
        (b"#Paraver (x):1_fs:0:1:1(1:1)\n", "unknown time unit"),
        (b"#Paraver (x):1_ns:0:1:1(999999999:1)\n", "limit of 16,777,216"),
        (b"#Paraver (x):1_ns:0:1:16777217(1:1)\n", "limit of 16,777,216"),
        (gzip.compress(prv.header(500).encode())[:40], "gzip stream is cut off"),
    ],
)
def test_a_bad_header_is_refused(tmp_path, text, cause):
    assert re.match(rf":1: .*{cause}", refusal(tmp_path, text))


@pytest.mark.parametrize("size", range(200_000, 200_140, 7))
def test_a_real_trace_cut_anywhere_is_refused(example, tmp_path, size):
    with gzip.open(example) as source:
        text = source.read(size)
    assert re.match(rf":{len(text.splitlines())}: the file is cut off", refusal(tmp_path, text))


def test_a_real_trace_cut_between_lines_is_refused(example, tmp_path):
    lines = gzip.decompress(example.read_bytes()).splitlines(keepends=True)
    assert refusal(tmp_path, b"".join(lines[:5000])).startswith(":5000: the file is cut off")


def test_a_broken_gzip_stream_is_refused(example, tmp_path):
    packed = example.read_bytes()
    assert re.match(r":\d{4,}: the gzip stream is cut off.*--salvage", refusal(tmp_path, packed[:300_000]))
    assert re.match(r":\d+: the gzip stream is damaged", refusal(tmp_path, packed[:-6] + b"xx" + packed[-4:]))


def test_a_state_that_lasts_the_whole_run_does_not_hide_a_cut(tmp_path):
    text = prv.header(2, 1000) + "1:1:1:1:1:0:1000:1\n2:2:1:2:1:0:40000001:1\n1:2:1:2:1:0:10:1\n"
    assert refusal(tmp_path, text.encode()).startswith(":4: the file is cut off after this line")


@pytest.mark.parametrize("shard_size", ["200kB", "10MB"])
def test_too_many_event_types_are_refused(tmp_path, shard_size):
    text = prv.header(1) + "".join(f"2:1:1:1:1:0:{number}:1\n" for number in range(65_537))
    assert "limit of 65,536" in refusal(tmp_path, text.encode(), f"ingest.shard_size={shard_size}")


def test_a_million_ranks_open(tmp_path):
    trace = prv.write(tmp_path / "t.prv", [prv.state(0, 0, 5), prv.state(999_999, 2, 9)])
    held = traceprism.ingest(trace, tmp_path / "out")
    assert (held["ranks"], held["threads"], held["end_ns"]) == (10**6, 10**6, 9)
