"""Speed and memory of the clustering. Each measurement runs in a process of its own, after a small warm-up.

python benchmarks/clustering.py points [--points N]           # against PyPI `dbscan`, which must be installed
python benchmarks/clustering.py bursts FOLDER [--bursts N]    # the whole stage; needs 25 bytes of disk per burst
"""

import argparse
import json
import multiprocessing
import resource
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

EPS, MIN_POINTS = 0.005, 10
FILE_ROWS = 1 << 18


def in_new_process(function: Callable, *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def measure(work: Callable[[], Any]) -> tuple[Any, dict[str, float]]:
    wall, cpu = time.perf_counter(), time.process_time()
    result = work()
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    return result, {"wall_s": round(wall, 2), "cpu_s": round(cpu, 2), "peak_mb": round(peak_mb)}


def blobs(count: int, seed: int = 1) -> np.ndarray:
    """Ten Gaussian blobs in the unit square, made in place so that they set no peak of memory."""
    layout, random = np.random.default_rng(0), np.random.default_rng(seed)
    centres, spreads = layout.uniform(0.1, 0.9, (10, 2)), layout.uniform(0.005, 0.02, (10, 1))
    points = np.empty((count, 2))
    for block in np.array_split(points, -(-count // FILE_ROWS)):
        blob = random.integers(10, size=len(block))
        block[:] = random.normal(centres[blob], spreads[blob])
    return points


def cluster_points(tool: str, count: int) -> dict[str, Any]:
    if tool == "dbscan":
        from dbscan import DBSCAN

        def fit(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            return DBSCAN(points, eps=EPS, min_samples=MIN_POINTS)
    else:
        from traceprism.clustering.estimators import GridDBSCAN

        def fit(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            fitted = GridDBSCAN(EPS, min_samples=MIN_POINTS).fit(points)
            return fitted.labels_, fitted.core_mask_

    fit(blobs(1000))
    points = blobs(count)
    (labels, core), cost = measure(lambda: fit(points))
    return cost | {"clusters": int(labels.max()) + 1, "core": int(core.sum()), "noise": int((labels < 0).sum())}


def compare_points(count: int) -> None:
    ours, theirs = (in_new_process(cluster_points, tool, count) for tool in ("traceprism", "dbscan"))
    print("traceprism", json.dumps(ours), "\ndbscan    ", json.dumps(theirs))
    speed, memory = theirs["wall_s"] / ours["wall_s"], ours["peak_mb"] / theirs["peak_mb"]
    print(f"{speed:.1f} times as fast, in {memory:.2f} of the memory")
    if any(ours[key] != theirs[key] for key in ("clusters", "core", "noise")):
        raise SystemExit("the two disagree")


def write_bursts(folder: Path, count: int, ranks: int) -> None:
    """A small synthetic trace, whose bursts are then replaced by `count` drawn from ten phases."""
    from traceprism.formats.paraver.ingest import write_store
    from traceprism.formats.paraver.source import open_source
    from traceprism.formats.table import vocabulary_of
    from traceprism.spans import index
    from traceprism.spans.activity import GROUP_ROWS, Activity
    from traceprism.spans.derive import derive_activity
    from traceprism.store.store import Store
    from traceprism.store.tables import TableWriter
    from traceprism.synth.program import Program
    from traceprism.synth.trace import write_synthetic

    write_synthetic(Program(ranks=ranks, iterations=1), folder / "seed.prv")
    for name in ("store", "bursts"):
        (folder / name).mkdir()
    write_store(open_source(folder / "seed.prv"), folder / "store")
    store = Store(folder / "store")
    derive_activity(store, vocabulary_of(store), folder / "bursts")
    activity, parts, random = Activity(folder / "bursts"), [], np.random.default_rng(0)
    for first in range(0, count, FILE_ROWS):
        step, thread = np.divmod(np.arange(first, min(first + FILE_ROWS, count)), ranks)
        phase = step % 10
        cycles = 1e6 * 1.5**phase * random.lognormal(0, 0.03, len(step))
        instructions = cycles * (0.5 + 0.25 * (phase * 3 % 10)) * random.lognormal(0, 0.02, len(step))
        bursts = {"thread": thread, "begin_ns": step * 10**8, "end_ns": step * 10**8 + (cycles / 2.5).astype(np.int64)}
        bursts |= {"site_before": 0 * step, "site_after": 0 * step, "instructions": instructions, "cycles": cycles}
        writer = TableWriter(activity.path, activity.bursts.layout, f"drawn-{first}")
        writer.write(bursts, group_rows=GROUP_ROWS)
        parts += writer.close()
    drawn = replace(activity.index, parts=activity.index.parts | {"bursts": parts})
    (activity.path / index.FILE).write_text(json.dumps(asdict(drawn)))


def cluster_stage(folder: Path, settings: dict[str, Any]) -> dict[str, Any]:
    from traceprism.clustering.stage import cluster_bursts
    from traceprism.settings.clustering import ClusteringSettings
    from traceprism.spans.activity import Activity
    from traceprism.store.store import Store

    inputs = Store(folder / "store"), Activity(folder / "bursts")
    with tempfile.TemporaryDirectory(dir=folder) as output:
        summary, cost = measure(
            lambda: cluster_bursts(*inputs, Path(output), ClusteringSettings(**settings), lambda: None)
        )
    return cost | {key: summary[key] for key in ("cluster_count", "spmd_score", "noise_time_share")}


def time_bursts(parent: Path, count: int, ranks: int) -> None:
    for bursts in (min(count, 10_000), count):  # the first fills Numba's cache
        parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=parent) as folder:
            in_new_process(write_bursts, Path(folder), bursts, ranks)
            for settings in ({}, {"eps": EPS, "min_points": MIN_POINTS}):
                print(f"{bursts:,} bursts", settings, json.dumps(in_new_process(cluster_stage, Path(folder), settings)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("points").add_argument("--points", type=int, default=10_000_000)
    stage = commands.add_parser("bursts")
    stage.add_argument("folder", type=Path)
    stage.add_argument("--bursts", type=int, default=100_000_000)
    stage.add_argument("--ranks", type=int, default=1024)
    options = parser.parse_args()
    if options.command == "points":
        compare_points(options.points)
    else:
        time_bursts(options.folder, options.bursts, options.ranks)
