"""A handle on one served session."""

import os
import uuid
from collections.abc import Iterator
from typing import Any

import numpy as np

from ilstd import transfer
from ilstd.connection import Connection
from ilstd.interface import Answers
from ilstd.writer import Writer
from ilstd_core import checks
from ilstd_core.encoders.base import Encoder
from ilstd_core.errors import Damaged
from ilstd_core.features import Floats, Indices, Offsets, Rows
from ilstd_core.limits import MAX_MAGNITUDE, Limits
from ilstd_core.settings import Settings
from ilstd_core.stats import Stats
from ilstd_core.stored import checkpoint
from ilstd_proto.batches import max_rows, spans
from ilstd_proto.sessions import SessionInfo, decode_session
from ilstd_proto.v1 import evaluator_pb2 as pb
from ilstd_proto.vectors import pack_vectors


def new_request_id() -> str:
    """An id that lets the server tell a retry from a new call."""
    return uuid.uuid4().hex


class Session(Answers):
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
        if self.info.settings is None:
            raise Damaged(self.info.problem)
        return self.info.settings

    @property
    def encoder(self) -> Encoder:
        """The encoder as fitted so far, frozen."""
        return self.settings.encoding

    def writer(self, *, resume: str | None = None) -> Writer:
        """Open a writer. Close it, or use it in a `with` block.

        Args:
            resume: A name under which the server remembers the writer until `close` is called or
                its block ends without an error. A later run under that name must repeat the same
                calls. Those that were learnt are skipped, and give NaN for their values. Each call
                is sent on its own, so prefer `add_batch` or `replay` to `add`.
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
        """Forget everything but the settings. Open writers go on."""
        self._refresh(
            "ResetSession", pb.ResetSessionRequest(request_id=new_request_id()), slow=True
        )

    def checkpoint(self) -> None:
        """Have the server write a checkpoint now. That speeds a restart; it is durable already."""
        self._refresh("CheckpointSession", pb.CheckpointSessionRequest(), slow=True)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a checkpoint on this machine, for `restore_session` or `Evaluator.load`."""
        request = pb.ExportSessionRequest(name=self.name, uid=self.info.uid)
        with checkpoint.replacing(path) as file:
            transfer.download(self._connection, request, file)

    def _writer_arguments(
        self, resume: str | None
    ) -> tuple[Connection, str, str, Settings, Limits, str | None]:
        resume = resume if resume is None else checks.identifier("resume", resume)
        return self._connection, self.name, self.info.uid, self.settings, self._limits, resume

    def _refresh(self, method: str, request: Any, *, slow: bool = False) -> None:
        request.name, request.uid = self.name, self.info.uid
        self.info = decode_session(self._connection.call(method, request, self.name, slow=slow))

    def _ask(self, method: str, kind: Any, rows: Rows) -> Iterator[Any]:
        parts = [rows]
        if rows.size > 1:
            parts = [
                rows.part(*span) for span in spans(max_rows(self.settings, self._limits), 4, rows)
            ]
        for part in parts:
            request = kind(name=self.name, uid=self.info.uid)
            pack_vectors(part, request.packed)
            yield self._connection.call(method, request, self.name)

    def _values(self, rows: Rows) -> Floats:
        responses = self._ask("BatchGetValues", pb.BatchGetValuesRequest, rows)
        data = bytearray().join([response.packed_values for response in responses])
        return np.frombuffer(data).reshape(rows.size, self.settings.signals)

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
