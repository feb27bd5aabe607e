import pytest

from traceprism.formats.mpi import mpi_operation
from traceprism.model.operations import Operation

CALLS = {
    "SEND": "Send Rsend",
    "SYNCHRONOUS_SEND": "Ssend",
    "BUFFERED_SEND": "Bsend Ibsend",
    "START_SEND": "Isend Irsend Pready",
    "START_SYNCHRONOUS_SEND": "Issend",
    "RECEIVE": "Recv Mrecv",
    "START_RECEIVE": "Irecv Imrecv",
    "SEND_RECEIVE": "Sendrecv Sendrecv_replace",
    "START_REQUESTS": "Start Startall Isendrecv",
    "PROBE": "Probe Mprobe",
    "POLL": "Iprobe Improbe Test Testsome Request_get_status Win_test Parrived",
    "WAIT": "Wait Waitall Waitany Waitsome",
    "ALL_TO_ALL": "Barrier Allreduce Allgatherv Alltoall Reduce_scatter Reduce_scatter_block",
    "ONE_TO_ALL": "Bcast Scatter Scatterv",
    "ALL_TO_ONE": "Reduce Gather Gatherv",
    "PREFIX": "Scan Exscan",
    "NEIGHBOURHOOD": "Neighbor_allgather Neighbor_alltoallw",
    "SOME_TO_SOME": "Alltoallv Alltoallw Comm_split_type Comm_dup Cart_create Win_allocate_shared Win_free",
    "START_ALL_TO_ALL": "Ibarrier Iallreduce Ireduce_scatter",
    "START_ONE_TO_ALL": "Ibcast Iscatterv",
    "START_ALL_TO_ONE": "Ireduce Igatherv",
    "START_SOME_TO_SOME": "Iscan Ialltoallv Ineighbor_alltoall Comm_idup",
    "INITIALISE": "Init Init_thread",
    "FINALISE": "Finalize",
    "LOCAL": "Comm_rank Initialized Finalized Reduce_local Send_init Allreduce_init Test_cancelled Get_count "
    "Comm_create_keyval Win_create_errhandler",
    "REMOTE_ACCESS": "Put Rget Get_accumulate Compare_and_swap",
    "FENCE": "Win_fence",
    "BEGIN_EXPOSURE": "Win_post",
    "BEGIN_ACCESS": "Win_start",
    "END_ACCESS": "Win_complete",
    "END_EXPOSURE": "Win_wait",
    "REMOTE_SYNC": "Win_lock Win_unlock_all Win_flush_local",
    "COLLECTIVE_IO": "File_open File_set_view File_write_at_all File_read_ordered_begin",
    "FILE_IO": "File_write File_read_at File_iwrite_all File_write_shared",
}


@pytest.mark.parametrize("spelling", ["MPI_{}", "PMPI_{}", "MPI_{}_c", "MPI_{}() ", "mpi_{}__", "mpi_{}_c_f08ts_"])
@pytest.mark.parametrize("case", [str, str.lower, str.upper])
def test_a_call_has_its_operation_in_any_language(spelling, case):
    expected = {name: Operation[operation] for operation, names in CALLS.items() for name in names.split()}
    assert {name: mpi_operation(case(spelling.format(name))) for name in expected} == expected


@pytest.mark.parametrize("name", ["", "MPI_", "main", "heat_mpi_send", "MPI_Send wrapper", "ompi_send"])
def test_other_names_are_not_calls(name):
    assert mpi_operation(name) is None
