"""The SQLite journal: the list of sessions, and every change since their older checkpoint.

One thread owns the connection. Changes that arrive during a commit share the next one.
"""

import asyncio
import contextlib
import shutil
import sqlite3
import time
import zlib
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple

from ilstd_core.errors import Damaged, NewerFormat, StorageFailed
from ilstd_server.monitoring.instruments import Instruments

FORMAT = 1
REMEMBERED_REQUESTS = 10_000
_SCHEMA = f"""
BEGIN;
CREATE TABLE sessions (
    uid TEXT PRIMARY KEY, name TEXT NOT NULL, live INTEGER NOT NULL, crc INTEGER NOT NULL
);
CREATE TABLE records (
    uid TEXT NOT NULL, revision INTEGER NOT NULL, kind TEXT NOT NULL, writer TEXT NOT NULL,
    crc INTEGER NOT NULL, payload BLOB NOT NULL, UNIQUE (uid, revision)
);
CREATE TABLE requests (id TEXT NOT NULL);
CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL);
PRAGMA user_version = {FORMAT};
COMMIT;
"""
# Trimming takes turns with ingest, so it removes about this many bytes at a time.
_TRIM_BYTES = 16 * 2**20
# Records leave this much of the disk free, since trimming and deleting must write too.
_SPARE_BYTES = 2 * 2**20
# Shrinking goes through the log, so it is done in steps that fit in those bytes.
_SHRINK_PAGES, _SHRINKS_FOR_ROOM = 64, 32
_SHRINK = f"PRAGMA incremental_vacuum({_SHRINK_PAGES});"
_EMPTY_LOG = "PRAGMA wal_checkpoint(TRUNCATE);"

Statement = tuple[str, Sequence[Any]]


class Kind(StrEnum):
    """What a record does, and so what its payload is."""

    CREATE = "create"  # The settings, as JSON.
    MARK = "mark"  # Nothing.
    OPEN = "open"
    BATCH = "batch"  # The `IngestRequest`, as it arrived.
    CLOSE = "close"
    RESET = "reset"
    SOLVE = "solve"  # The solution, as float64 by signal, then by seen feature in rising order.


class Record(NamedTuple):
    """One change to one session."""

    uid: str
    revision: int
    kind: str
    writer: str = ""
    payload: bytes = b""

    def crc(self) -> int:
        """A checksum of the whole record."""
        return zlib.crc32(self.payload, zlib.crc32(" ".join(map(str, self[:4])).encode()))


class Listing(NamedTuple):
    """A session's entry. One that is not live was cut short in being imported or deleted."""

    uid: str
    name: str
    live: int

    def crc(self) -> int:
        """A checksum of the entry."""
        return zlib.crc32(" ".join(map(str, self)).encode())


class Journal:
    """Use it from the event loop, except for `read`."""

    def __init__(self, path: Path, instruments: Instruments) -> None:
        self.path, self._instruments = path, instruments
        self._log = path.with_name(f"{path.name}-wal")
        self._thread = ThreadPoolExecutor(1, "journal")
        self._waiting: list[tuple[list[Statement | Record], asyncio.Future[None]]] = []
        self._committing: asyncio.Task[None] | None = None
        try:
            self._db = _open(path)
            rows = self._db.execute("SELECT uid, name, live, crc FROM sessions")
            self.sessions = {Listing(*fields): crc for *fields, crc in rows}
            """As of the start, each with its stored checksum."""
            self.facts: dict[str, str] = dict(self._db.execute("SELECT name, value FROM facts"))
            requests = self._db.execute("SELECT id FROM requests ORDER BY rowid")
            self._requests = OrderedDict.fromkeys(row[0] for row in requests)
        except sqlite3.OperationalError as error:
            raise StorageFailed(f"cannot open {path}: {error}; is its disk full?") from None
        except sqlite3.DatabaseError as error:
            raise Damaged(f"{path} is damaged ({error}); see docs/durability.md") from None

    def remembers(self, request_id: str) -> bool:
        """Whether a change with this id has been made."""
        return request_id in self._requests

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
        with contextlib.suppress(sqlite3.Error):
            for _ in range(0, await self._run(self._free_pages), _SHRINK_PAGES):
                await self._run(self._db.executescript, _SHRINK)

    async def set_fact(self, name: str, value: str) -> None:
        """Store something about the server as a whole."""
        await self._write([("INSERT OR REPLACE INTO facts VALUES (?, ?)", (name, value))])
        self.facts[name] = value

    async def trim(self, uid: str, through: int) -> None:
        """Remove a session's records up to a revision."""
        for last in await self._run(self._trim_points, uid, through):
            await self._write(
                [("DELETE FROM records WHERE uid = ? AND revision <= ?", (uid, last))]
            )

    def read(self, uid: str, after: int) -> Iterator[Record]:
        """A session's records past a revision, verified and without a gap. Safe on any thread."""
        query = (
            "SELECT revision, kind, writer, payload, crc FROM records "
            "WHERE uid = ? AND revision > ? ORDER BY revision"
        )
        try:
            with contextlib.closing(sqlite3.connect(self.path)) as db:
                for *fields, crc in db.execute(query, (uid, after)):
                    record, after = Record(uid, *fields), after + 1
                    if record.revision != after:
                        raise Damaged(f"journal record {after} is missing")
                    if not isinstance(record.payload, bytes) or record.crc() != crc:
                        raise Damaged(f"journal record {after} is damaged: its checksum is wrong")
                    yield record
        except sqlite3.Error as error:
            raise Damaged(f"the journal is damaged after record {after}: {error}") from None

    def size(self) -> int:
        """The bytes on disk."""
        return sum(file.stat().st_size for file in self.path.parent.glob(f"{self.path.name}*"))

    async def close(self) -> None:
        """Finish what is waiting, and close."""
        if self._committing:
            await self._committing
        await self._run(self._db.close)
        self._thread.shutdown()

    async def _write(self, changes: list[Statement | Record], request_id: str = "") -> None:
        if request_id:
            changes.append(("INSERT INTO requests VALUES (?)", (request_id,)))
            oldest = "DELETE FROM requests WHERE rowid <= last_insert_rowid() - ?"
            changes.append((oldest, (REMEMBERED_REQUESTS,)))
        done = asyncio.get_running_loop().create_future()
        self._waiting.append((changes, done))
        self._committing = self._committing or asyncio.create_task(self._commit_waiting())
        await done
        if request_id:
            self._requests[request_id] = None
            if len(self._requests) > REMEMBERED_REQUESTS:
                self._requests.popitem(last=False)

    async def _commit_waiting(self) -> None:
        while self._waiting:
            group, self._waiting = self._waiting, []
            began = time.perf_counter()
            failures = await self._run(self._commit_each, [changes for changes, _ in group])
            self._instruments.journal.observe(time.perf_counter() - began)
            for (_, done), failure in zip(group, failures, strict=True):
                self._instruments.journal_failures += bool(failure)
                if failure and not done.done():
                    done.set_exception(
                        StorageFailed(f"the server cannot write its journal: {failure}")
                    )
                elif not done.done():
                    done.set_result(None)
        self._committing = None

    def _commit_each(self, group: list[list[Statement | Record]]) -> list[str]:
        """Commit the group together or, failing that, apart: a trim may fit where a batch won't."""
        failure = self._commit([change for changes in group for change in changes])
        if not failure:
            return [""] * len(group)
        with contextlib.suppress(sqlite3.Error):  # The log and unused pages may make room.
            self._db.executescript(_EMPTY_LOG)
            for _ in range(0, self._free_pages(), _SHRINK_PAGES)[:_SHRINKS_FOR_ROOM]:
                self._db.executescript(_SHRINK + _EMPTY_LOG)
        return [self._commit(changes) for changes in group]

    def _commit(self, changes: list[Statement | Record]) -> str:
        sizes = [len(change.payload) for change in changes if isinstance(change, Record)]
        try:
            if sizes and not self._has_room_for(sum(sizes)):
                return "the disk is full"
            with self._db:
                for change in changes:
                    if isinstance(change, Record):
                        row = (*change[:4], change.crc(), change.payload)
                        self._db.execute("INSERT INTO records VALUES (?, ?, ?, ?, ?, ?)", row)
                    else:
                        self._db.execute(*change)
        except (sqlite3.Error, OSError, OverflowError, MemoryError) as error:
            return str(error) or repr(error)
        return ""

    def _free_pages(self) -> int:
        return int(self._db.execute("PRAGMA freelist_count").fetchone()[0])

    def _has_room_for(self, size: int) -> bool:
        """SQLite needs room to copy its log into the database, or it can never write again."""
        disk, logged = shutil.disk_usage(self.path), 0
        with contextlib.suppress(FileNotFoundError):
            logged = self._log.stat().st_size
        # Some network file systems report no size at all.
        return not disk.total or disk.free >= logged + 2 * size + _SPARE_BYTES

    def _trim_points(self, uid: str, through: int) -> list[int]:
        query = (
            "SELECT revision, length(payload) FROM records "
            "WHERE uid = ? AND revision <= ? ORDER BY revision"
        )
        points, size = [], 0
        try:
            for revision, length in self._db.execute(query, (uid, through)):
                size += length + 1
                if size > _TRIM_BYTES:
                    points.append(revision)
                    size = 0
        except sqlite3.Error as error:
            raise StorageFailed(f"the server cannot trim its journal: {error}") from None
        return [*points, through] if size else points

    def _run(self, function: Callable[..., Any], *arguments: Any) -> "asyncio.Future[Any]":
        return asyncio.get_running_loop().run_in_executor(self._thread, function, *arguments)


def _open(path: Path) -> sqlite3.Connection:
    db = sqlite3.connect(path, check_same_thread=False)
    version = db.execute("PRAGMA user_version").fetchone()[0]
    if version > FORMAT:
        db.close()
        raise NewerFormat(
            f"{path} has format {version}, from a newer release; "
            f"this one reads up to format {FORMAT}, so upgrade ilstd"
        )
    if not version:
        db.executescript("PRAGMA page_size = 16384; PRAGMA auto_vacuum = INCREMENTAL")
    db.executescript(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;"
        "PRAGMA secure_delete = OFF; PRAGMA journal_size_limit = 67108864"
    )
    if not version:
        db.executescript(_SCHEMA)
    return db
