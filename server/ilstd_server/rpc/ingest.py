"""The ingest stream's two halves: reading requests, and writing their outcomes in order."""

import asyncio
import logging
import time
from typing import Any

import grpc

from ilstd_core import checks
from ilstd_core.errors import Error, InvalidInput, Unavailable
from ilstd_core.learning import room
from ilstd_core.limits import exceeded
from ilstd_proto.v1.evaluator_pb2 import IngestRequest
from ilstd_server.rpc.parsing import parse
from ilstd_server.sessions.machine import Numbered
from ilstd_server.sessions.pipeline import Pipeline
from ilstd_server.sessions.registry import Registry
from ilstd_server.sessions.writers import Request, Stream
from ilstd_server.storage.journal import Kind

_log = logging.getLogger(__name__)
# Requests of one stream that may be unanswered. Beyond that, HTTP/2 flow control holds it back.
_WINDOW = 4
# Bytes of all streams' unanswered requests, past which each stream may have only one.
_CROWDED_BYTES = 128 * 2**20
# Checking less than this is quicker than handing it to a thread.
_INLINE_BYTES = 4096
_OPEN_WITHIN = 30.0


class Ingest:
    """Serves `Ingest`. Its requests arrive as bytes, so as to be journalled as they are."""

    def __init__(self, registry: Registry) -> None:
        self._registry, self._shared = registry, registry.shared
        self._streams: set[Stream] = set()
        self._held_bytes = 0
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
            async with asyncio.timeout(_OPEN_WITHIN):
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
        if self._draining:
            raise Unavailable("the server is shutting down")
        session = self._registry.session(first.open.name, first.open.uid)
        pipeline = self._registry.pipelines[session.name]
        stream = Stream(checks.identifier("writer_id", first.open.writer_id))
        answered = asyncio.Event()
        self._submit(pipeline, Request(stream, Kind.OPEN, resume=first.open.resume))
        self._streams.add(stream)
        reader = asyncio.create_task(self._read(pipeline, stream, context, answered))
        try:
            while owed := await stream.outcomes.get():
                outcome = owed if isinstance(owed, Error) else await asyncio.shield(owed)
                if isinstance(outcome, Error):
                    raise type(outcome)(str(outcome))
                await context.write(outcome)
                answered.set()
        finally:
            reader.cancel()
            self._streams.discard(stream)
            session.writers.detach(stream)
            pipeline.withdraw(stream)

    async def _read(
        self, pipeline: Pipeline, stream: Stream, context: Any, answered: asyncio.Event
    ) -> None:
        try:
            while (data := await context.read()) is not grpc.aio.EOF:
                began, message = time.perf_counter(), parse(IngestRequest, data)
                if message.HasField("close"):
                    self._submit(pipeline, Request(stream, Kind.CLOSE))
                    break
                numbered, demand = await self._prepare(pipeline, stream, message, len(data))
                request = Request(
                    stream, Kind.BATCH, numbered=numbered, payload=data, demand=demand
                )
                self._track(request, began)
                self._submit(pipeline, request)
                del data, message, numbered, request  # An idle stream holds no batch.
                while stream.outcomes.qsize() >= (
                    1 if self._held_bytes > _CROWDED_BYTES else _WINDOW
                ):
                    answered.clear()
                    await answered.wait()
            stream.outcomes.put_nowait(None)
        except Error as error:  # The batches before it still stand, so this is no `end`.
            stream.outcomes.put_nowait(error)
        except Exception as error:
            _log.exception("reading a stream failed")
            stream.outcomes.put_nowait(Error(f"the server could not read the stream: {error!r}"))

    async def _prepare(
        self, pipeline: Pipeline, stream: Stream, message: IngestRequest, size: int
    ) -> tuple[Numbered, room.Demand]:
        if not message.HasField("batch"):
            raise InvalidInput("after `open`, a stream takes only `batch` and `close`")
        machine = pipeline.session.machine

        def prepare() -> tuple[Numbered, room.Demand]:
            numbered = machine.decode(message.batch, self._shared.config.limits)
            return numbered, room.bound(machine.learner, numbered.batch, stream.writer)

        return prepare() if size < _INLINE_BYTES else await self._shared.work(prepare)

    def _track(self, request: Request, began: float) -> None:
        assert request.numbered
        batch = request.numbered.batch
        size = len(request.payload) + batch.phi.indices.nbytes + batch.next_phi.indices.nbytes
        self._held_bytes += size

        def done(outcome: "asyncio.Future[Any]") -> None:
            self._held_bytes -= size
            if not isinstance(outcome.result(), Error):
                self._shared.instruments.acknowledgement.observe(time.perf_counter() - began)

        request.outcome.add_done_callback(done)

    @staticmethod
    def _submit(pipeline: Pipeline, request: Request) -> None:
        request.stream.outcomes.put_nowait(request.outcome)
        pipeline.submit(request)
