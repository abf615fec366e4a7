"""The calls that carry whole checkpoints out of the server and into it."""

import asyncio
import contextlib
import io
import re
import shutil
import uuid
from collections.abc import Iterator
from typing import IO, Any

import grpc

from ilstd_core import pausing
from ilstd_core.errors import InvalidInput, Unavailable
from ilstd_core.learning import memory_bound
from ilstd_core.learning.merging import merge
from ilstd_core.limits import Limits
from ilstd_core.stored import checkpoint, snapshot
from ilstd_proto.batches import TARGET_MESSAGE_BYTES
from ilstd_proto.v1 import evaluator_pb2 as pb
from ilstd_server.engine.machine import Machine
from ilstd_server.engine.registry import Registry
from ilstd_server.engine.session import MEMORY_PER_STORED_BYTE, Session
from ilstd_server.rpc.calls import described, parse, patience, request_id

# Each transfer holds a copy of a session, and one whose client stalls must give its turn up.
_AT_ONCE = 4
_STALLED_AFTER = 60.0
# An export goes through the disk only if this many of it fit, so that it never fills the disk.
_SPOOL_MARGIN = 4 * _AT_ONCE
_MAX_SOURCES = 256
_UPLOAD = "the uploaded file"


class Transfers:
    """No request names a path: checkpoints travel as chunks."""

    def __init__(self, registry: Registry) -> None:
        self._registry, self._shared, self._under_way = registry, registry.shared, 0

    async def export_session(self, request: pb.ExportSessionRequest, context: Any) -> None:
        """Serve `ExportSession`."""
        session = self._registry.session(request.name, request.uid, moving=request.moving)
        memory = self._shared.memory
        with self._turn():
            if request.moving:
                await self._shared.finish(self._registry.placement.note_departure(session.uid))
            await session.recovered(patience(context))
            with await self._shared.finish(session.copy_out(self._spooled)) as file:
                held = file.tell() if isinstance(file, io.BytesIO) else 0
                memory.buffer(held)
                try:
                    file.seek(0)
                    while chunk := await asyncio.to_thread(file.read, TARGET_MESSAGE_BYTES):
                        async with asyncio.timeout(_STALLED_AFTER):
                            await context.write(pb.ExportSessionResponse(chunk=chunk))
                finally:
                    memory.buffer(-held)

    async def import_session(self, _requests: Any, context: Any) -> Any:
        """Serve `ImportSession`."""
        with self._turn():
            first = await _next_request(context)
            if first.mode not in pb.ImportSessionRequest.Mode.values():
                raise InvalidInput(f"mode {first.mode} is unknown")
            if not (session := self._repeated(first)):
                with contextlib.ExitStack() as opened:
                    files = await self._receive(first, context, opened)
                    session = await self._shared.finish(self._adopt(first, files, opened.pop_all()))
        await session.recovered(patience(context))
        return await described(session)

    def _spooled(self, contents: checkpoint.Checkpoint) -> IO[bytes]:
        """A checkpoint's file, to send at the client's pace: on the disk, unless that is short."""
        directory, size = self._shared.directory, sum(a.nbytes for a in contents.arrays.values())
        spools = (
            TARGET_MESSAGE_BYTES < size < shutil.disk_usage(directory.root).free / _SPOOL_MARGIN
        )
        file = directory.scratch_file() if spools else io.BytesIO()
        checkpoint.write(contents, file)
        return file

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
        request, ended, total, limits = first, True, 0, self._shared.config.limits
        while True:
            if ended and (request.chunk or request.end_of_file):
                if len(files) == most:
                    raise InvalidInput(f"this import takes at most {most} files")
                files.append(opened.enter_context(self._shared.directory.scratch_file()))
                ended = False
            if not ended:
                total += await self._shared.work(files[-1].write, request.chunk)
                memory_bound.check_arriving(files[-1].tell(), limits, "a file takes over")
                self._shared.memory.check_possible(total, "the upload takes")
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
                shared, stored = self._shared, sum(file.tell() for file in files)
                size = min(MEMORY_PER_STORED_BYTE * stored, shared.memory.limit)
                async with self._registry.room_for(size):
                    machine = await shared.work(_build, first, files, shared.config.limits)
                    return await self._registry.adopt(first.name, machine, first.request_id)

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


def _build(first: pb.ImportSessionRequest, files: list[IO[bytes]], limits: Limits) -> Machine:
    with pausing.borrowing(2 * max(file.tell() for file in files)):
        if first.mode == first.MODE_MOVE:
            machine = Machine.read(files[0], _UPLOAD, limits)
        else:
            sources = (
                snapshot.restore(checkpoint.read(f, _UPLOAD), _UPLOAD, limits) for f in files
            )
            learner = merge(sources, limits) if first.mode == first.MODE_MERGE else next(sources)
            for writer in list(learner.lanes.writers):
                learner.drop_writer(writer)
            machine = Machine(uuid.uuid4().hex, learner, 1)
    if not re.fullmatch("[0-9a-f]{32}", machine.uid):  # It names a directory.
        raise InvalidInput(f"{_UPLOAD} has no valid uid")
    memory_bound.check_held(machine.learner, limits)
    return machine
