"""What calls to CUDA, HIP, OpenCL, OpenACC and OpenMP target do, and what a device's work is, by their names."""

import re

from traceprism.model.operations import Operation

_QUEUES_WAIT = re.compile("streamwait|enqueue(wait|barrier|marker)", re.IGNORECASE)  # the stream waits, not the host
_WAIT = re.compile("(?<!a)sync|wait|finish|threadbarrier|memcpy(?!.*async)", re.IGNORECASE)
_LAUNCH = re.compile("launch|enqueue|mem(cpy|set)", re.IGNORECASE)
_COLLECTIVE = re.compile("[nr]ccl|cross_device_reduce", re.IGNORECASE)  # the last is vLLM's all-reduce
_DEVICE_RECORDS = {  # the first pattern that matches the start of a name decides
    r"\[?(cuda|hip)? ?memcpy|__amd_rocclr_copy|clEnqueue(Read|Write|Copy|Map|Unmap|Migrate)": Operation.DEVICE_COPY,
    r"\[?(cuda|hip)? ?memset|__amd_rocclr_fill|clEnqueueFill": Operation.DEVICE_FILL,
    r"(compute|gpu) idle$|cl(Finish|Flush|Wait|Enqueue(Marker|Barrier))|cuda(Configure|\w*Sync)": Operation.DEVICE_CALL,
}


def host_operation(name: str) -> Operation:
    """The operation of a host's call. An `Async` copy counts as a launch, and any other waits for the device."""
    if _QUEUES_WAIT.search(name):
        return Operation.DEVICE_CALL
    if _WAIT.search(name):
        return Operation.DEVICE_WAIT
    return Operation.LAUNCH if _LAUNCH.search(name) else Operation.DEVICE_CALL


def kernel_operation(name: str) -> Operation:
    """Whether a kernel computes or communicates."""
    return Operation.CONCURRENT_COLLECTIVE if _COLLECTIVE.search(name) else Operation.KERNEL


def device_operation(name: str) -> Operation:
    """The operation of a record on a stream, where the trace does not tell kernels from copies, fills and waits."""
    matching = (operation for pattern, operation in _DEVICE_RECORDS.items() if re.match(pattern, name, re.IGNORECASE))
    return next(matching, kernel_operation(name))
