"""The readable part of a damaged file."""

import gzip
import re
import tempfile
from dataclasses import replace
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import zarr

import prv
import traceprism
from traceprism.formats.paraver.source import MAX_RECORD_LINE
from traceprism.store.store import Store

SALVAGE = traceprism.load_settings(None, ["ingest.salvage=true"])
RECORDS = sorted(prv.messy_run(3, steps=150), key=lambda record: record[5])
LINES = (prv.header(3, max(own[6] for own in RECORDS if own[0] == 1)) + prv.text(RECORDS)).encode().splitlines(True)
WHOLE = b"".join(LINES)


def salvage(parent, content, sizes=(7001, None)):
    """The manifest and the records, which must be the same at each shard size."""
    found = []
    for size in sizes:
        folder = Path(tempfile.mkdtemp(dir=parent))
        (folder / "t.prv").write_bytes(content)
        settings = traceprism.Settings(ingest={"salvage": True, "shard_size": size})
        traceprism.ingest(folder / "t.prv", folder / "out", settings)
        store = Store(folder / "out" / "store")
        listed = {f"{table}/{part[0]}" for table, parts in store.manifest.parts.items() for part in parts}
        assert {str(path.relative_to(store.path)) for path in store.path.rglob("*.parquet")} == listed
        traceprism.export(folder / "out", folder / "back.prv")
        found.append((replace(store.manifest, parts={}), prv.atoms(prv.read(folder / "back.prv"))))
    assert all(own == found[0] for own in found)
    return found[0]


def until(count):
    """The first records, with states ending where those do."""
    end = max(own[5] for own in RECORDS[:count] if own[0] != 3)
    return prv.atoms([(*own[:6], min(own[6], end), own[7]) if own[0] == 1 else own for own in RECORDS[:count]])


@pytest.mark.parametrize("content", [WHOLE, WHOLE.rstrip(), gzip.compress(WHOLE.rstrip())], ids=range(3))
def test_a_whole_file_is_not_marked(tmp_path, content):
    manifest, records = salvage(tmp_path, content)
    assert (manifest.salvaged, records) == (None, prv.atoms(RECORDS))


@pytest.mark.parametrize("lost", [1, 2, 3, 9])
def test_a_file_cut_in_a_line_loses_that_line_even_if_it_parses(tmp_path, lost):
    manifest, records = salvage(tmp_path, b"".join(LINES[:700])[:-lost])
    assert manifest.salvaged.startswith("t.prv:700: the file is cut off in this line")
    assert records == until(698)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_bad_lines_are_left_out_whole(tmp_path, pack):
    bad = [b"2:1:1:1:1:5:7:-1:7:18446744073709551615:7:x\n", b"1:1:1:9:1:5:6:1\n", b"3:1:1:1:1:5:6\n", b"\xff\0\n"]
    manifest, records = salvage(tmp_path, pack(b"".join([*LINES[:99], *bad[:3], *LINES[99:], bad[3]])))
    assert manifest.salvaged.startswith("t.prv:100: a field is not a whole number; this and later bad lines, 4 in all")
    assert (manifest.faults["bad_lines"], records) == (4, prv.atoms(RECORDS))


@pytest.mark.parametrize("size", [MAX_RECORD_LINE - 30, MAX_RECORD_LINE + 1, 3 * MAX_RECORD_LINE])
@pytest.mark.parametrize("at_the_end", [False, True])
def test_zeros_left_by_a_file_system(tmp_path, size, at_the_end):
    content = b"".join([*LINES[:500], bytes(size), *LINES[500:] * (not at_the_end)])
    manifest, records = salvage(tmp_path, content, (300_000, 10**7))
    assert manifest.salvaged.startswith("t.prv:501: ")
    assert records == (until(499) if at_the_end else prv.atoms(RECORDS[:499] + RECORDS[500:]))


def test_a_gzip_stream_that_is_cut_off(tmp_path):
    packed = gzip.compress(WHOLE)
    manifest, records = salvage(tmp_path, packed[: len(packed) // 2])
    line = int(re.match(r"t.prv:(\d+): the gzip stream is cut off", manifest.salvaged)[1])
    assert line > 0.45 * len(LINES)
    assert records == until(line - 2)


def test_a_garbled_gzip_stream_is_trusted_up_to_its_first_bad_line(tmp_path):
    packed = gzip.compress(WHOLE, compresslevel=0)
    manifest, records = salvage(tmp_path, packed.replace(LINES[600], b"?" + LINES[600][1:]))
    assert manifest.salvaged.startswith("t.prv:600: the gzip stream is damaged")
    assert records == until(599)


def test_a_salvaged_run_has_the_loop_of_the_whole_and_its_outputs_say_so(example, analysed_example, tmp_path):
    (trace := tmp_path / "t.prv.gz").write_bytes(example.read_bytes()[: example.stat().st_size // 2])
    summary = traceprism.analyze(trace, tmp_path / "out", SALVAGE)
    (loop,), (whole,) = summary["regions"], analysed_example[1]["regions"]
    assert loop["iterations"] == pytest.approx(40, abs=3)
    assert loop["begin_ns"] == pytest.approx(whole["begin_ns"], abs=whole["period_ns"])
    assert loop["period_ns"] == pytest.approx(whole["period_ns"], rel=0.1)
    traceprism.export(tmp_path / "out", tmp_path / "back.prv")
    for number, path in enumerate([tmp_path / "back.prv", tmp_path / "out" / summary["trimmed"][0]["path"]]):
        assert traceprism.ingest(path, tmp_path / str(number))["salvaged"] == summary["trace"]["salvaged"]
    assert "the gzip stream is cut off" in summary["trace"]["salvaged"]
    marks = [pq.read_schema(tmp_path / "out/iterations.parquet").metadata[b"salvaged"].decode()]
    assert [*marks, zarr.open_group(tmp_path / "out/signals.zarr").attrs["salvaged"]] == [
        summary["trace"]["salvaged"]
    ] * 2
