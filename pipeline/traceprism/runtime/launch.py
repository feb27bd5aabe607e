"""What mpiexec or srun has told this process. Every command reads this, so it imports nothing costly."""

import os
from dataclasses import dataclass

# Innermost launcher first: inside an allocation, mpiexec starts its own helpers as a Slurm step.
_VARIABLES = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)


class ClusterError(OSError):
    """The ranks could not meet, or lost each other. The command exits with 1."""


@dataclass(frozen=True)
class Launch:
    rank: int
    size: int | None  # None where only MPI can tell
    offers_mpi: bool  # false under a plain `srun`, where each task would be an MPI world of its own
    slurm_step: str | None  # a name for the step, if its tasks are the ranks


def detect_launch() -> Launch | None:
    """None unless a launcher started this process. A batch script is no launch, nor is the shell of `srun --pty`."""
    if "SLURM_PTY_PORT" in os.environ and os.isatty(0):
        return None
    places = [(env_number(rank), env_number(size)) for rank, size in _VARIABLES]
    for rank, size in places:
        if rank is not None and size:
            offers_mpi = any(name in os.environ for name in ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK"))
            return Launch(rank, size, offers_mpi, _step_name() if (rank, size) == places[-1] else None)
    rank = env_number("PMIX_RANK")
    return None if rank is None else Launch(rank, None, True, None)


def env_number(name: str) -> int | None:
    text = os.environ.get(name, "")
    return int(text) if text.isdecimal() else None


def _step_name() -> str:
    parts = "JOB_ID", "RESTART_COUNT", "STEP_ID", "SRUN_COMM_PORT"
    return "-".join(str(env_number(f"SLURM_{part}") or 0) for part in parts)
