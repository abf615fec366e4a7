"""Helper threads, for work that must be out of reach of the caller's interrupts or event loop.

Python runs signal handlers only on the main thread. Work on a helper thread therefore runs to its
end, whatever exception a handler raises in the thread that waits for it.
"""

import _thread
import contextlib
import os
import queue
import sys
import threading
from collections.abc import Callable
from typing import Generic, TypeVar

Result = TypeVar("Result")

# An idle helper ends after this many seconds. Starting another costs about 0.1 ms.
_IDLE_SECONDS = 10.0
# On Windows no signal ends a wait for a lock, so waits are cut into pieces of this many seconds.
_WAIT_SLICE = 0.25

_idle: list[queue.SimpleQueue[Callable[[], object]]] = []
_current = threading.local()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


class Latch:
    """An event for one waiter. Unlike `threading.Event`, no interrupt can leave it locked."""

    __slots__ = ("_lock", "is_set")

    def __init__(self) -> None:
        self.is_set, self._lock = False, _thread.allocate_lock()
        self._lock.acquire()

    def set(self) -> None:
        """Release the waiter."""
        if not self.is_set:
            self.is_set = True
            self._lock.release()

    def wait(self, seconds: float | None = None) -> bool:
        """Wait until it is set or the time is up, and say whether it is set."""
        if seconds is not None:
            return self.is_set or self._lock.acquire(timeout=seconds)
        while not self.is_set:
            self._lock.acquire(timeout=_WAIT_SLICE)
        return True


class Job(Generic[Result]):
    """A function to run on a helper thread, and its outcome."""

    __slots__ = ("_error", "_notify", "_result", "_work", "abandoned")

    def __init__(self, work: Callable[[], Result], notify: Callable[[], object]) -> None:
        self._work, self._notify = work, notify
        self._error: BaseException | None = None
        self.abandoned = False
        """Set when the caller no longer waits. Long work calls `stop_if_abandoned`."""

    def __call__(self) -> Callable[[], object]:
        """Do the work, and return the function that wakes the caller."""
        _current.job = self
        try:
            self._result = self._work()
        except BaseException as error:
            self._error = error
        _current.job = None
        return self._notify

    def result(self) -> Result:
        """What the function returned. If it raised, this raises the same."""
        if self._error:
            try:
                raise self._error
            finally:
                self._error = None  # Or the traceback and this job would keep each other alive.
        return self._result


def start(work: Callable[[], object]) -> None:
    """Call `work` on a helper thread, and then whatever it returns, if that is not None."""
    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = queue.SimpleQueue()
        try:
            _thread.start_new_thread(_serve, (inbox,))
        except RuntimeError:  # Python 3.12 starts no thread for an exit handler.
            if callable(then := work()):
                then()
            return
    inbox.put(work)


def shielded(work: Callable[[], Result]) -> Result:
    """Call `work` where no signal handler can interrupt it, and wait for its outcome."""
    if _thread.get_ident() != threading.main_thread().ident or sys.is_finalizing():
        return work()
    done = Latch()
    job = Job(work, done.set)
    try:
        start(job)
        done.wait()
    except BaseException:
        job.abandoned = True
        raise
    return job.result()


def stop_if_abandoned() -> None:
    """Raise if the caller has stopped waiting for the job that this thread runs."""
    job = getattr(_current, "job", None)
    if job and job.abandoned:
        raise InterruptedError


def _serve(inbox: queue.SimpleQueue[Callable[[], object]]) -> None:
    while True:
        try:
            then = inbox.get(timeout=_IDLE_SECONDS)()
        except queue.Empty:
            with contextlib.suppress(ValueError):  # A caller has just claimed this thread.
                _idle.remove(inbox)
                return
            continue
        _idle.append(inbox)  # First, so that a caller in a loop finds this thread again.
        if callable(then):
            then()
        del then
