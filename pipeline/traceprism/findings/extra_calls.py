"""Which function makes the calls that a loop's heavy iterations have, and its usual ones do not."""

from collections import Counter

import numpy as np

from traceprism.calltree.names import Names
from traceprism.model.operations import Operation
from traceprism.model.symbols import short_name
from traceprism.model.window import Window
from traceprism.runtime.graph import compute, map_tasks
from traceprism.spans.activity import Activity
from traceprism.store.tables import Table
from traceprism.support.arrays import Columns

_COMPARED = 3  # iterations of each kind
_NEARLY_ALL = 0.8  # of the extra calls, that the function must lie above
_MORE_OFTEN = 1.25


def function_of_extra_calls(activity: Activity, heavy: Columns, usual: Columns) -> str | None:
    """The innermost function that holds nearly all the extra calls, and is not itself called more often.

    It is where the loop is that takes more trips. None if the trace names no such function.
    """
    slowest = np.argsort(-heavy["excess_ns"], kind="stable")[:_COMPARED]
    nearest = usual["begin_ns"].searchsorted(heavy["begin_ns"][slowest]).clip(max=len(usual["begin_ns"]) - 1)
    windows = [
        Window(int(rows["begin_ns"][at]), int(rows["end_ns"][at]))
        for rows, chosen in ((heavy, slowest), (usual, nearest))
        for at in chosen
    ]
    counts = compute("extra calls", map_tasks(_contexts, [(activity.calls.within(part), part) for part in windows]))
    more, fewer = sum(counts[: len(slowest)], Counter[int]()), sum(counts[len(slowest) :], Counter[int]())
    repeated = {context for context in more if more[context] > _MORE_OFTEN * fewer[context]}

    names, total = Names(activity), 0
    below, depth = Counter[str](), Counter[str]()
    for context in repeated:
        path = list(names.ancestors(context))
        if not path or path[0].operation == Operation.POLL:  # more polls are more waiting, not more work
            continue
        # A function that only heavy iterations call is their work. One that they call more often is part of a trip.
        frames = [
            node.frame
            for node in path
            if node.operation == Operation.FUNCTION and not (node.context in repeated and fewer[node.context])
        ]
        functions = [
            short_name(frame.function or "")
            for frame in frames
            if names.is_users(frame) and not names.is_wrapper(frame)
        ]
        total += (extra := more[context] - fewer[context])
        for level, function in enumerate(dict.fromkeys(reversed(functions))):
            below[function] += extra
            depth[function] += level * extra
    holders = [function for function, extra in below.items() if extra >= _NEARLY_ALL * total]
    return max(holders, key=lambda function: depth[function] / below[function], default=None)


def _contexts(job: tuple[Table, Window]) -> Counter[int]:
    """The calls that begin in a window, by context."""
    calls, window = job
    counts = Counter[int]()
    for rows in calls.scan(["context", "begin_ns"], window):
        contexts, numbers = np.unique(rows["context"][window.holds(rows["begin_ns"])], return_counts=True)
        counts.update(dict(zip(contexts.tolist(), numbers.tolist(), strict=True)))
    return counts
