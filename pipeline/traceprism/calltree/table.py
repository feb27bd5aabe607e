"""The finished call tree: its table, its folded stacks and its head in the summary."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from traceprism.calltree.outline import Node
from traceprism.model.results.call_tree import CallTree, HotContext
from traceprism.support.arrays import Columns

TREE, FOLDED, TRAFFIC = "call_tree.parquet", "stacks.folded", "traffic.parquet"
_HOTTEST = 20
_COUNTED = ("function", "call")  # the kinds of node whose calls the trace records
_WHOLE = ("calls", "samples", "inclusive_ns", "exclusive_ns", "waiting_ns", "ranks", "min_rank_ns", "max_rank_ns")


def tree_table(nodes: Sequence[Node], scopes: Sequence[str], sums: Columns, ranks: int) -> pa.Table:
    """A row for each scope and each node that has time or calls in it, from `sums` by node and scope.

    `sums["occurs"]` says which those are. Any other name that is not one of the tree's columns is a counter's.
    """
    scope, node = np.nonzero(sums["occurs"].T)
    values = {name: column[node, scope] for name, column in sums.items() if name != "occurs"}
    parent = np.array([each.parent for each in nodes])[node]
    columns = {
        "scope": pa.array(np.array(scopes, object)[scope], pa.string()),
        "context": node,
        "parent": pa.array(parent, mask=parent < 0),
    }
    for name in ("name", "kind", "function", "place"):
        columns[name] = pa.array(np.array([getattr(each, name) for each in nodes], object)[node], pa.string())
    columns["on_device"] = np.array([each.on_device for each in nodes])[node]
    unknown = {name: np.isnan(values[name]) for name in _WHOLE}
    unknown["calls"] = ~np.array([each.kind in _COUNTED for each in nodes])[node]
    for name in _WHOLE:
        column = np.nan_to_num(values.pop(name))
        columns[name] = pa.array(
            column.astype(np.int64) if column.max(initial=0) < 2**63 else column, mask=unknown[name]
        )
    with np.errstate(invalid="ignore"):
        balance = sums["inclusive_ns"][node, scope] / ranks / sums["max_rank_ns"][node, scope]
    columns |= {"slowest_rank": values.pop("slowest_rank"), "balance": pa.array(balance, from_pandas=True)}
    return pa.table(columns | {name: counts for name, counts in values.items() if name not in columns})


@dataclass(frozen=True)
class Tree:
    """The rows of one scope by their `context`, parents first."""

    rows: dict[int, dict[str, Any]]

    @classmethod
    def of(cls, table: pa.Table, scope: str) -> Self:
        rows = np.flatnonzero(np.array(table["scope"].to_pylist()) == scope)  # they are consecutive
        return cls({row["context"]: row for row in table.slice(rows[0] if len(rows) else 0, len(rows)).to_pylist()})

    @classmethod
    def read(cls, folder: Path, scope: str) -> Self:
        """From the folder of the call tree's stage."""
        with pa.OSFile(str(folder / TREE)) as file:
            return cls.of(pq.ParquetFile(file).read(use_threads=False), scope)

    def path(self, row: dict[str, Any]) -> list[str]:
        """The names from the outermost function down to a row."""
        names = [row["name"]]
        while row["parent"] is not None:
            row = self.rows[row["parent"]]
            names.append(row["name"])
        return names[::-1]

    @property
    def on_cpu(self) -> list[dict[str, Any]]:
        return [row for row in self.rows.values() if not row["on_device"]]

    @property
    def thread_time_ns(self) -> int:
        """The scope's length, summed over the CPU threads."""
        return sum(row["exclusive_ns"] for row in self.on_cpu)

    def folded(self) -> Iterator[str]:
        """A line for each stack with its nanoseconds, as FlameGraph and speedscope read them."""
        for row in self.rows.values():
            if row["exclusive_ns"]:
                frames = (" ".join(name.replace(";", ",").split()) for name in self.path(row))
                yield f"{';'.join(frames)} {row['exclusive_ns']}\n"


def summarise_tree(run: Tree, focus: Tree) -> CallTree:
    """The summary's `call_tree`."""
    total = focus.thread_time_ns
    rows = sorted((row for row in focus.on_cpu if row["exclusive_ns"]), key=lambda row: -row["exclusive_ns"])

    def hot(row: dict[str, Any]) -> HotContext:
        return {
            "path": focus.path(row),
            "kind": row["kind"],
            "function": row["function"],
            "exclusive_ns": int(row["exclusive_ns"]),
            "inclusive_ns": int(row["inclusive_ns"]),
            "share": row["exclusive_ns"] / total,
            "balance": row["balance"],
            "slowest_rank": row["slowest_rank"],
        }

    named = sum(row["exclusive_ns"] for row in rows if row["function"])
    return {
        "contexts": len(run.rows),
        "named_share": named / total if total else None,
        "hottest": list(map(hot, rows[:_HOTTEST])),
    }
