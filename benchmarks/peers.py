"""Time traceprism beside whichever peers are on PATH, in one run.

    python benchmarks/peers.py TRACE.prv [--runs 3] [--scratch DIR]

Whole processes, on a file in the page cache. Each job's fastest run is shown, the peers' too.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import NamedTuple

TRACEPRISM = str(Path(sys.executable).with_name("traceprism"))
EXAMPLE = Path(__file__).parents[1] / "examples" / "lulesh-8.prv.gz"
LIMIT_S = 600
JOBS = {
    "traceprism ingest": [TRACEPRISM, "ingest", "t.prv", "-o", "out"],
    # paramedir has no option to load only: it loads the trace, then finds that this view holds no window.
    "paramedir load": ["paramedir", "t.prv", "empty.cfg"],
    "traceprism analyze": [TRACEPRISM, "analyze", "t.prv", "-o", "out"],
    "Spectral": ["trace-analysis", "-i", "2", "t.prv", "CPUDurBurst"],
}
RIVALS = {"traceprism ingest": "paramedir load", "traceprism analyze": "Spectral"}


class Timing(NamedTuple):
    wall_s: float
    cpu_s: float
    peak_mb: float
    status: int  # negative for a signal


def timed(argv: list[str], folder: Path) -> Timing:
    started = time.perf_counter()
    with subprocess.Popen(argv, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        (watchdog := threading.Timer(LIMIT_S, process.kill)).start()
        _, status, usage = os.wait4(process.pid, 0)
        watchdog.cancel()
    wall = time.perf_counter() - started
    return Timing(
        wall, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6, os.waitstatus_to_exitcode(status)
    )


def stage_trace(trace: Path, folder: Path) -> None:
    """Peers write beside their input, so they get links to it in a folder of their own."""
    for suffix in (".prv", ".pcf", ".row"):
        if trace.with_suffix(suffix).exists():
            (folder / f"t{suffix}").symlink_to(trace.with_suffix(suffix).resolve())
    (folder / "empty.cfg").write_text("#ParaverCFG\n")
    with trace.open("rb") as text:
        while text.read(1 << 24):
            pass


def record_tables_ratio(store: Path) -> float:
    text = json.loads((store / "manifest.json").read_text())["text_bytes"]
    return text / sum(path.stat().st_size for path in store.glob("*/*.parquet"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("trace", type=Path)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--scratch", type=Path)
    options = parser.parse_args()
    jobs = {name: argv for name, argv in JOBS.items() if shutil.which(argv[0])}
    timings: dict[str, list[Timing]] = {name: [] for name in jobs}
    with tempfile.TemporaryDirectory(dir=options.scratch) as scratch:
        subprocess.run([TRACEPRISM, "analyze", EXAMPLE, "-o", scratch], capture_output=True, check=True)  # compiles
    for name, argv in jobs.items():
        for _ in range(options.runs):
            with tempfile.TemporaryDirectory(dir=options.scratch) as scratch:
                stage_trace(options.trace, Path(scratch))
                timings[name].append(timed(argv, Path(scratch)))
                if name in RIVALS:
                    if timings[name][-1].status:
                        sys.exit(f"{name} failed")
                    ratio = record_tables_ratio(Path(scratch) / "out" / "store")

    print(f"{options.trace.name}: {options.trace.stat().st_size / 1e9:.2f} GB, {os.cpu_count()} cores")
    print("| Job | Wall | Slowest run | CPU | Peak memory | |\n|---|---|---|---|---|---|")
    for name, runs in timings.items():
        best, note = min(runs), ""
        if RIVALS.get(name) in timings:
            note = f"{min(timings[RIVALS[name]]).wall_s / best.wall_s:.1f}x faster than {RIVALS[name]}"
        elif best.status:
            note = f"ended with status {best.status}; its time until then counts"
        peak = max(run.peak_mb for run in runs)
        times = " | ".join(f"{seconds:.1f} s" for seconds in (best.wall_s, max(runs).wall_s, best.cpu_s))
        print(f"| {name} | {times} | {peak:,.0f} MB | {note} |")
    print(f"The store is {ratio:.1f}x smaller than the text. Not on PATH: {', '.join(JOBS.keys() - jobs) or 'none'}.")


if __name__ == "__main__":
    main()
