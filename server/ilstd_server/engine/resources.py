"""What all the sessions of a server share."""

import asyncio
import functools
import time
from collections.abc import Callable, Coroutine, Iterable
from typing import Any, TypeVar

from ilstd_server.config import Config
from ilstd_server.engine.memory import Memory
from ilstd_server.engine.scheduler import Scheduler, Share
from ilstd_server.instruments import Instruments
from ilstd_server.storage.directory import DataDirectory
from ilstd_server.storage.journal import Journal

Result = TypeVar("Result")


class Resources:
    """The disk, the scheduler, the memory budget and the tasks. Make it on the event loop."""

    def __init__(self, config: Config) -> None:
        self.config, self.instruments = config, Instruments()
        self.directory = DataDirectory(config.data_dir)
        self.journal = Journal(self.directory.journal, self.instruments)
        self.memory = Memory(config.max_memory, self.start)
        self.scheduler, self.share = Scheduler(self.memory), Share()
        self._tasks: set[asyncio.Task[Any]] = set()

    async def work(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Run a job that belongs to no session."""
        return await self.scheduler.run(self.share, functools.partial(function, *arguments))

    def start(self, work: Coroutine[Any, Any, Result]) -> "asyncio.Task[Result]":
        """Run something that `settle` waits for."""
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._finished)
        return task

    async def start_each(self, works: Iterable[Coroutine[Any, Any, Any]], patience: float) -> None:
        """Start each when the last has ended or taken `patience` seconds, so none holds up all."""
        for work in works:
            await asyncio.wait([self.start(work)], timeout=patience)

    async def finish(self, change: Coroutine[Any, Any, Result]) -> Result:
        """Carry a change through to its end, even if the caller goes away."""
        return await asyncio.shield(self.start(change))

    async def settle(self, timeout: float) -> None:
        """Wait for all that was started, or for `timeout` seconds."""
        deadline = time.monotonic() + timeout
        while self._tasks and (left := deadline - time.monotonic()) > 0:
            await asyncio.wait(self._tasks, timeout=left)

    def _finished(self, task: "asyncio.Task[Any]") -> None:
        self._tasks.discard(task)
        if not task.cancelled():
            task.exception()  # A refusal that nobody is left to hear is no fault.
