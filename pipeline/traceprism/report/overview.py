"""The top of a run's report: what the program does, where the time goes and what to open next."""

from traceprism.model.results.cuts import LoopCut, describe_error
from traceprism.model.results.devices import devices_lead
from traceprism.model.results.efficiency import rank_factors
from traceprism.model.results.findings import Finding as RankedFinding
from traceprism.model.results.focus import focus_name
from traceprism.model.results.structure import sure_loops
from traceprism.model.results.summary import Summary
from traceprism.report import plots
from traceprism.report.analysed import Analysed
from traceprism.report.devices import device_split, device_tile
from traceprism.report.parts import (
    MISSING,
    Absent,
    Block,
    Cell,
    Code,
    Finding,
    Findings,
    Row,
    Split,
    Table,
    Text,
    Tiles,
    duration,
    percent,
)
from traceprism.report.provenance import shell_line
from traceprism.support.units import counted, format_size

_FINDINGS = 8
_VIEWERS = {"prv": "Paraver", "json": "Perfetto or Holistic Trace Analysis"}
_MINOR = 0.02  # of the run: a smaller loop or loss is not spoken of


def findings(run: Analysed) -> list[Block]:
    devices = run.summary["devices"]
    found = [_finding(finding) for finding in run.summary["findings"][:_FINDINGS]]
    return [
        Text(" ".join(filter(None, [_structure(run), _computation(run), _calls(run)])), lead=True),
        Tiles(_tiles(run)),
        Findings(found) if found else Absent("None of the usual causes of lost time costs much in this run."),
        *([device_split(run, devices)] if devices and devices_lead(devices) else _time_split(run.summary)),
        _next_steps(run),
    ]


def _finding(found: RankedFinding) -> Finding:
    cost = f"{duration(found['cost_ns'])} · {percent(found['share'], 0)} of the run"
    return Finding(found["title"], found["evidence"], found["severity"], cost)


def _structure(run: Analysed) -> str:
    if not (sure := sure_loops(run.summary["regions"])):
        found = "the loops found in it are doubtful" if run.loops else "no loop was found in it"
        return f"The program runs for {duration(run.runtime_ns)}, and {found}."
    main = run.loops[0]
    tops = [loop for loop in sure if loop is main or run.share(loop) >= _MINOR]
    start_up = sum(
        phase["end_ns"] - phase["begin_ns"] for phase in run.summary["phases"] if phase["kind"] == "start-up"
    )
    opening = f"After {duration(start_up)} of start-up, the" if start_up >= run.runtime_ns / 100 else "The"
    loop = f"{counted(main['iterations'], 'iteration')} of {duration(main['period_ns'])}"
    if len({top["ranks"] for top in tops}) > 1:
        text = f"{opening} groups of ranks run different loops. That of ranks {main['ranks']} has {loop}"
    elif len(tops) > 1:
        text = f"{opening} program runs {len(tops)} loops, {percent(sum(map(run.share, tops)), 0)} of its time. "
        text += f"The longest has {loop}"
    else:
        text = f"{opening} program spends {percent(run.share(main), 0)} of its time in one loop: {loop}"
    if inner := next((other for other in run.loops if other["parent"] == main["id"] and not other["doubtful"]), None):
        text += f", each with about {inner['iterations'] / main['iterations']:,.0f} inner ones"
    return text + "."


def _computation(run: Analysed) -> str | None:
    covered = 0.0
    shares = sorted((cluster["useful_time_share"] for cluster in run.summary["clustering"]["clusters"]), reverse=True)
    for count, share in enumerate(shares, 1):
        if (covered := covered + share) >= 0.8:
            kinds = counted(count, "kind") if count > 1 else "one kind"
            return f"Of its useful time, {percent(covered, 0)} is in {kinds} of computation."
    return None


def _calls(run: Analysed) -> str | None:
    call = next((row for row in run.summary["profile"] if row["kind"].startswith("mpi")), None)
    if not call or (share := call["total_ns"] / run.thread_time_ns) < 0.01:
        return None
    return f"The costliest MPI call is {call['name']}, with {percent(share, 0)} of all threads' time."


def _tiles(run: Analysed) -> list[tuple[str, str, str]]:
    focus, clustering = run.summary["focus"], run.summary["clustering"]
    efficiency, whole, loop = focus["efficiency"], run.summary["efficiency"], (MISSING, "no loop was found")
    scope = f"in {focus_name(focus)}; {percent(whole['parallel_efficiency'])} over the whole run"
    scope = scope if efficiency["runtime_ns"] < whole["runtime_ns"] else "over the whole run"
    if run.loops:
        main = run.loops[0]
        loop = (
            duration(main["period_ns"]),
            f"{counted(main['iterations'], 'iteration')}, confidence {main['confidence']:.2f}",
        )
    ipc = f"IPC {efficiency['ipc']:.2f} in {focus_name(focus)}" if efficiency["ipc"] else "IPC was not recorded"
    return [
        ("Run time", duration(run.runtime_ns), f"on {counted(len(run.activity.active_threads), 'thread')}"),
        device_tile(run) or ("Parallel efficiency", percent(efficiency["parallel_efficiency"]), scope),
        ("Main loop's period", *loop),
        ("Clusters of bursts", f"{clustering['cluster_count']:,}", ipc),
    ]


def _time_split(summary: Summary) -> list[Block]:
    """The steps from the mean useful time, by the longest and the ideal run time, to the real one."""
    efficiency, mpi = summary["focus"]["efficiency"], summary["mpi_time"]
    useful, hybrid = efficiency["parallel_efficiency"] or 0, efficiency["hybrid"]
    level = rank_factors(efficiency)
    mean, longest = level["parallel_efficiency"] or 0, level["communication_efficiency"] or 0
    shares = [("useful computation", useful, plots.BLUE)]
    shares += [("threads idle or untraced outside MPI", mean - useful, plots.SKY)] * bool(hybrid)
    shares.append(("load imbalance", longest - mean, plots.ORANGE))
    outside = (efficiency["outside_mpi_max_ns"] or 0) / efficiency["runtime_ns"]
    if outside - longest >= _MINOR:  # the findings do not count this as serialisation either
        shares.append(("idling, I/O and other time outside MPI", outside - longest, plots.GREEN))
        longest = outside
    if (ideal := level["transfer_efficiency"]) is None:
        shares.append(("communication and other overhead" if outside else "idling and calls", 1 - longest, plots.GREY))
    else:
        known = (
            mpi["transfer_ns"]
            / max(mpi["transfer_ns"] + mpi["unexplained_ns"] + mpi["opaque_ns"] + mpi["polling_ns"], 1)
            if mpi
            else 1
        )
        shares += [
            ("serialisation", ideal - longest, plots.PINK),
            ("transfer (network and MPI library)", (1 - ideal) * known, plots.GREY),
            *[("other time in MPI", (1 - ideal) * (1 - known), plots.YELLOW)]
            * ((1 - ideal) * (1 - known) >= _MINOR / 10),
        ]
    return [
        Split(
            f"Where the time goes in {focus_name(summary['focus'])}",
            [(name, max(share, 0), colour) for name, share, colour in shares],
        )
    ]


def _cut_rows(cut: LoopCut) -> list[Row]:
    holds = f"{counted(cut['iterations'], 'iteration')} of loop {cut['region']}, at {duration(cut['begin_ns'])}"
    holds += f", on {len(kept['ranks']):,} weighted ranks" if (kept := cut["kept_ranks"]) else ""
    error = Cell(describe_error(cut["worst_error"]), "" if cut["matches"] else "Not a close match to its loop.")
    sizes = format_size(cut["bytes"]), f"{cut['reduction']:,.0f}\N{MULTIPLICATION SIGN}"
    rows: list[Row] = [[Cell(cut["path"], link=cut["path"]), holds, percent(cut["weight"], 0), *sizes, error]]
    for kind in cut["kinds"]:
        holds = f"Iteration {kind['iteration']:,}, one of {kind['iterations_like_it']:,} of its kind"
        share = percent(cut["weight"] * kind["weight"], 0)
        rows.append([Cell(kind["path"], link=kind["path"], indent=1), holds, share, format_size(kind["bytes"]), "", ""])
    return rows


def _next_steps(run: Analysed) -> Block:
    if not (cuts := sorted(run.summary["trimmed"], key=lambda cut: -cut["weight"])):
        command = shell_line(["traceprism", "trim", str(run.folder), "-o", "cut.prv", "--from", "TIME", "--to", "TIME"])
        return Code("What to open next: with no loop to stand for the run, cut a stretch of the timeline", command)
    rows = [row for cut in cuts for row in _cut_rows(cut)]
    heads = ["Trimmed trace", "Holds", ">Stands for", ">Size", ">Smaller by", "Worst error"]
    viewer = _VIEWERS.get(cuts[0]["path"].rpartition(".")[2], "an OTF2 viewer such as Vampir")
    return Table(
        "What to open next",
        heads,
        rows,
        f"For {viewer}. Paths are relative to the results folder, which is named at the end.",
        shown=3,
    )
