"""Time each interface on made-up traces of different shapes, and each command on one of them.

    python benchmarks/shapes.py FOLDER [--runs 3] [--only SHAPE]...

Whole processes; the fastest run counts, and the largest peak. The traces, about 8 GB, are made in FOLDER unless they
are there. MPI needs traceprism[mpi].
"""

import argparse
import shutil
import subprocess
import sys
from pathlib import Path

from peers import TRACEPRISM, Timing, timed

SHAPES = {
    "1 MB": "small.prv --size 1MB",
    "2 ranks": "narrow.prv --ranks 2 --inner 20 --size 1GB",
    "64 ranks": "usual.prv --ranks 64 --size 1GB",
    "64 ranks, gzip": "packed.prv.gz --ranks 64 --size 1GB",
    "65,536 ranks": "wide.prv --ranks 65536 --iterations 20",
    "Tiny bursts, many messages": "tiny.prv --ranks 16 --phases 12 --period 20us --no-counters --no-callers --size 1GB",
    "States alone": "states.prv --ranks 16 --no-counters --no-calls --size 1GB",
    "A million iterations": "long.prv --ranks 2 --iterations 1000000",
}
API = "import sys, traceprism; traceprism.analyze(sys.argv[1], 'out')"
MPIEXEC = [str(Path(sys.executable).with_name("mpiexec")), "-n", "2"]
COMMANDS = {
    "`--help`": "--help",
    "`synth`": "synth -o out/made.prv --ranks 64 --size 1GB",
    "`ingest`": "ingest usual.prv -o out",
    "`info` of the trace": "info usual.prv",
    "`info` of its results": "info kept",
    "`analyze` again, all up to date": "analyze usual.prv -o kept",
    "`cluster`, with other settings": "cluster kept --set clustering.min_duration={run}us",
    "`trim --iterations 5`": "trim kept -o out/cut.prv --iterations 5",
    "`export` as Paraver": "export kept -o out/all.prv",
    "`export` as OTF2": "export kept -o out/all.otf2",
    "`compare` of two results": "compare kept other -o out",
    "`scaling` of two results": "scaling kept other -o out --predict 256",
}


def fastest(argv: list[str], folder: Path, runs: int) -> Timing:
    timings = []
    for run in range(runs):
        shutil.rmtree(folder / "out", ignore_errors=True)
        timings.append(timed([word.format(run=run + 1) for word in argv], folder))
        if timings[-1].status:
            sys.exit(f"failed: {' '.join(argv)}")
    return min(timings)._replace(peak_mb=max(timing.peak_mb for timing in timings))


def cells(timing: Timing) -> str:
    return f"{timing.wall_s:.1f} s | {timing.cpu_s:.1f} s | {timing.peak_mb:,.0f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--only", action="append", choices=[*SHAPES, "commands"], metavar="SHAPE")
    options = parser.parse_args()
    folder, wanted = options.folder, options.only or [*SHAPES, "commands"]

    def run(words: str) -> None:
        subprocess.run([TRACEPRISM, *words.split(), "-q"], cwd=folder, check=True, stdout=subprocess.DEVNULL)

    folder.mkdir(parents=True, exist_ok=True)
    for words in SHAPES.values():
        if not (folder / words.split()[0]).exists():
            run(f"synth -o {words}")
    print("| Shape | File | Command | CPU | Peak memory | Python | 2 MPI ranks |\n|---|" + "--:|" * 6)
    for name in (name for name in SHAPES if name in wanted):
        command = [TRACEPRISM, "analyze", trace := SHAPES[name].split()[0], "-o", "out"]
        ways = command, [sys.executable, "-c", API, trace], MPIEXEC + command
        plain, python, ranks = (fastest(argv, folder, options.runs) for argv in ways)
        size = f"{(folder / trace).stat().st_size / 1e6:,.0f} MB"
        print(f"| {name} | {size} | {cells(plain)} | {python.wall_s:.1f} s | {ranks.wall_s:.1f} s |", flush=True)
    if "commands" in wanted:
        for trace, result in (("usual.prv", "kept"), ("narrow.prv", "other")):
            shutil.rmtree(folder / result, ignore_errors=True)
            run(f"analyze {trace} -o {result}")
        print("\n| Command | Wall | CPU | Peak memory |\n|---|--:|--:|--:|")
        for name, words in COMMANDS.items():
            print(f"| {name} | {cells(fastest([TRACEPRISM, *words.split()], folder, options.runs))} |", flush=True)


if __name__ == "__main__":
    main()
