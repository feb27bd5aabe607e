"""Settings of the burst clustering."""

from pydantic import Field

from traceprism.settings.section import Duration, Section


class ClusteringSettings(Section):
    eps: float | None = Field(None, gt=0, description="DBSCAN radius on features scaled to 0..1")
    min_points: int | None = Field(None, ge=1, description="DBSCAN neighbours of a core point, itself included")
    min_duration: Duration | None = Field(None, description="Shorter bursts are not clustered")
