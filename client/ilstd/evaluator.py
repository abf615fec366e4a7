"""The learner, in this process."""

import os
import threading
import warnings
from typing import Any, Self

from ilstd.estimating import Estimates
from ilstd.interface import Answers, Feeds
from ilstd_core.batch import Batch, Prediction
from ilstd_core.encoders.base import Encoder
from ilstd_core.estimates import Estimate
from ilstd_core.features import Floats, Indices, Offsets, Rows
from ilstd_core.learning import room
from ilstd_core.learning.learner import Learner
from ilstd_core.limits import Limits
from ilstd_core.schema import Schema
from ilstd_core.settings import Settings
from ilstd_core.stats import DISCONTINUITY_WARNING, Stats
from ilstd_core.stored import checkpoint, snapshot

_WRITER = "evaluator"


class Evaluator(Feeds, Answers, Estimates):
    """A session with no server. It gives the same bits as a served one, and is thread-safe.

    Takes the settings of `Client.create_session`. The server's default limits on input apply;
    those on memory and lanes only if you pass `limits`.
    """

    def __init__(self, *, limits: Limits | None = None, **settings: Any) -> None:
        self._start(Learner(Settings.of(settings)), limits)

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, limits: Limits | None = None) -> Self:
        """Open a file from `Evaluator.save` or `Session.save`, or a server's checkpoint."""
        with checkpoint.open_file(path) as file:
            learner = snapshot.restore(checkpoint.read(file, str(path)), str(path))
        for writer in set(learner.lanes.writers) - {_WRITER}:
            learner.drop_writer(writer)
        evaluator = cls.__new__(cls)
        evaluator._start(learner, limits)
        return evaluator

    @property
    def settings(self) -> Settings:
        """What the evaluator was created with."""
        return self._learner.settings

    @property
    def encoder(self) -> Encoder:
        """The encoder as fitted so far, frozen."""
        with self._lock:
            return self._learner.coder.encoder

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a checkpoint, atomically."""
        with self._lock:
            captured = snapshot.capture(self._learner)
        with checkpoint.replacing(path) as file:
            checkpoint.write(captured, file)

    def solve(self, ridge: float | None = None) -> None:
        """Set θ once to the solution of (A + ridge·I)θ = b. Learning goes on from there."""
        with self._lock:
            self._learner.adopt(self._learner.solution(ridge))

    def reset(self) -> None:
        """Forget everything but the settings."""
        with self._lock:
            self._learner.reset()

    def stats(self) -> Stats:
        """The counters, and how good the estimate is."""
        with self._lock:
            return self._learner.stats()

    @property
    def _schema(self) -> Schema:
        return self._learner.coder.schema

    def _extend_schema(self, batch: Batch) -> None:
        """The learner does so itself, once it takes the batch."""

    def _start(self, learner: Learner, limits: Limits | None) -> None:
        self._learner, self._lock, self._warned = learner, threading.Lock(), False
        self._limits = limits or Limits(lanes=2**63 - 1, session_memory=2**63 - 1)
        self._checks_room = limits is not None or self.settings.method.keeps_inverse
        self.settings.check_within(self._limits)

    def _learn(self, batch: Batch, prediction: Prediction) -> Floats:
        learner = self._learner
        with self._lock:
            if self._checks_room:
                room.admit(learner, batch, _WRITER, self._limits)
            values = learner.learn(batch, _WRITER, prediction)
        if not self._warned and learner.discontinuities:
            self._warned = True
            warnings.warn(DISCONTINUITY_WARNING, stacklevel=3)
        return values

    def _values(self, rows: Rows) -> Floats:
        with self._lock:
            return self._learner.value_function().values(rows)

    def _estimates(self, rows: Rows, level: float) -> Estimate:
        with self._lock:
            return self._learner.intervals().estimates(rows, level)

    def _policy_value(self, level: float) -> Estimate:
        with self._lock:
            return self._learner.policy_value(level)

    def _coverage(self, rows: Rows) -> Offsets:
        with self._lock:
            return self._learner.value_function().coverage(rows)

    def _weights(self) -> tuple[Indices, Floats]:
        with self._lock:
            return self._learner.value_function().weights()
