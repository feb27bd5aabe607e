"""An output folder keeps what its user put there, and works wherever it is moved."""

import errno
import fcntl
import json
import os
import shutil
import signal
import subprocess
import sys

import pytest

import traceprism
from traceprism import InputError, load_settings
from traceprism.api import pipeline
from traceprism.runtime.workspace import open_workspace
from traceprism.support import locks

OTHER_CLUSTERS = load_settings(None, ["clustering.eps=5", "clustering.min_points=3"])


@pytest.fixture
def out(tmp_path):
    traceprism.synthesize(tmp_path / "t.prv", ranks=4, iterations=40)
    traceprism.analyze(tmp_path / "t.prv", tmp_path / "out", load_settings(None, ["trim.iterations=5"]))
    return tmp_path / "out"


def as_first_released(out):
    """Its records were hidden, listed no files, and had keys that mean nothing now."""
    if not (records := out / "traceprism-records").exists():
        return
    for newer in ("focus", "causes", "devices", "call_tree"):
        shutil.rmtree(out / newer, ignore_errors=True)
        (records / f"{newer}.json").unlink(missing_ok=True)
    for path in records.glob("*.json"):
        record = {name: value for name, value in json.loads(path.read_text()).items() if name in ("key", "result")}
        if record["key"]:
            record |= {"key": "old", "basis": None if path.stem == "store" else ["store", "old"]}
        (out / ".traceprism" / path.name).write_text(json.dumps(record))
    shutil.rmtree(records)


def texts(folder):
    return [path.read_bytes() for path in folder.rglob("*") if path.is_file()]


@pytest.mark.parametrize("released", [False, True])
def test_a_rerun_loses_no_file_of_the_users(out, released):
    added = ["trimmed/view.cfg", "trimmed/views/a.cfg", "clusters/labels/mine.parquet", "store/notes.txt"]
    edited = ["trimmed/region-1.clusters.cfg", "report.html"]
    if released:
        as_first_released(out)
    for name in added + edited:
        (out / name).parent.mkdir(exist_ok=True)
        (out / name).write_text(name)
    (out / "trimmed/trace").symlink_to(out.parent / "t.prv")
    traceprism.analyze(out.parent / "t.prv", out, load_settings(None, ["ingest.shard_size=20kB", "clustering.eps=5"]))
    assert [(out / name).read_text() for name in added] == added
    assert [(out / "kept/1" / name).read_text() for name in edited] == edited
    assert (out / "trimmed/trace").is_symlink() and (out / edited[0]).read_text().startswith("#ParaverCFG")
    assert not list(out.glob("kept/*/store/*/*.parquet"))


@pytest.mark.parametrize("released", [False, True])
def test_a_rerun_leaves_nothing_of_the_last_one(out, released):
    traceprism.analyze(out.parent / "t.prv", out, load_settings(None, ["ingest.shard_size=20kB"]))
    if released:
        as_first_released(out)
    for folder in (out, out.parent / "fresh"):
        traceprism.analyze(out.parent / "t.prv", folder, load_settings(None, ["structure.min_iterations=99"]))
    names = [
        {path.relative_to(folder) for path in folder.glob("[!.]*/**/*.*")} for folder in (out, out.parent / "fresh")
    ]
    extra = {name.parts[0] for name in names[0] ^ names[1]}
    assert extra - {"traceprism-records"} == ({"kept"} if released else set())


def test_an_interrupted_clustering_keeps_the_other_settings(out, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(pipeline, "write_report", lambda *_: signal.raise_signal(signal.SIGINT))
        traceprism.cluster(out, OTHER_CLUSTERS)
    assert not (out / "summary.json").exists()
    assert traceprism.cluster(out, OTHER_CLUSTERS)["settings"]["trim"]["iterations"] == 5


def test_a_store_that_was_moved_and_linked_back(out):
    moved = (out / "store").rename(out.parent / "elsewhere")
    (out / "store").symlink_to(moved)
    before = texts(moved)
    traceprism.analyze(out.parent / "t.prv", out)
    assert (out / "store").is_symlink()
    assert traceprism.analyze(out.parent / "t.prv", out, load_settings(None, ["ingest.shard_size=20kB"]))["regions"]
    assert texts(moved) == before


@pytest.mark.parametrize("released", [False, True])
def test_a_copy_without_the_hidden_files_is_a_result_folder(out, released):
    if released:
        as_first_released(out)
    copy = out.with_name("copy")
    shutil.copytree(out, copy, ignore=shutil.ignore_patterns(".traceprism"), copy_function=shutil.copy)
    cuts = [traceprism.trim(folder, out.parent / f"{folder.name}.prv", iterations=3) for folder in (out, copy)]
    assert cuts[0] | {"path": ""} == cuts[1] | {"path": ""}
    assert traceprism.sweep(copy, out.parent / "swept", load_settings(None, ["sweep.settle=0"]))["runs"] == []
    assert traceprism.cluster(copy, OTHER_CLUSTERS)["trimmed"][0]["iterations"] == 5
    assert (copy / "kept").exists() == released


def without_flock(monkeypatch, code):
    def refuse(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", refuse)
    monkeypatch.setattr(locks, "LEASE_S", 1.0)


@pytest.mark.parametrize("code", [524, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOSYS])
def test_a_file_system_without_flock(out, monkeypatch, code):
    without_flock(monkeypatch, code)
    assert traceprism.cluster(out, OTHER_CLUSTERS)["regions"]
    assert traceprism.trim(out, out.parent / "cut.prv")["bytes"]


HOLDER = """
import errno, fcntl, pathlib, socket, sys
def refuse(*_):
    raise OSError(errno.ENOSYS, "no flock")
fcntl.flock, socket.gethostname = refuse, lambda: "another-node"
from traceprism.runtime.workspace import open_workspace
from traceprism.support import locks
locks.LEASE_S = 1.0
with open_workspace(pathlib.Path(sys.argv[1])):
    print(flush=True)
    sys.stdin.read()
"""


def test_without_flock_a_run_on_another_node_holds_the_folder_until_it_dies(tmp_path, monkeypatch):
    without_flock(monkeypatch, errno.ENOSYS)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLDER, tmp_path], **pipes) as holder:
        holder.stdout.readline()
        with pytest.raises(InputError, match="another traceprism run"), open_workspace(tmp_path):
            pass
        holder.kill()
    assert b"another-node" in b"".join(texts(tmp_path))
    with open_workspace(tmp_path) as workspace:
        workspace.require_lock()
