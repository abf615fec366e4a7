"""The streams of frames that carry all of a process's writers, one to each shard.

Everything here is called on the background loop, but for a line's `_frames` and `_listen`, which
gRPC's blocking interface needs a thread each for.
"""

import _thread
import itertools
import math
import queue
import time
from collections.abc import Iterator
from functools import partial
from typing import Any, Protocol

from ilstd.network.connection import Connection
from ilstd.stream.loop import loop
from ilstd.threads import Job, Latch
from ilstd_core.errors import Error, Unavailable
from ilstd_core.sharding import shard_of
from ilstd_proto.batches import TARGET_MESSAGE_BYTES
from ilstd_proto.v1 import evaluator_pb2 as pb

_METHOD = "/ilstd.v1.EvaluatorService/IngestFrames"
_LEAVE = pb.IngestRequest(close={"keep": True}).SerializeToString()
# A line with no writers is kept this many seconds, which spares the next writer a connection.
_IDLE_SECONDS = 2.0
_CLOSED_WITHIN = 2.0

lines: list["Line"] = []


class Rider(Protocol):
    """A writer, as its line sees it."""

    connection: Connection

    def on_response(self, response: pb.IngestResponse) -> None:
        """Take the next response."""

    def on_failure(self, error: Error, patience: float) -> None:
        """The line has broken. The arguments are from `Connection.diagnose`."""


class Line:
    """One call of `IngestFrames`, on a channel of its own. A proxy routes it as session `name`."""

    def __init__(self, connection: Connection, name: str) -> None:
        self._route, self._rights, self._name = connection.route, connection.token.headers, name
        self.riders: dict[int, Rider] = {}
        self.shard: pb.Shard | None = None
        self.window = 1
        self._handles, self._left_at = itertools.count(), 0.0
        self._outgoing: queue.SimpleQueue[tuple[int, bytes] | None] = queue.SimpleQueue()
        self._channel, self._heard_all = self._route.open_channel(), Latch()
        frames: Any = self._channel.stream_stream(_METHOD, None, pb.Acknowledgement.FromString)
        call = frames(self._frames(), metadata=connection.headers(name))
        _thread.start_new_thread(self._listen, (call,))
        lines.append(self)

    def serves(self, connection: Connection, name: str) -> bool:
        """Whether it leads to a session's shard, as far as is known, with a connection's rights."""
        if (self._route, self._rights) != (connection.route, connection.token.headers):
            return False
        if self.shard is None:
            return shard_of(name, connection.shards) == shard_of(self._name, connection.shards)
        return shard_of(name, self.shard.count) == self.shard.index

    def join(self, rider: Rider, opening: pb.OpenWriter) -> int:
        """Open a writer, and return its handle."""
        self.riders[handle := next(self._handles) % 2**32] = rider
        self.send(handle, pb.IngestRequest(open=opening).SerializeToString())
        return handle

    def send(self, handle: int, request: bytes) -> None:
        """Put a request in the next frame."""
        self._outgoing.put((handle, request))

    def leave(self, handle: int) -> None:
        """Free a handle, and tell its rider nothing more. The server keeps the writer."""
        if self.riders.pop(handle, None):
            self.send(handle, _LEAVE)
            if not self.riders:
                self._left_at = time.monotonic()
                loop.call_at(self._left_at + _IDLE_SECONDS, partial(close_idle, _IDLE_SECONDS))

    def close(self) -> list[Any]:
        """End the call, and return the riders that it had. No thread is in gRPC for it then."""
        riders, self.riders = list(self.riders.values()), {}
        if self in lines:
            lines.remove(self)
            self._outgoing.put(None)
            self._channel.close()
            self._heard_all.wait(_CLOSED_WITHIN)
        return riders

    def _frames(self) -> Iterator[bytes]:
        """Each frame takes all that was put while the last was being sent, up to a size."""
        handles, requests, size = list[int](), list[bytes](), 0
        while entry := self._outgoing.get():
            handle, request = entry
            if handles and size + len(request) > TARGET_MESSAGE_BYTES:
                yield _frame(handles, requests)
                size = 0
            handles.append(handle)
            requests.append(request)
            size += len(request) + 16
            if self._outgoing.empty():
                yield _frame(handles, requests)
                size, entry, request = 0, None, b""  # An idle line holds no batch.

    def _listen(self, call: Any) -> None:
        failure = None
        try:
            for acknowledgement in call:
                loop.post(partial(self._on_acknowledgement, acknowledgement))
        except Exception as error:
            failure = error.with_traceback(None)
        self._heard_all.set()
        loop.post(partial(self._on_end, failure))

    def _on_acknowledgement(self, heard: pb.Acknowledgement) -> None:
        self.window = heard.window
        if self.shard is None:
            self.shard = pb.Shard(index=heard.shard.index, count=heard.shard.count)
        for handle, response in zip(heard.handles, heard.responses, strict=True):
            if rider := self.riders.get(handle):
                rider.on_response(response)

    def _on_end(self, failure: Exception | None) -> None:
        by_connection: dict[Connection, list[Rider]] = {}
        for rider in self.close():
            by_connection.setdefault(rider.connection, []).append(rider)
        for riders in by_connection.values():
            Job(partial(_explain, riders, failure)).start()


def line_for(connection: Connection, name: str) -> Line:
    """A line to the shard of a session."""
    return next((line for line in lines if line.serves(connection, name)), None) or Line(
        connection, name
    )


def close_idle(seconds: float = 0.0) -> None:
    """Close the lines that have had no writers for this long."""
    for line in lines.copy():
        if not line.riders and time.monotonic() >= line._left_at + seconds:
            line.close()


def _frame(handles: list[int], requests: list[bytes]) -> bytes:
    """The frame of two lists, which are emptied."""
    frame = pb.IngestFramesRequest(handles=handles, requests=requests)
    del handles[:], requests[:]
    return frame.SerializeToString()


def _explain(riders: list[Rider], failure: Exception | None) -> None:
    """Not for the loop, since it may read a file, or call the user's function for a token."""
    connection = riders[0].connection
    verdict: tuple[Error, float] = Unavailable(f"{connection.address} ended the stream"), math.inf
    try:
        verdict = connection.diagnose(failure) if failure else verdict
    except Exception as fault:
        verdict = Error(f"the writer could not connect again: {fault!r}"), 0.0
    for rider in riders:
        loop.post(partial(rider.on_failure, *verdict))
