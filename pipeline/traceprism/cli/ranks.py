"""Under mpiexec or srun, a command runs once, on rank 0, and every rank works for it."""

import argparse
import sys
from collections.abc import Callable
from importlib import import_module

from traceprism.runtime.launch import Launch
from traceprism.runtime.placement import leave_cluster, run_collectively
from traceprism.settings.model import load_settings
from traceprism.settings.run import RunSettings
from traceprism.support.errors import InputError

_STAGES = ("formats.paraver.ingest", "spans.derive", "api.pipeline")


def run_on_ranks(launch: Launch, command: Callable[[], int]) -> int:
    """The command's exit status on rank 0, which the launcher passes on.

    The other ranks give 0 when rank 0 has the matter in hand: some launchers kill every rank at the first failure.
    """
    if (run := _run_settings(sys.argv[1:])).launch == "local":
        return command()
    if "analyze" in sys.argv:
        for module in _STAGES:  # all ranks at once now, rather than one after another as tasks reach them
            import_module(f"traceprism.{module}")
    try:
        status = run_collectively(command, run, sys.argv[1:])
        return 0 if launch.rank else status
    except InputError:
        if launch.rank == 0:
            raise
        return 0
    finally:
        leave_cluster()


def _run_settings(arguments: list[str]) -> RunSettings:
    """The cluster forms before the command parses its options. A mistake in them is the command's to report."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("--config")
    parser.add_argument("--set", action="append", default=[])
    try:
        options, _ = parser.parse_known_args(arguments)
        return load_settings(options.config, [own for own in options.set if own.lstrip().startswith("run.")]).run
    except InputError, argparse.ArgumentError:
        return RunSettings()
