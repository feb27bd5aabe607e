"""A sweep's record of runs, as one Parquet file, and the regressions among them."""

from collections import defaultdict
from pathlib import Path
from statistics import median
from typing import Final, Literal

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
_NOISE_MADS = 3 * 1.4826  # three standard deviations, in median absolute deviations

Run = SweptRun  # a row
type _Column = Literal["period_ns", "runtime_ns", "parallel_efficiency"]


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

    A salvaged run is partial: it is not compared, and is no baseline.
    """
    histories: dict[tuple[object, ...], list[Run]] = defaultdict(list)
    for run in sorted(
        (run for run in runs if run["status"] == DONE and not run.get("salvaged")),
        key=lambda run: (run["modified_ns"], run["trace"]),
    ):
        history = histories[run["program"], run["ranks"], run["threads"]]
        earlier = history[-settings.baseline :]
        reason = "; ".join(_reasons(run, earlier, settings)) if earlier else ""
        run |= {
            "baseline_runs": len(earlier),
            "regression": bool(reason) if earlier else None,
            "reason": reason or None,
        }
        history.append(run)


def _reasons(run: Run, earlier: list[Run], settings: SweepSettings) -> list[str]:
    """A change counts if it passes its threshold and the spread of the earlier runs."""
    reasons = []
    # Time per iteration, where there is one: a run of more iterations is not a slower one.
    has_period = run["period_ns"] and any(other["period_ns"] for other in earlier)
    column: _Column = "period_ns" if has_period else "runtime_ns"
    what, time = "time per iteration" if has_period else "run time", run[column] or 0
    usual, noise = _usual(earlier, column)
    if time - usual > max(settings.slowdown * usual, noise):
        reasons.append(f"{what} up {time / usual - 1:.0%}")
    if (now := run["parallel_efficiency"]) is not None and any(other["parallel_efficiency"] for other in earlier):
        usual, noise = _usual(earlier, "parallel_efficiency")
        if usual - now > max(settings.efficiency_drop, noise):
            reasons.append(f"parallel efficiency down from {usual:.0%} to {now:.0%}")
    return reasons


def _usual(runs: list[Run], column: _Column) -> tuple[float, float]:
    """The median, and how far from it a run may be by chance. Two runs do not show that."""
    values = [value for run in runs if (value := run[column]) is not None]
    middle = median(values)
    return middle, _NOISE_MADS * median(abs(value - middle) for value in values) if len(values) > 2 else 0
