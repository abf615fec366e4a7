"""The ingest stream's two halves: reading requests, and writing their outcomes in order."""

import asyncio
import logging
from typing import Any

import grpc

from ilstd_core import checks
from ilstd_core.errors import Error, InvalidInput, NotFound, Unavailable
from ilstd_core.limits import exceeded
from ilstd_core.settings import Settings
from ilstd_proto.v1.evaluator_pb2 import IngestRequest, IngestResponse
from ilstd_server.engine.admission import INLINE_BYTES
from ilstd_server.engine.machine import Numbered
from ilstd_server.engine.pipeline import Pipeline
from ilstd_server.engine.registry import Registry
from ilstd_server.engine.writers import Request, Stream
from ilstd_server.rpc.parsing import parse
from ilstd_server.rpc.waiting import in_time
from ilstd_server.storage.records import Kind
from ilstd_server.storage.rollback import Rollback

_log = logging.getLogger(__name__)
# Requests of one stream that may be unanswered: enough to keep the network, the journal and the
# learner busy together. Beyond that, HTTP/2 flow control holds the client back.
_WINDOW = 4
# Streams read ahead only while all queued input is under this part of the memory limit, and under
# this size, past which more gains nothing.
_READ_AHEAD_PART, _READ_AHEAD_BYTES = 1 / 8, 256 * 2**20
# Past this part of the limit, a session that has input queued is sent no more large messages.
_INPUT_PART = 1 / 2
# The plain form is decoded row by row in Python, so less of it is worth handing to a thread.
_INLINE_PLAIN_BYTES = 2048
_OPEN_WITHIN_SECONDS = 30.0


class Ingest:
    """Serves `Ingest`. Its requests arrive as bytes, so as to be journalled as they are."""

    def __init__(self, registry: Registry) -> None:
        self._registry, self._shared = registry, registry.shared
        self._memory, self._limits = registry.shared.memory, registry.shared.config.limits
        self._read_ahead_bytes = min(_READ_AHEAD_PART * self._memory.limit, _READ_AHEAD_BYTES)
        self._streams: set[Stream] = set()
        self._rollback = Rollback.of(self._shared.journal)
        self._draining = False

    def drain(self) -> None:
        """End every stream once it has been answered, and take no more."""
        self._draining = True
        for stream in self._streams:
            stream.end(Unavailable("the server is shutting down"))

    async def ingest(self, _requests: Any, context: Any) -> None:
        """Carry one stream to its end."""
        instruments = self._shared.instruments
        if instruments.streams >= self._shared.config.max_streams:
            raise exceeded(
                "streams", f"the server has its limit of {instruments.streams:,} streams"
            )
        instruments.streams += 1
        try:
            async with asyncio.timeout(_OPEN_WITHIN_SECONDS):
                first = await context.read()
            if first is not grpc.aio.EOF:
                await self._serve_writer(parse(IngestRequest, first), context)
        except TimeoutError:
            raise Unavailable("the stream sent nothing") from None
        finally:
            instruments.streams -= 1

    async def _serve_writer(self, first: IngestRequest, context: Any) -> None:
        if not first.HasField("open"):
            raise InvalidInput("a stream must begin with `open`")
        opening, rollback = first.open, self._rollback
        try:
            session = self._registry.session(opening.name, opening.uid)
        except NotFound:
            if rollback.dropped_session(opening.ticket, opening.uid):
                await context.write(IngestResponse(sequence=0))  # Nothing of the writer's is left.
            raise
        pipeline = self._registry.pipelines[session]
        stream = Stream(checks.identifier("writer_id", opening.writer_id))
        settings = await in_time(session, session.recovered(), context)
        if self._draining:
            raise Unavailable("the server is shutting down")
        answered = asyncio.Event()
        resume = opening.resume and not rollback.dropped_writer(opening.ticket, session.uid)
        _submit(pipeline, opened := Request(stream, Kind.OPEN, resume=resume))
        self._streams.add(stream)
        reader = asyncio.create_task(self._read(pipeline, settings, stream, context, answered))
        try:
            while (outcome := await stream.next_outcome()) is not None:
                if isinstance(outcome, Error):
                    raise type(outcome)(str(outcome))
                if outcome is opened.outcome:
                    outcome.ticket = rollback.ticket(session.journalled)
                await context.write(outcome)
                stream.owed.popleft()
                answered.set()
        finally:
            reader.cancel()
            self._streams.discard(stream)
            session.writers.detach(stream)
            pipeline.withdraw(stream)

    async def _read(
        self,
        pipeline: Pipeline,
        settings: Settings,
        stream: Stream,
        context: Any,
        answered: asyncio.Event,
    ) -> None:
        try:
            while (data := await context.read()) is not grpc.aio.EOF:
                message = parse(IngestRequest, data)
                if (kind := message.WhichOneof("request")) == "close":
                    _submit(pipeline, Request(stream, Kind.CLOSE))
                    break
                if kind != "batch":
                    raise InvalidInput("after `open`, a stream takes only `batch` and `close`")
                request, batch = Request(stream, Kind.BATCH, payload=data), message.batch
                if len(data) <= (INLINE_BYTES if batch.HasField("packed") else _INLINE_PLAIN_BYTES):
                    request.numbered = Numbered.of(batch, settings, self._limits)
                else:
                    await self._check_large(pipeline, settings, request, batch)
                assert request.numbered
                request.rows = len(request.numbered.batch)
                _submit(pipeline, request)
                del data, message, batch, request  # An idle stream holds no batch.
                while len(stream.owed) >= (
                    _WINDOW if self._memory.buffered < self._read_ahead_bytes else 1
                ):
                    answered.clear()
                    await answered.wait()
            stream.owe(None)
        except Error as error:  # The batches before it still stand, so this is no `end`.
            stream.owe(error.with_traceback(None))
        except Exception as error:
            _log.exception("reading a stream failed")
            stream.owe(Error(f"the server could not read the stream: {error!r}"))

    async def _check_large(
        self, pipeline: Pipeline, settings: Settings, request: Request, message: Any
    ) -> None:
        """Check a batch in a job, which also finds its needs if the session is loaded."""
        memory, session, size = self._memory, pipeline.session, request.memory
        if pipeline.has_input and memory.buffered + size > _INPUT_PART * memory.limit:
            raise Unavailable("the server holds all the input that it may (max-memory)")

        def check() -> None:
            request.numbered = Numbered.of(message, settings, self._limits)
            pipeline.admission.examine_ahead(request)

        memory.buffer(size)
        try:
            await session.work(check)
        finally:
            memory.buffer(-size)


def _submit(pipeline: Pipeline, request: Request) -> None:
    request.stream.owe(request)
    pipeline.submit(request)
