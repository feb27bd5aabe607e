"""Labels of states, event types and event values in a .pcf file."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

_NUMBERED = re.compile(r"(-?[0-9]{1,20})(?:\s+(.*))?")
_TYPE = re.compile(r"-?[0-9]+\s+(-?[0-9]{1,20})(?:\s+(.*))?")


@dataclass(frozen=True)
class Labels:
    states: dict[int, str] = field(default_factory=dict)
    types: dict[int, str] = field(default_factory=dict)  # keyed by the type's 32 bits, unsigned
    values: dict[int, dict[int, str]] = field(default_factory=dict)  # then by the value's 64 bits, signed


def parse_pcf(content: bytes) -> Labels:
    """Labels are a courtesy: what cannot be read is left out, and the last definition wins."""
    labels, section = Labels(), ""
    block: list[int] = []
    for line in map(str.strip, re.split(r"[\r\n]", content.decode("utf-8-sig", "replace"))):
        if re.fullmatch(r"[A-Za-z_]+", line):
            section = line.upper()
            if section != "VALUES":
                block = []
        elif section == "EVENT_TYPE" and (match := _TYPE.fullmatch(line)):
            block.append(int(match[1]) % 2**32)
            labels.types[block[-1]] = match[2] or ""
        elif section == "STATES" and (match := _NUMBERED.fullmatch(line)):
            labels.states[int(match[1])] = match[2] or ""
        elif section == "VALUES" and (match := _NUMBERED.fullmatch(line)):
            value = (int(match[1]) + 2**63) % 2**64 - 2**63
            for event_type in block:
                labels.values.setdefault(event_type, {})[value] = match[2] or ""
    return labels


def states_block(names: Mapping[int, str]) -> str:
    return "".join(["STATES\n", *(f"{state}    {name}\n" for state, name in names.items())])


def event_type_block(event_type: int, label: str, values: Mapping[int, str] | None = None, *, decimals: int = 0) -> str:
    """The .pcf section that labels one event type. If it has `values`, 0 ends them."""
    lines = ["", "EVENT_TYPE", f"9    {event_type}    {label}"]
    if decimals:
        lines.append(f"PRECISION {decimals}")
    if values:
        lines += ["VALUES", *(f"{value}    {text}" for value, text in {0: "End", **values}.items())]
    return "".join(" ".join(line.splitlines()) + "\n" for line in lines) + "\n"
