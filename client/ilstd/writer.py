"""Streaming transitions into a served session.

A writer takes no lock. Each call hands its transitions to the `Sender` in one indivisible step, so
an interrupt or a cancellation finds them either all accepted or not at all.
"""

import warnings
import weakref
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NoReturn, Self, cast

import numpy as np

from ilstd.interface import AddingMixin
from ilstd.interface.pending import FULL, size_of
from ilstd.interface.single_rows import Row
from ilstd.stream import lifetime
from ilstd.stream.loop import loop
from ilstd.stream.outbox import Request
from ilstd.stream.sender import Sender, live
from ilstd.threads import Latch
from ilstd_core.data.batch import Batch, Prediction, concatenate
from ilstd_core.data.observations import Observations
from ilstd_core.data.schema import Cells, Schema
from ilstd_core.data.tables import is_named
from ilstd_core.errors import Diverged
from ilstd_core.stats import DISCONTINUITY_WARNING
from ilstd_proto.estimates import decode_warnings


class BaseWriter(AddingMixin):
    """A writer but for how it waits, in which the blocking one and the asyncio one differ."""

    def __init__(self, sender: Sender) -> None:
        super().__init__(sender.outbox.settings, sender.outbox.limits)
        self._sender, self._pending, self._round = sender, sender.pending, 0
        self._extended = sender.schema, sender.schema

    def __reduce__(self) -> NoReturn:
        raise TypeError("a writer cannot be copied or pickled: send its session, and open another")

    @property
    def durable(self) -> int:
        """How many of this writer's transitions, from the first, have been acknowledged."""
        return self._sender.outbox.durable

    @abstractmethod
    def _after(self, latch: Latch, then: Callable[[], Any]) -> Any:
        """Wait and call `then`, or give a coroutine that does."""

    def _make_room(self) -> None:
        """Return when more may be added, unless the caller has seen to that."""

    def _open(self) -> Any:
        if (sender := self._sender) not in live and not sender.ended.is_set:
            weakref.finalize(self, lambda: sender.close().then(sender.report)).atexit = False
            lifetime.begin(sender)
        return self._after(sender.answered, lambda: self._check(sender.has_opened))

    def _flush(self) -> Any:
        sender = self._sender
        done = sender.ended if sender.ended.is_set else sender.submit(Request(flush=True))
        return self._after(done, lambda: self._check(not (sender.failure or sender.inherited)))

    def _close(self, *, after_error: bool) -> Any:
        """What was added is flushed even after an error, which a second error must not hide."""
        sender = self._sender
        if not after_error:
            sender.keeps_name = False

        def conclude() -> None:
            lifetime.unwatch()
            if after_error:
                sender.report()
            else:
                matters = sender.undelivered or sender.told or sender.is_named
                self._check(not (sender.failure and matters))

        return self._after(sender.close(), conclude)

    def _check(self, is_well: bool) -> None:
        sender = self._sender
        if not is_well:
            raise sender.tell()
        if sender.outbox.discontinuities and not sender.warned:
            sender.warned = True
            warnings.warn(DISCONTINUITY_WARNING, stacklevel=6)

    def _ask_for_room(self) -> Latch | None:
        """What to wait for before adding, if anything."""
        if self._pending.size < self._sender.capacity:
            return None
        self._check(not self._sender.closing)
        return self._sender.submit(Request())

    def _hold(self, row: Row) -> None:
        pending = self._pending
        if pending.size >= self._sender.capacity:
            self._make_room()
        pending.fields += row
        pending.size += row[-1]
        if self._round != loop.round:
            self._round = loop.post_to_round(self._sender.end_linger)

    def _learn(self, batch: Batch) -> None:
        batch, size = concatenate([batch], self._settings), size_of(batch)
        self._make_room()
        if size < FULL:
            self._pending.put(batch, size)
            loop.post_to_round(self._sender.end_linger)
        else:  # Joining it to its neighbours would copy it again.
            self._sender.submit(Request(batch), size)

    def _step(self, row: Row, level: float) -> Any:
        request = Request(list(row), Prediction.NEXT, level, flush=True)
        return self._exchange(request, row[-1], single=True)

    def _predict(self, batch: Batch, prediction: Prediction, *, single: bool) -> Any:
        copy = concatenate([batch], self._settings)  # It may outlast an interrupted wait.
        request = Request(copy, prediction, batch.level, flush=True)
        return self._exchange(request, size_of(batch), single=single)

    def _exchange(self, request: Request, size: int, *, single: bool) -> Any:
        def answer() -> Any:
            self._check(request.served)
            signals, last = self._settings.signals, request.answers[-1:]
            if last and last[0].divergence:
                raise Diverged(last[0].divergence)
            values = np.array(request.values(signals)).reshape(-1, signals)
            if not request.level:
                return self._shaped(values, single=single)
            caveats = decode_warnings(last[0].warnings) if last else ()
            return self._forecast(values, request.level, caveats, single=single)

        self._make_room()
        return self._after(self._sender.submit(request, size), answer)

    @property
    def _schema(self) -> Schema:
        """What the server last said, with what this writer has added since."""
        said, (base, extended) = self._sender.schema, self._extended
        return extended if base is said else said

    @property
    def _order_is_guessed(self) -> bool:
        return self._schema.names != self._sender.schema.names and not self._settings.width

    def _extend_schema(self, batch: Batch) -> None:
        """If another thread's addition is lost in a race, it is only checked for a second time."""
        self._extended = self._sender.schema, self._schema.after(batch)

    def _batch(self, arguments: dict[str, Any], *, single: bool) -> Batch:
        guessed, given = self._order_is_guessed, arguments["phi"]
        batch = super()._batch(arguments, single=single)
        if not guessed or isinstance(given, Cells | Observations) or is_named(given, single=single):
            return batch
        # What came by position goes by position, whichever order the session turns out to have.
        sides = cast("list[Observations]", [batch.phi, batch.next_phi])
        phi, next_phi = (Observations.of(s.cells, (), s.labels, clock=s.clock) for s in sides)
        return replace(batch, phi=phi, next_phi=next_phi)


class Writer(BaseWriter):
    """From `Session.writer`. It batches in the background, and waits when the server is behind.

    It rides out restarts and broken connections, and every transition is learnt exactly once. If
    the server refuses a batch, every later call raises that error, whose `durable` says how many
    transitions made it. An interrupted call has added all of its transitions or none. Thread-safe.
    """

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_details: Any) -> None:
        self._close(after_error=kind is not None)

    def flush(self) -> None:
        """Wait until all that was added is durable and learnt."""
        self._flush()

    def close(self) -> None:
        """Flush, and free the writer's traces on the server."""
        self._close(after_error=False)

    def _after(self, latch: Latch, then: Callable[[], Any]) -> Any:
        latch.wait()
        return then()

    def _make_room(self) -> None:
        while room := self._ask_for_room():
            room.wait()
