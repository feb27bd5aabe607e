"""A made-up trace with its local result, and a real Slurm of two emulated nodes on the loopback."""

import getpass
import os
import re
import shutil
import socket
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

import traceprism
from runtime.launching import LOOPBACK_MPI, eventually, require

_CONFIGURATION = """
MaxArraySize=2
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmUser={user}
SlurmdUser={user}
MailProg=/bin/true
AuthType=auth/munge
AuthInfo=socket={folder}/socket,cred_expire=10
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/%n.pid
ReturnToService=2
ScronParameters=enable
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=900
SlurmdParameters=config_overrides
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SchedulerParameters=batch_sched_delay=0,sched_interval=1
MessageTimeout=60
MinJobAge=3600
KillWait=10
NodeName=n1 NodeHostname={host} NodeAddr=127.0.0.1 Port={ports[1]} CPUs=4 RealMemory=8000
NodeName=n2 NodeHostname={host} NodeAddr=127.0.0.1 Port={ports[2]} CPUs=4 RealMemory=8000
PartitionName=debug Nodes=ALL Default=YES State=UP
"""
_ENDED = ("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT")


@pytest.fixture(scope="session")
def trace(tmp_path_factory):
    path = tmp_path_factory.mktemp("trace") / "solver.prv"
    traceprism.synthesize(path, ranks=8, size="3MB")
    return path


@pytest.fixture(scope="session")
def local(trace, tmp_path_factory):
    """The trace's results from Dask's threads. Making them also compiles the kernels once for all ranks."""
    folder = tmp_path_factory.mktemp("local") / "result"
    traceprism.analyze(trace, folder)
    return folder


class Gate:
    """Holds the processes that have `env` in the middle of their ingest."""

    def __init__(self, folder):
        self.path = folder / "closed"
        self.path.touch()
        self.env = {"TEST_GATE": str(self.path), "PYTHONPATH": str(Path(__file__).with_name("gate"))}

    def waiting(self):
        return len(list(self.path.parent.glob("waiting-*")))

    def open(self):
        self.path.unlink(missing_ok=True)


@pytest.fixture
def gate(tmp_path_factory):
    return Gate(tmp_path_factory.mktemp("gate"))


class Slurm:
    def __init__(self, folder):
        self.env = LOOPBACK_MPI | {"SLURM_CONF": str(folder / "slurm.conf"), "XDG_CACHE_HOME": str(folder / "cache")}
        self.meetings = folder / "cache" / "traceprism"

    def __call__(self, *argv, check=True):
        options = {"env": os.environ | self.env, "capture_output": True, "text": True, "timeout": 120}
        done = subprocess.run(list(map(str, argv)), stdin=subprocess.DEVNULL, **options)
        assert not (check and done.returncode), done.stderr
        return done.stdout.strip()

    def show(self, job):
        return dict(re.findall(r"(\w+)=(\S*)", self("scontrol", "show", "job", job)))

    def wait(self, job):
        return eventually(lambda: (shown := self.show(job))["JobState"] in _ENDED and shown, f"job {job}")

    def clear(self):
        def is_empty():
            self("scancel", "--me")
            return not self("squeue", "--noheader")

        eventually(is_empty, "the queue to empty")


@pytest.fixture(scope="session")
def slurm_daemons():
    path = f"{os.environ['PATH']}:/usr/sbin"
    programs = {name: shutil.which(name, path=path) for name in ("mungekey", "munged", "slurmctld", "slurmd", "srun")}
    require(all(programs.values()), "Slurm and munge; .ci/slurm installs them")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm-")))  # short: it holds sockets
        slurm, log = Slurm(folder), stack.enter_context((folder / "daemons.log").open("w"))

        def start(name, *arguments):
            argv = [programs[name], *arguments]
            daemon = subprocess.Popen(argv, env=os.environ | slurm.env, stdout=log, stderr=log, cwd=folder)
            stack.callback(daemon.wait, 60)
            stack.callback(daemon.terminate)

        values = {"host": socket.gethostname().partition(".")[0], "user": getpass.getuser(), "ports": free_ports(3)}
        (folder / "slurm.conf").write_text(_CONFIGURATION.format(folder=folder, **values))
        slurm(programs["mungekey"], "--create", f"--keyfile={folder}/key")
        files = [f"--{name}-file={folder}/{name}" for name in ("key", "pid", "seed")]
        start("munged", "--foreground", "--force", f"--socket={folder}/socket", *files)
        eventually((folder / "socket").exists, "munge")
        start("slurmctld", "-D")
        for node in ("n1", "n2"):
            start("slurmd", "-D", "-N", node)
        eventually(lambda: slurm("sinfo", "--noheader", "--format=%D %t", check=False) == "2 idle", "two idle nodes")
        yield slurm


@pytest.fixture
def slurm(slurm_daemons):
    yield slurm_daemons
    slurm_daemons.clear()


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]
