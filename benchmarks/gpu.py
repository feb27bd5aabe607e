"""Time `ingest` and `analyze` on a PyTorch trace beside Holistic Trace Analysis (HTA) and TraceLens, in one run.

    python benchmarks/gpu.py FOLDER [--peers PYTHON] [--runs 3]

FOLDER holds a file for each rank, and PYTHON is that of an environment with both peers. TraceLens reads the first file
only. Every job is timed as a whole process, its imports included, and its fastest run counts.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from peers import TRACEPRISM, Timing, show, timed

HTA = "import sys; from hta.trace_analysis import TraceAnalysis; run = TraceAnalysis(trace_dir=sys.argv[1])"
TRACELENS = (
    "import sys; from TraceLens import TreePerfAnalyzer; TreePerfAnalyzer.from_file(sys.argv[1]).get_df_gpu_timeline()"
)
RATIOS = [("HTA: load", "ingest"), ("HTA: load and breakdown", "analyze"), ("TraceLens: tree and breakdown", "analyze")]


def jobs(folder: Path, python: str | None) -> dict[str, list[str]]:
    ours = {command: [TRACEPRISM, command, str(folder), "-o", "result"] for command in ("ingest", "analyze")}
    if not python:
        return ours
    return ours | {
        "HTA: load": [python, "-c", HTA, str(folder)],
        "HTA: load and breakdown": [python, "-c", f"{HTA}; run.get_temporal_breakdown(visualize=False)", str(folder)],
        "TraceLens: tree and breakdown": [python, "-c", TRACELENS, str(min(folder.glob("*.json*")))],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--peers")
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    commands = jobs(options.folder.absolute(), options.peers)
    timings: dict[str, list[Timing]] = {name: [] for name in commands}
    for _ in range(options.runs):
        for name, argv in commands.items():
            with tempfile.TemporaryDirectory(dir=options.folder.parent) as scratch:
                timings[name].append(timed(argv, Path(scratch)))
    show(timings)
    if failed := [name for name, runs in timings.items() if any(run.status for run in runs)]:
        sys.exit(f"failed: {', '.join(failed)}")
    for peer, ours in RATIOS if options.peers else ():
        wall, cpu = (
            min(getattr(run, name) for run in timings[peer]) / min(getattr(run, name) for run in timings[ours])
            for name in ("wall_s", "cpu_s")
        )
        print(f"{ours} is {wall:.1f} times as fast as {peer}, and {cpu:.1f} times by CPU time")


if __name__ == "__main__":
    main()
