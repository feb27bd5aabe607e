"""Process-wide settings for speed and memory. The commands make them; the Python API leaves its caller's alone."""

import ctypes
import gc
import os
import sys

_M_ARENA_MAX = -8  # glibc's malloc.h
_CORES_PER_ARENA = 4


class _WithoutPandas:
    """PyArrow imports pandas wherever it is installed, which takes a third of a second. No command needs it."""

    @staticmethod
    def find_spec(name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name, name=name)


def tune_process(*, launched: bool) -> None:
    sys.meta_path.insert(0, _WithoutPandas)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Dask's threads already use every core
    gc.set_threshold(700_000, 50, 100)  # imports make many lasting objects, and few cycles
    # Each arena, and Arrow's own pool, would keep the most that any stage ever took from it.
    # MPI must start in a fresh arena: MPICH sends the heap beyond its address too, and PMI-2 takes only zeros there.
    if not launched and sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_ARENA_MAX, max(1, len(os.sched_getaffinity(0)) // _CORES_PER_ARENA))
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
