from runtime.fixtures import gate, local, slurm, slurm_daemons, trace  # noqa: F401
