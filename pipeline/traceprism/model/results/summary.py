"""`summary.json`: all that an analysis found."""

from typing import Annotated, TypedDict

from traceprism.model.results.call_tree import CallTree, Traffic
from traceprism.model.results.causes import Causes
from traceprism.model.results.clustering import Clustering
from traceprism.model.results.cuts import LoopCut
from traceprism.model.results.devices import Collectives, Devices
from traceprism.model.results.efficiency import RunEfficiency
from traceprism.model.results.findings import Finding
from traceprism.model.results.focus import Focus
from traceprism.model.results.metrics import Metrics
from traceprism.model.results.signals import Signals
from traceprism.model.results.structure import Phase, Region
from traceprism.model.results.trace import ProfileRow, Trace
from traceprism.model.results.waits import Communication, MpiTime, Waits

FORMAT_VERSION = 1  # of the summary and of the studies' documents; added fields do not change it

type SettingValues = dict[str, dict[str, object]]  # by section, and then by name


class Document(TypedDict):
    """What every JSON file of results begins with."""

    format_version: Annotated[int, "The format of this file: 1"]
    version: Annotated[str, "The release that wrote it"]


class ReplayResults(TypedDict):
    """What the replay stage returns."""

    efficiency: Annotated[RunEfficiency, "Of the whole run"]
    focus: Focus
    regions: Annotated[list[Region], "One per loop, parents first"]
    waits: Annotated[Waits | None, "Null if the run cannot be replayed"]
    mpi_time: Annotated[MpiTime | None, "Null where `waits` is"]
    communication: Annotated[Communication | None, "Null without messages"]


class StageResults(ReplayResults, Causes):
    """What the stages give together."""

    phases: Annotated[list[Phase], "In time order"]
    clustering: Clustering
    trimmed: Annotated[list[LoopCut], "At most one for each outermost loop that is not doubtful"]
    signals: Signals
    call_tree: Annotated[CallTree | None, "Null if no thread has a state"]
    traffic: Annotated[Traffic | None, "Null without messages, collectives and one-sided calls"]
    metrics: Annotated[Metrics | None, "Null if there is nothing to report"]
    devices: Annotated[Devices | None, "Null without devices"]
    collectives: Annotated[Collectives | None, "Null without collectives of NCCL, RCCL or Gloo"]


class Measurements(Document, StageResults):
    """A summary before its findings, which are drawn from it."""

    trace: Trace
    profile: Annotated[list[ProfileRow], "The 50 calls and functions with most time"]
    settings: Annotated[SettingValues, "All settings used, by section"]


class Summary(Measurements):
    """All that an analysis found."""

    findings: Annotated[list[Finding], "By falling cost, the focus's serious ones first"]
    violations: Annotated[list[str], "[Invariants](efficiency.md#invariants) that a result broke, and was withheld for"]
