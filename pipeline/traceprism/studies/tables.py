"""A study's document as flat tables, by the name of their file."""

from collections.abc import Mapping, Sequence
from typing import Literal

from traceprism.model.results.studies import Comparison, PartChange, Scaling, StudiedRun

_PREDICTION = "size", "ranks", "threads", "speedup", "speedup_low", "speedup_high"
_LEADING = "label", "size", "ranks", "threads", "time_ns", "speedup", "group"
_PAIRED: tuple[Literal["time_ns", "calls", "instructions", "ipc", "load_balance"], ...]
_PAIRED = "time_ns", "calls", "instructions", "ipc", "load_balance"

type Row = Mapping[str, object]
type Table = tuple[Sequence[Row], tuple[str, ...]]  # rows, and the columns that come first


def scaling_tables(study: Scaling) -> dict[str, Table]:
    losses = [
        {"label": run["label"], "size": run["size"], "kind": part["kind"], "name": part["name"]}
        | {"time_ns": part["time_ns"][at], "loss": part["loss"][at]}
        for part in study["losses"]
        for at, run in enumerate(study["runs"])
    ]
    predictions = [
        {**_flat(prediction), **prediction["factors"], "reasons": " ".join(prediction["reasons"])}
        for prediction in study["predictions"]
    ]
    return {
        "scaling.csv": _runs(study["runs"]),
        "losses.csv": (losses, ()),
        "predictions.csv": (predictions, _PREDICTION),
    }


def compare_tables(study: Comparison) -> dict[str, Table]:
    changes = [_change(change) for change in study["difference"]["changes"]] if study["difference"] else []
    return {"compare.csv": _runs(study["runs"]), "changes.csv": (changes, ("kind", "name", "change_ns", "cause"))}


def _change(change: PartChange) -> Row:
    pairs = {f"{side}_{name}": change[name][at] for name in _PAIRED for at, side in enumerate(("first", "second"))}
    return {
        "kind": change["kind"],
        "name": change["name"],
        "change_ns": change["change_ns"],
        "cause": change["cause"],
        **pairs,
    }


def _flat(row: Row) -> Row:
    return {name: value for name, value in row.items() if not isinstance(value, dict | list)}


def _runs(runs: Sequence[StudiedRun]) -> Table:
    """The factors of a hybrid run get a column each, and `hybrid` itself none."""
    rows = [_flat({**run, **(run["hybrid"] or {}), "hybrid": {}}) for run in runs]
    return rows, tuple(name for name in _LEADING if name in rows[0])
