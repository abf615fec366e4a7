"""The one scheduler: it runs jobs on threads, in turns of bounded length, and can stop them.

There is one place per core, and the next turn goes to the session that has had the least time. A
job yields where the core calls `pausing.pause`, and keeps its thread while it waits. A job that is
stuck between two such calls, in a library or on the disk, loses its place and runs on beside.
"""

import asyncio
import contextlib
import heapq
import itertools
import os
import queue
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ilstd_core import pausing
from ilstd_core.errors import Error
from ilstd_server.engine.memory import Loan, Memory

# A newcomer waits about this many seconds, and each change of turn cools a cache.
_TURN_SECONDS = 0.01
# A job that has not paused for this long loses its place. Sooner would run more jobs than cores.
_STUCK_SECONDS = 0.05


@dataclass(eq=False)
class Share:
    """The jobs of one session, which get one share of the cores between them."""

    seconds: float = 0.0
    """The time that it has had, brought forward when the session returns from being idle."""
    jobs: set["Job"] = field(default_factory=set)

    def stop(self, reason: Error) -> None:
        """Make its present jobs raise `reason` at their next pause."""
        for job in self.jobs:
            job.stopped = reason


@dataclass(eq=False)
class Job:
    """One call on a worker thread. It is that thread's `pausing.Supervisor` meanwhile."""

    scheduler: "Scheduler"
    share: Share
    work: Callable[[], Any] | None
    done: Callable[["Job"], None]
    on_slow: Callable[[], None] | None
    result: Any = None
    error: Exception | None = None
    stopped: Error | None = None
    turn_began: float = 0.0
    cpu_seconds: float = 0.0
    resume: threading.Semaphore | None = None  # Once it has had to wait: released to wake it.

    def run(self) -> None:
        """Do the work, and keep its outcome."""
        work, self.work, began = self.work, None, time.thread_time()
        assert work
        pausing.supervise(self)
        try:
            self._check()
            self.result = work()
        except Exception as error:
            self.error = error
        pausing.supervise(None)
        self.cpu_seconds = time.thread_time() - began

    def pause(self) -> None:
        """Pass the turn if it is over."""
        if time.monotonic() - self.turn_began > _TURN_SECONDS:
            self._become_slow()
            self.scheduler.wait_for_turn(self)
        self._check()

    def borrow(self, size: int) -> None:
        """Wait for memory, without holding a place."""
        self._become_slow()
        self.scheduler.leave(self)
        loan = Loan(self, size)
        self.scheduler.tell_loop(self.scheduler.memory.lend, loan)
        while not (loan.granted.wait(_STUCK_SECONDS) or self.stopped):
            pass
        self.scheduler.wait_for_turn(self)
        if self.stopped:
            self.repay(size)
            self._check()

    def repay(self, size: int) -> None:
        """End the job's latest loan."""
        self.scheduler.tell_loop(self.scheduler.memory.repay, self)

    def _become_slow(self) -> None:
        on_slow, self.on_slow = self.on_slow, None
        if on_slow:
            on_slow()

    def _check(self) -> None:
        if self.stopped:
            raise type(self.stopped)(str(self.stopped))


class Scheduler:
    """Make it on the event loop. Only `submit` is for callers; the rest is for its jobs."""

    def __init__(self, memory: Memory, cores: int | None = None) -> None:
        self.memory, self._loop = memory, asyncio.get_running_loop()
        self._places = cores or _cores()
        self._lock, self._order = threading.Lock(), itertools.count()
        self._waiting: list[tuple[float, int, Job]] = []
        self._running: set[Job] = set()
        self._clock = 0.0  # The `Share.seconds` of the job that last got a turn.
        self._idle_threads: list[queue.SimpleQueue[Job]] = []
        self._unfinished, self._watching = 0, False

    def submit(
        self,
        share: Share,
        work: Callable[[], Any],
        done: Callable[[Job], None],
        on_slow: Callable[[], None] | None = None,
    ) -> None:
        """Run `work` on a thread, then `done` on the loop.

        `on_slow` is called on that thread before the job first waits, for a turn or for memory.
        """
        share.jobs.add(job := Job(self, share, work, done, on_slow))
        self._unfinished += 1
        self.leave(job, queues=True)
        if not self._watching:
            self._watch()

    def wait_for_turn(self, job: Job) -> None:
        """Give up the job's place, and return when it has one again."""
        job.resume = job.resume or threading.Semaphore(0)
        self.leave(job, queues=True)
        job.resume.acquire()

    def leave(self, job: Job, *, queues: bool = False) -> None:
        """Give up the job's place, if it has one."""
        with self._lock:
            self._vacate(job)
            if queues:
                job.share.seconds = max(job.share.seconds, self._clock)
                heapq.heappush(self._waiting, (job.share.seconds, next(self._order), job))
            self._fill_places()

    def tell_loop(self, function: Callable[..., None], *arguments: Any) -> None:
        """Call a function on the event loop, unless the server has stopped without this job."""
        with contextlib.suppress(RuntimeError):
            self._loop.call_soon_threadsafe(function, *arguments)

    def _vacate(self, job: Job) -> None:
        if job in self._running:
            self._running.remove(job)
            job.share.seconds += time.monotonic() - job.turn_began

    def _fill_places(self) -> None:
        while self._waiting and len(self._running) < self._places:
            self._clock, _, job = heapq.heappop(self._waiting)
            self._running.add(job)
            job.turn_began = time.monotonic()
            if job.resume:
                job.resume.release()
            elif self._idle_threads:
                self._idle_threads.pop().put(job)
            else:
                threading.Thread(target=self._serve, args=[[job]], name="job", daemon=True).start()

    def _serve(self, first: list[Job]) -> None:
        """A thread keeps its arguments, so its first job comes in a list."""
        inbox, job = queue.SimpleQueue[Job](), first.pop()
        while True:
            job.run()
            with self._lock:
                if stays := len(self._idle_threads) <= 2 * self._places:
                    self._idle_threads.append(inbox)
            self.leave(job)
            self.tell_loop(self._deliver, job)
            del job  # An idle thread holds no result.
            if not stays:
                return
            job = inbox.get()

    def _deliver(self, job: Job) -> None:
        self._unfinished -= 1
        job.share.jobs.remove(job)
        job.done(job)

    def _watch(self) -> None:
        with self._lock:
            for job in [*self._running]:
                if time.monotonic() - job.turn_began > _STUCK_SECONDS:
                    self._vacate(job)
            self._fill_places()
        self._watching = self._unfinished > 0
        if self._watching:
            self._loop.call_later(_TURN_SECONDS, self._watch)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
