"""What the pages of a scaling study and of a comparison share."""

import os
from collections.abc import Sequence
from pathlib import Path

from traceprism.model.results.studies import Part, StudiedRun, Study
from traceprism.model.results.summary import SettingValues
from traceprism.report.page import write_page
from traceprism.report.parts import Cell, Page, Section, Text
from traceprism.report.provenance import partial_warning, reproduction
from traceprism.support.layout import REPORT
from traceprism.support.units import counted


def run_cell(run: StudiedRun, folder: Path, detail: str | None = None) -> Cell:
    """A run's label, which leads to its own report."""
    report = folder / run["folder"] / REPORT
    detail = " ".join(filter(None, ["Partial." if run["salvaged"] else None, detail]))
    return Cell(run["label"], detail, link=os.path.relpath(report, folder) if report.exists() else None)


def time_name(study: Study) -> str:
    return "Time per iteration" if study["scope"] == "loop" else "Run time"


def part_cell(part: Part, remark: str | None = None) -> Cell:
    """A cluster, with its place in the code under it, or a call."""
    title = part["title"] if part["kind"] == "call" else part["title"][:1].upper() + part["title"][1:]
    return Cell(f"{title}: {remark}" if remark else title, part["place"])


def notes(study: Study) -> list[Text]:
    return [Text(note) for note in study["notes"]]


def write_study(
    path: Path,
    study: Study,
    kind: str,
    title: str,
    sections: list[Section],
    command: list[str],
    settings: SettingValues,
) -> None:
    scope = "per iteration of the main loop" if study["scope"] == "loop" else "whole runs"
    runs: Sequence[StudiedRun] = study["runs"]
    warnings = [partial_warning(run["label"], run["salvaged"]) for run in runs if run["salvaged"]]
    sections = [*sections, Section("Reproduce", reproduction(command, settings))]
    write_page(path, Page(kind, title, [counted(len(runs), "run"), scope], sections, warnings))
