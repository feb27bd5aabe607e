"""The figures of docs/capacity.md. Needs traceprism[mpi], and about 10 GB in FOLDER.

python benchmarks/capacity.py FOLDER growth     # against size and width
python benchmarks/capacity.py FOLDER model      # scale models of the graph for 10 TB
python benchmarks/capacity.py FOLDER speedup    # 2 ranks against 1
"""

import argparse
import json
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import psutil
from distributed import Scheduler, SchedulerPlugin

import traceprism
from traceprism.runtime import cluster
from traceprism.runtime.placement import current_client

MPIEXEC = str(Path(sys.executable).with_name("mpiexec"))
GROWTH = [(64, "1GB"), (64, "4GB"), (4096, "1GB"), (4096, "4GB"), (65536, "1GB")]
MODELS = (125, 250)  # shards
MODEL_RANKS, MODEL_SHARD = 256, 400_000
FULL_SHARDS, FULL_SIZE = 4000, 10**13  # on 1,000 threads


def synthetic(folder: Path, ranks: int, size: str | int) -> Path:
    if not (path := folder / f"{ranks}-{size}.prv").exists():
        traceprism.synthesize(path, ranks=ranks, size=size)
    return path


def peak_mb() -> int:
    """`getrusage` would count the parent's peak too."""
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 // 10**6


def shrink(shards: int) -> list[str]:
    """Scale down the thresholds that shape the graph, so that each small shard gives the tasks of a full one."""
    from traceprism.efficiency import measure
    from traceprism.signals import binning, stage
    from traceprism.spans import derive
    from traceprism.store.tables import Table
    from traceprism.structure import sampling

    split, tile = Table.split, derive.tile
    Table.split = lambda table, rows=1 << 19: split(table, 1 if rows >= 1 << 15 else rows)  # a full file passes these
    derive.tile = lambda parts, whole, _: tile(parts, whole, 3 * max(part.rows for part in parts))
    for module in (binning, measure):
        module.MAX_TASKS, module._TASK_ROWS = module.MAX_TASKS * shards // FULL_SHARDS, 1
    sampling.INTERVALS = 64  # they fit in one task at full scale
    stage.BAND_CELLS = MODEL_RANKS  # four bands of ranks, as in any trace of 1,024 ranks or more
    measure.MAX_CELLS //= FULL_SIZE // FULL_SHARDS // MODEL_SHARD
    return [f"ingest.shard_size={MODEL_SHARD}", "signals.bins=16", f"signals.cells={4 * MODEL_RANKS}"]


class TaskTimes(SchedulerPlugin):
    """The seconds of every task, by graph. Several graphs run at once."""

    def __init__(self) -> None:
        self.graphs: list[list[float]] = []
        self._graph_of: dict[Any, list[float]] = {}

    def update_graph(self, scheduler: Scheduler, *, tasks: list, **_: Any) -> None:
        self.graphs.append([])
        self._graph_of |= dict.fromkeys(tasks, self.graphs[-1])

    def transition(self, key: Any, start: str, finish: str, *_: Any, startstops: Any = (), **__: Any) -> None:
        if (start, finish) == ("processing", "memory"):
            self._graph_of[key].extend(own["stop"] - own["start"] for own in startstops if own["action"] == "compute")

    def unsplit(self) -> float:
        """The share of all time in tasks that each take a quarter or more of their graph's."""
        long = [own for times in self.graphs for own in times if own >= sum(times) / 4]
        return sum(long) / sum(map(sum, self.graphs))


@traceprism.collective
def probe(trace: Path, output: Path, shards: int, settings: traceprism.Settings) -> None:
    """On rank 0: analyse a tiny trace to load the kernels, then measure the real one, in CPU seconds."""
    client, times = current_client(), TaskTimes()
    traceprism.analyze(synthetic(trace.parent, 8, "1MB"), output / "warm")
    scheduler = next(iter(Scheduler._instances))
    scheduler.add_plugin(times)

    def counters() -> list[float]:
        worker_s = sum(client.run(time.process_time).values())
        scheduler_s = client.run_on_scheduler(time.thread_time)
        return [scheduler.n_tasks, scheduler_s, time.process_time() - scheduler_s, worker_s]

    before = counters()
    traceprism.analyze(trace, output / "result", traceprism.load_settings(None, shrink(shards) if shards else []))
    tasks, scheduler_s, client_s, worker_s = (now - then for now, then in zip(counters(), before, strict=True))
    unsplit = times.unsplit() * worker_s
    figures = {"tasks": tasks, "worker_s": worker_s, "scheduler_s": scheduler_s, "client_s": client_s}
    figures |= {"unsplit_s": unsplit, "serial_fraction": (client_s + unsplit) / (client_s + worker_s)}
    figures |= {"client_mb": peak_mb(), "worker_mb": max(client.run(peak_mb).values())}
    figures |= {"files": sum(path.is_file() for path in (output / "result").rglob("*"))}
    print(json.dumps({"trace": trace.name} | {name: round(value, 3) for name, value in figures.items()}))


def timed(argv: list[Any], output: Path) -> tuple[float, float]:
    """Wall seconds, and the cores that other processes kept busy meanwhile."""

    def foreign_cpu_s() -> float:
        machine, own = psutil.cpu_times(), psutil.Process().cpu_times()
        return machine.user + machine.nice + machine.system - own.children_user - own.children_system

    shutil.rmtree(output, ignore_errors=True)
    started, foreign = time.perf_counter(), foreign_cpu_s()
    done = subprocess.run(list(map(str, argv)), check=True, stdout=subprocess.PIPE, text=True, timeout=1800)
    seconds = time.perf_counter() - started
    if "probe" in argv:
        print(done.stdout, end="")
    return seconds, (foreign_cpu_s() - foreign) / seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("what", choices=["growth", "model", "speedup", "probe"])
    parser.add_argument("--trace", type=Path, help="instead of the made-up ones")
    parser.add_argument("--shards", type=int, default=0, help=argparse.SUPPRESS)
    parser.add_argument("--repeat", type=int, default=3, help="pairs of runs for the speedup")
    options = parser.parse_args()
    folder, output = options.folder, options.folder / "output"
    if options.what == "probe":
        cluster.BUSY_SCHEDULER_RANKS = 1  # as in a large job, rank 0 is no worker
        probe(options.trace, output, options.shards, traceprism.Settings(run={"threads": 1}))
    elif options.what == "speedup":
        trace = options.trace or synthetic(folder, 64, "4GB")
        command = [sys.executable, "-m", "traceprism", "analyze", trace, "-o", output, "-q", "--set", "run.threads=1"]
        for ranks in (1, 2) * options.repeat:
            seconds, load = timed([MPIEXEC, "-n", ranks, *command], output)
            print(f"{ranks} ranks: {seconds:.1f} s; other load {load:.2f} cores", flush=True)
        # The machine's own limit: two ranks that each analyse the whole trace alone.
        apart = ["sh", "-c", 'exec "$@" -o "$0/$PMI_RANK" --set run.launch=local', output, *command]
        for ranks in (1, 2):
            seconds, load = timed([MPIEXEC, "-n", ranks, *apart], output)
            print(f"{ranks} independent runs: {seconds:.1f} s; other load {load:.2f} cores", flush=True)
    else:
        models = [(MODEL_RANKS, shards * MODEL_SHARD, shards) for shards in MODELS]
        cases = models if options.what == "model" else [(*own, 0) for own in GROWTH]
        for ranks, size, shards in cases[: 1 if options.trace else None]:
            trace = options.trace or synthetic(folder, ranks, size)
            command = [sys.executable, __file__, folder, "probe", "--trace", trace, "--shards", shards]
            print(f"  other load {timed([MPIEXEC, '-n', 2, *command], output)[1]:.2f} cores", flush=True)


if __name__ == "__main__":
    main()
