"""A run, or a cut of it, as a Paraver trace."""

import io
import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from traceprism.formats.marks import numbered
from traceprism.formats.paraver.formatter import format_records
from traceprism.formats.paraver.header import Header, read_header
from traceprism.formats.paraver.made_up import FLOAT_DECIMALS, made_up_parts
from traceprism.formats.paraver.originals import has_originals, stored_companions, stored_header
from traceprism.formats.paraver.output import SIGNATURE, thread_row, write_trace
from traceprism.formats.paraver.pcf import event_type_block
from traceprism.model.vocabulary import Vocabulary
from traceprism.store.selection import Selection
from traceprism.store.store import Store
from traceprism.store.stream import Records, Stream

_VIEW = """#ParaverCFG
ConfigFile.Version: 3.4
ConfigFile.NumWindows: 1

window_name {name}
window_type single
window_id 1
window_width 900
window_height 200
window_comm_lines_enabled false
window_color_mode window_in_code_mode
window_maximum_y {largest}
window_minimum_y 1
window_level thread
window_begin_time_relative 0.0
window_end_time_relative 1.0
window_open true
window_selected_functions {{ 2, {{ {{thread, Last Evt Val}}, {{evt_type, =}} }} }}
window_filter_module evt_type 1 {type}
"""


def write_paraver(stream: Stream, path: Path | None, store: Store, vocabulary: Vocabulary) -> int:
    """Write the trace, its .pcf, .row and views, or with no path nothing. Returns the size of the trace's text.

    A whole run keeps its header and its unit of time.
    """
    if has_originals(store):
        header, companions = stored_header(store), stored_companions(store)
    else:
        header, companions = made_up_parts(store, vocabulary.system())
    stream = numbered(stream)
    text = _cut_header(header, store.manifest.name, stream.selection) if stream.selection else header.text()
    ids, unit = header.object_ids(), 1 if stream.selection else header.unit_ns
    floating = [event.type for event in stream.event_types if event.floating]

    def format_lines(records: Records) -> memoryview:
        return format_records(_fixed_point(records, floating), ids, origin_ns=stream.origin_ns, unit_ns=unit)

    lines = stream.read(format_lines)
    if path is None:
        return len(text) + sum(map(len, lines))
    if stream.selection:
        companions[".row"] = companions.get(".row") or thread_row(read_header(io.BytesIO(text), ""))
    if stream.selection or stream.marks:
        companions |= _labels_and_views(stream, companions.get(".pcf", b""))
    return write_trace(path, text, lines, companions)


def _cut_header(header: Header, source: str, cut: Selection) -> bytes:
    # The stamp is the run's own date, so that the same cut is the same file.
    date = re.search(r"\((\d\d)/(\d\d)/(\d{4}) at (\d\d):(\d\d)", header.first_line)
    stamp = "".join(date.group(3, 2, 1, 4, 5)) + "00" if date else "19700101000000"
    name = re.sub(r'[":\x00-\x1f]', "_", source)
    cutter = f'#{stamp}:CUTTER:RUNAPP:"{name}":{cut.begin}:{cut.begin}:{cut.end}\n'.encode(errors="replace")
    return header.text(cut.end - cut.begin) + cutter + SIGNATURE + b"cut\n"


def _fixed_point(records: Records, floating: list[int]) -> Records:
    if not floating:
        return records
    rows, values = np.isin(records.pairs["type"], floating), records.pairs["value"].astype(np.int64)
    scaled = np.nan_to_num(values[rows].view(np.float64)).clip(-9e15, 9e15) * 10**FLOAT_DECIMALS
    values[rows] = np.rint(scaled)
    return replace(records, pairs=records.pairs | {"value": values})


def _labels_and_views(stream: Stream, pcf: bytes) -> dict[str, bytes]:
    marks = dict(zip(stream.mark_types, stream.marks, strict=True)).items()
    blocks = "".join(event_type_block(number, m.label, m.names) for number, m in marks)
    views = {
        f".{m.view}.cfg": _VIEW.format(name=m.label, type=number, largest=m.largest).encode() for number, m in marks
    }
    return {".pcf": pcf + ("\n" + blocks if blocks else "").encode()} | views
