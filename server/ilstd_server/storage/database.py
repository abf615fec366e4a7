"""The journal's SQLite file: its schema, its commits and its room on the disk. All calls block."""

import contextlib
import os
import shutil
import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ilstd_core.errors import Damaged, NewerFormat, StorageFailed
from ilstd_server.storage.high_water import HighWaterMarks
from ilstd_server.storage.records import Listing, Record

_COLUMNS = """
    uid TEXT NOT NULL, revision INTEGER NOT NULL, kind TEXT NOT NULL, writer TEXT NOT NULL,
    crc INTEGER NOT NULL, payload BLOB NOT NULL
"""
# Entry n takes a journal from format n to n + 1. A new journal goes through them all.
_MIGRATIONS = (
    f"""
    CREATE TABLE sessions (
        uid TEXT PRIMARY KEY, name TEXT NOT NULL, live INTEGER NOT NULL, crc INTEGER NOT NULL
    );
    CREATE TABLE records ({_COLUMNS}, UNIQUE (uid, revision));
    CREATE TABLE requests (id TEXT NOT NULL);
    CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL);
    """,
    # The index of `records` costs a commit one page for each session in it. So small records of
    # many sessions are appended here, with no index, and later move to `records` in sorted runs.
    f"CREATE TABLE recent ({_COLUMNS});",
    "",  # Format 3 has the same tables, and one more kind of record.
)
FORMAT = len(_MIGRATIONS)

# Records go to `recent` if a commit has this many sessions. With fewer, the index costs less than
# writing each record twice does, as it also does for a record over this size.
_MANY_SESSIONS, _SMALL_RECORD_BYTES = 4, 4096
# `recent` is emptied at this size. More shares each index page among more records, but lengthens
# that commit, and every recovery and trim scans the table.
_RECENT_BYTES, _ROW_OVERHEAD_BYTES = 4 * 2**20, 100
# One statement inserts up to this many rows, as each statement gives up the GIL and waits for it.
_ROWS_PER_INSERT = 128
# Trimming takes turns with ingest, and a replay keeps SQLite from reusing its log while it reads.
# So both go in steps of about these sizes; smaller steps cost more statements.
_TRIM_BYTES, _READ_BYTES = 16 * 2**20, 2**20
# Records leave this much of the disk free, since trimming and deleting must write too.
_SPARE_BYTES = 2 * 2**20
# A file of this size is given up if other programs take that too: enough to open and to delete.
_RESERVE_BYTES = 2**18
# Shrinking goes through the log, so it is done in steps that fit in the spare bytes.
_SHRINK_PAGES, _SHRINKS_FOR_ROOM = 64, 32
_SHRINK = f"PRAGMA incremental_vacuum({_SHRINK_PAGES});"
_EMPTY_LOG = "PRAGMA wal_checkpoint(TRUNCATE);"
_FAILURES = (sqlite3.Error, OSError, OverflowError, MemoryError)

Statement = tuple[str, Sequence[Any]]


class Commit(NamedTuple):
    """Changes that are made together, or not at all."""

    records: Sequence[Record]
    statements: Sequence[Statement]


class Database:
    """One thread at a time may use it, except for `read` and `size`."""

    def __init__(self, path: Path) -> None:
        self.path, self._reserve = path, path.with_name("reserve")
        self._log = path.with_name(f"{path.name}-wal")
        try:
            try:
                self._open()
            except sqlite3.OperationalError:
                self._give_up_reserve()
                self._open()
        except sqlite3.OperationalError as error:
            raise StorageFailed(f"cannot open {path}: {error}; is its disk full?") from None
        except sqlite3.DatabaseError as error:
            raise Damaged(f"{path} is damaged ({error}); see docs/durability.md") from None
        self.marks = HighWaterMarks(path.parent, {row.uid for row in self.sessions})
        self._has_reserve = False
        self._keep_reserve()

    def commit_each(self, commits: list[Commit]) -> list[str]:
        """Make commits together or, failing that, apart: a trim may fit where a batch won't.

        Returns why each failed, or "" if it did not.
        """
        records = [record for commit in commits for record in commit.records]
        if not self._commit(records, [each for commit in commits for each in commit.statements]):
            return [""] * len(commits)
        with contextlib.suppress(sqlite3.Error):  # The log and unused pages may make room.
            self._db.executescript(_EMPTY_LOG)
            for _ in range(_SHRINKS_FOR_ROOM):
                self._db.executescript(_SHRINK + _EMPTY_LOG)
        failures = []
        for commit in commits:
            if (failure := self._commit(*commit)) and not commit.records:
                self._give_up_reserve()
                failure = self._commit(*commit)
            failures.append(failure)
        return failures

    def trims(self, uid: str, through: int) -> list[list[Statement]]:
        """The statements of the commits that remove a session's records up to a revision."""
        where = "WHERE uid = ?1 AND revision <= ?2"
        query = f"SELECT revision, length(payload) FROM records {where} ORDER BY revision"
        ends, size = [], 0
        try:
            for revision, length in self._db.execute(query, (uid, through)).fetchall():
                if (size := size + length + _ROW_OVERHEAD_BYTES) > _TRIM_BYTES:
                    ends.append(revision)
                    size = 0
        except sqlite3.Error as error:
            raise StorageFailed(f"the server cannot trim its journal: {error}") from None
        deletes = [f"DELETE FROM {table} {where}" for table in ("records", "recent")]
        return [[(delete, (uid, end)) for delete in deletes] for end in (*ends, through)]

    def shrink(self) -> bool:
        """Give some unused pages back to the disk, and say whether there were enough to go on."""
        with contextlib.suppress(sqlite3.Error):
            (unused,) = self._db.execute("PRAGMA freelist_count").fetchone()
            self._db.executescript(_SHRINK)
            return bool(self._db.execute("PRAGMA freelist_count").fetchone()[0] < unused)
        return False

    def read(self, uid: str, after: int) -> Iterator[list[Record]]:
        """All of a session's records past a revision, in runs, verified and without a gap."""
        try:
            while rows := self._rows_after(uid, after):
                records = [Record(uid, *row[:-1]) for row in rows]
                for record, row in zip(records, rows, strict=True):
                    if record.revision != (after := after + 1):
                        raise Damaged(f"journal record {after} is missing")
                    if not isinstance(record.payload, bytes) or record.crc() != row[-1]:
                        raise Damaged(f"journal record {after} is damaged: its checksum is wrong")
                yield records
        except sqlite3.Error as error:
            raise Damaged(f"the journal is damaged after record {after}: {error}") from None
        if after < (known := self.marks.of(uid)):
            raise Damaged(f"journal records {after + 1} to {known} are missing")

    def span(self, uid: str) -> tuple[int, int]:
        """The first revision that it has of a session, and the last that the session reached."""
        query = f"SELECT min(revision), max(revision) FROM ({self._selection()})"
        first, last = self._db.execute(query, (uid, 0)).fetchone()
        return first or 0, max(last or 0, self.marks.of(uid))

    def size(self) -> int:
        """The bytes on disk."""
        return sum(file.stat().st_size for file in self.path.parent.glob(f"{self.path.name}*"))

    @property
    def is_untidy(self) -> bool:
        """Whether `tidy` is due."""
        return self._recent_bytes > _RECENT_BYTES

    def tidy(self) -> None:
        """Move `recent` to `records`. If that fails, its rows are as safe where they are."""
        self._recent_bytes = 0
        with contextlib.suppress(*_FAILURES), self._db:
            holds_any = self._db.execute("SELECT 1 FROM recent LIMIT 1").fetchall()
            if holds_any and self._has_room_for(_RECENT_BYTES):
                self._db.execute("INSERT INTO records SELECT * FROM recent ORDER BY uid, revision")
                self._db.execute("DELETE FROM recent")

    def close(self) -> None:
        """Tidy up for a quick start, and close."""
        self.tidy()
        self._db.close()
        self.marks.rewrite()

    def _open(self) -> None:
        # A killed server may have left commits that can be read and are not yet on the disk.
        with contextlib.suppress(FileNotFoundError), self._log.open("rb") as log:
            os.fsync(log.fileno())
        statements = 4 * _ROWS_PER_INSERT
        self._db = sqlite3.connect(self.path, check_same_thread=False, cached_statements=statements)
        try:
            self._load()
        except BaseException:
            self._db.close()
            raise

    def _load(self) -> None:
        db = self._db
        self._format = int(db.execute("PRAGMA user_version").fetchone()[0])
        if self._format > FORMAT:
            raise NewerFormat(
                f"{self.path} has format {self._format}, from a newer release; "
                f"this one reads up to format {FORMAT}, so upgrade ilstd"
            )
        if not self._format:
            db.executescript("PRAGMA page_size = 16384; PRAGMA auto_vacuum = INCREMENTAL")
        db.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;"
            "PRAGMA secure_delete = OFF; PRAGMA journal_size_limit = 67108864;"
            "PRAGMA temp_store = MEMORY"
        )
        if not self._format:
            self._migrate()
        rows = db.execute("SELECT uid, name, live, crc FROM sessions")
        self.sessions = {Listing(*fields): crc for *fields, crc in rows}
        """As of the start, each with its stored checksum."""
        self.facts: dict[str, str] = dict(db.execute("SELECT name, value FROM facts"))
        self.requests = [row[0] for row in db.execute("SELECT id FROM requests ORDER BY rowid")]
        with contextlib.suppress(sqlite3.OperationalError):  # On a full disk the next commit tries.
            self._migrate()
        self.tidy()

    def _migrate(self) -> None:
        if self._format < FORMAT:
            steps = "".join(_MIGRATIONS[self._format :])
            with self._db:
                self._db.executescript(f"BEGIN; {steps} PRAGMA user_version = {FORMAT}; COMMIT;")
            self._format = FORMAT

    def _commit(self, records: Sequence[Record], statements: Sequence[Statement]) -> str:
        marks = {record.uid: record.revision for record in records}
        small = _SMALL_RECORD_BYTES if len(marks) >= _MANY_SESSIONS else 0
        recent = [record for record in records if len(record.payload) < small]
        try:
            if records and not self._has_room_for(sum(len(each.payload) for each in records)):
                return "the disk is full"
            self._migrate()
            with self._db:
                for statement in statements:
                    self._db.execute(*statement)
                self._insert("recent", recent)
                self._insert("records", [each for each in records if len(each.payload) >= small])
        except _FAILURES as error:
            return str(error) or repr(error)
        if records:
            self.marks.note(marks)
            self._keep_reserve()
        self._recent_bytes += sum(len(record.payload) + _ROW_OVERHEAD_BYTES for record in recent)
        return ""

    def _insert(self, table: str, records: list[Record]) -> None:
        for start in range(0, len(records), _ROWS_PER_INSERT):
            part, values = records[start : start + _ROWS_PER_INSERT], list[Any]()
            for record in part:
                uid, revision, kind, writer, payload = record
                values += uid, revision, str(kind), writer, record.crc(), payload
            rows = ", ".join(["(?, ?, ?, ?, ?, ?)"] * len(part))
            self._db.execute(f"INSERT INTO {table} VALUES {rows}", values)

    def _selection(self) -> str:
        select = "SELECT revision, kind, writer, payload, crc FROM {} WHERE uid=?1 AND revision>?2"
        tables = ("records", "recent") if self._format > 1 else ("records",)
        return " UNION ALL ".join(map(select.format, tables))

    def _rows_after(self, uid: str, after: int) -> list[Any]:
        query, rows, size = f"{self._selection()} ORDER BY revision", [], 0
        with (
            contextlib.closing(sqlite3.connect(self.path)) as db,
            contextlib.closing(db.execute(query, (uid, after))) as cursor,
        ):
            for row in cursor:
                rows.append(row)
                size += _ROW_OVERHEAD_BYTES + (len(row[3]) if isinstance(row[3], bytes) else 0)
                if size > _READ_BYTES:
                    break
        return rows

    def _has_room_for(self, size: int) -> bool:
        """SQLite needs room to copy its log into the database, or it can never write again."""
        disk, logged = shutil.disk_usage(self.path), 0
        with contextlib.suppress(FileNotFoundError):
            logged = self._log.stat().st_size
        # Some network file systems report no size at all.
        return not disk.total or disk.free >= logged + 2 * size + _SPARE_BYTES

    def _keep_reserve(self) -> None:
        if self._has_reserve:
            return
        with contextlib.suppress(OSError):
            if self._has_room_for(0):
                if not self._reserve.exists() or self._reserve.stat().st_size < _RESERVE_BYTES:
                    self._reserve.write_bytes(os.urandom(_RESERVE_BYTES))  # Zeros could compress.
                self._has_reserve = True

    def _give_up_reserve(self) -> None:
        self._has_reserve = False
        with contextlib.suppress(OSError):
            self._reserve.unlink()
