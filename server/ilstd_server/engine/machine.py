"""A session's durable state, and the one function that changes it, live and in recovery alike."""

import contextlib
import json
from typing import Any, NamedTuple

import numpy as np

from ilstd_core import checks
from ilstd_core.data.batch import Batch, Prediction
from ilstd_core.data.features import NO_FLOATS, Floats
from ilstd_core.errors import Diverged, InvalidInput, NewerFormat
from ilstd_core.learning.learner import Learner
from ilstd_core.limits import UNLIMITED, Limits
from ilstd_core.settings import Settings
from ilstd_core.stored import snapshot
from ilstd_core.stored.checkpoint import Checkpoint, reading
from ilstd_core.stored.settings import from_plain, to_plain
from ilstd_proto.batches import decode_batch
from ilstd_proto.v1 import evaluator_pb2
from ilstd_server.storage.records import Kind, Record


class Numbered(NamedTuple):
    """A writer's batch, checked but not yet encoded."""

    sequence: int
    batch: Batch
    prediction: Prediction

    @classmethod
    def of(cls, message: evaluator_pb2.Batch, settings: Settings, limits: Limits) -> "Numbered":
        """Check a batch."""
        batch = decode_batch(message, settings, limits)
        return cls(message.sequence, batch, Prediction(message.prediction))


class Machine:
    """The learner, and each writer's last batch number. One thread at a time may use it."""

    def __init__(self, learner: Learner, revision: int) -> None:
        self.learner, self.revision = learner, revision
        self.writers: dict[str, int] = {}  # The longest unheard from comes first.
        self._predictions: dict[str, tuple[int, Floats]] = {}

    @staticmethod
    def first_record(uid: str, settings: Settings) -> Record:
        """The record that creates a session."""
        return Record(uid, 1, Kind.CREATE, payload=json.dumps(to_plain(settings)).encode())

    @classmethod
    def created_by(cls, record: Record) -> "Machine":
        """The machine that a `first_record` makes."""
        return cls(Learner(from_plain(json.loads(record.payload))), record.revision)

    @classmethod
    def restored(cls, contents: Checkpoint, name: str, limits: Limits | None = None) -> "Machine":
        """Reverse `capture`."""
        learner = snapshot.restore(contents, name, limits)
        with reading(name):
            session = contents.header["session"]
            machine = cls(learner, checks.whole("revision", session["revision"], 0, 2**62))
            for writer, sequence in session["writers"].items():
                number = checks.whole("sequence", sequence, 0, 2**62)
                machine.writers[checks.identifier("writer", writer)] = number
            rest = contents.arrays["predictions"].astype(np.float64).ravel()
            for writer, (sequence, size) in session["predictions"].items():
                machine._predictions[writer], rest = (sequence, rest[:size]), rest[size:]
        return machine

    def capture(self, name: str, uid: str) -> Checkpoint:
        """A copy of everything."""
        contents, held = snapshot.capture(self.learner), self._predictions
        contents.header["session"] = {
            "name": name,
            "uid": uid,
            "revision": self.revision,
            "writers": dict(self.writers),
            "predictions": {writer: (number, v.size) for writer, (number, v) in held.items()},
        }
        contents.arrays["predictions"] = np.concatenate([NO_FLOATS, *(v for _, v in held.values())])
        return contents

    def solution(self, ridge: float | None) -> bytes:
        """The payload of a record that solves. Replay then need not, and so cannot fail to."""
        return self.learner.solution(ridge)[:, self._feature_order()].tobytes()

    def apply(self, record: Record, decoded: Numbered | None = None) -> None:
        """Make the change that `record` describes."""
        match record.kind:
            case Kind.BATCH:
                if not decoded:
                    message = evaluator_pb2.IngestRequest.FromString(record.payload).batch
                    decoded = Numbered.of(message, self.learner.settings, UNLIMITED)
                self._learn(record.writer, decoded)
            case Kind.OPEN:
                self.writers[record.writer] = 0
            case Kind.CLOSE:
                del self.writers[record.writer]
                self._predictions.pop(record.writer, None)
                self.learner.drop_writer(record.writer)
            case Kind.RESET:
                self.learner.reset()
            case Kind.SOLVE:
                theta = np.empty((self.learner.settings.signals, self.learner.seen))
                theta[:, self._feature_order()] = np.frombuffer(record.payload).reshape(theta.shape)
                self.learner.adopt(theta)
            case Kind.MARK:
                pass
            case _:
                raise NewerFormat(f"journal record {record.revision} is of a newer release")
        self.revision = record.revision

    def acknowledge(self, writer: str, learnt: Numbered) -> evaluator_pb2.IngestResponse:
        """The response to a batch that has been learnt, just now or before."""
        values = NO_FLOATS
        try:
            if learnt.prediction:
                values = self._predicted(writer, learnt)
        except Diverged as error:
            return evaluator_pb2.IngestResponse(sequence=learnt.sequence, divergence=str(error))
        return evaluator_pb2.IngestResponse(
            sequence=learnt.sequence, values=values.ravel().tolist()
        )

    def _predicted(self, writer: str, learnt: Numbered) -> Floats:
        """The values kept from when a batch was learnt, which a resend must get again."""
        function = self.learner.value_function()
        function.check()
        sequence, values = self._predictions.get(writer, (0, NO_FLOATS))
        if sequence == learnt.sequence:
            return values
        if learnt.prediction is Prediction.NEXT:
            return function.next_values(learnt.batch)
        raise InvalidInput(f"the predictions of batch {learnt.sequence} are not kept")

    def _learn(self, writer: str, numbered: Numbered) -> None:
        with contextlib.suppress(Diverged):  # The batch is learnt, and `acknowledge` reports it.
            values = self.learner.learn(numbered.batch, writer, numbered.prediction)
            if numbered.prediction:
                self._predictions[writer] = numbered.sequence, values.ravel()
        del self.writers[writer]
        self.writers[writer] = numbered.sequence

    def _feature_order(self) -> Any:
        return np.argsort(self.learner.state.seen.features[: self.learner.seen])
