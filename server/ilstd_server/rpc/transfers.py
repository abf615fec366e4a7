"""The calls that carry whole checkpoints out of the server and into it."""

import asyncio
import contextlib
import io
import re
import uuid
from collections.abc import Iterator
from typing import IO, Any

import grpc

from ilstd_core.errors import InvalidInput, Unavailable
from ilstd_core.learning import room
from ilstd_core.learning.merging import merge
from ilstd_core.limits import Limits
from ilstd_core.stored import checkpoint, snapshot
from ilstd_proto.batches import TARGET_MESSAGE_BYTES
from ilstd_proto.sessions import encode_session
from ilstd_proto.v1 import evaluator_pb2 as pb
from ilstd_proto.v1.session_pb2 import Session as SessionMessage
from ilstd_server.rpc.management import request_id
from ilstd_server.rpc.parsing import parse
from ilstd_server.sessions.machine import Machine
from ilstd_server.sessions.registry import Registry
from ilstd_server.sessions.session import Session, describe

# Each transfer holds a copy of a session, and one whose client stalls must give its turn up.
_AT_ONCE = 4
_STALLED_AFTER = 60.0
_MAX_SOURCES = 256
_UPLOAD = "the uploaded file"


class Transfers:
    """No request names a path: checkpoints travel as chunks."""

    def __init__(self, registry: Registry) -> None:
        self._registry, self._shared = registry, registry.shared
        self._under_way = 0

    async def export_session(self, request: pb.ExportSessionRequest, context: Any) -> None:
        """Serve `ExportSession`, from memory, so that it works when the disk is full."""
        session = self._registry.session(request.name, request.uid, moving=request.moving)
        with self._turn():
            file = io.BytesIO()
            contents = await self._shared.finish(session.capture())
            await self._shared.work(checkpoint.write, contents, file)
            del contents
            file.seek(0)
            while chunk := file.read(TARGET_MESSAGE_BYTES):
                async with asyncio.timeout(_STALLED_AFTER):
                    await context.write(pb.ExportSessionResponse(chunk=chunk))

    async def import_session(self, _requests: Any, context: Any) -> SessionMessage:
        """Serve `ImportSession`."""
        with self._turn():
            first = await _next_request(context)
            if first.mode not in pb.ImportSessionRequest.Mode.values():
                raise InvalidInput(f"mode {first.mode} is unknown")
            session = self._repeated(first)
            if not session:
                with contextlib.ExitStack() as opened:
                    files = await self._receive(first, context, opened)
                    session = await self._shared.finish(self._adopt(first, files, opened.pop_all()))
        return encode_session(describe(session, self._shared))

    def _repeated(self, first: pb.ImportSessionRequest) -> Session | None:
        """The session that this request has made already, or None if it may make one."""
        if self._shared.journal.remembers(request_id(first)):
            return self._registry.session(first.name)
        self._registry.check_free(first.name, arriving=first.mode == first.MODE_MOVE)
        return None

    async def _receive(
        self, first: pb.ImportSessionRequest, context: Any, opened: contextlib.ExitStack
    ) -> list[IO[bytes]]:
        files: list[IO[bytes]] = []
        most = _MAX_SOURCES if first.mode == first.MODE_MERGE else 1
        request, ended, total = first, True, 0
        while True:
            if ended and (request.chunk or request.end_of_file):
                if len(files) == most:
                    raise InvalidInput(f"this import takes at most {most} files")
                files.append(opened.enter_context(self._shared.directory.scratch_file()))
                ended = False
            if not ended:
                total += await self._shared.work(files[-1].write, request.chunk)
                self._shared.config.limits.check(
                    "session_memory", files[-1].tell(), "bytes of a file"
                )
                self._shared.check_memory(total)
                ended = request.end_of_file
            if request.finish:
                if not (files and ended):
                    raise InvalidInput("the upload has no file, or its last has no end_of_file")
                return files
            request = await _next_request(context)

    async def _adopt(
        self, first: pb.ImportSessionRequest, files: list[IO[bytes]], opened: contextlib.ExitStack
    ) -> Session:
        with opened:
            async with self._registry.turn(first.name):
                if session := self._repeated(first):
                    return session
                uid, machine = await self._shared.work(
                    _build, first, files, self._shared.config.limits
                )
                return await self._registry.adopt(first.name, uid, machine, first.request_id)

    @contextlib.contextmanager
    def _turn(self) -> Iterator[None]:
        if self._under_way >= _AT_ONCE:
            raise Unavailable(f"the server is busy with {_AT_ONCE} other saves and restores")
        self._under_way += 1
        try:
            yield
        except TimeoutError:
            raise Unavailable("the transfer stalled") from None
        finally:
            self._under_way -= 1


async def _next_request(context: Any) -> pb.ImportSessionRequest:
    async with asyncio.timeout(_STALLED_AFTER):
        data = await context.read()
    if data is grpc.aio.EOF:
        raise InvalidInput("the upload ended without `finish`")
    return parse(pb.ImportSessionRequest, data)


def _build(
    first: pb.ImportSessionRequest, files: list[IO[bytes]], limits: Limits
) -> tuple[str, Machine]:
    uploads = (checkpoint.read(file, _UPLOAD) for file in files)
    if first.mode == first.MODE_MOVE:
        contents = next(uploads)
        machine = Machine.restored(contents, _UPLOAD, limits)
        uid = str(contents.header["session"].get("uid"))
        if not re.fullmatch("[0-9a-f]{32}", uid):  # It names a directory.
            raise InvalidInput(f"{_UPLOAD} has no valid uid")
    else:
        sources = (snapshot.restore(contents, _UPLOAD, limits) for contents in uploads)
        learner = merge(sources, limits) if first.mode == first.MODE_MERGE else next(sources)
        for writer in list(learner.lanes.writers):
            learner.drop_writer(writer)
        uid, machine = uuid.uuid4().hex, Machine(learner, 1)
    room.check_held(machine.learner, limits)
    return uid, machine
