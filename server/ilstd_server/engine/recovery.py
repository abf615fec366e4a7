"""Rebuilding a session from its newest sound checkpoint and the journal. It changes no file."""

import logging
from pathlib import Path
from typing import NamedTuple

from ilstd_core import pausing
from ilstd_core.errors import Damaged, NewerFormat
from ilstd_server.engine.machine import Machine
from ilstd_server.storage.database import Database
from ilstd_server.storage.directory import DataDirectory
from ilstd_server.storage.records import Kind

_log = logging.getLogger(__name__)


class Recovered(NamedTuple):
    """A session as of its last acknowledged change."""

    machine: Machine
    checkpointed: int = 0
    """The revision of the checkpoint that it started from, or 0."""
    replayed_bytes: int = 0


def recover(name: str, uid: str, directory: DataDirectory, journal: Database) -> Recovered:
    """Rebuild a session, or raise `Damaged` if anything that was acknowledged would be missing."""
    revisions, machine, start, replayed = directory.revisions(uid), None, 0, 0
    faults = []
    for revision in revisions:
        try:
            machine, start = _load(directory.path(uid, revision), uid, revision), revision
            break
        except NewerFormat:
            raise
        except (Damaged, OSError) as error:
            faults.append(str(error))
    try:
        for records in journal.read(uid, start):
            replayed += sum(len(record.payload) for record in records)
            if not machine and records[0].kind == Kind.CREATE:
                machine = Machine.created_by(records.pop(0))
            if machine:
                machine.apply(records)
        if not machine or machine.revision < max(revisions, default=0):
            raise Damaged("the journal does not reach back far enough to make up for it")
    except Damaged as error:
        faults += [] if revisions else [f"it has no checkpoint in sessions/{uid}"]
        raise type(error)("; ".join([*faults, str(error)])) from None
    for fault in faults:
        _log.warning("session %s: %s; the journal made up for it, and nothing is lost", name, fault)
    machine.learner.drain_timings()
    return Recovered(machine, start, replayed)


def _load(path: Path, uid: str, revision: int) -> Machine:
    with path.open("rb") as file, pausing.borrowing(path.stat().st_size):
        machine = Machine.read(file, str(path))
    if (machine.uid, machine.revision) != (uid, revision):
        raise Damaged(f"{path} is a checkpoint of another session or revision")
    return machine
