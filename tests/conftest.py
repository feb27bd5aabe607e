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
