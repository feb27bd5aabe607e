"""How well speedups are predicted, beside plain Amdahl: on synthetic series, and on real ones.

python benchmarks/scaling.py [--series 200] [--runs TRACE_OR_DIR... [--runs ...]] [--scratch DIR]

Each --runs is one program at several sizes. Its largest run is predicted from the others.
"""

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scaling_mechanisms import HELD_OUT, TUNED_ON, Mechanism, series
from scipy.optimize import minimize_scalar

import traceprism
from traceprism.studies.anomalies import find_anomalies
from traceprism.studies.prediction import Predictor

FIRST_SEED = 10_000  # the priors were set on seeds below 100
FUTURE = 3  # 2, 4 and 8 times the largest run
HEAD = "| {} | Error at 2x, 4x, 8x | Amdahl's | Covered | Width at 2x |\n|---|---|---|---|---|"


def amdahl_on_speedups(sizes: np.ndarray, speedups: np.ndarray) -> Callable[[float], float]:
    """A second baseline. Fitting speedups gives the largest runs more weight than fitting run times does."""

    def law(serial: float, at: Any) -> Any:
        return 1 / (serial + (1 - serial) * sizes.min() / at)

    best = minimize_scalar(lambda own: np.square(law(own, sizes) - speedups).sum(), bounds=(0, 1), method="bounded")
    return partial(law, best.x)


def trial(mechanism: Mechanism, seed: int, runs: int | None = None) -> list[dict]:
    """One row per future size. As in a study, runs that look anomalous are left out."""
    sizes, factors = series(mechanism, seed, runs)
    whole = Predictor(sizes, factors, 0)
    flagged = find_anomalies(sizes[:-FUTURE], 1 / whole.efficiency[:-FUTURE])
    kept = [at for at in range(len(sizes) - FUTURE) if at not in flagged]
    predictor = Predictor(sizes[kept], {name: own[kept] for name, own in factors.items()}, 0)
    other = amdahl_on_speedups(predictor.sizes, predictor.speedups)
    return [
        {
            "error": abs(row["speedup"] / truth - 1),
            "amdahl": abs(row["amdahl_speedup"] / truth - 1),
            "on_speedups": abs(other(row["size"]) / truth - 1),
            "covered": row["speedup_low"] <= truth <= row["speedup_high"],
            "width": (row["speedup_high"] - row["speedup_low"]) / truth,
            "reliability": row["reliability"],
            "flagged": bool(flagged),
        }
        for row, truth in zip(predictor.predictions(sizes[-FUTURE:].tolist()), whole.speedups[-FUTURE:], strict=True)
    ]


def column(trials: list[list[dict]], name: str) -> np.ndarray:
    return np.array([[row[name] for row in rows] for rows in trials])


def line(title: str, trials: list[list[dict]]) -> str:
    medians = [np.median(column(trials, name), axis=0) for name in ("error", "amdahl")]
    errors = " | ".join(", ".join(f"{100 * own:.1f}" for own in row) for row in medians)
    covered, width = column(trials, "covered").mean(), np.median(column(trials, "width")[:, 0])
    return f"| {title} | {errors} | {covered:.0%} | {width:.0%} |"


def finds_slowed_run(mechanism: Mechanism, seed: int) -> bool:
    """One of the inner three of five runs takes 40% longer."""
    sizes, factors = series(mechanism, seed, 5)
    cost, slowed = 1 / np.prod(list(factors.values()), axis=0)[:-FUTURE], 1 + seed % 3
    cost[slowed] *= 1.4
    return list(find_anomalies(sizes[:-FUTURE], cost)) == [slowed]


def synthetic(count: int) -> None:
    seeds, everything, pooled = range(FIRST_SEED, FIRST_SEED + count), [], []
    print(HEAD.format("Mechanism"))
    for title, mechanisms in (("Tuned on", TUNED_ON), ("Held out", HELD_OUT)):
        group = []
        for mechanism in mechanisms:
            group += (trials := [trial(mechanism, seed) for seed in seeds])
            print(line(mechanism.__name__.replace("_", " "), trials))
        print(line(f"**{title}**", group))
        everything += group
        pooled.append((title, group))
    cases = [(mechanism, seed) for mechanism in TUNED_ON + HELD_OUT for seed in seeds]
    print(line("All, from two runs only", [trial(*case, runs=2) for case in cases]), end="\n\n")
    for title, trials in (*pooled, ("All", everything)):
        error, amdahl, other = (np.median(column(trials, name)) for name in ("error", "amdahl", "on_speedups"))
        medians = f"median error {error:.1%}, Amdahl's {amdahl:.1%} ({other:.1%} fitted to speedups)"
        print(f"{title}: {medians}, covered {column(trials, 'covered').mean():.0%}")
    for verdict in ("high", "medium", "low"):
        errors = column(everything, "error")[column(everything, "reliability") == verdict]
        median, most = np.quantile(errors, [0.5, 0.9])
        print(f"Reliability {verdict}: median error {median:.1%}, 9 in 10 within {most:.0%}")
    print(f"Sound series with a run flagged: {column(everything, 'flagged').mean():.1%}")
    print(f"Slowed runs found: {np.mean([finds_slowed_run(*case) for case in cases]):.1%}")


def real(paths: list[Path], scratch: Path) -> None:
    *smaller, largest = traceprism.scaling(paths, scratch)["runs"]
    study = traceprism.scaling([scratch / run["folder"] for run in smaller], scratch, predict=largest["size"])
    print(
        "{label}: measured {measured:.2f}, predicted {speedup:.2f} ({speedup_low:.2f} to {speedup_high:.2f}, "
        "{reliability} reliability), Amdahl {amdahl_speedup:.2f}".format(
            label=largest["label"], measured=largest["speedup"], **study["predictions"][0]
        )
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--series", type=int, default=200, help="of each mechanism")
    parser.add_argument("--runs", type=Path, nargs="+", action="append", default=[])
    parser.add_argument("--scratch", type=Path)
    options = parser.parse_args()
    if options.series:
        synthetic(options.series)
    for paths in options.runs:
        with tempfile.TemporaryDirectory(dir=options.scratch) as scratch:
            real(paths, Path(scratch))


if __name__ == "__main__":
    main()
