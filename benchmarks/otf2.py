"""Time `ingest`, `analyze` and `export` on a large OTF2 archive beside Pipit on one that it can hold, in one run.

    python benchmarks/otf2.py FOLDER --pipit PYTHON [--events 50e6] [--pipit-events 2e6] [--runs 3]

PYTHON is that of an environment with Pipit and otf2. The archives are made in FOLDER unless they are there: one
synthetic program on 64 ranks, with its two counters or, as in most real archives, without. traceprism is timed as a
whole process, and Pipit only within `Trace.from_otf2`, which uses all cores. Each one's fastest run counts.
"""

import argparse
import os
import shutil
import subprocess
import sys
from pathlib import Path

from peers import TRACEPRISM, timed

from traceprism.store.manifest import read_manifest

RANKS = 64
FORMS = {"no counters": (12, ["--no-counters"]), "two counters": (24, [])}  # events per rank and iteration
PIPIT = """
import sys, time, pipit
started = time.perf_counter()
pipit.Trace.from_otf2(sys.argv[1])
print(time.perf_counter() - started)
"""


def archive(folder: Path, events: float, form: str) -> Path:
    per_iteration, options = FORMS[form]
    anchor = folder / f"{events / 1e6:g}M-{form.replace(' ', '-')}" / "traces.otf2"
    if not anchor.exists():
        size = "--ranks", str(RANKS), "--iterations", str(int(events / RANKS / per_iteration) + 1)
        subprocess.run([TRACEPRISM, "synth", "-o", anchor, *size, "--no-callers", *options], check=True)
    return anchor


def run(command: str, anchor: Path) -> tuple:
    """Its timing, and the archive's number of events. `export` writes the last result as OTF2, with its clusters."""
    source, output = ("result", "export/traces.otf2") if command == "export" else (str(anchor), "result")
    shutil.rmtree(anchor.parent / Path(output).parts[0], ignore_errors=True)
    timing = timed([TRACEPRISM, command, source, "-o", output], anchor.parent)
    if timing.status:
        sys.exit(f"{command} failed on {anchor}")
    return timing, read_manifest(anchor.parent / "result" / "store").records["otf2"]


def pipit_seconds(python: str, anchor: Path, runs: int) -> float | None:
    """None if it fails, as Pipit 0.1.0 does where counters are in more than one metric class."""
    argv = [python, "-c", PIPIT, anchor.parent]
    try:
        return min(float(subprocess.check_output(argv, cwd=anchor.parent)) for _ in range(runs))
    except subprocess.CalledProcessError:
        return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--pipit", required=True)
    parser.add_argument("--events", type=float, default=50e6)
    parser.add_argument("--pipit-events", type=float, default=2e6)
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}")
    print("| Archive | Job | Events | Wall | CPU | Peak memory | Events/s | To Pipit |\n" + "|---" * 8 + "|")
    for form in FORMS:
        small, large = (archive(options.folder.absolute(), n, form) for n in (options.pipit_events, options.events))
        _, held = run("analyze", small)  # which also compiles the kernels
        seconds = pipit_seconds(options.pipit, small, options.runs)
        pipit_row = f"{seconds:.1f} s | | | {held / seconds:,.0f}" if seconds else "fails | | |"
        print(f"| {form} | Pipit | {held:,} | {pipit_row} | |")
        for command in ("ingest", "analyze", "export"):
            runs = [run(command, large) for _ in range(options.runs)]
            (best, events), peak = min(runs), max(timing.peak_mb for timing, _ in runs)
            rate, costs = events / best.wall_s, f"{best.wall_s:.1f} s | {best.cpu_s:.1f} s | {peak:,.0f} MB"
            ratio = f"{rate * seconds / held:.0f}x" if seconds and command != "export" else ""
            print(f"| {form} | {command} | {events:,} | {costs} | {rate:,.0f} | {ratio} |", flush=True)


if __name__ == "__main__":
    main()
