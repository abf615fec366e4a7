"""What queries read: a session as of its last acknowledged change, or a later one.

Copying θ after every batch would cost more than a small batch does. So queries read the learner in
place while nothing changes it, and wait out a quick job. Only a job that is large, or that proves
slow, leaves them a copy first.
"""

import asyncio
import logging
import threading
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from ilstd_core.inference.intervals import Intervals
from ilstd_core.inference.value_function import ValueFunction
from ilstd_proto.sessions import SessionInfo
from ilstd_server.engine.machine import Attempt, Machine
from ilstd_server.engine.writers import Request
from ilstd_server.instruments import Instruments

_log = logging.getLogger(__name__)
Result = TypeVar("Result")
# Python's own objects for one session, which the learner does not count.
_OVERHEAD_BYTES = 2**15
# A copy with its stats costs about as much as learning this many rows, and one more for so many
# bytes of θ. A batch that is larger pays for one, and so is never seen in part.
_ROWS_PER_COPY, _BYTES_PER_ROW = 512, 4096
# The event loop waits this long for a quick job, and finds the stats of a session up to this size.
# Handing either to a thread costs about as much.
_LOOP_WAIT_SECONDS, _INLINE_STATS_BYTES = 0.0005, 2 * 2**20


class Published:
    """Any thread may read it, while the event loop or one job changes its machine."""

    def __init__(self, machine: Machine, earlier: SessionInfo, instruments: Instruments) -> None:
        self.machine, self._learner, self._instruments = machine, machine.learner, instruments
        self._lock, self._locked_by_job = threading.Lock(), False
        self._copy: ValueFunction | None = None
        self._info, self._is_described = replace(earlier, settings=self._learner.settings), False
        self.intervals: Intervals | None = None
        """Kept from when they are first asked for until the next change is complete."""
        self._measure()

    async def answer(self, ask: Callable[[ValueFunction], Result], *, small: bool) -> Result:
        """Answer a small question in place, and any other on a thread, from a copy."""
        if small:
            return await self._soon(lambda: ask(self._copy or self._learner.value_function()))
        return await asyncio.to_thread(lambda: ask(self._copy or self._locked(self._make_copy)))

    def info(self) -> SessionInfo:
        """Its description, which is found at most once for each change. It may wait."""
        return self._info if self._is_described else self._locked(self._describe)

    async def describe(self) -> SessionInfo:
        """`info`, for the event loop."""
        if self._is_described:
            return self._info
        if self.memory < _INLINE_STATS_BYTES:
            return await self._soon(self._describe)
        return await asyncio.to_thread(self.info)

    def solve_intervals(self) -> Intervals:
        """Set `intervals`, in a job that has the machine to itself."""
        self.intervals = found = self.intervals or self._learner.intervals()
        self._measure()
        return found

    def attempt(self, request: Request) -> Attempt | None:
        """`Machine.attempt`, on the event loop. None if that would have to wait for a reader."""
        if not self._lock.acquire(False):
            return None
        try:
            state, had_intervals = self._learner.state, self.intervals
            self._copy, self._is_described, self.intervals = None, False, None
            done = self.machine.attempt(request)
            if had_intervals or self._learner.state is not state:
                self._measure()
            return done
        finally:
            self._lock.release()

    def change(self, work: Callable[[], Result], rows: float) -> Result:
        """Change the machine, in a job whose `on_slow` is `freeze`. `rows` says how large it is."""
        if large := rows >= _ROWS_PER_COPY + self._theta_bytes / _BYTES_PER_ROW:
            self._make_copy()  # Readers need not wait for these.
            self._describe()
        self._locked_by_job = self._lock.acquire()
        try:
            if large:
                self.freeze()
            result = work()
            self._locked_by_job = self._locked_by_job or self._lock.acquire()
            self._copy, self._is_described, self.intervals = None, False, None
            self._measure()
            return result
        finally:
            if self._locked_by_job:
                self._locked_by_job = False
                self._lock.release()

    def freeze(self) -> None:
        """Leave readers a copy for the rest of the change that this thread is making."""
        if self._locked_by_job:
            self._make_copy()
            self._describe()
            self._locked_by_job = False
            self._lock.release()

    def _measure(self) -> None:
        self._theta_bytes = self._learner.state.weights.theta.nbytes
        beside = _OVERHEAD_BYTES + (self.intervals.memory if self.intervals else 0)
        self.memory: int = self._learner.memory + self._theta_bytes + beside
        """The bytes that the session takes, with a copy of θ."""

    def _make_copy(self) -> ValueFunction:
        self._copy = copy = self._copy or self._learner.value_function(lasting=True)
        return copy

    def _describe(self) -> SessionInfo:
        if not self._is_described:
            learner, before = self._learner, self._info
            self._instruments.add_timings(*learner.drain_timings())
            problem = learner.value_function().divergence
            if problem and problem != before.problem:
                _log.warning("session %s: %s", before.name, problem)
            stats, revision = learner.stats(), self.machine.revision
            self._info = replace(before, stats=stats, problem=problem, revision=revision)
            self._is_described = True
        return self._info

    def _locked(self, read: Callable[[], Result]) -> Result:
        with self._lock:
            return read()

    async def _soon(self, read: Callable[[], Result]) -> Result:
        """`_locked`, on the event loop unless that would have to wait for long."""
        if not self._lock.acquire(timeout=_LOOP_WAIT_SECONDS):
            return await asyncio.to_thread(self._locked, read)
        try:
            return read()
        finally:
            self._lock.release()
