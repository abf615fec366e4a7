"""The one background thread on which all of a process's writers do their work.

Signal handlers run only on the main thread, so nothing here is ever interrupted. It is not an
asyncio loop, because handing that a callback takes several steps, between which an interrupt could
fall, and because `grpc.aio` cannot be used again in a forked child.
"""

import _thread
import heapq
import itertools
import logging
import os
import queue
import time
from collections.abc import Callable
from typing import TypeAlias

Callback: TypeAlias = Callable[[], object]

_log = logging.getLogger("ilstd")


class Loop:
    """Runs callbacks one at a time, in the order posted."""

    def __init__(self) -> None:
        self._reset()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset)

    def start(self) -> None:
        """Make sure that the thread runs."""
        if not self.running.locked():
            _thread.start_new_thread(self._run, ())

    def post(self, callback: Callback) -> None:
        """Run `callback` soon. Safe from any thread, signal handler or finaliser."""
        self._ready.put(callback)

    def call_at(self, due: float, callback: Callback) -> None:
        """Run `callback` once `time.monotonic()` reaches `due`. Only for the loop's own thread."""
        heapq.heappush(self._timers, (due, next(self._order), callback))

    def _reset(self) -> None:
        self.running = _thread.allocate_lock()
        self._ready: queue.SimpleQueue[Callback] = queue.SimpleQueue()
        self._timers: list[tuple[float, int, Callback]] = []
        self._order = itertools.count()

    def _run(self) -> None:
        if not self.running.acquire(blocking=False):
            return  # Two callers started a thread at once.
        while True:
            try:
                self._next()()
            except Exception:
                _log.exception("a background task of ilstd failed")

    def _next(self) -> Callback:
        while True:
            wait = self._timers[0][0] - time.monotonic() if self._timers else None
            if wait is not None and wait <= 0:
                return heapq.heappop(self._timers)[2]
            try:
                return self._ready.get(timeout=wait)
            except queue.Empty:
                continue


loop = Loop()
