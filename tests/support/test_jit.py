import os
import subprocess
import sys

import pytest

SCRIPT = """
import sys
import numpy as np
from traceprism.support import arrays

print(flush=True)
sys.stdin.readline()
assert arrays.thread_order(np.array([1, 0, 1]), np.array([5, 6, 7])).tolist() == [1, 0, 2]
print(len(arrays._group_by_thread.stats.cache_misses))
"""


def test_of_processes_that_start_together_only_one_compiles(tmp_path):
    options = {"env": os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}, "text": True}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    ranks = [subprocess.Popen([sys.executable, "-c", SCRIPT], **options, **pipes) for _ in range(3)]
    for rank in ranks:
        rank.stdout.readline()
    for rank in ranks:
        print(file=rank.stdin, flush=True)
    assert sorted(int(rank.communicate(timeout=120)[0]) for rank in ranks) == [0, 0, 1]


KERNELS = """
import constants
from traceprism.support.jit import kernel, tight_kernel

@tight_kernel
def inner(pair):
    return pair.left * constants.TABLE[1]

@kernel
def outer(pair):
    return inner(pair) + constants.Kind.OFFSET.value

@kernel
def apart():
    return 7
"""
CONSTANTS = """
import collections, enum, numpy as np
TABLE = np.array([1, 2])
Kind = enum.IntEnum("Kind", {"OFFSET": 100})
Pair = collections.namedtuple("Pair", "left right")
"""
CALLS = """
import constants, kernels
print(kernels.outer(constants.Pair(3, 4)), kernels.apart())
print(*(name for name in ("outer", "apart") if getattr(kernels, name).stats.cache_misses))
"""


def run_kernels(folder, kernels=KERNELS, constants=CONSTANTS, before=""):
    """Their results, and the names of those that were compiled."""
    for name, text in (("kernels.py", kernels), ("constants.py", constants)):
        if not (folder / name).exists() or (folder / name).read_text() != text:
            (folder / name).write_text(text)
    return subprocess.check_output([sys.executable, "-B", "-c", before + CALLS], cwd=folder, text=True).split()


def test_a_kernel_is_compiled_again_when_anything_in_it_changes_and_only_then(tmp_path):
    assert run_kernels(tmp_path) == ["106", "7", "outer", "apart"]
    for old, new, result in [("[1, 2]", "[1, 5]", "115"), ("100", "200", "206"), ("left right", "right left", "108")]:
        assert run_kernels(tmp_path, constants=CONSTANTS.replace(old, new)) == [result, "7", "outer"]
    edited = "# every line moves\n" + KERNELS.replace("pair.left *", "pair.left +")
    assert run_kernels(tmp_path, edited) == ["105", "7", "outer"]


@pytest.mark.parametrize(
    "change",
    [
        "del numba.core.caching.IndexDataCacheFile",
        "del numba.core.caching.Cache._load_overload, numba.core.caching.Cache._save_overload",
        "numba.core.caching.Cache.__init__ = lambda self, function, another: None",
        "del numba.core.cpu.CPUTargetOptions.__base__._nrt",
    ],
)
def test_kernels_compile_when_the_internals_of_numba_change(tmp_path, change):
    before = f"import numba.core.caching, numba.core.cpu\n{change}\n"
    assert run_kernels(tmp_path, before=before)[:2] == ["106", "7"]


def test_the_keys_of_our_kernels_are_the_same_in_every_process():
    script = """
import importlib, pkgutil, traceprism
from traceprism.support.kernel_key import kernel_key
for module in pkgutil.walk_packages(traceprism.__path__, "traceprism."):
    if "support.jit" in module.module_finder.find_spec(module.name).loader.get_source(module.name):
        for name, value in list(vars(importlib.import_module(module.name)).items()):
            if type(value).__name__ == "CPUDispatcher":
                print(name, kernel_key(value))
"""
    first, second = (subprocess.check_output([sys.executable, "-c", script]).splitlines() for _ in range(2))
    assert first == second and len(first) > 50
