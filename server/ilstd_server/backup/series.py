"""What a store holds. Each data directory writes to a series of its own, and to no other.

shard-I/SERIES/backups/NUMBER.json           a `Backup`, written after the copies that it lists
shard-I/SERIES/sessions/UID-NUMBER-HASH.npz  a checkpoint, shared by backups while it is current
"""

import hashlib
import io
import json
import re
import shutil
import time
import zipfile
from dataclasses import dataclass
from typing import IO, Any, NamedTuple

import numpy as np

from ilstd_core.errors import Damaged, NewerFormat, NotFound
from ilstd_core.stored.checkpoint import PARTIAL_SUFFIX, reading
from ilstd_server.backup.store import Store

FORMAT = 1


class Verified(NamedTuple):
    """An open checkpoint of a session, all of whose checksums are right."""

    file: IO[bytes]
    revision: int
    size: int
    digest: str


def verify(file: IO[bytes], name: str) -> Verified:
    """Read a checkpoint through without loading it, or raise `Damaged`."""
    with reading(name), zipfile.ZipFile(file) as archive:
        if damaged := archive.testzip():
            raise ValueError(f"the checksum of {damaged} is wrong")
        header = json.loads(np.load(archive.open("header.npy")).tobytes())
        size = file.seek(0, io.SEEK_END)
        return Verified(file, int(header["session"]["revision"]), size, _digest(file))


class File(NamedTuple):
    """The name of a stored checkpoint."""

    uid: str
    number: int
    """That of the first backup to list it."""
    digest: str

    def __str__(self) -> str:
        return f"{self.uid}-{self.number:08}-{self.digest}.npz"


class Copy(NamedTuple):
    """A session in a backup."""

    name: str
    revision: int
    size: int
    file: File

    @classmethod
    def missing(cls, name: str, uid: str) -> "Copy":
        """The entry of a session that is not copied yet, so that a restore knows to miss it."""
        return cls(name, 0, 0, File(uid, 0, ""))


@dataclass(frozen=True)
class Backup:
    """All the sessions that a server had at one time."""

    series: str
    number: int
    taken: float
    replaces: dict[str, int]
    """The series that this one takes over from, each with the number that it had reached."""
    copies: list[Copy]

    @property
    def id(self) -> str:
        """What users call it."""
        return f"{self.series}/{self.number}"

    def __str__(self) -> str:
        taken = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(self.taken))
        return f"{self.id} ({taken}, sessions: {len(self.copies):,})"


class Series:
    """One series, as it was when this object was made, with the changes made through it."""

    def __init__(self, store: Store, shard: int, name: str) -> None:
        self.name, self._store, self._folder = name, store, f"shard-{shard}/{name}"
        self.backups: list[Backup] = []
        """The sound ones, newest first."""
        self.damaged: dict[int, str] = {}
        """Why each of the others is passed over, by number."""
        self.files: dict[File, int] = {}
        """The size of each checkpoint."""
        self._partial: list[str] = []
        for entry in sorted(self._list("backups"), reverse=True):
            if found := re.fullmatch(r"(\d{8,})\.json", entry):
                try:
                    self.backups.append(self._read(int(found[1])))
                except NewerFormat:
                    raise
                except (Damaged, NotFound) as error:
                    self.damaged[int(found[1])] = str(error)
        for entry, size in self._list("sessions").items():
            if found := re.fullmatch(r"(\w+)-(\d{8,})-([0-9a-f]{32})\.npz", entry):
                self.files[File(found[1], int(found[2]), found[3])] = size

    @property
    def reached(self) -> int:
        """The highest number in use, even by an unfinished backup."""
        finished = (backup.number for backup in self.backups)
        return max([0, *finished, *self.damaged, *(file.number for file in self.files)])

    @property
    def uids(self) -> set[str]:
        """The sessions that it has a copy of."""
        return {file.uid for file in self.files}

    def has(self, copy: Copy) -> int:
        """The revision of a copy, or 0 if its file is missing or has the wrong size."""
        return copy.revision if self.files.get(copy.file) == copy.size else 0

    def add_file(self, uid: str, number: int, source: Verified) -> File:
        """Store a checkpoint."""
        file = File(uid, number, source.digest)
        self._store.put(self._path_of(file), source.file)
        self.files[file] = source.size
        return file

    def get_file(self, file: File, target: IO[bytes]) -> None:
        """Fetch a checkpoint into an empty file that can also be read, and check its hash."""
        with self._store.reading(self._path_of(file)) as source:
            shutil.copyfileobj(source, target)
        if _digest(target) != file.digest:
            raise Damaged(f"{self._path_of(file)} is damaged: its checksum is wrong")

    def is_intact(self, file: File) -> bool:
        """Whether a stored checkpoint still has the hash in its name."""
        with self._store.reading(self._path_of(file)) as source:
            return _digest(source) == file.digest

    def add(self, backup: Backup) -> None:
        """Finish a backup whose checkpoints are stored."""
        body = {"format": FORMAT, **vars(backup)}
        text = json.dumps({"checksum": _checksum(body), "backup": body})
        self._store.put(self._path_of(backup.number), io.BytesIO(text.encode()))
        self.backups.insert(0, backup)

    def prune(self, keep: int) -> None:
        """Keep the newest `keep` backups, and that many checkpoints of each session in them.

        A session that seldom changes thus still has an older copy to fall back on.
        """
        newest = self.backups[0].number if self.backups else 0
        if max(self.damaged, default=0) > newest:
            return  # Until a sound backup follows, nothing says which checkpoints matter.
        surplus = [backup.number for backup in self.backups[keep:]]
        del self.backups[keep:]
        for number in (*surplus, *self.damaged):
            self._store.remove(self._path_of(number))
        listed = {copy.file for backup in self.backups for copy in backup.copies}
        room = {file.uid: keep for file in listed}
        for file in sorted(self.files, reverse=True):
            if file in listed or (file.number <= newest and room.get(file.uid, 0) > 0):
                room[file.uid] -= 1
            else:
                self._store.remove(self._path_of(file))
                del self.files[file]
        while self._partial:
            self._store.remove(self._partial.pop())

    def _list(self, part: str) -> dict[str, int]:
        folder = f"{self._folder}/{part}"
        sizes = self._store.sizes(folder)
        self._partial += [f"{folder}/{name}" for name in sizes if name.endswith(PARTIAL_SUFFIX)]
        return sizes

    def _read(self, number: int) -> Backup:
        with self._store.reading(path := self._path_of(number)) as file:
            data = file.read()
        try:
            stored = json.loads(data)
            body, sound = stored["backup"], stored["checksum"] == _checksum(stored["backup"])
        except (ValueError, LookupError, TypeError):
            sound = False
        if not sound:
            raise Damaged(f"{path} is damaged or half written")
        if body["format"] > FORMAT:
            raise NewerFormat(f"{path} is from a newer release, so upgrade ilstd")
        copies = [Copy(name, at, size, File(*file)) for name, at, size, file in body["copies"]]
        return Backup(self.name, number, body["taken"], body["replaces"], copies)

    def _path_of(self, item: File | int) -> str:
        if isinstance(item, File):
            return f"{self._folder}/sessions/{item}"
        return f"{self._folder}/backups/{item:08}.json"


def shards_in(store: Store) -> list[int]:
    """The shards that have written to a store."""
    found = (re.fullmatch(r"shard-(\d+)", name) for name in store.sizes(""))
    return sorted(int(each[1]) for each in found if each)


def series_names(store: Store, shard: int) -> list[str]:
    """The series of a shard, newest first."""
    names = (
        name for name in store.sizes(f"shard-{shard}") if re.fullmatch(r"\d{8}T\d{6}-\w+", name)
    )
    return sorted(names, reverse=True)


def _digest(file: Any) -> str:
    file.seek(0)
    return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def _checksum(body: Any) -> str:
    return hashlib.sha256(json.dumps(body).encode()).hexdigest()
