"""Analyse a trace, and write what an analyst would prepare by hand for the peers. peers.py runs this.

python benchmarks/peer_inputs.py TRACE.prv FOLDER
"""

import json
import sys
from pathlib import Path

import numpy as np

import traceprism

CLUSTERED_BURSTS = 20_000
CUT_SHARE = 0.001  # of the run, from its middle
USEFUL_TIME = """#ParaverCFG
ConfigFile.Version: 3.4
ConfigFile.NumWindows: 1
< NEW DISPLAYING WINDOW Useful >
window_name Useful
window_type single
window_id 1
window_level thread
window_begin_time_relative 0.0
window_end_time_relative 1.0
window_object appl { 1, { All } }
window_selected_functions { 2, { {thread, Useful}, {evt_type, All} } }
< NEW ANALYZER2D >
Analyzer2D.Name: Useful time
Analyzer2D.ControlWindow: 1
Analyzer2D.DataWindow: 1
Analyzer2D.Accumulator: Semantic
Analyzer2D.Statistic: Time
Analyzer2D.CalculateAll: False
Analyzer2D.AnalysisLimits: Alltrace
Analyzer2D.ComputeYScale: False
Analyzer2D.Minimum: 1
Analyzer2D.Maximum: 1
Analyzer2D.Delta: 1
"""
BY_COUNTERS = """<single_event name="instructions" apply_log="yes"><event_type>42000050</event_type></single_event>
<mixed_events name="IPC" apply_log="no" operation="/">
<event_type_a>42000050</event_type_a><event_type_b>42000059</event_type_b></mixed_events>"""
BY_DURATION = """<single_event name="length" apply_log="yes"><event_type>duration</event_type></single_event>"""
CLUSTERING = """<clustering_definition duration_filter="{shortest}n">
<clustering_algorithm name="DBSCAN"><epsilon>0.01</epsilon><min_points>10</min_points></clustering_algorithm>
<clustering_parameters>{features}</clustering_parameters>
</clustering_definition>
"""


def shortest_of_the_longest(result: traceprism.Result) -> int:
    longest = np.empty(0, np.int64)
    for rows in result.bursts().select("begin_ns", "end_ns").batches():
        longest = np.sort(np.r_[longest, rows["end_ns"].to_numpy() - rows["begin_ns"].to_numpy()])[-CLUSTERED_BURSTS:]
    return int(longest[0])


def main(trace: Path, folder: Path) -> None:
    result = traceprism.analyze(trace, folder / "analysed")
    held, shortest = result["trace"], shortest_of_the_longest(result)
    features = BY_COUNTERS if {"instructions", "cycles"} <= {*held["counters"]} else BY_DURATION
    (folder / "empty.cfg").write_text("#ParaverCFG\n")
    (folder / "useful.cfg").write_text(USEFUL_TIME)
    (folder / "clustering.xml").write_text(CLUSTERING.format(shortest=shortest, features=features))
    middle, length = (held["begin_ns"] + held["end_ns"]) // 2, held["end_ns"] - held["begin_ns"]
    stored = sum(path.stat().st_size for path in (folder / "analysed" / "store").glob("*/*.parquet"))
    facts = {"begin": middle, "end": middle + int(CUT_SHARE * length), "duration_filter_ns": shortest}
    print(json.dumps(facts | held["records"] | {"text_to_store": round(trace.stat().st_size / stored, 1)}))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
