"""Keeping two runs from writing in one place, on any file system."""

import errno
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

lazy from filelock import FileLock, SoftFileLease, Timeout

from traceprism.support.errors import InputError

LEASE_S = 30.0  # a holder that shows no sign of life for this long is taken for dead
_WAITED_LEASES = 1.5  # long enough to outlast a dead holder's lease
_ENOTSUPP = 524  # the Linux kernel's own code, which Cray's DVS passes on
_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, _ENOTSUPP)

type LockCheck = Callable[[], None]  # raises BusyError if the lock has passed to another run


class BusyError(InputError):
    """Another run is writing there."""

    def __init__(self, place: Path | str) -> None:
        super().__init__(place)

    def __str__(self) -> str:
        return f"{self.args[0]}: another traceprism run is writing here"


@contextmanager
def locked(file: Path, place: Path) -> Iterator[LockCheck]:
    """Hold `file` for the sake of `place`: by flock, which answers at once, or by a lease where there is no flock."""
    lock = FileLock(file, fallback_to_soft=False)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise BusyError(place) from None
    except OSError as error:
        if error.errno not in _NO_FLOCK:
            raise
    if not lock.is_locked:
        with leased(file.with_name(f"{file.name}.lease"), place) as check:
            yield check
        return
    try:
        yield lambda: None
    finally:
        lock.release()


@contextmanager
def leased(file: Path, place: Path) -> Iterator[LockCheck]:
    """Hold `file` by making it and touching it now and then. It is gone afterwards.

    A holder that was killed on another node stops touching it, so the next run takes over after a wait. One that was
    only suspended loses it in the same way, and so must call the check before it replaces anything.
    """
    lease = SoftFileLease(file, lease_duration=LEASE_S, thread_local=False)

    def check() -> None:
        if lease.compromise:
            raise BusyError(place)

    try:
        lease.acquire(timeout=_WAITED_LEASES * LEASE_S)
    except Timeout:
        raise BusyError(place) from None
    try:
        yield check
    finally:
        lease.release()
