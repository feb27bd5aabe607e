"""Time traceprism beside whichever peers are on PATH, in one run.

    python benchmarks/peers.py TRACE.prv [--runs 3] [--only JOB]... [--scratch DIR]

Whole processes, on a file in the page cache. Jobs take turns, and each one's fastest run is shown, the peers' too. The
slow ones run once. A peer that crashes or passes 10 minutes counts with its time until then.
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
LIMIT_S = 600
INPUTS = Path(__file__).with_name("peer_inputs.py")
JOBS = {
    "ingest": [TRACEPRISM, "ingest", "t.prv", "-o", "out"],
    "analyze": [TRACEPRISM, "analyze", "t.prv", "-o", "out"],
    "analyze gzip": [TRACEPRISM, "analyze", "t.prv.gz", "-o", "out"],  # if there is a TRACE.prv.gz
    "Spectral": ["trace-analysis", "-i", "2", "t.prv", "CPUDurBurst"],
    # paramedir has no option to load only: it loads the trace, then finds that this view holds no window.
    "paramedir load": ["paramedir", "t.prv", "../empty.cfg"],
    "paramedir table": ["paramedir", "t.prv", "../useful.cfg", "useful.csv"],
    "BurstClustering": ["BurstClustering", "-d", "../clustering.xml", "-i", "t.prv", "-o", "clustered.prv"],
    "trim": [TRACEPRISM, "trim", "../analysed", "-o", "cut.prv", "--from", "{begin}", "--to", "{end}"],
    "pertalde cut": ["ptd", "tallar", "--break-state", "--start", "{begin}", "--end", "{end}", "t.prv"],
}
ONCE = ("paramedir load", "paramedir table", "BurstClustering")
RIVALS = [
    ("ingest", ["paramedir load"]),
    ("analyze", ["Spectral"]),
    ("analyze", ["Spectral", "paramedir table", "BurstClustering"]),
    ("analyze", ["analyze gzip"]),
    ("trim", ["pertalde cut"]),
]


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


def timed_on(trace: Path, argv: list[str], scratch: Path) -> Timing:
    """Peers write beside their input, so each run gets links to it in a folder of its own."""
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        for suffix in (".prv", ".prv.gz", ".pcf", ".row"):
            if trace.with_suffix(suffix).exists():
                Path(folder, f"t{suffix}").symlink_to(trace.with_suffix(suffix).resolve())
        with trace.open("rb") as text:
            while text.read(1 << 20):
                pass
        return timed(argv, Path(folder))


def show(timings: dict[str, list[Timing]]) -> None:
    print("| Job | Wall | Slowest run | CPU | Peak memory | |\n|---|--:|--:|--:|--:|---|")
    for name, runs in timings.items():
        best, peak = min(runs), max(run.peak_mb for run in runs)
        note = "stopped at the limit" if best.wall_s >= LIMIT_S else f"fails with status {best.status}"
        times = " | ".join(f"{seconds:.1f} s" for seconds in (best.wall_s, max(runs).wall_s, best.cpu_s))
        print(f"| {name} | {times} | {peak:,.0f} MB | {note if best.status else ''} |")
    for ours, theirs in RIVALS:
        if timings.keys() >= {ours, *theirs}:
            ratio = sum(min(timings[name]).wall_s for name in theirs) / min(timings[ours]).wall_s
            print(f"{ours} is {ratio:.1f}x as fast as {' + '.join(theirs)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("trace", type=Path)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--only", action="append", choices=JOBS, metavar="JOB")
    parser.add_argument("--scratch", type=Path)
    options = parser.parse_args()
    wanted = {*(options.only or JOBS)} - (set() if options.trace.with_suffix(".prv.gz").exists() else {"analyze gzip"})
    jobs = {name: argv for name, argv in JOBS.items() if shutil.which(argv[0]) and name in wanted}
    timings: dict[str, list[Timing]] = {name: [] for name in jobs}
    with tempfile.TemporaryDirectory(dir=options.scratch) as scratch:
        # In a process of its own, as a child's peak memory starts at its parent's. It also compiles the kernels.
        facts = json.loads(subprocess.check_output([sys.executable, INPUTS, options.trace, scratch]))
        for run in range(options.runs):
            for name in (name for name in jobs if not (run and name in ONCE)):
                argv = [word.format(**facts) if word.startswith("{") else word for word in jobs[name]]
                timings[name].append(timing := timed_on(options.trace, argv, Path(scratch)))
                if argv[0] == TRACEPRISM and timing.status:
                    sys.exit(f"{name} failed")

    print(f"{options.trace.name}: {options.trace.stat().st_size / 1e9:.2f} GB, {os.cpu_count()} cores; {facts}")
    show(timings)
    print(f"Left out, or not on PATH: {', '.join(JOBS.keys() - jobs) or 'none'}.")


if __name__ == "__main__":
    main()
