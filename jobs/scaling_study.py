#!/usr/bin/env python3
"""Analyse runs of one program at several sizes, say what limits its scaling, and predict larger runs.

sbatch --nodes=2 --wrap "srun python jobs/scaling_study.py app-8.prv app-16.prv app-32.prv -o study --predict 128"
"""

import argparse
from pathlib import Path

import traceprism


@traceprism.collective
def scaling_study(runs: list[Path], output: Path, sizes: list[int], settings: traceprism.Settings) -> None:
    study = traceprism.scaling(runs, output, settings, predict=sizes)
    print(study["limit"]["text"] if study["limit"] else "No factor limits the scaling.")
    for prediction in study["predictions"]:
        line = "Speedup at {size}: {speedup:.2f} ({speedup_low:.2f} to {speedup_high:.2f}), {reliability} reliability"
        print(line.format(**prediction))
    for note in study["notes"]:
        print(f"Note: {note!r}")
    print(output / "scaling.csv")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", nargs="+", type=Path, help="traces, or analysed folders")
    parser.add_argument("--output", "-o", required=True, type=Path)
    parser.add_argument("--predict", action="append", default=[], type=int, metavar="RANKS")
    parser.add_argument("--config", help="settings in TOML")
    given = parser.parse_args()
    try:
        scaling_study(given.runs, given.output, given.predict, traceprism.load_settings(given.config))
    except traceprism.InputError as error:
        parser.exit(2, f"{error}\n")
