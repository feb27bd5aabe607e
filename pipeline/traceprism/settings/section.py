"""The parts that every section of the settings is made of."""

from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict

from traceprism.support.units import parse_duration, parse_size

Duration = Annotated[int, BeforeValidator(parse_duration)]  # nanoseconds
Size = Annotated[int, BeforeValidator(parse_size)]  # bytes


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)
