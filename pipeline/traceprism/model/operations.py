"""What a call does."""

from enum import IntEnum


class CallKind(IntEnum):
    MPI_P2P = 1
    MPI_COLLECTIVE = 2
    MPI_OTHER = 3
    MPI_IO = 4
    THREADING = 5  # OpenMP and pthread runtime calls
    ACCELERATOR = 6
    FUNCTION = 7  # user and outlined functions: computation, not overhead
    OTHER = 8
    IO = 9
    FLUSH = 10  # the tracer writing its buffer
    UNTRACED = 11  # tracing switched off


MPI_KINDS = (CallKind.MPI_P2P, CallKind.MPI_COLLECTIVE, CallKind.MPI_OTHER, CallKind.MPI_IO)
IO_KINDS = (CallKind.MPI_IO, CallKind.IO)
PERTURBING_KINDS = (*IO_KINDS, CallKind.FLUSH, CallKind.UNTRACED)


def kind_mask(kinds: tuple[CallKind, ...]) -> list[bool]:
    """Indexed by kind: whether it is one of `kinds`."""
    return [kind in kinds for kind in range(max(CallKind) + 1)]
