"""Rebuilding a data directory from a backup, with no server running."""

import asyncio
import contextlib
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

from ilstd_core.errors import Damaged, InvalidInput, NewerFormat, NotFound
from ilstd_core.stored import checkpoint
from ilstd_server.backup import progress
from ilstd_server.backup.choice import ancestors
from ilstd_server.backup.series import Backup, Copy, File, Series
from ilstd_server.engine.machine import Machine
from ilstd_server.monitoring.instruments import Instruments
from ilstd_server.storage.directory import UNFINISHED_RESTORE, DataDirectory, make_directory
from ilstd_server.storage.journal import Journal
from ilstd_server.storage.records import Kind, Record
from ilstd_server.storage.rollback import Rollback

# What a new volume may hold, and what a server that has lost its journal and sessions may leave.
_HARMLESS = {
    *("lost+found", "lock", "reserve", progress.FILE_NAME),
    *("journalled", "journal.db-wal", "journal.db-shm"),
}


def is_vacant(data_dir: Path) -> bool:
    """Whether a restore here would overwrite nothing but an unfinished restore."""
    names = {path.name for path in data_dir.iterdir()} if data_dir.exists() else set()
    if "sessions" in names and not any((data_dir / "sessions").iterdir()):
        names.remove("sessions")
    if "journal.db" in names and not (data_dir / "journal.db").stat().st_size:
        names.remove("journal.db")
    return UNFINISHED_RESTORE in names or names <= _HARMLESS


def restore(
    every: list[Series], backup: Backup, data_dir: Path, report: Callable[[str], None]
) -> list[str]:
    """Rebuild a server, and return the names of the sessions that have no sound copy."""
    if not is_vacant(data_dir):
        raise InvalidInput(f"{data_dir} is not empty: move it aside, or restore to a new directory")
    for series in every:
        for number, fault in series.damaged.items():
            if not series.backups or number > series.backups[0].number:
                report(f"passed over: {fault}")
    directory = DataDirectory(data_dir, restoring=True)
    with _unfinished(directory):
        found = {
            copy: _fetch(copy, _candidates(copy, backup, every), directory, report)
            for copy in backup.copies
        }
        # The series restored from may still have a live server, so this one gets its own.
        reached = {each.name: each.reached for each in every if each.name == backup.series}
        successor = progress.Progress(replaces=ancestors(backup, every) | reached)
        successor.save(data_dir)
        asyncio.run(_write_journal(directory, found, successor))
    return [copy.name for copy, revision in found.items() if revision is None]


@contextlib.contextmanager
def _unfinished(directory: DataDirectory) -> Iterator[None]:
    """Keep servers out until the block succeeds, and clear away what an earlier try left."""
    root = directory.root
    (root / UNFINISHED_RESTORE).touch()
    checkpoint.sync_directory(root)
    for uid in directory.uids():
        directory.remove(uid)
    for path in root.glob("journal*"):
        path.unlink()
    yield
    checkpoint.sync_directory(root)
    (root / UNFINISHED_RESTORE).unlink()
    checkpoint.sync_directory(root)


def _candidates(copy: Copy, backup: Backup, every: list[Series]) -> Iterator[tuple[Series, File]]:
    """A session's listed checkpoint, then its older ones, then those of replaced series."""
    own = next(series for series in every if series.name == backup.series)
    if copy.file.number:
        yield own, copy.file
    lasts = {**backup.replaces, own.name: copy.file.number - 1}
    for series in sorted(every, key=lambda series: series is not own):
        for file in sorted(series.files, reverse=True):
            if file.uid == copy.file.uid and file.number <= lasts.get(series.name, 0):
                yield series, file


def _fetch(
    copy: Copy,
    candidates: Iterator[tuple[Series, File]],
    directory: DataDirectory,
    report: Callable[[str], None],
) -> int | None:
    """Put the first candidate that opens in place, and return its revision."""
    for series, file in candidates:
        with directory.scratch_file() as scratch:
            try:
                series.get_file(file, scratch)
                revision = _opened(scratch, f"{series.name}/sessions/{file}", file.uid).revision
            except NewerFormat:
                raise
            except (Damaged, NotFound) as error:
                report(f"session {copy.name}: passed over: {error}")
                continue
            path = directory.path(file.uid, revision)
            make_directory(path.parent)
            scratch.seek(0)
            with checkpoint.replacing(path) as target:
                shutil.copyfileobj(scratch, target)
        if file != copy.file:
            report(f"session {copy.name} is as of the earlier backup {series.name}/{file.number}")
        return revision
    return None


def _opened(file: IO[bytes], name: str, uid: str) -> Machine:
    """Open a copy as a server would, since right checksums do not show that it can."""
    machine = Machine.restored(contents := checkpoint.read(file, name), name)
    if contents.header["session"].get("uid") != uid:
        raise Damaged(f"{name} is a checkpoint of another session")
    return machine


async def _write_journal(
    directory: DataDirectory, found: dict[Copy, int | None], successor: progress.Progress
) -> None:
    journal = Journal(directory.journal, Instruments())
    try:
        revisions = {copy.file.uid: at for copy, at in found.items() if at is not None}
        # With a record to follow its checkpoint, each session soon gets the usual second one.
        marks = {
            copy.name: Record(copy.file.uid, at + 1, Kind.MARK)
            for copy, at in found.items()
            if at is not None
        }
        await asyncio.gather(
            Rollback(successor.series, revisions).save(journal),
            journal.set_fact(progress.FACT, successor.place),
            *(journal.list_session(m.uid, name, live=True, first=m) for name, m in marks.items()),
        )
    finally:
        await journal.close()
