"""Post-mortem analysis of large HPC traces."""

from traceprism.support.errors import InputError

# Lazy, so that `--help` does not wait for Numba and Dask.
lazy from traceprism.api.analysis import analyze, cluster, ingest
lazy from traceprism.api.inspection import info
lazy from traceprism.api.result import Result, open_result
lazy from traceprism.api.result_records import Records
lazy from traceprism.api.studies import compare, scaling
lazy from traceprism.api.submission import schedule, submit
lazy from traceprism.api.sweeping import sweep
lazy from traceprism.api.whatif import whatif
lazy from traceprism.api.writing import export, synthesize, trim
lazy from traceprism.runtime.placement import alone, collective
lazy from traceprism.settings.model import Settings, load_settings

__all__ = [
    "InputError",
    "Records",
    "Result",
    "Settings",
    "alone",
    "analyze",
    "cluster",
    "collective",
    "compare",
    "export",
    "info",
    "ingest",
    "load_settings",
    "open_result",
    "scaling",
    "schedule",
    "submit",
    "sweep",
    "synthesize",
    "trim",
    "whatif",
]
