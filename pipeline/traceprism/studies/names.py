"""The factors and the limits in words. The command line reads this, so it imports nothing costly."""

from traceprism.model.results.studies import Scaling

FACTORS = {  # by field: its depth in the hierarchy, and its name
    "global_efficiency": (0, "global efficiency"),
    "parallel_efficiency": (1, "parallel efficiency"),
    "load_balance": (2, "load balance"),
    "communication_efficiency": (2, "communication efficiency"),
    "serialization_efficiency": (3, "serialisation efficiency"),
    "transfer_efficiency": (3, "transfer efficiency"),
    "mpi_parallel_efficiency": (2, "MPI parallel efficiency"),
    "mpi_load_balance": (3, "MPI load balance"),
    "mpi_communication_efficiency": (3, "MPI communication efficiency"),
    "mpi_serialization_efficiency": (4, "MPI serialisation efficiency"),
    "mpi_transfer_efficiency": (4, "MPI transfer efficiency"),
    "openmp_parallel_efficiency": (2, "OpenMP parallel efficiency"),
    "openmp_load_balance": (3, "OpenMP load balance"),
    "openmp_communication_efficiency": (3, "OpenMP communication efficiency"),
    "computation_scalability": (1, "computation scalability"),
    "instruction_scalability": (2, "instruction scalability"),
    "ipc_scalability": (2, "IPC scalability"),
    "frequency_scalability": (2, "frequency scalability"),
}
OUTSIDE_LOOPS = "outside_loops"  # in place of a factor, as a limit


def factor_name(field: str) -> str:
    if field == OUTSIDE_LOOPS:
        return "time outside the loops"
    return FACTORS[field][1] if field in FACTORS else field


def verdicts(study: Scaling) -> list[str]:
    """What limits the runs as they are compared, and then how they do in the other scope."""
    limit, loop_limit = study["limit"], study["loop_limit"]
    largest = study["runs"][limit["run"]] if limit else [run for run in study["runs"] if run["fitted"]][-1]
    sentences = [limit["text"] if limit else "No factor has fallen by more than 2%."]
    if study["scope"] == "run" and (speedup := largest["loop_speedup"]):
        sentences.append(loop_limit["text"] if loop_limit else f"The main loop's speedup is {speedup:.2f}.")
    same_length = len({run["iterations"] for run in study["runs"]}) == 1
    if study["scope"] == "loop" and (speedup := largest["whole_speedup"]):
        caveat = "" if same_length else ", but the runs differ in their iterations"
        sentences.append(f"The whole run's speedup is {speedup:.2f}{caveat}.")
    return sentences
