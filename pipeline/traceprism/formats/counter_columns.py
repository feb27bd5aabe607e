"""Which event types are hardware counters, and the columns that they get among the bursts."""

import re
from collections.abc import Mapping

from traceprism.formats import numbering as n

MAX_COUNTERS = 256
_CANONICAL_COUNTERS = {
    "instructions": (n.INSTRUCTIONS, r"PAPI_TOT_INS|(perf::)?(PERF_COUNT_HW_)?INSTRUCTIONS|INST_RETIRED[.:]ANY(_P)?"),
    "cycles": (n.CYCLES, r"PAPI_TOT_CYC|(perf::)?(PERF_COUNT_HW_)?(CPU[-_])?CYCLES|CPU_CLK_UNHALTED[.:]THREAD(_P)?"),
}
_RESERVED_COLUMNS = {"thread", "begin_ns", "end_ns", "site_before", "site_after", *_CANONICAL_COUNTERS}


def counter_columns(labels: Mapping[int, str]) -> dict[int, str]:
    """Column names of the counters. Labels decide, since numbers differ between versions; numbers are a last resort."""
    names = {}
    for event_type, label in labels.items():
        preset = re.search(r"PAPI_\w+", label)
        running_total = event_type // 10**6 == 43 or "absolute" in label.lower()
        if (preset or event_type // 10**6 in (42, 44)) and not running_total:
            names[event_type] = preset[0] if preset else next(iter(label.split()), "").strip("()[]")
    columns: dict[int, str] = {}
    for column, (usual_type, pattern) in _CANONICAL_COUNTERS.items():
        named = [event_type for event_type, name in names.items() if re.fullmatch(pattern, name, re.IGNORECASE)]
        described = [
            event_type for event_type in names if re.match(rf"(total )?{column}\b", labels[event_type].lower())
        ]
        unclaimed = usual_type in names and not names[usual_type].startswith("PAPI_")
        for event_type in (named + described + [usual_type] * unclaimed)[:1]:
            columns[event_type] = column
    for event_type, name in list(names.items())[:MAX_COUNTERS]:
        name = re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_")
        usable = name and name.lower() not in _RESERVED_COLUMNS and name not in columns.values()
        columns.setdefault(event_type, name if usable else f"counter_{event_type}")
    return columns


def is_cpu_clock(label: str) -> bool:
    """Whether a counter gives the nanoseconds that its thread was on a CPU."""
    return bool(re.search("(task|cpu)[-_]clock", label, re.IGNORECASE))
