"""Checking all of a checkpoint without loading it."""

import hashlib
import json
import zipfile
from collections.abc import Iterator
from typing import IO, NamedTuple

import numpy as np

from ilstd_core import pausing
from ilstd_core.stored.checkpoint import reading

_SLICE_BYTES = 2**20


class Verified(NamedTuple):
    """An open checkpoint of a session, all of whose checksums are right."""

    file: IO[bytes]
    revision: int
    size: int
    digest: str
    """The start of its SHA-256."""


def verify(file: IO[bytes], name: str) -> Verified:
    """Read a checkpoint through, or raise `Damaged`."""
    with reading(name):
        with zipfile.ZipFile(file) as archive:
            for member in archive.infolist():
                with archive.open(member) as contents:
                    for _ in _slices(contents):  # zipfile compares the CRC at the end.
                        pass
            with archive.open("header.npy") as header:
                revision = int(json.loads(np.load(header).tobytes())["session"]["revision"])
        digest = hashlib.sha256()
        file.seek(0)
        for data in _slices(file):
            digest.update(data)
    return Verified(file, revision, file.tell(), digest.hexdigest()[:32])


def _slices(file: IO[bytes]) -> Iterator[bytes]:
    while data := file.read(_SLICE_BYTES):
        yield data
        pausing.pause()
