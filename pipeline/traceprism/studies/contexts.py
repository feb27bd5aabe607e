"""A thread's time by calling context, matched between runs by the names on the path to each."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from traceprism.calltree.scopes import RUN, loop_scope
from traceprism.calltree.table import Tree
from traceprism.model.results.studies import ContextChange, ContextLoss, ContextTimes
from traceprism.studies.runs import Run

_LISTED = 40
_REST = ("(other contexts)",)

type NamePath = tuple[str, ...]


class _Context(NamedTuple):
    """Its times are those of the mean thread in each run."""

    path: NamePath
    function: str | None
    exclusive: np.ndarray
    inclusive: np.ndarray

    def describe(self) -> ContextTimes:
        exclusive, inclusive = (np.rint(times).astype(np.int64).tolist() for times in (self.exclusive, self.inclusive))
        return {"path": list(self.path), "function": self.function, "time_ns": exclusive, "inclusive_ns": inclusive}


def context_losses(
    runs: list[Run], perfect: np.ndarray, reference: int, largest: int, whole: list[int]
) -> list[ContextLoss] | None:
    """Each context's time beyond perfect scaling, as a share of the run's time: (q C_q - p C_p) / (q T_q).

    C is its mean time per thread, on p threads in the `reference` run and on q in another, which lasts T. `perfect` is
    p / q for each run, or 1 under weak scaling. This is HPCToolkit's attribution of scaling loss. Only the runs in
    `whole` get one.
    """
    times, weights = np.array([run.time_ns for run in runs]), np.zeros(len(runs))
    weights[[largest, reference]] = 1, -perfect[largest]
    if (contexts := _by_effect(runs, weights)) is None:
        return None

    def loss(time: np.ndarray) -> list[float | None]:
        return [
            share if at in whole else None
            for at, share in enumerate(((time - perfect * time[reference]) / times).tolist())
        ]

    rows: list[ContextLoss] = [
        {**context.describe(), "loss": loss(context.exclusive), "inclusive_loss": loss(context.inclusive)}
        for context in contexts
    ]
    return sorted(rows, key=lambda row: -(row["loss"][largest] or 0))


def context_changes(first: Run, second: Run) -> list[ContextChange] | None:
    """How the mean thread's time in each context changes, by the size of the change."""
    if (contexts := _by_effect([first, second], np.array([-1.0, 1.0]))) is None:
        return None
    return [
        {**context.describe(), "change_ns": round(context.exclusive[1] - context.exclusive[0])} for context in contexts
    ]


def _by_effect(runs: list[Run], weights: np.ndarray) -> list[_Context] | None:
    """By the falling magnitude of `exclusive @ weights`, the least joined into one. None if a run names no function."""
    trees = [Tree.read(run.call_tree, loop_scope(run.loop["id"]) if run.loop else RUN) for run in runs if run.call_tree]
    if len(trees) < len(runs) or not all(any(row["function"] for row in tree.on_cpu) for tree in trees):
        return None
    by_path = [{tuple(tree.path(row)): row for row in tree.on_cpu} for tree in trees]
    completed, found = _completed_paths([set(rows) for rows in by_path]), dict[NamePath, _Context]()
    for at, (run, rows) in enumerate(zip(runs, by_path, strict=True)):
        for path, row in rows.items():
            path = completed.get(path, path)
            context = found.setdefault(path, _Context(path, row["function"], *np.zeros((2, len(runs)))))
            context.exclusive[at] += row["exclusive_ns"] / run.threads / run.repeats
            context.inclusive[at] += row["inclusive_ns"] / run.threads / run.repeats
    contexts = sorted((c for c in found.values() if c.exclusive.any()), key=lambda c: -abs(c.exclusive @ weights))
    rest = np.sum([context.exclusive for context in contexts[_LISTED:]], axis=0)
    return contexts[:_LISTED] + [_Context(_REST, None, rest, rest)] * (len(contexts) > _LISTED)


def _completed_paths(runs: Sequence[set[NamePath]]) -> dict[NamePath, NamePath]:
    """One run may know a function's callers where another's stacks are cut short.

    A path stands for the one longer path that ends with it, if no run has both.
    """
    paths, longer = Counter(path for run in runs for path in run), defaultdict[NamePath, list[NamePath]](list)
    partial = {path for path, count in paths.items() if count < len(runs)}
    for path in partial:
        for start in range(1, len(path)):
            if path[start:] in partial:
                longer[path[start:]].append(path)
    return {
        path: found[0]
        for path, found in longer.items()
        if len(found) == 1 and not any({path, *found} <= run for run in runs)
    }
