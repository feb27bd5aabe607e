"""Settings of batch jobs: the site's Slurm, and sweeps."""

import re
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, field_validator

from traceprism.settings.section import Duration, Section, Size


def _word(value: Any) -> str:
    """It stands unquoted on a #SBATCH line. An account may be a number."""
    if not re.fullmatch(r"\w[\w.,:+@/&|*=()\[\]-]*", str(value), re.ASCII):
        raise ValueError(f"{value!r} is not a name that Slurm takes")
    return str(value)


Word = Annotated[str, BeforeValidator(_word)]
Line = Annotated[str, Field(pattern=r"^[^\x00-\x1f]+$")]
Option = Annotated[str, Field(pattern=r"^--[a-z][a-z-]*(=[^\x00-\x20\"'\\#]+)?$")]


class SiteSettings(Section):
    account: Word | None = Field(None, description="Slurm account")
    partition: Word | None = Field(None, description="Slurm partition")
    qos: Word | None = Field(None, description="Slurm quality of service")
    constraint: Word | None = Field(None, description="Node features")
    options: tuple[Option, ...] = Field((), description="More sbatch options, such as --exclusive")
    modules: tuple[Line, ...] = Field((), description="Environment modules to load")
    setup: tuple[Line, ...] = Field((), description="Shell commands to run first")
    launcher: tuple[Line, ...] = Field(("srun",), description="The words before the command; {ranks} is their number")
    request_memory: bool = Field(True, description="False where sbatch rejects --mem and --mem-per-cpu")
    memory_per_core: Size = Field(1 << 30, ge=1 << 20, description="Memory to ask for")
    cores_per_node: int = Field(16, ge=1, description="Most cores to ask for on one node")
    threads_per_rank: int = Field(4, ge=1, description="Cores of one worker")
    max_nodes: int = Field(64, ge=1, description="Most nodes of one job")
    max_time: Duration = Field(12 * 3600 * 10**9, ge=60 * 10**9, description="Longest time limit to ask for")
    max_requeues: int = Field(3, ge=0, description="How often a job that runs out of time goes back in the queue")
    max_running: int = Field(16, ge=1, description="Most jobs of an array that run at once")
    max_array_size: int | None = Field(None, ge=1, description="Most jobs in one array; unset, as many as Slurm allows")


class SweepSettings(Section):
    settle: Duration = Field(600 * 10**9, description="A trace is finished when it has not changed for this long")
    program: str | None = Field(
        None,
        description="Regular expression that finds the program in a trace's path; unset, its name less numbers",
    )
    baseline: int = Field(10, ge=1, description="Earlier runs that a run is compared with")
    accept: tuple[str, ...] = Field((), description="Traces, by name or pattern, that each begin a new baseline")
    slowdown: float = Field(0.1, gt=0, description="A run that is slower by this fraction is a regression")
    efficiency_drop: float = Field(0.05, gt=0, description="So is one whose parallel efficiency is lower by this much")

    @field_validator("program")
    @classmethod
    def _compiles(cls, pattern: str | None) -> str | None:
        try:
            return pattern and re.compile(pattern).pattern
        except re.error as error:
            raise ValueError(f"not a regular expression: {error}") from None
