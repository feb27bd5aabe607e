"""What the commands other than `analyze` and the studies return."""

from typing import Annotated, Literal, TypedDict

from traceprism.model.results.trace import InspectedTrace, ProfileRow


class EventTypeCount(TypedDict):
    """A type of event in a trace."""

    type: Annotated[int, "Its number"]
    label: Annotated[str, "Its name"]
    count: Annotated[int, "The events of this type"]


class StateLabel(TypedDict):
    """A state that a trace uses."""

    state: Annotated[int, "Its number"]
    label: Annotated[str, "Its name"]


class TraceInfo(TypedDict):
    """What `info` returns."""

    trace: InspectedTrace
    event_types: list[EventTypeCount]
    states: list[StateLabel]
    profile: Annotated[list[ProfileRow], "Every call and function, by falling time"]


class Exported(TypedDict):
    """What `export` returns."""

    path: Annotated[str, "The trace written"]
    bytes: Annotated[int, "Its size"]


class PlantedLoop(TypedDict):
    """The loop of a made-up program."""

    level: Annotated[int, "Its depth, 0 at the top"]
    begin_ns: Annotated[int, "The begin of its first iteration"]
    end_ns: Annotated[int, "The end of its last"]
    iterations: Annotated[int, "Their number"]
    boundaries_ns: Annotated[list[int], "The begin of each, and the end of the last"]


class Planted(TypedDict):
    """What `synthesize` returns. All but `truth` is also written beside the trace."""

    format: Annotated[str, "`prv` or `otf2`"]
    trace: Annotated[str, "The trace's file name"]
    duration_ns: Annotated[int, "The run time"]
    program: Annotated[dict[str, object], "The parameters of the program"]
    regions: Annotated[list[PlantedLoop], "Empty for a program without iterations"]
    truth: Annotated[str, "The JSON file that holds these fields"]


class Submitted(TypedDict):
    """What `submit` returns."""

    job: Annotated[str | None, "Slurm's id of the job; null for a dry run"]
    script: Annotated[str, "The text of its batch script"]
    outputs: Annotated[list[str], "The output folder of each trace"]
    logs: Annotated[str, "The folder that gets Slurm's logs"]
    nodes: Annotated[int, "The nodes asked for"]
    ranks_per_node: Annotated[int, "The ranks on each"]
    threads: Annotated[int, "The threads of each rank"]
    minutes: Annotated[int, "The time limit"]


class Scheduled(TypedDict):
    """What `schedule` returns."""

    name: Annotated[str, "The name of the job"]
    script: Annotated[str, "The text of its batch script"]
    path: Annotated[str, "Where that script is kept"]
    entry: Annotated[str | None, "The scrontab entry; null if the job resubmits itself"]
    job: Annotated[str | None, "The id of the first job that resubmits itself"]


class RunFigures(TypedDict):
    """The columns of a sweep's catalogue that come from a run's summary. They are null until it is analysed."""

    ranks: Annotated[int | None, "The number of ranks"]
    threads: Annotated[int | None, "The number of threads"]
    salvaged: Annotated[str | None, "Where the trace is damaged, if it is"]
    runtime_ns: Annotated[int | None, "The run time"]
    iterations: Annotated[int | None, "Of the main loop; null if it is doubtful"]
    period_ns: Annotated[float | None, "Of the main loop"]
    parallel_efficiency: Annotated[float | None, "Of the whole run"]
    load_balance: Annotated[float | None, "Of the whole run"]
    communication_efficiency: Annotated[float | None, "Of the whole run"]
    ipc: Annotated[float | None, "Of the whole run"]


class SweptRun(RunFigures):
    """A row of a sweep's catalogue."""

    trace: Annotated[str, "The trace's path"]
    program: Annotated[str | None, "The name under which runs are compared"]
    modified_ns: Annotated[int, "When the trace was last written"]
    bytes: Annotated[int, "Its size"]
    changed_ns: Annotated[int | None, "When its file last changed in any way"]
    content: Annotated[str | None, "A digest of parts of it"]
    checksum: Annotated[str | None, "A digest of all of it, which tells a rewritten trace from one merely touched"]
    status: Annotated[Literal["done", "failed", "started"], "A `started` analysis is tried again"]
    attempts: Annotated[int, "The analyses begun"]
    error: Annotated[str | None, "Why the last one failed"]
    folder: Annotated[str, "Its results, relative to the sweep's folder"]
    baseline_runs: Annotated[int | None, "The earlier runs that it was compared with"]
    regression: Annotated[bool | None, "Null if there were none"]
    reason: Annotated[str | None, "What got worse"]


class Swept(TypedDict):
    """What `sweep` returns."""

    runs: Annotated[list[SweptRun], "The rows that are new in the catalogue"]
    waiting: Annotated[list[str], "The traces that are still being written"]
    busy: Annotated[bool, "True if another sweep was at work in the folder, so that this one did nothing"]
    catalogue: Annotated[str, "The path of the catalogue"]
