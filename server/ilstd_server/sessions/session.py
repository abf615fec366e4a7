"""A served session: what it has published, and the changes that need it to themselves."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator, Callable
from typing import NamedTuple, TypeVar

from ilstd_core.errors import Damaged, Error, NotFound, StorageFailed
from ilstd_core.features import Indices
from ilstd_core.learning.value_function import ValueFunction
from ilstd_core.stats import DISCONTINUITY_WARNING, UNOPENED, Stats
from ilstd_core.stored.checkpoint import Checkpoint
from ilstd_proto.sessions import SessionInfo
from ilstd_server.sessions.machine import Machine
from ilstd_server.sessions.recovery import Recovered
from ilstd_server.sessions.resources import Resources
from ilstd_server.sessions.writers import Writers
from ilstd_server.storage.journal import Kind, Record

_log = logging.getLogger(__name__)
Result = TypeVar("Result")


class Published(NamedTuple):
    """What queries read. It is replaced whole, and never changed."""

    value_function: ValueFunction
    stats: Stats
    revision: int

    @classmethod
    def of(cls, machine: Machine) -> "Published":
        """Copy it out of a machine that nothing else is using."""
        learner = machine.learner
        return cls(learner.value_function(lasting=True), learner.stats(), machine.revision)


class Unopened(NamedTuple):
    """A session that could not be read. Its files are left as they are."""

    name: str
    uid: str
    fault: Error


class Session:
    """Owned by the event loop. Its machine is used by one worker thread at a time."""

    def __init__(self, name: str, uid: str, start: Recovered, shared: Resources) -> None:
        self.name, self.uid, self.machine, self.shared = name, uid, start.machine, shared
        self.settings = self.machine.learner.settings
        self.writers = Writers(self.machine.writers, shared.config.limits.writers)
        self.published = Published.of(self.machine)
        self.journalled = self.machine.revision
        self.fault: Error | None = None
        """Set once the session is deleted, or has failed."""
        self.gate = asyncio.Lock()
        """Held while a change is admitted and journalled."""
        self.learning: asyncio.Task[None] | None = None
        """The last changes that were journalled, being applied."""
        self.checkpointed, self.unsaved_bytes = start.checkpointed, start.replayed_bytes
        self.unsaved_since = time.monotonic() if self.journalled > start.checkpointed else None
        self._saving = asyncio.Lock()

    def check(self) -> None:
        """Raise if the session can no longer be used."""
        if self.fault:
            raise type(self.fault)(str(self.fault))

    async def settled(self) -> None:
        """Wait until all that is journalled has been applied."""
        if self.learning:
            await self.learning

    async def journal(self, records: list[Record], request_id: str = "") -> None:
        """Make the session's next records durable. Hold `gate`."""
        await self.shared.journal.append(records, request_id)
        self.journalled = records[-1].revision
        self.unsaved_bytes += sum(len(record.payload) for record in records)
        self.unsaved_since = self.unsaved_since or time.monotonic()

    async def apply(self, change: Callable[[], Result]) -> Result:
        """Change the machine on a worker thread, and publish the result."""
        durable = self.journalled

        def work() -> tuple[Result, Published]:
            self.shared.directory.witness(self.uid, durable)
            return change(), Published.of(self.machine)

        self.check()
        try:
            result, published = await self.shared.work(work)
        except Exception as error:
            _log.exception("session %s is set aside until the server restarts", self.name)
            self.fail(Damaged(f"session {self.name!r} failed ({error!r}); a restart reopens it"))
            self.check()
            raise
        self.shared.instruments.add_timings(*self.machine.learner.drain_timings())
        self._publish(published)
        return result

    def fail(self, fault: Error) -> None:
        """Refuse all further use, and end the streams."""
        self.fault = fault
        for stream in self.writers.streams.values():
            stream.end(fault)

    async def reset(self, request_id: str) -> None:
        """Forget what was learnt."""
        await self._change(Kind.RESET, bytes, request_id)

    async def solve(self, ridge: float | None, request_id: str) -> None:
        """Set the weights to the solution."""
        await self._change(Kind.SOLVE, lambda: self.machine.solution(ridge), request_id)

    async def make_way(self, writer: str, lanes: Indices) -> None:
        """Evict absent writers if that lets `writer` have these lanes. Hold `gate`, settled."""
        held = self.machine.learner.lanes
        excess = held.count + held.unknown(writer, lanes).size - self.shared.config.limits.lanes
        if evicted := self.writers.to_evict(excess, held.count_of):
            records = [
                Record(self.uid, self.journalled + offset, Kind.CLOSE, each)
                for offset, each in enumerate(evicted, 1)
            ]
            await self.journal(records)
            await self.apply(lambda: list(map(self.machine.apply, records)))
            self.writers.numbers = dict(self.machine.writers)
            _log.info("session %s: %d absent writers evicted for lanes", self.name, len(evicted))

    async def capture(self) -> Checkpoint:
        """A copy of the session. Its ingest waits while this is taken; its queries do not."""
        async with self._alone():
            return await self.shared.work(self.machine.capture, self.name, self.uid)

    async def checkpoint(self) -> None:
        """Write a checkpoint if anything has changed, keeping the previous one and its records."""
        shared = self.shared
        async with self._saving:
            if self.journalled == self.checkpointed:
                return
            began, saved_bytes, previous = time.monotonic(), self.unsaved_bytes, self.checkpointed
            contents = await self.capture()
            revision = contents.header["session"]["revision"]
            try:
                await shared.work(shared.directory.write, self.uid, revision, contents)
                del contents
                self.checkpointed, self.unsaved_bytes = revision, self.unsaved_bytes - saved_bytes
                self.unsaved_since = began if self.journalled > revision else None
                await shared.work(shared.directory.keep_only, self.uid, revision, previous)
            except OSError as error:
                shared.instruments.checkpoint_failures += 1
                raise StorageFailed(f"cannot write a checkpoint: {error.strerror}") from None
            await shared.journal.trim(self.uid, previous)
            shared.instruments.checkpoint.observe(time.monotonic() - began)

    @contextlib.asynccontextmanager
    async def retiring(self) -> AsyncIterator[None]:
        """Hold everything else off, and end the session if the block succeeds."""
        async with self._saving, self.gate:
            await self.settled()
            yield
            self.fail(NotFound(f"session {self.name!r} was deleted"))

    @contextlib.asynccontextmanager
    async def _alone(self) -> AsyncIterator[None]:
        async with self.gate:
            await self.settled()
            self.check()
            yield

    async def _change(self, kind: Kind, payload: Callable[[], bytes], request_id: str) -> None:
        async with self._alone():
            if self.shared.journal.remembers(request_id):
                return
            record = Record(
                self.uid, self.journalled + 1, kind, "", await self.shared.work(payload)
            )
            await self.journal([record], request_id)
            await self.apply(lambda: self.machine.apply(record))
            _log.info("session %s: %s", self.name, kind)

    def _publish(self, new: Published) -> None:
        old, self.published = self.published, new
        self.shared.memory += new.stats.memory - old.stats.memory
        if new.value_function.divergence and not old.value_function.divergence:
            _log.warning("session %s: %s", self.name, new.value_function.divergence)
        if new.stats.discontinuities and not old.stats.discontinuities:
            _log.warning("session %s: %s", self.name, DISCONTINUITY_WARNING)


def describe(entry: Session | Unopened, shared: Resources) -> SessionInfo:
    """What clients are told of a session."""
    name, uid, limits = entry.name, entry.uid, shared.config.limits
    if isinstance(entry, Unopened) or entry.fault:
        return SessionInfo(name, uid, None, Stats(state=UNOPENED), limits, str(entry.fault), 0)
    function, stats, revision = entry.published
    return SessionInfo(name, uid, entry.settings, stats, limits, function.divergence, revision)
