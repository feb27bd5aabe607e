"""ClusteringSuite's XML definitions: features, filters and DBSCAN parameters."""

import hashlib
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NoReturn
from xml.parsers import expat

from traceprism.clustering.features import DURATION, OPERATIONS, Feature
from traceprism.support.errors import InputError
from traceprism.support.units import parse_duration

_SHORT_UNITS = {"": "us", "n": "ns", "u": "us", "m": "ms", "M": "min"}


@dataclass(frozen=True)
class Definition:
    path: Path
    digest: str
    features: tuple[Feature, ...]  # their operands are event types, in decimal
    min_duration: int
    eps: float | None
    min_points: int | None

    def features_in(self, columns: Mapping[int, str]) -> tuple[Feature, ...]:
        """The features on a trace whose counters have these event types and column names."""
        names = {str(event_type): column for event_type, column in columns.items()} | {DURATION: DURATION}
        for feature in self.features:
            for operand in set(feature.operands) - set(names):
                known = ", ".join(f"{event_type} ({column})" for event_type, column in columns.items()) or "none"
                raise InputError(f"{self.path}: {feature.name}: the trace has no counter {operand}; it has {known}")
        return tuple(replace(f, operands=tuple(names[operand] for operand in f.operands)) for f in self.features)


@dataclass
class _Element:
    place: str  # file and line
    tag: str
    attributes: dict[str, str]
    text: str = ""
    children: list[_Element] = field(default_factory=list)

    def fail(self, cause: str) -> NoReturn:
        raise InputError(f"{self.place}: <{self.tag}> {cause}")

    def child(self, tag: str) -> _Element | None:
        return next((child for child in self.children if child.tag == tag), None)

    def flag(self, name: str) -> bool:
        if (value := self.attributes.get(name, "no").strip().lower()) not in ("yes", "no"):
            self.fail(f'{name} must be "yes" or "no", not "{value}"')
        return value == "yes"

    def number(self, tag: str, default: float, above: float = -math.inf) -> float:
        if not (child := self.child(tag)):
            return default
        try:
            value = float(child.text)
        except ValueError:
            value = math.nan
        if not above < value < math.inf:
            child.fail(f"must be a {'positive' if above == 0 else 'finite'} number, not {child.text.strip()!r}")
        return value


def read_definition(path: Path) -> Definition:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    root = _parse(path, content)
    if root.tag != "clustering_definition":
        root.fail("is not a ClusteringSuite definition, which starts with <clustering_definition>")
    parameters = root.child("clustering_parameters")
    features = [_feature(element) for element in parameters.children] if parameters else []
    if root.flag("use_duration"):
        features.append(Feature(DURATION, (DURATION,), log=root.flag("apply_log")))
    if not features:
        root.fail("names no feature: it needs <clustering_parameters> or use_duration")
    for number, feature in enumerate(features):
        if feature.name in [earlier.name for earlier in features[:number]]:
            features[number] = replace(feature, name=f"{feature.name}_{number + 1}")
    eps, min_points = _dbscan(root.child("clustering_algorithm"))
    return Definition(path, hashlib.sha256(content).hexdigest(), tuple(features), _filter(root), eps, min_points)


def _parse(path: Path, content: bytes) -> _Element:
    parser = expat.ParserCreate()
    open_elements = [_Element("", "", {})]

    def start(tag: str, attributes: dict[str, str]) -> None:
        open_elements.append(_Element(f"{path}:{parser.CurrentLineNumber}", tag, attributes))
        open_elements[-2].children.append(open_elements[-1])

    def text(characters: str) -> None:
        open_elements[-1].text += characters

    parser.StartElementHandler, parser.CharacterDataHandler = start, text
    parser.EndElementHandler = lambda _: open_elements.pop()
    try:
        parser.Parse(content, True)
    except expat.ExpatError as error:
        raise InputError(f"{path}:{error.lineno}: not valid XML: {expat.ErrorString(error.code)}") from None
    except (LookupError, ValueError) as error:  # the declared encoding
        raise InputError(f"{path}:1: not valid XML: {error}") from None
    return open_elements[0].children[0]


def _feature(element: _Element) -> Feature:
    tags = {"single_event": ["event_type"], "mixed_events": ["event_type_a", "event_type_b"]}.get(element.tag)
    if not tags:
        element.fail("is not a feature: expected <single_event> or <mixed_events>")
    operands = []
    for tag in tags:
        child = element.child(tag) or element.fail(f"needs <{tag}>")
        if not re.fullmatch(rf"[0-9]+|{DURATION}", operand := child.text.strip().lower()):
            child.fail(f'must be an event type or "{DURATION}", not {operand!r}')
        operands.append(operand.lstrip("0"))
    operation = element.attributes.get("operation", "" if operands[1:] else "/")
    if operation not in OPERATIONS:
        element.fail(f"operation must be one of {' '.join(OPERATIONS)}")
    low, high = element.number("range_min", -math.inf), element.number("range_max", math.inf)
    if low > high:
        element.fail("has range_min above range_max")
    name, factor = element.attributes.get("name", operation.join(operands)), element.number("factor", 1.0)
    return Feature(name, tuple(operands), operation, element.flag("apply_log"), low=low, high=high, factor=abs(factor))


def _filter(root: _Element) -> int:
    text = root.attributes.get("duration_filter", "0").strip()
    number = text.rstrip("numM")
    try:
        return parse_duration(number + _SHORT_UNITS.get(text[len(number) :], "?") if number[-1:].isdigit() else text)
    except ValueError:
        root.fail(f"duration_filter must be microseconds or a time such as 1ms, not {text!r}")


def _dbscan(algorithm: _Element | None) -> tuple[float | None, int | None]:
    if not algorithm:
        return None, None
    if (name := algorithm.attributes.get("name", "")).upper() != "DBSCAN":
        algorithm.fail(f"names {name!r}; only DBSCAN is supported. Remove the element to have its parameters tuned")
    eps, min_points = algorithm.number("epsilon", 0, above=0), algorithm.number("min_points", 0, above=0)
    if min_points % 1:
        algorithm.fail(f"needs a whole number as min_points, not {min_points}")
    return eps or None, int(min_points) or None
