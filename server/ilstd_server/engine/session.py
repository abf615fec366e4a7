"""A served session: loading and unloading it, and the work that needs it to itself."""

import asyncio
import contextlib
import functools
import logging
import math
import time
from collections.abc import AsyncIterator, Callable, Sequence
from typing import Any, TypeVar

from ilstd_core import pausing
from ilstd_core.errors import Damaged, Error, NotFound, StorageFailed
from ilstd_core.inference.intervals import Intervals
from ilstd_core.settings import Settings
from ilstd_core.stored.checkpoint import Checkpoint
from ilstd_server.engine.allocator import return_freed_memory
from ilstd_server.engine.machine import Machine
from ilstd_server.engine.published import Busy, Published, Summary
from ilstd_server.engine.recovery import Recovered, recover
from ilstd_server.engine.resources import Resources, resolve
from ilstd_server.engine.scheduler import Job, Share
from ilstd_server.engine.writers import Outcome, Request, Writers
from ilstd_server.storage.records import Kind, Record

_log = logging.getLogger(__name__)
Result = TypeVar("Result")
# A checkpoint holds an entry of A in 12 bytes, where a hashed column takes about twice that.
MEMORY_PER_STORED_BYTE = 2
# The stats of a smaller session take less time than handing them to a thread.
_INLINE_STATS_BYTES = 2 * 2**20


class Session:
    """Owned by the event loop. One job at a time uses its machine."""

    def __init__(self, name: str, uid: str, shared: Resources) -> None:
        self.name, self.uid, self.shared, self.share = name, uid, shared, Share()
        self.settings: Settings | None = None
        """Known once the session has been recovered."""
        self.machine: Machine | None = None
        self.published: Published | None = None
        """This and the machine are None while the session is not loaded."""
        self.last_summary: Summary | None = None
        """As of when it was unloaded."""
        self.writers = Writers(shared.config.limits.writers)
        self.fault: Error | None = None
        """Set once the session is deleted, has failed, or has been stopped with the server."""
        self.journalled = self.checkpointed = self.unsaved_bytes = 0
        self.admitted = 0
        """The revision of the last record that is journalled, or is about to be."""
        self.unsure = False
        """Whether the journal has failed since the last `exclusive`, which then recounts."""
        self.epoch = 0
        """Rises whenever the learner changes in a way that no credit allowed for."""
        self.unsaved_since: float | None = None
        self.wanted_since: float | None = None
        """When it was first asked to load, until it has."""
        self.last_used = 0.0
        self.contenders = 0
        """How many hold or await `exclusive`. Ingest admits by itself only while there are none."""
        self.in_flight, self._size = 0, 0
        self._gate, self._saving = asyncio.Lock(), asyncio.Lock()
        self.all_learnt, self._loaded = asyncio.Event(), asyncio.Event()
        self.all_learnt.set()

    @property
    def busy(self) -> bool:
        """Whether it has work under way."""
        return bool(self.in_flight or self._gate.locked())

    @property
    def settled(self) -> bool:
        """Whether it is loaded, and has learnt all that it has admitted."""
        return bool(self.machine and not self.in_flight)

    def check(self) -> None:
        """Raise if the session can no longer be used."""
        if self.fault:
            raise type(self.fault)(str(self.fault))

    def fail(self, fault: Error) -> None:
        """Refuse all further use, end the streams and stop the jobs."""
        self.fault = fault
        self.share.stop(fault)
        for link in list(self.writers.links.values()):
            link.end(fault)
        self._drop()
        self._loaded.set()
        self.shared.memory.review()

    def install(self, start: Recovered) -> None:
        """Put a machine in memory."""
        machine = self.machine = start.machine
        self.published = Published(self.name, machine, self.shared.instruments)
        self.settings = machine.learner.settings
        self.writers.announce(machine.learner.coder.schema)
        self.journalled, self.checkpointed = machine.revision, start.checkpointed
        self._recount(machine)
        self.unsaved_bytes, self.wanted_since = start.replayed_bytes, None
        if self.journalled > self.checkpointed:
            self.unsaved_since = self.unsaved_since or time.monotonic()
        self._account()
        self._loaded.set()

    async def readable(self) -> Published:
        """What queries read, once the session is loaded. This never waits for a batch."""
        while not self.published:
            self.check()
            if not self.wanted_since:
                self.wanted_since = time.monotonic()
                self.shared.start(self._bring_back())
            await self._loaded.wait()
        self.shared.memory.touch(self)
        return self.published

    async def recovered(self) -> Settings:
        """Wait until the session has been loaded at least once, which tells its settings."""
        if not self.settings:
            await self.readable()
        self.check()
        assert self.settings
        return self.settings

    async def summary(self) -> Summary | None:
        """Its stats, without loading it. None if it has not been recovered."""
        if not (published := self.published):
            return self.last_summary
        if published.memory < _INLINE_STATS_BYTES:
            with contextlib.suppress(Busy):
                return published.summary(block=False)
        return await asyncio.to_thread(published.summary, block=True)

    @contextlib.asynccontextmanager
    async def exclusive(self, room: int = 0) -> AsyncIterator[Machine]:
        """The machine, loaded and with nothing in flight, and `room` more bytes set aside.

        Memory is awaited before the gate, so that a session that waits for it can be unloaded.
        """
        memory = self.shared.memory

        def need() -> int:
            return 0 if self.fault else room + (0 if self.machine else self._size_estimate())

        self.contenders += 1
        try:
            while True:
                claimed = await memory.claim(self, need)
                try:
                    async with self._alone():
                        if claimed < need():
                            continue  # It was unloaded meanwhile.
                        machine = self.machine or await self._load()
                        if self.unsure:
                            self._recount(machine)
                        memory.promise(room - claimed)
                        claimed = room
                        yield machine
                        return
                finally:
                    memory.promise(-claimed)
        finally:
            self.contenders -= 1

    async def inspect(self, look: Callable[[Machine], Result]) -> Result:
        """Run a job that reads the machine between two batches, and changes nothing."""
        async with self.exclusive() as machine:
            self.shared.memory.touch(self)
            return await self.work(look, machine)

    async def intervals(self) -> Intervals:
        """Its values' uncertainty. The first call after a change solves for it between batches."""
        if self.published and (known := self.published.intervals):
            return known
        async with self.exclusive():
            assert self.published
            intervals = await self.work(self.published.solve_intervals)
            self.check()
            self._account()
            return intervals

    def work(self, function: Callable[..., Result], *arguments: Any) -> "asyncio.Future[Result]":
        """Run a job on the session's share."""
        return self.shared.work(function, *arguments, share=self.share)

    def count_in_flight(self, change: int) -> None:
        """Count the requests that are admitted and not yet learnt."""
        self.in_flight += change
        if self.in_flight:
            self.all_learnt.clear()
        else:
            self.all_learnt.set()

    def note_journalled(self, records: Sequence[Record]) -> None:
        """Take note of the session's next records, which are durable now."""
        self.journalled = records[-1].revision
        for record in records:
            self.unsaved_bytes += len(record.payload)
        self.unsaved_since = self.unsaved_since or time.monotonic()

    def attempt(self, request: Request) -> Outcome | Callable[[], Outcome] | None:
        """`Published.attempt`. A failure is final."""
        published = self.published
        assert published
        try:
            done = published.attempt(request)
        except Exception as error:
            return self.break_down(error)
        if published.memory != self._size:
            self._account()
        self.shared.memory.touch(self)
        return done

    def change(self, work: Callable[[], Any], rows: float, done: Callable[[Job], None]) -> None:
        """Apply journalled records in a job, which stands for `rows` rows. A failure is final."""
        published = self.published
        assert published

        def finished(job: Job) -> None:
            if job.error:
                self.break_down(job.error)
            elif not self.fault:
                self._account()
            done(job)

        job = functools.partial(published.change, work, rows)
        self.shared.scheduler.submit(self.share, job, finished, on_slow=published.freeze)

    def break_down(self, error: Exception) -> Error:
        """Give up after an error in applying a record, and return the session's fault."""
        if not self.fault:
            _log.error(
                "session %s is set aside until the server restarts", self.name, exc_info=error
            )
            self.fail(Damaged(f"session {self.name!r} failed ({error!r}); a restart reopens it"))
        assert self.fault
        return self.fault

    async def commit(self, machine: Machine, records: list[Record], request_id: str = "") -> None:
        """Journal records and apply them. Hold `exclusive`."""
        self.check()
        await self.shared.journal.append(records, request_id)
        self.note_journalled(records)
        self.check()
        applied: asyncio.Future[Any] = asyncio.Future()
        done = functools.partial(resolve, applied)
        self.change(lambda: list(map(machine.apply, records)), math.inf, done)
        with contextlib.suppress(Exception):  # It is the session's fault by now.
            await applied
        self.check()
        self._recount(machine)
        self.writers.announce(machine.learner.coder.schema, always=records[0].kind is Kind.RESET)

    async def reset(self, request_id: str) -> None:
        """Forget what was learnt."""
        await self._commit_one(Kind.RESET, lambda _machine: b"", request_id)

    async def solve(self, ridge: float | None, request_id: str) -> None:
        """Set the weights to the solution."""
        await self._commit_one(Kind.SOLVE, lambda machine: machine.solution(ridge), request_id)

    async def copy_out(self, use: Callable[[Checkpoint], Result]) -> Result:
        """Pass a copy of the session to `use`, in a job. Ingest waits only while it is taken."""
        copied: asyncio.Future[None] = asyncio.Future()

        def work(machine: Machine) -> Result:
            with pausing.borrowing(machine.learner.memory):
                contents = machine.capture(self.name, self.uid)
                self.shared.scheduler.tell_loop(copied.set_result, None)
                return use(contents)

        async with self.exclusive() as machine:
            job = self.work(work, machine)
            either: list[asyncio.Future[Any]] = [copied, job]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        return await job

    async def checkpoint(self) -> None:
        """Write a checkpoint if anything has changed, keeping the previous one and its records."""
        shared = self.shared

        def write(contents: Checkpoint) -> int:
            revision = int(contents.header["session"]["revision"])
            shared.directory.write(self.uid, revision, contents)
            shared.directory.keep_only(self.uid, revision, self.checkpointed)
            return revision

        await self.recovered()
        async with self._saving:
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
            self.unsaved_since = began if self.journalled > revision else None
            if previous:
                await shared.journal.trim(self.uid, previous)
            shared.instruments.checkpoint.observe(time.monotonic() - began)

    async def unload(self, needed: Callable[[], bool]) -> None:
        """Leave memory, unless that is no longer `needed` once the session is free to."""
        with contextlib.suppress(StorageFailed):  # The journal holds it all, if more slowly.
            await self.checkpoint()
        self.contenders += 1
        try:
            async with self._saving, self._alone():
                if self.published and needed():
                    self.last_summary = await self.summary()
                    self.shared.memory.unloads += 1
                    self._drop()
        finally:
            self.contenders -= 1
        await self.shared.work(return_freed_memory)

    async def retire(self) -> None:
        """End a deleted session, and wait until nothing uses its files."""
        self.fail(NotFound(f"session {self.name!r} was deleted"))
        async with self._saving, self._gate:
            await self.all_learnt.wait()

    @contextlib.asynccontextmanager
    async def _alone(self) -> AsyncIterator[None]:
        async with self._gate:
            await self.all_learnt.wait()
            self.check()
            yield

    async def _bring_back(self) -> None:
        async with self.exclusive():
            pass

    async def _load(self) -> Machine:
        shared, first = self.shared, not self.settings
        self.wanted_since = self.wanted_since or time.monotonic()

        def rebuild() -> Recovered:
            start = recover(self.name, self.uid, shared.directory, shared.journal)
            if first:
                shared.directory.tidy(self.uid)
            return start

        try:
            start = await self.work(rebuild)
        except Exception as error:
            if not self.fault:
                self.set_aside(error)
        self.check()
        self.install(start)
        return start.machine

    def set_aside(self, error: Exception) -> None:
        """Give up on a session that cannot be read. Its files are left as they are."""
        damage = error if isinstance(error, Damaged) else Damaged(repr(error))
        cause = f"session {self.name!r} could not be opened, and its files are untouched: {damage}"
        _log.error("%s", cause, exc_info=None if damage is error else error)
        self.fail(type(damage)(cause))

    async def _commit_one(
        self, kind: Kind, payload: Callable[[Machine], bytes], request_id: str
    ) -> None:
        async with self.exclusive() as machine:
            if not self.shared.journal.remembers(request_id):
                data = await self.work(payload, machine)
                record = Record(self.uid, self.journalled + 1, kind, "", data)
                await self.commit(machine, [record], request_id)
                _log.info("session %s: %s", self.name, kind)

    def _recount(self, machine: Machine) -> None:
        """Make what admission counts on agree with the machine, while nothing is in flight."""
        self.writers.recount(machine.writers)
        self.admitted, self.epoch, self.unsure = self.journalled, self.epoch + 1, False

    def _size_estimate(self) -> int:
        if not self._size:
            stored = self.shared.directory.newest_size(self.uid)
            self._size = MEMORY_PER_STORED_BYTE * stored + 1
        return self._size

    def _account(self) -> None:
        assert self.published
        self._size = self.published.memory
        self.shared.memory.hold(self, self._size)
        self.shared.memory.touch(self)

    def _drop(self) -> None:
        self.machine = self.published = None
        self._loaded.clear()
        self.shared.memory.hold(self, 0)
