"""Time the Python API on analysed folders: python benchmarks/api.py DIR...

Prints the least CPU and wall time of five runs. Commands start a new process; queries run in this one.
"""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial

import traceprism


def least(call: Callable[[], object]) -> str:
    runs = []
    for _ in range(5):
        cpu, wall = sum(os.times()[:4]), time.perf_counter()
        value = call()
        runs.append((sum(os.times()[:4]) - cpu, time.perf_counter() - wall))
    cpu, wall = map(min, zip(*runs, strict=True))
    return f"{cpu:5.2f} s CPU {wall:6.3f} s wall" + (f" {value:12,} rows" if isinstance(value, int) else "")


def measure(folder: str) -> None:
    python = partial(subprocess.run, check=True, stdout=subprocess.DEVNULL)
    result = traceprism.open_result(folder)
    end = result["trace"]["end_ns"]
    window = {"begin": end // 2, "end": end // 2 + end // 100}
    opening = "import sys, traceprism; traceprism.open_result(sys.argv[1])"
    calls = {
        "--help": lambda: python([sys.executable, "-m", "traceprism", "--help"]),
        "info": lambda: python([sys.executable, "-m", "traceprism", "info", folder]),
        "import and open": lambda: python([sys.executable, "-c", opening, folder]),
        "iterations": lambda: len(result.iterations().to_arrow()),
        "bursts in 1% of the run": lambda: len(result.bursts(**window).to_arrow()),
        "bursts of one rank": lambda: len(result.bursts(ranks=1).to_arrow()),
        "all bursts": lambda: len(result.bursts().to_arrow()),
        "all bursts, streamed": lambda: sum(map(len, result.bursts().batches())),
        "all messages": lambda: len(result.messages().to_arrow()),
        "time per cluster, in Dask": lambda: result.bursts().to_dask().groupby("cluster").duration_ns.sum().compute(),
        "signals of one rank": lambda: result.rank_signals(ranks=1).load(),
    }
    print(result)
    for name, call in calls.items():
        print(f"  {name:26} {least(call)}", flush=True)


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        measure(argument)
