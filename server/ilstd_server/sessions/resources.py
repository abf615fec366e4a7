"""What all the sessions of a server share."""

import asyncio
import contextlib
import os
import sys
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from ilstd_core.limits import exceeded, size_text
from ilstd_server.config import Config
from ilstd_server.monitoring.instruments import Instruments
from ilstd_server.storage.directory import DataDirectory
from ilstd_server.storage.journal import Journal

Result = TypeVar("Result")
# Far more than the cores, so that sessions with slow steps share them instead of queueing others.
_WORKERS = 64
_WORKER_NICENESS = 10
_TRIALS_AT_ONCE = 2


class Resources:
    """The disk, the worker threads and the memory budget."""

    def __init__(self, config: Config) -> None:
        self.config, self.instruments = config, Instruments()
        self.directory = DataDirectory(config.data_dir)
        self.journal = Journal(self.directory.journal, self.instruments)
        self.memory = 0
        """The bytes that sessions hold, or may once their admitted batches are learnt."""
        self.trials = asyncio.Semaphore(_TRIALS_AT_ONCE)
        """Held while a batch is tried for size, which can take as much memory as a session."""
        self._workers = ThreadPoolExecutor(_WORKERS, "worker", _give_way_to_queries)
        self._tasks: set[asyncio.Task[Any]] = set()

    def check_memory(self, size: int) -> None:
        """Refuse to let the sessions grow by `size` if that passes the server's limit."""
        if size and self.memory + size > self.config.max_memory:
            cause = f"the sessions together could grow to {size_text(self.memory + size)}"
            raise exceeded(
                "memory", f"{cause}, over the limit of {size_text(self.config.max_memory)}"
            )

    def work(self, function: Callable[..., Result], *arguments: Any) -> "asyncio.Future[Result]":
        """Run a kernel or disk work on a thread."""
        return asyncio.get_running_loop().run_in_executor(self._workers, function, *arguments)

    def start(self, work: Coroutine[Any, Any, Result]) -> "asyncio.Task[Result]":
        """Run something that `close` waits for."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._finished)
        return task

    async def finish(self, change: Coroutine[Any, Any, Result]) -> Result:
        """Carry a change through to its end, even if the caller goes away."""
        return await asyncio.shield(self.start(change))

    async def settle(self) -> None:
        """Wait for all that was started."""
        while self._tasks:
            await asyncio.wait(self._tasks)

    async def close(self) -> None:
        """Finish all work, and close the journal."""
        await self.settle()
        await self.journal.close()
        self._workers.shutdown()

    def _finished(self, task: "asyncio.Task[Any]") -> None:
        self._tasks.discard(task)
        if not task.cancelled():
            task.exception()  # A refusal that nobody is left to hear is no fault.


def _give_way_to_queries() -> None:
    """On Linux a thread has its own priority, so the event loop can pre-empt busy learners."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), _WORKER_NICENESS)
