"""The one scheduler: it runs jobs on threads, in turns of bounded length, and can stop them.

There is one place per core, and the next turn goes to the session that has had the least time. A
job yields where the core calls `pausing.pause`, and keeps its thread while it waits. A job that is
stuck between two such calls, in a library or on the disk, loses its place and runs on beside.
"""

import _thread
import asyncio
import contextlib
import heapq
import itertools
import os
import threading
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from ilstd_core import pausing
from ilstd_core.errors import Error
from ilstd_server.engine.memory import Loan, Memory

Result = TypeVar("Result")
# A newcomer waits about this many seconds, and each change of turn cools a cache.
_TURN_SECONDS = 0.01
# A job that has not paused for this long loses its place. Sooner would run more jobs than cores.
_STUCK_SECONDS = 0.05


@dataclass(eq=False)
class Share:
    """The jobs of one session, which get one share of the cores between them."""

    seconds: float = 0.0
    """The time that it has had, brought forward when the session returns from being idle."""
    stopped: Error | None = None
    """Once this is set, its jobs raise it at their next pause."""

    def check(self) -> None:
        """Raise if it has been stopped."""
        if self.stopped:
            raise type(self.stopped)(str(self.stopped))


class Scheduler:
    """Make it on the event loop."""

    def __init__(self, memory: Memory, cores: int | None = None) -> None:
        self.memory, self._loop = memory, asyncio.get_running_loop()
        allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else ()
        self._places = cores or len(allowed) or os.cpu_count() or 1
        self._lock, self._order = threading.Lock(), itertools.count()
        self._waiting: list[tuple[float, int, _Job]] = []
        self._running: set[_Job] = set()
        self._clock = 0.0  # The `Share.seconds` of the job that last got a turn.
        self._unfinished, self._watching = 0, False

    async def run(
        self, share: Share, work: Callable[[], Result], on_slow: Callable[[], None] | None = None
    ) -> Result:
        """Run `work` on a thread, which calls `on_slow` whenever it is about to wait."""
        self.leave(job := _Job(self, share, work, on_slow), queues=True)
        self._unfinished += 1
        if not self._watching:
            self._watch()
        try:
            await job.done.wait()
        finally:
            self._unfinished -= 1
        if job.errors:
            raise job.errors.pop()  # Or its traceback, which leads to the job, would make a cycle.
        result: Result = job.result
        return result

    def leave(self, job: "_Job", *, queues: bool = False) -> None:
        """Give up a job's place, if it has one, and fill the places that are free."""
        with self._lock:
            if job in self._running:
                self._running.remove(job)
                job.share.seconds += time.monotonic() - job.turn_began
            if queues:
                job.share.seconds = max(job.share.seconds, self._clock)
                heapq.heappush(self._waiting, (job.share.seconds, next(self._order), job))
            while self._waiting and len(self._running) < self._places:
                self._clock, _, job = heapq.heappop(self._waiting)
                self._running.add(job)
                job.begin_turn()

    def tell_loop(self, function: Callable[..., None], *arguments: Any) -> None:
        """Call a function on the event loop, unless the server has stopped without this job."""
        with contextlib.suppress(RuntimeError):
            self._loop.call_soon_threadsafe(function, *arguments)

    def _watch(self) -> None:
        for job in self._running.copy():
            if time.monotonic() - job.turn_began > _STUCK_SECONDS:
                self.leave(job)
        self._watching = bool(self._unfinished or self._waiting)
        if self._watching:
            self._loop.call_later(_TURN_SECONDS, self._watch)


class _Job:
    """One call on a thread of its own, and that thread's `pausing.Supervisor`."""

    def __init__(self, owner: Scheduler, share: Share, work: Any, on_slow: Any) -> None:
        self._scheduler, self.share, self._work, self._on_slow = owner, share, work, on_slow
        self.turn_began, self._turn, self._loans = 0.0, threading.Semaphore(0), list[Loan]()
        self.done, self.errors = asyncio.Event(), list[Exception]()
        self.result: Any = None

    def begin_turn(self) -> None:
        started, self.turn_began = self.turn_began, time.monotonic()
        if started:
            self._turn.release()
        else:  # `Thread.start` would hold up the event loop until the thread had run.
            _thread.start_new_thread(self._run, ())

    def pause(self) -> None:
        if time.monotonic() - self.turn_began > _TURN_SECONDS:
            self._become_slow()
            self._wait_for_turn()
        self.share.check()

    def borrow(self, size: int) -> None:
        self._become_slow()
        self._scheduler.leave(self)
        self._loans.append(loan := Loan(self, size))
        self._scheduler.tell_loop(self._scheduler.memory.lend, loan)
        while not (loan.granted.wait(_STUCK_SECONDS) or self.share.stopped):
            pass
        self._wait_for_turn()
        if self.share.stopped:
            self.repay(size)
            self.share.check()

    def repay(self, size: int) -> None:
        self._scheduler.tell_loop(self._scheduler.memory.repay, self._loans.pop())

    def _become_slow(self) -> None:
        on_slow, self._on_slow = self._on_slow, None
        if on_slow:
            on_slow()  # Any pause in there must not call it again.
            self._on_slow = on_slow

    def _wait_for_turn(self) -> None:
        self._scheduler.leave(self, queues=True)
        self._turn.acquire()

    def _run(self) -> None:
        pausing.supervise(self)
        try:
            self.share.check()
            self.result = self._work()
        except Exception as error:
            traceback.clear_frames(error.__traceback__)  # They hold the work's arrays.
            self.errors.append(error)
        self._scheduler.leave(self)
        self._scheduler.tell_loop(self.done.set)
