"""A sweep's record of runs, as one Parquet file, and the regressions among them."""

from collections import defaultdict
from itertools import islice, pairwise
from pathlib import Path, PurePath
from statistics import median, median_low
from typing import Final, Literal, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from traceprism.model.results.commands import RunFigures, SweptRun
from traceprism.model.results.structure import main_loop
from traceprism.model.results.summary import Summary
from traceprism.settings.batch import SweepSettings
from traceprism.support.atomic import replacing
from traceprism.support.errors import InputError

FILE = "catalogue.parquet"
DONE: Final = "done"
FAILED: Final = "failed"
STARTED: Final = "started"
EFFICIENCIES = ("parallel_efficiency", "load_balance", "communication_efficiency", "ipc")
SCHEMA = pa.schema(
    {"trace": pa.string(), "program": pa.string(), "modified_ns": pa.int64(), "bytes": pa.int64()}
    | {"content": pa.string(), "status": pa.string(), "attempts": pa.int64(), "error": pa.string()}
    | {"folder": pa.string(), "ranks": pa.int64(), "threads": pa.int64(), "runtime_ns": pa.int64()}
    | {"iterations": pa.int64(), "period_ns": pa.float64()}
    | dict.fromkeys(EFFICIENCIES, pa.float64())
    | {"baseline_runs": pa.int64(), "regression": pa.bool_(), "reason": pa.string(), "salvaged": pa.string()}
    | {"changed_ns": pa.int64(), "checksum": pa.string()}
)
_OPTIONAL = ("changed_ns", "checksum")  # an older catalogue lacks them
_NOISE_STEPS = 3 / 0.954  # three standard deviations of normal noise, in median steps between consecutive values

Run = SweptRun  # a row
type _Column = Literal["iterations", "period_ns", "runtime_ns", "parallel_efficiency"]


def read_catalogue(folder: Path) -> list[Run]:
    if not (path := folder / FILE).exists():
        return []
    try:
        with pa.OSFile(str(path)) as file:
            table = pq.ParquetFile(file).read()
        names = [name for name in SCHEMA.names if name in table.column_names or name not in _OPTIONAL]
        return [dict.fromkeys(_OPTIONAL) | row for row in table.select(names).to_pylist()]
    except (OSError, KeyError, pa.ArrowInvalid) as error:
        raise InputError(f"{path}: not a readable catalogue ({error}); remove it to have it rebuilt") from None


def write_catalogue(folder: Path, runs: list[Run]) -> None:
    with replacing(folder / FILE) as unfinished, pa.OSFile(str(unfinished), "wb") as file:
        pq.write_table(pa.Table.from_pylist(runs, SCHEMA), file)


def figures(summary: Summary) -> RunFigures:
    """The columns that come from a run's summary."""
    trace, efficiency, loop = summary["trace"], summary["efficiency"], main_loop(summary["regions"])
    return {
        "ranks": trace["ranks"],
        "threads": trace["threads"],
        "salvaged": trace["salvaged"],
        "runtime_ns": efficiency["runtime_ns"],
        "iterations": loop["iterations"] if loop else None,
        "period_ns": loop["period_ns"] if loop else None,
        "parallel_efficiency": efficiency["parallel_efficiency"],
        "load_balance": efficiency["load_balance"],
        "communication_efficiency": efficiency["communication_efficiency"],
        "ipc": efficiency["ipc"],
    }


def flag_regressions(runs: list[Run], settings: SweepSettings) -> None:
    """Compare each run with the latest earlier ones of the same program on as many ranks and threads.

    A regression is no baseline, so it is flagged until it is fixed, or until the user accepts a run as the new normal.
    A salvaged run is partial: it is not compared, and is no baseline either.
    """
    histories: dict[tuple[object, ...], list[Run]] = defaultdict(list)
    complete = (run for run in runs if run["status"] == DONE and not run.get("salvaged"))
    for run in sorted(complete, key=lambda run: (run["modified_ns"], run["trace"])):
        history = histories[run["program"], run["ranks"], run["threads"]]
        if any(PurePath(run["trace"]).match(pattern) for pattern in settings.accept):
            history.clear()
        sound = islice((earlier for earlier in reversed(history) if not earlier["regression"]), settings.baseline)
        past = _Past(list(sound), history[-settings.baseline :])
        reason = "; ".join(_reasons(run, past, settings)) if history else ""
        run |= {
            "baseline_runs": len(past.baseline),
            "regression": bool(reason) if history else None,
            "reason": reason or None,
        }
        history.append(run)


class _Past(NamedTuple):
    """The earlier runs that one is judged by."""

    baseline: list[Run]  # the latest that were no regression
    latest: list[Run]  # the latest of all, in order

    def usual(self, column: _Column) -> float | None:
        values = [value for run in self.baseline if (value := run[column]) is not None]
        return median(values) if values else None

    def noise(self, column: _Column) -> float:
        """How far from the usual a run may be by chance. Two runs do not show that.

        It is taken from the steps between consecutive runs, as a lasting change is only one of those.
        """
        values = [value for run in self.latest if (value := run[column]) is not None]
        steps = [abs(after - before) for before, after in pairwise(values)]
        return _NOISE_STEPS * median_low(steps) if len(steps) > 1 else 0


def _reasons(run: Run, past: _Past, settings: SweepSettings) -> list[str]:
    """A change counts if it passes its threshold and the noise of the earlier runs."""
    reasons = []
    # Time per iteration, where there is one: a run of more iterations is not a slower one.
    has_period = run["period_ns"] and past.usual("period_ns")
    column: _Column = "period_ns" if has_period else "runtime_ns"
    what, time = "time per iteration" if has_period else "run time", run[column] or 0
    if has_period:
        time *= _miscount(run["iterations"] or 0, past.usual("iterations") or 0)
    if (usual := past.usual(column)) and time - usual > max(settings.slowdown * usual, past.noise(column)):
        reasons.append(f"{what} up {time / usual - 1:.0%}")
    now, usual = run["parallel_efficiency"], past.usual("parallel_efficiency")
    if now is not None and usual and usual - now > max(settings.efficiency_drop, past.noise("parallel_efficiency")):
        reasons.append(f"parallel efficiency down from {usual:.0%} to {now:.0%}")
    return reasons


def _miscount(iterations: float, usual: float) -> float:
    """What to multiply a period by, to give its run the benefit of the doubt: a loop that is one iteration short of the
    usual may be the same loop miscounted, and then its period is too long by that much."""
    return iterations / usual if 0 < usual - iterations <= 1 else 1
