"""Each fault ends with the right result, or with a failure that a rerun repairs."""

import random
import re
import signal
import sys
from contextlib import ExitStack

import pytest

import traceprism
from runtime.launching import (
    SMALL_SHARDS,
    TRACEPRISM,
    assert_same_results,
    assert_shards_kept,
    complaints,
    mpiexec,
    run,
    running,
    shard_times,
    succeed,
    unshare,
)

pytestmark = pytest.mark.cluster

SRUN = ("srun", "--nodes=2", "--ntasks=2")


def analyze(trace, folder):
    return TRACEPRISM, "analyze", trace, "-o", folder, *SMALL_SHARDS, "--set", "run.threads=1"


def assert_unfinished_and_resumable(trace, folder, local):
    assert not (folder / "summary.json").exists()
    assert not (folder / "store").exists()
    times = shard_times(folder)
    traceprism.analyze(trace, folder, traceprism.load_settings(None, SMALL_SHARDS[1:]))
    assert_shards_kept(folder, times)
    assert_same_results(folder, local)


@pytest.mark.parametrize("mpi", ["none", "pmi2"])
def test_the_others_finish_for_a_killed_worker(mpi, slurm, gate, trace, local, tmp_path):
    with running(*SRUN, f"--mpi={mpi}", *analyze(trace, tmp_path), env=slurm.env | gate.env) as command:
        command.reach(lambda: gate.waiting() == 2)
        command.rank(1).kill()
        gate.open()
        done = command.finish()
    assert "lost the worker" in done.stderr
    assert "Results are in" in done.stdout
    assert_same_results(tmp_path, local)


def test_mpiexec_ends_the_run_when_a_worker_is_killed(gate, trace, local, tmp_path):
    with running(*mpiexec(2), *analyze(trace, tmp_path), env=gate.env) as command:
        command.reach(lambda: gate.waiting() == 2)
        command.rank(1).kill()
        assert command.finish().returncode
    assert_unfinished_and_resumable(trace, tmp_path, local)


def test_the_workers_end_when_rank_0_is_killed(slurm, gate, trace, local, tmp_path):
    with running(*SRUN, *analyze(trace, tmp_path), env=slurm.env | gate.env) as command:
        command.reach(lambda: gate.waiting() == 2)
        command.rank(0).kill()
        done = command.finish()
    assert done.returncode
    assert "lost rank 0" in complaints(done)[0]
    assert_unfinished_and_resumable(trace, tmp_path, local)


@pytest.mark.parametrize("ranks", [0, 2])
def test_sigterm_stops_the_run_with_one_message(ranks, gate, trace, local, tmp_path):
    with running(*(mpiexec(ranks) if ranks else []), *analyze(trace, tmp_path), env=gate.env) as command:
        command.reach(lambda: gate.waiting() == max(ranks, 1))
        (command.rank(0) if ranks else command.process).terminate()
        done = command.finish()
    assert done.returncode == 1
    [complaint] = complaints(done)
    assert "stopped by SIGTERM" in complaint
    assert_unfinished_and_resumable(trace, tmp_path, local)


# Rank 1 stays until rank 0 has given up, without ever starting traceprism.
ABSENT = """
if [ "${PMI_RANK:-$SLURM_PROCID}" = 1 ]; then until [ -e over ]; do sleep 0.1; done; exit; fi
"$@"; status=$?; touch over; exit $status
"""


@pytest.mark.parametrize("mpi", ["none", "pmi2"])
def test_a_rank_that_never_joins_is_not_awaited_for_ever(mpi, slurm, trace, tmp_path):
    command = [*SRUN, f"--mpi={mpi}", "sh", "-c", ABSENT, "-", *analyze(trace, "out"), "--set", "run.timeout=1s"]
    done = run(*command, env=slurm.env, cwd=tmp_path)
    assert done.returncode
    assert re.search("rank (1 )?did not join within 1 s", complaints(done)[0])
    assert not (tmp_path / "out").exists()


# The disk is small, and fills up once the ingest is under way.
FILLING = """
mount -t tmpfs -o size=64m none disk
"$@" & analysis=$!
until ls "${TEST_GATE%/*}"/waiting-* >/dev/null 2>&1; do kill -0 $analysis || exit; sleep 0.02; done
cat /dev/zero >disk/filler 2>/dev/null
rm "$TEST_GATE"
wait $analysis; status=$?
cp -a disk/out copy; exit $status
"""


@pytest.mark.parametrize("ranks", [0, 2])
def test_a_full_disk_is_named(ranks, gate, trace, local, tmp_path):
    (tmp_path / "disk").mkdir()
    launcher = mpiexec(ranks) if ranks else []
    command = *unshare("--mount"), "sh", "-c", FILLING, "-", *launcher, *analyze(trace, "disk/out")
    done = run(*command, cwd=tmp_path, env=gate.env)
    assert done.returncode == 1
    [complaint] = complaints(done)
    assert "disk/out: the disk is full" in complaint
    assert_unfinished_and_resumable(trace, tmp_path / "copy", local)


# Dies by SIGKILL at its n-th change to the file system; for 0 it prints how many there are.
DYING = """
import itertools, os, signal, sys
import traceprism

changes, last = itertools.count(1), int(sys.argv[3])

def count(event, arguments):
    writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    if writes or event in ("os.rename", "os.mkdir", "os.remove", "os.rmdir"):
        if "__pycache__" not in str(arguments[0]) and next(changes) == last:
            os.kill(os.getpid(), signal.SIGKILL)

settings = traceprism.load_settings(None, sys.argv[4:])
sys.addaudithook(count)
traceprism.analyze(sys.argv[1], sys.argv[2], settings)
print(next(changes) - 1)
"""


def test_a_rerun_after_kill_9_at_20_random_moments_equals_a_clean_run(trace, local, tmp_path):
    """The moments are drawn among the changes to the folder, so that each kill lands in the run on any machine."""
    overrides = ["ingest.shard_size=1MB"]
    dying = sys.executable, "-c", DYING, trace
    changes = int(succeed(*dying, tmp_path / "whole", 0, *overrides).stdout)
    draw = random.Random(5)
    for moment in (draw.randint(1 + part * changes // 20, (part + 1) * changes // 20) for part in range(20)):
        folder = tmp_path / str(moment)
        assert run(*dying, folder, moment, *overrides).returncode == -signal.SIGKILL
        if (folder / "summary.json").exists():  # only the records of the last files were left to write
            assert_same_results(folder, local)
        for stage in (path for path in folder.glob("[!.]*") if path.is_dir() and path.name != "traceprism-records"):
            assert files(stage) == files(tmp_path / "whole" / stage.name)
        traceprism.analyze(trace, folder, traceprism.load_settings(None, overrides))
        assert_same_results(folder, local)


def files(folder):
    return {path.relative_to(folder): path.stat().st_size for path in folder.rglob("*") if path.is_file()}


def test_a_second_run_on_one_folder_is_turned_away(gate, trace, local, tmp_path):
    with running(*analyze(trace, tmp_path), env=gate.env) as first:
        first.reach(gate.waiting)
        second = run(TRACEPRISM, "analyze", trace, "-o", tmp_path)
        gate.open()
        assert first.finish().returncode == 0
    assert second.returncode == 2
    assert "another traceprism run" in complaints(second)[0]
    assert_same_results(tmp_path, local)


def test_runs_that_start_together_leave_a_sound_folder(trace, local, tmp_path):
    with ExitStack() as stack:
        command = TRACEPRISM, "analyze", trace, "-o", tmp_path / "out", *SMALL_SHARDS
        ended = [own.finish() for own in [stack.enter_context(running(*command)) for _ in range(3)]]
    assert any(done.returncode == 0 for done in ended)
    assert all("another traceprism run" in complaints(done)[0] for done in ended if done.returncode)
    assert_same_results(tmp_path / "out", local)
