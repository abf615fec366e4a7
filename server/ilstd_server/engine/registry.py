"""All of a server's sessions: finding, creating and deleting them, and recovering them."""

import asyncio
import contextlib
import itertools
import logging
import time
import uuid
from collections.abc import AsyncIterator

from ilstd_core import checks, pausing
from ilstd_core.errors import AlreadyExists, Damaged, Error, InvalidInput, NotFound, Unavailable
from ilstd_core.limits import exceeded
from ilstd_core.settings import Settings
from ilstd_server.engine.machine import Machine, first_record
from ilstd_server.engine.placement import Placement
from ilstd_server.engine.recovery import Recovered
from ilstd_server.engine.resources import Resources
from ilstd_server.engine.session import Session
from ilstd_server.engine.ticks import Inbox, Ticks
from ilstd_server.storage.records import Kind, Record

_log = logging.getLogger(__name__)
# The next recovery starts when the last has ended or taken this long. Sooner would bring sessions
# back faster behind slow ones, and run more replays at once.
_RECOVERY_PATIENCE_SECONDS = 0.1


class Registry:
    """Owned by the event loop. It lists every session from the start, and loads none."""

    def __init__(self, shared: Resources) -> None:
        self.shared, self._ticks = shared, Ticks(shared.journal)
        self.sessions: dict[str, Session] = {}
        self.inboxes: dict[Session, Inbox] = {}
        self.placement = Placement(shared.config, shared.journal)
        self._changing: dict[str, asyncio.Event] = {}
        self.quick_ones_recovered = asyncio.Event()
        """Set once each session has been recovered, or has proved slow to be."""

    async def open(self) -> None:
        """List the sessions. Finish the deletes, and undo the imports, that a stop cut short."""
        listed = self.shared.journal.database.sessions
        for row, crc in listed.items():
            if row.crc() != crc:
                if row.name not in self.sessions:
                    self._add(row.name, row.uid).set_aside(Damaged("its journal entry is damaged"))
            elif row.live:
                self._add(row.name, row.uid)
            else:
                await self._purge(row.uid)
        for uid in self.shared.directory.uids() - {row.uid for row in listed}:
            _log.warning("sessions/%s is not in the journal, and is left as it is", uid)
        if strays := sum(not self.placement.owns(name) for name in self.sessions):
            _log.warning("%d sessions here belong to other shards: run `ilstd reshard`", strays)

    async def recover_all(self) -> None:
        """Recover each session that no call has asked for yet, so that damage comes to light."""
        began, sessions = time.monotonic(), list(self.sessions.values())
        _log.info("recovering %d sessions", len(sessions))
        recoveries = (session.recovered() for session in sessions if not session.settings)
        await self.shared.start_each(recoveries, _RECOVERY_PATIENCE_SECONDS)
        self.quick_ones_recovered.set()
        for session in sessions:
            with contextlib.suppress(Error):
                await session.recovered()
        _log.info("recovered %d sessions in %.1f s", len(sessions), time.monotonic() - began)

    def interrupt(self, *, spare_settled: bool) -> None:
        """Stop the sessions with the server, or only those with more to do than a checkpoint."""
        self.shared.share.stopped = fault = Unavailable("the server is shutting down")
        for session in self.sessions.values():
            settled = session.published and not session.in_flight
            if not (session.fault or (spare_settled and settled)):
                session.fail(fault)

    def entry(self, name: str, uid: str = "", *, moving: bool = False) -> Session:
        """The session of that name, usable or not. If `moving`, one that is to leave."""
        found = self.sessions.get(name)
        if not found:
            checks.identifier("session name", name)
        stale = found and self.placement.may_be_stale(found.uid)
        if not moving:
            self.placement.check_owned(name)
            if stale or not found:
                self.placement.check_not_awaited(name)
        elif self.placement.owns(name) and not stale:
            raise InvalidInput(f"session {name!r} belongs here, so it is not to be moved")
        if not found:
            raise NotFound(f"there is no session {name!r}")
        if uid and uid != found.uid:
            raise NotFound(f"session {name!r} was deleted, and another has its name now")
        return found

    def session(self, name: str, uid: str = "", *, moving: bool = False) -> Session:
        """The session of that name, which must not have failed. It may be yet to load."""
        found = self.entry(name, uid, moving=moving)
        found.check()
        return found

    async def create(
        self, name: str, settings: Settings, exist_ok: bool, request_id: str
    ) -> tuple[Session, bool]:
        """Create a session, or find it if `exist_ok`. Says too whether its settings are these."""
        async with self.turn(name):
            if self.shared.journal.remembers(request_id):
                return self.session(name), True
            if exist_ok and name in self.sessions:
                return self.session(name), False
            self.check_free(name)
            settings.check_within(self.shared.config.limits)
            machine = Machine.created_by(first := first_record(uuid.uuid4().hex, settings))
            async with self.room_for(machine.learner.memory):
                await self.shared.journal.list_session(first.uid, name, first, request_id)
                _log.info("session %s created", name)
                (session := self._add(name, first.uid)).install(Recovered(machine))
            return session, True

    async def adopt(self, name: str, machine: Machine, request_id: str) -> Session:
        """Make an imported machine a session. Hold the name's `turn`, and `room_for` it."""
        shared, uid = self.shared, machine.uid
        if any(uid == session.uid for session in self.sessions.values()):
            raise AlreadyExists(f"the session that is to become {name!r} is here already")
        shared.memory.check_possible(machine.learner.memory, "the session takes")
        # No journal leads up to this state, so it is written twice, with a record between.
        bridge = Record(uid, machine.revision + 1, Kind.MARK)

        def write() -> None:
            for revision in (machine.revision, bridge.revision):
                machine.revision = revision
                with pausing.borrowing(machine.learner.memory):
                    shared.directory.write(machine.capture(name))

        await self.placement.forget(uid)
        await shared.journal.list_session(uid, name, None)
        try:
            await shared.work(write)
            await shared.journal.list_session(uid, name, bridge, request_id)
        except (OSError, Error):
            await self._purge(uid)
            raise
        _log.info("session %s imported", name)
        (session := self._add(name, uid)).install(Recovered(machine, machine.revision))
        return session

    async def delete(self, name: str, uid: str, request_id: str, moving: bool) -> None:
        """Remove a session and its files, stopping whatever it is doing."""
        journal = self.shared.journal
        async with self.turn(name):
            if journal.remembers(request_id):
                return
            found = self.entry(name, uid, moving=moving)
            if moving:
                await self.placement.note_departure(found.uid)
            await journal.list_session(found.uid, name, None, request_id)
            del self.sessions[name], self.inboxes[found]
            await found.retire()
            await self._purge(found.uid)
            await self.placement.forget(found.uid)
            _log.info("session %s %s", name, "moved away" if moving else "deleted")

    @contextlib.asynccontextmanager
    async def room_for(self, size: int) -> AsyncIterator[None]:
        """Wait until a new session of this size fits in memory, and keep that room meanwhile."""
        memory = self.shared.memory
        memory.check_possible(size, "the session takes")
        await memory.claim(None, lambda: size)
        try:
            yield
        finally:
            memory.promise(-size)

    def check_free(self, name: str, *, arriving: bool = False) -> None:
        """Refuse a new session of this name, unless there is a place for it."""
        self.placement.check_owned(checks.identifier("session name", name))
        if name in self.sessions:
            raise AlreadyExists(f"session {name!r} exists already")
        if not arriving:
            self.placement.check_not_awaited(name)
        # Names whose turn came earlier may be about to become sessions.
        ahead = itertools.takewhile(name.__ne__, self._changing)
        count = len(self.sessions) + sum(other not in self.sessions for other in ahead)
        if count >= self.shared.config.max_sessions:
            raise exceeded("sessions", f"the server has its limit of {count:,} sessions")

    @contextlib.asynccontextmanager
    async def turn(self, name: str) -> AsyncIterator[None]:
        """Be the only one that creates or deletes this name."""
        while other := self._changing.get(name):
            await other.wait()
        self._changing[name] = asyncio.Event()
        try:
            yield
        finally:
            self._changing.pop(name).set()

    def _add(self, name: str, uid: str) -> Session:
        session = self.sessions[name] = Session(name, uid, self.shared)
        self.inboxes[session] = Inbox(session, self._ticks)
        return session

    async def _purge(self, uid: str) -> None:
        try:
            await self.shared.work(self.shared.directory.remove, uid)
            await self.shared.journal.forget(uid)
        except (OSError, Error) as error:
            _log.warning("sessions/%s is left for the next start to remove: %s", uid, error)
