"""How the devices spent their time.

In the meanings, K is the time in which a device runs any computing kernel, M the further time in which it communicates,
copies or fills, and T the time measured.
"""

from typing import Annotated, TypedDict


class DeviceEfficiency(TypedDict):
    """[The device factors](gpu.md#the-factors) of the POP model."""

    runtime_ns: Annotated[int, "T. For the whole run, from the first work on any device to the end of the last"]
    parallel_efficiency: Annotated[float | None, "mean K / T"]
    load_balance: Annotated[float | None, "mean K / max K"]
    communication_efficiency: Annotated[float | None, "max K / max (K + M)"]
    orchestration_efficiency: Annotated[float | None, "max (K + M) / T"]
    offload_efficiency: Annotated[float | None, "The hosts' useful time / that plus their time in calls to devices"]


class HostFunction(TypedDict):
    """Where the host was during some time."""

    function: Annotated[str | None, "A function, range or call; null for code outside all that were recorded"]
    place: Annotated[str, "The same, with its caller and line as far as known"]
    time_ns: Annotated[int, "That time, as a mean over the devices or ranks concerned"]
    loads_data: Annotated[bool, "Whether it is a data loader"]


class IdleCauses(TypedDict):
    """[Why the mean device idles](gpu.md#why-a-device-idles). The parts add up to its idle time."""

    host_ns: Annotated[int, "The host is busy with other things, and launches late"]
    mpi_ns: Annotated[int, "The host is in MPI"]
    launches_ns: Annotated[int, "Gaps of at most 100 µs between pieces of work"]
    synchronisation_ns: Annotated[int, "The host waits for a device, or has just returned from that"]
    queued_ns: Annotated[int, "Longer gaps in which work has been launched but does not start"]
    unexplained_ns: Annotated[int, "Longer gaps in which the trace shows nothing of the host"]


class Devices(TypedDict):
    """How the mean device spent its time. The four times from `compute_ns` add up to `runtime_ns`."""

    runtime_ns: Annotated[
        int, "The time looked at: the focus or, if that is not loops or requested, the devices' span in it"
    ]
    count: Annotated[int, "The devices that did any work; one that several ranks share counts once for each"]
    do_the_work: Annotated[bool, "Whether the findings are about the devices, and not about the host"]
    compute_ns: Annotated[int, "K"]
    exposed_communication_ns: Annotated[int, "In collectives, with no computing kernel running"]
    exposed_memory_ns: Annotated[int, "In copies and fills alone"]
    idle_ns: Annotated[int, "With nothing running"]
    operations: Annotated[int, "Kernels, copies and fills, over all devices"]
    busiest_rank: Annotated[int, "The rank of the device with the greatest K"]
    idle: IdleCauses
    host_functions: Annotated[list[HostFunction], "Where `host_ns` goes, by falling time"]
    mpi_calls: Annotated[list[HostFunction], "Where `mpi_ns` goes"]
    synchronising_calls: Annotated[list[HostFunction], "Where `synchronisation_ns` goes"]
    waiting_calls: Annotated[list[HostFunction], "Where the hosts wait for their devices, busy or not"]


class Collectives(TypedDict):
    """[The collectives of NCCL, RCCL and Gloo](gpu.md#collectives). Times are means over the ranks that have any."""

    runtime_ns: Annotated[int, "The time looked at, as for the devices"]
    count: Annotated[int, "Each rank's part in one counts as one"]
    matched: Annotated[int, "Those of them whose counterpart on another rank was found"]
    waiting_ns: Annotated[int | None, "In the matched ones, until the last member arrives; null if none is matched"]
    transfer_ns: Annotated[int | None, "The rest of their time"]
    exposed_ns: Annotated[int, "The time in any collective while the rank does not compute"]
    exposed_waiting_ns: Annotated[int | None, "The part of that which is waiting"]
    late_ranks: Annotated[list[int], "The few ranks that most of the waiting is for; empty if there are no such"]
    late_share: Annotated[float | None, "The share of the waiting that is for them"]
    late_compute_ns: Annotated[
        int | None, "How much longer their devices compute than the others'; null without devices"
    ]
    late_functions: Annotated[list[HostFunction], "Where their hosts lose more time than the others' do"]


def devices_lead(devices: Devices | None) -> bool:
    """Whether a run's headline is about its devices."""
    return bool(devices and devices["do_the_work"])


def time_parts(devices: Devices) -> dict[str, int]:
    """The mean device's time, in words."""
    return {
        "computing": devices["compute_ns"],
        "exposed communication": devices["exposed_communication_ns"],
        "exposed copies": devices["exposed_memory_ns"],
        "idle": devices["idle_ns"],
    }
