"""How well some time was used: the factors of the POP model, and the totals behind them.

In the meanings, u is the useful time of each thread that has a state, T the time measured, and T' that time on an
ideal network.
"""

from typing import Annotated, TypedDict, cast

from traceprism.model.results.devices import DeviceEfficiency

type Factors = dict[str, float | None]  # by the name of their field


class UsageFactors(TypedDict):
    """The totals of any stretch of a run, and the factors that follow from them alone."""

    runtime_ns: Annotated[int, "T, the time measured"]
    useful_total_ns: Annotated[int, "The sum of u, the useful time of each thread that has a state"]
    useful_max_ns: Annotated[int, "The maximum of u"]
    useful_instructions: Annotated[int | None, "Over all bursts; one that an edge splits counts in proportion"]
    useful_cycles: Annotated[int | None, "Over the same bursts"]
    parallel_efficiency: Annotated[float | None, "mean u / T"]
    load_balance: Annotated[float | None, "mean u / max u"]
    communication_efficiency: Annotated[float | None, "max u / T"]
    ipc: Annotated[float | None, "Useful instructions per cycle"]


class Busiest(TypedDict):
    """The ranks that compute most: those more than halfway from the mean useful time to the maximum."""

    rank: Annotated[int, "The rank with most useful time"]
    ranks: Annotated[str, "The first 1,000 of the busiest, as text such as `0-3,8`"]
    rank_list: Annotated[list[int], "The same ranks, as numbers"]
    count: Annotated[int, "How many there are in all"]


class Balance(TypedDict):
    """Where the load is uneven."""

    load_balance_between_nodes: Annotated[float | None, "mean u / the highest mean of a node"]
    load_balance_within_nodes: Annotated[float | None, "The highest mean of a node / max u"]
    busiest: Busiest


class MeasuredEfficiency(UsageFactors, Balance):
    """All that is known of the efficiency before the replay."""


class Hybrid(TypedDict):
    """Parallel efficiency split into MPI's and OpenMP's, where ranks have several threads."""

    mpi_parallel_efficiency: Annotated[float | None, "With each rank's time outside MPI for u"]
    mpi_load_balance: Annotated[float | None, "Likewise"]
    mpi_communication_efficiency: Annotated[float | None, "Likewise"]
    mpi_serialization_efficiency: Annotated[float | None, "Likewise"]
    mpi_transfer_efficiency: Annotated[float | None, "Likewise"]
    openmp_parallel_efficiency: Annotated[float | None, "The overall factor divided by MPI's"]
    openmp_load_balance: Annotated[float | None, "Likewise; it can exceed 1"]
    openmp_communication_efficiency: Annotated[float | None, "Likewise; it can exceed 1"]


class Efficiency(MeasuredEfficiency):
    """[The factors](efficiency.md#the-factors) of the POP model, and the totals behind them."""

    ideal_runtime_ns: Annotated[int | None, "T', the time on an ideal network"]
    serialization_efficiency: Annotated[float | None, "max u / T'"]
    transfer_efficiency: Annotated[float | None, "T' / T"]
    outside_mpi_max_ns: Annotated[int | None, "The longest time that a rank spends outside MPI"]
    hybrid: Annotated[Hybrid | None, "Null unless the ranks of an MPI run have several threads"]
    device: Annotated[DeviceEfficiency | None, "Null without devices"]
    not_measured: Annotated[dict[str, str], "Why a field is null, by its name"]


class RunEfficiency(Efficiency):
    """The efficiency of the whole run."""

    running_total_ns: Annotated[int | None, "The time in Running states, of which some may be no computation"]


def all_factors(efficiency: Efficiency) -> Factors:
    """Every number in `efficiency` by name, with the `mpi_` and `openmp_` factors of a hybrid run beside the rest."""
    fields = {**efficiency, **(efficiency["hybrid"] or {})}
    del fields["device"]
    return {name: value for name, value in fields.items() if value is None or isinstance(value, int | float)}


def rank_factors(efficiency: Efficiency) -> Factors:
    """The factors of the ranks, without what their threads lose: in a hybrid run the `mpi_` ones, less that prefix."""
    factors = cast(Factors, efficiency["hybrid"]) or all_factors(efficiency)
    return {name.removeprefix("mpi_"): share for name, share in factors.items()}
