"""What the bursts stage found, readable without loading any table."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from traceprism.model.operations import CallKind
from traceprism.model.results.trace import ProfileRow

FILE = "index.json"


@dataclass(frozen=True)
class Site:
    """A call together with the place it is made from."""

    site: int
    name: str
    kind: int  # a CallKind
    location: str | None
    event: list[int] | None  # the type and value that enter it; None where a state stands in for the call
    calls: int
    total_ns: int  # calls within it included


@dataclass(frozen=True)
class ActivityIndex:
    counter_totals: dict[str, int | None]  # over all bursts, by column; None if no burst has a reading
    set_aside: dict[str, int]
    sites: list[Site]
    parts: dict[str, list[Any]]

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
    return ActivityIndex(**fields | {"sites": [Site(**site) for site in fields["sites"]]})
