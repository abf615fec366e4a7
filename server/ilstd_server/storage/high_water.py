"""Each session's last journalled revision, noted outside the journal.

SQLite takes damage to its write-ahead log for the log's end, and says nothing of the commits that
it drops. These notes are how the server notices. They are only lower bounds, so they need no sync
and may fail to be written.
"""

import contextlib
import os
import re
import zlib
from collections.abc import Collection, Mapping
from pathlib import Path

_NAME = "journalled"
# The file is rewritten once this much has been appended. More would slow the start, which reads it.
_REWRITE_AFTER_BYTES = 2**20


class HighWaterMarks:
    """One file with a checksummed line per commit. A later line overrides an earlier one."""

    def __init__(self, root: Path, uids: Collection[str]) -> None:
        self._root, self._path = root, root / _NAME
        self._marks: dict[str, int] = {}
        self._appended = 0
        with contextlib.suppress(OSError):
            self._appended = len(text := self._path.read_bytes())
            for line in text.split(b"\n"):
                self._marks |= {uid: mark for uid, mark in _parse(line).items() if uid in uids}

    def of(self, uid: str) -> int:
        """A revision that the journal must reach, or 0. Safe on any thread."""
        if uid not in self._marks:
            with contextlib.suppress(OSError):  # Format 1 kept a file for each session.
                note = (self._root / "sessions" / uid / _NAME).read_bytes()
                if found := re.fullmatch(rb"(\d{20})\n\1\n", note):
                    return int(found[1])
        return self._marks.get(uid, 0)

    def note(self, marks: Mapping[str, int]) -> None:
        """Add the revisions that a commit has made durable."""
        self._marks |= marks
        line = _line(marks)
        with contextlib.suppress(OSError):
            descriptor = os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
            try:
                self._appended += os.write(descriptor, line)
            finally:
                os.close(descriptor)
        if self._appended > _REWRITE_AFTER_BYTES:
            self.rewrite()

    def forget(self, uid: str) -> None:
        """Leave a deleted session out of the next rewrite."""
        self._marks.pop(uid, None)

    def rewrite(self) -> None:
        """Keep only each session's last mark."""
        self._appended, aside = 0, self._path.with_suffix(".new")
        with contextlib.suppress(OSError):
            aside.write_bytes(b"".join(_line({uid: mark}) for uid, mark in self._marks.items()))
            aside.replace(self._path)


def _line(marks: Mapping[str, int]) -> bytes:
    """It begins with the line break, so that an earlier line that was cut short spoils no other."""
    text = " ".join([f"{uid}:{revision}" for uid, revision in marks.items()]).encode()
    return b"\n%08x %s" % (zlib.crc32(text), text)


def _parse(line: bytes) -> dict[str, int]:
    crc, _, text = line.partition(b" ")
    if crc != b"%08x" % zlib.crc32(text):
        return {}
    pairs = (pair.partition(":") for pair in text.decode().split())
    return {uid: int(revision) for uid, _, revision in pairs}
