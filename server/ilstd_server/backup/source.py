"""All that backups ask of a running server.

A backup uploads the server's own checkpoint files. So a session that has left memory is not loaded
for it, and while the store is awaited nothing is held but an open file.
"""

import asyncio
import contextlib
import functools
import tempfile
from collections.abc import Coroutine, Iterable, Iterator
from concurrent.futures import Future, wait
from typing import Any, NamedTuple, TypeVar

from ilstd_core.errors import Damaged, NotFound, StorageFailed, Unavailable
from ilstd_core.stored import checkpoint
from ilstd_server.backup.progress import FACT
from ilstd_server.backup.series import Verified, verify
from ilstd_server.engine.registry import Registry
from ilstd_server.engine.session import Session

Result = TypeVar("Result")
# A session whose checkpoint takes longer goes to the back of the queue. Sooner would have more
# checkpoints written at once, and later would let slow sessions hold up the others' copies.
_PATIENCE_SECONDS = 0.5
# A copy that is taken from memory stays there up to this size, and beyond it goes to a file.
_IN_MEMORY_BYTES = 8 * 2**20


class Held(NamedTuple):
    """A session on this server."""

    name: str
    uid: str
    revision: int | None
    """None if it is not known yet."""


class Source:
    """Make it on the event loop, and call it from one other thread."""

    def __init__(self, registry: Registry) -> None:
        self._registry, self._shared = registry, registry.shared
        self._loop = asyncio.get_running_loop()
        self._saving: dict[str, Future[Held]] = {}

    def place(self) -> str:
        """What the journal has recorded of its backups, if anything."""
        return self._shared.journal.facts.get(FACT, "")

    def record(self, place: str) -> None:
        """Set that. If the disk is full, the next start begins a new series, which is safe."""
        with contextlib.suppress(StorageFailed):
            self._on_loop(self._shared.journal.set_fact(FACT, place)).result()

    def sessions(self) -> list[Held]:
        """Every session, even those that are unopened or belong to another shard."""
        return [
            Held(each.name, each.uid, each.journalled or None)
            for each in self._registry.sessions.copy().values()
        ]

    def checkpoint(self, sessions: Iterable[Held], patience: float) -> Iterator[Held]:
        """Yield each session once it is checkpointed, or `patience` seconds after the last was due.

        A checkpoint that is not waited for goes on, and serves a later backup.
        """
        self._saving = {uid: saving for uid, saving in self._saving.items() if not saving.done()}
        slow = []
        for held in sessions:
            if held.uid not in self._saving:
                self._saving[held.uid] = self._on_loop(self._save(held))
            if wait([self._saving[held.uid]], _PATIENCE_SECONDS).done:
                yield self._updated(held)
            else:
                slow.append(held)
        wait([self._saving[held.uid] for held in slow], patience)
        yield from map(self._updated, slow)

    def open(self, held: Held, stored: int) -> Verified | None:
        """A checkpoint that is newer than the revision `stored`, if the session has one yet.

        Raises `NotFound` if the session has been deleted, and `Damaged` if it is unopened.
        """
        saving = self._saving[held.uid]
        failure = saving.exception() if saving.done() else None
        if failure and not isinstance(failure, StorageFailed | Unavailable):
            raise failure
        session, directory = self._session(held), self._shared.directory
        if not (unwritten := isinstance(failure, StorageFailed)):
            if session.checkpointed <= stored:
                return None
            path = directory.path(session.uid, session.checkpointed)
            with contextlib.suppress(Damaged, OSError), contextlib.ExitStack() as opened:
                found = verify(opened.enter_context(path.open("rb")), str(path))
                opened.pop_all()
                return found
        # A disk that is full or failing is when a backup is needed most.
        root = None if unwritten else str(directory.root)
        with contextlib.ExitStack() as opened:
            file = opened.enter_context(tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES, dir=root))
            self._on_loop(session.copy_out(functools.partial(checkpoint.write, file=file))).result()
            found = verify(file, f"the copy of {held.name}")
            opened.pop_all()
            return found

    def _updated(self, held: Held) -> Held:
        """With its revision, if that has become known."""
        saving = self._saving[held.uid]
        known = held.revision is None and saving.done() and not saving.exception()
        return saving.result() if known else held

    def _on_loop(self, work: Coroutine[Any, Any, Result]) -> Future[Result]:
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    async def _save(self, held: Held) -> Held:
        session = self._session(held)
        await self._shared.finish(session.checkpoint())
        return held._replace(revision=session.checkpointed)

    def _session(self, held: Held) -> Session:
        session = self._registry.sessions.get(held.name)
        if not session or session.uid != held.uid:
            raise NotFound(f"session {held.name!r} has gone")
        return session
