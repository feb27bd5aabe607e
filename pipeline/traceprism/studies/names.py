"""The factors in words. The command line reads this, so it imports nothing costly."""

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


def factor_name(field: str) -> str:
    return FACTORS[field][1] if field in FACTORS else field
