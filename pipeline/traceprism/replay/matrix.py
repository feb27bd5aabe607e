"""Messages and bytes between each pair of ranks that communicate."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from dask.delayed import Delayed

from traceprism.model.results.waits import Communication
from traceprism.runtime.graph import MAX_TASKS, map_tasks, reduce_tree, task
from traceprism.store.store import MESSAGES, Store
from traceprism.store.tables import Table
from traceprism.support.arrays import factorize

FILE = "communication.parquet"
MAX_PAIRS = 1 << 22  # past this, neighbouring ranks are counted together
_TASK_ROWS = 1 << 20


class _Pairs(NamedTuple):
    key: np.ndarray  # sender << 32 | receiver
    messages: np.ndarray
    bytes: np.ndarray
    block: int  # ranks that count as the first of them: a power of two


def matrix_graph(store: Store, folder: Path) -> Delayed:
    """Writes the matrix, and gives the summary's `communication`."""
    messages = store.table(MESSAGES)
    blocks = messages.split(max(_TASK_ROWS, messages.rows // MAX_TASKS))
    parts = map_tasks(_count, blocks, task(np.copy, a=store.threads["rank"].astype(np.int64)), limit=MAX_PAIRS)
    return task(_write, reduce_tree(_add, parts, fan_in=3, limit=MAX_PAIRS), path=folder / FILE)


def _count(table: Table, rank: np.ndarray, *, limit: int) -> _Pairs:
    parts = [_Pairs(np.empty(0, np.int64), np.empty(0), np.empty(0), 1)]
    for rows in table.scan(["sender", "receiver", "size"]):
        key = rank[rows["sender"]] << 32 | rank[rows["receiver"]]
        parts.append(_add([_Pairs(key, np.ones(len(key)), rows["size"].clip(0).astype(float), 1)], limit=limit))
        if sum(len(part.key) for part in parts[1:]) > len(parts[0].key):
            parts = [_add(parts, limit=limit)]
    return _add(parts, limit=limit)


def _add(parts: Sequence[_Pairs], *, limit: int) -> _Pairs:
    key, messages, size = (np.concatenate(own) for own in zip(*(part[:3] for part in parts), strict=True))
    block = max(part.block for part in parts)
    while True:
        key &= ~((block - 1) << 32 | block - 1)
        codes, first = factorize(key)
        key, messages, size = key[first], np.bincount(codes, messages), np.bincount(codes, size)
        if len(key) <= limit:
            return _Pairs(key, messages, size, block)
        block *= 2


def _write(pairs: _Pairs, *, path: Path) -> Communication | None:
    order = np.argsort(pairs.key)
    sender, receiver = (ranks.astype(np.int32) for ranks in np.divmod(pairs.key[order], 1 << 32))
    columns = {"messages": pairs.messages[order].astype(np.int64), "bytes": pairs.bytes[order].astype(float)}
    pq.write_table(pa.table({"sender": sender, "receiver": receiver} | columns), pa.OSFile(str(path), "wb"))
    if not len(order):
        return None
    messages, size = (int(values.sum()) for values in columns.values())
    return {"messages": messages, "bytes": size, "pairs": len(order), "ranks_per_block": pairs.block}
