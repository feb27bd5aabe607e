"""The header, .pcf and .row with which an archive's records make a Paraver trace."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from traceprism.formats.numbering import STATE_NAMES
from traceprism.formats.otf2.definitions import Definitions
from traceprism.formats.otf2.originals import communicators
from traceprism.formats.paraver.header import Header, new_header
from traceprism.formats.paraver.originals import FLOAT_DECIMALS, keep_paraver_parts
from traceprism.formats.paraver.pcf import event_type_block, states_block
from traceprism.store.manifest import Manifest

_MAX_LISTED_MEMBERS = 1 << 24  # of all communicators in the header


def keep_companions(
    root: Path, definitions: Definitions, contents: Manifest, labels: Mapping[int, Mapping[int, str]]
) -> None:
    """`labels` are those of each event type's values."""
    companions = {".pcf": _pcf(contents, labels), ".row": _row(definitions)}
    keep_paraver_parts(root, _header(definitions, contents).text(), companions)


def _header(definitions: Definitions, contents: Manifest) -> Header:
    comms, listed = dict[int, np.ndarray](), 0
    for number, members in communicators(definitions).items():
        if len(members) and (listed := listed + len(members)) <= _MAX_LISTED_MEMBERS:
            comms[number] = members
    header = new_header(contents.end_ns or 0, definitions.threads, contents.ranks, comms)
    return header.marked_partial(contents.salvaged) if contents.salvaged else header


def _pcf(contents: Manifest, labels: Mapping[int, Mapping[int, str]]) -> bytes:
    blocks = [states_block(STATE_NAMES)]
    for event in contents.event_types:
        label = f"{event.label} [{event.unit}]" if event.unit else event.label
        blocks.append(event_type_block(event.type, label, labels[event.type], decimals=FLOAT_DECIMALS * event.floating))
    return "".join(blocks).encode()


def _row(definitions: Definitions) -> bytes:
    threads, nodes = definitions.threads, definitions.node_names
    lines = [f"LEVEL NODE SIZE {len(nodes)}", *(name or "node" for name in nodes), ""]
    lines += [
        f"LEVEL THREAD SIZE {len(threads['rank'])}",
        *map("rank {} {}".format, threads["rank"], threads["name"], strict=True),
    ]
    return "\n".join([*lines, ""]).encode()
