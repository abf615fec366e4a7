"""When backups are taken, and what Prometheus is told of them."""

import asyncio
import contextlib
import logging
import threading
import time
from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector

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


class Backups(Collector):
    """Only its own thread ever waits for the store. Without `--backup-to` it does nothing."""

    def __init__(self, config: Config, source: Source) -> None:
        self._copier: Copier | None = None
        self._interval, self._failures = 0.0, 0
        self._source, self._moving = source, bool(config.moving_from)
        self._stopping, self._abandoned = threading.Event(), False
        self._thread = threading.Thread(target=self._run, name="backup", daemon=True)
        if config.backup_to:
            store = Store(config.backup_to)
            roots = config.data_dir.absolute(), config.data_dir.resolve()
            if store.folder and any(map(store.folder.is_relative_to, roots)):
                raise InvalidInput("--backup-to is inside --data-dir, and would be lost with it")
            self._copier = Copier(source, store, config)
            self._interval = config.backup_interval

    def start(self) -> None:
        """Take the first backup now. Call it once `Source` lists every session."""
        if self._copier:
            self._thread.start()

    async def finish(self, seconds: float) -> None:
        """Take a last backup, unless that takes longer than this."""
        self._stopping.set()
        if self._thread.is_alive():
            await asyncio.to_thread(self._thread.join, seconds)
        if self._thread.is_alive():
            self._abandoned = True
            _log.warning("the last backup did not finish in time; the next start takes one")

    def collect(self) -> Iterator[Metric]:
        """For Prometheus."""
        age = max(0.0, time.time() - self._copier.progress.complete_at) if self._copier else 0.0
        text = "Time since the last good backup was begun, or 0 without --backup-to."
        yield GaugeMetricFamily("ilstd_backup_age_seconds", text, age)
        text = "The option --backup-interval, or 0 without --backup-to."
        yield GaugeMetricFamily("ilstd_backup_interval_seconds", text, self._interval)
        text = "Backups that failed, in whole or in part."
        yield CounterMetricFamily("ilstd_backup_failures_total", text, self._failures)

    def _run(self) -> None:
        copier = self._copier
        assert copier
        while not self._abandoned:
            last, began = self._stopping.is_set(), time.monotonic()
            known = self._uids()
            complete = self._back_up(copier)
            if last:
                return
            if not complete:
                self._wait(time.monotonic() + min(self._interval, _RETRY_SECONDS), known)
                continue
            with contextlib.suppress(Error):  # The next backup reports a store that fails.
                copier.scrub()
            self._wait(began + self._interval, known)

    def _wait(self, until: float, known: set[str]) -> None:
        """A session that has moved here is leaving its old shard's backups, so it cannot wait."""
        look_every = _ARRIVAL_SECONDS if self._moving else self._interval
        while (left := until - time.monotonic()) > 0:
            if self._stopping.wait(min(left, look_every)) or self._uids() - known:
                return

    def _uids(self) -> set[str]:
        return {held.uid for held in self._source.sessions()} if self._moving else set()

    def _back_up(self, copier: Copier) -> bool:
        try:
            return copier.back_up()
        except Exception as error:
            self._failures += 1
            if not self._abandoned:
                unexpected = not isinstance(error, Error)
                _log.error("the backup failed: %s", error, exc_info=unexpected)
            return False
