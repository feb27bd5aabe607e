"""Each script in jobs/, as a Slurm job on two nodes."""

import csv
import os
import shlex
import sys
from pathlib import Path

import pytest

import traceprism
from runtime.launching import assert_same_results

pytestmark = pytest.mark.cluster

JOBS = Path(__file__).parents[2] / "jobs"


@pytest.fixture
def job(slurm, local, tmp_path):
    """Returns the exit status and the log."""

    def run(script, *arguments):
        command = shlex.join(map(str, ["srun", sys.executable, JOBS / script, *arguments]))
        number = slurm("sbatch", "--parsable", "--nodes=2", f"--chdir={tmp_path}", "--output=log", f"--wrap={command}")
        return slurm.wait(number)["ExitCode"], (tmp_path / "log").read_text()

    return run


def test_post_mortem(job, trace, local, tmp_path):
    status, log = job("post_mortem.py", trace, "out", "--floor", 0.999)
    assert (status, log.count("parallel efficiency")) == ("1:0", 1), log
    assert_same_results(tmp_path / "out", local)
    assert job("post_mortem.py", trace, "out", "--floor", 0.5)[0] == "0:0"


def test_nightly_sweep(job, tmp_path):
    for day, period in ((1, "10ms"), (2, "15ms")):
        traceprism.synthesize(tmp_path / "traces" / f"app-{day}.prv", period=period)
        for path in (tmp_path / "traces").glob(f"app-{day}.*"):
            os.utime(path, (day * 86400,) * 2)
    status, log = job("nightly_sweep.py", "traces", "results")
    assert status == "1:0", log
    assert "app-2.prv': 'time per iteration up" in log
    assert log.count("2 new, 1 to look at") == 1


def test_scaling_study(job, tmp_path):
    for ranks in (4, 8):
        traceprism.synthesize(tmp_path / f"app-{ranks}.prv", ranks=ranks, period=f"{400 // ranks}ms")
    status, log = job("scaling_study.py", "app-8.prv", "app-4.prv", "-o", "study", "--predict", 16)
    assert (status, log.count("Speedup at 16")) == ("0:0", 1), log
    rows = list(csv.DictReader((tmp_path / "study" / "scaling.csv").read_text().splitlines()))
    assert [row["ranks"] for row in rows] == ["4", "8"]
    assert [float(row["speedup"]) for row in rows] == pytest.approx([1, 2], rel=0.1)
