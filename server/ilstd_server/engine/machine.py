"""A session's durable state, and the one function that changes it, live and in recovery alike."""

import json
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ilstd_core import checks
from ilstd_core.data.batch import Prediction
from ilstd_core.data.features import NO_FLOATS, Floats
from ilstd_core.errors import Diverged, Error, InvalidInput, LimitExceeded, NewerFormat
from ilstd_core.kernels.references import reference
from ilstd_core.learning.learner import Learner
from ilstd_core.limits import UNLIMITED, Limits
from ilstd_core.settings import Settings
from ilstd_core.stored import snapshot
from ilstd_core.stored.checkpoint import Checkpoint, reading
from ilstd_core.stored.settings import from_plain, to_plain
from ilstd_proto.estimates import encode_warnings
from ilstd_proto.observations import encode_schema
from ilstd_proto.v1.evaluator_pb2 import IngestRequest, IngestResponse, OpenWriter
from ilstd_server.engine.decoding import Numbered
from ilstd_server.engine.writers import Outcome, Request
from ilstd_server.storage.records import LASTING, Kind, Record

# Lasting writers are never forgotten unasked, so their names need a bound of their own.
_MOST_LASTING = 2**16


class Machine:
    """The learner, and how far each writer has got. One thread at a time may use it."""

    def __init__(self, learner: Learner, revision: int) -> None:
        self.learner, self.revision = learner, revision
        reference(learner.state), reference(learner.params)  # Or a crowd's first tick would do it.
        self.writers: dict[str, int] = {}
        """Each one's last batch number. The longest unheard from comes first."""
        self._lasting: set[str] = set()  # Those whose count of rows outlives an eviction.
        self._erased: set[str] = set()  # Those of them with no row since the last reset.
        self._rows: dict[str, int] = {}  # It lacks the writers of formats 1 and 2.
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
            machine._lasting = set(map(str, session.get("lasting", machine.writers)))
            machine._erased = set(map(str, session.get("erased", ())))
            for writer, rows in session.get("rows", {}).items():
                machine._rows[writer] = checks.whole("rows", rows, 0, 2**62)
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
            "lasting": sorted(self._lasting),
            "erased": sorted(self._erased),
            "rows": dict(self._rows),
            "predictions": {writer: (number, v.size) for writer, (number, v) in held.items()},
        }
        contents.arrays["predictions"] = np.concatenate([NO_FLOATS, *(v for _, v in held.values())])
        return contents

    def solution(self, ridge: float | None) -> bytes:
        """The payload of a record that solves. Replay then need not, and so cannot fail to."""
        return self.learner.solution(ridge)[:, self._feature_order()].tobytes()

    def check_room_for(self, opening: OpenWriter) -> None:
        """Refuse a lasting writer whose name the session could not keep."""
        is_new = opening.lasting and opening.writer_id not in self._lasting
        if is_new and len(self._lasting) >= _MOST_LASTING:
            raise LimitExceeded(f"the session keeps {_MOST_LASTING:,} unfinished writers' names")

    def apply(self, record: Record, decoded: Numbered | None = None) -> None:
        """Make the change that `record` describes."""
        writer = record.writer
        match record.kind:
            case Kind.BATCH:
                if not decoded:
                    message = IngestRequest.FromString(record.payload).batch
                    decoded = Numbered.of(message, self.learner.settings, UNLIMITED)
                if callable(rest := self._learn(record, decoded)):
                    rest()
            case Kind.OPEN:
                is_known = writer in self._lasting or writer in self.writers
                if writer in self._erased or not is_known:
                    self._rows[writer] = 0
                self.writers.setdefault(writer, 0)
                if record.payload == LASTING:
                    self._lasting.add(writer)
            case Kind.CLOSE | Kind.EVICT:
                del self.writers[writer]
                if record.kind == Kind.CLOSE or writer not in self._lasting:
                    self._lasting.discard(writer)
                    self._erased.discard(writer)
                    self._rows.pop(writer, None)
                self._predictions.pop(writer, None)
                self.learner.drop_writer(writer)
            case Kind.RESET:
                self.learner.reset()
                self._erased = self._lasting.copy()
            case Kind.SOLVE:
                theta = np.empty((self.learner.settings.signals, self.learner.seen))
                theta[:, self._feature_order()] = np.frombuffer(record.payload).reshape(theta.shape)
                self.learner.adopt(theta)
            case Kind.MARK:
                pass
            case _:
                raise NewerFormat(f"journal record {record.revision} is of a newer release")
        self.revision = record.revision

    def attempt(self, request: Request) -> Outcome | Callable[[], Outcome]:
        """Like `serve` as far as that is brief. If it is not, returns what does the rest."""
        if request.records and isinstance(request.decoded, Numbered):
            return self._learn(request.records[0], request.decoded)
        if request.kind is Kind.OPEN and len(request.records) < 2:
            return self._answer(request)
        return partial(self._answer, request)

    def serve(self, request: Request) -> Outcome:
        """Apply the records of a request that a tick has journalled, and answer it."""
        return done() if callable(done := self.attempt(request)) else done

    def _answer(self, request: Request) -> Outcome:
        """Serve any request but a new batch."""
        writer, decoded = request.link.writer, request.decoded
        if decoded:
            return decoded if isinstance(decoded, Error) else self._repeated(writer, decoded)
        last = self.writers.get(writer, 0)
        for record in request.records:
            self.apply(record)
        if request.kind is Kind.CLOSE:
            return IngestResponse(sequence=last)
        schema = encode_schema(self.learner.coder.schema)
        return IngestResponse(sequence=last, rows=self._rows.get(writer), schema=schema)

    def _repeated(self, writer: str, learnt: Numbered) -> Outcome:
        """A resend gets the values that were kept from when its batch was learnt."""
        response, function = IngestResponse(sequence=learnt.sequence), self.learner.value_function()
        sequence, values = self._predictions.get(writer, (0, NO_FLOATS))
        if not learnt.prediction:
            return response
        if function.divergence:
            response.divergence = function.divergence
        elif sequence == learnt.sequence:
            self._give(values, learnt, response)
        elif learnt.prediction is Prediction.NEXT and not learnt.batch.level:
            self._give(function.next_values(learnt.batch), learnt, response)
        else:
            return InvalidInput(f"the predictions of batch {learnt.sequence} are not kept")
        return response

    def _learn(
        self,
        record: Record,
        numbered: Numbered,
        begun: tuple[Callable[[], Floats], int] | None = None,
    ) -> IngestResponse | Callable[[], Any]:
        """Learn a batch as far as that is brief, or to its end if it has been `begun`."""
        learner, writer = self.learner, record.writer
        sequence, prediction, frame, first, last = numbered
        before = begun[1] if begun else learner.discontinuities
        response = IngestResponse(sequence=sequence)
        try:
            values = (
                begun[0]() if begun else learner.attempt(frame, first, last, writer, prediction)
            )
            if callable(values):
                return partial(self._learn, record, numbered, (values, before))
            if prediction:
                self._predictions[writer] = sequence, values.ravel()
                self._give(values, numbered, response)
        except Diverged as error:  # The batch is learnt all the same.
            response.divergence = str(error)
        if broken := learner.discontinuities - before:
            response.discontinuities = broken
        del self.writers[writer]
        self.writers[writer], self.revision = sequence, record.revision
        self._erased.discard(writer)
        if writer in self._rows:
            self._rows[writer] += last - first
        return response

    def _give(self, values: Floats, asked: Numbered, response: IngestResponse) -> None:
        response.values.extend(values.ravel().tolist())
        if asked.frame.batch.level:
            response.warnings.extend(encode_warnings(self.learner.recent_warnings()))

    def _feature_order(self) -> Any:
        return np.argsort(self.learner.state.seen.features[: self.learner.seen])
