"""The command and the API under real launchers."""

import json
import re
import sys

import pytest

from runtime.launching import (
    BIN,
    SMALL_SHARDS,
    TRACEPRISM,
    assert_same_results,
    complaints,
    mpiexec,
    run,
    succeed,
    unshare,
)

pytestmark = pytest.mark.cluster


@pytest.mark.parametrize("ranks", [1, 2, 4])
def test_ranks_give_the_local_result(ranks, trace, local, tmp_path):
    scratch = f"run.scratch={tmp_path / 'scratch'}"
    done = succeed(
        *mpiexec(ranks), TRACEPRISM, "analyze", trace, "-o", "out", *SMALL_SHARDS, "--set", scratch, cwd=tmp_path
    )
    assert re.search(rf" {ranks} workers? at tls://127\.0\.0\.1:", done.stderr)
    assert done.stdout.count("Results are in") == 1
    assert_same_results(tmp_path / "out", local)
    assert not list((tmp_path / "scratch").iterdir())


def test_hydra_and_a_real_gzip_trace(example, analysed_example, tmp_path):
    """Hydra listens on every interface, so it gets a network of its own."""
    mpiexec(2)
    script = 'ip link set lo up && ip address add 127.0.0.2/8 dev lo && exec "$@"'
    launcher = [*unshare("--net"), "sh", "-c", script, "-", BIN / "mpiexec", "-localhost", "127.0.0.1", "-n", 2]
    assert "2 workers" in succeed(*launcher, TRACEPRISM, "analyze", example, "-o", tmp_path).stderr
    assert_same_results(tmp_path, analysed_example[0])


@pytest.mark.parametrize(("mpi", "cpus"), [("none", 2), ("pmi2", 1)])
def test_srun_forms_one_cluster_with_the_allocated_resources(mpi, cpus, slurm, trace, local, tmp_path):
    srun = ["srun", f"--mpi={mpi}", "--nodes=2", "--ntasks=2", f"--cpus-per-task={cpus}", "--mem-per-cpu=1000M"]
    done = succeed(*srun, TRACEPRISM, "analyze", trace, "-o", tmp_path, env=slurm.env)
    assert re.search(rf"2 workers at \S+ threads: {cpus}, memory: {1.048576 * cpus:.3g} GB", done.stderr)
    assert done.stdout.count("Results are in") == 1
    assert_same_results(tmp_path, local)
    assert not list(slurm.meetings.glob("*"))


def test_bad_input_is_reported_once(trace, tmp_path):
    (bad := tmp_path / "bad.prv").write_bytes(trace.read_bytes() + b"1:one\n")
    done = run(*mpiexec(2), TRACEPRISM, "analyze", bad, "-o", tmp_path / "out")
    assert done.returncode == 2
    [complaint] = complaints(done)
    assert f"bad.prv:{len(bad.read_bytes().splitlines())}:" in complaint


def test_an_unknown_interface_stops_every_rank(trace, tmp_path):
    done = run(*mpiexec(2), TRACEPRISM, "ingest", trace, "-o", tmp_path / "out", "--set", "run.interface=nowhere0")
    assert done.returncode == 2
    [complaint] = complaints(done)
    assert "nowhere0" in complaint


def test_ranks_given_different_work_are_told_the_flag(trace, tmp_path):
    farm = [*mpiexec(2), "sh", "-c", 'exec "$@" -o "out$PMI_RANK"', "-", TRACEPRISM, "ingest", trace]
    done = run(*farm, cwd=tmp_path)
    assert done.returncode == 2
    assert "--set run.launch=local" in complaints(done)[0]
    assert not list(tmp_path.iterdir())
    succeed(*farm, "--set", "run.launch=local", cwd=tmp_path)
    assert sorted(path.parent.name for path in tmp_path.glob("*/store")) == ["out0", "out1"]


def test_a_launcher_of_another_mpi_is_refused(trace, tmp_path):
    """Without the launcher's channel, each process is an MPI world of its own."""
    done = run(*mpiexec(2), "env", "-u", "PMI_FD", TRACEPRISM, "ingest", trace, "-o", tmp_path / "out")
    assert done.returncode == 2
    assert "MPI sees 1 of the 2 processes" in complaints(done)[0]
    assert not (tmp_path / "out").exists()


def test_ranks_on_several_hosts_use_the_named_interface(trace, tmp_path):
    renamed = [*mpiexec(2), *unshare("--uts"), "sh", "-c", 'hostname "127.0.0.$((PMI_RANK + 1))" && exec "$@"', "-"]
    command = [*renamed, TRACEPRISM, "ingest", trace, "-o", tmp_path / "out"]
    done = run(*command)
    assert done.returncode == 2
    assert "run.interface" in complaints(done)[0]
    assert "2 workers" in succeed(*command, "--set", "run.interface=lo").stderr


API_SCRIPT = """
import json, os, sys
from pathlib import Path
if sys.argv[2] == "caller":
    from mpi4py import MPI
import traceprism

report = {"ranks": traceprism.ingest(sys.argv[1], "first")["ranks"]}
try:
    traceprism.ingest("absent.prv", "second")
except traceprism.InputError as error:
    report["error"] = str(error)
report["events"] = traceprism.ingest(sys.argv[1], "third")["records"]["events"]
with traceprism.alone():
    traceprism.synthesize(f"own{os.environ['PMI_RANK']}.prv", iterations=4)
if sys.argv[2] == "caller":
    report["sum"] = MPI.COMM_WORLD.allreduce(1)
Path(f"{os.environ['PMI_RANK']}.json").write_text(json.dumps(report))
"""


@pytest.mark.parametrize("owner", ["caller", "traceprism"])
def test_api_calls_end_alike_on_every_rank_and_leave_the_callers_mpi_usable(owner, trace, local, tmp_path):
    done = succeed(*mpiexec(2), sys.executable, "-c", API_SCRIPT, trace, owner, cwd=tmp_path)
    assert not done.stderr
    events = json.loads((local / "summary.json").read_text())["trace"]["records"]["events"]
    expected = {"ranks": 8, "error": "absent.prv: No such file or directory", "events": events}
    for rank in (0, 1):
        assert json.loads((tmp_path / f"{rank}.json").read_text()) == expected | (
            {"sum": 2} if owner == "caller" else {}
        )
        assert (tmp_path / f"own{rank}.prv").exists()


CLIENT_SCRIPT = """
import os, sys
from distributed import Client, LocalCluster
import traceprism

def tasks(client):
    return client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)

options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
with LocalCluster(n_workers=1, worker_dashboard_address="127.0.0.1:0", **options) as cluster:
    os.chdir("elsewhere")  # than the worker
    with Client(cluster) as client:
        traceprism.analyze(sys.argv[1], "by-client")
        first = tasks(client)
    settings = traceprism.load_settings(None, [f"run.scheduler={cluster.scheduler_address}"])
    traceprism.ingest(sys.argv[1], "by-address", settings)
    with Client(cluster) as client:
        assert 0 < first < tasks(client)
"""


def test_an_existing_client_or_scheduler_does_the_work(trace, local, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    succeed(sys.executable, "-c", CLIENT_SCRIPT, trace, cwd=tmp_path)
    assert_same_results(tmp_path / "elsewhere" / "by-client", local)


def test_a_local_run_loads_neither_distributed_nor_mpi(trace, local, tmp_path):
    done = succeed(sys.executable, "-X", "importtime", "-m", "traceprism", "analyze", trace, "-o", tmp_path)
    imported = set(re.findall(r"\| +(\w+)$", done.stderr, re.MULTILINE))
    assert "dask" in imported
    assert not imported & {"distributed", "mpi4py"}
