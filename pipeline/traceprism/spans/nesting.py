"""Giving each call its context and depth, in a trace where some spans lie within others.

A call's parent is the innermost span of the program's own code that covers it. A window of the calls holds all that
cover its calls, however long ago they began, so windows need nothing of each other.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from traceprism.model.contexts import ID_BITS, ROOT, Site
from traceprism.model.operations import ENCLOSING
from traceprism.model.window import Window
from traceprism.runtime.graph import compute, map_tasks, reduce_tree, task
from traceprism.spans.activity import GROUP_ROWS
from traceprism.store.tables import Layout, Part, Table, TableWriter
from traceprism.store.tiling import tile
from traceprism.support.arrays import factorize, find_slot, hash_slots, index_keys, mix, take, thread_order
from traceprism.support.jit import kernel, tight_kernel

NESTING = ("context", "depth")
MAX_TREE_DEPTH = 256  # the spans below it, in a deep recursion, are all children of their ancestor there

Nested = tuple[list[Part], dict[int, tuple[int, int, int]]]  # the files, and by context its depth, parent and site


def nest_calls(
    calls: Table, layout: Layout, sites: Mapping[int, Site], window_rows: int
) -> tuple[list[Part], list[tuple[int, int, int]]]:
    """Replace the files of `calls` by ones in `layout`. Returns those, and each (context, parent, site) by depth."""
    enclosing = hash_slots(len(sites))
    index_keys(np.array([site.site for site in sites.values() if site.operation in ENCLOSING], np.int64), enclosing)
    windows = tile(calls.parts, Window(), max(window_rows, 3 * max(part.rows for part in calls.parts) // 2))
    jobs = [(number, window, calls.within(window)) for number, window in enumerate(windows)]
    nested = map_tasks(_nest, jobs, task(np.copy, a=enclosing), layout=layout, window_rows=window_rows)
    parts, contexts = compute("contexts", reduce_tree(_join, nested))
    for part in calls.parts:
        (calls.root / layout.name / part.file).unlink()
    by_depth = sorted(contexts, key=lambda context: (contexts[context][0], context))
    return parts, [(context, *contexts[context][1:]) for context in by_depth]


def _nest(job: tuple[int, Window, Table], enclosing: np.ndarray, *, layout: Layout, window_rows: int) -> Nested:
    number, whole, table = *job[:2], job[2].kept_open()
    writer, contexts = TableWriter(table.root, layout, f"{number:06}"), dict[int, tuple[int, int, int]]()
    for window in tile([file.groups[at] for file, at in table.row_groups(whole)], whole, window_rows):
        calls = table.read(None, window)
        order = thread_order(calls["thread"], calls["begin_ns"])
        context, depth, parent = _contexts(
            order, calls["thread"], calls["begin_ns"], calls["end_ns"], calls["site"], enclosing
        )
        calls |= {"context": context, "depth": depth}
        first = factorize(context)[1]
        found = zip(
            depth[first].clip(max=MAX_TREE_DEPTH).tolist(),
            parent[first].tolist(),
            calls["site"][first].tolist(),
            strict=True,
        )
        contexts |= dict(zip(context[first].tolist(), found, strict=True))
        order = order[window.holds(calls["begin_ns"][order])]
        outlasting = calls["end_ns"][order] > window.end  # apart, or every later window would read the whole group
        for rows in (order[outlasting], order[~outlasting]):
            writer.write(take(calls, rows), group_rows=GROUP_ROWS)
    return writer.close(), contexts


def _join(parts: Sequence[Nested]) -> Nested:
    return [part for files, _ in parts for part in files], {
        key: node for _, nodes in parts for key, node in nodes.items()
    }


@kernel
def _contexts(
    order: np.ndarray, thread: np.ndarray, begin: np.ndarray, end: np.ndarray, site: np.ndarray, enclosing: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each call's context, depth and parent's context. `order` is by thread and begin; it gets outer spans first."""
    count = len(order)
    encloses = np.empty(count, np.bool_)
    for row in range(count):
        encloses[row] = enclosing[find_slot(enclosing, site[row])] == site[row]
    _outer_first(order, thread, begin, end, encloses)
    context, depth, parent = np.empty(count, np.int64), np.empty(count, np.int32), np.empty(count, np.int64)
    stack, height = np.empty(count, np.int64), 0
    for row in order:
        while height and (thread[stack[height - 1]] != thread[row] or end[stack[height - 1]] < end[row]):
            height -= 1
        depth[row], parent[row], context[row] = height, ROOT, site[row]
        if height:
            parent[row] = context[stack[min(height, MAX_TREE_DEPTH) - 1]]
            context[row] = mix(parent[row], site[row]) & ID_BITS  # type: ignore[arg-type]
        if encloses[row] and end[row] > begin[row]:
            stack[height] = row
            height += 1
    return context, depth, parent


@tight_kernel
def _outer_first(
    order: np.ndarray, thread: np.ndarray, begin: np.ndarray, end: np.ndarray, encloses: np.ndarray
) -> None:
    """Sort the spans that begin together by falling end. They come in the order of entry, so few move."""
    for at in range(1, len(order)):
        row = order[at]
        while at and thread[order[at - 1]] == thread[row] and begin[order[at - 1]] == begin[row]:
            before = order[at - 1]
            if end[before] > end[row] or (end[before] == end[row] and encloses[before] >= encloses[row]):
                break
            order[at], at = before, at - 1
        order[at] = row
