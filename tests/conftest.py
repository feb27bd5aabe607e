import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import traceprism

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

EXAMPLE = Path(__file__).parents[1] / "examples" / "lulesh-8.prv.gz"


def _fail_if_skipped(report):
    """A user's machine may lack Slurm or a browser. CI installs everything, so there a skip is a hole."""
    if report.skipped and os.environ.get("CI") == "true":
        report.outcome, report.longrepr = "failed", f"no test may skip in CI: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _fail_if_skipped((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return _fail_if_skipped((yield))


@pytest.fixture(scope="session")
def example():
    """A real trace: LULESH on 8 ranks, 80 time steps."""
    return EXAMPLE


@pytest.fixture(scope="session")
def analysed_example(tmp_path_factory):
    """The example's output folder and summary. Tests must not change the folder."""
    folder = tmp_path_factory.mktemp("example") / "result"
    return folder, traceprism.analyze(EXAMPLE, folder)


@pytest.fixture(scope="session")
def command():
    """Runs the installed command in a new process."""

    def run(*arguments, **options):
        argv = [Path(sys.executable).with_name("traceprism"), *map(str, arguments)]
        return subprocess.run(argv, capture_output=True, text=True, timeout=300, check=False, **options)

    return run
