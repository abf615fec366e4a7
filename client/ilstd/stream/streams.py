"""Ingest streams that cost no thread each. Everything here is called on the background loop.

gRPC's blocking API runs one thread per stream, and its asyncio API neither survives a fork nor
shares a process quietly with the caller's own use of it. So this module, and no other, uses the
operations that both are built on. One thread per server waits for their completion.
"""

import _thread
import queue
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

import grpc
from grpc._cython import cygrpc  # type: ignore[attr-defined]

from ilstd.routes import Route
from ilstd.stream.loop import loop

_INGEST = b"/ilstd.v1.EvaluatorService/Ingest"
_CODES = {code.value[0]: code for code in grpc.StatusCode}
_NO_FLAGS = 0


class Line:
    """A channel that carries the streams of all this process's writers to one server."""

    def __init__(self, route: Route) -> None:
        self._channel = route.open_channel()
        self._core: Any = self._channel._channel  # type: ignore[attr-defined]
        self._expected: queue.SimpleQueue[bool] = queue.SimpleQueue()  # True for each event due.
        self._pause: Callable[[], object] | None = None
        self.users: set[object] = set()
        self.calls: dict[Any, object] = {}
        """The user of each call that is under way."""
        _thread.start_new_thread(self._poll, ())

    def start(self, headers: Any, *groups: tuple[tuple[Any, ...], Any]) -> Any:
        """Begin a call with groups of operations, each with the callback for its completion."""
        call = self._core.integrated_call(_NO_FLAGS, _INGEST, None, None, headers, None, groups)
        for _ in groups:
            self._expected.put(True)
        return call

    def operate(self, call: Any, operation: Any, callback: Callable[[Any], object]) -> bool:
        """Begin one more operation. False if the call is over."""
        if started := bool(self.users and call.operate((operation,), callback)):
            self._expected.put(True)
        return started

    def pause(self, wait: Callable[[], object]) -> None:
        """Have the polling thread leave gRPC, and call `wait`."""
        self._pause = wait
        # Only an event ends its wait, so cause one. The call sends nothing.
        nudge = self.start((), ((cygrpc.ReceiveStatusOnClientOperation(_NO_FLAGS),), _ignore))
        nudge.cancel(cygrpc.StatusCode.cancelled, "")

    def close(self) -> None:
        """Close the channel once the events that are due have come."""
        self._expected.put(False)

    def _poll(self) -> None:
        while self._expected.get():
            event = self._core.next_call_event()
            while event.completion_type == cygrpc.CompletionType.queue_timeout:
                event = self._core.next_call_event()
            loop.post(partial(event.tag, event))
            del event
            if wait := self._pause:
                self._pause = None
                wait()
        self._channel.close()


lines: dict[Route, Line] = {}


def line_for(route: Route, user: object) -> Line:
    """The line along `route`. It stays open until each `user` has been released."""
    line = lines[route] = lines.get(route) or Line(route)
    line.users.add(user)
    return line


def release(user: object) -> None:
    """Break the streams of `user`, and close the lines that nobody else needs."""
    for route, line in list(lines.items()):
        for call in [call for call, owner in line.calls.items() if owner is user]:
            call.cancel(cygrpc.StatusCode.cancelled, "the client is closed")
        line.users.discard(user)
        if not line.users:
            lines.pop(route).close()


class Status:
    """How a stream ended, with the methods of a failed gRPC call."""

    def __init__(self, operation: Any) -> None:
        self._operation = operation

    def code(self) -> grpc.StatusCode:
        """The status code."""
        return _CODES.get(self._operation.code(), grpc.StatusCode.UNKNOWN)

    def details(self) -> str:
        """Its message."""
        return str(self._operation.details())

    def trailing_metadata(self) -> Any:
        """The trailers, as pairs."""
        return self._operation.trailing_metadata()


class Listener(Protocol):
    """Hears of a stream's events, until it ends or is cancelled."""

    def on_writable(self) -> None:
        """The next message may be sent."""

    def on_message(self, data: bytes) -> None:
        """A response has come."""

    def on_end(self, status: Status) -> None:
        """The stream is over, and all its responses have been passed on."""


class Stream:
    """One call of `Ingest`. It sends one message at a time, while `writable`."""

    def __init__(
        self, line: Line, user: object, headers: Any, first: bytes, listener: Listener
    ) -> None:
        self.writable, self._reading = False, True
        self._line, self._status = line, None
        self._listener: Listener | None = listener
        opening = (
            cygrpc.SendInitialMetadataOperation(headers, _NO_FLAGS),
            cygrpc.SendMessageOperation(first, _NO_FLAGS),
        )
        self._call = line.start(
            headers,
            (opening, self._on_sent),
            ((cygrpc.ReceiveInitialMetadataOperation(_NO_FLAGS),), _ignore),
            ((cygrpc.ReceiveMessageOperation(_NO_FLAGS),), self._on_received),
            ((cygrpc.ReceiveStatusOnClientOperation(_NO_FLAGS),), self._on_status),
        )
        line.calls[self._call] = user

    def send(self, data: bytes, *, last: bool = False) -> None:
        """Send a message. If the stream has broken, `on_end` follows."""
        self.writable = False
        operation = cygrpc.SendMessageOperation(data, _NO_FLAGS)
        self._line.operate(self._call, operation, self._on_last_sent if last else self._on_sent)

    def cancel(self) -> None:
        """End the stream, and tell the listener nothing more."""
        self._listener = None
        self._call.cancel(cygrpc.StatusCode.cancelled, "the writer has ended")

    def _on_sent(self, event: Any) -> None:
        if self._listener and event.success:
            self.writable = True
            self._listener.on_writable()

    def _on_last_sent(self, _event: Any) -> None:
        if self._listener:
            self._line.operate(self._call, cygrpc.SendCloseFromClientOperation(_NO_FLAGS), _ignore)

    def _on_received(self, event: Any) -> None:
        if not self._listener:
            return
        data = event.batch_operations[0].message()
        self._reading = data is not None and self._line.operate(
            self._call, cygrpc.ReceiveMessageOperation(_NO_FLAGS), self._on_received
        )
        if data is not None:
            self._listener.on_message(data)
        self._end_if_over()

    def _on_status(self, event: Any) -> None:
        self._status = event.batch_operations[0]
        del self._line.calls[self._call]
        self._end_if_over()

    def _end_if_over(self) -> None:
        if (listener := self._listener) and self._status and not self._reading:
            self._listener = None
            listener.on_end(Status(self._status))


def _ignore(_event: Any) -> None:
    pass
