"""Rebuilding a session from its newest sound checkpoint and the journal. It changes no file."""

import logging
from pathlib import Path
from typing import NamedTuple

from ilstd_core import pausing
from ilstd_core.errors import Damaged, NewerFormat
from ilstd_core.stored import checkpoint
from ilstd_server.engine.machine import Machine
from ilstd_server.storage.directory import DataDirectory
from ilstd_server.storage.journal import Journal
from ilstd_server.storage.records import Kind

_log = logging.getLogger(__name__)


class Recovered(NamedTuple):
    """A session as of its last acknowledged change."""

    machine: Machine
    checkpointed: int
    """The revision of the checkpoint that it started from, or 0."""
    replayed_bytes: int


def recover(name: str, uid: str, directory: DataDirectory, journal: Journal) -> Recovered:
    """Rebuild a session, or raise `Damaged` if anything that was acknowledged would be missing."""
    revisions, faults = directory.revisions(uid), []
    machine, start, replayed = None, 0, 0
    for revision in revisions:
        path = directory.path(uid, revision)
        try:
            machine = _load(path, uid, revision)
        except NewerFormat:
            raise
        except (Damaged, OSError) as error:
            faults.append(str(error))
        else:
            start = revision
            break
    try:
        for record in journal.read(uid, start):
            pausing.pause()
            replayed += len(record.payload)
            if machine:
                machine.apply(record)
            elif record.kind == Kind.CREATE:
                machine = Machine.created_by(record)
        if not machine or machine.revision < max(revisions, default=0):
            raise Damaged("the journal does not reach back far enough to make up for it")
        if machine.revision < (known := journal.high_water_mark(uid)):
            raise Damaged(f"journal records {machine.revision + 1} to {known} are missing")
    except Damaged as error:
        raise type(error)("; ".join([*faults, str(error)])) from None
    for fault in faults:
        _log.warning("session %s: %s; the journal made up for it, and nothing is lost", name, fault)
    machine.learner.drain_timings()
    return Recovered(machine, start, replayed)


def _load(path: Path, uid: str, revision: int) -> Machine:
    with path.open("rb") as file, pausing.borrowing(path.stat().st_size):
        contents = checkpoint.read(file, str(path))
        machine = Machine.restored(contents, str(path))
    if (contents.header["session"].get("uid"), machine.revision) != (uid, revision):
        raise Damaged(f"{path} is a checkpoint of another session or revision")
    return machine
