"""The journal: the list of sessions, and every change since their older checkpoint.

One thread owns the database. Changes that arrive during a commit share the next one, whichever
sessions they belong to.
"""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from ilstd_core.errors import StorageFailed
from ilstd_server.instruments import Instruments
from ilstd_server.storage.database import Commit, Database, Statement
from ilstd_server.storage.records import Listing, Record

_REMEMBERED_REQUESTS = 10_000
Result = TypeVar("Result")


class Journal:
    """Use it from the event loop."""

    def __init__(self, path: Path, instruments: Instruments) -> None:
        self.database, self._instruments = Database(path), instruments
        self.facts, self._requests = (
            self.database.facts,
            OrderedDict.fromkeys(self.database.requests),
        )
        self._thread = ThreadPoolExecutor(1, "journal")
        self._waiting: list[tuple[Commit, asyncio.Future[str]]] = []
        self._committing: asyncio.Task[None] | None = None

    def remembers(self, request_id: str) -> bool:
        """Whether a change with this id has been made."""
        return request_id in self._requests

    async def commit(
        self, records: Sequence[Record], *statements: Statement, request_id: str = ""
    ) -> None:
        """Make changes durable, all or none."""
        if request_id:
            oldest = "DELETE FROM requests WHERE rowid <= last_insert_rowid() - ?"
            remember = "INSERT INTO requests VALUES (?)", (request_id,)
            statements += remember, (oldest, (_REMEMBERED_REQUESTS,))
        self._waiting.append((Commit(records, statements), done := asyncio.Future[str]()))
        self._committing = self._committing or asyncio.create_task(self._commit_waiting())
        if cause := await done:
            self._instruments.journal_failures += 1
            raise StorageFailed(f"the server cannot write its journal: {cause}")
        if request_id:
            self._requests[request_id] = None
            if len(self._requests) > _REMEMBERED_REQUESTS:
                self._requests.popitem(last=False)

    async def list_session(
        self, uid: str, name: str, first: Record | None, request_id: str = ""
    ) -> None:
        """Enter a session as live, with its first record, or else as not live."""
        row = Listing(uid, name, int(first is not None))
        entry = "INSERT OR REPLACE INTO sessions VALUES (?, ?, ?, ?)", (*row, row.crc())
        await self.commit([first] if first else [], entry, request_id=request_id)

    async def forget(self, uid: str) -> None:
        """Remove all trace of a session, and give its space back to the disk."""
        await self.trim(uid, 2**63 - 1)
        await self.commit([], ("DELETE FROM sessions WHERE uid = ?", (uid,)))
        await self._run(self.database.marks.forget, uid)
        while await self._run(self.database.shrink):
            pass

    async def set_fact(self, name: str, value: str) -> None:
        """Store something about the server as a whole."""
        await self.commit([], ("INSERT OR REPLACE INTO facts VALUES (?, ?)", (name, value)))
        self.facts[name] = value

    async def trim(self, uid: str, through: int) -> None:
        """Remove a session's records up to a revision."""
        for statements in await self._run(self.database.trims, uid, through):
            await self.commit([], *statements)

    async def close(self) -> None:
        """Finish what is waiting, and close."""
        while self._committing:
            await self._committing
        await self._run(self.database.close)
        self._thread.shutdown()

    async def _commit_waiting(self) -> None:
        while self._waiting:
            group, self._waiting, began = self._waiting, [], time.perf_counter()
            causes = await self._run(self.database.commit_each, [commit for commit, _ in group])
            self._instruments.journal.observe(time.perf_counter() - began)
            for (_, done), cause in zip(group, causes, strict=True):
                if not done.cancelled():
                    done.set_result(cause)
            if self.database.is_untidy:  # A tick learns meanwhile.
                await self._run(self.database.tidy)
        self._committing = None

    def _run(self, function: Callable[..., Result], *arguments: Any) -> "asyncio.Future[Result]":
        return asyncio.get_running_loop().run_in_executor(self._thread, function, *arguments)
