"""What the pages of a scaling study and of a comparison share."""

import os
from pathlib import Path

from traceprism.report.page import write_page
from traceprism.report.parts import Cell, Page, Section, Text
from traceprism.report.provenance import partial_warning, reproduction
from traceprism.summary import Json
from traceprism.support.layout import REPORT
from traceprism.support.units import counted


def run_cell(run: Json, folder: Path, detail: str | None = None) -> Cell:
    """A run's label, which leads to its own report."""
    report = folder / run["folder"] / REPORT
    detail = " ".join(filter(None, ["Partial." if run["salvaged"] else None, detail]))
    return Cell(run["label"], detail, link=os.path.relpath(report, folder) if report.exists() else None)


def time_name(study: Json) -> str:
    return "Time per iteration" if study["scope"] == "loop" else "Run time"


def part_cell(part: Json, remark: str | None = None) -> Cell:
    """A cluster, with its place in the code under it, or a call."""
    name, _, place = part["name"].partition(", ") if part["kind"] == "cluster" else (part["name"], "", "")
    title = name if part["kind"] == "call" else name[:1].upper() + name[1:]
    return Cell(f"{title}: {remark}" if remark else title, place)


def notes(study: Json) -> list[Text]:
    return [Text(note) for note in study["notes"]]


def write_study(
    path: Path,
    study: Json,
    kind: str,
    title: str,
    sections: list[Section],
    command: list[str],
    settings: Json,
) -> None:
    scope = "per iteration of the main loop" if study["scope"] == "loop" else "whole runs"
    warnings = [partial_warning(run["label"], run["salvaged"]) for run in study["runs"] if run["salvaged"]]
    sections = [*sections, Section("Reproduce", reproduction(command, settings))]
    write_page(path, Page(kind, title, [counted(len(study["runs"]), "run"), scope], sections, warnings))
