"""The streams of frames that carry all of a process's writers, one to each shard.

Everything here is called on the background loop, but for a line's `_frames` and `_listen`, which
gRPC's blocking interface needs a thread each for.
"""

import _thread
import itertools
import queue
import time
from collections.abc import Iterator
from functools import partial
from typing import Any, Protocol

import grpc

from ilstd.routes import Route
from ilstd.stream.loop import loop
from ilstd.threads import Latch
from ilstd_core.sharding import SESSION_HEADER, shard_of
from ilstd_proto.batches import TARGET_MESSAGE_BYTES
from ilstd_proto.v1 import evaluator_pb2 as pb

_METHOD = "/ilstd.v1.EvaluatorService/IngestFrames"
_LEAVE = pb.IngestRequest(close={"keep": True}).SerializeToString()
# A line with no writers is kept this many seconds, which spares the next writer a connection.
_IDLE_SECONDS = 2.0
_CLOSED_WITHIN = 2.0


class Rider(Protocol):
    """A writer, as its line sees it."""

    connection: Any

    def on_response(self, response: pb.IngestResponse) -> None:
        """Take the next response."""

    def move(self) -> None:
        """Take another line."""

    @staticmethod
    def on_end(riders: list[Any], failure: grpc.RpcError | None) -> None:
        """The line of these riders, which share a connection, has broken or ended."""


class Line:
    """One call of `IngestFrames`, on a channel of its own. A proxy routes it as session `name`."""

    def __init__(self, route: Route, rights: tuple[tuple[str, str], ...], name: str) -> None:
        self.route, self.rights, self._name = route, rights, name
        self.riders: dict[int, Rider] = {}
        self.shard: pb.Shard | None = None
        self.window = 1
        self._handles, self._left_at = itertools.count(), 0.0
        self._outgoing: queue.SimpleQueue[tuple[int, bytes] | None] = queue.SimpleQueue()
        self._channel, self._heard_all = route.open_channel(), Latch()
        frames: Any = self._channel.stream_stream(_METHOD, None, pb.Acknowledgement.FromString)
        call = frames(self._frames(), metadata=((SESSION_HEADER, name), *rights))
        _thread.start_new_thread(self._listen, (call,))
        lines.append(self)

    def reaches(self, name: str, shards: int) -> bool:
        """Whether it leads to a session's shard. Until it has been told, it assumes `shards`."""
        if self.shard is None:
            return shard_of(name, shards) == shard_of(self._name, shards)
        return shard_of(name, self.shard.count) == self.shard.index

    def join(self, rider: Rider, opening: bytes) -> int:
        """Open a writer, and return its handle."""
        self.riders[handle := next(self._handles) % 2**32] = rider
        self.send(handle, opening)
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
                loop.call_at(self._left_at + _IDLE_SECONDS, self._close_if_idle)

    def close(self) -> list[Rider]:
        """End the call, and return the riders that it had. No thread is in gRPC for it then."""
        riders, self.riders = list(self.riders.values()), {}
        if self in lines:
            lines.remove(self)
            self._outgoing.put(None)
            self._channel.close()
            self._heard_all.wait(_CLOSED_WITHIN)
        return riders

    def _close_if_idle(self) -> None:
        if not self.riders and time.monotonic() >= self._left_at + _IDLE_SECONDS:
            self.close()

    def _frames(self) -> Iterator[bytes]:
        """Each frame takes all that was put while the last was being sent, up to a size."""
        outgoing = self._outgoing
        entry = outgoing.get()
        while entry:
            entries, size, entry = [entry], len(entry[1]), None
            while not (entry or outgoing.empty()):
                if not (entry := outgoing.get()):
                    return
                if (size := size + len(entry[1]) + 16) < TARGET_MESSAGE_BYTES:
                    entries.append(entry)
                    entry = None
            handles, requests = zip(*entries, strict=True)
            yield pb.IngestFramesRequest(handles=handles, requests=requests).SerializeToString()
            del entries, requests  # An idle line holds no batch.
            entry = entry or outgoing.get()

    def _listen(self, call: Any) -> None:
        failure = None
        try:
            for acknowledgement in call:
                loop.post(partial(self._on_acknowledgement, acknowledgement))
        except grpc.RpcError as error:
            failure = error.with_traceback(None)
        finally:
            self._heard_all.set()
            loop.post(partial(self._on_end, failure))

    def _on_acknowledgement(self, heard: pb.Acknowledgement) -> None:
        self.window = heard.window
        if self.shard is None:
            self.shard = pb.Shard(index=heard.shard.index, count=heard.shard.count)
        for handle, response in zip(heard.handles, heard.responses, strict=True):
            if rider := self.riders.get(handle):
                rider.on_response(response)

    def _on_end(self, failure: grpc.RpcError | None) -> None:
        by_connection: dict[object, list[Rider]] = {}
        for rider in self.close():
            by_connection.setdefault(rider.connection, []).append(rider)
        for riders in by_connection.values():
            riders[0].on_end(riders, failure)


lines: list[Line] = []


def line_for(route: Route, rights: tuple[tuple[str, str], ...], name: str, shards: int) -> Line:
    """A line to the shard of a session. `shards` is their number, as far as that is known."""
    fit = (line for line in lines if (line.route, line.rights) == (route, rights))
    return next((line for line in fit if line.reaches(name, shards)), None) or Line(
        route, rights, name
    )


def release(connection: object) -> None:
    """Cut off a closed connection's writers, and close the lines that are then idle."""
    for line in lines.copy():
        if own := {
            at: rider for at, rider in line.riders.items() if rider.connection is connection
        }:
            for handle in own:
                line.leave(handle)
            own[handle].on_end(list(own.values()), None)
        if not line.riders:
            line.close()
