"""The two streams that carry transitions. `Ingest` is `IngestFrames` with one writer."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

import grpc

from ilstd_core import checks
from ilstd_core.errors import Error, InvalidInput, LimitExceeded, NotFound, Unavailable
from ilstd_core.limits import exceeded
from ilstd_proto.batches import TARGET_MESSAGE_BYTES
from ilstd_proto.status import encode_refusal
from ilstd_proto.v1 import evaluator_pb2 as pb
from ilstd_server.engine.inbox import Inbox
from ilstd_server.engine.registry import Registry
from ilstd_server.engine.writers import Link, Outcome, Request
from ilstd_server.rpc.parsing import parse
from ilstd_server.storage.records import Kind
from ilstd_server.storage.rollback import Rollback

_log = logging.getLogger(__name__)
# Batches of one writer that may be unanswered: enough to keep the network, the journal and the
# learner busy together. `Ingest` reads no further, and in frames a writer far past it is refused.
_WINDOW, _MOST_UNANSWERED = 4, 64
# The window is 1 once all queued input is over this part of the memory limit, or over this size,
# past which more gains nothing.
_READ_AHEAD_PART, _READ_AHEAD_BYTES = 1 / 8, 256 * 2**20
# A stream is not read while its client has left this many answers or values untaken.
_MOST_UNSENT = 2**17
# Requests of a frame that are taken in before queries get a turn.
_REQUESTS_AT_ONCE = 1024
_OPEN_WITHIN_SECONDS = 30.0

Explain = Callable[[str, Exception, Any], Error]


class Ingest:
    """Serves both calls. Requests arrive as bytes, so as to be journalled as they are."""

    def __init__(self, registry: Registry, explain: Explain) -> None:
        """`explain` counts and words the refusal of a call."""
        self.registry, self.rollback = registry, Rollback.of(registry.shared.journal)
        self._memory, self._explain = registry.shared.memory, explain
        self._read_ahead_bytes = min(_READ_AHEAD_PART * self._memory.limit, _READ_AHEAD_BYTES)
        self._streams: set[_Stream] = set()
        self.draining: Error | None = None

    @property
    def window(self) -> int:
        """How many batches a writer should leave unanswered now."""
        return _WINDOW if self._memory.buffered < self._read_ahead_bytes else 1

    def drain(self) -> None:
        """End every stream once it has been answered, and take no more."""
        self.draining = Unavailable("the server is shutting down")
        for stream in self._streams:
            stream.finish(self.draining)
            for link, _ in list(stream.links.values()):
                link.end(self.draining)

    async def ingest(self, _requests: Any, context: Any) -> None:
        """Serve `Ingest`."""

        async def take(stream: _Stream, data: bytes) -> None:
            stream.take(0, data, time.monotonic())
            while (held := stream.links.get(0)) and (
                held[0].closing or held[0].unanswered + len(stream.unsent) >= self.window
            ):
                await stream.sent.wait()
            if not held:
                stream.finish()

        async def send(stream: _Stream) -> None:
            _, outcome = stream.pop()
            if isinstance(outcome, Error):
                raise type(outcome)(str(outcome))
            if outcome.ticket or not outcome.HasField("schema"):
                await context.write(outcome)

        await self._carry(context, take, send)

    async def ingest_frames(self, _requests: Any, context: Any) -> None:
        """Serve `IngestFrames`."""
        shard, explain = self.registry.placement.shard, partial(self._explain, "IngestFrames")

        async def take(stream: _Stream, data: bytes) -> None:
            frame, now = parse(pb.IngestFramesRequest, data), time.monotonic()
            if len(frame.handles) != len(frame.requests):
                raise InvalidInput("a frame must have one handle for each request")
            for count, pair in enumerate(zip(frame.handles, frame.requests, strict=True), 1):
                stream.take(*pair, now)
                while stream.unsent_size > _MOST_UNSENT:
                    await stream.sent.wait()
                if not count % _REQUESTS_AT_ONCE:
                    await asyncio.sleep(0)

        async def send(stream: _Stream) -> None:
            handles, responses, size = list[int](), list[pb.IngestResponse](), 0
            while stream.unsent and size < TARGET_MESSAGE_BYTES:
                handle, outcome = stream.pop()
                if isinstance(outcome, Error):
                    outcome = pb.IngestResponse(refusal=encode_refusal(explain(outcome, context)))
                handles.append(handle)
                responses.append(outcome)
                size += outcome.ByteSize() + 8
            await context.write(
                pb.Acknowledgement(
                    handles=handles, responses=responses, window=self.window, shard=shard()
                )
            )

        await self._carry(context, take, send)

    async def _carry(
        self,
        context: Any,
        take: Callable[["_Stream", bytes], Coroutine[Any, Any, None]],
        send: Callable[["_Stream"], Coroutine[Any, Any, None]],
    ) -> None:
        """Pass each message to `take`, and call `send` while there are answers, to the end."""
        if self.draining:
            raise Unavailable(str(self.draining))
        if (count := len(self._streams)) >= self.registry.shared.config.max_streams:
            raise exceeded("streams", f"the server has its limit of {count:,} streams")
        self._streams.add(stream := _Stream(self))

        async def read() -> None:
            try:
                async with asyncio.timeout(_OPEN_WITHIN_SECONDS):
                    data = await context.read()
                while data is not grpc.aio.EOF:
                    await take(stream, data)
                    del data  # An idle stream holds no batch.
                    data = await context.read()
                stream.finish()
            except TimeoutError:
                stream.finish(Unavailable("the stream sent nothing"))
            except Error as error:
                stream.finish(error.with_traceback(None))
            except Exception as error:
                _log.exception("reading a stream failed")
                stream.finish(Error(f"the server could not read the stream: {error!r}"))

        reader = asyncio.create_task(read())
        try:
            while await stream.has_more():
                await send(stream)
                stream.sent.set()
                stream.sent.clear()
        finally:
            reader.cancel()
            self._streams.discard(stream)
            for link, _ in list(stream.links.values()):
                stream.drop(link)


class _Stream:
    """The writers of one call, and the answers that they are owed."""

    def __init__(self, service: Ingest) -> None:
        self._service, self._instruments = service, service.registry.shared.instruments
        self.links: dict[int, tuple[Link, Inbox]] = {}
        self.unsent: deque[tuple[int, Outcome]] = deque()
        self.unsent_size, self.sent, self._news = 0, asyncio.Event(), asyncio.Event()
        self._finished, self._began = False, False
        self._failure: Error | None = None

    def take(self, handle: int, data: bytes, now: float) -> None:
        """Pass one request to its session, or refuse its writer."""
        link, inbox = self.links.get(handle) or (None, None)
        if self._finished or (link and link.closing):
            return
        try:
            message = parse(pb.IngestRequest, data)
            which = message.WhichOneof("request")
            if not (link and inbox):
                if which == "open":
                    self._open(handle, message.open, now)
                elif not self._began:
                    raise InvalidInput("a stream must begin with `open`")
            elif which == "close":
                link.closing = True
                inbox.submit(Request(link, Kind.CLOSE, message.close, b"", now))
            elif which != "batch":
                raise InvalidInput("after `open`, a stream takes only `batch` and `close`")
            elif link.unanswered > _MOST_UNANSWERED:
                raise LimitExceeded(f"a writer may have {_MOST_UNANSWERED} batches unanswered")
            else:
                inbox.submit(Request(link, Kind.BATCH, message.batch, data, now))
        except Error as error:
            if link and inbox:  # It takes its turn, as the batches before it still stand.
                link.closing = True
                inbox.submit(Request(link, Kind.BATCH, None, b"", now, error.with_traceback(None)))
            else:
                self._owe(handle, error.with_traceback(None))
        self._began = True

    def finish(self, failure: Error | None = None) -> None:
        """Take no more, and end once all that was taken has been answered."""
        self._finished, self._failure = True, self._failure or failure
        self._news.set()

    async def has_more(self) -> bool:
        """Wait for something to send. At the stream's end, return False or raise its failure."""
        while not self.unsent:
            if self._finished and not any(link.unanswered for link, _ in self.links.values()):
                if self._failure:
                    raise type(self._failure)(str(self._failure))
                return False
            self._news.clear()
            await self._news.wait()
        return True

    def pop(self) -> tuple[int, Outcome]:
        """The oldest unsent answer, and its handle."""
        owed = self.unsent.popleft()
        self.unsent_size *= bool(self.unsent)
        return owed

    def drop(self, link: Link) -> None:
        """Free a handle."""
        self.links.pop(link.handle)[1].withdraw(link)
        self._instruments.streams -= 1

    def _open(self, handle: int, opening: pb.OpenWriter, now: float) -> None:
        registry, rollback = self._service.registry, self._service.rollback
        if (count := self._instruments.streams) >= registry.shared.config.max_streams:
            raise exceeded("streams", f"the server has its limit of {count:,} connected writers")
        try:
            session = registry.session(opening.name, opening.uid)
        except NotFound:
            if rollback.dropped_session(opening.ticket, opening.uid):
                self._owe(handle, pb.IngestResponse(rows=0))  # Nothing of the writer's is left.
            raise
        link = Link(checks.identifier("writer_id", opening.writer_id), handle, self._tell)
        opening.resume &= not rollback.dropped_writer(opening.ticket, session.uid)
        self.links[handle] = link, (inbox := registry.inboxes[session])
        self._instruments.streams += 1
        inbox.submit(Request(link, Kind.OPEN, opening, b"", now))

    def _tell(self, link: Link, outcome: Outcome) -> None:
        if isinstance(outcome, Error) or (link.closing and not (link.unanswered or link.refusal)):
            self.drop(link)
        elif outcome.values:
            self.unsent_size += len(outcome.values)
        if not (link.opened or isinstance(outcome, Error)):
            revision = self.links[link.handle][1].session.journalled
            link.opened, outcome.ticket = True, self._service.rollback.ticket(revision)
        self._owe(link.handle, outcome)

    def _owe(self, handle: int, outcome: Outcome) -> None:
        self.unsent.append((handle, outcome))
        self.unsent_size += 1
        self._news.set()
