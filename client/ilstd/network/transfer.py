"""Checkpoints to and from a server, in chunks. A broken transfer starts again."""

import threading
from collections.abc import Iterator, Sequence
from typing import IO, Any

from ilstd.network.connection import Connection
from ilstd_core.errors import InvalidInput
from ilstd_proto.batches import TARGET_MESSAGE_BYTES
from ilstd_proto.v1 import evaluator_pb2 as pb


def download(connection: Connection, request: pb.ExportSessionRequest, file: IO[bytes]) -> None:
    """Write a session's checkpoint to `file`."""

    def receive(call: Any) -> None:
        file.seek(0)
        file.truncate()
        for response in call(request):
            file.write(response.chunk)
        file.flush()

    connection.stream("ExportSession", request.name, receive)


def upload(
    connection: Connection, first: pb.ImportSessionRequest, files: Sequence[IO[bytes]]
) -> Any:
    """Import `files` as `first` says, and return the new session's message."""
    unreadable: list[str] = []
    reading = threading.Lock()  # The thread of a broken attempt may still be reading.

    def read(file: IO[bytes], offset: int) -> bytes:
        with reading:
            file.seek(offset)
            return file.read(TARGET_MESSAGE_BYTES)

    def requests() -> Iterator[pb.ImportSessionRequest]:
        yield first
        for file in files:
            offset = 0
            try:
                while chunk := read(file, offset):
                    offset += len(chunk)
                    yield pb.ImportSessionRequest(chunk=chunk)
            except (OSError, ValueError) as error:  # gRPC would make it look like an outage.
                unreadable.append(f"cannot read {file.name}: {error}")
                return  # Without `finish`, the server refuses the upload.
            yield pb.ImportSessionRequest(end_of_file=True)
        yield pb.ImportSessionRequest(finish=True)

    try:
        return connection.stream("ImportSession", first.name, lambda call: call(requests()))
    except InvalidInput:
        if unreadable:
            raise InvalidInput(unreadable[0]) from None
        raise
