"""Streaming transitions into a served session."""

import atexit
import contextlib
import threading
import warnings
from typing import Any, ClassVar, Self

import numpy as np

from ilstd.connection import Connection
from ilstd.interface import Feeds
from ilstd.outbox import Outbox
from ilstd.pending import size_of
from ilstd_core.batch import Batch, Prediction
from ilstd_core.errors import Diverged, Error, WriterLost
from ilstd_core.features import NO_FLOATS, Floats
from ilstd_core.limits import Limits
from ilstd_core.settings import Settings
from ilstd_core.stats import DISCONTINUITY_WARNING

# Pending transitions are sent once they hold this many numbers: some 2,000 rows of ten features.
_FULL = 2**16
_EXIT_PATIENCE = 10.0


class Writer(Feeds):
    """From `Session.writer`. It batches in the background, and waits when the server is behind.

    It rides out restarts and broken connections, and every transition is learnt exactly once. If
    the server refuses a batch, every later call raises that error, whose `durable` says how many
    transitions made it. Thread-safe.
    """

    _open: ClassVar[set["Writer"]] = set()

    def __init__(
        self, connection: Connection, name: str, uid: str, settings: Settings, limits: Limits
    ) -> None:
        self._settings, self._limits = settings, limits
        self._outbox = outbox = Outbox(connection, name, uid, settings, limits)
        self._turn = threading.Lock()  # Keeps one call's messages together.
        self._warned = False
        with outbox.changed:
            outbox.changed.wait_for(lambda: outbox.opened or outbox.finished)
        if outbox.failure and not outbox.opened:
            raise outbox.failure
        self._open.add(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_details: object) -> None:
        # What was added is flushed even after an error, which a second error must not hide.
        with contextlib.suppress(*([Error] if kind else [])):
            self.close()

    @property
    def settings(self) -> Settings:
        """What the session was created with."""
        return self._settings

    @property
    def durable(self) -> int:
        """How many of this writer's transitions, from the first, have been acknowledged."""
        return self._outbox.durable

    def flush(self) -> None:
        """Wait until all that was added is durable and learnt."""
        outbox = self._outbox
        with outbox.changed:
            outbox.check()
            outbox.send_pending()
            outbox.wait_for(outbox.sequence)
        self._warn()

    def close(self) -> None:
        """Flush, and free the writer's traces on the server."""
        outbox = self._outbox
        with self._turn, outbox.changed:
            outbox.send_pending()
            outbox.closing = True
            outbox.changed.notify_all()
            outbox.changed.wait_for(lambda: outbox.finished)
        self._open.discard(self)
        if outbox.acknowledged < outbox.sequence or outbox.failure_raised:
            outbox.check()
        self._warn()

    @classmethod
    def close_all(cls, connection: Connection) -> None:
        """Close a client's open writers. A failure that nobody has heard of yet is raised."""
        with contextlib.ExitStack() as closing:
            for writer in list(cls._open):
                if writer._outbox.connection is connection:
                    closing.callback(
                        writer._close_quietly if writer._outbox.failure_raised else writer.close
                    )

    def _close_quietly(self) -> None:
        with contextlib.suppress(Error):
            self.close()

    def _prepare(self) -> None:
        """Make way for more transitions, and wake the sender for them. Hold the outbox's lock."""
        outbox = self._outbox
        if outbox.pending.size >= _FULL:
            outbox.send_pending()
        outbox.wait_for_room()
        outbox.check()
        if outbox.closing:
            raise WriterLost("the writer is closed")
        outbox.changed.notify_all()
        self._warn()

    def _hold(self, fields: tuple[Any, ...], size: int) -> None:
        outbox = self._outbox
        pending = outbox.pending
        with outbox.lock:
            if outbox.closing or outbox.finished or not 0 < pending.size < _FULL:
                self._prepare()
            pending.fields += fields
            pending.size += size

    def _learn(self, batch: Batch, prediction: Prediction) -> Floats:
        outbox, values = self._outbox, []
        with self._turn, outbox.changed:
            self._prepare()
            if prediction is Prediction.NONE and size_of(batch) < _FULL:
                outbox.pending.add_batch(batch)
                return NO_FLOATS
            outbox.send_pending()
            divergence = ""
            for part in outbox.parts(batch):
                outbox.wait_for_room()
                message = outbox.send(part, prediction)
                if message.wants_values:
                    outbox.wait_for(message.sequence)
                    values += message.response.values
                    divergence = message.response.divergence
        if divergence:
            raise Diverged(divergence)
        return np.array(values).reshape(-1, self._settings.signals)

    def _warn(self) -> None:
        if self._outbox.discontinuities and not self._warned:
            self._warned = True
            warnings.warn(DISCONTINUITY_WARNING, stacklevel=3)

    @classmethod
    def _flush_at_exit(cls) -> None:
        """Like a file, a writer that is left open is flushed, but only briefly."""
        for outbox in [writer._outbox for writer in cls._open]:
            with outbox.changed:
                outbox.send_pending()
                outbox.closing = True
                outbox.changed.notify_all()
                outbox.changed.wait_for(lambda o=outbox: not o.connected, _EXIT_PATIENCE)  # type: ignore[misc]


atexit.register(Writer._flush_at_exit)
