"""What the bursts stage found, readable without loading any table."""

import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from traceprism.model.contexts import Frame, Site
from traceprism.model.operations import CallKind, Operation
from traceprism.model.results.trace import ProfileRow

FILE = "index.json"


@dataclass(frozen=True)
class ActivityIndex:
    counter_totals: dict[str, int | None]  # over all bursts, by column; None if no burst has a reading
    set_aside: dict[str, int]
    sites: list[Site]
    parts: dict[str, list[Any]]
    call_columns: list[str] = field(default_factory=list)  # the optional ones that are stored
    running_ns: int | None = None  # the time in Running states, with what was no computation
    cpu_clock: str | None = None  # the counter of time on a CPU
    full_speed_ghz: float | None = None  # cycles per nanosecond of the bursts that were not interrupted

    def profile(self) -> list[ProfileRow]:
        """Calls and time per MPI call, runtime call and user function, by falling time."""
        rows: dict[tuple[str, int], ProfileRow] = {}
        for site in self.sites:
            blank: ProfileRow = {"name": site.name, "kind": CallKind(site.kind).name.lower(), "calls": 0, "total_ns": 0}
            row = rows.setdefault((site.name, site.kind), blank)
            row["calls"] += site.calls
            row["total_ns"] += site.total_ns
        return sorted(rows.values(), key=lambda row: (-row["total_ns"], row["name"]))


def read_index(folder: Path) -> ActivityIndex:
    fields = json.loads((folder / FILE).read_text())
    return ActivityIndex(**fields | {"sites": list(map(_site, fields["sites"]))})


def _site(fields: dict[str, Any]) -> Site:
    """The first release wrote neither operations nor callers."""
    callers = tuple(Frame(**frame) for frame in fields.get("callers", ()))
    return replace(Site(**fields), operation=Operation(fields.get("operation", Operation.UNKNOWN)), callers=callers)
