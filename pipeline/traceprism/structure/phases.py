"""The run as consecutive stretches: its top-level loops, and what lies between them."""

import numpy as np

from traceprism.model.results.structure import Phase, PhaseKind
from traceprism.model.window import Window
from traceprism.structure.loops import Loop

_OUTPUT_SHARE = 0.2  # of a stretch's length spent in I/O, over all threads, that makes it an output phase
_AFTER_START_UP = 0.1  # of the longest loop's time: start-up lasts until the first loop that has so much


def stretches_between(tops: list[Loop], span: Window) -> np.ndarray:
    """The begin and end of each stretch in which no loop runs."""
    tops = sorted(tops, key=lambda loop: loop.begin[0])
    begin = np.maximum.accumulate([span.begin, *(loop.end[-1] for loop in tops)])
    edges = np.column_stack([begin, [*(loop.begin[0] for loop in tops), span.end]])
    return edges[edges[:, 0] < edges[:, 1]]


def phases_of(tops: dict[int, Loop], between: np.ndarray, io_ns: np.ndarray) -> list[Phase]:
    """`tops` are by id. Where groups of ranks run different loops at once, the phase is the loop that began first."""
    ordered = sorted(tops.items(), key=lambda item: item[1].begin[0])
    longest = max((loop.time for loop in tops.values()), default=0)
    started = next((loop.begin[0] for _, loop in ordered if loop.time >= _AFTER_START_UP * longest), -1)
    phases, reached = [], 0
    for region, loop in ordered:
        if loop.end[-1] > reached:
            phases.append(_phase("loop", max(loop.begin[0], reached), reached := loop.end[-1], region))
    for (begin, end), io in zip(between, io_ns, strict=True):
        kind: PhaseKind = "output" if io >= _OUTPUT_SHARE * (end - begin) else "other"
        phases.append(_phase("start-up" if end <= started else kind, begin, end))
    return sorted(phases, key=lambda phase: phase["begin_ns"])


def _phase(kind: PhaseKind, begin: int, end: int, region: int | None = None) -> Phase:
    return {"kind": kind, "begin_ns": int(begin), "end_ns": int(end), "region": region}
