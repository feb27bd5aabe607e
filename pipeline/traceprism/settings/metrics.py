"""Which recorded quantities become signals, and how power sensors are read."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PositiveFloat

from traceprism.settings.section import Duration, Section


def _as_patterns(given: Any) -> list[Any]:
    return [str(own) if type(own) is int else own for own in (given if isinstance(given, list | tuple) else [given])]


Patterns = Annotated[tuple[str, ...], BeforeValidator(_as_patterns)]  # of a label, a counter's column or a type number


class MetricsSettings(Section):
    signals: Patterns = Field((), description="Counters and event types to make signals of, besides the metrics")
    totals: Patterns = Field((), description="Running totals, whose signal is their rate")
    power: Patterns = Field((), description="Power sensors that neither their unit nor their name gives away")
    scale: PositiveFloat | dict[str, PositiveFloat] | None = Field(
        None, description="Watts or joules per recorded unit: one number for all undeclared units, or one per pattern"
    )
    power_lag: Duration = Field(0, description="Time constant of the power sensors' own smoothing, to be undone")
    modes: bool = Field(True, description="Find the empirical modes of power, if the `energy` extra is installed")
