"""The numbers of event types and states in a store.

Extrae's traces have them, and a reader whose format has no numbers of its own uses them too, so that Paraver's usual
views apply to any export. No analysis reads them: a vocabulary says what they mean.
"""

APPLICATION = 40000001
FLUSH = 40000003
IO_CALL, OLD_IO_WRITE = 40000004, 40000005
IO_SIZE, MPI_IO_SIZE = 40000011, 50000110
TRACING = 40000012
COUNTER_SET = 41999999
INSTRUCTIONS, CYCLES = 42000050, 42000059
MPI_P2P, MPI_COLLECTIVE, MPI_OTHER, MPI_ONE_SIDED, MPI_IO = range(50000001, 50000006)
SENT, RECEIVED, IS_ROOT, COMMUNICATOR = range(50100001, 50100005)  # of a collective
ROOT = 50100005  # ours: Extrae only marks the root itself
ONE_SIDED_SIZE = 50001000
OPENMP_PARALLEL, OPENMP_WORKSHARING, OPENMP_BARRIER = 60000001, 60000002, 60000005
USER_FUNCTION = 60000019
PTHREAD = 61000000
HOST_CALL, KERNEL = 63000000, 63100000  # of CUDA
DEVICE_COPY, NAMED_KERNEL = 63000001, 63000006
NCCL_KERNEL = 63000007  # for nsys2prv; Extrae has a kernel's source line here
HOST_COLLECTIVE = 52000001  # Gloo's
CALLER, CALLER_LINE = 70000000, 80000000  # plus the depth, from 1
SAMPLE, SAMPLE_LINE = 30000000, 30000100  # plus the depth, from 0
CLUSTER = 90000001  # ClusteringSuite's event
ITERATION = 91000001  # plus the loop's depth

# States
IDLE, NOT_CREATED = 0, 2
IN_RECEIVE, IN_SEND, SYNCHRONISING, IN_TEST, FORK_JOIN, IN_WAIT = range(3, 9)
BLOCKED = 9
IN_ISEND, IN_IRECV, IN_IO, IN_COLLECTIVE, UNTRACED, IN_OTHER, IN_SENDRECV, IN_TRANSFER = range(10, 18)

MPI_CALLS = {
    MPI_P2P: {1: "MPI_Send", 2: "MPI_Recv", 3: "MPI_Isend", 4: "MPI_Irecv", 5: "MPI_Wait", 6: "MPI_Waitall"}
    | {41: "MPI_Sendrecv"},
    MPI_COLLECTIVE: {7: "MPI_Bcast", 8: "MPI_Barrier", 9: "MPI_Reduce", 10: "MPI_Allreduce", 11: "MPI_Alltoall"}
    | {12: "MPI_Alltoallv", 13: "MPI_Gather", 18: "MPI_Allgatherv"},
    MPI_OTHER: {19: "MPI_Comm_rank", 20: "MPI_Comm_size", 31: "MPI_Init", 32: "MPI_Finalize"},
}
STATE_NAMES = {
    0: "Idle",
    1: "Running",
    2: "Not created",
    3: "Waiting a message",
    4: "Blocking Send",
    5: "Synchronization",
    6: "Test/Probe",
    7: "Scheduling and Fork/Join",
    8: "Wait/WaitAll",
    9: "Blocked",
    10: "Immediate Send",
    11: "Immediate Receive",
    12: "I/O",
    13: "Group Communication",
    14: "Tracing Disabled",
    15: "Others",
    16: "Send Receive",
    17: "Memory transfer",
}
