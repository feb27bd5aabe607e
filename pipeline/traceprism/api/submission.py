"""Sending analyses and sweeps to Slurm."""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from os import PathLike
from pathlib import Path
from typing import Any, cast

from traceprism.batch import scripts, slurm
from traceprism.batch.discovery import plain_name, require_sweepable
from traceprism.batch.sizing import Shape, array_shape, size_job
from traceprism.formats.table import name_of, open_trace, trace_named
from traceprism.model.results.commands import Scheduled, Submitted
from traceprism.runtime.records import PRIVATE
from traceprism.runtime.workspace import require_output_folder
from traceprism.settings.model import Settings
from traceprism.support.atomic import replacing
from traceprism.support.errors import InputError
from traceprism.support.units import parse_duration, parse_size

_SWEEP_TIME = "4h"


def submit(
    traces: str | PathLike | Sequence[str | PathLike],
    output: str | PathLike,
    settings: Settings | None = None,
    *,
    site: str | Path | None = None,
    after: str | int | None = None,
    size: str | int | None = None,
    nodes: int | None = None,
    time: str | None = None,
    dry_run: bool = False,
) -> Submitted:
    """Analyse a trace into `output` in a Slurm job sized for it; or several, as an array, each into a folder there.

    The job waits for the job `after` to succeed, or for a dependency such as `afterany:123`. The traces then need not
    exist yet, and `size` says how large they will be. Returns the `job` id, the `script`, `outputs` and the shape.
    """
    settings = scripts.with_site(settings or Settings(), site)
    paths = [Path(trace).absolute() for trace in ([traces] if isinstance(traces, str | PathLike) else traces)]
    if not paths:
        raise InputError("no trace to analyse")
    dependency, folder = _dependency(after), Path(output).absolute()
    outputs = [folder] if len(paths) == 1 else [folder / name for name in _folder_names(paths)]
    for results in outputs:
        require_output_folder(results)
    shapes = [_shape(*_measure(path, size, awaited=bool(dependency)), settings, nodes, time) for path in paths]
    tasks = len(paths)
    if tasks > 1:
        tasks = min(
            tasks, settings.site.max_array_size or (slurm.USUAL_ARRAY_LIMIT if dry_run else slurm.array_limit())
        )
    shape = array_shape(shapes, tasks, settings.site, timed=time is not None)
    name = f"traceprism-{plain_name(name_of(paths[0]) if len(paths) == 1 else folder.name)}"
    logs = outputs[0].parent  # an output folder must be empty at first
    values = {"name": name, "logs": logs, "dependency": dependency, "traces": paths, "outputs": outputs}
    script = scripts.render_job("analyze", settings, shape, tasks=tasks, **values)
    job = None
    if not dry_run:
        logs.mkdir(parents=True, exist_ok=True)
        job = slurm.sbatch(script)
    submitted = {"job": job, "script": script, "outputs": list(map(str, outputs)), "logs": str(logs)}
    return cast(Submitted, submitted | asdict(shape))


def schedule(
    folder: str | PathLike,
    output: str | PathLike,
    settings: Settings | None = None,
    *,
    site: str | Path | None = None,
    at: str = "02:00",
    resubmit: bool = False,
    size: str | int | None = None,
    nodes: int | None = None,
    time: str | None = None,
    dry_run: bool = False,
) -> Scheduled:
    """Sweep `folder` into `output` every day: by an entry added to the user's scrontab, or with `resubmit` by a job
    that starts now and submits the next. `size` is that of the largest trace to expect.

    Returns the job's `name`, its `script` and that file's `path`, and the scrontab `entry` or the first `job` id.
    """
    settings, root = scripts.with_site(settings or Settings(), site), Path(folder).absolute()
    require_sweepable(root, results := Path(output).resolve())
    require_output_folder(results)
    if not (clock := re.fullmatch(r"([01]?\d|2[0-3]):([0-5]\d)", at, re.ASCII)):
        raise InputError(f"{at!r} is not a time of day such as 02:00")
    if not resubmit and re.search(r"""[\s#%$'"\\]""", str(results)):
        raise InputError(f"{results}: a scrontab entry cannot hold a space or any of #%$'\"\\; use --resubmit")
    shape = _shape(_parsed(parse_size, size or 0), None, settings, nodes, time or _SWEEP_TIME)
    name, path = f"traceprism-sweep-{hashlib.sha256(bytes(results)).hexdigest()[:8]}", results / PRIVATE / "sweep.sh"
    values = {"name": name, "logs": results, "hour": int(clock[1]), "minute": int(clock[2]), "path": path}
    script = scripts.render_job("sweep", settings, shape, folder=root, output=results, resubmit=resubmit, **values)
    entry = None if resubmit else scripts.render("scrontab.j2", site=settings.site, shape=shape, **values)
    job = None
    if not dry_run:
        slurm.require("sbatch" if resubmit else "scrontab")
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as unfinished:
            unfinished.write_text(script)
        if entry:
            slurm.install_entry(entry)
        else:  # a chain that is already there goes on, with the new script
            job = next(iter(slurm.queued(name)), None) or slurm.sbatch(script)
    return {"name": name, "script": script, "path": str(path), "entry": entry, "job": job}


def _dependency(after: str | int | None) -> str | None:
    if after is None:
        return None
    if not (
        match := re.fullmatch(r"(?:(after(?:ok|any|notok|corr)):)?(\d+(_\d+)?(:\d+(_\d+)?)*)", str(after), re.ASCII)
    ):
        raise InputError(f"{after!r} is not a job id, or a dependency such as afterany:123")
    return f"{match[1] or 'afterok'}:{match[2]}"


def _measure(path: Path, size: str | int | None, *, awaited: bool) -> tuple[int, float | None]:
    """A trace's size as text, and its rate if it is one stream. One that is yet to be written is taken at its word."""
    trace = trace_named(path) if awaited else open_trace(path)  # refused now, not after a wait in the queue
    return trace.text_size(_parsed(parse_size, size or 0)), trace.stream_rate


def _shape(text: int, stream_rate: float | None, settings: Settings, nodes: int | None, time: str | None) -> Shape:
    time_ns = None if time is None else _parsed(parse_duration, time)
    if time_ns is not None and time_ns < 60 * 10**9:
        raise InputError(f"{time!r} is less than a minute; write a time limit such as 30min or 2h")
    if nodes is not None and nodes < 1:
        raise InputError(f"a job needs at least one node, not {nodes}")
    return size_job(text, stream_rate, settings.site, nodes, time_ns)


def _parsed(parse: Any, text: str | int) -> int:
    try:
        return parse(text)
    except ValueError as error:
        raise InputError(str(error)) from None


def _folder_names(traces: list[Path]) -> list[str]:
    """Each trace's name; where names repeat, its path below the folder that they share."""
    names = [name_of(path) for path in traces]
    if len(set(names)) < len(names):
        shared = os.path.commonpath([path.parent for path in traces])
        names = ["-".join(path.relative_to(shared).parts) for path in traces]
    for path, name in zip(traces, names, strict=True):
        if name in ("", ".", ".."):
            raise InputError(f"{path}: its name cannot name a folder of results")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{traces[names.index(repeated[0])]}: given twice, or its results would share a folder")
    return names
