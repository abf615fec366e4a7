"""The caller's side of a writer, which the blocking writer and the asyncio one share.

It takes no lock and never waits. Each call hands its transitions over in one indivisible step, so
an interrupt or a cancellation finds them either all accepted or not at all.
"""

import warnings
import weakref
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NoReturn, cast

import numpy as np

from ilstd.connection import Connection
from ilstd.interface import AddingMixin
from ilstd.pending import FULL, size_of
from ilstd.single_rows import Row
from ilstd.stream import lifetime
from ilstd.stream.loop import loop
from ilstd.stream.outbox import Request, Until
from ilstd.stream.sender import Sender, rounds
from ilstd_core.data.batch import Batch, Prediction, concatenate
from ilstd_core.data.features import NO_FLOATS, Features, Floats, Sparse
from ilstd_core.data.observations import Observations
from ilstd_core.data.schema import Cells, Schema
from ilstd_core.data.tables import is_named
from ilstd_core.errors import Diverged
from ilstd_core.estimates import Caveat
from ilstd_core.forecasts import PARTS
from ilstd_core.limits import Limits
from ilstd_core.settings import Settings
from ilstd_core.stats import DISCONTINUITY_WARNING

Notify = Callable[[], object]


class Intake(AddingMixin):
    """A writer but for its waiting. Whoever adds must first see to it that there is room."""

    def __init__(
        self,
        connection: Connection,
        name: str,
        uid: str,
        settings: Settings,
        limits: Limits,
        resume: str | None,
        on_open: Notify,
    ) -> None:
        self._settings, self._limits = settings, limits
        self._sender = sender = Sender(connection, name, uid, settings, limits, resume, on_open)
        self._pending, self._extended = sender.pending, (sender.schema, sender.schema)
        weakref.finalize(self, lifetime.drop, sender).atexit = False
        lifetime.begin(sender)

    def __reduce__(self) -> NoReturn:
        raise TypeError("a writer cannot be copied or pickled: send its session, and open another")

    @property
    def settings(self) -> Settings:
        """What the session was created with."""
        return self._settings

    @property
    def durable(self) -> int:
        """How many of this writer's transitions, from the first, have been acknowledged."""
        return self._sender.outbox.durable

    @property
    def _schema(self) -> Schema:
        """What the server last said, with what this writer has added since."""
        said, (base, extended) = self._sender.schema, self._extended
        return extended if base is said else said

    def _extend_schema(self, batch: Batch) -> None:
        self._extended = self._sender.schema, self._schema.after(batch)

    def _goes_by_guess(self, given: Features, *, single: bool) -> bool:
        """Whether `given` goes by position, while the session may yet have another order."""
        guessing = self._schema.names != self._sender.schema.names and not self._settings.width
        return guessing and not (
            isinstance(given, Cells | Observations) or is_named(given, single=single)
        )

    def _quick_state(self, given: Features, name: str = "phi") -> Sparse | Cells | None:
        if self._sender.schema.names or not self._goes_by_guess(given, single=True):
            return super()._quick_state(given, name)
        return None

    def _batch(self, arguments: dict[str, Any], *, single: bool) -> Batch:
        batch = super()._batch(arguments, single=single)
        if not self._goes_by_guess(arguments["phi"], single=single):
            return batch
        sides = cast("list[Observations]", [batch.phi, batch.next_phi])
        phi, next_phi = (Observations.of(s.cells, (), s.labels, clock=s.clock) for s in sides)
        return replace(batch, phi=phi, next_phi=next_phi)

    def _step(self, row: Row, level: float) -> Any:
        if level:
            return super()._step(row, level)
        return self._exchange(list(row), Prediction.NEXT, 0.0, single=True)

    def _predict(self, batch: Batch, prediction: Prediction, *, single: bool) -> Any:
        copy = concatenate([batch], self._settings)  # It may outlast an interrupted wait.
        return self._exchange(copy, prediction, batch.level, single=single)

    @abstractmethod
    def _exchange(
        self, rows: Batch | list[Any], prediction: Prediction, level: float, *, single: bool
    ) -> Any:
        """Send a batch, or the fields of one row, and give its values."""

    def _warnings(self) -> tuple[Caveat, ...]:
        return self._sender.outbox.warnings

    def _hold(self, row: Row) -> None:
        pending = self._pending
        if pending.size >= self._sender.capacity:
            self._make_room()
        pending.fields += row
        pending.size += row[-1]
        if not self._sender.announced:
            self._announce()

    def _learn(self, batch: Batch, prediction: Prediction) -> Floats:
        """Accept a copy of a batch whose values nobody waits for."""
        batch, size = concatenate([batch], self._settings), size_of(batch)
        self._make_room()
        if size < FULL:
            self._pending.put(batch, size)
            self._announce()
        else:  # Joining it to its neighbours would copy it again.
            self._submit(Request(batch=batch), size)
        return NO_FLOATS

    def _make_room(self) -> None:
        """Return when more may be added."""

    def _announce(self) -> None:
        sender = self._sender
        try:
            sender.announced = True
            rounds.enter(sender)
        except BaseException:
            sender.announced = False  # So that the next row does it.
            raise

    def _submit(self, request: Request, size: int = 0) -> Request:
        self._pending.put(request, size)
        loop.post(self._sender.hurry)
        return request

    def _ask_for_room(self, notify: Notify) -> Request:
        self._check_open()
        return self._submit(Request(notify=notify))

    def _ask_for_values(
        self, batch: Batch | list[Any], prediction: Prediction, notify: Notify
    ) -> Request:
        size = size_of(batch) if isinstance(batch, Batch) else batch[-1]
        parts = PARTS if isinstance(batch, Batch) and batch.level else 1
        return self._submit(Request(Until.ACKNOWLEDGED, batch, prediction, notify, parts), size)

    def _ask_for_flush(self, notify: Notify) -> Request:
        sender, request = self._sender, Request(Until.ACKNOWLEDGED, notify=notify)
        if sender.failure or sender.inherited:
            self._fail()
        if not sender.finished:
            return self._submit(request)
        request.end(served=True)
        return request

    def _ask_to_close(self, notify: Notify, *, deliberate: bool) -> None:
        if deliberate:
            self._sender.detach = False
        lifetime.request_close(self._sender, notify)

    def _check_opened(self) -> None:
        if not self._sender.opened:
            self._fail()

    def _check_open(self) -> None:
        if self._sender.closing or self._sender.finished or self._sender.inherited:
            self._fail()
        self._warn()

    def _check_served(self, request: Request) -> None:
        # A flush that another thread's `close` overtook has nothing to complain of.
        if not request.served and (self._sender.failure or request.prediction):
            self._fail()
        self._warn()

    def _values_of(self, request: Request) -> Floats:
        self._check_served(request)
        if request.divergence:
            raise Diverged(request.divergence)
        return np.array(request.values).reshape(-1, self._settings.signals)

    def _check_closed(self, *, hides: bool) -> None:
        """Raise if transitions were lost, or only report it if that `hides` another exception."""
        sender = self._sender
        lifetime.unwatch()
        if sender.inherited:
            return  # This process added nothing.
        if hides:
            sender.report()
        elif sender.failure and (sender.undelivered or sender.told):
            self._fail()
        else:
            self._warn()

    def _fail(self) -> NoReturn:
        raise self._sender.tell()

    def _warn(self) -> None:
        if self._sender.outbox.discontinuities and not self._sender.warned:
            self._sender.warned = True
            warnings.warn(DISCONTINUITY_WARNING, stacklevel=4)
