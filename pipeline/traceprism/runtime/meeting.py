"""How the ranks meet, once: each hands rank 0 a card, and rank 0 answers them all with one offer.

They meet through MPI. The tasks of a Slurm step that MPI cannot join meet through files in a private folder.
"""

import ctypes
import json
import os
import shutil
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from traceprism.runtime.launch import ClusterError, Launch
from traceprism.runtime.progress import log
from traceprism.settings.run import RunSettings
from traceprism.support.atomic import write_json
from traceprism.support.errors import InputError

Answer = Callable[[list[Any]], Any]  # from all cards to the offer; both are JSON values
ALONE = "to let each process work alone, use --set run.launch=local"


class _NoMpiError(Exception):
    """MPI cannot join the processes of this launch. All of them find that alike."""


@contextmanager
def meet(launch: Launch, run: RunSettings, card: Any, answer: Answer) -> Iterator[Any]:
    """Gives rank 0's offer. Rank 0 must stay in the context until the others have acted on it."""
    timeout = run.timeout_s(launch.size or 1)
    try:
        offer = answer([card]) if launch.size == 1 else _through_mpi(launch, card, answer, timeout)
    except _NoMpiError as error:
        if not launch.slurm_step:
            raise InputError(
                f"started by an MPI launcher, but {error}. Use the mpiexec of the MPI that mpi4py loads "
                f"(`pip install 'traceprism[mpi]'` brings a pair); {ALONE}"
            ) from None
        log.debug("meeting through files: %s", error)
    else:
        yield offer
        return
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "traceprism"
    folder = (run.meeting_folder or cache) / f"step-{launch.slurm_step}"
    try:
        yield _through_files(launch, folder, card, answer, timeout)
    finally:
        if launch.rank == 0:
            shutil.rmtree(folder, ignore_errors=True)


def wait_until(done: Callable[[], Any], timeout: float) -> bool:
    started = time.monotonic()
    while not done():
        if (waited := time.monotonic() - started) > timeout:
            return False
        time.sleep(min(0.005 + waited / 20, 1))  # a long wait must not load a shared file system
    return True


def never_joined(ranks: list[int], timeout: float) -> ClusterError:
    listed = ", ".join(map(str, ranks[:10])) + ", ..." * (len(ranks) > 10)
    who = f"rank{'s' * (len(ranks) > 1)} {listed}" if ranks else "some rank"
    return ClusterError(
        f"{who} did not join within {timeout:.0f} s. Every rank must make the same call; "
        f"on a slow system raise run.timeout; {ALONE}"
    )


def _through_mpi(launch: Launch, card: Any, answer: Answer, timeout: float) -> Any:
    mpi = _load_mpi(launch)

    def exchange() -> Any:
        world = mpi.COMM_WORLD
        if world.size != (launch.size or world.size):
            raise _NoMpiError(f"MPI sees {world.size} of the {launch.size} processes")
        cards = world.gather(card)
        return world.bcast(answer(cards) if world.rank == 0 else None)

    if mpi.Is_initialized():  # the caller's MPI: theirs to finalise, and perhaps not safe to use from a thread
        if not wait_until(mpi.COMM_WORLD.Ibarrier().Test, timeout):
            raise never_joined([], timeout)
        return exchange()

    def start_exchange_and_finalise() -> None:
        try:
            # MPI_Init waits for every rank, and mpi4py's wrapper would hold the GIL against our timeout.
            ctypes.CDLL(mpi.__file__).MPI_Init(None, None)
            try:
                offer = exchange()
            finally:
                mpi.Finalize()  # now: after a rank has died it would wait until the job's time limit
            outcome.set_result(offer)
        except Exception as error:
            outcome.set_exception(error)

    outcome: Future = Future()
    threading.Thread(target=start_exchange_and_finalise, daemon=True).start()
    if not wait_until(outcome.done, timeout):
        raise never_joined([], timeout)
    return outcome.result()


def _load_mpi(launch: Launch) -> Any:
    if not launch.offers_mpi:
        raise _NoMpiError("srun provides no MPI")
    try:
        import mpi4py

        if "mpi4py.MPI" not in sys.modules:
            mpi4py.rc(initialize=False, finalize=False)
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise _NoMpiError(f"mpi4py cannot be loaded ({str(error).splitlines()[0]})") from None
    if MPI.Is_finalized():
        raise _NoMpiError("MPI has been finalised")
    under_pmix = launch.slurm_step or "OMPI_COMM_WORLD_RANK" in os.environ
    if under_pmix and "PMI_RANK" not in os.environ and MPI.get_vendor()[0] == "MPICH" and not MPI.Is_initialized():
        raise _NoMpiError("mpi4py loads MPICH, which would abort under this launcher's PMIx")
    return MPI


def _through_files(launch: Launch, folder: Path, card: Any, answer: Answer, timeout: float) -> Any:
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if (status := folder.lstat()).st_uid != os.getuid() or status.st_mode & 0o077:
            raise PermissionError(0, "others have access to it")  # it is to hold the run's key
        write_json(folder / f"{launch.rank}.json", card)
    except OSError as error:
        raise ClusterError(
            f"{folder}: the tasks cannot meet here: {error.strerror}. Use `srun --mpi=pmi2`, or set run.meeting_folder"
        ) from None

    def absent(names: dict[int, str]) -> list[int]:
        present = {path.name for path in folder.glob("*.json")}
        return [rank for rank, name in names.items() if name not in present]

    awaited = {0: "offer.json"} if launch.rank else {rank: f"{rank}.json" for rank in range(launch.size or 1)}
    if not wait_until(lambda: not absent(awaited) or not folder.exists(), timeout) or not folder.exists():
        if launch.rank and not folder.exists():
            raise ClusterError("rank 0 has given up")
        raise ClusterError(f"{never_joined(absent(awaited), timeout)}. All nodes must share {folder.parent}")
    documents = [json.loads((folder / name).read_text()) for name in awaited.values()]
    if launch.rank:
        return documents[0]
    write_json(folder / "offer.json", offer := answer(documents))
    return offer
