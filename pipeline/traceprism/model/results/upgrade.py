"""The one place where a field that an earlier release did not write gets its value.

Whatever reads a `summary.json` passes it through `upgraded`, so no other code asks whether a field is there. A value is
derived from the old fields where they hold it, and is otherwise null. The file itself is never changed.
"""

from typing import Any, cast

from traceprism.model.results.clustering import Clustering, growth
from traceprism.model.results.cuts import is_within, worst_error
from traceprism.model.results.efficiency import Efficiency
from traceprism.model.results.sites import Caller
from traceprism.model.results.structure import MeasuredRegion
from traceprism.model.results.summary import Summary

_RELEASED_FIELDS = {
    "trace",
    "efficiency",
    "regions",
    "phases",
    "findings",
    "clustering",
    "profile",
}  # every summary has these


def upgraded(summary: Summary) -> Summary:
    """`summary`, as any release wrote it, completed in place to today's declaration.

    Raises:
        KeyError: If it is some other JSON document.
    """
    if missing := _RELEASED_FIELDS - summary.keys():
        raise KeyError(min(missing))
    for efficiency in (summary["efficiency"], *(region["efficiency"] for region in summary["regions"])):
        _upgrade_efficiency(efficiency)
    _upgrade_clustering(summary["clustering"])
    _upgrade_names(summary)
    _add_diagnosis(cast(dict[str, Any], summary))
    summary["trace"].setdefault("outdated", None)
    summary.setdefault("devices", None)
    summary.setdefault("collectives", None)
    for region in summary["regions"]:
        upgraded_region(region)
    for cut in summary.get("trimmed", []):
        if "worst_error" not in cut:
            matches = is_within(cut["error"], summary["settings"]["trim"]["tolerance"])
            cut.update({"worst_error": worst_error(cut["error"]), "matches": matches, "kept_ranks": None, "kinds": []})
    return summary


def upgraded_region[R: MeasuredRegion](region: R) -> R:
    """The first release's confidence was on another scale, and it trusted every loop that it reported."""
    if "doubtful" not in region:
        cast(dict[str, Any], region).update(
            {"doubtful": False, "slow_iterations": None, "ranks": None, "rank_count": None, "groups": []}
        )
    return region


def _upgrade_clustering(clustering: Clustering) -> None:
    clustering.setdefault("unclustered", None)
    clustering.setdefault("unread_time_share", None)
    for cluster in clustering["clusters"]:
        cluster.setdefault("focus_time_ns", None)
        cluster.setdefault("focus_share", None)
        if trend := cluster["trend"]:
            trend.setdefault("growth", growth(trend["time_per_iteration_ns"]))


def _upgrade_efficiency(efficiency: Efficiency) -> None:
    efficiency.setdefault("device", None)
    busiest = efficiency["busiest"]
    if "rank_list" not in busiest:
        ranges = (part.split("-") for part in busiest["ranks"].split(","))
        busiest["rank_list"] = [rank for ends in ranges for rank in range(int(ends[0]), int(ends[-1]) + 1)]


def _upgrade_names(summary: Summary) -> None:
    """The first release had no call tree, and knew a call's place only by the trace's label for it."""
    if "call_tree" in summary:
        return
    summary["call_tree"] = summary["traffic"] = None
    calls: list[tuple[str, Caller]] = (
        [(site["name"], site) for site in summary["waits"]["sites"]] if summary["waits"] else []
    )
    for region in summary["regions"]:
        region["function"] = None
    for cluster in summary["clustering"]["clusters"]:
        cluster["function"] = cluster["description"] = None
        calls += [(end["call"], end) for place in cluster["locations"] for end in (place["from"], place["to"]) if end]
    for name, caller in calls:
        caller["function"] = caller["place"] = None
        caller["description"] = " at ".join(filter(None, [name, caller["location"]]))


def _add_diagnosis(summary: dict[str, Any]) -> None:
    """The first release's focus was the whole run, all of whose Running time it took for useful."""
    if "focus" in summary:
        return
    run, trace = summary["efficiency"], summary["trace"]
    span = {name: trace[name] for name in ("begin_ns", "end_ns")}
    summary["focus"] = span | {"regions": [], "chosen": "whole run", "efficiency": dict(run)}
    run["running_total_ns"] = run["useful_total_ns"]
    summary |= dict.fromkeys(("mpi_time", "root_causes", "critical_path", "idle_threads")) | {"violations": []}
    for cut in summary.get("trimmed", []):
        if "worst_error" not in cut:
            matches = is_within(cut["error"], summary["settings"]["trim"]["tolerance"])
            cut.update({"worst_error": worst_error(cut["error"]), "matches": matches, "kept_ranks": None, "kinds": []})
    for finding in summary["findings"]:
        finding |= {"ranks": None, "function": None}
