"""All of a server's sessions: opening, creating, finding and deleting them."""

import asyncio
import contextlib
import itertools
import logging
import uuid
from collections.abc import AsyncIterator

from ilstd_core import checks
from ilstd_core.errors import AlreadyExists, Damaged, Error, InvalidInput, NotFound
from ilstd_core.limits import exceeded
from ilstd_core.settings import Settings
from ilstd_server.sessions.machine import Machine
from ilstd_server.sessions.pipeline import Pipeline
from ilstd_server.sessions.placement import Placement
from ilstd_server.sessions.recovery import Recovered, recover
from ilstd_server.sessions.resources import Resources
from ilstd_server.sessions.session import Session, Unopened
from ilstd_server.storage.journal import Kind, Listing, Record

_log = logging.getLogger(__name__)
_RECOVERING_AT_ONCE = 2
_LAST_MOVE = "last move"


class Registry:
    """Owned by the event loop."""

    def __init__(self, shared: Resources) -> None:
        self.shared, config = shared, shared.config
        self.entries: dict[str, Session | Unopened] = {}
        self.pipelines: dict[str, Pipeline] = {}
        self._move = f"{config.moving_from} to {config.shards}"
        moved = shared.journal.facts.get(_LAST_MOVE) == self._move
        self.placement = Placement(config.shard, config.shards, 0 if moved else config.moving_from)
        self._changing: dict[str, asyncio.Event] = {}

    async def open_all(self) -> None:
        """Recover every session. One that cannot be is set aside, and the others start."""
        journal, turns = self.shared.journal, asyncio.Semaphore(_RECOVERING_AT_ONCE)

        async def open_one(row: Listing, crc: int) -> None:
            async with turns:
                if row.crc() != crc:
                    self._set_aside(row.name, row.uid, Damaged("its journal entry is damaged"))
                else:
                    await (self._open(row.name, row.uid) if row.live else self._purge(row.uid))

        await asyncio.gather(*itertools.starmap(open_one, journal.sessions.items()))
        for uid in self.shared.directory.uids() - {row.uid for row in journal.sessions}:
            _log.warning("sessions/%s is not in the journal, and is left as it is", uid)
        if strays := sum(not self.placement.owns(name) for name in self.entries):
            _log.warning("%d sessions here belong to other shards: run `ilstd reshard`", strays)

    def entry(self, name: str, uid: str = "", *, moving: bool = False) -> Session | Unopened:
        """The session of that name, open or not. If `moving`, one that belongs elsewhere."""
        found = self.entries.get(name)
        if not found:
            checks.identifier("session name", name)
        if not moving:
            self.placement.check_owned(name)
        elif self.placement.owns(name):
            raise InvalidInput(f"session {name!r} belongs here, so it is not to be moved")
        if not found:
            if not moving:
                self.placement.check_not_awaited(name)
            raise NotFound(f"there is no session {name!r}")
        if uid and uid != found.uid:
            raise NotFound(f"session {name!r} was deleted, and another has its name now")
        return found

    def session(self, name: str, uid: str = "", *, moving: bool = False) -> Session:
        """The session of that name, which must be usable."""
        found = self.entry(name, uid, moving=moving)
        if isinstance(found, Unopened):
            raise type(found.fault)(str(found.fault))
        found.check()
        return found

    async def create(
        self, name: str, settings: Settings, exist_ok: bool, request_id: str
    ) -> Session:
        """Create a session, or find an equal one if `exist_ok`."""
        async with self.turn(name):
            if self.shared.journal.remembers(request_id):
                return self.session(name)
            if exist_ok and name in self.entries:
                existing = self.session(name)
                if differences := existing.settings.differences(settings):
                    raise AlreadyExists(f"session {name!r} has other settings: its {differences}")
                return existing
            self.check_free(name)
            settings.check_within(self.shared.config.limits)
            first = Machine.first_record(uuid.uuid4().hex, settings)
            machine = Machine.created_by(first)
            self.shared.check_memory(machine.learner.memory)
            await self.shared.journal.list_session(
                first.uid, name, live=True, request_id=request_id, first=first
            )
            _log.info("session %s created", name)
            return self._add(Session(name, first.uid, Recovered(machine, 0, 0), self.shared))

    async def adopt(self, name: str, uid: str, machine: Machine, request_id: str) -> Session:
        """Make an imported machine a session. Hold the name's `turn`."""
        shared = self.shared
        if any(uid == entry.uid for entry in self.entries.values()):
            raise AlreadyExists(f"the session that is to become {name!r} is here already")
        shared.check_memory(machine.learner.memory)
        # No journal leads up to this state, so it is written twice, with a record between.
        bridge = Record(uid, machine.revision + 1, Kind.MARK)

        def write() -> None:
            for revision in (machine.revision, bridge.revision):
                machine.revision = revision
                shared.directory.write(uid, revision, machine.capture(name, uid))

        await shared.journal.list_session(uid, name, live=False)
        try:
            await shared.work(write)
            await shared.journal.list_session(
                uid, name, live=True, request_id=request_id, first=bridge
            )
        except (OSError, Error):
            await self._purge(uid)
            raise
        _log.info("session %s imported", name)
        start = Recovered(machine, machine.revision, 0)
        return self._add(await shared.work(Session, name, uid, start, shared))

    async def delete(self, name: str, uid: str, request_id: str, moving: bool) -> None:
        """Remove a session and its files."""
        journal = self.shared.journal
        async with self.turn(name):
            if journal.remembers(request_id):
                return
            found = self.entry(name, uid, moving=moving)
            async with found.retiring() if isinstance(found, Session) else contextlib.nullcontext():
                await journal.list_session(found.uid, name, live=False, request_id=request_id)
            del self.entries[name]
            if isinstance(found, Session):
                del self.pipelines[name]
                self.shared.memory -= found.published.stats.memory
            await self._purge(found.uid)
            _log.info("session %s %s", name, "moved away" if moving else "deleted")

    async def finish_move(self) -> None:
        """Stop waiting for sessions from other shards, also after a restart."""
        if self.placement.moving_from:
            await self.shared.journal.set_fact(_LAST_MOVE, self._move)
            self.placement.moving_from = 0

    def check_free(self, name: str, *, arriving: bool = False) -> None:
        """Refuse a new session of this name, unless there is a place for it."""
        self.placement.check_owned(checks.identifier("session name", name))
        if name in self.entries:
            raise AlreadyExists(f"session {name!r} exists already")
        if not arriving:
            self.placement.check_not_awaited(name)
        # Names whose turn came earlier may be about to become sessions.
        ahead = itertools.takewhile(name.__ne__, self._changing)
        count = len(self.entries) + sum(other not in self.entries for other in ahead)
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

    def _add(self, session: Session) -> Session:
        self.entries[session.name], self.pipelines[session.name] = session, Pipeline(session)
        self.shared.memory += session.published.stats.memory
        return session

    async def _open(self, name: str, uid: str) -> None:
        shared = self.shared

        def rebuild() -> Session:
            session = Session(
                name, uid, recover(name, uid, shared.directory, shared.journal), shared
            )
            shared.directory.remove_partial(uid)
            return session

        try:
            self._add(await shared.work(rebuild))
        except Exception as error:
            self._set_aside(name, uid, error)

    def _set_aside(self, name: str, uid: str, error: Exception) -> None:
        kind, cause = (
            (type(error), str(error)) if isinstance(error, Damaged) else (Damaged, repr(error))
        )
        fault = kind(f"session {name!r} could not be opened, and its files are untouched: {cause}")
        _log.error("%s", fault, exc_info=None if isinstance(error, Damaged) else error)
        self.entries.setdefault(name, Unopened(name, uid, fault))

    async def _purge(self, uid: str) -> None:
        try:
            await self.shared.work(self.shared.directory.remove, uid)
            await self.shared.journal.forget(uid)
        except (OSError, Error) as error:
            _log.warning("sessions/%s is left for the next start to remove: %s", uid, error)
