"""Which event types become signals, and what their values mean."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from fnmatch import fnmatchcase

from traceprism.model.results.metrics import SignalKind
from traceprism.model.vocabulary import Covers, EventType, Role
from traceprism.runtime.progress import log
from traceprism.settings.metrics import MetricsSettings

MAX_SERIES = 256
IN_IO, IO_BYTES = "in_io", "io_bytes"
_RESERVED = ("time_ns", "modes", IN_IO, IO_BYTES)
_PREFIXES = {"n": 1e-9, "u": 1e-6, "µ": 1e-6, "μ": 1e-6, "m": 1e-3, "": 1, "k": 1e3, "M": 1e6}
_UNIT = re.compile(r"(\d+(?:\.\d+)?(?:e[+-]?\d\d?)?)?\s*([nuµμmkM]?)(Wh|Ws|W|J|(?i:watts?|joules?))")


class Form(Enum):
    """How the values of one thread become a height over time."""

    LEVEL = auto()  # each holds until the next
    PAST_LEVEL = auto()  # each has held since the previous one
    POWER = auto()  # samples of a continuous quantity: the trapezoid rule
    TOTAL = auto()  # running totals: their difference is spread over the time between them
    INCREASE = auto()  # each is spread over the time since the previous one
    AMOUNT = auto()  # each falls at its own instant


@dataclass(frozen=True)
class Series:
    name: str  # of its array
    label: str
    events: tuple[EventType, ...]
    form: Form
    unit: str | None  # of the signal
    sensor: bool = False  # its signal is power
    factor: float = 1  # the signal's unit per recorded one

    @property
    def kind(self) -> SignalKind:
        return "power" if self.sensor else "level" if self.form in (Form.LEVEL, Form.PAST_LEVEL) else "rate"


def choose_series(events: Sequence[EventType], settings: MetricsSettings) -> list[Series]:
    """The sizes of I/O calls, the types that the settings name, and the metrics."""
    named = [event for event in events if _matches(event, settings.signals + settings.totals + settings.power)]
    chosen = list(dict.fromkeys(named + [event for event in events if event.role == Role.METRIC]))
    chosen = [event for event in chosen if event.role != Role.IO_BYTES]
    if len(chosen) > MAX_SERIES:
        log.warning("only %d of %d metrics become signals; those in metrics.signals go first", MAX_SERIES, len(chosen))
    sizes = tuple(event for event in events if event.role == Role.IO_BYTES)
    series = [Series(IO_BYTES, "bytes read and written", sizes, Form.AMOUNT, "B/s")] if sizes else []
    taken = set(_RESERVED)
    for event in chosen[:MAX_SERIES]:
        name = re.sub(r"\W+", "_", event.column or event.label, flags=re.ASCII).strip("_")[:100] or "type"
        while name.lower() in taken:  # some file systems ignore letter case
            name += f"_{event.type}"
        taken.add(name.lower())
        series.append(_describe(name, event, settings))
    return series


def not_found(events: Sequence[EventType], settings: MetricsSettings) -> list[str]:
    scaled = tuple(settings.scale) if isinstance(settings.scale, dict) else ()
    patterns = dict.fromkeys(settings.signals + settings.totals + settings.power + scaled)
    return [pattern for pattern in patterns if not any(_matches(event, [pattern]) for event in events)]


def _matches(event: EventType, patterns: Iterable[str]) -> bool:
    names = [name.lower() for name in (event.label, event.column, str(event.type)) if name]
    return any(name == pattern.lower() or fnmatchcase(name, pattern.lower()) for pattern in patterns for name in names)


def _describe(name: str, event: EventType, settings: MetricsSettings) -> Series:
    unit = None if event.unit in ("", "#") else event.unit
    quantity, factor = _quantity(event.label, unit)
    increases, past = (
        event.role == Role.COUNTER or event.covers == Covers.PAST_INCREASE,
        event.covers == Covers.PAST_LEVEL,
    )
    counted = Form.INCREASE if increases else Form.TOTAL if _matches(event, settings.totals) else None
    level, power = (Form.PAST_LEVEL, Form.PAST_LEVEL) if past else (Form.LEVEL, Form.POWER)
    if _matches(event, settings.power):
        form = counted or power
    elif quantity == "energy":
        form = counted or (Form.INCREASE if past else Form.TOTAL)
    elif quantity == "power" and not counted:
        form = power
    else:
        return Series(name, event.label, (event,), counted or level, f"{unit or 1}/s" if counted else unit)
    if isinstance(settings.scale, dict):
        factor = next((scale for pattern, scale in settings.scale.items() if _matches(event, [pattern])), factor)
    else:
        factor = factor or settings.scale
    return Series(name, event.label, (event,), form, "W" if factor else None, True, factor or 1)


def _quantity(label: str, unit: str | None) -> tuple[str | None, float | None]:
    """`power`, `energy` or neither, and the watts or joules in one unit if that is known.

    A format with no units has them in its labels, in brackets.
    """
    if re.search(r"(?i)(?<![a-z])(cap|limit|max|min|tdp)(?![a-z])", label):
        return None, None
    for text in [unit] if unit else re.findall(r"[(\[]([^()\[\]]*)[)\]]", label):
        if match := _UNIT.fullmatch(text.strip()):
            factor = float(match[1] or 1) * _PREFIXES[match[2]] * (3600 if match[3] == "Wh" else 1)
            return "power" if match[3].lower() in ("w", "watt", "watts") else "energy", factor
    return None if unit else next((word for word in ("energy", "power") if word in label.lower()), None), None
