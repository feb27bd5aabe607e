#!/usr/bin/env python3
"""Analyse runs of one problem on different numbers of ranks, and tabulate where the efficiency goes.

sbatch --nodes=2 --wrap "srun python jobs/scaling_study.py app-8.prv app-16.prv app-32.prv --output study"
"""

import argparse
import csv
from pathlib import Path

import traceprism

FACTORS = ("runtime_ns", "parallel_efficiency", "load_balance", "communication_efficiency")


@traceprism.collective
def scaling_study(traces: list[Path], output: Path, settings: traceprism.Settings) -> None:
    runs = []
    for number, trace in enumerate(traces, 1):
        summary = traceprism.analyze(trace, output / f"{number}-{trace.name}", settings)
        runs.append({"ranks": summary["trace"]["ranks"]} | {name: summary["efficiency"][name] for name in FACTORS})
    runs.sort(key=lambda run: run["ranks"])
    with (output / "study.csv").open("w", newline="") as file:
        table = csv.DictWriter(file, ["ranks", "speedup", *FACTORS])
        table.writeheader()
        table.writerows(run | {"speedup": runs[0]["runtime_ns"] / run["runtime_ns"]} for run in runs)
    print(output / "study.csv")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("traces", nargs="+", type=Path)
    parser.add_argument("--output", "-o", required=True, type=Path)
    parser.add_argument("--config", help="settings in TOML")
    given = parser.parse_args()
    try:
        scaling_study(given.traces, given.output, traceprism.load_settings(given.config))
    except traceprism.InputError as error:
        parser.exit(2, f"{error}\n")
