"""Why a device idles: what its rank's host does in each gap between its pieces of work."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

import numpy as np

from traceprism.devices.work import intervals, time_within
from traceprism.model.operations import Operation
from traceprism.support.arrays import Columns, factorize, take
from traceprism.support.stretches import covered, duration, intersection, without

# A launch takes the host 5 to 50 µs, with a framework's dispatch and a profiler. A gap of twice that or less is the
# cost of launching; in a longer one the host has done something else.
SHORT_GAP_NS = 100_000


@dataclass
class Causes:
    """Time by cause, and for some causes by the host's context too."""

    totals: Counter[str] = field(default_factory=Counter)
    contexts: defaultdict[str, Counter[int]] = field(default_factory=lambda: defaultdict(Counter))

    def add(self, cause: str, context: np.ndarray, time: np.ndarray) -> None:
        context, time = context[time > 0], time[time > 0]
        codes, first = factorize(context)
        self.totals[cause] += int(time.sum())
        self.contexts[cause].update(dict(zip(context[first].tolist(), map(int, np.bincount(codes, time)), strict=True)))

    def update(self, other: Causes) -> None:
        self.totals.update(other.totals)
        for cause, times in other.contexts.items():
            self.contexts[cause].update(times)


def explain(gaps: np.ndarray, counted: np.ndarray, host: Columns, launched: np.ndarray) -> Causes:
    """The causes of the part of a device's `gaps` that lies in the stretches `counted`.

    `host` has the segments of the threads that launch work, each with its `operation` and whether it is `in_mpi`.
    `launched` has the intervals from each launch to the begin of its work, where the trace links them.
    """
    causes, is_short = Causes(), gaps[:, 1] - gaps[:, 0] <= SHORT_GAP_NS
    short, long = gaps[is_short], intersection(gaps[~is_short], counted)
    waits = take(host, host["operation"] == Operation.DEVICE_WAIT)
    waits = take(waits, np.argsort(waits["end_ns"], kind="stable"))
    returning = waits["end_ns"].searchsorted(short[:, 0])  # the first wait to end once the device has run dry
    drained = np.r_[waits["end_ns"], np.iinfo(np.int64).max][returning] <= short[:, 1]
    time = time_within(counted, short)
    causes.add("synchronisation", waits["context"][returning[drained]], time[drained])
    causes.totals["launches"] = int(time[~drained].sum())

    # Work is not yet queued while the call that launches it lasts.
    launching = covered(intervals(host, np.isin(host["operation"], (Operation.LAUNCH, Operation.DEVICE_WAIT))))
    launched = launched[(time_within(long, launched) > 0)]
    call = launching[:, 1].searchsorted(launched[:, 0], "right")
    within = np.r_[launching[:, 0], np.iinfo(np.int64).max][call] <= launched[:, 0]
    launched[within, 0] = np.minimum(launching[call[within], 1], launched[within, 1])
    queued = intersection(long, covered(launched))
    causes.totals["queued"], long = duration(queued), without(long, queued)

    # A helper thread, such as the one that runs a backward pass, is what the first thread waits for.
    threads = np.unique(host["thread"])
    for thread in threads[::-1]:
        active = host["useful"] | np.isin(host["operation"], (Operation.LAUNCH, Operation.DEVICE_CALL))
        segments = take(host, (host["thread"] == thread) & (active | host["leads"]))
        time = time_within(long, intervals(segments))
        waiting = segments["operation"] == Operation.DEVICE_WAIT
        for cause, rows in (
            ("synchronisation", waiting),
            ("mpi", segments["in_mpi"]),
            ("host", ~waiting & ~segments["in_mpi"]),
        ):
            causes.add(cause, segments["context"][rows], time[rows])
        long = without(long, covered(intervals(segments, time > 0)))
    causes.totals["unexplained"] = duration(long)
    return causes
