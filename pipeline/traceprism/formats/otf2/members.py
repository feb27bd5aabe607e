"""What the members of OTF2's metrics are in the store: counters, which bursts add up, or metrics."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from traceprism.formats import numbering
from traceprism.formats.counter_columns import MAX_COUNTERS, counter_columns, is_cpu_clock
from traceprism.formats.otf2.records import ABSOLUTE_LAST, DOUBLE, RELATIVE_LAST, SINCE_LAST, SINCE_START
from traceprism.model.vocabulary import Covers, EventType, Role

FIRST_COUNTER, FIRST_METRIC = 42001000, 95000000
COVERS = {
    SINCE_LAST: Covers.PAST_INCREASE,
    ABSOLUTE_LAST: Covers.PAST_LEVEL,
    RELATIVE_LAST: Covers.PAST_LEVEL,
}  # by mode
_SENSOR = re.compile(r"energy|power|rapl|joule|watt|temp|volt", re.IGNORECASE)
_PREFIXES = {-9: "n", -6: "u", -3: "m", 3: "k", 6: "M", 9: "G"}


@dataclass(frozen=True)
class Member:
    """One quantity of a metric."""

    name: str
    mode: int
    value_type: int
    decimal: bool
    exponent: int
    unit: str
    synchronous: bool  # read at the regions' entries and exits

    @property
    def is_counter(self) -> bool:
        """Modes mislead: tracers declare gauges as accumulated too."""
        counts = self.synchronous and self.mode in (SINCE_START, SINCE_LAST) and self.value_type != DOUBLE
        return counts and not _SENSOR.search(f"{self.name} {self.unit}") and not self.unit.endswith(("J", "W"))

    @property
    def scaled_unit(self) -> str | None:
        if self.unit in ("", "#"):
            return None
        if self.decimal and self.exponent in _PREFIXES and len(self.unit) <= 2:
            return _PREFIXES[self.exponent] + self.unit
        return f"{'1e' if self.decimal else '2^'}{self.exponent} {self.unit}" if self.exponent else self.unit


def member_types(members: Sequence[Member]) -> list[EventType]:
    """The event type of each member. Counters of one name are one type."""
    names = list(dict.fromkeys(member.name for member in members if member.is_counter))[:MAX_COUNTERS]
    usual = {"PAPI_TOT_INS": numbering.INSTRUCTIONS, "PAPI_TOT_CYC": numbering.CYCLES}
    types = {name: usual.get(name, FIRST_COUNTER + at) for at, name in enumerate(names)}
    columns = counter_columns({types[name]: name for name in sorted(types, key=types.__getitem__)})
    metrics: dict[tuple, EventType] = {}
    found = []
    for member in members:
        if member.is_counter and member.name in types and (number := types[member.name]) in columns:
            counter = EventType(number, member.name or f"type {number}", 0, Role.COUNTER, column=columns[number])
            found.append(replace(counter, cpu_time=is_cpu_clock(member.name)))
        else:
            unit, floating = member.scaled_unit, member.value_type == DOUBLE
            metric = EventType(FIRST_METRIC + len(metrics), member.name, 0, Role.METRIC, unit=unit, floating=floating)
            metric = replace(metric, covers=COVERS.get(member.mode, Covers.UNSAID))
            found.append(metrics.setdefault((member.name, unit, floating, metric.covers), metric))
    return found
