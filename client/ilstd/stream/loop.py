"""The one background thread on which all of a process's writers do their work.

Signal handlers run only on the main thread, so nothing here is ever interrupted. It is not an
asyncio loop, because handing that a callback takes several steps, between which an interrupt could
fall, and because `grpc.aio` cannot be used again in a forked child.
"""

import _thread
import heapq
import itertools
import logging
import queue
import time
from collections import deque
from collections.abc import Callable
from typing import TypeAlias

from ilstd.threads import register_at_fork

Callback: TypeAlias = Callable[[], object]

_log = logging.getLogger("ilstd")
# A round gathers callbacks for at least and at most this many seconds, and for this long for each
# one in the last round. Shorter would cut the lag, and cost more frames and ticks.
_LINGER, _LONGEST_LINGER, _LINGER_EACH = 0.002, 0.025, 0.001


class Loop:
    """Runs callbacks one at a time, in the order posted."""

    def __init__(self) -> None:
        self._reset()
        register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self.running = _thread.allocate_lock()
        self._ready: queue.SimpleQueue[Callback] = queue.SimpleQueue()
        self._timers: list[tuple[float, int, Callback]] = []
        self._order = itertools.count()
        self._gathered: deque[Callback] = deque()
        self.round, self._linger = 1, _LINGER
        self._timed = 0  # The latest round that has a timer.

    def start(self) -> None:
        """Make sure that the thread runs."""
        if not self.running.locked():
            _thread.start_new_thread(self._run, ())

    def post(self, callback: Callback) -> None:
        """Run `callback` soon. Safe from any thread, signal handler or finaliser."""
        self._ready.put(callback)

    def post_to_round(self, callback: Callback) -> int:
        """Like `post`, but with all others of the next few milliseconds, to make one frame.

        While `round` has the number that this returns, the callback is yet to run. Only the loop
        changes that number, so an interrupt or a race here can at worst cause an extra round.
        """
        number = self.round
        self._gathered.append(callback)
        if self._timed != (current := self.round):
            self.post(lambda: self.call_at(time.monotonic() + self._linger, self._run_round))
            self._timed = current
        return number

    def call_at(self, due: float, callback: Callback) -> None:
        """Run `callback` once `time.monotonic()` reaches `due`. Only for the loop's own thread."""
        heapq.heappush(self._timers, (due, next(self._order), callback))

    def _run_round(self) -> None:
        self.round += 1
        count = len(self._gathered)
        self._linger = min(max(_LINGER, count * _LINGER_EACH), _LONGEST_LINGER)
        for _ in range(count):
            self._gathered.popleft()()

    def _run(self) -> None:
        if not self.running.acquire(blocking=False):
            return  # Two callers started a thread at once.
        while True:
            wait = self._timers[0][0] - time.monotonic() if self._timers else None
            try:
                if wait is not None and wait <= 0:
                    heapq.heappop(self._timers)[2]()
                else:
                    self._ready.get(timeout=wait)()
            except queue.Empty:
                pass  # A timer is due.
            except Exception:
                _log.exception("a background task of ilstd failed")


loop = Loop()
