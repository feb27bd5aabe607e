"""What pages are made of. Every string here is plain text, which the template escapes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from traceprism.support.units import format_duration

Spec = dict[str, Any]  # a plotly figure, or a part of one
MISSING = "\N{EN DASH}"


@dataclass(frozen=True)
class Text:
    text: str
    lead: bool = False  # a page's headline


@dataclass(frozen=True)
class Absent:
    """Why there is nothing to show."""

    text: str


@dataclass(frozen=True)
class Code:
    title: str
    text: str


@dataclass(frozen=True)
class Cell:
    text: str
    detail: str | None = None  # a second, smaller line
    bar: float | None = None  # a share, drawn beside the text
    colour: str | None = None  # of a swatch before the text
    link: str | None = None  # a path relative to the page
    indent: int = 0
    fill: str | None = None  # a background colour
    key: float | None = None  # what a sortable table orders it by, if not its text


Row = list[Cell | str]


@dataclass(frozen=True)
class Figure:
    name: str  # unique on its page, and the name of a saved picture
    title: str
    caption: str
    views: dict[str, Spec]  # several get a button each


@dataclass(frozen=True)
class Table:
    title: str
    heads: Sequence[str]  # one that starts with ">" is a column of numbers
    rows: Sequence[Sequence[Cell | str]]
    caption: str = ""
    shown: int = 10  # further rows are folded away
    picture: Figure | None = None  # the same content, to be saved
    sortable: bool = False  # by a click on a heading


@dataclass(frozen=True)
class Tiles:
    """A few key figures: label, value and a remark."""

    tiles: Sequence[tuple[str, str, str]]


@dataclass(frozen=True)
class Finding:
    title: str
    evidence: str
    severity: str = ""
    cost: str = ""


@dataclass(frozen=True)
class Findings:
    findings: Sequence[Finding]


@dataclass(frozen=True)
class Split:
    """One bar cut into shares: label, share and colour."""

    title: str
    shares: Sequence[tuple[str, float, str]]


@dataclass(frozen=True)
class Pair:
    """Blocks side by side, where the window is wide enough."""

    blocks: Sequence[Block]


Block = Text | Absent | Code | Figure | Table | Tiles | Findings | Split | Pair


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]
    figures: dict[str, str] = field(default_factory=dict)  # by name, the JSON of each figure's views


@dataclass(frozen=True)
class Page:
    kind: str
    title: str
    facts: Sequence[str]
    sections: Sequence[Section]
    warnings: Sequence[str] = field(default_factory=list)


def percent(share: float | None, digits: int = 1) -> str:
    """A share too small for its digits is not shown as none at all."""
    if share is None:
        return MISSING
    least = 0.01 / 10**digits
    return f"<{least:.{digits}%}" if least / 1e6 < share < least / 2 else f"{share:z.{digits}%}"


def duration(ns: float | None) -> str:
    return MISSING if ns is None else format_duration(ns).replace("us", "\N{MICRO SIGN}s").replace(" ", "\xa0")


def number(value: float | None, form: str = ",") -> str:
    return MISSING if value is None else format(value, form)


def spelled(name: str) -> str:
    """A field's name in a sentence. A counter's, such as PAPI_L1_DCM, stays as it is."""
    return " ".join(_SPELLINGS.get(word, word) for word in re.split("[_ ]", name)) if name.islower() else name


def words(name: str) -> str:
    """The same, to start a sentence or fill a cell."""
    return spelled(name)[:1].upper() + spelled(name)[1:] if name.islower() else name


def share_cell(share: float | None) -> Cell:
    return Cell(percent(share), bar=share)


_SPELLINGS = {
    "serialization": "serialisation",
    "mpi": "MPI",
    "openmp": "OpenMP",
    "ipc": "IPC",
    "io": "I/O",
    "p2p": "point-to-point",
}
