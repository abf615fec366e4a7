"""Where long work lets its owner in: to pass the turn, to wait for memory, or to stop it.

Long loops call `pause` every few milliseconds, and large temporary arrays are made inside
`borrowing`. Both do nothing unless the thread has a `Supervisor`. No result may depend on them.

Call them only where the learner's `value_function` and `stats` are consistent, as a supervisor may
read those. If it raises instead, the learner is left part of the way through its batch.
"""

import contextlib
import threading
from collections.abc import Iterator
from typing import Protocol

# Smaller loans are not worth the supervisor's lock, and each thread has few of them at a time.
_SMALLEST_LOAN = 2**20


class Supervisor(Protocol):
    """Runs a thread's work. `pause` and `borrow` may block, or raise to stop the work."""

    def pause(self) -> None:
        """Return when the work may go on."""

    def borrow(self, size: int) -> None:
        """Return when the work may allocate `size` more bytes."""

    def repay(self, size: int) -> None:
        """Take back what `borrow` gave."""


class _Current(threading.local):
    supervisor: Supervisor | None = None


_current = _Current()


def supervise(supervisor: Supervisor | None) -> Supervisor | None:
    """Give this thread a supervisor, or none. Returns the one that it had."""
    previous, _current.supervisor = _current.supervisor, supervisor
    return previous


def pause() -> None:
    """Mark the end of a bounded piece of work."""
    if supervisor := _current.supervisor:
        supervisor.pause()


def borrowing(size: int) -> contextlib.AbstractContextManager[None]:
    """Declare that the block allocates about `size` bytes, and frees them by its end."""
    supervisor = size >= _SMALLEST_LOAN and _current.supervisor
    return _loan(supervisor, size) if supervisor else contextlib.nullcontext()


@contextlib.contextmanager
def _loan(supervisor: Supervisor, size: int) -> Iterator[None]:
    supervisor.borrow(size)
    try:
        yield
    finally:
        supervisor.repay(size)
