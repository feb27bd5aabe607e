import os
import subprocess
import sys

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
