import pytest

from traceprism.formats.devices import device_operation, host_operation
from traceprism.model.operations import Operation as Op


@pytest.mark.parametrize(
    ("operation", "names"),
    [
        (Op.DEVICE_WAIT, "cuStreamSynchronize cudaMemcpy cuMemcpyDtoH_v2 hipMemcpyWithStream acc_wait@a.c:5 clFinish"),
        (Op.LAUNCH, "cudaLaunchKernel hipGraphLaunch cudaMemcpyAsync cuMemcpyDtoHAsync_v2 cudaMemset clEnqueueTask"),
        (Op.DEVICE_CALL, "cudaStreamWaitEvent cudaMallocAsync cudaEventQuery acc_data@a.c:5"),
    ],
)
def test_a_hosts_call_waits_only_if_it_blocks_the_host(operation, names):
    assert {host_operation(name) for name in names.split()} == {operation}


@pytest.mark.parametrize(
    ("operation", "names"),
    [
        (Op.KERNEL, ["_Z11copy_kernelPfPKfii", "fast_memcpy_kernel", "clEnqueueNDRangeKernel", "sync_halo"]),
        (Op.CONCURRENT_COLLECTIVE, ["ncclDevKernel_Generic", "_Z17rccl_main_kernelP11ncclDevComm"]),
        (Op.DEVICE_COPY, ["cudaMemcpyAsync", "[CUDA memcpy Host-to-Device]", "clEnqueueReadBuffer"]),
        (Op.DEVICE_FILL, ["[CUDA memset]", "__amd_rocclr_fillBufferAligned"]),
        (Op.DEVICE_CALL, ["COMPUTE IDLE", "clFinish", "cudaConfigureCall"]),
    ],
)
def test_records_on_a_stream_are_told_apart(operation, names):
    assert set(map(device_operation, names)) == {operation}
