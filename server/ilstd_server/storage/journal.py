"""The journal: the list of sessions, and every change since their older checkpoint.

One thread owns the database. Changes that arrive during a commit share the next one, whichever
sessions they belong to.
"""

import asyncio
import contextlib
import sqlite3
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from ilstd_core.errors import StorageFailed
from ilstd_server.monitoring.instruments import Instruments
from ilstd_server.storage.database import Change, Database, Statement
from ilstd_server.storage.records import Listing, Record

REMEMBERED_REQUESTS = 10_000
Result = TypeVar("Result")


class Journal:
    """Use it from the event loop, except for `read`, `high_water_mark` and `size`."""

    def __init__(self, path: Path, instruments: Instruments) -> None:
        self.path, self._instruments = path, instruments
        self._database = Database(path)
        self.sessions, self.facts = self._database.sessions, self._database.facts
        self._requests = OrderedDict.fromkeys(self._database.requests)
        self._thread = ThreadPoolExecutor(1, "journal")
        self._waiting: list[tuple[list[Change], asyncio.Future[StorageFailed | None]]] = []
        self._committing: asyncio.Task[None] | None = None

    def remembers(self, request_id: str) -> bool:
        """Whether a change with this id has been made."""
        return request_id in self._requests

    def commit(self, changes: Sequence[Change]) -> "asyncio.Future[StorageFailed | None]":
        """Make changes durable, all or none. The future gives the failure, if any."""
        done: asyncio.Future[StorageFailed | None] = asyncio.Future()
        self._waiting.append((list(changes), done))
        self._committing = self._committing or asyncio.create_task(self._commit_waiting())
        return done

    async def append(self, records: Sequence[Record], request_id: str = "") -> None:
        """Make records durable, all or none."""
        await self._write(list(records), request_id)

    async def list_session(
        self, uid: str, name: str, *, live: bool, request_id: str = "", first: Record | None = None
    ) -> None:
        """Enter a session, or change whether it is live."""
        row = Listing(uid, name, int(live))
        entry: Statement = "INSERT OR REPLACE INTO sessions VALUES (?, ?, ?, ?)", (*row, row.crc())
        await self._write([entry, first] if first else [entry], request_id)

    async def forget(self, uid: str) -> None:
        """Remove all trace of a session, and give its space back to the disk."""
        await self.trim(uid, 2**63 - 1)
        await self._write([("DELETE FROM sessions WHERE uid = ?", (uid,))])
        await self._run(self._database.marks.forget, uid)
        with contextlib.suppress(sqlite3.Error):
            for _ in range(await self._run(self._database.shrinks_possible)):
                await self._run(self._database.shrink)

    async def set_fact(self, name: str, value: str) -> None:
        """Store something about the server as a whole."""
        await self._write([("INSERT OR REPLACE INTO facts VALUES (?, ?)", (name, value))])
        self.facts[name] = value

    async def trim(self, uid: str, through: int) -> None:
        """Remove a session's records up to a revision."""
        for changes in await self._run(self._database.trims, uid, through):
            await self._write(changes)

    def read(self, uid: str, after: int) -> Iterator[Record]:
        """A session's records past a revision, verified and without a gap."""
        return self._database.read(uid, after)

    def high_water_mark(self, uid: str) -> int:
        """A revision that the session's records are known to have reached."""
        return self._database.marks.of(uid)

    def size(self) -> int:
        """The bytes on disk."""
        return sum(file.stat().st_size for file in self.path.parent.glob(f"{self.path.name}*"))

    async def close(self) -> None:
        """Finish what is waiting, and close."""
        while self._committing:
            await self._committing
        await self._run(self._database.close)
        self._thread.shutdown()

    async def _write(self, changes: list[Change], request_id: str = "") -> None:
        if request_id:
            changes.append(("INSERT INTO requests VALUES (?)", (request_id,)))
            oldest = "DELETE FROM requests WHERE rowid <= last_insert_rowid() - ?"
            changes.append((oldest, (REMEMBERED_REQUESTS,)))
        if failure := await self.commit(changes):
            raise failure
        if request_id:
            self._requests[request_id] = None
            if len(self._requests) > REMEMBERED_REQUESTS:
                self._requests.popitem(last=False)

    async def _commit_waiting(self) -> None:
        while self._waiting:
            group, self._waiting = self._waiting, []
            began = time.perf_counter()
            causes = await self._run(self._database.commit_each, [changes for changes, _ in group])
            self._instruments.journal.observe(time.perf_counter() - began)
            for (_, done), cause in zip(group, causes, strict=True):
                self._instruments.journal_failures += bool(cause)
                message = cause and f"the server cannot write its journal: {cause}"
                if not done.cancelled():
                    done.set_result(StorageFailed(message) if message else None)
        self._committing = None

    def _run(self, function: Callable[..., Result], *arguments: Any) -> "asyncio.Future[Result]":
        return asyncio.get_running_loop().run_in_executor(self._thread, function, *arguments)
