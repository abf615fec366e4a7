"""A served session: loading and unloading it, and the work that needs it to itself."""

import asyncio
import contextlib
import logging
import math
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from ilstd_core import pausing
from ilstd_core.errors import Damaged, Error, NotFound, StorageFailed, Unavailable
from ilstd_core.inference.intervals import Intervals
from ilstd_core.settings import Settings
from ilstd_core.stats import RECOVERING, UNOPENED, Stats
from ilstd_core.stored.checkpoint import Checkpoint
from ilstd_proto.sessions import SessionInfo
from ilstd_server.engine.admission import Admission
from ilstd_server.engine.decoding import Decoder
from ilstd_server.engine.machine import Attempt, Machine
from ilstd_server.engine.published import Published
from ilstd_server.engine.recovery import Recovered, recover
from ilstd_server.engine.resources import Resources
from ilstd_server.engine.scheduler import Share
from ilstd_server.engine.writers import Request, Writers
from ilstd_server.process import return_freed_memory
from ilstd_server.storage.records import Kind, Record

_log = logging.getLogger(__name__)
Result = TypeVar("Result")
# A checkpoint holds an entry of A in 12 bytes, where a hashed column takes about twice that.
MEMORY_PER_STORED_BYTE = 2


class Session:
    """Owned by the event loop, though any thread may call `info` and `backlog`."""

    def __init__(self, name: str, uid: str, shared: Resources) -> None:
        self.name, self.uid, self.shared, self._share = name, uid, shared, Share()
        self.settings: Settings | None = None
        self.decoder: Decoder | None = None
        """This and the settings are known once the session has been recovered."""
        self.published: Published | None = None
        """None while the session is not loaded."""
        self.admission: Admission | None = None
        """None then too, and from a failure of the journal until the next `exclusive`."""
        self.writers = Writers(uid, shared.config.limits.writers)
        self.waiting, self.in_flight = deque[Request](), deque[Request]()
        """Its requests, before and after they are admitted."""
        self.fault: Error | None = None
        """Set once the session is deleted, has failed, or has been stopped with the server."""
        self.gate, self.saving = asyncio.Lock(), asyncio.Lock()
        """Ticks admit nothing while the gate is held."""
        self.journalled = self.checkpointed = self.unsaved_bytes = self._size = 0
        self.last_used = self.unsaved_since = self._wanted_since = 0.0
        self.learnt, self._loaded = asyncio.Event(), asyncio.Event()
        problem = f"session {name!r} is recovering: the server is replaying its journal"
        stats, limits = Stats(state=RECOVERING), shared.config.limits
        self._last_info = SessionInfo(name, uid, None, stats, limits, problem, 0)

    @property
    def busy(self) -> bool:
        """Whether it has work under way."""
        return bool(self.in_flight) or self.gate.locked()

    def backlog(self) -> tuple[int, float]:
        """The transitions not yet learnt, and how long the oldest, or a recovery, has waited."""
        if not (self.waiting or self.in_flight or self._wanted_since):
            return 0, 0.0
        now, requests = time.monotonic(), {*self.waiting.copy(), *self.in_flight.copy()}
        since = [each.arrived for each in requests if each.rows] + [self._wanted_since or now]
        return sum(each.rows for each in requests), max(0.0, now - min(since))

    def info(self) -> SessionInfo:
        """Its description, as of its last acknowledged change or later. It may wait a moment."""
        published = self.published
        return self._completed(published.info() if published else self._last_info)

    async def describe(self) -> SessionInfo:
        """`info`, for the event loop. Neither loads the session."""
        info = await self.published.describe() if self.published else self._last_info
        if isinstance(self.fault, Unavailable):  # It is sound, and the server is stopping.
            self.check()
        return self._completed(info)

    def check(self) -> None:
        """Raise if the session can no longer be used."""
        self._share.check()

    def fail(self, fault: Error) -> None:
        """Refuse all further use, end the streams and stop the jobs."""
        self.fault = self._share.stopped = fault
        for link in list(self.writers.links.values()):
            link.end(fault)
        self._drop()
        self._wanted_since = 0.0
        self._loaded.set()

    def set_aside(self, error: Exception) -> None:
        """Give up on a session that cannot be read. Its files are left as they are."""
        damage = error if isinstance(error, Damaged) else Damaged(repr(error))
        cause = f"session {self.name!r} could not be opened, and its files are untouched: {damage}"
        _log.error("%s", cause, exc_info=None if damage is error else error)
        self.fail(type(damage)(cause))

    def install(self, start: Recovered) -> None:
        """Put a machine in memory."""
        machine, self.checkpointed, self.unsaved_bytes = start
        self.settings, self.journalled = machine.learner.settings, machine.revision
        self.decoder = Decoder(self.settings, self.shared.config.limits)
        self.published = Published(machine, self._last_info, self.shared.instruments)
        if self.journalled > self.checkpointed:
            self.unsaved_since = self.unsaved_since or time.monotonic()
        self._wanted_since = self._size = 0
        self.writers.announce(machine.learner.coder.schema)
        self._recount(machine)
        self.account()
        self._loaded.set()

    def loaded(self) -> Published:
        """`published`, for those who hold `exclusive` or have a request in flight."""
        self.check()
        assert self.published
        return self.published

    async def readable(self, patience: float | None = None) -> Published:
        """What queries read, once the session is loaded. This never waits for a batch."""
        while not self.published:
            self.check()
            if not self._wanted_since:
                self._wanted_since = time.monotonic()
                self.shared.start(self._bring_back())
            try:
                await asyncio.wait_for(self._loaded.wait(), patience)
            except TimeoutError:
                away = f"session {self.name!r} is being loaded back into memory (max-memory)"
                raise Unavailable(away if self.settings else self._last_info.problem) from None
        self.last_used = time.monotonic()
        return self.published

    async def recovered(self, patience: float | None = None) -> Settings:
        """Wait until the session has been loaded at least once, which tells its settings."""
        self.check()
        return self.settings or (await self.readable(patience)).machine.learner.settings

    async def all_learnt(self) -> None:
        """Wait until nothing is in flight."""
        while self.in_flight:
            self.learnt.clear()
            await self.learnt.wait()

    @contextlib.asynccontextmanager
    async def exclusive(self, room: int = 0) -> AsyncIterator[Machine]:
        """The machine, loaded and with nothing in flight, and `room` more bytes set aside.

        Memory is awaited before the gate, so that a session that waits for it can be unloaded.
        """
        memory = self.shared.memory

        def need() -> int:
            if not self._size:
                self._size = 1 + MEMORY_PER_STORED_BYTE * self.shared.directory.newest_size(
                    self.uid
                )
            return 0 if self.fault else room + (0 if self.published else self._size)

        while True:
            claimed = await memory.claim(self, need)
            try:
                async with self.gate:
                    await self.all_learnt()
                    self.check()
                    if claimed < need():
                        continue  # It was unloaded meanwhile.
                    if not self.published:
                        await self._load()
                    if not self.admission:
                        self._recount(self.loaded().machine)
                    memory.promise(room - claimed)
                    claimed = room
                    yield self.loaded().machine
                    return
            finally:
                memory.promise(-claimed)

    async def work(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Run a job on the session's share."""
        return await self.shared.scheduler.run(self._share, partial(function, *arguments))

    async def inspect(self, look: Callable[[Machine], Result]) -> Result:
        """Run a job that reads the machine between two batches, and changes nothing."""

        async def run() -> Result:
            async with self.exclusive() as machine:
                found = await self.work(look, machine)
                self.account()
                return found

        return await self.shared.finish(run())  # No batch may begin while the job runs.

    async def intervals(self) -> Intervals:
        """Its values' uncertainty. The first call after a change solves for it between batches."""
        known = self.published and self.published.intervals
        return known or await self.inspect(lambda _: self.loaded().solve_intervals())

    def note_journalled(self, records: Sequence[Record]) -> None:
        """Take note of the session's next records, which are durable now."""
        for record in records:
            self.journalled = record.revision
            self.unsaved_bytes += len(record.payload)
            self.unsaved_since = self.unsaved_since or time.monotonic()

    def attempt(self, request: Request) -> Attempt | None:
        """`Published.attempt`. A failure is final."""
        try:
            done = self.loaded().attempt(request)
        except Exception as error:
            return self._break_down(error)
        self.account()
        return done

    async def change(self, work: Callable[[Published], None]) -> None:
        """Apply journalled records in a job, through `Published.change`. A failure is final."""
        try:
            published = self.loaded()
            await self.shared.scheduler.run(self._share, partial(work, published), published.freeze)
        except Exception as error:
            self._break_down(error)
        self.account()

    def account(self) -> None:
        """Note that the session is in use, and what it holds now."""
        self.last_used = time.monotonic()
        if self.published and self.published.memory != self._size:
            self._size = self.published.memory
            self.shared.memory.hold(self, self._size)

    async def commit(
        self, kind: Kind, writers: Sequence[str] = ("",), payload: bytes = b"", request_id: str = ""
    ) -> None:
        """Journal a record for each of `writers`, and apply them. Hold `exclusive`."""
        machine, numbered = self.loaded().machine, enumerate(writers, self.journalled + 1)
        records = [Record(self.uid, at, kind, writer, payload) for at, writer in numbered]
        await self.shared.journal.commit(records, request_id=request_id)
        self.note_journalled(records)
        await self.change(lambda each: each.change(partial(machine.apply, records), math.inf))
        self.check()
        self._recount(machine)
        self.writers.announce(machine.learner.coder.schema, always=kind is Kind.RESET)
        _log.info("session %s: %s", self.name, " ".join([kind, *writers]).strip())

    async def commit_once(
        self, kind: Kind, payload: Callable[[Machine], bytes], request_id: str
    ) -> None:
        """Reset or solve, unless that request has been served."""
        async with self.exclusive() as machine:
            if not self.shared.journal.remembers(request_id):
                data = await self.work(payload, machine)
                await self.commit(kind, payload=data, request_id=request_id)

    async def copy_out(self, use: Callable[[Checkpoint], Result]) -> Result:
        """Pass a copy of the session to `use`, in a job. Ingest waits only while it is taken."""
        copied = asyncio.Event()

        def work(machine: Machine) -> Result:
            with pausing.borrowing(machine.learner.memory):
                contents = machine.capture(self.name)
                self.shared.scheduler.tell_loop(copied.set)
                return use(contents)

        async with self.exclusive() as machine:
            job = self.shared.start(self.work(work, machine))
            job.add_done_callback(lambda _: copied.set())
            await copied.wait()
        return await job

    async def checkpoint(self) -> None:
        """Write a checkpoint if anything has changed, keeping the previous one and its records."""
        shared = self.shared

        def write(contents: Checkpoint) -> int:
            revision = shared.directory.write(contents)
            shared.directory.keep_only(self.uid, revision, self.checkpointed)
            return revision

        await self.recovered()
        async with self.saving:
            if self.journalled == self.checkpointed:
                return
            began, saved_bytes = time.monotonic(), self.unsaved_bytes
            try:
                revision = await self.copy_out(write)
            except (OSError, StorageFailed) as error:
                shared.instruments.checkpoint_failures += 1
                cause = getattr(error, "strerror", error)
                raise StorageFailed(f"cannot write a checkpoint: {cause}") from None
            previous, self.checkpointed = self.checkpointed, revision
            self.unsaved_bytes -= saved_bytes
            self.unsaved_since = began if self.journalled > revision else 0.0
            if previous:
                await shared.journal.trim(self.uid, previous)
            shared.instruments.checkpoint.observe(time.monotonic() - began)

    async def unload(self, needed: Callable[[], bool]) -> None:
        """Leave memory, unless that is no longer `needed` once the session is free to."""
        with contextlib.suppress(StorageFailed):  # The journal holds it all, if more slowly.
            await self.checkpoint()
        async with self.saving, self.gate:
            await self.all_learnt()
            if self.published and needed():
                self._last_info = await self.published.describe()
                self.check()
                self.shared.memory.unloads += 1
                self._drop()
        await self.shared.work(return_freed_memory)

    async def retire(self) -> None:
        """End a deleted session, and wait until nothing uses its files."""
        self.fail(NotFound(f"session {self.name!r} was deleted"))
        async with self.saving, self.gate:
            await self.all_learnt()

    async def _bring_back(self) -> None:
        async with self.exclusive():
            pass

    async def _load(self) -> None:
        shared, self._wanted_since = self.shared, self._wanted_since or time.monotonic()

        def rebuild() -> Recovered:
            start = recover(self.name, self.uid, shared.directory, shared.journal.database)
            if not self.settings:
                shared.directory.tidy(self.uid)
            return start

        try:
            start = await self.work(rebuild)
        except Exception as error:
            if not self.fault:
                self.set_aside(error)
        self.check()
        self.install(start)

    def _break_down(self, error: Exception) -> Error | None:
        """Give up after an error in applying a record, and return the session's fault."""
        if not self.fault:
            _log.error("session %s is set aside until a restart", self.name, exc_info=error)
            self.fail(Damaged(f"session {self.name!r} failed ({error!r}); a restart reopens it"))
        return self.fault

    def _completed(self, info: SessionInfo) -> SessionInfo:
        """A description with what the learner does not know."""
        if self.fault and not isinstance(self.fault, Unavailable):
            stats, problem = Stats(state=UNOPENED), str(self.fault)
            return replace(info, settings=None, stats=stats, problem=problem, revision=0)
        backlog, lag = self.backlog()
        return replace(info, stats=replace(info.stats, backlog=backlog, lag=lag)) if lag else info

    def _recount(self, machine: Machine) -> None:
        """Make what admission counts on agree with the machine, while nothing is in flight."""
        self.writers.recount(machine.writers, self.journalled)
        self.admission = Admission(machine.learner, self.shared.config.limits, self.shared.memory)

    def _drop(self) -> None:
        self.published = self.admission = None
        self._loaded.clear()
        self.shared.memory.hold(self, 0)
