"""The header, .pcf and .row of a run that did not come as a Paraver trace."""

from collections import defaultdict

import numpy as np

from traceprism.formats.numbering import STATE_NAMES
from traceprism.formats.paraver.header import Header, new_header
from traceprism.formats.paraver.output import thread_row
from traceprism.formats.paraver.pcf import event_type_block, states_block
from traceprism.model.system import System
from traceprism.store.store import Store

FLOAT_DECIMALS = 3  # Paraver's values are integers, so a floating metric is written in thousandths
_MAX_LISTED_MEMBERS = 1 << 24  # of all communicators in the header


def made_up_parts(store: Store, system: System) -> tuple[Header, dict[str, bytes]]:
    """The header, and the companions' content by suffix."""
    header = _header(store, system)
    return header, {".pcf": _pcf(store), ".row": _row(store, system) if system.track_names else thread_row(header)}


def _header(store: Store, system: System) -> Header:
    manifest, comms, listed = store.manifest, dict[int, np.ndarray](), 0
    for number, (_, members) in system.communicators.items():
        if len(members) and (listed := listed + len(members)) <= _MAX_LISTED_MEMBERS:
            comms[number] = members
    threads = store.threads | {"node": store.threads["node"].clip(min=0)}
    header = new_header(manifest.end_ns or 0, threads, manifest.ranks, comms)
    return header.marked_partial(manifest.salvaged) if manifest.salvaged else header


def _pcf(store: Store) -> bytes:
    values: dict[int, dict[int, str]] = defaultdict(dict)
    for (event_type, value), text in store.value_labels.items():
        values[event_type][value] = text
    blocks = [states_block(STATE_NAMES | {state.state: state.label for state in store.manifest.state_types})]
    for event in store.manifest.event_types:
        label = f"{event.label} [{event.unit}]" if event.unit else event.label
        blocks.append(event_type_block(event.type, label, values[event.type], decimals=FLOAT_DECIMALS * event.floating))
    return "".join(blocks).encode()


def _row(store: Store, system: System) -> bytes:
    nodes, threads = system.node_names, zip(store.threads["rank"].tolist(), system.track_names, strict=True)
    lines = [f"LEVEL NODE SIZE {len(nodes)}", *(name or "node" for name in nodes), ""] if nodes else []
    lines += [f"LEVEL THREAD SIZE {len(system.track_names)}", *(f"rank {rank} {name}" for rank, name in threads)]
    return "".join(" ".join(line.splitlines()) + "\n" for line in lines).encode()
