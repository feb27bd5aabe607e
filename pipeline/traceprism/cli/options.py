"""The options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

import traceprism
lazy from traceprism import Settings

Config = Annotated[Path | None, Option(metavar="FILE", help="Settings in TOML.")]
Overrides = Annotated[
    list[str] | None, Option("--set", metavar="SECTION.KEY=VALUE", help="One setting; may be repeated.")
]
Salvage = Annotated[bool, Option("--salvage", help="Read what can be read of a damaged trace; results say so.")]
Quiet = Annotated[bool, Option("--quiet", "-q", help="Show no progress.")]
Verbose = Annotated[bool, Option("--verbose", "-v", help="Log the time of every step.")]


def settings_of(config: Config, overrides: Overrides, salvage: bool = False) -> Settings:
    return traceprism.load_settings(config, [*(overrides or ()), *["ingest.salvage=true"] * salvage])
