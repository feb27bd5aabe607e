#!/usr/bin/env python3
"""Sweep a folder, and end with status 1 after a regression or a failure, so that Slurm can mail about it.

sbatch --mail-type=FAIL --wrap "srun python jobs/nightly_sweep.py traces results"
"""

import argparse
import sys

import traceprism


@traceprism.collective
def nightly_sweep(folder: str, output: str, settings: traceprism.Settings) -> int:
    runs = traceprism.sweep(folder, output, settings)["runs"]
    alarms = [run for run in runs if run["regression"] or run["error"]]
    for run in alarms:
        print(f"{run['trace']!r}: {run['error'] or run['reason']!r}")
    print(f"{len(runs)} new, {len(alarms)} to look at", flush=True)
    return int(bool(alarms))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder")
    parser.add_argument("output")
    parser.add_argument("--config", help="settings in TOML")
    given = parser.parse_args()
    try:
        sys.exit(nightly_sweep(given.folder, given.output, traceprism.load_settings(given.config)))
    except traceprism.InputError as error:
        parser.exit(2, f"{error}\n")
