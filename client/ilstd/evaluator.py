"""The learner, in this process."""

import io
import os
from dataclasses import replace
from typing import IO, Any, Self

from ilstd.embedded import WRITER, EmbeddedLearner
from ilstd.interface import AddingMixin, QueryMixin
from ilstd.interface.single_rows import Row, gather
from ilstd_core.data.batch import Batch, Prediction
from ilstd_core.data.features import Features, Floats, Indices, Offsets, Rows, Sparse, views
from ilstd_core.data.schema import Schema
from ilstd_core.encoders.base import Encoder
from ilstd_core.errors import InvalidInput
from ilstd_core.estimates import Estimate, Over
from ilstd_core.forecasts import Forecast
from ilstd_core.learning.learner import Learner
from ilstd_core.limits import Limits
from ilstd_core.settings import Settings
from ilstd_core.stats import Stats
from ilstd_core.stored import checkpoint, snapshot


class Evaluator(AddingMixin, QueryMixin):
    """A session with no server. It gives the same bits as a served one, and is thread-safe.

    Takes the settings of `Client.create_session`. The server's default limits on input apply;
    those on memory and lanes only if you pass `limits`. After an interrupt it holds an exact prefix
    of its stream, of length `stats().steps`. A copy or a pickle goes on by itself.
    """

    def __init__(self, *, limits: Limits | None = None, **settings: Any) -> None:
        checked = Settings.of(settings)
        checked.check_within(_or_default(limits))  # Before anything is allocated.
        self._start(Learner(checked), limits)

    def __getstate__(self) -> tuple[bytes, Limits | None]:
        file = io.BytesIO()
        checkpoint.write(self._embedded.read(snapshot.capture), file)
        return file.getvalue(), self._given_limits

    def __setstate__(self, state: tuple[bytes, Limits | None]) -> None:
        self._start(_restored(io.BytesIO(state[0]), "the pickled Evaluator"), state[1])

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, limits: Limits | None = None) -> Self:
        """Open a file from `Evaluator.save` or `Session.save`, or a server's checkpoint."""
        evaluator = cls.__new__(cls)
        with checkpoint.open_file(path) as file:
            evaluator._start(_restored(file, str(path)), limits)
        return evaluator

    @property
    def encoder(self) -> Encoder:
        """The encoder as fitted so far, frozen."""
        return self._embedded.read(lambda learner: learner.coder.encoder)

    def _predicted(self) -> tuple[str, ...]:
        return self._embedded.read(lambda learner: learner.coder.predicted())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a checkpoint, atomically."""
        captured = self._embedded.read(snapshot.capture)
        with checkpoint.replacing(path) as file:
            checkpoint.write(captured, file)

    def solve(self, ridge: float | None = None) -> None:
        """Set θ once to the solution of (A + ridge·I)θ = b. Learning goes on from there."""
        self._embedded.change(lambda learner: learner.adopt(learner.solution(ridge)))

    def reset(self) -> None:
        """Forget everything but the settings."""
        self._embedded.change(Learner.reset)

    def stats(self) -> Stats:
        """The counters, and how good the estimate is."""
        return self._embedded.read(Learner.stats)

    @property
    def _learner(self) -> Learner:
        return self._embedded.read(lambda learner: learner)

    @property
    def _schema(self) -> Schema:
        return self._embedded.learner.coder.schema  # No row that is held back adds to it.

    def _start(self, learner: Learner, limits: Limits | None) -> None:
        settings, self._given_limits = learner.settings, limits
        super().__init__(settings, _or_default(limits))
        settings.check_within(self._limits)
        may_outgrow = limits is not None or (
            settings.method.keeps_inverse and settings.weight_count > self._limits.lstd_features
        )
        self._embedded = EmbeddedLearner(learner, self._limits if may_outgrow else None)

    def _batch(self, arguments: dict[str, Any], *, single: bool) -> Batch:
        width = self.settings.width  # No batch outlives its call here, so it need not be a copy.
        if not (single or self.settings.actions) and 0 < width <= self._limits.active_features:
            phi, next_phi = views(arguments["phi"], arguments["next_phi"], width)
            arguments = arguments | {"phi": phi, "next_phi": next_phi}
        return super()._batch(arguments, single=single)

    def _hold(self, row: Row) -> None:
        embedded = self._embedded
        if embedded.prompt_rows > 0:
            embedded.prompt_rows -= 1
            if embedded.step(row, asks=False) is not None:
                return
        pending = embedded.pending
        if pending.size < embedded.capacity or embedded.make_room():
            pending.fields += row
            pending.size += row[-1]
        else:
            self._learn(gather(list(row), self._settings))

    def _learn(self, batch: Batch) -> None:
        self._embedded.learn(batch, Prediction.NONE)

    def _step(self, row: Row, level: float) -> Any:
        if (found := self._embedded.step(row, level)) is None:
            batch = replace(gather(list(row), self._settings), level=level)
            return self._predict(batch, Prediction.NEXT, single=True)
        return self._with_warnings(found, level, single=True) if level else found

    def _predict(self, batch: Batch, prediction: Prediction, *, single: bool) -> Any:
        found = self._embedded.learn(batch, prediction)
        if batch.level:
            return self._with_warnings(found, batch.level, single=single)
        return self._shaped(found, single=single)

    def _with_warnings(self, found: Floats, level: float, *, single: bool) -> Forecast:
        warnings = self._embedded.read(Learner.recent_warnings)
        return self._forecast(found, level, warnings, single=single)

    def _quick_value(self, phi: Features) -> Any:
        state = self._quick_state(phi) if self._vector_bounds[0] else None
        return self._embedded.value(state) if type(state) is Sparse else None

    def _values(self, rows: Rows) -> Floats:
        return self._embedded.read(lambda learner: learner.value_function().values(rows))

    def _estimates(self, rows: Rows, level: float) -> Estimate:
        return self._embedded.change(lambda learner: learner.intervals().estimates(rows, level))

    def _forecasts(self, rows: Rows, level: float) -> Forecast:
        return self._embedded.read(lambda learner: learner.forecaster().forecasts(rows, level))

    def _policy_value(self, level: float, over: Over | None) -> Estimate:
        return self._embedded.read(lambda learner: learner.policy_value(level, over))

    def _coverage(self, rows: Rows) -> Offsets:
        return self._embedded.read(lambda learner: learner.value_function().coverage(rows))

    def _weights(self) -> tuple[Indices, Floats]:
        return self._embedded.read(lambda learner: learner.value_function().weights())


def _or_default(limits: Limits | None) -> Limits:
    if not isinstance(limits, Limits | None):
        raise InvalidInput(f"limits must be an ilstd.Limits, not {type(limits).__name__}")
    return limits or Limits(lanes=2**63 - 1, session_memory=2**63 - 1)


def _restored(file: IO[bytes], name: str) -> Learner:
    learner = snapshot.restore(checkpoint.read(file, name), name)
    for writer in set(learner.lanes.writers) - {WRITER}:
        learner.drop_writer(writer)
    return learner
