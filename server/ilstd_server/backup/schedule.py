"""When backups are taken."""

import asyncio
import contextlib
import logging
import threading
import time

from ilstd_core.errors import Error, InvalidInput
from ilstd_server.backup.copier import Copier
from ilstd_server.backup.source import Source
from ilstd_server.backup.store import Store
from ilstd_server.config import Config

_log = logging.getLogger(__name__)
# After a failure. Sooner would close the gap earlier, and press harder on a store in trouble.
_RETRY_SECONDS = 30.0
# While sessions move between shards, how often to look for one that has arrived.
_ARRIVAL_SECONDS = 2.0


class Backups(threading.Thread):
    """Only this thread ever waits for the store. Start it once `source` lists every session."""

    def __init__(self, url: str, config: Config, source: Source) -> None:
        super().__init__(name="backup", daemon=True)
        store, roots = Store(url), (config.data_dir.absolute(), config.data_dir.resolve())
        if store.folder and any(map(store.folder.is_relative_to, roots)):
            raise InvalidInput("--backup-to is inside --data-dir, and would be lost with it")
        if url.startswith("memory:"):
            raise InvalidInput("--backup-to is in the server's memory, and would be lost with it")
        self._copier, self._source = Copier(source, store, config), source
        self.interval, self.failures = config.backup_interval, 0
        self._moving, self._ending, self._abandoned = config.moving_from, threading.Event(), False

    @property
    def age(self) -> float:
        """The seconds since the last good backup was begun."""
        return max(0.0, time.time() - self._copier.progress.complete_at)

    async def finish(self, seconds: float) -> None:
        """Take a last backup, unless that takes longer than this."""
        self._ending.set()
        await asyncio.to_thread(self.join, seconds)
        if self.is_alive():
            self._abandoned = True
            _log.warning("the last backup did not finish in time; the next start takes one")

    def run(self) -> None:
        """Take a backup now, and then one each interval."""
        while not self._abandoned:
            last, began, known = self._ending.is_set(), time.monotonic(), self._uids()
            complete = self._back_up()
            if last:
                return
            until = time.monotonic() + min(self.interval, _RETRY_SECONDS)
            if complete:
                until = began + self.interval
                with contextlib.suppress(Error):  # The next backup reports a store that fails.
                    self._copier.scrub()
            # A session that has moved here is leaving its old shard's backups, so it cannot wait.
            while (left := until - time.monotonic()) > 0:
                if self._ending.wait(min(left, _ARRIVAL_SECONDS)) or self._uids() - known:
                    break

    def _uids(self) -> set[str]:
        return {held.uid for held in self._source.sessions()} if self._moving else set()

    def _back_up(self) -> bool:
        try:
            return self._copier.back_up()
        except Exception as error:
            self.failures += 1
            if not self._abandoned:
                _log.error("the backup failed: %s", error, exc_info=not isinstance(error, Error))
            return False
