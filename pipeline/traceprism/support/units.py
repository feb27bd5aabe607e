"""Durations and sizes as people write them."""

import re
from decimal import Decimal

_TIME_UNITS = {"ns": 1, "us": 10**3, "µs": 10**3, "ms": 10**6, "s": 10**9, "min": 60 * 10**9, "h": 3600 * 10**9}
_SIZE_UNITS = {"b": 1} | {
    prefix + suffix: base ** (power + 1)
    for power, prefix in enumerate("kmgt")
    for suffix, base in (("", 1000), ("b", 1000), ("ib", 1024))
}


def _parse(text: str | int, units: dict[str, int], expected: str) -> int:
    match = re.fullmatch(r"\s*((?:\d+\.?\d*|\.\d+)(?:e[+-]?\d{1,2})?)\s*(\S*)\s*", str(text).lower())
    if not match or (match[2] and match[2] not in units):
        raise ValueError(f"{text!r} is not {expected}")
    if not match[2] and Decimal(match[1]) != Decimal(match[1]).to_integral_value():
        raise ValueError(f"{text!r} needs a unit: write {expected}")
    value = round(Decimal(match[1]) * units.get(match[2], 1))
    if value >= 2**63:
        raise ValueError(f"{text!r} is too large")
    return value


def parse_duration(text: str | int) -> int:
    """Nanoseconds in `1.5ms`, `2s` or a bare whole number of nanoseconds."""
    return _parse(text, _TIME_UNITS, "a time such as 250us, 1.5ms or 2s")


def parse_size(text: str | int) -> int:
    """Bytes in `64MB`, `1.5GiB` or a bare whole number of bytes."""
    return _parse(text, _SIZE_UNITS, "a size such as 500kB, 64MB or 2GiB")


def _format(value: float, units: tuple[str, ...]) -> str:
    for unit in units[:-1]:
        if abs(value) < 999.5:
            return f"{value:z.3g} {unit}"
        value /= 1000
    return f"{value:z.3g} {units[-1]}" if abs(value) < 999.5 else f"{value:,.0f} {units[-1]}"


def format_duration(ns: float) -> str:
    """`16 ms`, to three digits."""
    return _format(ns, ("ns", "us", "ms", "s"))


def format_size(size: float) -> str:
    """`1.5 MB`, to three digits."""
    return _format(size, ("B", "kB", "MB", "GB", "TB"))


def counted(count: int, noun: str) -> str:
    """`1 rank`, `1,024 ranks`."""
    return f"{count:,} {noun}{'s' * (count != 1)}"
