"""The devices' and their collectives' part of the terminal's summary."""

from traceprism.cli.layout import percent
from traceprism.model.results.devices import time_parts
from traceprism.model.results.focus import scope_name
from traceprism.model.results.summary import Summary
from traceprism.support.units import counted, format_duration

_FACTORS = {
    "load_balance": "load balance",
    "communication_efficiency": "communication",
    "orchestration_efficiency": "orchestration",
}


def device_lines(summary: Summary) -> list[str]:
    lines = []
    devices, focus = summary["devices"], summary["focus"]
    if devices and (whole := summary["efficiency"]["device"]) and (scoped := focus["efficiency"]["device"]):
        product = " x ".join(f"{words} {percent(scoped[name])}" for name, words in _FACTORS.items())  # type: ignore[literal-required]
        parts = (f"{name} {percent(time / devices['runtime_ns'])}" for name, time in time_parts(devices).items())
        span, overall = format_duration(whole["runtime_ns"]), percent(whole["parallel_efficiency"])
        offload = percent(whole["offload_efficiency"])
        lines += [
            f"Device efficiency {percent(scoped['parallel_efficiency'])} = {product}",
            f"  {counted(devices['count'], 'device')}, in {scope_name(focus)}: {', '.join(parts)}",
            f"  from the first work to the last, {span}: {overall}; the hosts' offload efficiency: {offload}",
        ]
    if collectives := summary["collectives"]:
        waiting, transfer = collectives["waiting_ns"], collectives["transfer_ns"]
        line = f"Collectives: {collectives['matched']:,} of {collectives['count']:,} matched across ranks"
        if waiting is not None and transfer is not None:
            line += f"; {waiting / max(waiting + transfer, 1):.0%} of their time is waiting for a late rank"
        lines.append(line)
    return lines
