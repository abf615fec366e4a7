"""Helper threads, for work that must be out of reach of the caller's interrupts or event loop.

Python runs signal handlers only on the main thread. Work on a helper thread therefore runs to its
end, whatever exception a handler raises in the thread that waits for it. The standard library's
events and pools will not do, since such an exception can leave their locks held.
"""

import _thread
import contextlib
import math
import os
import queue
import sys
import threading
import time
from collections.abc import Callable
from typing import Any, Generic, Self, TypeVar

Result = TypeVar("Result")

# An idle helper ends after this many seconds. Starting another costs about 0.1 ms.
_IDLE_SECONDS = 10.0
# On Windows no signal ends a wait for a lock, so waits are cut into pieces of this many seconds.
_WAIT_SLICE = 0.25

register_at_fork = getattr(os, "register_at_fork", lambda **_hooks: None)  # Windows never forks.
_idle: list[queue.SimpleQueue["Job[Any]"]] = []
_current = threading.local()
register_at_fork(after_in_child=_idle.clear)


class Latch:
    """An event that is set once, and that no interrupt can leave locked."""

    def __init__(self) -> None:
        self.is_set = False
        self._callbacks: list[Callable[[], object]] = []

    def set(self) -> None:
        """Release whoever waits."""
        self.is_set = True
        while self._callbacks:
            with contextlib.suppress(IndexError):  # Another thread has taken the last.
                self._callbacks.pop()()

    def then(self, callback: Callable[[], object]) -> None:
        """Call `callback` once, as soon as the latch is set, on whichever thread notices."""
        self._callbacks.append(callback)
        if self.is_set:
            self.set()

    def wait(self, seconds: float = math.inf) -> bool:
        """Wait until it is set or the time is up, and say whether it is set."""
        lock, deadline = _thread.allocate_lock(), time.monotonic() + seconds
        lock.acquire()
        self.then(lock.release)
        while not self.is_set and (left := deadline - time.monotonic()) > 0:
            lock.acquire(timeout=min(left, _WAIT_SLICE))
        return self.is_set


class Job(Latch, Generic[Result]):
    """A function to run on a helper thread. It is set once that has returned or raised."""

    def __init__(self, work: Callable[[], Result]) -> None:
        super().__init__()
        self._work, self._errors = work, list[BaseException]()
        self.abandoned = False
        """Set when the caller no longer waits. Long work calls `stop_if_abandoned`."""

    def start(self) -> Self:
        """Hand it to an idle helper, or else to a new one."""
        try:
            _idle.pop().put(self)
        except IndexError:
            (inbox := queue.SimpleQueue[Job[Any]]()).put(self)
            try:
                _thread.start_new_thread(_serve, (inbox,))
            except RuntimeError:  # Python 3.12 starts no thread for an exit handler.
                self._run()
                self.set()
        return self

    def result(self) -> Result:
        """What the function returned. If it raised, this raises the same."""
        if self._errors:
            raise self._errors.pop()  # If it stayed, its traceback would keep this job alive.
        return self._result

    def _run(self) -> None:
        _current.job = self
        try:
            self._result = self._work()
        except BaseException as error:
            self._errors.append(error)
        _current.job = None


def on_main_thread() -> bool:
    """Whether this is the thread that runs signal handlers."""
    return _thread.get_ident() == threading.main_thread().ident


def shielded(work: Callable[[], Result]) -> Result:
    """Call `work` where no signal handler can interrupt it, and wait for its outcome."""
    if not on_main_thread() or sys.is_finalizing():
        return work()
    job = Job(work)
    try:
        job.start().wait()
    except BaseException:
        job.abandoned = True
        raise
    return job.result()


def stop_if_abandoned() -> None:
    """Raise if the caller has stopped waiting for the job that this thread runs."""
    job = getattr(_current, "job", None)
    if job and job.abandoned:
        raise InterruptedError


def _serve(inbox: queue.SimpleQueue[Job[Any]]) -> None:
    while True:
        try:
            job = inbox.get(timeout=_IDLE_SECONDS)
        except queue.Empty:
            with contextlib.suppress(ValueError):  # A caller has just claimed this thread.
                _idle.remove(inbox)
                return
            continue
        job._run()
        _idle.append(inbox)  # First, so that a caller in a loop finds this thread again.
        job.set()
        del job
