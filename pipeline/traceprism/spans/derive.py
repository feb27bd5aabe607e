"""Deriving the model from a store: its tracks, bursts, calls and contexts, and their index."""

import shutil
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from traceprism.model.contexts import ROOT, Site, build_tree
from traceprism.model.operations import ENCLOSING, USUAL_OPERATIONS, CallKind, Operation
from traceprism.model.tracks import TrackKind
from traceprism.model.vocabulary import Role, Vocabulary
from traceprism.spans import idle, index
from traceprism.spans.activity import CONTEXTS, MEMBERS, THREAD_TOTALS, TRACKS, burst_layout, call_layout, context_rows
from traceprism.spans.extract import SiteOrigin
from traceprism.spans.implied import Rule, write_implied_states
from traceprism.spans.nesting import NESTING, nest_calls
from traceprism.spans.roles import STATE_TYPE, Roles
from traceprism.spans.windows import Derived, derive_spans
from traceprism.spans.writing import FREQUENCY_STEP_GHZ, Tally
from traceprism.store.store import EVENTS, STATES, Store
from traceprism.store.tables import Layout, Table, TableWriter
from traceprism.support.arrays import Columns, exact_sum, take
from traceprism.support.atomic import write_json

WINDOW_ROWS = 600_000  # states and event rows in memory at once
_SET_ASIDE = ("overlapping_states", "overlap_ns", "bad_counter_readings", "calls_never_left")
_FULL_SPEED = 0.9  # the quantile of the bursts' frequencies that counts as uninterrupted
_LEAST_TIMED = 20  # bursts, to judge that by


def derive_activity(store: Store, vocabulary: Vocabulary, folder: Path, window_rows: int | None = None) -> None:
    """Write the model of a store into `folder`."""
    window_rows, events, tracks = window_rows or WINDOW_ROWS, store.table(EVENTS), store.threads | vocabulary.tracks()
    roles = Roles(tuple(vocabulary.event_types), tuple(vocabulary.state_types), tracks["rank"], store.span)
    is_cpu = tracks["kind"] == TrackKind.CPU_THREAD

    def spans_of(states: Table) -> tuple[Derived, dict[int, Site]]:
        found = derive_spans(states, events, roles, folder, window_rows)
        return found, {site: _site(site, origin, store, vocabulary) for site, origin in found.origins.items()}

    run, sites = spans_of(store.table(STATES))
    running_ns = exact_sum(run.tally.threads["useful_ns"])
    if rule := _implied_rule(store, roles, run.tally, sites, is_cpu, folder):
        states = write_implied_states(rule, folder, store.span, window_rows)
        for name in run.tally.parts:
            shutil.rmtree(folder / name, ignore_errors=True)
        run, sites = spans_of(states)
        shutil.rmtree(folder / STATES.name, ignore_errors=True)
    polls = [site.site for site in sites.values() if site.operation == Operation.POLL]
    tally = idle.take_out_idle(run.tally, _table(folder, burst_layout(roles.counters), run.tally), events, roles, polls)
    sites |= {
        site: Site(site, *callee[:2], None, None, 0, 0, callee.operation) for site, callee in idle.IDLE_CALLS.items()
    }
    sites = {
        site: replace(sites[site], calls=calls, total_ns=time, last_begin_ns=begin, last_end_ns=end)
        for site, (calls, time, begin, end) in sorted(tally.sites.items())
    }

    columns, nestings = roles.operands, [(site, ROOT, site) for site in sites]
    if any(site.operation in ENCLOSING for site in sites.values()):
        calls, columns = _table(folder, call_layout(columns), tally), [*columns, *NESTING]
        tally.parts["calls"], nestings = nest_calls(calls, call_layout(columns), sites, window_rows)
    counted = run.has_state & is_cpu  # a trace of devices alone counts their streams
    for layout, rows in (
        (THREAD_TOTALS, tracks | tally.threads | {"has_state": counted if counted.any() else run.has_state}),
        (TRACKS, tracks),
        (MEMBERS, {"communicator": tally.members >> 32, "thread": tally.members & 0xFFFFFFFF}),
        (CONTEXTS, context_rows(build_tree(sites, nestings).values())),
    ):
        (writer := TableWriter(folder, layout, "000000")).write(rows)
        tally.parts[layout.name] = writer.close()
    found = index.ActivityIndex(
        counter_totals={name: tally.counters.get(name) for name in roles.counters},
        set_aside=store.manifest.faults | {name: tally.faults[name] for name in _SET_ASIDE},
        sites=list(sites.values()),
        parts=tally.parts,
        call_columns=columns,
        running_ns=running_ns,
        cpu_clock=roles.cpu_clock,
        full_speed_ghz=_full_speed(tally.frequencies),
    )
    write_json(folder / index.FILE, asdict(found))


def _table(folder: Path, layout: Layout, tally: Tally) -> Table:
    return Table(folder, layout, tuple(tally.parts[layout.name]))


def _implied_rule(
    store: Store, roles: Roles, tally: Tally, sites: Mapping[int, Site], is_cpu: np.ndarray, folder: Path
) -> Rule | None:
    """When threads compute, if the trace's own states do not say so."""
    calls, threads = _table(folder, call_layout(roles.operands), tally), tally.threads
    pausing = [site.site for site in sites.values() if site.operation not in ENCLOSING]
    lives: Columns = {"thread": np.arange(len(is_cpu)), "begin_ns": threads["begin_ns"], "end_ns": threads["end_ns"]}
    marking = {event.type for event in roles.event_types if event.marks_work}
    marked = [site for site in sites.values() if site.event and site.event[0] in marking]
    if tasks := [site.site for site in marked if site.operation == Operation.TASK]:
        runtime = [site.site for site in marked if site.operation == Operation.FUNCTION]
        return Rule(take(lives, slice(0)), tasks, pausing, calls, interrupting=runtime)
    if not store.manifest.records["states"] and sites:
        lives |= {"begin_ns": np.full(len(is_cpu), store.span.begin), "end_ns": np.full(len(is_cpu), store.span.end)}
        return Rule(take(lives, is_cpu & (threads["calls"] > 0)), (), pausing, calls)
    if any(event.role == Role.MPI_TIME for event in roles.event_types):
        calls_mpi = (np.diff(roles.rank, prepend=-1) > 0) & (threads["bursts"] > 0)  # a rank's first thread
        return Rule(take(lives, calls_mpi), (), pausing, calls, _table(folder, burst_layout(roles.counters), tally))
    return None


def _full_speed(frequencies: np.ndarray) -> float | None:
    if frequencies.sum() < _LEAST_TIMED:
        return None
    return float(FREQUENCY_STEP_GHZ * frequencies.cumsum().searchsorted(_FULL_SPEED * frequencies.sum()))


def _site(site: int, origin: SiteOrigin, store: Store, vocabulary: Vocabulary) -> Site:
    entry, *callers = origin
    if entry[0] == STATE_TYPE:
        state = next(state for state in vocabulary.state_types if state.state == entry[1])
        return Site(site, state.label, state.kind, None, None, 0, 0, USUAL_OPERATIONS[CallKind(state.kind)])
    callee, lines = vocabulary.callee(entry), {t.type for t in vocabulary.event_types if t.role == Role.CALLER_LINE}
    location = next((store.value_labels.get(event) for event in callers if event[0] in lines), None)
    stack = vocabulary.stack(callers) or ((replace(callee.defined, function=None),) if callee.defined else ())
    return Site(site, callee.name, callee.kind, location, list(entry), 0, 0, callee.operation, stack)
