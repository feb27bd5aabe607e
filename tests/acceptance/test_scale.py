"""Wide and long runs, through the command."""

import json
import os
import subprocess
import sys
from pathlib import Path

import traceprism


def analyse(trace, folder):
    """The summary, and the process's peak memory in bytes."""
    argv = [Path(sys.executable).with_name("traceprism"), "analyze", trace, "-o", folder, "--set", "run.threads=2"]
    with subprocess.Popen(argv, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return json.loads((folder / "summary.json").read_text()), usage.ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )


def test_65536_ranks_in_under_2_gb(tmp_path):
    traceprism.synthesize(tmp_path / "t.prv", ranks=65_536, iterations=8)
    summary, memory = analyse(tmp_path / "t.prv", tmp_path / "out")
    assert [region["iterations"] for region in summary["regions"]] == [8]
    assert memory < 2e9


def test_a_million_iterations(tmp_path):
    traceprism.synthesize(tmp_path / "t.prv", ranks=1, iterations=1_000_000, phases=2, period="20us", counters=False)
    summary, _ = analyse(tmp_path / "t.prv", tmp_path / "out")
    assert [region["iterations"] for region in summary["regions"]] == [1_000_000]
    assert summary["trimmed"][0]["reduction"] > 100_000
