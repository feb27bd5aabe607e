#!/usr/bin/env python3
"""Analyse one run, and end with status 1 if its parallel efficiency is below a floor.

sbatch --dependency=afterok:JOB --wrap "srun python jobs/post_mortem.py app.prv results --floor 0.7"
"""

import argparse
import sys

import traceprism


@traceprism.collective
def post_mortem(trace: str, output: str, floor: float, settings: traceprism.Settings) -> int:
    summary = traceprism.analyze(trace, output, settings)
    for loop in summary["regions"]:
        print(f"loop {loop['id']}: {loop['iterations']} iterations of {loop['period_ns'] / 1e6:.3g} ms")
    for cut in summary["trimmed"]:
        print(f"to look at loop {cut['region']}, open {output}/{cut['path']}")
    efficiency = summary["efficiency"]["parallel_efficiency"]
    print("parallel efficiency " + ("not measured" if efficiency is None else f"{efficiency:.1%}"), flush=True)
    return int((efficiency or 0) < floor)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("trace")
    parser.add_argument("output")
    parser.add_argument("--floor", type=float, default=0.0, help="the least efficiency that passes, from 0 to 1")
    parser.add_argument("--config", help="settings in TOML")
    given = parser.parse_args()
    try:
        sys.exit(post_mortem(given.trace, given.output, given.floor, traceprism.load_settings(given.config)))
    except traceprism.InputError as error:
        parser.exit(2, f"{error}\n")
