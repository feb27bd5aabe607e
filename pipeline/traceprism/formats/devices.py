"""What the host's calls to CUDA, HIP, OpenCL, OpenACC and OpenMP target do, by their names."""

import re

from traceprism.model.operations import Operation

_WAIT = re.compile("sync|wait|finish", re.IGNORECASE)
_LAUNCH = re.compile("launch|enqueue.*(kernel|task)", re.IGNORECASE)


def host_operation(name: str) -> Operation:
    """An `Async` call returns at once, though its name holds `sync`."""
    if _WAIT.search(name.replace("Async", "")):
        return Operation.DEVICE_WAIT
    return Operation.LAUNCH if _LAUNCH.search(name) else Operation.DEVICE_CALL
