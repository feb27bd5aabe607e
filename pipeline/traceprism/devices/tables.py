"""The stage's tables, which `Result.devices()` and `Result.device_steps()` read."""

from traceprism.store.tables import Layout

BUSY = ("compute_ns", "exposed_communication_ns", "exposed_memory_ns")
STEP_KEYS = ("region", "iteration", "rank", "device")

_TOTALS = ("rank", "device", "begin_ns", "end_ns", "span_ns", "operations", *BUSY, "idle_ns")
TOTALS = Layout("devices", dict.fromkeys(_TOTALS, "i8"), thread=None)
STEPS = Layout("steps", dict.fromkeys((*STEP_KEYS, "begin_ns", "end_ns", *BUSY, "idle_ns"), "i8"), thread=None)
