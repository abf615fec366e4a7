"""The one scheduler: it runs jobs on threads, in turns of bounded length, and can stop them.

A job starts in the quick lane, where one thread runs many small jobs in a row, so they share one
hand-over and do not compete for the GIL. A job that outlasts its turn moves to the slow lane, which
has one place per core and gives the next turn to the session that has had the least time.

A job yields where the core calls `pausing.pause`, and keeps its thread while it waits. A job that
is stuck between two such calls, in a library or on the disk, loses its place and runs on beside.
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

# CPU seconds after which a job is slow. More delays the small jobs behind it; less sends the
# first refinements of small sessions to threads of their own, where they fight over the GIL.
_QUICK_SECONDS = 0.01
# A turn in the slow lane. A newcomer waits about this long, and each change of turn cools a cache.
_TURN_SECONDS = 0.01
# How often to look for jobs that have not paused, and how many of their turns they may overrun.
_WATCH_SECONDS, _OVERRUN = 0.01, 5
# Finished jobs are handed to the loop together, but none waits longer than this for company.
_GATHER_SECONDS = 0.004
# How soon a job that waits for memory notices that it has been stopped.
_STOP_CHECK_SECONDS = 0.05


@dataclass(eq=False)
class Share:
    """The jobs of one session, which get one share of the cores between them."""

    seconds: float = 0.0
    """Time in the slow lane, brought forward when the session returns from being idle."""
    slow: bool = False
    """Whether its last job was slow, as the next one then probably is."""
    jobs: set["Job"] = field(default_factory=set)

    def stop(self, reason: Error) -> None:
        """Make its present jobs raise `reason` at their next pause."""
        for job in self.jobs:
            job.stopped = reason


@dataclass(eq=False)
class _Lane:
    places: int
    turn_seconds: float
    waiting: list[tuple[float, int, "Job"]] = field(default_factory=list)
    running: set["Job"] = field(default_factory=set)
    clock: float = 0.0  # The `Share.seconds` of the job that last got a turn.


class Job:
    """One call on a worker thread. It is that thread's `pausing.Supervisor` meanwhile."""

    result: Any = None
    error: Exception | None = None
    stopped: Error | None = None
    lane: _Lane | None = None  # Where it has a place, if anywhere.
    turn_began = cpu_seconds = 0.0
    resume: "threading.Lock | None" = None  # Once it has had to wait: released to wake it.
    _cpu_at_start = 0.0
    _is_slow = False

    def __init__(
        self,
        scheduler: "Scheduler",
        share: Share,
        work: Callable[[], Any],
        done: Callable[["Job"], None],
        on_slow: Callable[[], None] | None,
    ) -> None:
        self._scheduler, self.share, self.done = scheduler, share, done
        self._work: Callable[[], Any] | None = work
        self._on_slow = on_slow

    def run(self) -> None:
        """Do the work, and keep its outcome."""
        work, self._work, self._cpu_at_start = self._work, None, time.thread_time()
        assert work
        pausing.supervise(self)
        try:
            self._check()
            self.result = work()
        except Exception as error:
            self.error = error
        pausing.supervise(None)
        self.cpu_seconds = time.thread_time() - self._cpu_at_start
        self.share.slow = self.cpu_seconds > _QUICK_SECONDS

    def pause(self) -> None:
        """Pass the turn if it is over."""
        self._check()
        if not self._is_slow:
            if self.lane and time.thread_time() - self._cpu_at_start < _QUICK_SECONDS:
                return
            self._become_slow()
        lane = self.lane
        if lane is not self._scheduler.slow or time.monotonic() - self.turn_began > _TURN_SECONDS:
            self._scheduler.wait_for_turn(self)
            self._check()

    def borrow(self, size: int) -> None:
        """Wait for memory, without holding a place."""
        self._become_slow()
        self._scheduler.leave(self)
        loan = Loan(self, size)
        self._scheduler.tell_loop(self._scheduler.memory.lend, loan)
        while not (loan.granted.wait(_STOP_CHECK_SECONDS) or self.stopped):
            pass
        try:
            self.pause()
        except Error:
            self.repay(size)
            raise

    def repay(self, size: int) -> None:
        """End the job's latest loan."""
        self._scheduler.tell_loop(self._scheduler.memory.repay, self)

    def _become_slow(self) -> None:
        if not self._is_slow:
            self._is_slow = True
            if self._on_slow:
                self._on_slow()

    def _check(self) -> None:
        if self.stopped:
            raise type(self.stopped)(str(self.stopped))


class Scheduler:
    """Make it on the event loop. Only `submit` is for callers; the rest is for its jobs."""

    def __init__(self, memory: Memory, cores: int | None = None) -> None:
        self.memory, self._loop = memory, asyncio.get_running_loop()
        self.quick, self.slow = _Lane(1, _QUICK_SECONDS), _Lane(cores or _cores(), _TURN_SECONDS)
        self._lock, self._order = threading.Lock(), itertools.count()
        self._idle_threads: list[queue.SimpleQueue[Job]] = []
        self._finished: list[Job] = []
        self._first_finished_at, self._delivery_due = 0.0, False
        self._unfinished, self._watching = 0, False

    def submit(
        self,
        share: Share,
        work: Callable[[], Any],
        done: Callable[[Job], None],
        *,
        slow: bool = False,
        on_slow: Callable[[], None] | None = None,
    ) -> None:
        """Run `work` on a thread, then `done` on the loop.

        `slow` is a hint that it will outlast a quick turn. `on_slow` is called on its thread, at a
        pause, before it first waits or once it has proved slow.
        """
        job = Job(self, share, work, done, on_slow)
        share.jobs.add(job)
        self._unfinished += 1
        with self._lock:
            self._enqueue(job, self.slow if slow or share.slow else self.quick)
            self._fill_places()
        if not self._watching:
            self._watching = True
            self._loop.call_later(_WATCH_SECONDS, self._watch)

    def wait_for_turn(self, job: Job) -> None:
        """Give up the job's place, and return when it has one in the slow lane."""
        if not job.resume:
            job.resume = threading.Lock()
            job.resume.acquire()
        with self._lock:
            self._vacate(job)
            self._enqueue(job, self.slow)
            self._fill_places()
        job.resume.acquire()

    def leave(self, job: Job) -> None:
        """Give up the job's place."""
        with self._lock:
            self._vacate(job)
            self._fill_places()

    def tell_loop(self, function: Callable[..., None], *arguments: Any) -> None:
        """Call a function on the event loop, unless the server has stopped without this job."""
        with contextlib.suppress(RuntimeError):
            self._loop.call_soon_threadsafe(function, *arguments)

    def _enqueue(self, job: Job, lane: _Lane) -> None:
        rank = 0.0
        if lane is self.slow:
            rank = job.share.seconds = max(job.share.seconds, lane.clock)
        heapq.heappush(lane.waiting, (rank, next(self._order), job))

    def _vacate(self, job: Job) -> None:
        if lane := job.lane:
            lane.running.remove(job)
            job.lane = None
            if lane is self.slow:
                job.share.seconds += time.monotonic() - job.turn_began

    def _fill_places(self, *, take_one: bool = False) -> Job | None:
        """Give each free place to a waiting job. Returns one for this thread, if `take_one`."""
        taken = None
        for lane in (self.quick, self.slow):
            while lane.waiting and len(lane.running) < lane.places:
                lane.clock, _, job = heapq.heappop(lane.waiting)
                lane.running.add(job)
                job.lane, job.turn_began = lane, time.monotonic()
                if job.resume:
                    job.resume.release()
                elif take_one and not taken:
                    taken = job
                else:
                    (self._idle_threads.pop() if self._idle_threads else self._new_thread()).put(
                        job
                    )
        return taken

    def _new_thread(self) -> "queue.SimpleQueue[Job]":
        inbox: queue.SimpleQueue[Job] = queue.SimpleQueue()
        threading.Thread(target=self._serve, args=[inbox], name="worker", daemon=True).start()
        return inbox

    def _serve(self, inbox: "queue.SimpleQueue[Job]") -> None:
        job, stays = None, True
        while stays:
            job = job or inbox.get()
            job.run()
            with self._lock:
                self._vacate(job)
                now = time.monotonic()
                if not self._finished:
                    self._first_finished_at = now
                self._finished.append(job)
                job = self._fill_places(take_one=True)
                more_soon = job and job.lane is self.quick
                gathers = more_soon and now - self._first_finished_at < _GATHER_SECONDS
                delivers = not (gathers or self._delivery_due)
                self._delivery_due |= delivers
                if not job and (stays := len(self._idle_threads) <= 2 * self.slow.places):
                    self._idle_threads.append(inbox)
            if delivers:
                self.tell_loop(self._deliver)

    def _deliver(self) -> None:
        with self._lock:
            finished, self._finished, self._delivery_due = self._finished, [], False
        self._unfinished -= len(finished)
        for job in finished:
            job.share.jobs.remove(job)
            self._loop.call_soon(job.done, job)

    def _watch(self) -> None:
        now = time.monotonic()
        with self._lock:
            for lane in (self.quick, self.slow):
                for job in list(lane.running):
                    if now - job.turn_began > _OVERRUN * lane.turn_seconds:
                        self._vacate(job)
            self._fill_places()
        self._deliver()
        self._watching = self._unfinished > 0
        if self._watching:
            self._loop.call_later(_WATCH_SECONDS, self._watch)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
