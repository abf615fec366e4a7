"""The two streams that carry transitions. `Ingest` is `IngestFrames` with one writer."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from typing import Any

import grpc

from ilstd_core import checks
from ilstd_core.errors import Error, InvalidInput, LimitExceeded, NotFound, Unavailable
from ilstd_core.limits import exceeded
from ilstd_proto.batches import TARGET_MESSAGE_BYTES
from ilstd_proto.status import encode_refusal
from ilstd_proto.v1 import evaluator_pb2 as pb
from ilstd_server.engine.registry import Registry
from ilstd_server.engine.ticks import Inbox
from ilstd_server.engine.writers import Link, Outcome, Request, as_refusal
from ilstd_server.rpc.calls import parse
from ilstd_server.storage.records import Kind
from ilstd_server.storage.rollback import Rollback

# Batches of one writer that may be unanswered: enough to keep the network, the journal and the
# learner busy together. `Ingest` reads no further, and in frames a writer far past it is refused.
_WINDOW, _MOST_UNANSWERED = 4, 64
# The window is 1 once all queued input is over this part of the memory limit, or over this size,
# past which more gains nothing.
_READ_AHEAD_PART, _READ_AHEAD_BYTES = 1 / 8, 256 * 2**20
# Requests of a frame that are taken in before queries get a turn.
_REQUESTS_AT_ONCE = 1024
_OPEN_WITHIN_SECONDS = 30.0


class Ingest:
    """Serves both calls. Requests arrive as bytes, so as to be journalled as they are."""

    def __init__(self, registry: Registry, explain: Callable[[str, Error, Any], Error]) -> None:
        """`explain` counts and words the refusal of a call."""
        self.registry, self.explain, self._memory = registry, explain, registry.shared.memory
        self.rollback = Rollback.of(registry.shared.journal)
        self._read_ahead_bytes = min(_READ_AHEAD_PART * self._memory.limit, _READ_AHEAD_BYTES)
        self._streams: set[_Stream] = set()
        self._draining: Error | None = None

    @property
    def window(self) -> int:
        """How many batches a writer should leave unanswered now."""
        return _WINDOW if self._memory.buffered < self._read_ahead_bytes else 1

    def drain(self) -> None:
        """End every stream once it has been answered, and take no more."""
        self._draining = Unavailable("the server is shutting down")
        for stream in self._streams:
            stream.finish(self._draining)
            for link, _ in list(stream.links.values()):
                link.end(self._draining)

    async def ingest(self, _requests: Any, context: Any) -> None:
        """Serve `Ingest`."""
        await self._serve(_OneWriter(self, context))

    async def ingest_frames(self, _requests: Any, context: Any) -> None:
        """Serve `IngestFrames`."""
        await self._serve(_Stream(self, context))

    async def _serve(self, stream: "_Stream") -> None:
        if self._draining:
            raise Unavailable(str(self._draining))
        if (count := len(self._streams)) >= self.registry.shared.config.max_streams:
            raise exceeded("streams", f"the server has its limit of {count:,} streams")
        self._streams.add(stream)
        reader = asyncio.create_task(stream.read())
        try:
            await stream.write()
        finally:
            reader.cancel()
            self._streams.discard(stream)
            for link, _ in list(stream.links.values()):
                stream.drop(link)


class _Stream:
    """The writers of one call of `IngestFrames`, and the answers that they are owed."""

    def __init__(self, service: Ingest, context: Any) -> None:
        self._service, self._context, self._registry = service, context, service.registry
        self.links: dict[int, tuple[Link, Inbox]] = {}
        self._unsent, self._unsent_bytes = deque[tuple[int, Outcome, int]](), 0
        self._news, self._sent = asyncio.Event(), asyncio.Event()
        self._finished = self._began = False
        self._failure: Error | None = None

    async def read(self) -> None:
        """Take the client's messages, to their end."""
        try:
            async with asyncio.timeout(_OPEN_WITHIN_SECONDS):
                data = await self._context.read()
            while data is not grpc.aio.EOF:
                await self._receive(data)
                del data  # An idle stream holds no batch.
                data = await self._context.read()
            self.finish()
        except TimeoutError:
            self.finish(Unavailable("the stream sent nothing"))
        except Exception as error:
            self.finish(as_refusal(error))

    async def write(self) -> None:
        """Send the answers as they come. At the stream's end, raise its failure, if any."""
        while (
            self._unsent or not self._finished or any(k.unanswered for k, _ in self.links.values())
        ):
            if self._unsent:
                await self._send()
                self._sent.set()
                self._sent.clear()
            else:
                self._news.clear()
                await self._news.wait()
        if self._failure:
            raise type(self._failure)(str(self._failure))

    def finish(self, failure: Error | None = None) -> None:
        """Take no more, and end once all that was taken has been answered."""
        self._finished, self._failure = True, self._failure or failure
        self._news.set()

    def drop(self, link: Link) -> None:
        """Free a handle."""
        self.links.pop(link.handle)[1].withdraw(link)
        self._registry.shared.instruments.streams -= 1

    async def _receive(self, data: bytes) -> None:
        frame, now = parse(pb.IngestFramesRequest, data), time.monotonic()
        if len(frame.handles) != len(frame.requests):
            raise InvalidInput("a frame must have one handle for each request")
        for count, pair in enumerate(zip(frame.handles, frame.requests, strict=True), 1):
            self._take(*pair, now)
            while self._unsent_bytes > TARGET_MESSAGE_BYTES:  # The client leaves them untaken.
                await self._sent.wait()
            if not count % _REQUESTS_AT_ONCE:
                await asyncio.sleep(0)

    async def _send(self) -> None:
        handles, responses, until = [], [], max(0, self._unsent_bytes - TARGET_MESSAGE_BYTES)
        while self._unsent_bytes > until:
            handle, outcome = self._pop()
            if isinstance(outcome, Error):
                refusal = self._service.explain("IngestFrames", outcome, self._context)
                outcome = pb.IngestResponse(refusal=encode_refusal(refusal))
            handles.append(handle)
            responses.append(outcome)
        about: Any = {"window": self._service.window, "shard": self._registry.placement.shard()}
        await self._context.write(pb.Acknowledgement(handles=handles, responses=responses, **about))

    def _take(self, handle: int, data: bytes, now: float) -> None:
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
                inbox.submit(Request(link, Kind.BATCH, None, b"", now, as_refusal(error)))
            else:
                self._owe(handle, as_refusal(error))
        self._began = True

    def _open(self, handle: int, opening: pb.OpenWriter, now: float) -> None:
        registry, rollback = self._registry, self._service.rollback
        if (count := registry.shared.instruments.streams) >= registry.shared.config.max_streams:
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
        registry.shared.instruments.streams += 1
        inbox.submit(Request(link, Kind.OPEN, opening, b"", now))

    def _tell(self, link: Link, outcome: Outcome) -> None:
        if isinstance(outcome, Error) or (link.closing and not (link.unanswered or link.refusal)):
            self.drop(link)
        elif not link.opened:
            revision = self.links[link.handle][1].session.journalled
            link.opened, outcome.ticket = True, self._service.rollback.ticket(revision)
        self._owe(link.handle, outcome)

    def _owe(self, handle: int, outcome: Outcome) -> None:
        size = 32 + (len(str(outcome)) if isinstance(outcome, Error) else outcome.ByteSize())
        self._unsent.append((handle, outcome, size))
        self._unsent_bytes += size
        self._news.set()

    def _pop(self) -> tuple[int, Outcome]:
        handle, outcome, size = self._unsent.popleft()
        self._unsent_bytes -= size
        return handle, outcome


class _OneWriter(_Stream):
    """A call of `Ingest`: its messages are the requests of handle 0, and a refusal ends it."""

    async def _receive(self, data: bytes) -> None:
        self._take(0, data, time.monotonic())
        while (held := self.links.get(0)) and (
            held[0].closing or held[0].unanswered + len(self._unsent) >= self._service.window
        ):
            await self._sent.wait()
        if not held:
            self.finish()

    async def _send(self) -> None:
        _, outcome = self._pop()
        if isinstance(outcome, Error):
            raise type(outcome)(str(outcome))
        if outcome.ticket or not outcome.HasField("schema"):
            await self._context.write(outcome)
