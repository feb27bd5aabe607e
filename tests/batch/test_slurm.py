"""Submission and scheduled sweeps through a real Slurm."""

import os
import shutil
import time
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import traceprism
from runtime.launching import (
    SMALL_SHARDS,
    TRACEPRISM,
    assert_same_results,
    assert_shards_kept,
    complaints,
    eventually,
    run,
    shard_times,
    succeed,
)

pytestmark = pytest.mark.cluster

TWO_NODES = ("--nodes", 2, "--set", "site.threads_per_rank=1")


def submit(slurm, *arguments, env=None):
    return succeed(TRACEPRISM, "submit", *arguments, env=slurm.env | (env or {})).stdout.strip()


def log_of(shown, folder):
    return "".join(path.read_text() for path in folder.glob(f"{shown['JobName']}.*.log"))


def test_a_job_waits_for_the_application_and_runs_on_two_nodes(slurm, trace, local, tmp_path):
    copy = f"cp {trace.parent}/* ."
    application = slurm("sbatch", "--parsable", "--hold", f"--chdir={tmp_path}", f"--wrap={copy}")
    launcher = 'site.launcher=["srun", "--mpi=pmi2"]'
    job = submit(
        slurm, tmp_path / trace.name, "-o", tmp_path / "out", "--after", application, *TWO_NODES, "--set", launcher
    )
    eventually(lambda: slurm.show(job)["Reason"] == "Dependency")
    slurm("scontrol", "release", application)
    shown = slurm.wait(job)
    assert (shown["JobState"], shown["NodeList"]) == ("COMPLETED", "n[1-2]"), log_of(shown, tmp_path)
    assert "2 workers" in log_of(shown, tmp_path)
    assert_same_results(tmp_path / "out", local)


def test_a_job_is_cancelled_when_the_application_fails(slurm, tmp_path):
    application = slurm("sbatch", "--parsable", f"--chdir={tmp_path}", "--wrap=false")
    job = submit(slurm, tmp_path / "never.prv", "-o", tmp_path / "out", "--after", application)
    assert slurm.wait(job)["JobState"] == "CANCELLED"


def test_an_array_keeps_odd_names_as_text_and_fails_only_for_the_bad_trace(slurm, trace, local, tmp_path):
    folder, name = tmp_path / "a %j #b's $HOME", "$(touch x) `touch x`; 'q\" *"
    folder.mkdir()
    for path in trace.parent.iterdir():
        shutil.copy(path, folder / f"{name}{path.suffix}")
    (folder / "bad.prv").write_bytes(trace.read_bytes() + b"1:one\n")
    command = TRACEPRISM, "submit", folder / f"{name}.prv", folder / "bad.prv", "-o", folder / "out"
    job = succeed(*command, env=slurm.env, cwd=tmp_path).stdout.strip()
    assert [slurm.wait(f"{job}_{index}")["ExitCode"] for index in (0, 1)] == ["0:0", "2:0"]
    assert (folder / "out" / name / "summary.json").exists()
    assert "bad.prv:" in (folder / "out" / f"traceprism-out.{job}_1.log").read_text()
    assert not list(tmp_path.rglob("x"))


def test_more_traces_than_an_array_may_have_jobs(slurm, trace, local, tmp_path):
    traces = [tmp_path / f"{name}.prv" for name in ("bad", "second", "third")]
    for path in traces:
        traceprism.synthesize(path, ranks=2, iterations=5)
    traces[0].write_bytes(traces[0].read_bytes() + b"1:one\n")
    job = submit(slurm, *traces, "-o", tmp_path / "out")
    assert [slurm.wait(f"{job}_{index}")["ExitCode"] for index in (0, 1)] == ["2:0", "0:0"]
    assert sorted(path.parent.name for path in tmp_path.glob("out/*/summary.json")) == ["second", "third"]


def test_the_time_limit_signal_requeues_the_job_which_resumes(slurm, gate, trace, local, tmp_path):
    """Slurm sends the signal a minute before the limit; the test does not wait for that."""
    job = submit(slurm, trace, "-o", tmp_path / "out", *TWO_NODES, *SMALL_SHARDS, env=gate.env)
    assert "#SBATCH --signal=B:USR1@60\n" in slurm("scontrol", "write", "batch_script", job, "-")
    eventually(lambda: gate.waiting() == 2)
    times = shard_times(tmp_path / "out")
    slurm("scancel", "--batch", "--signal=USR1", job)
    eventually(lambda: slurm.show(job)["JobState"] == "PENDING")
    gate.open()
    shown = slurm.wait(job)
    assert (shown["JobState"], shown["Restarts"]) == ("COMPLETED", "1"), log_of(shown, tmp_path)
    assert_shards_kept(tmp_path / "out", times)
    assert_same_results(tmp_path / "out", local)


def test_a_refusal_by_slurm_is_one_message(slurm, trace, tmp_path):
    done = run(TRACEPRISM, "submit", trace, "-o", tmp_path / "out", "--set", "site.partition=none", env=slurm.env)
    assert done.returncode == 1
    assert "invalid partition" in complaints(done)[0].lower()


def add_trace(trace, path):
    path.parent.mkdir(exist_ok=True)
    shutil.copy(trace, path)
    os.utime(path, (0, 0))


def statuses(results):
    return pq.read_table(results / "catalogue.parquet")["status"].to_pylist()


def test_a_resubmitting_sweep_keeps_one_successor(slurm, trace, local, tmp_path):
    add_trace(trace, tmp_path / "traces" / "first.prv")
    command = TRACEPRISM, "schedule", tmp_path / "traces", "-o", tmp_path / "results", "--resubmit", "--at", far_off()
    first = succeed(*command, *TWO_NODES, env=slurm.env).stdout.strip()
    assert slurm.wait(first)["JobState"] == "COMPLETED"
    assert statuses(tmp_path / "results") == ["done"]
    [second] = slurm("squeue", "--noheader", "--format=%i").split()
    assert slurm.show(second)["StartTime"].endswith(f"T{command[-1]}:00")
    assert succeed(*command, env=slurm.env).stdout.strip() == second  # no second chain

    add_trace(trace, tmp_path / "traces" / "second.prv")
    slurm("scontrol", "update", f"JobId={second}", "StartTime=now")
    assert slurm.wait(second)["JobState"] == "COMPLETED"
    assert statuses(tmp_path / "results") == ["done", "done"]
    assert len(slurm("squeue", "--noheader", "--format=%i").split()) == 1


def far_off():
    return f"{(time.localtime().tm_hour + 12) % 24:02}:00"


def test_the_scrontab_entry_runs_as_a_job_without_an_environment(slurm, trace, local, tmp_path):
    """Debian has no scrontab command, so this submits what it would: the entry's options and its command."""
    add_trace(trace, tmp_path / "traces" / "first.prv")
    settings = traceprism.Settings(site={"setup": [f"export SLURM_CONF={slurm.env['SLURM_CONF']}"]})
    plan = traceprism.schedule(tmp_path / "traces", tmp_path / "results", settings, at="3:07", dry_run=True)
    Path(plan["path"]).parent.mkdir(parents=True)
    Path(plan["path"]).write_text(plan["script"])
    script = plan["entry"].replace("#SCRON", "#SBATCH").replace("\n7 3 * * * ", "\n")
    (tmp_path / "job").write_text(f"#!/bin/sh\n{script}")
    job = slurm("sbatch", "--parsable", "--export=NIL", f"--chdir={tmp_path}", tmp_path / "job")
    assert slurm.wait(job)["JobState"] == "COMPLETED"
    assert statuses(tmp_path / "results") == ["done"]
