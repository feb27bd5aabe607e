"""A file that the user names is replaced only if we wrote it and nobody has changed it since."""

import gzip
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

import traceprism
from traceprism import InputError


@pytest.fixture
def run(tmp_path):
    """A folder with the trace `t.prv` and its store `out`."""
    traceprism.synthesize(tmp_path / "run/t.prv", ranks=4, iterations=40)
    traceprism.ingest(tmp_path / "run/t.prv", tmp_path / "run/out")
    return tmp_path / "run"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and "out" not in path.parts}


def assert_refused(folder, write, *arguments, **options):
    before = contents(folder)
    with pytest.raises(InputError, match="choose another name"):
        write(*arguments, **options)
    assert contents(folder) == before


@pytest.mark.parametrize("origin", ["the user", "export"])
def test_a_trace_with_the_same_header_is_not_ours_to_replace(run, origin):
    if origin == "export":
        traceprism.export(run / "out", run / "full.prv")
    else:
        shutil.copy(run / "t.prv", run / "full.prv")
    lines = (run / "full.prv").read_bytes().splitlines(keepends=True)
    (run / "less.prv").write_bytes(b"".join(line for line in lines if not line.startswith(b"3:")))
    traceprism.ingest(run / "less.prv", run / "less/out")
    assert_refused(run, traceprism.export, run / "less/out", run / "full.prv")


def test_the_source_is_safe_after_a_move(run):
    moved = run.rename(run.with_name("moved"))
    assert_refused(moved, traceprism.export, moved / "out", moved / "t.prv")
    assert_refused(moved, traceprism.trim, moved / "out", moved / "t.prv", end="50ms")


@pytest.mark.parametrize(("output", "link"), [("c.prv", "c.pcf"), ("c.prv", "c.prv"), ("c.json", "c.json")])
def test_nothing_is_written_through_a_link(run, output, link):
    traceprism.trim(run / "out", run / output, end="50ms")
    (run / link).rename(run / "target")
    (run / "target").write_bytes((run / "target").read_bytes() + b"\n")
    (run / link).symlink_to("target")
    assert_refused(run, traceprism.trim, run / "out", run / output, end="90ms")
    assert (run / link).is_symlink()


@pytest.mark.parametrize(
    ("output", "edited"),
    [("c.prv", "c.prv"), ("c.prv", "c.pcf"), ("c.json", "c.json"), ("c.otf2", "c.def"), ("c.otf2", "c/1.evt")],
)
def test_an_output_is_replaced_until_it_is_edited(run, output, edited):
    sizes = [traceprism.trim(run / "out", run / output, end=end)["bytes"] for end in ("50ms", "90ms")]
    assert sizes[0] < sizes[1]
    status, content = (run / edited).stat(), bytearray((run / edited).read_bytes())
    content[-5] ^= 1
    (run / edited).write_bytes(content)
    os.utime(run / edited, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert_refused(run, traceprism.trim, run / "out", run / output, end="70ms")


def test_synth_keeps_a_file_in_the_place_of_its_truth(tmp_path):
    (tmp_path / "s.truth.json").write_text("mine")
    assert_refused(tmp_path, traceprism.synthesize, tmp_path / "s.otf2", iterations=4)


def test_a_smaller_archive_leaves_nothing_of_the_one_before(tmp_path):
    for ranks in (4, 2):
        traceprism.synthesize(tmp_path / "s.otf2", ranks=ranks, iterations=4)
    assert sorted(path.name for path in (tmp_path / "s").glob("*.evt")) == ["0.evt", "1.evt"]


def test_companions_stay_while_a_packed_copy_needs_them(tmp_path):
    traceprism.synthesize(tmp_path / "s.prv", ranks=4, iterations=4)
    (tmp_path / "s.prv.gz").write_bytes(gzip.compress((tmp_path / "s.prv").read_bytes()))
    assert_refused(tmp_path, traceprism.synthesize, tmp_path / "s.prv", ranks=2, iterations=4)


def test_two_writers_of_one_name_leave_one_whole_output(tmp_path):
    def write(name, seed):
        return traceprism.synthesize(tmp_path / name / "s.prv", iterations=1000 + 500 * seed, seed=seed)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(write, ["both", "both"], [0, 1]))
    for seed in (0, 1):
        write(str(seed), seed)
    both, *alone = ({p.name: p.read_bytes() for p in (tmp_path / name).iterdir()} for name in ("both", "0", "1"))
    assert both in alone
