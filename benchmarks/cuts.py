"""The time to cut a fixed window from a trace, and from one ten times as long.

python benchmarks/cuts.py [--size 200MB] [--scratch DIR]
"""

import argparse
import tempfile
import timeit
from functools import partial
from pathlib import Path

import traceprism
from traceprism.support.units import format_size, parse_size


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--size", type=parse_size, default="200MB")
    parser.add_argument("--scratch", type=Path)
    options = parser.parse_args()
    for size in (options.size, 10 * options.size):
        with tempfile.TemporaryDirectory(dir=options.scratch) as scratch:
            folder = Path(scratch)
            traceprism.synthesize(folder / "t.prv", ranks=16, size=size)
            traceprism.analyze(folder / "t.prv", folder / "out")
            cut = partial(traceprism.trim, folder / "out", folder / "cut.prv", begin="10s", end="11s")
            seconds = min(timeit.repeat(cut, number=1, repeat=7))
            print(f"{format_size(cut()['bytes'])} out of {format_size(size)}: {seconds * 1000:.0f} ms")


if __name__ == "__main__":
    main()
