"""Rebuilding a data directory from a backup, with no server running."""

import asyncio
import contextlib
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path

from ilstd_core.errors import Damaged, InvalidInput, NewerFormat, NotFound
from ilstd_core.stored import checkpoint
from ilstd_server.backup import progress
from ilstd_server.backup.choice import ancestors, choose
from ilstd_server.backup.series import Backup, Copy, File, Series
from ilstd_server.engine.machine import Machine
from ilstd_server.instruments import Instruments
from ilstd_server.storage.directory import UNFINISHED_RESTORE, DataDirectory
from ilstd_server.storage.journal import Journal
from ilstd_server.storage.records import Kind, Record
from ilstd_server.storage.rollback import Rollback

Report = Callable[[str], None]
# What a new volume may hold, and what a server that has lost its journal and sessions may leave.
_HARMLESS = {
    *("lost+found", "lock", "reserve", progress.FILE_NAME),
    *("journalled", "journal.db-wal", "journal.db-shm"),
}
_NOT_SET_BACK = 2**62


def is_vacant(data_dir: Path) -> bool:
    """Whether a restore here would overwrite nothing but an unfinished restore."""
    names = {path.name for path in data_dir.iterdir()} if data_dir.exists() else set()
    if "sessions" in names and not any((data_dir / "sessions").iterdir()):
        names.remove("sessions")
    if "journal.db" in names and not (data_dir / "journal.db").stat().st_size:
        names.remove("journal.db")
    return UNFINISHED_RESTORE in names or names <= _HARMLESS


def restore(every: list[Series], backup: Backup, data_dir: Path, report: Report) -> list[str]:
    """Rebuild a server, and return the names of the sessions that have no sound copy."""
    if not is_vacant(data_dir):
        raise InvalidInput(f"{data_dir} is not empty: move it aside, or restore to a new directory")
    for series in every:
        for number, fault in series.damaged.items():
            if not series.backups or number > series.backups[0].number:
                report(f"passed over: {fault}")
    directory, restored = DataDirectory(data_dir, restoring=True), {}
    with _unfinished(directory):
        for copy in backup.copies:
            if machine := _fetch(copy, backup, every, directory, report):
                restored[copy] = directory.write(machine.capture(copy.name))
        # The series restored from may still have a live server, so this one gets its own.
        reached = {each.name: each.reached for each in every if each.name == backup.series}
        successor = progress.Progress(replaces=ancestors(backup, every) | reached)
        successor.save(data_dir)
        asyncio.run(_write_journal(directory, restored, successor))
    return [copy.name for copy in backup.copies if copy not in restored]


async def refill(
    read: Callable[[], list[Series]], data_dir: Path, report: Report
) -> dict[str, bool]:
    """Restore the sessions that a journal lists and cannot rebuild, as their files are gone.

    Returns whether each had a sound copy. The store is not `read` unless there are any.
    """
    if not (data_dir / "journal.db").exists():
        return {}
    directory = DataDirectory(data_dir)
    journal = Journal(directory.journal, Instruments())
    try:
        listed = [row for row in journal.database.sessions if row.live]
        spans = {r: journal.database.span(r.uid) for r in listed if not directory.revisions(r.uid)}
        lost = {row.uid: (row.name, *span) for row, span in spans.items() if span[0] != 1}
        found = {name: False for name, _, _ in lost.values()}
        every = read() if lost else []
        if not any(series.backups for series in every):
            return found
        backup = choose(every, None, progress.Progress.load(data_dir).lineage)
        rollback = Rollback(uuid.uuid4().hex, {row.uid: _NOT_SET_BACK for row in listed})
        for copy in (copy for copy in backup.copies if copy.file.uid in lost):
            if machine := _fetch(copy, backup, every, directory, report):
                name, first, last = lost[machine.uid]
                if not 0 < first <= machine.revision + 1:  # The journal cannot go on from it.
                    report(f"session {name} is set back to the backup {backup}")
                    rollback.revisions[machine.uid] = machine.revision
                    machine.revision = max(last, machine.revision)
                    await rollback.save(journal)
                found[name] = bool(directory.write(machine.capture(name)))
        return found
    finally:
        await journal.close()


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
    copy: Copy, backup: Backup, every: list[Series], directory: DataDirectory, report: Report
) -> Machine | None:
    """The first candidate that opens as a server would open it, which checksums do not show."""
    for series, file in _candidates(copy, backup, every):
        try:
            with directory.scratch_file() as scratch:
                series.get_file(file, scratch)
                machine = Machine.read(scratch, name := f"{series.name}/sessions/{file}")
            if machine.uid != file.uid:
                raise Damaged(f"{name} is a checkpoint of another session")
        except NewerFormat:
            raise
        except (Damaged, NotFound) as error:
            report(f"session {copy.name}: passed over: {error}")
            continue
        if file != copy.file:
            report(f"session {copy.name} is as of the earlier backup {series.name}/{file.number}")
        return machine
    return None


async def _write_journal(
    directory: DataDirectory, restored: dict[Copy, int], successor: progress.Progress
) -> None:
    journal = Journal(directory.journal, Instruments())
    revisions = {copy.file.uid: revision for copy, revision in restored.items()}
    # With a record to follow its checkpoint, each session soon gets the usual second one.
    marks = {c.name: Record(c.file.uid, at + 1, Kind.MARK) for c, at in restored.items()}
    try:
        await asyncio.gather(
            Rollback(successor.series, revisions).save(journal),
            journal.set_fact(progress.FACT, successor.place),
            *(journal.list_session(mark.uid, name, mark) for name, mark in marks.items()),
        )
    finally:
        await journal.close()
