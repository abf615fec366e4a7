"""Taking one backup: copy the sessions that have changed, list them all, and prune."""

import contextlib
import logging
import time

from ilstd_core.errors import Damaged, Error, NotFound, StorageFailed
from ilstd_server.backup.progress import Progress
from ilstd_server.backup.series import Backup, Copy, Series, series_names
from ilstd_server.backup.source import Held, Source
from ilstd_server.backup.store import Store
from ilstd_server.config import Config

_log = logging.getLogger(__name__)
# A session that does not fit must not keep the rest out of the store. A store that has gone away
# must not be waited for once per session.
_FAILURES_BEFORE_GIVING_UP = 3


class Copier:
    """It waits for the store, so give it a thread of its own."""

    def __init__(self, source: Source, store: Store, config: Config) -> None:
        self._source, self._store, self._data_dir = source, store, config.data_dir
        self._shard, self._keep = config.shard, config.backup_keep
        self._patience = config.backup_interval / 2
        self.progress = Progress.load(config.data_dir)
        self._introduced = False
        self._failed: dict[str, int] = {}  # The number of the last backup that failed on each.
        self._owed: tuple[float, dict[str, int]] | None = None

    def back_up(self) -> bool:
        """Bring the store as near to the present as can be. Returns whether it got there.

        It does not if a session was too busy to be checkpointed. Any other cause is raised.
        """
        began = time.time()
        try:
            series = self._own_series()
            series.prune(self._keep)  # What an unfinished backup left may be filling the store.
            behind = self._add_backup(series, began)
            self._note_age(series, began, behind)
        finally:
            self._save_progress()
        return not behind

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

    def _own_series(self) -> Series:
        if not self._introduced:
            known = {self.progress.series, *self.progress.replaces}
            if others := set(series_names(self._store, self._shard)) - known:
                _log.warning(
                    "%s holds backups of another data directory (%s), which are left as they are; "
                    "if that was this server's, see `ilstd restore`",
                    *(self._store.name, ", ".join(sorted(others))),
                )
            self._introduced = True
        series = Series(self._store, self._shard, self.progress.series)
        if series.reached <= self.progress.number:
            return series
        replaces = {**self.progress.replaces, series.name: series.reached}
        self.progress = Progress(replaces=replaces, complete_at=self.progress.complete_at)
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
        due = [each for each in sessions.values() if each.revision != series.has(copies[each.uid])]
        if not (due or len(copies) < len(last) or series.damaged):
            return {}
        self.progress.number += 1
        self._save_progress()
        behind, failures = self._copy_each(due, copies, series)
        if (listed := sorted(copies.values())) != last or series.damaged:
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
        # Backups go on when the disk is full. A restart then begins a new series, which is safe.
        with contextlib.suppress(OSError):
            self.progress.save(self._data_dir)
