"""The product as a user installs it, away from the checkout."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def run(*argv, cwd):
    subprocess.run(argv, cwd=cwd, check=True, timeout=600)


def analyse_from_a_read_only_install(trace, folder):
    """The first run compiles into the user's cache, and the second loads from there."""
    for path in (path for path in (folder / "env").rglob("*") if path.is_dir() and not path.is_symlink()):
        path.chmod(0o555)
    unprivileged = ["setpriv", "--bounding-set=-dac_override"] * (os.getuid() == 0)
    options = {"cwd": folder, "env": {"HOME": str(folder / "home"), "PATH": os.environ["PATH"]}, "timeout": 600}
    for output, compiles in (("first", True), ("out", False)):
        argv = [*unprivileged, folder / "env/bin/traceprism", "analyze", trace, "-o", output]
        done = subprocess.run(argv, check=True, capture_output=True, text=True, **options)
        assert ("compiling kernels" in done.stderr) == compiles
    assert list((folder / "home").rglob("*.nbi"))
    assert not list((folder / "env").rglob("*.nbi"))


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_the_main_job(example, tmp_path, source):
    uv = sys.executable, "-m", "uv"
    if source == "wheel":
        run(*uv, "build", "--quiet", "--wheel", "--out-dir", tmp_path, ROOT, cwd=tmp_path)
    requirement = next(tmp_path.glob("*.whl")) if source == "wheel" else f"git+{ROOT.as_uri()}"
    run(*uv, "venv", "--quiet", "--python", sys.executable, "env", cwd=tmp_path)
    run(*uv, "pip", "install", "--quiet", "--python", "env", requirement, cwd=tmp_path)
    for file in example.parent.glob("lulesh-8.*"):
        shutil.copy(file, tmp_path)
    if source == "wheel":
        analyse_from_a_read_only_install(example.name, tmp_path)
    else:
        run(tmp_path / "env/bin/traceprism", "analyze", example.name, "-o", "out", cwd=tmp_path)
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert summary["regions"][0]["iterations"] == 80
    assert (tmp_path / "out" / summary["trimmed"][0]["path"]).exists()
