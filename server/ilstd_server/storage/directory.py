"""The data directory: its lock, and each session's checkpoint files."""

import contextlib
import fcntl
import os
import shutil
import tempfile
from pathlib import Path
from typing import IO

from ilstd_core.errors import Damaged, Error
from ilstd_core.stored import checkpoint
from ilstd_core.stored.checkpoint import Checkpoint

UNFINISHED_RESTORE = "unfinished-restore"


def make_directory(path: Path) -> None:
    """Make a directory and any missing parents, so that they survive a power loss."""
    if not path.is_dir():
        make_directory(path.parent)
        path.mkdir(exist_ok=True)
        checkpoint.sync_directory(path.parent)


class DataDirectory:
    """Locked for as long as this process lives.

    Sessions hold raw observations, so all that the process makes from now is closed to other users.
    """

    def __init__(self, root: Path, *, restoring: bool = False) -> None:
        self.root, self.journal, self._sessions = root, root / "journal.db", root / "sessions"
        os.umask(os.umask(0o077) | 0o007)
        make_directory(self._sessions)
        self._lock = (root / "lock").open("a")
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Error(f"{root} is locked: another ilstd server is using it") from None
        if restoring:
            return
        if (root / UNFINISHED_RESTORE).exists():
            raise Damaged(f"a restore to {root} did not finish: run `ilstd restore` again")
        if self.uids() and not (self.journal.exists() and self.journal.stat().st_size):
            raise Damaged(
                f"{self.journal} is missing, but there are sessions beside it: put it back, or "
                "move the directory aside. Then run `ilstd restore`, or start a server and load "
                "their checkpoints with restore_session"
            )
        for directory in (root, root.resolve().parent):
            checkpoint.sync_directory(directory)

    def scratch_file(self) -> IO[bytes]:
        """A file without a name, which no crash can leave behind."""
        return tempfile.TemporaryFile(dir=self.root)

    def uids(self) -> set[str]:
        """The sessions that have files."""
        return {path.name for path in self._sessions.iterdir() if path.is_dir()}

    def path(self, uid: str, revision: int) -> Path:
        """Where a session's checkpoint of that revision is."""
        return self._sessions / uid / f"{revision:012}.npz"

    def revisions(self, uid: str) -> list[int]:
        """Those of a session's checkpoints, newest first."""
        names = (path.stem for path in (self._sessions / uid).glob("*.npz"))
        return sorted((int(name) for name in names if name.isdecimal()), reverse=True)

    def write(self, contents: Checkpoint) -> int:
        """Write a session's checkpoint durably, and return its revision."""
        uid, revision = map(contents.header["session"].get, ("uid", "revision"))
        (path := self.path(uid, revision)).parent.mkdir(exist_ok=True)
        checkpoint.sync_directory(self._sessions)
        with checkpoint.replacing(path) as file:
            checkpoint.write(contents, file)
        return int(revision)

    def newest_size(self, uid: str) -> int:
        """The bytes of a session's newest checkpoint, or 0."""
        with contextlib.suppress(OSError, IndexError):
            return self.path(uid, self.revisions(uid)[0]).stat().st_size
        return 0

    def keep_only(self, uid: str, *revisions: int) -> None:
        """Remove a session's other checkpoints."""
        for revision in set(self.revisions(uid)) - set(revisions):
            self.path(uid, revision).unlink()

    def tidy(self, uid: str) -> None:
        """Remove checkpoints that a crash cut short, and sync one that it left only renamed."""
        for path in (self._sessions / uid).glob(f".*{checkpoint.PARTIAL_SUFFIX}"):
            path.unlink()
        with contextlib.suppress(FileNotFoundError):
            checkpoint.sync_directory(self._sessions / uid)

    def remove(self, uid: str) -> None:
        """Remove all of a session's files."""
        if (self._sessions / uid).exists():
            shutil.rmtree(self._sessions / uid)
        checkpoint.sync_directory(self._sessions)  # A kill may have come before the last sync.
