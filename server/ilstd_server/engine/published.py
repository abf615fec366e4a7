"""What queries read: a session as of its last acknowledged change, or a later one.

Copying θ after every batch would cost more than a small batch does. So queries read the learner in
place while nothing changes it, and wait out a quick job. Only a job that is large, or that proves
slow, leaves them a copy first.
"""

import logging
import threading
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from ilstd_core.inference.intervals import Intervals
from ilstd_core.inference.value_function import ValueFunction
from ilstd_core.stats import Stats
from ilstd_server.engine.machine import Machine
from ilstd_server.engine.writers import Outcome, Request
from ilstd_server.monitoring.instruments import Instruments

_log = logging.getLogger(__name__)
Result = TypeVar("Result")
# Python's own objects for one session, which the learner does not count.
_OVERHEAD_BYTES = 2**15
# A copy with its stats costs about as much as learning this many rows, and one more for so many
# bytes of θ. A batch that is larger pays for one, and so is never seen in part.
_ROWS_PER_COPY, _BYTES_PER_ROW = 512, 4096
# The event loop waits this long for a quick job. Handing the read to a thread costs about as much.
_LOOP_WAIT_SECONDS = 0.0005
_TIMINGS = threading.Lock()  # The threads of all sessions add to the same histograms.


class Busy(Exception):
    """The learner is being changed, so a read that may not block must go to a thread."""


class Summary(NamedTuple):
    """What is said of a session in its description."""

    stats: Stats
    problem: str
    revision: int


class Published:
    """Any thread may read it, while one job at a time changes its machine."""

    def __init__(self, name: str, machine: Machine, instruments: Instruments) -> None:
        self._name, self._machine, self._instruments = name, machine, instruments
        self._live: ValueFunction | None = None
        self._was_diverged = False
        self._lock, self._locked_by_job = threading.Lock(), False
        self._copy: ValueFunction | None = None
        self._summary: Summary | None = None
        self.intervals: Intervals | None = None
        """Kept from when they are first asked for until the next change is complete."""
        self._refresh()

    def read(self, ask: Callable[[ValueFunction], Result], *, block: bool) -> Result:
        """Answer a small question. Changes wait meanwhile."""
        if not (copy := self._copy):
            self._acquire(block)
            try:
                if not (copy := self._copy):
                    return ask(self._live or self._look())
            finally:
                self._lock.release()
        return ask(copy)

    def lasting(self) -> ValueFunction:
        """A copy for a large question, which later ones share until the next change."""
        if copy := self._copy:
            return copy
        with self._lock:
            return self._make_copy()

    def summary(self, *, block: bool) -> Summary:
        """The stats, computed at most once for each change."""
        if summary := self._summary:
            return summary
        self._acquire(block)
        try:
            return self._make_summary()
        finally:
            self._lock.release()

    def solve_intervals(self) -> Intervals:
        """Set `intervals`, in a job that has the machine to itself."""
        if not self.intervals:
            self.intervals = self._machine.learner.intervals()
            self.memory += self.intervals.memory
        return self.intervals

    def attempt(self, request: Request) -> Outcome | Callable[[], Outcome] | None:
        """`Machine.attempt`, on the event loop. None if that would have to wait for a reader."""
        if self.intervals or not self._lock.acquire(False):
            return None
        try:
            self._live = self._copy = self._summary = None
            state, done = self._machine.learner.state, self._machine.attempt(request)
            if self._machine.learner.state is not state:
                self._measure()
            return done
        finally:
            self._lock.release()

    def change(self, work: Callable[[], Result], rows: float) -> Result:
        """Change the machine, in a job whose `on_slow` is `freeze`. `rows` says how large it is."""
        if large := rows >= _ROWS_PER_COPY + self._theta_bytes / _BYTES_PER_ROW:
            self._make_copy()
            self._make_summary()
        self._lock.acquire()  # Also waits for those who read in place.
        self._locked_by_job = True
        try:
            if large:
                self.freeze()
            result = work()
            if not self._locked_by_job:
                self._locked_by_job = self._lock.acquire()
            self._refresh()
        finally:
            self._unlock()
        return result

    def freeze(self) -> None:
        """Leave readers a copy for the rest of the change that this thread is making."""
        if self._locked_by_job:
            self._make_copy()
            self._make_summary()
            self._unlock()

    def _refresh(self) -> None:
        self._copy = self._summary = self.intervals = None
        self._look()
        self._measure()

    def _measure(self) -> None:
        learner = self._machine.learner
        self._theta_bytes = learner.state.weights.theta.nbytes
        self.memory: int = learner.memory + self._theta_bytes + _OVERHEAD_BYTES
        """The bytes that the session takes, with a copy of θ."""

    def _look(self) -> ValueFunction:
        live = self._live = self._machine.learner.value_function()
        if live.divergence and not self._was_diverged:
            _log.warning("session %s: %s", self._name, live.divergence)
        self._was_diverged = bool(live.divergence)
        return live

    def _make_copy(self) -> ValueFunction:
        copy = self._copy = self._copy or self._machine.learner.value_function(lasting=True)
        return copy

    def _make_summary(self) -> Summary:
        if not (summary := self._summary):
            learner = self._machine.learner
            with _TIMINGS:
                self._instruments.add_timings(*learner.drain_timings())
            divergence = self._look().divergence
            summary = self._summary = Summary(learner.stats(), divergence, self._machine.revision)
        return summary

    def _acquire(self, block: bool) -> None:
        if not self._lock.acquire(timeout=-1 if block else _LOOP_WAIT_SECONDS):
            raise Busy

    def _unlock(self) -> None:
        if self._locked_by_job:
            self._locked_by_job = False
            self._lock.release()
