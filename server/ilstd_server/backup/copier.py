"""Taking one backup: copy the sessions that have changed, list them all, and prune."""

import contextlib
import json
import logging
import time
from dataclasses import replace

from ilstd_core.errors import Damaged, Error, NotFound, StorageFailed
from ilstd_server.backup.progress import Progress
from ilstd_server.backup.series import Backup, Copy, File, Series, series_names, shards_in
from ilstd_server.backup.source import Held, Source
from ilstd_server.backup.store import Store
from ilstd_server.config import Config

_log = logging.getLogger(__name__)
# A session that does not fit must not keep the rest out of the store. A store that has gone away
# must not be waited for once per session.
_FAILURES_BEFORE_GIVING_UP = 3
# Each interval reads back this much of the store, with a file counting as at least the second
# figure. More would find a rotten copy sooner, and cost more traffic and requests.
_SCRUB_BYTES, _LEAST_FILE_BYTES = 16 * 2**20, 2**20


class Copier:
    """It waits for the store, so give it a thread of its own."""

    def __init__(self, source: Source, store: Store, config: Config) -> None:
        self._source, self._store, self._data_dir = source, store, config.data_dir
        self._shard, self._keep = config.shard, config.backup_keep
        self._patience = config.backup_interval / 2
        self.progress = Progress.load(config.data_dir)
        self._introduced, self._seen = False, set[str]()
        self._superseded = 0
        """The number up to which another series claims to have taken over from this one."""
        self._failed: dict[str, int] = {}  # The number of the last backup that failed on each.
        self._owed: tuple[float, dict[str, int]] | None = None
        self._series: Series | None = None
        self._unread: list[Copy] = []
        self._rotten, self._allowance = set[File](), 0

    def back_up(self) -> bool:
        """Bring the store as near to the present as can be. Returns whether it got there.

        It does not if a session was too busy to be checkpointed. Any other cause is raised.
        """
        began = time.time()
        try:
            self._check_store()
            series = self._series = self._own_series()
            self._notice_others()
            series.prune(self._keep)  # What an unfinished backup left may be filling the store.
            behind = self._add_backup(series, began)
            self._note_age(series, began, behind)
            inodes = [folder.stat().st_ino for folder in self._store.folders()]
            self.progress.inodes = {self._store.name: inodes}
        finally:
            self._save_progress()
        return not behind

    def scrub(self) -> None:
        """Read back the next few current copies, so that the next backup replaces a rotten one."""
        if not (series := self._series) or not series.backups:
            return
        current = set(series.backups[0].copies)
        self._unread = [each for each in self._unread if each in current] or list(current)
        self._allowance += _SCRUB_BYTES
        while self._unread and self._allowance >= self._unread[-1].size:
            copy = self._unread.pop()
            self._allowance -= max(copy.size, _LEAST_FILE_BYTES)
            if series.has(copy) and not series.is_intact(copy.file):
                _log.warning("the store has damaged its copy of session %s", copy.name)
                self._rotten.add(copy.file)
        if not self._unread:
            self._allowance = 0

    def _note_age(self, series: Series, began: float, behind: dict[str, int]) -> None:
        """A backup that had to leave a session behind counts once a later one has caught up."""
        if not behind:
            self.progress.complete_at, self._owed = began, None
            return
        if self._owed:
            then, revisions = self._owed
            copies = series.backups[0].copies
            if any(copy.revision < revisions.get(copy.file.uid, 0) for copy in copies):
                return
            self.progress.complete_at = then
        self._owed = began, behind

    def _check_store(self) -> None:
        """A mount that has gone leaves another folder, which is no place for backups."""
        store = self._store
        store.check()
        before, nearest = self.progress.inodes.get(store.name), next(iter(store.folders()), None)
        if not (before and nearest) or nearest.stat().st_ino in before:
            return
        if not (nearest.is_mount() or shards_in(store)):
            raise StorageFailed(
                f"the folder {store.name} has gone with its backups: mount it or, to begin anew "
                f"there, make the folder {store.name}/shard-{self._shard}"
            )

    def _introduce(self) -> None:
        """Go on with a series only for the journal that it describes, or it would be pruned."""
        known = self.progress
        if place := self._source.place():
            self.progress = replace(known, **json.loads(place))
        else:  # The journal is new, or is of release 1.1.0, which recorded nothing in it.
            every = (Series(self._store, self._shard, name) for name in known.lineage)
            stored = {uid for series in every for uid in series.uids}
            if stored and not any(held.uid in stored for held in self._source.sessions()):
                self.progress = Progress(inodes=known.inodes)
        self._introduced = True

    def _notice_others(self) -> None:
        """Look at each other series once. One may come from a rehearsal of a restore."""
        own = self.progress
        for name in set(series_names(self._store, self._shard)) - own.lineage:
            if name in self._seen or not (theirs := Series(self._store, self._shard, name).backups):
                continue
            self._seen.add(name)
            self._superseded = max(self._superseded, theirs[0].replaces.get(own.series, 0))
            _log.warning(
                "%s holds backups of another data directory (%s), which are left as they are; "
                "if that was this server's, see `ilstd restore`",
                *(self._store.name, name),
            )

    def _own_series(self) -> Series:
        if not self._introduced:
            self._introduce()
        series = Series(self._store, self._shard, self.progress.series)
        if series.reached <= self.progress.number:
            return series
        replaces = {**self.progress.replaces, series.name: series.reached}
        self.progress = replace(
            self.progress, series=Progress().series, replaces=replaces, number=0
        )
        self._superseded = 0
        _log.warning(
            "the backups in %s are ahead of this data directory, which must be a copy or a "
            "snapshot; they are left as they are, and %s begins",
            *(series.name, self.progress.series),
        )
        return Series(self._store, self._shard, self.progress.series)

    def _add_backup(self, series: Series, began: float) -> dict[str, int]:
        """Returns the sessions that were too busy, each with the revision that it is to reach."""
        last = series.backups[0].copies if series.backups else []
        sessions = {held.uid: held for held in self._source.sessions()}
        # A session that cannot be copied now stays listed, so its older copies are never pruned.
        copies = {uid: Copy.missing(held.name, uid) for uid, held in sessions.items()}
        copies |= {copy.file.uid: copy for copy in last if copy.file.uid in sessions}
        for copy in copies.values():
            if copy.file in self._rotten and sessions[copy.file.uid].revision:
                series.files.pop(copy.file, None)
        due = [each for each in sessions.values() if each.revision != series.has(copies[each.uid])]
        # A newer list shows a restore that this server lives on, whatever another claims.
        must_list = series.damaged or (last and series.backups[0].number <= self._superseded)
        if not (due or len(copies) < len(last) or must_list):
            return {}
        self.progress.number += 1
        self._source.record(self.progress.place)
        self._save_progress()
        behind, failures = self._copy_each(due, copies, series)
        if (listed := sorted(copies.values())) != last or must_list:
            number, replaces = self.progress.number, self.progress.replaces
            series.add(backup := Backup(series.name, number, began, replaces, listed))
            series.prune(self._keep)
            if not failures:
                _log.info("backup %s is in %s", backup, self._store.name)
        if failures:
            raise failures[0]
        return behind

    def _copy_each(
        self, due: list[Held], copies: dict[str, Copy], series: Series
    ) -> tuple[dict[str, int], list[Error]]:
        behind: dict[str, int] = {}
        failures: list[Error] = []
        # Those that failed lately go last, or they could keep the rest out for good.
        due = sorted(due, key=lambda held: self._failed.get(held.uid, 0))
        for held in self._source.checkpoint(due, self._patience):
            stored = series.has(copies[held.uid])
            try:
                if found := self._source.open(held, stored):
                    with found.file:
                        file = series.add_file(held.uid, self.progress.number, found)
                    copies[held.uid] = Copy(held.name, stored := found.revision, found.size, file)
                if held.revision is None or stored < held.revision:
                    _log.warning("session %s is too busy to be copied as it is now", held.name)
                    behind[held.uid] = held.revision or stored + 1
            except NotFound:
                del copies[held.uid]
            except Damaged as error:  # It takes no changes meanwhile, and has its own alert.
                _log.warning("session %s keeps its earlier backups, if any: %s", held.name, error)
            except (Error, OSError) as error:
                self._failed[held.uid] = self.progress.number
                failures.append(StorageFailed(f"session {held.name}: {error}"))
                if len(failures) == _FAILURES_BEFORE_GIVING_UP:
                    break
        if not failures:
            self._failed.clear()
        return behind, failures

    def _save_progress(self) -> None:
        with contextlib.suppress(OSError):  # Backups go on when the disk is full.
            self.progress.save(self._data_dir)
