"""Post-mortem analysis of large HPC traces."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from traceprism.errors import InputError

if TYPE_CHECKING:
    from traceprism.api.analysis import analyze, cluster, ingest
    from traceprism.api.inspection import info
    from traceprism.api.submission import schedule, submit
    from traceprism.api.sweeping import sweep
    from traceprism.api.writing import export, synthesize, trim
    from traceprism.runtime.placement import alone, collective
    from traceprism.settings.model import Settings, load_settings

__all__ = [
    "InputError",
    "Settings",
    "alone",
    "analyze",
    "cluster",
    "collective",
    "export",
    "info",
    "ingest",
    "load_settings",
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
    "api.submission": ("schedule", "submit"),
    "api.sweeping": ("sweep",),
    "api.writing": ("export", "synthesize", "trim"),
    "runtime.placement": ("alone", "collective"),
    "settings.model": ("Settings", "load_settings"),
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"traceprism.{module}"), name)
    raise AttributeError(f"module 'traceprism' has no attribute {name!r}")
