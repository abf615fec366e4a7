"""A handle on one served session."""

import os
import uuid
from collections.abc import Iterable
from typing import IO, Any

import numpy as np

from ilstd.interface import QueryMixin
from ilstd.network import transfer
from ilstd.network.connection import Connection
from ilstd.stream.outbox import Request
from ilstd.stream.sender import Sender, attached, live
from ilstd.writer import Writer
from ilstd_core import checks
from ilstd_core.data.actions import policy_width
from ilstd_core.data.features import Floats, Indices, Offsets, Rows
from ilstd_core.data.schema import Schema
from ilstd_core.encoders.auto import Auto
from ilstd_core.encoders.base import Encoder
from ilstd_core.errors import Damaged
from ilstd_core.estimates import Estimate, Over
from ilstd_core.forecasts import Forecast
from ilstd_core.limits import MAX_MAGNITUDE
from ilstd_core.settings import Settings
from ilstd_core.stats import RECOVERING, Stats
from ilstd_core.stored import checkpoint
from ilstd_proto.batches import max_rows, spans
from ilstd_proto.estimates import ENDS, NUMBERS, decode_estimate, decode_forecast
from ilstd_proto.observations import decode_auto, decode_schema, schema_digest
from ilstd_proto.sessions import SessionInfo, decode_session
from ilstd_proto.v1 import evaluator_pb2 as pb
from ilstd_proto.vectors import pack_vectors


def new_request_id() -> str:
    """An id that lets the server tell a retry from a new call."""
    return uuid.uuid4().hex


class Session(QueryMixin):
    """From a `Client`. After a deletion it raises `NotFound`, even if the name is reused."""

    def __init__(self, connection: Connection, info: SessionInfo) -> None:
        self._connection, self._limits = connection, info.limits
        self.name = info.name
        self._known_schema: Schema | None = None
        self.info = info
        """What the server last said of the session. `stats` brings it up to date."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Session, (self._connection, self.info)

    def __repr__(self) -> str:
        return f"<ilstd.Session {self.name!r} at {self._connection.address}>"

    @property
    def settings(self) -> Settings:
        """What the session was created with."""
        if self.info.stats.state == RECOVERING:  # It was listed before the server had read it.
            self.stats()
        if self.info.settings is None:
            raise Damaged(self.info.problem)
        return self.info.settings

    @property
    def encoder(self) -> Encoder:
        """The encoder as fitted so far, frozen."""
        encoder = self.settings.encoding
        if not isinstance(encoder, Auto) or encoder.fitted:
            return encoder
        return decode_auto(self._call(pb.GetEncoderRequest(fitted=True)).auto)

    def writer(self, *, resume: str | None = None) -> Writer:
        """Open a writer. Close it, or use it in a `with` block.

        Args:
            resume: A name under which the server remembers the writer until `close` is called or
                its block ends without an error. A later run under that name must add the same
                rows, in calls of any size. Those that were learnt are skipped, and their values
                are NaN. If it adds fewer than those, `close` raises `WriterLost`.
        """
        writer = Writer(self._sender(resume))
        writer._open()
        return writer

    def stats(self) -> Stats:
        """The counters, and how good the estimate is."""
        self.info = decode_session(self._call(pb.GetSessionRequest()))
        return self.info.stats

    def solve(self, ridge: float | None = None) -> None:
        """Set θ once to the solution of (A + ridge·I)θ = b. Learning goes on from there."""
        if ridge is not None:
            ridge = checks.number("ridge", ridge, 0, MAX_MAGNITUDE)
        self._change(pb.SolveSessionRequest(ridge=ridge, request_id=new_request_id()))

    def reset(self) -> None:
        """Forget everything but the settings. Open writers go on, with any columns."""
        writers = self._catch_up(live)
        self._change(pb.ResetSessionRequest(request_id=new_request_id()))
        for writer in writers:
            writer.forget_columns()

    def checkpoint(self) -> None:
        """Have the server write a checkpoint now. That speeds a restart; it is durable already."""
        self._change(pb.CheckpointSessionRequest())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a checkpoint on this machine, for `restore_session` or `Evaluator.load`."""
        with checkpoint.replacing(path) as file:
            self._download(file)

    def _sender(self, resume: str | None) -> Sender:
        resume = resume if resume is None else checks.identifier("resume", resume)
        return Sender(self._connection, self.info, self.settings, resume)

    def _attached_writer(self) -> Writer:
        """A writer whose rows every query of the session in this process reflects."""
        attached.add((writer := self.writer())._sender)
        return writer

    def _catch_up(self, senders: set[Sender]) -> list[Sender]:
        """Wait until those that write to this session have delivered what they hold, or failed."""
        own = [sender for sender in senders.copy() if sender.uid == self.info.uid]
        for request in [sender.submit(Request(flush=True)) for sender in own]:
            request.wait()
        return own

    def _prepared(self, request: Any) -> Any:
        """A request for this session, once it has the steps of the environments attached to it."""
        self._catch_up(attached)
        request.name, request.uid = self.name, self.info.uid
        return request

    def _call(self, request: Any, *, slow: bool = False) -> Any:
        return self._connection.call(self._prepared(request), self.name, slow=slow)

    def _change(self, request: Any) -> None:
        self.info = decode_session(self._call(request, slow=True))

    def _download(self, file: IO[bytes]) -> None:
        transfer.download(self._connection, self._prepared(pb.ExportSessionRequest()), file)

    @property
    def _schema(self) -> Schema:
        self._known_schema = self._known_schema or self.settings.encoding.schema
        return self._known_schema

    def _current_schema(self) -> Schema:
        said = self._call(pb.GetEncoderRequest()).schema
        if (schema := decode_schema(said, self.settings.encoding.schema)) != self._schema:
            self._known_schema = schema
        return self._schema

    def _predicted(self) -> tuple[str, ...]:
        return tuple(self._call(pb.GetEncoderRequest()).predicted)

    def _in_parts(self, request: Any, rows: Rows, answers: int = 1) -> list[Any]:
        """The responses to a query of any size. One with several `answers` a row is a slow one."""
        parts: Iterable[Rows] = [rows]
        if rows.size > 1:
            most = max_rows(self.settings, self._limits, answers)
            row_bytes = 4 + 8 * policy_width(self.settings.actions)
            parts = (rows.part(*span) for span in spans(most, row_bytes, rows))
        responses = []
        for part in parts:
            request.ClearField("packed")
            pack_vectors(part, request.packed)
            if self._schema.started and not self.settings.width:
                request.packed.schema_digest = schema_digest(self._schema)
            responses.append(self._call(request, slow=answers > 1))
        return responses

    def _values(self, rows: Rows) -> Floats:
        responses = self._in_parts(pb.BatchGetValuesRequest(), rows)
        data = bytearray().join([response.packed_values for response in responses])
        return np.frombuffer(data).reshape(rows.size, self.settings.signals)

    def _estimates(self, rows: Rows, level: float) -> Estimate:
        responses = self._in_parts(pb.BatchGetEstimatesRequest(level=level), rows, len(NUMBERS))
        return decode_estimate(responses, (rows.size, self.settings.signals))

    def _forecasts(self, rows: Rows, level: float) -> Forecast:
        responses = self._in_parts(pb.BatchGetForecastsRequest(level=level), rows, len(ENDS))
        return decode_forecast(responses, (rows.size, self.settings.signals))

    def _policy_value(self, level: float, over: Over | None) -> Estimate:
        response = self._call(pb.GetPolicyValueRequest(level=level, over=over), slow=True)
        return decode_estimate([response], (self.settings.signals,))

    def _coverage(self, rows: Rows) -> Offsets:
        responses = self._in_parts(pb.BatchGetCoverageRequest(), rows)
        return np.array([count for response in responses for count in response.counts], np.int64)

    def _weights(self) -> tuple[Indices, Floats]:
        request = self._prepared(pb.GetWeightsRequest())
        chunks = self._connection.stream("GetWeights", self.name, lambda call: list(call(request)))
        features = np.array([feature for chunk in chunks for feature in chunk.features], np.uint32)
        weights = np.array([weight for chunk in chunks for weight in chunk.weights])
        return features, weights.reshape(features.size, self.settings.signals)
