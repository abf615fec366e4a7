"""Rebuilding a session from its newest sound checkpoint and the journal. It changes no file."""

import itertools
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ilstd_core import pausing
from ilstd_core.errors import Damaged, Error, NewerFormat
from ilstd_core.limits import UNLIMITED
from ilstd_core.stored import checkpoint
from ilstd_proto.v1.evaluator_pb2 import IngestRequest
from ilstd_server.engine.decoding import SMALL_BYTES, Decoder, Numbered, decode_all
from ilstd_server.engine.machine import Machine
from ilstd_server.storage.directory import DataDirectory
from ilstd_server.storage.journal import Journal
from ilstd_server.storage.records import Kind, Record

_log = logging.getLogger(__name__)
# Small batches that are decoded as one. More would hold more of the journal in memory.
_REPLAYED_AT_ONCE = 128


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
        for records in _runs(journal.read(uid, start)):
            replayed += sum(len(record.payload) for record in records)
            machine = _replay(machine, records)
        if not machine or machine.revision < max(revisions, default=0):
            raise Damaged("the journal does not reach back far enough to make up for it")
        if machine.revision < (known := journal.high_water_mark(uid)):
            raise Damaged(f"journal records {machine.revision + 1} to {known} are missing")
    except Damaged as error:
        faults += [] if revisions else [f"it has no checkpoint in sessions/{uid}"]
        raise type(error)("; ".join([*faults, str(error)])) from None
    for fault in faults:
        _log.warning("session %s: %s; the journal made up for it, and nothing is lost", name, fault)
    machine.learner.drain_timings()
    return Recovered(machine, start, replayed)


def _runs(records: Iterator[Record]) -> Iterator[list[Record]]:
    """Records to replay together: a run of small batches, or any other alone."""
    for small, run in itertools.groupby(records, _is_small_batch):
        while part := list(itertools.islice(run, _REPLAYED_AT_ONCE if small else 1)):
            yield part


def _is_small_batch(record: Record) -> bool:
    return record.kind == Kind.BATCH and len(record.payload) <= SMALL_BYTES


def _replay(machine: Machine | None, records: list[Record]) -> Machine | None:
    if not machine:
        return Machine.created_by(records[0]) if records[0].kind == Kind.CREATE else None
    decoded: Sequence[Numbered | Error | None] = [None]
    if len(records) > 1:
        decoder = Decoder(machine.learner.settings, UNLIMITED)
        decoded = decode_all((decoder, IngestRequest.FromString(r.payload).batch) for r in records)
    for record, numbered in zip(records, decoded, strict=True):
        if isinstance(numbered, Error):
            raise numbered
        pausing.pause()
        machine.apply(record, numbered)
    return machine


def _load(path: Path, uid: str, revision: int) -> Machine:
    with path.open("rb") as file, pausing.borrowing(path.stat().st_size):
        contents = checkpoint.read(file, str(path))
        machine = Machine.restored(contents, str(path))
    if (contents.header["session"].get("uid"), machine.revision) != (uid, revision):
        raise Damaged(f"{path} is a checkpoint of another session or revision")
    return machine
