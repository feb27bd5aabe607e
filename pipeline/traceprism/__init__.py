"""Post-mortem analysis of large HPC traces."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from traceprism.errors import InputError

if TYPE_CHECKING:
    from traceprism.api.analysis import analyze, cluster, ingest
    from traceprism.api.inspection import info
    from traceprism.api.result import Result, open_result
    from traceprism.api.result_records import Records
    from traceprism.api.studies import compare, scaling
    from traceprism.api.submission import schedule, submit
    from traceprism.api.sweeping import sweep
    from traceprism.api.writing import export, synthesize, trim
    from traceprism.runtime.placement import alone, collective
    from traceprism.settings.model import Settings, load_settings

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
]

# Loaded on first use: `--help` should not wait for Numba and Dask.
_MODULES = {
    "api.analysis": ("analyze", "cluster", "ingest"),
    "api.inspection": ("info",),
    "api.result": ("Result", "open_result"),
    "api.result_records": ("Records",),
    "api.studies": ("compare", "scaling"),
    "api.submission": ("schedule", "submit"),
    "api.sweeping": ("sweep",),
    "api.writing": ("export", "synthesize", "trim"),
    "runtime.placement": ("alone", "collective"),
    "settings.model": ("Settings", "load_settings"),
}


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"traceprism.{module}"), name)
    raise AttributeError(f"module 'traceprism' has no attribute {name!r}")
