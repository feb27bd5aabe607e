"""The devices' factors and time, why they idle, and their collectives."""

import numpy as np
import pyarrow.parquet as pq

from traceprism.devices.tables import BUSY, TOTALS
from traceprism.model.results.devices import Collectives, Devices, HostFunction, devices_lead, time_parts
from traceprism.model.results.focus import scope_name
from traceprism.report import plots
from traceprism.report.analysed import Analysed
from traceprism.report.efficiency import graded
from traceprism.report.parts import Block, Cell, Row, Split, Table, Text, duration, percent, share_cell
from traceprism.report.reducing import extremes
from traceprism.store.selection import format_ranges
from traceprism.support.layout import DEVICES

_FACTORS = (
    ("parallel_efficiency", 0, "Device efficiency", "Devices spend their time outside computing kernels"),
    ("load_balance", 1, "Load balance", "Some devices compute for longer than others"),
    ("communication_efficiency", 1, "Communication", "Collectives and copies are not hidden by computation"),
    ("orchestration_efficiency", 1, "Orchestration", "Even the busiest device is given nothing to do"),
    ("offload_efficiency", 0, "Offload, of the host", "The host spends its time in calls to the devices"),
)
_LISTED_DEVICES = 64


def devices(run: Analysed) -> list[Block]:
    blocks: list[Block] = []
    if found := run.summary["devices"]:
        blocks += [_factors(run), _idle_causes(run, found), _each_device(run)]
    if collectives := run.summary["collectives"]:
        blocks.append(Text(_collectives(run, collectives)))
    return blocks


def device_tile(run: Analysed) -> tuple[str, str, str] | None:
    """The headline's efficiency, if it is the devices'."""
    factors = run.summary["focus"]["efficiency"]["device"]
    if not (factors and devices_lead(run.summary["devices"])):
        return None
    return "Device efficiency", percent(factors["parallel_efficiency"]), f"in {_scope(run)}"


def _scope(run: Analysed) -> str:
    return scope_name(run.summary["focus"])


def device_split(run: Analysed, found: Devices) -> Split:
    parts = zip(time_parts(found).items(), (plots.BLUE, plots.ORANGE, plots.GREEN, plots.GREY), strict=True)
    shares = [(name, time / found["runtime_ns"], colour) for (name, time), colour in parts]
    return Split(f"Where the devices' time goes, in {_scope(run)}", shares)


def _factors(run: Analysed) -> Table:
    efficiencies = {
        _scope(run).capitalize(): run.summary["focus"]["efficiency"],
        "First work to last": run.summary["efficiency"],
    }
    columns = {name: dict(efficiency["device"] or {}) for name, efficiency in efficiencies.items()}
    rows: list[Row] = [
        [Cell(name, indent=depth), *(graded(factors[field]) for factors in columns.values()), meaning]  # type: ignore[arg-type]
        for field, depth, name, meaning in _FACTORS
    ]
    heads = ["Factor", *(f">{name}" for name in columns), "If it is low"]
    return Table("Device factors", heads, rows, "The first is the product of the three below it.")


def _idle_causes(run: Analysed, found: Devices) -> Table:
    def row(name: str, time_ns: int, indent: int = 0) -> Row:
        return [Cell(name, indent=indent), duration(time_ns), share_cell(time_ns / found["runtime_ns"])]

    idle = found["idle"]
    causes: list[tuple[str, int, list[HostFunction]]] = [
        ("The host is late", idle["host_ns"], found["host_functions"]),
        ("The host is in MPI", idle["mpi_ns"], found["mpi_calls"]),
        ("The host synchronises", idle["synchronisation_ns"], found["synchronising_calls"]),
        ("Short gaps between launches", idle["launches_ns"], []),
        ("Launched work does not start", idle["queued_ns"], []),
        ("The host is not recorded", idle["unexplained_ns"], []),
    ]
    rows = []
    for name, time_ns, functions in sorted(causes, key=lambda cause: -cause[1]):
        rows += [row(name, time_ns), *(row(f["place"], f["time_ns"], 1) for f in functions[:3])] if time_ns else []
    caption = f"For the mean device, in {_scope(run)}."
    for call in found["waiting_calls"][:1]:
        caption += f" The host waits for its devices for {duration(call['time_ns'])} in {call['place']}."
    return Table("Why the devices idle", ["Cause", ">Time", ">Share"], rows, caption, shown=16)


def _each_device(run: Analysed) -> Table:
    table = pq.read_table(run.folder / DEVICES / TOTALS.name, partitioning=None)
    chosen = table.take(np.sort(extremes(table["compute_ns"].to_numpy(), _LISTED_DEVICES))).to_pylist()
    rows: list[Row] = [
        [f"rank {row['rank']}, device {row['device']}", duration(row["span_ns"])]
        + [share_cell(row[name] / max(row["span_ns"], 1)) for name in (*BUSY, "idle_ns")]
        for row in chosen
    ]
    caption = "From each device's own first work to its last. In Python, Result.devices() has every device."
    heads = ["Device", ">Span", ">Computing", ">Exposed communication", ">Exposed copies", ">Idle"]
    return Table("Each device", heads, rows, caption, shown=8)


def _collectives(run: Analysed, found: Collectives) -> str:
    text = f"In {_scope(run)}, a rank spends {duration(found['exposed_ns'])} in collectives without computing. "
    if not found["matched"]:
        return text + "None could be matched across ranks, so waiting cannot be told from transfer."
    text += f"Of {found['count']:,}, {found['matched']:,} were matched. In those, hidden or not, a rank waits "
    text += f"{duration(found['waiting_ns'])} for others to arrive, and transfers for {duration(found['transfer_ns'])}."
    if late := found["late_ranks"]:
        ranks = f"rank{'s' * (len(late) > 1)} {format_ranges(np.array(late))}"
        text += f" Of the waiting, {percent(found['late_share'], 0)} is for {ranks}."
    return text
