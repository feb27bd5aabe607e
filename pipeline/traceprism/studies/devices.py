"""Runs whose devices do the work are studied by their devices: each counts as a thread, and its kernels as useful."""

from dataclasses import replace
from typing import Any, cast

from traceprism.model.operations import Operation
from traceprism.model.results.devices import devices_lead
from traceprism.model.results.efficiency import Efficiency
from traceprism.model.results.summary import Summary
from traceprism.studies.runs import Run

DEVICES_NOTE = "The efficiencies are the devices': each counts as a thread, and communication includes its idle time."
_HOSTS_ONLY = (
    *("useful_instructions", "useful_cycles", "ipc", "ideal_runtime_ns", "outside_mpi_max_ns", "hybrid"),
    *("serialization_efficiency", "transfer_efficiency", "load_balance_between_nodes", "load_balance_within_nodes"),
)


def by_devices(runs: list[Run]) -> list[Run]:
    """The runs as their devices saw them, if devices do the work in all of them; or else unchanged."""
    if not all(devices_lead(run.summary["devices"]) and _computes(run.summary["efficiency"]) for run in runs):
        return runs
    return [replace(run, summary=_device_summary(run), call_tree=None, on_devices=True) for run in runs]


def _computes(efficiency: Efficiency) -> bool:
    return bool(efficiency["device"] and efficiency["device"]["parallel_efficiency"])


def _device_summary(run: Run) -> Summary:
    """Its loops are those in which the devices compute, and its clusters those of kernels."""
    summary, count = run.summary, run.summary["devices"]["count"] if run.summary["devices"] else 0
    sites = run.activity.index.sites if run.activity else []
    kernels = {site.name for site in sites if site.operation == Operation.KERNEL}
    clusters = [
        cluster
        for cluster in summary["clustering"]["clusters"]
        if all(place["from"] and place["from"]["call"] in kernels for place in cluster["locations"])
    ]
    loops = [loop for loop in summary["regions"] if _computes(loop["efficiency"])]
    changed = {
        "efficiency": _device_efficiency(summary["efficiency"], count),
        "regions": [{**loop, "efficiency": _device_efficiency(loop["efficiency"], count)} for loop in loops],
        "clustering": {**summary["clustering"], "clusters": clusters if kernels else []},
    }
    return cast(Summary, {**summary, **changed})


def _device_efficiency(efficiency: Efficiency, count: int) -> dict[str, Any]:
    device, runtime = efficiency["device"], efficiency["runtime_ns"]
    assert device and device["parallel_efficiency"] and device["load_balance"]
    mean = device["parallel_efficiency"] * device["runtime_ns"]
    most = mean / device["load_balance"]
    factors = {"parallel_efficiency": mean / runtime, "communication_efficiency": most / runtime}
    totals = {"useful_total_ns": round(mean * count), "useful_max_ns": round(most)}
    return {**efficiency, **dict.fromkeys(_HOSTS_ONLY), **totals, **factors, "load_balance": device["load_balance"]}
