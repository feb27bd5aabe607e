"""Files as people really save them, and files that are broken."""

import gzip
import random
import re

import pytest

import prv
import traceprism
from traceprism import InputError

PCF = "STATES\n1    Running\n\nEVENT_TYPE\n9  50000001  MPI Point-to-point\nVALUES\n1  MPI_Envoyé\n"


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    trace = prv.write(tmp_path_factory.mktemp("clean") / "t.prv", prv.messy_run(1))
    trace.with_suffix(".pcf").write_text(PCF)
    return trace.read_bytes(), content(trace)


def content(trace):
    found = traceprism.info(trace)
    return found | {"trace": found["trace"] | {"name": None, "text_bytes": None, "other_records": None}}


FORMS = {
    "crlf": lambda text: text.replace(b"\n", b"\r\n"),
    "byte-order mark": lambda text: b"\xef\xbb\xbf" + text,
    "no final newline": lambda text: text.rstrip(),
    "blank lines": lambda text: b"\n" + text.replace(b"\n", b"\n \n\n"),
    "trailing blanks": lambda text: text.replace(b"\n", b" \t\n"),
    "comments": lambda text: text.replace(b"\n", b"\n# 1:2:3 \xff\n"),
}


@pytest.mark.parametrize("form", FORMS)
def test_text_forms_give_the_clean_result(clean, tmp_path, form):
    (trace := tmp_path / "t.prv").write_bytes(FORMS[form](clean[0]))
    trace.with_suffix(".pcf").write_bytes(FORMS[form](PCF.encode()))
    assert content(trace) == clean[1]


@pytest.mark.parametrize(
    ("name", "pcf", "pack"),
    [
        ("T.PRV", "T.PCF", bytes),
        ("a b.c+d.chop1.prv.gz", "a b.c+d.chop1.pcf", gzip.compress),
        ("packed.prv", "packed.pcf", gzip.compress),
        ("plain.prv.gz", "plain.pcf", bytes),
        ("members.prv.gz", "members.pcf", lambda text: gzip.compress(text[:999]) + gzip.compress(text[999:])),
    ],
)
def test_names_and_packing_give_the_clean_result(clean, tmp_path, name, pcf, pack):
    (tmp_path / name).write_bytes(pack(clean[0]))
    (tmp_path / pcf).write_text(PCF)
    assert content(tmp_path / name) == clean[1]


@pytest.mark.parametrize("end", [1, 10**15])
def test_a_wrong_duration_in_the_header_changes_nothing(clean, tmp_path, end):
    (trace := tmp_path / "t.prv").write_bytes(
        clean[0].replace(b"):0_ns", b"):%d_ns" % end).replace(b"#Paraver", b"#PARAVER")
    )
    trace.with_suffix(".pcf").write_text(PCF)
    assert content(trace) == clean[1]


@pytest.mark.parametrize("pcf", [None, b"", PCF.encode("latin-1")])
def test_without_readable_labels_only_names_differ(clean, tmp_path, pcf):
    (trace := tmp_path / "t.prv").write_bytes(clean[0])
    if pcf is not None:
        trace.with_suffix(".pcf").write_bytes(pcf)
    found = content(trace)
    assert found["trace"] == clean[1]["trace"]
    assert [call["total_ns"] for call in found["profile"]] == [call["total_ns"] for call in clean[1]["profile"]]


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
def test_a_bad_record_is_named_with_its_line(clean, tmp_path, line, cause, pack):
    lines = clean[0].splitlines()
    text = b"\n".join([*lines[:149], line.encode(), *lines[149:], b""])
    assert re.match(rf":150: .*{cause}", refusal(tmp_path, pack(text), "ingest.shard_size=5000"))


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
    assert re.match(r":\d{4,}: the gzip stream is cut off", refusal(tmp_path, packed[:300_000]))
    assert re.match(r":\d+: the gzip stream is damaged", refusal(tmp_path, packed[:-6] + b"xx" + packed[-4:]))


def test_mutated_files_are_read_or_refused(clean, tmp_path):
    outcomes = set()
    for seed in range(80):
        rng, text = random.Random(seed), bytearray(clean[0][: clean[0].index(b"\n", 3000) + 1])
        at = rng.randrange(len(text))
        text[at : at + rng.randrange(3)] = rng.choice([b"", b":", b"-", b"\n", b"0", b"7", b"9" * 25, b"\0", b"#"])
        (trace := tmp_path / f"{seed}.prv").write_bytes(text)
        try:
            outcomes.add(bool(traceprism.info(trace)["trace"]["records"]["states"]))
        except InputError as error:
            assert re.match(rf"{trace}:\d+: ", str(error))
            outcomes.add("refused")
    assert outcomes == {True, "refused"}
