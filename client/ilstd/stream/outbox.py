"""A writer's batches, numbered and kept until the server acknowledges them. It does no I/O."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from ilstd.single_rows import FIELDS, gather
from ilstd.stream.packing import encode_rows
from ilstd_core.data.batch import Batch, Prediction
from ilstd_core.errors import LimitExceeded, WriterLost
from ilstd_core.estimates import Caveat
from ilstd_core.forecasts import PARTS
from ilstd_core.limits import Limits
from ilstd_core.settings import Settings
from ilstd_proto.batches import MAX_MESSAGE_BYTES, encode_batch, max_rows, row_bytes, spans
from ilstd_proto.estimates import decode_warnings
from ilstd_proto.v1 import evaluator_pb2 as pb

# Unacknowledged bytes and messages past which callers wait. More would ride out a longer stall of
# the server, and cost memory in every writer.
MAX_BYTES, MAX_MESSAGES = 32 * 2**20, 4096
# A message has at most this many rows, or this share of those before it. So even a session that
# learns slowly acknowledges some soon. Less would cost a fast one more messages at its start.
_FIRST_ROWS, _GROWTH = 2048, 0.25
# What a frame adds to a message. One that is too large would end the stream for every writer.
_FRAME_BYTES = 16


class Until(Enum):
    """What a request waits for."""

    QUEUED = auto()
    """All before it is numbered, and there is room for more."""
    ACKNOWLEDGED = auto()
    """It and all before it are durable and learnt."""
    CLOSED = auto()
    """The writer has ended."""


@dataclass(slots=True, eq=False)
class Request:
    """Transitions to send, something to wait for, or both. Requests are served in order."""

    until: Until = Until.QUEUED
    batch: Batch | list[Any] | None = None
    """A list holds the fields of a few single rows."""
    prediction: Prediction = Prediction.NONE
    notify: Callable[[], object] | None = None
    parts: int = 1
    """How many numbers it wants for each row and signal."""
    values: list[float] = field(default_factory=list)
    divergence: str = ""
    served: bool = False
    """False after `notify` only if the writer ended first."""

    @property
    def rows(self) -> int:
        """How many transitions it holds."""
        return len(self.batch or ()) // (FIELDS if type(self.batch) is list else 1)

    @property
    def goes_alone(self) -> bool:
        """Whether it wants what the server keeps for a resend only of a writer's latest batch."""
        return self.prediction is Prediction.BEFORE_EACH or self.parts > 1

    def end(self, *, served: bool) -> None:
        """Wake whoever waits."""
        self.served, self.batch = served, None
        if self.notify:
            self.notify()


@dataclass(slots=True)
class _Message:
    sequence: int
    rows: int
    data: bytes
    request: Request
    completes: list[Request]


class Outbox:
    """Requests become messages, which are sent, perhaps sent again, and settled."""

    def __init__(self, opening: pb.OpenWriter, settings: Settings, limits: Limits) -> None:
        self._opening, self._settings, self._limits = opening, settings, limits
        self._max_rows, self._row_bytes = max_rows(settings, limits), row_bytes(settings)
        self.accepted = self.durable = self.discontinuities = 0
        self.warnings: tuple[Caveat, ...] = ()
        """Those that came with the latest forecast."""
        self.acknowledged = 0
        """The number of the last message that is settled."""
        self.backlog: deque[Request] = deque()
        self._parts: Iterator[Batch] = iter(())  # What is left of the first request's batch.
        self._unnumbered = 0  # Its rows.
        self._numbered = 0  # All the rows before those.
        self._messages: deque[_Message] = deque()
        self._sent = self._bytes = 0  # Of `_messages`, those on the present stream; and its size.
        self._to_skip = 0  # Rows that an earlier run delivered, and this one is yet to repeat.

    @property
    def unacknowledged(self) -> int:
        """How many messages are numbered and not yet settled."""
        return len(self._messages)

    @property
    def drained(self) -> bool:
        """Whether the writer is being closed, and has nothing left to deliver."""
        return not self._messages and bool(self.backlog) and self.backlog[0].until is Until.CLOSED

    def accept(self, requests: Iterable[Request]) -> None:
        """Take requests, in order."""
        for request in requests:
            self.accepted += request.rows
            self.backlog.append(request)

    def can_advance(self) -> bool:
        """Whether there is a request to work on, and room for it."""
        return (
            bool(self.backlog)
            and self.backlog[0].until is not Until.CLOSED
            and self._bytes <= MAX_BYTES
            and len(self._messages) <= MAX_MESSAGES
        )

    def advance(self) -> None:
        """Work on the first request, making at most one message."""
        request = self.backlog[0]
        if not self._unnumbered:
            self._begin(request)
        if self._unnumbered:
            part = next(self._parts)
            self._unnumbered -= len(part)
            self._number(len(part), encode_batch(part, self._next, request.prediction), request)
            if self._unnumbered:
                return
        self.backlog.popleft()
        self._parts, request.batch = iter(()), None
        if request.until is Until.ACKNOWLEDGED and self._messages:
            self._messages[-1].completes.append(request)
        else:
            request.end(served=True)

    def next_to_send(self, window: int) -> bytes | None:
        """The next message for the present stream, if one may go now."""
        if self._sent >= min(len(self._messages), window):
            return None
        message = self._messages[self._sent]
        if message.request.prediction and any(
            self._messages[at].request.goes_alone for at in range(self._sent)
        ):
            return None
        self._sent += 1
        return message.data

    def opening(self) -> bytes:
        """The first message of a stream."""
        return pb.IngestRequest(open=self._opening).SerializeToString()

    def opened(self, response: Any) -> None:
        """Start a new stream from what the server says that it has, or raise `WriterLost`."""
        name = self._opening.writer_id
        if not self._opening.resume:
            if not response.HasField("rows"):
                raise WriterLost(
                    f"writer {name!r} was begun under release 1.1.0 or earlier, which kept no "
                    "count of its rows, so it cannot be resumed: send the rest under another name"
                )
            self.acknowledged, self._to_skip = response.sequence, response.rows
        learnt = sum(each.rows for each in self._messages if each.sequence <= response.sequence)
        if (lost := self.durable + self._to_skip - response.rows) > 0:
            self.durable = min(self.durable, response.rows)
            raise WriterLost(
                f"the server has lost {lost:,} transitions that it had acknowledged, as it does "
                "when it is restored from a backup"
            )
        if learnt + lost:
            raise WriterLost(f"another program has written under the name {name!r}")
        self._opening.resume, self._opening.ticket, self._sent = True, response.ticket, 0
        # A batch whose values were lost with its acknowledgement is sent again, to ask for them.
        while (
            self._messages
            and self._messages[0].sequence <= response.sequence
            and self._messages[0].request.prediction is Prediction.NONE
        ):
            self._release(self._messages.popleft())

    def settle(self, response: Any) -> None:
        """Take the answer to the oldest message. The server answers each, in order."""
        message = self._messages.popleft()
        self._sent -= 1
        self.discontinuities += response.discontinuities
        if message.request.prediction:
            message.request.values += response.values
            message.request.divergence = response.divergence
        if message.request.parts > 1:
            self.warnings = decode_warnings(response.warnings)
        self._release(message)

    def clear(self) -> list[Request]:
        """Drop all that is held, and return the requests that were not served."""
        left = [request for message in self._messages for request in message.completes]
        left += self.backlog
        self._messages.clear()
        self.backlog.clear()
        self._parts = iter(())
        return left

    @property
    def _next(self) -> int:
        return self.acknowledged + len(self._messages) + 1

    def _begin(self, request: Request) -> None:
        """Number a few single rows at once, or get ready to cut a batch into parts."""
        batch, rows, settings = request.batch, request.rows, self._settings
        if not batch:
            return
        if isinstance(batch, list):
            whole = rows <= self._max_rows and not self._to_skip
            data = whole and encode_rows(batch, settings, self._next, request.prediction)
            if data:
                self._number(rows, data, request)
                return
            batch = gather(batch, settings)
        if skipped := min(self._to_skip, rows):
            self._to_skip, self.durable = self._to_skip - skipped, self.durable + skipped
            if request.prediction:
                request.values += [math.nan] * (skipped * settings.signals * request.parts)
            batch = batch.part(skipped, rows)
        self._parts, self._unnumbered = self._cut(batch, request.prediction), len(batch)

    def _cut(self, batch: Batch, prediction: Prediction) -> Iterator[Batch]:
        """Each part is cut once those before it are numbered."""
        while prediction is Prediction.NONE:
            most = max(_FIRST_ROWS, int(_GROWTH * self._numbered))
            if most >= min(len(batch), self._max_rows):
                break
            _, stop = next(spans(most, self._row_bytes, batch.phi, batch.next_phi))
            yield batch.part(0, stop)
            batch = batch.part(stop, len(batch))
            if stop < most:  # Messages have reached their full size in bytes.
                break
        if len(batch) == 1:
            yield batch
            return
        most = max_rows(self._settings, self._limits, PARTS) if batch.level else self._max_rows
        for start, stop in spans(most, self._row_bytes, batch.phi, batch.next_phi):
            yield batch if stop - start == len(batch) else batch.part(start, stop)

    def _number(self, rows: int, data: bytes, request: Request) -> None:
        if len(data) + _FRAME_BYTES > MAX_MESSAGE_BYTES:
            raise LimitExceeded(f"a row takes {len(data):,} bytes, more than a message may have")
        self._messages.append(_Message(self._next, rows, data, request, []))
        self._numbered += rows
        self._bytes += len(data)

    def _release(self, message: _Message) -> None:
        self.acknowledged = message.sequence
        self.durable += message.rows
        self._bytes -= len(message.data)
        for request in message.completes:
            request.end(served=True)
