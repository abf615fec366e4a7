"""Values that are read from files, and read again when the files change."""

import contextlib
import logging
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Generic, TypeVar

from ilstd_core.errors import Error

_log = logging.getLogger(__name__)
Value = TypeVar("Value")
# A refused renewal can become good by waiting, as a certificate that is not valid yet does.
# Sooner would take it up more promptly, and repeat the error in the log more often.
_RETRY_SECONDS = 60.0


class Renewable(Generic[Value]):
    """Holds the last value that `read` gave. A failure of the first reading is raised."""

    def __init__(self, what: str, files: Sequence[Path], read: Callable[[], Value]) -> None:
        self.what, self.files, self._read = what, files, read
        self._seen = self._tried = self._contents()
        self.value = read()
        self.failing = False
        """Whether the files hold something that was refused."""
        self._retry_at = 0.0

    def look(self) -> None:
        """Take up a change once two looks in a row agree, as the files may be half written."""
        before, self._seen = self._seen, self._contents()
        due = self._seen != self._tried or (self.failing and time.monotonic() > self._retry_at)
        if before != self._seen or not due:
            return
        try:
            value = self._read()
        except (Error, OSError) as error:
            _log.error("cannot renew the %s, so the old stays in use: %s", self.what, error)
            self.failing, self._retry_at = True, time.monotonic() + _RETRY_SECONDS
        else:
            if self._contents() != self._seen:
                return
            self.value, self.failing = value, False
            _log.info("renewed the %s", self.what)
        self._tried = self._seen

    def _contents(self) -> list[bytes | None]:
        contents: list[bytes | None] = [None] * len(self.files)
        for at, file in enumerate(self.files):
            with contextlib.suppress(OSError):  # A pipe, such as <(...), can be read only once.
                contents[at] = file.read_bytes() if file.is_file() else None
        return contents
