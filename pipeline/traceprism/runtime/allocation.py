"""A rank's share of its machine: cores, memory, scratch space and network address."""

import ipaddress
import os
import socket
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import TypedDict

from dask.system import CPU_COUNT
from distributed.system import MEMORY_LIMIT
from distributed.utils import get_ip_interface

from traceprism.runtime.launch import env_number
from traceprism.settings.run import RunSettings
from traceprism.support.errors import InputError

LOOPBACK = "127.0.0.1"
_SCRATCH_VARIABLES = ("SLURM_TMPDIR", "LOCAL_SCRATCH")  # where sites name a job's node-local disk


class Place(TypedDict):
    host: str
    node: str  # Slurm's name for it
    cores: list[int]  # those that the rank is bound to


def own_place() -> Place:
    cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else [0]
    return Place(host=socket.gethostname(), node=os.environ.get("SLURMD_NODENAME", ""), cores=cores)


def count_neighbours(places: Sequence[Place]) -> list[tuple[int, int]]:
    """Per rank, itself included: the ranks on its node, and those of them that may run on its cores."""
    nodes = defaultdict(list)
    for place in places:
        nodes[place["host"], place["node"]].append(set(place["cores"]))
    return [
        (len(node := nodes[own["host"], own["node"]]), sum(not cores.isdisjoint(own["cores"]) for cores in node))
        for own in places
    ]


def threads_and_memory(run: RunSettings, on_node: int, on_cores: int) -> tuple[int, int]:
    cores = env_number("SLURM_CPUS_PER_TASK") or CPU_COUNT // on_cores
    if allotted := env_number("SLURM_CPUS_ON_NODE"):  # mpiexec may start more ranks than the job has tasks
        cores = min(cores, allotted // on_node)
    cores = max(cores, 1)
    allotted_mib = (env_number("SLURM_MEM_PER_CPU") or 0) * cores or (env_number("SLURM_MEM_PER_NODE") or 0) // on_node
    return run.threads or cores, min(run.memory or allotted_mib << 20 or MEMORY_LIMIT // on_node, MEMORY_LIMIT)


def make_scratch(run: RunSettings) -> Path:
    """A new folder that only this user can read."""
    parent = run.scratch or next(filter(None, map(os.environ.get, _SCRATCH_VARIABLES)), tempfile.gettempdir())
    try:
        Path(parent).mkdir(parents=True, exist_ok=True)
        return Path(tempfile.mkdtemp(prefix="traceprism-", dir=parent))
    except OSError as error:
        raise InputError(f"{parent}: cannot hold scratch files: {error.strerror}; set run.scratch") from None


def interface_address(run: RunSettings) -> str | None:
    try:
        return get_ip_interface(run.interface) if run.interface else None
    except ValueError as error:
        raise InputError(f"run.interface: {error}") from None


def scheduler_host(run: RunSettings, places: Sequence[Place]) -> str:
    """The address at which every rank, and as few others as possible, can reach rank 0."""
    if len({place["host"] for place in places}) == 1:
        return LOOPBACK
    if address := interface_address(run):
        return address
    try:
        address = socket.gethostbyname(places[0]["host"])
    except OSError:
        address = LOOPBACK
    if ipaddress.ip_address(address).is_loopback:
        raise InputError(
            f"the name {places[0]['host']} gives no address that the other hosts can reach; "
            "name the network between them, as in --set run.interface=ib0"
        )
    return address
