"""The report of one analysed run."""

from functools import partial
from pathlib import Path

from traceprism.model.results.summary import Summary
from traceprism.report import communication
from traceprism.report.analysed import Analysed
from traceprism.report.call_tree import call_tree
from traceprism.report.causes import causes
from traceprism.report.clusters import clusters
from traceprism.report.devices import devices
from traceprism.report.efficiency import efficiency
from traceprism.report.loops import loops
from traceprism.report.metrics import metrics
from traceprism.report.overview import findings
from traceprism.report.page import section, write_page
from traceprism.report.parts import Page, Section, duration
from traceprism.report.periodicity import periodicity
from traceprism.report.provenance import partial_warning, reproduction, trace_input
from traceprism.report.timeline import timeline
from traceprism.runtime.progress import step
from traceprism.support.units import counted, format_size

_SECTIONS = {
    "Findings": findings,
    "Timeline": timeline,
    "Call tree": call_tree,
    "Loops": loops,
    "Periodicity": periodicity,
    "Computation": clusters,
    "Efficiency": efficiency,
    "Wait states": communication.waits,
    "Causes": causes,
    "Calls": communication.calls,
    "Messages": communication.messages,
    "Energy and I/O": metrics,
}
_FORMATS = {"prv": "Paraver", "otf2": "OTF2", "chrome": "Chrome JSON", "nsight": "Nsight Systems"}


def write_report(path: Path, summary: Summary, trace: str | Path) -> None:
    """Write the page `path` in the folder that holds the stages of `summary`, which was made from `trace`."""
    run, held = Analysed(path.absolute().parent, summary), summary["trace"]
    source = Path(trace).absolute()
    with step("report"):
        sections = [section(title, partial(build, run)) for title, build in _SECTIONS.items()]
        if summary["devices"] or summary["collectives"]:
            sections.insert(1, section("Devices" if summary["devices"] else "Collectives", partial(devices, run)))
        sections.append(Section("Input", trace_input(summary)))
        command = ["analyze", str(source), "-o", str(run.folder)]
        sections.append(Section("Reproduce", reproduction(command, summary["settings"])))
        facts = [counted(held["ranks"], "rank"), counted(held["threads"], "thread"), duration(run.runtime_ns)]
        facts.append(f"{format_size(held['text_bytes'])} of {_FORMATS.get(held['format'], held['format'])} trace")
        facts.append(f"in {source.parent.name}/")
        warnings = [partial_warning(held["name"], held["salvaged"])] if held["salvaged"] else []
        write_page(path, Page("Trace analysis", held["name"], facts, sections, warnings))
