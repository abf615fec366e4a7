"""What all the sessions of a server share."""

import asyncio
import functools
import time
from collections.abc import Callable, Coroutine, Iterable
from typing import Any, TypeVar

from ilstd_server.config import Config
from ilstd_server.engine.memory import Memory
from ilstd_server.engine.scheduler import Job, Scheduler, Share
from ilstd_server.engine.ticks import Ticks
from ilstd_server.monitoring.instruments import Instruments
from ilstd_server.storage.directory import DataDirectory
from ilstd_server.storage.journal import Journal

Result = TypeVar("Result")


class Resources:
    """The disk, the ticks, the scheduler and the memory budget. Make it on the event loop."""

    def __init__(self, config: Config) -> None:
        self.config, self.instruments = config, Instruments()
        self.directory = DataDirectory(config.data_dir)
        self.journal = Journal(self.directory.journal, self.instruments)
        self.memory = Memory(config.max_memory, self.start)
        self.scheduler, self.ticks = Scheduler(self.memory), Ticks(self.journal)
        self.share = Share()
        """For jobs that belong to no session."""
        self._tasks: set[asyncio.Task[Any]] = set()

    def work(
        self, function: Callable[..., Result], *arguments: Any, share: Share | None = None
    ) -> "asyncio.Future[Result]":
        """Run a kernel or disk work as a job."""
        future: asyncio.Future[Result] = asyncio.Future()
        work, done = functools.partial(function, *arguments), functools.partial(resolve, future)
        self.scheduler.submit(share or self.share, work, done)
        return future

    def start(self, work: Coroutine[Any, Any, Result]) -> "asyncio.Task[Result]":
        """Run something that `settle` waits for."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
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


def resolve(future: "asyncio.Future[Any]", job: Job) -> None:
    """Give a future the outcome of a job."""
    if future.cancelled():
        return
    if error := job.error:
        job.error = None  # Its traceback leads back to the job, and holds the work's arrays.
        future.set_exception(error)
    else:
        future.set_result(job.result)
