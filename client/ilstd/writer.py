"""Streaming transitions into a served session."""

from typing import Any, Self

from ilstd.connection import Connection
from ilstd.stream.intake import Intake
from ilstd.threads import Latch
from ilstd_core.data.batch import Batch, Prediction
from ilstd_core.limits import Limits
from ilstd_core.settings import Settings


class Writer(Intake):
    """From `Session.writer`. It batches in the background, and waits when the server is behind.

    It rides out restarts and broken connections, and every transition is learnt exactly once. If
    the server refuses a batch, every later call raises that error, whose `durable` says how many
    transitions made it. An interrupted call has added all of its transitions or none. Thread-safe.
    """

    def __init__(
        self,
        connection: Connection,
        name: str,
        uid: str,
        settings: Settings,
        limits: Limits,
        resume: str | None = None,
    ) -> None:
        opened = Latch()
        super().__init__(connection, name, uid, settings, limits, resume, opened.set)
        opened.wait()
        self._check_opened()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_details: Any) -> None:
        # What was added is flushed even after an error, which a second error must not hide.
        self._close(after_error=kind is not None)

    def flush(self) -> None:
        """Wait until all that was added is durable and learnt."""
        done = Latch()
        request = self._ask_for_flush(done.set)
        done.wait()
        self._check_served(request)

    def close(self) -> None:
        """Flush, and free the writer's traces on the server."""
        self._close(after_error=False)

    def _close(self, *, after_error: bool) -> None:
        done = Latch()
        self._ask_to_close(done.set, deliberate=not after_error)
        done.wait()
        self._check_closed(hides=after_error)

    def _make_room(self) -> None:
        while self._pending.size >= self._sender.capacity:
            done = Latch()
            self._ask_for_room(done.set)
            done.wait()

    def _exchange(
        self, rows: Batch | list[Any], prediction: Prediction, level: float, *, single: bool
    ) -> Any:
        self._make_room()
        done = Latch()
        request = self._ask_for_values(rows, prediction, done.set)
        done.wait()
        return self._answer(self._values_of(request), level, single=single)
