"""Numbered batches on their way to a server, each delivered exactly once."""

import math
import threading
import time
import uuid
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import grpc

from ilstd.connection import Connection, Outage
from ilstd.pending import Pending
from ilstd_core.batch import Batch, Prediction
from ilstd_core.errors import Error, LimitExceeded, Superseded, Unavailable, WrongShard
from ilstd_core.limits import Limits
from ilstd_core.settings import Settings
from ilstd_proto.batches import encode_batch, max_rows, row_bytes, spans
from ilstd_proto.status import decode_error
from ilstd_proto.v1 import evaluator_pb2 as pb

# Unacknowledged bytes and messages past which a caller waits.
_MAX_BYTES, _MAX_MESSAGES = 32 * 2**20, 4096
# A partial batch goes after this long, unless the server is this many messages behind.
_LINGER, _BEHIND = 0.002, 2
_CLOSE = pb.IngestRequest(close={}).SerializeToString()


@dataclass
class Message:
    """A batch, kept until it is acknowledged."""

    sequence: int
    rows: int
    data: bytes
    wants_values: bool
    response: Any = None


class Outbox:
    """Sends on a thread of its own, reconnecting as needed. Callers hold `changed`."""

    def __init__(
        self, connection: Connection, name: str, uid: str, settings: Settings, limits: Limits
    ) -> None:
        self.connection, self._name, self._uid, self._id = connection, name, uid, uuid.uuid4().hex
        self._max_rows, self._row_bytes = max_rows(settings, limits), row_bytes(settings)
        self.lock = threading.Lock()
        self.changed = threading.Condition(self.lock)
        self.pending = Pending(settings)
        self.durable = self.discontinuities = self.sequence = self.acknowledged = 0
        self.opened = self.connected = self.closing = self.finished = False
        self.failure: Error | None = None
        self.failure_raised = False
        self._unacknowledged: deque[Message] = deque()
        self._bytes = self._attempt = 0
        threading.Thread(target=self._run, name="ilstd-writer", daemon=True).start()

    def check(self) -> None:
        """Raise if the writer has failed."""
        if self.failure:
            self.failure_raised = True
            count = f"the first {self.durable:,} transitions of this writer are durable"
            error = type(self.failure)(f"{self.failure}; {count}")
            error.durable = self.durable
            raise error

    def wait_for_room(self) -> None:
        """Backpressure."""
        while self._bytes > _MAX_BYTES or len(self._unacknowledged) > _MAX_MESSAGES:
            self.check()
            self.changed.wait()

    def wait_for(self, sequence: int) -> None:
        """Wait until that message is acknowledged."""
        while self.acknowledged < sequence:
            self.check()
            self.changed.wait()

    def parts(self, batch: Batch) -> Iterator[Batch]:
        """`batch`, in parts that each fit a message."""
        for start, stop in spans(self._max_rows, self._row_bytes, batch.phi, batch.next_phi):
            yield batch if stop - start == len(batch) else batch.part(start, stop)

    def send(self, part: Batch, prediction: Prediction = Prediction.NONE) -> Message:
        """Number one of `parts`, and queue it."""
        data = encode_batch(part, self.sequence + 1, prediction)
        message = Message(self.sequence + 1, len(part), data, prediction is not Prediction.NONE)
        self._unacknowledged.append(message)
        self.sequence += 1
        self._bytes += len(data)
        self.changed.notify_all()
        return message

    def send_pending(self) -> None:
        """Queue all that `pending` holds."""
        if self.pending.size:
            for part in self.parts(self.pending.take()):
                self.send(part)

    def _run(self) -> None:
        failure: Error | None = None
        try:
            failure = self._deliver()
        except Exception as error:
            failure = Error("the client was closed" if self.connection.closed else repr(error))
        with self.changed:
            self.failure, self.finished = failure, True
            self._unacknowledged.clear()
            self.changed.notify_all()

    def _deliver(self) -> Error | None:
        """Open stream after stream, until the writer is closed or has failed."""
        outage, was_owing = None, False
        while True:
            before, began = self.acknowledged, time.monotonic()
            error = self._stream()
            with self.changed:
                answered, self.connected = self.connected, False
                self._attempt += 1
                self.changed.notify_all()
                owing = bool(self._unacknowledged or self.pending.size or not self.opened)
            if self.closing and not owing:
                return None  # All is durable. If the close was lost, the server evicts us in time.
            if not self._may_pass(error, answered):
                return error
            recovered = answered and (self.acknowledged > before or time.monotonic() - began > 1)
            if not outage or recovered or owing != was_owing:
                outage = Outage(self.connection.retry_for if owing else math.inf)
            was_owing = owing
            if not outage.wait(error):
                return error

    def _may_pass(self, error: Error, answered: bool) -> bool:
        """Whether another stream may fare better."""
        # A writer that comes back may meet the wrong shard while their number changes, or find
        # the server's streams all taken, even by its own broken one.
        turned_away = self.opened and not answered and isinstance(error, WrongShard | LimitExceeded)
        return turned_away or isinstance(error, Unavailable | Superseded)

    def _stream(self) -> Error:
        responses = self.connection.ingest(
            self._requests(self._attempt), metadata=self.connection.headers(self._name)
        )
        try:
            for response in responses:
                with self.changed:
                    self._receive(response)
                    self.changed.notify_all()
        except grpc.RpcError as failure:
            return decode_error(failure, self.connection.address)
        return Unavailable(f"{self.connection.address} ended the stream")

    def _receive(self, response: Any) -> None:
        opening, waiting = not self.connected, self._unacknowledged
        self.opened = self.connected = True
        self.discontinuities += response.discontinuities
        # A batch whose values were lost with its acknowledgement is sent again, to ask for them.
        while (
            waiting
            and waiting[0].sequence <= response.sequence
            and not (opening and waiting[0].wants_values)
        ):
            message = waiting.popleft()
            message.response, self.acknowledged = response, message.sequence
            self.durable += message.rows
            self._bytes -= len(message.data)

    def _requests(self, attempt: int) -> Iterator[bytes]:
        """What one stream sends. gRPC reads this on a thread of its own."""
        opening = pb.OpenWriter(
            name=self._name, uid=self._uid, writer_id=self._id, resume=self.opened
        )
        yield pb.IngestRequest(open=opening).SerializeToString()
        sent = 0
        while True:
            with self.changed:
                message = self._next_message(attempt, sent)
                closing = self._attempt == attempt and not self.finished
            if not message:
                break
            sent = message.sequence
            yield message.data
        if closing:
            yield _CLOSE

    def _next_message(self, attempt: int, sent: int) -> Message | None:
        """Wait for something to send. None if the stream is over, or it is time to close."""
        due = None
        while self._attempt == attempt and not self.finished:
            timeout = None
            if self.connected:
                if (at := max(sent - self.acknowledged, 0)) < len(self._unacknowledged):
                    return self._unacknowledged[at]
                if self.closing and not (self._unacknowledged or self.pending.size):
                    return None
                if self.pending.size and len(self._unacknowledged) < _BEHIND:
                    due = due or time.monotonic() + _LINGER
                    if (timeout := due - time.monotonic()) <= 0:
                        self.send_pending()
                        continue
            self.changed.wait(timeout)
        return None
