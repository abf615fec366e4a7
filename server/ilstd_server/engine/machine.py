"""A session's durable state, and the code that changes it, live and in recovery alike."""

import json
from collections.abc import Callable, Sequence
from functools import partial
from typing import IO, Any

import numpy as np

from ilstd_core import checks, pausing
from ilstd_core.data.batch import Prediction
from ilstd_core.data.features import NO_FLOATS, Floats
from ilstd_core.errors import Diverged, Error, InvalidInput, LimitExceeded, NewerFormat
from ilstd_core.kernels.references import reference
from ilstd_core.learning import frames
from ilstd_core.learning.learner import Learner
from ilstd_core.limits import UNLIMITED, Limits
from ilstd_core.settings import Settings
from ilstd_core.stored import checkpoint, snapshot
from ilstd_core.stored.settings import from_plain, to_plain
from ilstd_proto.batches import rewards_digest
from ilstd_proto.estimates import encode_warnings
from ilstd_proto.observations import encode_schema
from ilstd_proto.v1.evaluator_pb2 import IngestRequest, IngestResponse, OpenWriter
from ilstd_server.engine.decoding import Decoder, Numbered, decode_together
from ilstd_server.engine.writers import Outcome, Request
from ilstd_server.storage.records import LASTING, Kind, Record

# Lasting writers are never forgotten unasked, so their names need a bound of their own.
_MOST_LASTING = 2**16
Attempt = Outcome | Callable[[], Any]
"""An answer or, if that would not be brief, a function that does the rest and gives it."""


def first_record(uid: str, settings: Settings) -> Record:
    """The record that creates a session."""
    return Record(uid, 1, Kind.CREATE, payload=json.dumps(to_plain(settings)).encode())


class Machine:
    """The learner, and how far each writer has got. One thread at a time may use it."""

    def __init__(self, uid: str, learner: Learner, revision: int) -> None:
        self.uid, self.learner, self.revision = uid, learner, revision
        reference(learner.state), reference(learner.params)  # Or a crowd's first tick would do it.
        self.writers: dict[str, int] = {}
        """Each one's last batch number. The longest unheard from comes first."""
        self._lasting: set[str] = set()  # Those whose count of rows outlives an eviction.
        self._erased: set[str] = set()  # Those of them with no row since the last reset.
        self._rows: dict[str, int] = {}  # It lacks the writers of formats 1 and 2.
        self._digests: dict[str, int] = {}  # Of the rows of those that began as lasting.
        self._predictions: dict[str, tuple[int, Floats]] = {}

    @classmethod
    def created_by(cls, record: Record) -> "Machine":
        """The machine that a `first_record` makes."""
        return cls(record.uid, Learner(from_plain(json.loads(record.payload))), record.revision)

    @classmethod
    def read(cls, file: IO[bytes], name: str, limits: Limits | None = None) -> "Machine":
        """The machine in a checkpoint that `capture` made."""
        contents, whole = checkpoint.read(file, name), partial(checks.whole, low=0, high=2**62)
        learner = snapshot.restore(contents, name, limits)
        with checkpoint.reading(name):
            session = contents.header["session"]
            machine = cls(str(session.get("uid")), learner, whole("revision", session["revision"]))
            for writer, sequence in session["writers"].items():
                machine.writers[checks.identifier("writer", writer)] = whole("sequence", sequence)
            machine._lasting = set(map(str, session.get("lasting", machine.writers)))
            machine._erased = set(map(str, session.get("erased", ())))
            machine._rows = {w: whole("rows", rows) for w, rows in session.get("rows", {}).items()}
            machine._digests = {w: int(n) % 2**32 for w, n in session.get("digests", {}).items()}
            rest = contents.arrays["predictions"].astype(np.float64).ravel()
            for writer, (sequence, size) in session["predictions"].items():
                machine._predictions[writer], rest = (sequence, rest[:size]), rest[size:]
        return machine

    def capture(self, name: str) -> checkpoint.Checkpoint:
        """A copy of everything."""
        contents, held = snapshot.capture(self.learner), self._predictions
        contents.header["session"] = {
            "name": name,
            "uid": self.uid,
            "revision": self.revision,
            "writers": dict(self.writers),
            "lasting": sorted(self._lasting),
            "erased": sorted(self._erased),
            "rows": dict(self._rows),
            "digests": dict(self._digests),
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

    def apply(self, records: Sequence[Record]) -> None:
        """Make the changes that records describe."""
        decoder = Decoder(self.learner.settings, UNLIMITED)
        batches = [each for each in records if each.kind == Kind.BATCH]
        messages = {r.revision: IngestRequest.FromString(r.payload).batch for r in batches}
        together = decode_together((at, decoder, message) for at, message in messages.items())
        for record in records:
            pausing.pause()
            if record.kind == Kind.BATCH:
                numbered = together.get(record.revision)
                finish(self._learn(record, numbered or decoder.decode(messages[record.revision])))
            else:
                self._change(record)

    def attempt(self, request: Request) -> Attempt:
        """Apply the records of a request that a tick has journalled, and answer it."""
        if request.records and isinstance(request.decoded, Numbered):
            return self._learn(request.records[0], request.decoded)
        if request.kind is Kind.OPEN and len(request.records) < 2:
            return self._answer(request)
        return partial(self._answer, request)

    def _change(self, record: Record) -> None:
        """Apply any record but a batch."""
        writer = record.writer
        match record.kind:
            case Kind.OPEN:
                is_known = writer in self._lasting or writer in self.writers
                if writer in self._erased or not is_known:
                    self._rows[writer] = 0
                self.writers.setdefault(writer, 0)
                if record.payload == LASTING:
                    self._lasting.add(writer)
                if writer in self._lasting and self._rows.get(writer) == 0:
                    self._digests[writer] = 0
            case Kind.CLOSE | Kind.EVICT:
                del self.writers[writer]
                if record.kind == Kind.CLOSE or writer not in self._lasting:
                    self._lasting.discard(writer)
                    self._erased.discard(writer)
                    self._rows.pop(writer, None)
                    self._digests.pop(writer, None)
                self._predictions.pop(writer, None)
                self.learner.drop_writer(writer)
            case Kind.RESET:
                self.learner.reset()
                self._erased = self._lasting.copy()
            case Kind.SOLVE:
                theta = np.empty((self.learner.settings.signals, self.learner.seen))
                theta[:, self._feature_order()] = np.frombuffer(record.payload).reshape(theta.shape)
                self.learner.adopt(theta)
            case kind if kind != Kind.MARK:
                raise NewerFormat(f"journal record {record.revision} is of a newer release")
        self.revision = record.revision

    def _answer(self, request: Request) -> Outcome:
        """Serve any request but a new batch."""
        writer, decoded = request.link.writer, request.decoded
        if decoded:
            return decoded if isinstance(decoded, Error) else self._repeated(writer, decoded)
        last = self.writers.get(writer, 0)
        for record in request.records:
            self._change(record)
        if request.kind is Kind.CLOSE:
            return IngestResponse(sequence=last)
        schema = encode_schema(self.learner.coder.schema)
        rows, digest = self._rows.get(writer), self._digests.get(writer)
        return IngestResponse(sequence=last, rows=rows, rewards_digest=digest, schema=schema)

    def _repeated(self, writer: str, learnt: Numbered) -> Outcome:
        """A resend gets the values that were kept from when its batch was learnt."""
        if not learnt.prediction:
            return IngestResponse(sequence=learnt.sequence)
        if (function := self.learner.value_function()).divergence:
            return IngestResponse(sequence=learnt.sequence, divergence=function.divergence)
        sequence, values = self._predictions.get(writer, (0, NO_FLOATS))
        if sequence == learnt.sequence:
            return self._with_values(learnt, values)
        if learnt.prediction is Prediction.NEXT and not learnt.batch.level:
            return self._with_values(learnt, function.next_values(learnt.batch))
        return InvalidInput(f"the predictions of batch {learnt.sequence} are not kept")

    def _learn(
        self, record: Record, numbered: Numbered, rest: Any = None, breaks: int = 0
    ) -> Attempt:
        """Begin a batch or, given the `rest` of it and the discontinuities before it, end it."""
        learner, writer = self.learner, record.writer
        sequence, prediction, frame, first, last = numbered
        breaks, response = breaks if rest else learner.discontinuities, IngestResponse()
        try:
            values = (
                rest() if rest else frames.attempt(learner, frame, first, last, writer, prediction)
            )
            if callable(values):
                return partial(self._learn, record, numbered, values, breaks)
            if prediction:
                self._predictions[writer] = sequence, values.ravel()
                response = self._with_values(numbered, values)
        except Diverged as error:  # The batch is learnt all the same.
            response.divergence = str(error)
        response.sequence, response.discontinuities = sequence, learner.discontinuities - breaks
        del self.writers[writer]
        self.writers[writer], self.revision = sequence, record.revision
        self._erased.discard(writer)
        if writer in self._rows:
            self._rows[writer] += last - first
        if (digest := self._digests.get(writer)) is not None:
            self._digests[writer] = rewards_digest(frame.batch.rewards[first:last], digest)
        return response

    def _with_values(self, asked: Numbered, values: Floats) -> IngestResponse:
        warnings = encode_warnings(
            self.learner.recent_warnings() if asked.frame.batch.level else ()
        )
        numbers = values.ravel().tolist()
        return IngestResponse(sequence=asked.sequence, values=numbers, warnings=warnings)

    def _feature_order(self) -> Any:
        return np.argsort(self.learner.state.seen.features[: self.learner.seen])


def finish(attempt: Attempt) -> Outcome:
    """The answer, however long it takes."""
    return attempt() if callable(attempt) else attempt
