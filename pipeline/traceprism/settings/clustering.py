"""Settings of the burst clustering."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from traceprism.settings.section import Duration, Section


def _split_names(value: Any) -> Any:
    if isinstance(value, str) and value not in ("auto", "select"):
        return [name.strip() for name in value.split(",")]
    return value


FeatureChoice = Annotated[
    Annotated[tuple[str, ...], Field(min_length=1)] | Literal["auto", "select"], BeforeValidator(_split_names)
]


class ClusteringSettings(Section):
    eps: float | None = Field(None, gt=0, description="Plain DBSCAN with this radius, on features scaled to 0..1")
    min_points: int | None = Field(None, ge=1, description="Plain DBSCAN with this many neighbours to a core point")
    min_duration: Duration | None = Field(None, description="Shorter bursts are not clustered; unset, from the data")
    features: FeatureChoice = Field(
        "auto", description="auto, select (by RIFS), or names: instructions, ipc, duration or any counter"
    )
    refine: bool = Field(True, description="Merge automatic clusters that are one phase on different ranks")
    xml: Path | None = Field(None, description="A ClusteringSuite definition: features, filters, DBSCAN parameters")
