"""A study's document as flat tables, by the name of their file."""

from traceprism.summary import Json

_PREDICTION = "size", "ranks", "threads", "speedup", "speedup_low", "speedup_high"
_LEADING = "label", "size", "ranks", "threads", "time_ns", "speedup", "group"

Tables = dict[str, tuple[list[Json], tuple[str, ...]]]  # rows, and the columns that come first


def scaling_tables(study: Json) -> Tables:
    losses = [
        {"label": run["label"], "size": run["size"], "kind": part["kind"], "name": part["name"]}
        | {name: part[name][at] for name in ("time_ns", "loss")}
        for part in study["losses"]
        for at, run in enumerate(study["runs"])
    ]
    predictions = [_flat(own) | own["factors"] | {"reasons": " ".join(own["reasons"])} for own in study["predictions"]]
    return {"scaling.csv": _runs(study), "losses.csv": (losses, ()), "predictions.csv": (predictions, _PREDICTION)}


def compare_tables(study: Json) -> Tables:
    changes = [
        _flat(row)
        | {
            f"{side}_{name}": row[name][at]
            for name in ("time_ns", "calls", "instructions", "ipc", "load_balance")
            for at, side in enumerate(("first", "second"))
        }
        for row in (study["difference"]["changes"] if study["difference"] else [])
    ]
    changes = [{name: cell for name, cell in row.items() if name != "clusters"} for row in changes]
    return {"compare.csv": _runs(study), "changes.csv": (changes, ("kind", "name", "change_ns", "cause"))}


def _flat(row: Json) -> Json:
    return {name: value for name, value in row.items() if not isinstance(value, dict | list)}


def _runs(study: Json) -> tuple[list[Json], tuple[str, ...]]:
    rows = [_flat(run | (run["hybrid"] or {}) | {"hybrid": {}}) for run in study["runs"]]
    return rows, tuple(name for name in _LEADING if name in rows[0])
