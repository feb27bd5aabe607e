"""What an event means, by the conventions of Kineto, PyTorch's profiler. Any other event is a range."""

import json
import re
from typing import Any

from traceprism.formats.chrome.kernels import COLLECTIVE_ARGUMENTS
from traceprism.formats.slices.table import ABSENT, CATEGORY_NAMES, Category, Kind, Track

_OTHER_NAMES = {  # those of 2021, and of other runtimes
    Category.COPY: ("memcpy",),
    Category.FILL: ("memset",),
    Category.HOST_CALL: ("cuda_driver", "runtime", "xpu_runtime", "xpu_driver"),
    Category.OPERATOR: ("operator",),
    # The profiler's own span and overhead, and records on a stream that are not work.
    Category.IGNORED: ("trace", "overhead", "gpu_user_annotation", "cuda_sync", "cuda_event", "cuda_profiler_range"),
}
_CATEGORY_OF = {name: category for category, name in CATEGORY_NAMES.items()}
_CATEGORY_OF |= {name: category for category, names in _OTHER_NAMES.items() for name in names}
_ELEMENT_BYTES = {"Double": 8, "Long": 8, "Float": 4, "Int": 4, "Half": 2, "BFloat16": 2, "Short": 2}
_LONE_BACKSLASH = re.compile(r'(\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})|\\')
_GLOO = "gloo:"
_MAX_ID = 2**31 - 1


def decode(text: bytes) -> dict[str, Any] | None:
    """One event, or None if it is not JSON. Kineto has written bad bytes, and Windows paths with single backslashes."""
    mended = _LONE_BACKSLASH.sub(lambda found: found[1] or r"\\", text.decode(errors="replace"))
    try:
        event = json.loads(mended, strict=False)
    except ValueError:
        return None
    return event if isinstance(event.setdefault("args", {}), dict) else event | {"args": {}}


def kind_of(event: dict[str, Any]) -> Kind:
    """A name that ends in `#` has lost its number, which is in the slice."""
    name, args = str(event.get("name", "")), event["args"]
    if name.startswith("<") and " at 0x" in name:
        name = name.partition(" at 0x")[0] + ">"
    name = re.sub(r"(?<=#)[0-9]+\Z", "", name)
    category = _CATEGORY_OF.get(str(event.get("cat", "")).lower(), Category.RANGE)
    if category in (Category.RANGE, Category.OPERATOR) and name.startswith(_GLOO):
        return Kind(Category.RANGE, name, _GLOO)
    if category != Category.KERNEL or not (details := {key: args[key] for key in COLLECTIVE_ARGUMENTS if key in args}):
        return Kind(category, name)
    group = " ".join(str(details[key]) for key in ("Process Group Name", "Process Group Ranks") if key in details)
    return Kind(category, name, group, _ELEMENT_BYTES.get(str(details.get("dtype")), 1), json.dumps(details)[1:-1])


def track_of(event: dict[str, Any], *, on_device: bool) -> Track:
    """A device's events have its number as their `pid`. A merged file gives each event its rank."""
    args, pid, tid = event["args"], str(event.get("pid", 0)), str(event.get("tid", 0))
    rank = whole_number(args.get("rank"))
    if not on_device:
        return Track(pid, tid, ABSENT, rank, pid == tid)
    device = next((found for found in map(whole_number, (args.get("device"), event.get("pid"))) if found >= 0), 0)
    return Track("", str(args.get("stream", tid)), device, rank)


def whole_number(value: object) -> int:
    """An id from the file, or ABSENT."""
    return int(str(value)) if re.fullmatch(r"[0-9]{1,10}", str(value)) and int(str(value)) <= _MAX_ID else ABSENT
