import pytest

from traceprism.runtime import allocation
from traceprism.runtime.launch import Launch, detect_launch
from traceprism.settings.run import RunSettings

STEP = {"SLURM_JOB_ID": "7", "SLURM_STEP_ID": "1", "SLURM_PROCID": "2", "SLURM_STEP_NUM_TASKS": "3"}


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, None),
        ({"SLURM_JOB_ID": "7", "SLURM_PROCID": "0", "SLURM_NTASKS": "4"}, None),  # a batch script
        (STEP, Launch(2, 3, False, "7-0-1-0")),
        (STEP | {"PMIX_RANK": "2"}, Launch(2, 3, True, "7-0-1-0")),
        (STEP | {"PMI_RANK": "5", "PMI_SIZE": "8"}, Launch(5, 8, True, None)),  # mpiexec in an allocation
        ({"OMPI_COMM_WORLD_RANK": "1", "OMPI_COMM_WORLD_SIZE": "2"}, Launch(1, 2, True, None)),
        ({"PMIX_RANK": "1"}, Launch(1, None, True, None)),
    ],
)
def test_the_innermost_launcher_counts(variables, expected, monkeypatch):
    monkeypatch.setattr("os.environ", variables)
    assert detect_launch() == expected


def test_ranks_share_only_the_cores_that_they_may_run_on():
    cores = [("a", [0, 1]), ("a", [0, 1]), ("a", [2, 3]), ("b", [0, 1])]
    places = [allocation.Place(host=host, node="", cores=own) for host, own in cores]
    assert allocation.count_neighbours(places) == [(3, 2), (3, 2), (3, 1), (1, 1)]


@pytest.mark.parametrize(
    ("variables", "settings", "expected"),
    [
        ({}, {}, (8, 16 << 30)),
        ({"SLURM_CPUS_ON_NODE": "8", "SLURM_MEM_PER_NODE": "4096"}, {}, (2, 1 << 30)),
        ({"SLURM_CPUS_PER_TASK": "3", "SLURM_MEM_PER_CPU": "1024"}, {"threads": 1}, (1, 3 << 30)),
        ({"SLURM_CPUS_PER_TASK": "8", "SLURM_CPUS_ON_NODE": "8"}, {}, (2, 16 << 30)),
        ({"SLURM_MEM_PER_NODE": "0"}, {"memory": "2GiB"}, (8, 2 << 30)),
    ],
)
def test_a_share_of_four_ranks_on_a_node(variables, settings, expected, monkeypatch):
    monkeypatch.setattr("os.environ", variables)
    monkeypatch.setattr(allocation, "CPU_COUNT", 32)
    monkeypatch.setattr(allocation, "MEMORY_LIMIT", 64 << 30)
    assert allocation.threads_and_memory(RunSettings(**settings), 4, 4) == expected
