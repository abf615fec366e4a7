"""Sorting more than fits in memory."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from typing import Any

from ilstd_core.errors import Error


@contextmanager
def scratch_database() -> Iterator[sqlite3.Connection]:
    """A database in `TMPDIR` that vanishes with its connection."""
    try:
        with closing(sqlite3.connect("", check_same_thread=False)) as database:
            yield database
    except sqlite3.OperationalError as error:
        raise Error(f"the log could not be sorted in TMPDIR: {error}") from None


def sorted_on_disk(records: Iterable[tuple[float, int, bytes]]) -> Iterator[tuple[Any, ...]]:
    """The records in order of their first two fields. Ties keep their order."""
    with scratch_database() as database:
        database.execute("CREATE TABLE records (first, second, content)")
        database.executemany("INSERT INTO records VALUES (?, ?, ?)", records)
        yield from database.execute("SELECT * FROM records ORDER BY first, second, rowid")
