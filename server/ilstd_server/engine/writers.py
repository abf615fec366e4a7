"""Exactly once: which of a stream's requests become journal records. It does no I/O."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from ilstd_core.data.schema import Schema
from ilstd_core.errors import Error, InvalidInput, Superseded, WriterLost
from ilstd_core.learning.room import Demand
from ilstd_core.limits import exceeded
from ilstd_proto.v1.evaluator_pb2 import IngestResponse
from ilstd_server.engine.machine import Numbered
from ilstd_server.storage.records import Kind, Record

Outcome = IngestResponse | Error
# A queued message is held as it arrived and as arrays, in which φ′ is written out in full.
_MEMORY_PER_BYTE, _MEMORY_PER_MESSAGE = 3, 4096


class Stream:
    """One connection of one writer."""

    def __init__(self, writer: str) -> None:
        self.writer = writer
        self.owed: deque[Request | Error | None] = deque()
        """What the client is to be sent, in order. An error or None ends the stream."""
        self.refusal: Error | None = None
        """Once set, nothing more from this stream is admitted."""
        self._ready: asyncio.Future[None] | None = None

    def owe(self, item: "Request | Error | None") -> None:
        """Add to what is owed."""
        self.owed.append(item)
        if not isinstance(item, Request):
            self.wake()

    def end(self, error: Error) -> None:
        """Fail the stream, after the outcomes that it is owed already."""
        self.refusal = self.refusal or error
        self.owe(error)

    def wake(self) -> None:
        """Have `next_outcome` look again."""
        if self._ready and not self._ready.done():
            self._ready.set_result(None)

    async def next_outcome(self) -> Outcome | None:
        """Wait for the first thing owed, which stays in `owed` until the caller has sent it."""
        while True:
            if self.owed:
                if not isinstance(first := self.owed[0], Request):
                    return first
                if first.outcome is not None:
                    return first.outcome
            self._ready = asyncio.Future()
            await self._ready


class Needs(NamedTuple):
    """What a batch asks of a learner: room, and a change from one schema to another."""

    demand: Demand
    before: Schema
    after: Schema


@dataclass(eq=False, slots=True)
class Request:
    """An open, a batch or a close, on its way through a session."""

    stream: Stream
    kind: Kind
    resume: bool = False
    payload: bytes = b""
    numbered: Numbered | None = None
    rows: int = 0
    needs: Needs | None = None
    arrived: float = field(default_factory=time.monotonic)
    records: list[Record] = field(default_factory=list)
    outcome: Outcome | None = None

    @property
    def memory(self) -> int:
        """About how many bytes it takes until it is answered."""
        return _MEMORY_PER_BYTE * len(self.payload) + _MEMORY_PER_MESSAGE

    def answer(self, outcome: Outcome) -> None:
        """Set the outcome, and let go of the batch, since the client may be slow to read."""
        self.outcome, self.payload, self.numbered, self.records = outcome, b"", None, []
        if isinstance(outcome, Error):
            self.stream.refusal = self.stream.refusal or outcome
        self.stream.wake()


class Writers:
    """The writers' numbers as of the last request admitted, which may not be learnt yet."""

    def __init__(self, limit: int) -> None:
        self.numbers: dict[str, int] = {}
        self.streams: dict[str, Stream] = {}
        self._limit = limit

    def is_new(self, request: Request) -> bool:
        """Whether a request brings a batch to learn. Raises if it is to be refused."""
        if request.stream.refusal:
            raise request.stream.refusal
        if not request.numbered:
            return False
        sequence, last = request.numbered.sequence, self.numbers.get(request.stream.writer)
        if last is None:
            raise _forgotten(request.stream.writer)
        if not sequence:
            raise InvalidInput("batches are numbered from 1")
        if sequence > last + 1:
            raise WriterLost(f"got batch {sequence} where {last + 1} was due")
        return sequence > last

    def admit(self, request: Request) -> list[tuple[Kind, str]]:
        """Accept a request, and list the kind and writer of each record that it needs."""
        writer, new = request.stream.writer, self.is_new(request)
        if request.kind is Kind.OPEN:
            return self._open(request)
        if request.kind is Kind.CLOSE:
            return [(Kind.CLOSE, writer)] if self.numbers.pop(writer, None) is not None else []
        if new:
            self.numbers[writer] = self.numbers.pop(writer) + 1
        return [(Kind.BATCH, writer)] if new else []

    def to_evict(self, lanes: int, lanes_of: Callable[[str], int]) -> list[str]:
        """The longest absent writers that hold that many lanes, or none if they have too few."""
        chosen = []
        for writer in self.numbers:
            if lanes > 0 and writer not in self.streams and (held := lanes_of(writer)):
                chosen.append(writer)
                lanes -= held
        return chosen if lanes <= 0 else []

    def detach(self, stream: Stream) -> None:
        """Note that a connection is gone. Its writer may come back, or be evicted."""
        if self.streams.get(stream.writer) is stream:
            del self.streams[stream.writer]
        # What it left waiting must not slip in behind a new stream's open.
        stream.refusal = stream.refusal or WriterLost("the stream has ended")

    def _open(self, request: Request) -> list[tuple[Kind, str]]:
        writer, records = request.stream.writer, []
        if writer not in self.numbers:
            if request.resume:
                raise _forgotten(writer)
            if len(self.numbers) >= self._limit:
                idle = next((each for each in self.numbers if each not in self.streams), None)
                if idle is None:
                    raise exceeded(
                        "writers", f"the session has {len(self.numbers):,} connected writers"
                    )
                del self.numbers[idle]
                records.append((Kind.CLOSE, idle))
            self.numbers[writer] = 0
            records.append((Kind.OPEN, writer))
        if older := self.streams.get(writer):
            older.end(Superseded(f"a newer stream of writer {writer} has taken over"))
        self.streams[writer] = request.stream
        return records


def _forgotten(writer: str) -> WriterLost:
    return WriterLost(
        f"writer {writer} was closed, or was evicted while away (max-writers, max-lanes)"
    )
