"""The function that a burst ran in, where the trace has only the stacks of the calls before and after it.

The burst ran somewhere below the innermost function that stayed on the stack from one call to the next, so it is
given to that *common ancestor*. The caller of the call that ends it would be wrong whenever a program computes in one
function and then communicates in another. Two things limit what the stacks prove:

- The same function in both stacks may have returned and been called again. A function that makes both calls itself
  keeps the burst only if the second call is on a later line, or both are in a loop between its first and last calls.
- Tracers record only the innermost few frames. If the stacks share none of the user's, the burst goes to the outermost
  frame of the call that ends it, since a phase usually computes and then communicates, or else to that of the call
  before it. This guess never names a function that makes the call itself or is named as a communication routine.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from traceprism.calltree.names import Names, is_runtime
from traceprism.model.contexts import ROOT, Context, Frame
from traceprism.spans.activity import Activity
from traceprism.support.arrays import Columns, factorize

_ODD = 0x2545F4914F6CDD1D  # sites are hashes, so any odd factor keeps their pairs apart


class BurstContexts:
    """Gives bursts their contexts, and remembers each pair of sites that it has seen."""

    def __init__(self, activity: Activity) -> None:
        self._contexts, self.names = activity.contexts, Names(activity)
        self._known: dict[tuple[int, int], int] = {}
        self._has_callers = any(not node.site for node in self._contexts.values())
        self._call_lines = defaultdict[str | None, set[int]](set)
        for node in self._contexts.values():
            self._call_lines[node.frame.function].add(node.frame.line or 0)

    def of(self, bursts: Columns) -> np.ndarray:
        """The context of each burst, from its `site_before` and `site_after`. ROOT where they say nothing."""
        before, after = bursts["site_before"], bursts["site_after"]
        if not self._has_callers:
            return np.full(len(after), ROOT)
        codes, first = factorize(before * _ODD + after)
        pairs = zip(before[first].tolist(), after[first].tolist(), strict=True)
        return np.array([self.between(*pair) for pair in pairs], np.int64)[codes]

    def between(self, before: int, after: int) -> int:
        """The context of a burst between the calls of two sites, outside any instrumented function."""
        if (before, after) not in self._known:
            self._known[before, after] = self._infer(before, after)
        return self._known[before, after]

    def _infer(self, before: int, after: int) -> int:
        earlier, later = self._callers(before), self._callers(after)
        shared = common_ancestor([node.frame for node in earlier], [node.frame for node in later])
        candidates = self._users(later[: shared + 1])[::-1] if shared is not None else []
        if not candidates and shared is not None:  # the stacks reach the system's frames, so they show the outermost
            candidates = self._outermost(later)
        elif not candidates:
            candidates = [*self._outermost(later[:-1]), *self._outermost(earlier[:-1])] if later else []
        elif any(_advances(node.frame, candidates[0].frame) for node in earlier):
            return candidates[0].context  # even if it is a communication routine, which then packs or unpacks
        elif candidates[0] is later[-1] and not self._loops_between(earlier[-1].frame, later[-1].frame):
            candidates = candidates[1:] or candidates
        return next((node.context for node in candidates if not self.names.moves_data(node.frame)), ROOT)

    def _users(self, path: list[Context]) -> list[Context]:
        return [node for node in path if self.names.is_users(node.frame)]

    def _outermost(self, path: list[Context]) -> list[Context]:
        """The program's first function on a path, unless its name is lost: the burst did not run in its callees."""
        return self._users([node for node in path if not is_runtime(node.frame)][:1])

    def _loops_between(self, earlier: Frame, later: Frame) -> bool:
        """Whether a function stayed on the stack: it has calls above the later and below the earlier of two."""
        if earlier.function != later.function:
            return True  # the earlier call was made further down
        lines = self._call_lines[later.function]
        return bool(earlier.line and later.line and min(lines) < later.line and earlier.line < max(lines))

    def _callers(self, site: int) -> list[Context]:
        """Outermost first. A call's context is its site unless another span lies around it, which then decides."""
        return list(self.names.ancestors(site))[:0:-1] if site in self._contexts else []


def burst_contexts(activity: Activity) -> BurstContexts:
    """The one that all windows of an activity share."""
    if "burst_contexts" not in vars(activity):  # kept as its cached properties are, so that it goes with the activity
        vars(activity)["burst_contexts"] = BurstContexts(activity)
    return vars(activity)["burst_contexts"]


def common_ancestor(before: Sequence[Frame], after: Sequence[Frame]) -> int | None:
    """The place in `after` of the innermost function that both stacks share. Either may lack its outer frames."""
    names_before, names_after = ([frame.function for frame in stack] for stack in (before, after))
    if not before or not after:
        return None
    if names_after[0] in names_before:
        start_before, start = names_before.index(names_after[0]), 0
    elif names_before[0] in names_after:
        start_before, start = 0, names_after.index(names_before[0])
    else:
        return None
    shared = start
    for place, (earlier, later) in enumerate(zip(before[start_before:], after[start:], strict=False), start):
        if earlier.function != later.function:
            break
        shared = place
        if earlier.line != later.line:
            break
    return shared


def _advances(earlier: Frame, later: Frame) -> bool:
    return earlier.function == later.function and bool(earlier.line and later.line and earlier.line < later.line)
