"""All settings, and how they are read from TOML and from `section.key=value` overrides."""

import difflib
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pydantic import Field, ValidationError

from traceprism.settings.batch import SiteSettings, SweepSettings
from traceprism.settings.clustering import ClusteringSettings
from traceprism.settings.metrics import MetricsSettings
from traceprism.settings.run import RunSettings
from traceprism.settings.section import Duration, Section, Size
from traceprism.support.errors import InputError


class IngestSettings(Section):
    shard_size: Size | None = Field(None, ge=64, description="Text per task; unset, chosen from the trace's size")
    salvage: bool = Field(False, description="Analyse the readable part of a damaged trace, and mark it as partial")


class SignalSettings(Section):
    bins: int = Field(1 << 16, ge=16, le=1 << 22, description="Time bins of the global signals")
    rank_bins: int = Field(1 << 12, ge=16, le=1 << 20, description="Most time bins of the per-rank signals")
    cells: int = Field(1 << 22, ge=1 << 10, description="Most ranks x bins in one per-rank signal")


class StructureSettings(Section):
    marker: int | None = Field(None, description="Event type whose non-zero values start the program's iterations")
    min_iterations: int = Field(4, ge=3, description="Fewer repetitions are not called a loop")


class FocusSettings(Section):
    begin: Duration | None = Field(None, description="The headline and the findings are about the time from here")
    end: Duration | None = Field(None, description="And up to here")
    region: int | None = Field(None, ge=1, description="Or about this loop; with none of these, about the main loops")


class ReplaySettings(Section):
    eager_limit: Size = Field(32 << 10, ge=0, description="A send of this size or more waits for its receive")


class TrimSettings(Section):
    iterations: int | None = Field(None, ge=1, description="Iterations per cut; unset, the fewest that match the loop")
    tolerance: float = Field(0.005, gt=0, le=1, description="Efficiency error at which a cut matches its loop")
    max_size: Size = Field(100_000_000, ge=1 << 10, description="A larger cut keeps only representative ranks")


class Settings(Section):
    run: RunSettings = RunSettings()
    ingest: IngestSettings = IngestSettings()
    signals: SignalSettings = SignalSettings()
    structure: StructureSettings = StructureSettings()
    clustering: ClusteringSettings = ClusteringSettings()
    focus: FocusSettings = FocusSettings()
    replay: ReplaySettings = ReplaySettings()
    metrics: MetricsSettings = MetricsSettings()
    trim: TrimSettings = TrimSettings()
    site: SiteSettings = Field(SiteSettings(), exclude=True)  # these two say nothing about a result
    sweep: SweepSettings = Field(SweepSettings(), exclude=True)


def setting_keys() -> list[str]:
    return [f"{name}.{key}" for name, section in Settings() for key in type(section).model_fields]


def load_settings(config: Path | str | None = None, overrides: Iterable[str] = ()) -> Settings:
    """The defaults, changed by a TOML file and then by `section.key=value` overrides."""
    given = _read_toml(Path(config)) if config else {}
    for override in overrides:
        key, equals, text = override.partition("=")
        if not equals:
            raise InputError(f"--set {override}: expected section.key=value")
        given[key.strip()] = ("--set", _override_value(text.strip()))

    sections: dict[str, dict[str, Any]] = {}
    known = setting_keys()
    for key, (origin, value) in given.items():
        if key not in known:
            raise InputError(f"{origin}: unknown setting {key!r}; the nearest valid one is {_nearest(key, known)!r}")
        section, name = key.split(".")
        sections.setdefault(section, {})[name] = value
    return validated(Settings, sections, {key: origin for key, (origin, _) in given.items()})


def validated[S: Section](model: type[S], values: dict[str, Any], origins: dict[str, str] | None = None) -> S:
    """The model of `values`, or an error that names the first bad key and where it came from."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        problem = error.errors()[0]
        key, cause = ".".join(map(str, problem["loc"][:2])), problem["msg"].removeprefix("Value error, ")
        raise InputError(": ".join(filter(None, [(origins or {}).get(key), key, cause]))) from None


def _read_toml(path: Path) -> dict[str, tuple[str, Any]]:
    try:
        document = tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid UTF-8 TOML: {error}") from None
    flat: dict[str, tuple[str, Any]] = {}
    for name, section in document.items():
        entries = {f"{name}.{key}": section[key] for key in section} if isinstance(section, dict) else {name: section}
        flat |= {key: (str(path), value) for key, value in entries.items()}
    return flat


def _override_value(text: str) -> Any:
    """A TOML value, or the text itself so that `1ms` needs no quotes."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except ValueError, RecursionError:
        return text


def _nearest(key: str, known: list[str]) -> str:
    def likeness(candidate: str) -> float:
        pairs = ((key, candidate), (key.rpartition(".")[2], candidate.rpartition(".")[2]))
        return sum(difflib.SequenceMatcher(None, given.lower(), valid).ratio() for given, valid in pairs)

    return max(known, key=likeness)
