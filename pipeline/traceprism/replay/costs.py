"""What the replay found in the MPI calls: who waited for whom, and what the rest of their time can be put down to."""

import numpy as np

from traceprism.calltree.names import Names
from traceprism.model.contexts import Site
from traceprism.model.results.waits import CallCost, MpiTimes, WaitingSite, WaitKind, Waits
from traceprism.replay.state import BUSY, BYTES, CALLS, FOCUS, OPAQUE, RUN, Does, behaviour
from traceprism.replay.sweep import Replayed
from traceprism.spans.activity import Activity

PATTERNS: tuple[WaitKind, ...] = ("late_sender", "late_receiver", "collective")  # in the kernels' order
_LISTED = 32
# A network is slow for every call, while a rank that is held up is slow for some. So a site's calls are allowed a few
# times what its quick ones take, within what real networks need, and their bytes the time of a slow link.
_QUICK = 0.1  # the quantile of a site's calls
_LEAST_ALLOWED_NS, _MOST_ALLOWED_NS = 10_000, 2_500_000
_SLOW_LINK = 0.5  # bytes per nanosecond


def describe_waits(replayed: Replayed, activity: Activity, names: Names) -> Waits:
    totals = replayed.totals

    def largest(times: np.ndarray) -> list[tuple[int, int]]:
        return [(at, int(times[at])) for at in np.argsort(-times, kind="stable")[:_LISTED].tolist() if times[at]]

    by_place: dict[tuple[str, int], WaitingSite] = {}
    for slot, pattern in np.argwhere(totals.site_waits[RUN]).tolist():
        site = activity.sites[int(replayed.site_slots[slot])]
        blank: WaitingSite = {"name": site.name, **names.caller(site.site), "kind": PATTERNS[pattern], "wait_ns": 0}
        by_place.setdefault((blank["description"], pattern), blank)["wait_ns"] += int(
            totals.site_waits[RUN, slot, pattern]
        )
    return {
        "total_ns": dict(zip(PATTERNS, map(int, totals.site_waits[RUN].sum(axis=0)), strict=True)),
        "sites": sorted(by_place.values(), key=lambda row: -row["wait_ns"])[:_LISTED],
        "ranks": [{"rank": rank, "caused_ns": time} for rank, time in largest(totals.rank_caused)],
        "clusters": [{"cluster": label or None, "caused_ns": time} for label, time in largest(totals.label_caused)],
    }


def describe_mpi_time(replayed: Replayed, activity: Activity, names: Names) -> MpiTimes:
    """Of the focus."""
    sums, waits = replayed.totals.sites[FOCUS], replayed.totals.site_waits[FOCUS]
    slots = np.flatnonzero(sums[:, CALLS])
    sites = [activity.sites[site] for site in replayed.site_slots[slots].tolist()]
    by_place: dict[str, list[int]] = {}
    for at, site in enumerate(sites):
        by_place.setdefault(names.describe(site.site), []).append(at)
    does = np.array([behaviour(site.kind, site.operation) for site in sites], np.int64)
    sums, waits, histograms = sums[slots], waits[slots], replayed.totals.busy_times[slots]
    busy = sums[:, BUSY].clip(min=0)
    looks = does & Does.LOOKS != 0  # their waiting is all taken from the last of a run of them, which may go below 0
    busy[looks] *= max(sums[looks, BUSY].sum(), 0) / max(busy[looks].sum(), 1)
    polls = looks & (does & Does.COMPLETES != 0)
    moving = (busy - sums[:, OPAQUE]).clip(min=0) * (~polls & (does & Does.KEEPS_TIME == 0))
    quick = 2.0 ** (histograms.cumsum(axis=1) >= _QUICK * sums[:, CALLS, None]).argmax(axis=1)  # its bin's upper edge
    allowed = np.minimum(moving, sums[:, CALLS] * (2 * quick).clip(_LEAST_ALLOWED_NS, _MOST_ALLOWED_NS))
    transfer = min(moving.sum(), allowed.sum() + 2 * sums[:, BYTES].sum() / _SLOW_LINK)  # sender and receiver

    def cost(place: str, rows: list[int], site: Site) -> CallCost:
        return {
            "name": site.name,
            "function": names.function(site.site),
            "description": place,
            "calls": int(sums[rows, CALLS].sum()),
            "bytes": int(sums[rows, BYTES].sum()),
            "wait_ns": int(waits[rows].sum()),
            "wait_kind": PATTERNS[waits[rows].sum(axis=0).argmax()] if waits[rows].any() else None,
            "moving_ns": int(moving[rows].sum()),
            "polling_ns": int((busy * polls)[rows].sum()),
            "opaque_ns": int(sums[rows, OPAQUE].sum()),
        }

    calls = [cost(place, rows, sites[rows[0]]) for place, rows in sorted(by_place.items())]
    calls.sort(key=lambda call: -(call["wait_ns"] + call["moving_ns"] + call["polling_ns"] + call["opaque_ns"]))
    return {
        "wait_ns": int(waits.sum()),
        "transfer_ns": int(transfer),
        "polling_ns": int(busy[polls].sum()),
        "io_ns": int(busy[does & Does.KEEPS_TIME != 0].sum()),
        "opaque_ns": int(sums[:, OPAQUE].sum()),
        "unexplained_ns": int(moving.sum() - transfer),
        "calls": calls[:_LISTED],
    }


def most_opaque(replayed: Replayed, activity: Activity, scope: int) -> tuple[float, float, str]:
    """In the RUN or FOCUS: the time in calls whose partners are unknown, all that is not waiting, and the worst."""
    sums = replayed.totals.sites[scope]
    site = activity.sites.get(int(replayed.site_slots[sums[:, OPAQUE].argmax()]))
    return float(sums[:, OPAQUE].sum()), float(sums[:, BUSY].sum()), site.name if site else ""
