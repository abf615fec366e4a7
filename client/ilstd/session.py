"""A handle on one served session."""

import functools
import inspect
import os
import uuid
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from ilstd import transfer
from ilstd.connection import Connection
from ilstd.estimating import EstimateMixin
from ilstd.interface import QueryMixin
from ilstd.stream import lifetime
from ilstd.stream.sender import Sender
from ilstd.writer import Writer
from ilstd_core import checks
from ilstd_core.data.actions import policy_width
from ilstd_core.data.features import Floats, Indices, Offsets, Rows
from ilstd_core.data.schema import Schema
from ilstd_core.encoders.auto import Auto
from ilstd_core.encoders.base import Encoder
from ilstd_core.errors import Damaged, InvalidInput
from ilstd_core.estimates import Estimate, Over
from ilstd_core.forecasts import Forecast
from ilstd_core.limits import MAX_MAGNITUDE, Limits
from ilstd_core.settings import Settings
from ilstd_core.stats import RECOVERING, Stats
from ilstd_core.stored import checkpoint
from ilstd_proto.batches import max_rows, spans
from ilstd_proto.estimates import ENDS, NUMBERS, decode_estimate, decode_forecast
from ilstd_proto.observations import decode_auto, decode_schema, schema_digest
from ilstd_proto.sessions import SessionInfo, decode_session
from ilstd_proto.v1 import evaluator_pb2 as pb
from ilstd_proto.vectors import pack_vectors

_Kind = TypeVar("_Kind")


def new_request_id() -> str:
    """An id that lets the server tell a retry from a new call."""
    return uuid.uuid4().hex


def _up_to_date(query: Callable[..., Any]) -> Callable[..., Any]:
    """A query that sees attached steps, and reads its input again if the columns have changed."""

    @functools.wraps(query)
    def ask(self: "Session", *arguments: Any, **keywords: Any) -> Any:
        self._catch_up()
        known = self._schema
        try:
            return query(self, *arguments, **keywords)
        except InvalidInput:
            if not known.started or self._current_schema() is known:
                raise
        return query(self, *arguments, **keywords)

    return ask


def _with_queries_up_to_date(kind: type[_Kind]) -> type[_Kind]:
    for base in kind.__bases__:
        for name, member in vars(base).items():
            if inspect.isfunction(member) and not name.startswith("_"):
                setattr(kind, name, _up_to_date(member))
    return kind


@_with_queries_up_to_date
class Session(QueryMixin, EstimateMixin):
    """From a `Client`. After a deletion it raises `NotFound`, even if the name is reused."""

    def __init__(self, connection: Connection, info: SessionInfo) -> None:
        self._connection, self._limits = connection, info.limits
        self.name = info.name
        self.info = info
        """What the server last said of the session. `stats` brings it up to date."""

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
        return decode_auto(self._get_encoder(fitted=True).auto)

    def writer(self, *, resume: str | None = None) -> Writer:
        """Open a writer. Close it, or use it in a `with` block.

        Args:
            resume: A name under which the server remembers the writer until `close` is called or
                its block ends without an error. A later run under that name must add the same
                rows, in calls of any size. Those that were learnt are skipped, and their values
                are NaN.
        """
        return Writer(*self._writer_arguments(resume))

    def stats(self) -> Stats:
        """The counters, and how good the estimate is."""
        self._refresh("GetSession", pb.GetSessionRequest())
        return self.info.stats

    def solve(self, ridge: float | None = None) -> None:
        """Set θ once to the solution of (A + ridge·I)θ = b. Learning goes on from there."""
        if ridge is not None:
            ridge = checks.number("ridge", ridge, 0, MAX_MAGNITUDE)
        request = pb.SolveSessionRequest(ridge=ridge, request_id=new_request_id())
        self._refresh("SolveSession", request, slow=True)

    def reset(self) -> None:
        """Forget everything but the settings. Open writers go on, with any columns."""
        lifetime.catch_up(writers := self._writers())
        request = pb.ResetSessionRequest(request_id=new_request_id())
        self._refresh("ResetSession", request, slow=True)
        for writer in writers:
            writer.forget_columns()

    def checkpoint(self) -> None:
        """Have the server write a checkpoint now. That speeds a restart; it is durable already."""
        self._refresh("CheckpointSession", pb.CheckpointSessionRequest(), slow=True)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a checkpoint on this machine, for `restore_session` or `Evaluator.load`."""
        self._catch_up()
        request = pb.ExportSessionRequest(name=self.name, uid=self.info.uid)
        with checkpoint.replacing(path) as file:
            transfer.download(self._connection, request, file)

    def _writer_arguments(
        self, resume: str | None
    ) -> tuple[Connection, str, str, Settings, Limits, str | None]:
        resume = resume if resume is None else checks.identifier("resume", resume)
        return self._connection, self.name, self.info.uid, self.settings, self._limits, resume

    def _writers(self) -> list[Sender]:
        """This process's, through any handle."""
        return [sender for sender in Sender.live.copy() if sender.uid == self.info.uid]

    def _catch_up(self) -> None:
        """Have the server learn the steps of the environments that are attached to the session."""
        if Sender.attached:
            lifetime.catch_up(
                [each for each in Sender.attached.copy() if each.uid == self.info.uid]
            )

    def _attached_writer(self) -> Writer:
        """A writer whose rows every query of the session in this process reflects."""
        writer = self.writer()
        Sender.attached.add(writer._sender)
        return writer

    def _get_encoder(self, *, fitted: bool) -> Any:
        self._catch_up()
        request = pb.GetEncoderRequest(name=self.name, uid=self.info.uid, fitted=fitted)
        return self._connection.call("GetEncoder", request, self.name)

    def _current_schema(self) -> Schema:
        schema = decode_schema(self._get_encoder(fitted=False).schema, self._first_schema)
        if schema != self._schema:
            self._known_schema = schema
        return self._schema

    def _refresh(self, method: str, request: Any, *, slow: bool = False) -> None:
        self._catch_up()
        request.name, request.uid = self.name, self.info.uid
        self.info = decode_session(self._connection.call(method, request, self.name, slow=slow))

    def _ask(
        self, method: str, kind: Any, rows: Rows, answers: int = 1, *, slow: bool = False
    ) -> Iterator[Any]:
        parts = [rows]
        if rows.size > 1:
            most = max_rows(self.settings, self._limits, answers)
            row_bytes = 4 + 8 * policy_width(self.settings.actions)
            parts = [rows.part(*span) for span in spans(most, row_bytes, rows)]
        for part in parts:
            request = kind(name=self.name, uid=self.info.uid)
            pack_vectors(part, request.packed)
            if self._schema.started and not self.settings.width:
                request.packed.schema_digest = schema_digest(self._schema)
            yield self._connection.call(method, request, self.name, slow=slow)

    def _values(self, rows: Rows) -> Floats:
        responses = self._ask("BatchGetValues", pb.BatchGetValuesRequest, rows)
        data = bytearray().join([response.packed_values for response in responses])
        return np.frombuffer(data).reshape(rows.size, self.settings.signals)

    def _estimates(self, rows: Rows, level: float) -> Estimate:
        kind = functools.partial(pb.BatchGetEstimatesRequest, level=level)
        responses = self._ask("BatchGetEstimates", kind, rows, len(NUMBERS), slow=True)
        return decode_estimate(list(responses), (rows.size, self.settings.signals))

    def _forecasts(self, rows: Rows, level: float) -> Forecast:
        kind = functools.partial(pb.BatchGetForecastsRequest, level=level)
        responses = self._ask("BatchGetForecasts", kind, rows, len(ENDS), slow=True)
        return decode_forecast(list(responses), (rows.size, self.settings.signals))

    def _policy_value(self, level: float, over: Over | None) -> Estimate:
        request = pb.GetPolicyValueRequest(
            name=self.name, uid=self.info.uid, level=level, over=over
        )
        response = self._connection.call("GetPolicyValue", request, self.name, slow=True)
        return decode_estimate([response], (self.settings.signals,))

    def _coverage(self, rows: Rows) -> Offsets:
        responses = self._ask("BatchGetCoverage", pb.BatchGetCoverageRequest, rows)
        return np.array([count for response in responses for count in response.counts], np.int64)

    def _weights(self) -> tuple[Indices, Floats]:
        request = pb.GetWeightsRequest(name=self.name, uid=self.info.uid)
        connection = self._connection
        chunks = connection.stream(
            lambda: list(
                connection.stub.GetWeights(request, metadata=connection.headers(self.name))
            )
        )
        features = np.array([feature for chunk in chunks for feature in chunk.features], np.uint32)
        weights = np.array([weight for chunk in chunks for weight in chunk.weights])
        return features, weights.reshape(features.size, self.settings.signals)
