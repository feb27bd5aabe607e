"""Settings of where the work runs. None of them changes a result."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from traceprism.settings.section import Duration, Section, Size


class RunSettings(Section):
    threads: int | None = Field(None, ge=1, le=4096, description="Threads per process; unset, its share of the cores")
    launch: Literal["auto", "local"] = Field(
        "auto", description="auto: the ranks of mpiexec or srun work together; local: each process works alone"
    )
    scheduler: str | None = Field(None, min_length=1, description="Address or scheduler file of a running Dask cluster")
    memory: Size | None = Field(None, ge=1 << 20, description="Memory per rank; unset, its share of the allocation")
    scratch: Path | None = Field(None, description="Node-local folder for spilled data; unset, the job's or $TMPDIR")
    interface: str | None = Field(None, description="Network interface between hosts, such as ib0")
    timeout: Duration | None = Field(
        None, ge=10**9, description="Longest wait for a rank to join or answer; unset, 60s and 0.2s per rank"
    )
    meeting_folder: Path | None = Field(
        None,
        description="Shared folder where Slurm tasks without MPI find each other; unset, ~/.cache/traceprism",
    )
    dashboard: int | None = Field(None, ge=1, le=65535, description="Port of Dask's dashboard on rank 0's loopback")

    def timeout_s(self, ranks: int) -> float:
        return self.timeout / 1e9 if self.timeout else 60 + 0.2 * ranks
