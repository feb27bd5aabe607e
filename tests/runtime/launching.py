"""Starting real processes and ranks, and comparing what they write."""

import json
import os
import shutil
import subprocess
import sys
import time
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil
import pyarrow.parquet as pq
import pytest
import zarr

BIN = Path(sys.executable).parent
TRACEPRISM = BIN / "traceprism"
PATIENCE_S = 240  # only a hang takes this long
SMALL_SHARDS = ("--set", "ingest.shard_size=100kB")
# The MPI library's own sockets stay on the loopback too.
LOOPBACK_MPI = {"FI_PROVIDER": "tcp", "FI_TCP_IFACE": "lo", "UCX_TLS": "self,sm,tcp", "UCX_NET_DEVICES": "lo"}


def require(present, what):
    if not present:
        pytest.skip(f"needs {what}")


def mpiexec(ranks):
    """MPICH's launcher for one machine, which listens on no port."""
    require((BIN / "mpiexec.gforker").exists(), "traceprism[mpi]")
    return [BIN / "mpiexec.gforker", "-n", ranks]


def unshare(*kinds):
    words = ["unshare", "--map-root-user", *kinds] if os.getuid() else ["unshare", *kinds]
    require(shutil.which("unshare") and subprocess.run([*words, "true"]).returncode == 0, "Linux namespaces")
    return words


def eventually(probe, what="a condition"):
    deadline = time.monotonic() + PATIENCE_S
    while not (found := probe()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.01)
    return found


class Running:
    """A command and all that it starts, which a mark in their environment tells from any other process."""

    def __init__(self, argv, env, cwd):
        self.mark = uuid.uuid4().hex
        env = os.environ | LOOPBACK_MPI | {name: str(value) for name, value in env.items()} | {"TEST_MARK": self.mark}
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        self.process = subprocess.Popen(list(map(str, argv)), env=env, cwd=cwd, text=True, **pipes)

    def family(self):
        found = psutil.process_iter(["environ"])
        return [own for own in found if (own.info["environ"] or {}).get("TEST_MARK") == self.mark]

    def rank(self, number):
        def is_rank(own):
            variables = own.info["environ"]
            return variables.get("PMI_RANK", variables.get("SLURM_PROCID")) == str(number)

        return eventually(lambda: next(filter(is_rank, self.family()), None), f"rank {number}")

    def reach(self, probe):
        """Wait for a sign of progress, which must come before the command ends."""
        eventually(lambda: probe() or self.process.poll() is not None)
        assert self.process.poll() is None, self.finish()

    def finish(self):
        output = self.process.communicate(timeout=PATIENCE_S)
        eventually(lambda: not self.family(), "every process to end")
        return subprocess.CompletedProcess(self.process.args, self.process.returncode, *output)


@contextmanager
def running(*argv, env=None, cwd=None):
    command = Running(argv, env or {}, cwd)
    try:
        yield command
    finally:
        for process in command.family():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        command.process.kill()
        command.process.communicate()


def run(*argv, **options):
    with running(*argv, **options) as command:
        return command.finish()


def succeed(*argv, **options):
    done = run(*argv, **options)
    assert done.returncode == 0, done.stderr
    return done


def complaints(done):
    assert "Traceback" not in done.stderr, done.stderr
    return [line for line in done.stderr.splitlines() if line.startswith("traceprism: ")]


def receipts(folder):
    """The shards that an unfinished ingest has done."""
    return sorted(folder.glob(".traceprism/store.*.partial/shards/[0-9]*.json"))


def shard_times(folder):
    """When the files of the shards in `receipts` were written, by their path in the store."""
    files = [file for path in receipts(folder) for file in path.parents[1].glob(f"*/{path.stem}.parquet")]
    assert files
    return {Path(*file.parts[-2:]): file.stat().st_mtime_ns for file in files}


def assert_shards_kept(folder, times):
    assert times == {name: (folder / "store" / name).stat().st_mtime_ns for name in times}


def assert_same_results(folder, expected):
    """Counts, boundaries, labels and trimmed traces are equal; other floats to 1e-9."""
    summaries = [json.loads((own / "summary.json").read_text()) | {"settings": None} for own in (folder, expected)]
    _assert_close(*summaries)
    _assert_close(*(pq.read_table(own / "iterations.parquet").to_pydict() for own in (folder, expected)))
    for cut in summaries[1]["trimmed"]:
        assert (folder / cut["path"]).read_bytes() == (expected / cut["path"]).read_bytes()
    for table in {path.parent.relative_to(expected) for path in expected.glob("*/*/*.parquet")}:
        found, wanted = (pq.read_table(own / table) for own in (folder, expected))
        order = [(name, "ascending") for name in wanted.column_names]
        assert found.sort_by(order).equals(wanted.sort_by(order)), table
    signals = zarr.open_group(folder / "signals.zarr", mode="r")
    for name, array in zarr.open_group(expected / "signals.zarr", mode="r").members(max_depth=None):
        if isinstance(array, zarr.Array):
            np.testing.assert_array_equal(signals[name][:], array[:], name)


def _assert_close(found, wanted):
    if isinstance(wanted, dict):
        assert found.keys() == wanted.keys()
        found, wanted = [found[key] for key in wanted], list(wanted.values())
    if isinstance(wanted, list):
        for pair in zip(found, wanted, strict=True):
            _assert_close(*pair)
    else:
        assert found == (pytest.approx(wanted, rel=1e-9, nan_ok=True) if isinstance(wanted, float) else wanted)
