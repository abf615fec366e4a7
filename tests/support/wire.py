"""The protocol as a client in another language would speak it, with none of our client's checks."""

import contextlib
import queue
from collections import defaultdict, deque

import grpc
import pytest

from ilstd_proto.status import decode_error
from ilstd_proto.v1 import evaluator_pb2 as pb

PREFIX = "/ilstd.v1.EvaluatorService/"


class RawStream:
    """One `Ingest` call. Requests are bytes, or the fields of an `IngestRequest`."""

    def __init__(self, channel):
        self._requests = queue.SimpleQueue()
        ingest = channel.stream_stream(f"{PREFIX}Ingest", None, pb.IngestResponse.FromString)
        self._call = ingest(iter(self._requests.get, None), timeout=240)

    def __enter__(self):
        return self

    def __exit__(self, *details):
        self.cancel()

    def send(self, data=None, **fields):
        self._requests.put(pb.IngestRequest(**fields).SerializeToString() if data is None else data)

    def receive(self):
        with translated():
            return next(self._call)

    def ask(self, data=None, **fields):
        self.send(data, **fields)
        return self.receive()

    def open(self, name, writer="w", **more):
        """Open a writer, and return the number of its last batch."""
        return self.ask(open={"name": name, "writer_id": writer, **more}).sequence

    def hang_up(self):
        """End the stream without closing the writer, and wait until the server has seen that."""
        self._requests.put(None)
        assert list(self._call) == []

    def cancel(self):
        self._call.cancel()
        self._requests.put(None)


class RawFrames(RawStream):
    """One `IngestFrames` call."""

    def __init__(self, channel):
        self._requests, self._heard = queue.SimpleQueue(), defaultdict(deque)
        frames = channel.stream_stream(f"{PREFIX}IngestFrames", None, pb.Acknowledgement.FromString)
        self._call = frames(iter(self._requests.get, None), timeout=240)

    def send_frame(self, requests):
        """Send pairs of a handle and a request, which is bytes or the fields of one."""
        handles, given = zip(*requests, strict=True)
        data = [
            r if isinstance(r, bytes) else pb.IngestRequest(**r).SerializeToString() for r in given
        ]
        self.send(pb.IngestFramesRequest(handles=handles, requests=data).SerializeToString())

    def answer(self, handle):
        """A writer's next response, but for news of its columns."""
        while not self._heard[handle]:
            heard = self.receive()
            for at, response in zip(heard.handles, heard.responses, strict=True):
                if response.ticket or not response.HasField("schema"):
                    self._heard[at].append(response)
        return self._heard[handle].popleft()

    def open_each(self, names):
        """Open a writer of each session, with its place as its handle."""
        openings = ({"open": {"name": n, "writer_id": f"w{at}"}} for at, n in enumerate(names))
        self.send_frame(enumerate(openings))
        return [self.answer(handle) for handle in range(len(names))]


@contextlib.contextmanager
def translated():
    """Raise a failed call as the error that it stands for, with its status code as `code`."""
    try:
        yield
    except grpc.RpcError as failure:
        error = decode_error(failure, "the server")
        error.code = failure.code()
        raise error from None


def transition(feature=0, **fields):
    """A valid plain transition, but for `fields`."""
    return {"phi": {"indices": [feature]}, "rewards": [1.0], "next_phi": {"indices": [1]}, **fields}


def plain(sequence, *transitions):
    """A plain batch, of one valid transition if none is given."""
    return {"sequence": sequence, "plain": {"transitions": transitions or [transition()]}}


def refusal(channel, name, kind, match, data=None, **fields):
    """Send one request as a new writer, and return the error that it must meet."""
    with RawStream(channel) as stream:
        stream.open(name)
        with pytest.raises(kind, match=match) as caught:
            stream.ask(data, **fields)
    return caught.value
