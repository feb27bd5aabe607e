"""Analysing whatever is new under a folder."""

import hashlib
import os
from collections.abc import Callable
from datetime import UTC, datetime
from os import PathLike
from pathlib import Path
from typing import cast

from traceprism.api.analysis import analyze
from traceprism.batch import catalogue
from traceprism.batch.catalogue import DONE, FAILED, STARTED, Run
from traceprism.batch.discovery import (
    Found,
    find_traces,
    is_finished,
    look_at,
    plain_name,
    program_of,
    require_sweepable,
)
from traceprism.clustering.stage import stage_inputs
from traceprism.model.results.commands import Swept
from traceprism.report.index import write_index_page
from traceprism.runtime.launch import ClusterError
from traceprism.runtime.placement import collective
from traceprism.runtime.progress import log
from traceprism.runtime.workspace import DiskFullError, NoSpaceError, open_workspace
from traceprism.settings.model import Settings
from traceprism.support.errors import SALVAGE_HINT, InputError
from traceprism.support.locks import BusyError

MAX_ATTEMPTS = 3  # at a trace whose analysis breaks or is killed, rather than refuses it


@collective
def sweep(folder: str | PathLike, output: str | PathLike, settings: Settings | None = None) -> Swept:
    """Analyse each new, finished trace under `folder` into `output/runs`, and list it in `output/catalogue.parquet`.

    Returns the catalogue's rows that are new as `runs`, the traces still being written as `waiting`, and `busy` if
    another sweep was at work in `output`, in which case this one did nothing.
    """
    settings, root, results = settings or Settings(), Path(folder).resolve(), Path(output)
    require_sweepable(root, results)
    stage_inputs(settings.clustering)  # a bad XML is no trace's fault
    report: Swept = {"runs": [], "waiting": [], "busy": False, "catalogue": str(results / catalogue.FILE)}
    try:
        with open_workspace(results) as workspace:
            workspace.claim(catalogue.FILE)
            workspace.claim("runs")
            index = workspace.claim("index.html")
            book = _Book(results, settings)
            for trace in sorted(find_traces(root), key=lambda found: (found.modified_ns, found.path)):
                if not book.is_due(trace):
                    continue
                if is_finished(trace, settings.sweep.settle) and (run := book.analyse(trace)):
                    report["runs"].append(run)
                else:
                    report["waiting"].append(str(trace.path))
            book.save()
            write_index_page(index)
    except BusyError:
        report["busy"] = True
    return report


class _Book:
    """The catalogue, saved before and after each analysis, so that a sweep may be killed at any moment."""

    def __init__(self, results: Path, settings: Settings) -> None:
        self.results, self.settings = results, settings
        self.runs: dict[str, list[Run]] = {}  # by trace; a file that is written again is another run
        for run in catalogue.read_catalogue(results):
            self.runs.setdefault(run["trace"], []).append(run)

    def is_due(self, trace: Found) -> bool:
        if not (runs := self.runs.get(_text(trace.path))):
            return True
        run = runs[-1]
        rewritten = (run["modified_ns"], run["bytes"]) != (trace.modified_ns, trace.size)
        if run["status"] == DONE:
            return _has_changed(run, trace, rewritten=rewritten)
        if rewritten or run["changed_ns"] not in (None, trace.changed_ns):
            return True
        if run["status"] == FAILED:
            return self.settings.ingest.salvage and SALVAGE_HINT in (run["error"] or "")
        if run["attempts"] >= MAX_ATTEMPTS:
            run |= {"status": FAILED, "error": run["error"] or f"its analysis was killed {MAX_ATTEMPTS} times"}
        return run["status"] == STARTED

    def analyse(self, trace: Found) -> Run | None:
        """None if the trace changed meanwhile."""
        run = self._begin(trace)
        log.info("analysing %s", ascii(str(trace.path)))
        try:
            summary = analyze(trace.path, self.results / run["folder"], self.settings)
            outcome = {**catalogue.figures(summary.summary), "status": DONE, "error": None}
        except ClusterError:
            raise
        except Exception as error:
            if isinstance(error, NoSpaceError | DiskFullError | BusyError):
                run["attempts"] -= 1  # no fault of the trace's
            refused = type(error) is InputError and os.access(trace.path, os.R_OK)
            outcome = {"status": FAILED if refused else STARTED, "error": _text(str(error) or repr(error))}
        except BaseException:  # told to stop
            run["attempts"] -= 1
            self.save()
            raise
        if unchanged := look_at(trace.trace) == trace:
            run |= cast(Run, outcome)
        self.save()
        return run if unchanged else None

    def save(self) -> None:
        runs = [run for history in self.runs.values() for run in history]
        for run in runs:
            run["program"] = program_of(run["trace"], self.settings.sweep.program)
        catalogue.flag_regressions(runs, self.settings.sweep)
        catalogue.write_catalogue(self.results, runs)

    def _begin(self, trace: Found) -> Run:
        name = _text(trace.path)
        identity = hashlib.sha256(f"{name} {trace.modified_ns} {trace.size}".encode()).hexdigest()[:8]
        when = datetime.fromtimestamp(trace.modified_ns // 10**9, UTC)
        folder = f"runs/{when:%Y%m%d-%H%M%S}-{plain_name(trace.trace.name)}-{identity}"
        earlier = self.runs.get(name, [])
        attempts = sum(past["attempts"] for past in earlier if past["folder"] == folder and past["status"] != DONE)
        run = cast(Run, dict.fromkeys(catalogue.SCHEMA.names))
        run |= {
            "trace": name,
            "modified_ns": trace.modified_ns,
            "bytes": trace.size,
            "changed_ns": trace.changed_ns,
            "content": _if_readable(trace.trace.content_id),
            "checksum": _if_readable(trace.trace.checksum),
            "status": STARTED,
            "attempts": attempts + 1,
            "folder": folder,
        }
        self.runs[name] = [*(past for past in earlier if past["status"] == DONE and past["folder"] != folder), run]
        self.save()
        return run


def _has_changed(run: Run, found: Found, *, rewritten: bool) -> bool:
    """Whether the bytes differ from those analysed. A trace that was merely touched is read once to tell."""
    if not run["checksum"]:  # catalogued without one
        return rewritten and run["content"] != _if_readable(found.trace.content_id)
    if run["changed_ns"] == found.changed_ns and run["bytes"] == found.size:
        return False
    if run["bytes"] != found.size or run["checksum"] != _if_readable(found.trace.checksum):
        return True
    run["changed_ns"] = found.changed_ns
    return False


def _if_readable(read: Callable[[], str]) -> str | None:
    try:
        return read()
    except OSError:
        return None


def _text(value: object) -> str:
    """Parquet holds UTF-8, which a file name need not be."""
    return str(value).encode(errors="backslashreplace").decode()
