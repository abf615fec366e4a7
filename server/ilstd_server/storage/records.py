"""What the journal holds: a list of sessions, and a record of each change to one."""

import zlib
from enum import StrEnum
from typing import NamedTuple

LASTING = b"lasting"


class Kind(StrEnum):
    """What a record does, and so what its payload is."""

    CREATE = "create"  # The settings, as JSON.
    MARK = "mark"  # Nothing.
    OPEN = "open"  # Nothing, or `LASTING` for each run of a writer that may be resumed.
    BATCH = "batch"  # The `IngestRequest`, as it arrived.
    CLOSE = "close"
    EVICT = "evict"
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
        head = f"{self.uid} {self.revision} {self.kind} {self.writer}"
        return zlib.crc32(self.payload, zlib.crc32(head.encode()))


class Listing(NamedTuple):
    """A session's entry. One that is not live was cut short in being imported or deleted."""

    uid: str
    name: str
    live: int

    def crc(self) -> int:
        """A checksum of the entry."""
        return zlib.crc32(" ".join(map(str, self)).encode())
