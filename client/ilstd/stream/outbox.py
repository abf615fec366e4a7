"""A writer's batches, numbered and kept until the server acknowledges them. It does no I/O."""

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, cast

from ilstd.interface.single_rows import FIELDS, gather
from ilstd.stream.packing import pack_rows
from ilstd.threads import Latch
from ilstd_core.data.batch import Batch, Prediction
from ilstd_core.errors import LimitExceeded, WriterLost
from ilstd_core.forecasts import PARTS
from ilstd_core.limits import Limits
from ilstd_core.settings import Settings
from ilstd_proto.batches import (
    MAX_MESSAGE_BYTES,
    encode_batch,
    max_rows,
    rewards_digest,
    row_bytes,
    spans,
)
from ilstd_proto.v1 import evaluator_pb2 as pb

# Unacknowledged bytes and messages past which callers wait. More would ride out a longer stall of
# the server, and cost memory in every writer.
MAX_BYTES, MAX_MESSAGES = 32 * 2**20, 4096
# A message has at most this many rows, or this share of those before it. So even a session that
# learns slowly acknowledges some soon. Less would cost a fast one more messages at its start.
_FIRST_ROWS, _GROWTH = 2048, 0.25
# What a frame adds to a message. One that is too large would end the stream for every writer.
_FRAME_BYTES = 16


class Request(Latch):
    """Transitions to send, something to wait for, or both. Requests are served in order.

    It is set once it is numbered and there is room for more or, with `flush`, once it and all
    before it are durable and learnt. If the writer ends first, it is set but not `served`.
    """

    def __init__(
        self,
        batch: Batch | list[Any] | None = None,
        prediction: Prediction = Prediction.NONE,
        level: float = 0.0,
        *,
        flush: bool = False,
    ) -> None:
        """A list holds the fields of a few single rows. A `level` asks for forecasts."""
        super().__init__()
        self.batch, self.prediction, self.level, self.flush = batch, prediction, level, flush
        self.rows = len(batch) // FIELDS if type(batch) is list else len(batch or ())
        self.served, self.skipped = False, 0
        self.answers: list[pb.IngestResponse] = []

    @property
    def goes_alone(self) -> bool:
        """Whether it wants what the server keeps for a resend only of a writer's latest batch."""
        return self.prediction is Prediction.BEFORE_EACH or bool(self.level)

    def values(self, signals: int) -> list[float]:
        """Those that came with its answers, after NaN for the rows that an earlier run had sent."""
        values = [math.nan] * (self.skipped * signals * (PARTS if self.level else 1))
        for answer in self.answers:
            values += answer.values
        return values


@dataclass(slots=True)
class _Message:
    sequence: int
    rows: int
    data: bytes
    request: Request
    flushes: list[Request]


class Outbox:
    """Requests become messages, which are sent, perhaps sent again, and settled."""

    def __init__(self, opening: pb.OpenWriter, settings: Settings, limits: Limits) -> None:
        self.opening, self.settings, self.limits = opening, settings, limits
        self._max_rows = max_rows(settings, limits)
        self.accepted = self.durable = self.discontinuities = 0
        self.acknowledged = 0
        """The number of the last message that is settled."""
        self.backlog: deque[Request] = deque()
        self.messages: deque[_Message] = deque()
        self._sent = self._bytes = 0  # Of `messages`, those on the present stream; and their size.
        self._parts: Iterator[tuple[int, bytes]] = iter(())  # The rest of the first request.
        self._unnumbered = self._numbered = 0  # The rows of that rest, and all those before them.
        self._to_skip = 0  # Rows that an earlier run delivered, and this one is yet to repeat.
        self._digest, self._earlier_digest = 0, cast("int | None", None)  # Of those rows.

    def accept(self, request: Request) -> None:
        """Take the next request."""
        self.accepted += request.rows
        self.backlog.append(request)

    def advance(self) -> bool:
        """Work on the first request, making at most one message. False if there is no room."""
        if self._bytes > MAX_BYTES or len(self.messages) > MAX_MESSAGES:
            return False
        request = self.backlog[0]
        if not self._unnumbered:
            request.skipped = skipped = min(self._to_skip, request.rows)
            self._to_skip, self.durable = self._to_skip - skipped, self.durable + skipped
            if skipped:
                self._check_skipped(request)
            self._parts, self._unnumbered = self._encode(request), request.rows - skipped
        if self._unnumbered:
            rows, data = next(self._parts)
            if len(data) + _FRAME_BYTES > MAX_MESSAGE_BYTES:
                raise LimitExceeded(f"a row takes {len(data):,} bytes, over the size of a message")
            self.messages.append(_Message(self._next_sequence(), rows, data, request, []))
            self._unnumbered, self._numbered = self._unnumbered - rows, self._numbered + rows
            self._bytes += len(data)
        if not self._unnumbered:
            self._parts, self.backlog.popleft().batch = iter(()), None
            if request.flush and self.messages:
                self.messages[-1].flushes.append(request)
            else:
                request.served = True
                request.set()
        return True

    def next_to_send(self, window: int) -> bytes | None:
        """The next message for the present stream, if one may go now."""
        if self._sent >= len(self.messages) or self._sent >= window:
            return None
        message = self.messages[self._sent]
        if message.request.prediction and any(
            self.messages[at].request.goes_alone for at in range(self._sent)
        ):
            return None
        self._sent += 1
        return message.data

    def opened(self, response: pb.IngestResponse) -> None:
        """Start a new stream from what the server says that it has, or raise `WriterLost`."""
        name, messages = self.opening.writer_id, self.messages
        if not self.opening.resume:
            if not response.HasField("rows"):
                raise WriterLost(
                    f"writer {name!r} was begun under release 1.1.0 or earlier, which kept no "
                    "count of its rows, so it cannot be resumed: send the rest under another name"
                )
            self.acknowledged, self._to_skip = response.sequence, response.rows
            if response.HasField("rewards_digest"):
                self._earlier_digest = response.rewards_digest
        learnt = [each for each in messages if each.sequence <= response.sequence]
        if (lost := self.durable + self._to_skip - response.rows) > 0:
            self.durable = min(self.durable, response.rows)
            raise WriterLost(
                f"the server has lost {lost:,} transitions that it had acknowledged, as it does "
                "when it is restored from a backup"
            )
        if lost + sum(each.rows for each in learnt):
            raise WriterLost(f"another program has written under the name {name!r}")
        self.opening.resume, self.opening.ticket, self._sent = True, response.ticket, 0
        for message in learnt:
            if message.request.prediction:
                break  # Its values were lost with its acknowledgement, so it is sent again.
            self._release(messages.popleft())

    def settle(self, response: pb.IngestResponse) -> None:
        """Take the answer to the oldest message. The server answers each, in order."""
        message = self.messages.popleft()
        self._sent -= 1
        self.discontinuities += response.discontinuities
        message.request.answers.append(response)
        self._release(message)

    def check_repeated(self) -> None:
        """At the end of a run, raise `WriterLost` if it was too short to be an earlier one's."""
        if self._to_skip and self.accepted:
            self.durable = 0  # Its rows were skipped as the earlier run's, which is now in doubt.
            raise WriterLost(
                f"an earlier run under the name {self.opening.writer_id!r} delivered "
                f"{self.accepted + self._to_skip:,} transitions, and this one has added fewer, so "
                "it learnt nothing: add all the same rows again, or use another name for others"
            )

    def clear(self) -> list[Request]:
        """Drop all that is held, and return the requests that were not served."""
        left = [request for message in self.messages for request in message.flushes]
        left += self.backlog
        self.messages, self.backlog, self._parts = deque(), deque(), iter(())
        return left

    def _check_skipped(self, request: Request) -> None:
        """Once the last is skipped, raise `WriterLost` unless they were the earlier run's rows."""
        batch = gather(held, self.settings) if isinstance(held := request.batch, list) else held
        assert batch
        self._digest = rewards_digest(batch.rewards[: request.skipped], self._digest)
        if not self._to_skip and self._earlier_digest not in (None, self._digest):
            count, self.durable = self.durable, 0
            raise WriterLost(
                f"an earlier run under the name {self.opening.writer_id!r} delivered {count:,} "
                "transitions, and this one began with others, so it learnt nothing: add all the "
                "same rows again, or use another name for others"
            )

    def _next_sequence(self) -> int:
        return self.acknowledged + len(self.messages) + 1

    def _encode(self, request: Request) -> Iterator[tuple[int, bytes]]:
        """Each message of a request, with its count of rows, once those before it are numbered."""
        batch, settings, start = request.batch, self.settings, request.skipped
        if isinstance(batch, list):
            whole, message = not start and request.rows <= self._max_rows, pb.IngestRequest()
            if whole and pack_rows(batch, settings, (numbered := message.batch).packed):
                numbered.sequence = self._next_sequence()
                if request.prediction:
                    numbered.prediction = int(request.prediction)  # type: ignore[assignment]
                if request.level:
                    numbered.level = request.level
                yield request.rows, message.SerializeToString()
                return
            batch = replace(gather(batch, settings), level=request.level)
        most = max_rows(settings, self.limits, PARTS if request.level else 1)
        while batch and start < len(batch):
            allowed = max(_FIRST_ROWS, int(_GROWTH * self._numbered))
            stop = len(batch) if request.prediction else min(start + allowed, len(batch))
            stage, start = _part(batch, start, stop), stop
            for span in spans(most, row_bytes(settings), stage.phi, stage.next_phi):
                part = _part(stage, *span)
                yield len(part), encode_batch(part, self._next_sequence(), request.prediction)

    def _release(self, message: _Message) -> None:
        self.acknowledged = message.sequence
        self.durable += message.rows
        self._bytes -= len(message.data)
        for request in message.flushes:
            request.served = True
            request.set()


def _part(batch: Batch, start: int, stop: int) -> Batch:
    return batch if stop - start == len(batch) else batch.part(start, stop)
