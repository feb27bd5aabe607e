"""The members of a trace's object that say whose it is. Nothing else outside the events is read."""

import json
import re
from typing import Any

_KEYS = re.compile(rb'"(distributedInfo|baseTimeNanoseconds|host_name)"\s*:\s*')
_LONGEST = 1 << 20  # bytes of a value


def read_facts(text: Any, begin: int, end: int) -> dict[str, Any]:
    """`rank`, `ranks`, `base_ns` and `host`, from the members whose names lie within those bytes of a buffer."""
    facts, view = dict[str, Any](), memoryview(text)
    for found in _KEYS.finditer(view, begin, end + 64):
        try:
            value = json.JSONDecoder().raw_decode(bytes(view[found.end() :][:_LONGEST]).decode(errors="replace"))[0]
        except ValueError, RecursionError:
            continue
        if found[1] == b"distributedInfo" and isinstance(value, dict):
            facts |= {"rank": value.get("rank"), "ranks": value.get("world_size")}
        elif found[1] == b"baseTimeNanoseconds":
            facts["base_ns"] = value
        elif found[1] == b"host_name":
            facts["host"] = str(value)
    return {
        name: value for name, value in facts.items() if name == "host" or (type(value) is int and 0 <= value < 2**62)
    }
