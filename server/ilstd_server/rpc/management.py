"""The calls that create, describe, change and delete sessions."""

import asyncio
import contextlib
import importlib.metadata
from typing import Any

from ilstd_core.errors import AlreadyExists, Damaged, InvalidInput
from ilstd_proto import PROTOCOL
from ilstd_proto.batches import TARGET_MESSAGE_BYTES
from ilstd_proto.sessions import encode_session
from ilstd_proto.settings import decode_settings
from ilstd_proto.v1 import evaluator_pb2 as pb
from ilstd_proto.v1.session_pb2 import Session as SessionMessage
from ilstd_proto.v1.session_pb2 import Settings as SettingsMessage
from ilstd_server.engine.registry import Registry
from ilstd_server.engine.reporting import describe
from ilstd_server.engine.session import Session
from ilstd_server.rpc.waiting import in_time, patience

_PAGE = 1000
_MAX_REQUEST_ID = 128


def request_id(request: Any) -> str:
    """A request's checked id."""
    if len(request.request_id.encode()) > _MAX_REQUEST_ID:
        raise InvalidInput(f"request_id is longer than {_MAX_REQUEST_ID} bytes")
    return str(request.request_id)


class Management:
    """Each change runs to its end, whether or not its caller waits."""

    def __init__(self, registry: Registry) -> None:
        self._registry, self._finish = registry, registry.shared.finish
        self._shard, self._version = registry.placement.shard, importlib.metadata.version("ilstd")

    async def get_server(self, _request: pb.GetServerRequest, _context: Any) -> pb.Server:
        """Serve `GetServer`."""
        settings = SettingsMessage.DESCRIPTOR.fields_by_name.keys()
        return pb.Server(
            version=self._version, settings=settings, protocol=PROTOCOL, shard=self._shard()
        )

    async def create_session(
        self, request: pb.CreateSessionRequest, context: Any
    ) -> SessionMessage:
        """Serve `CreateSession`."""
        name, settings = request.name, decode_settings(request.settings)
        creation = self._registry.create(name, settings, request.exist_ok, request_id(request))
        session, made = await self._finish(creation)
        held = await in_time(session, session.recovered(), context)
        if not made and (differences := held.differences(settings)):
            raise AlreadyExists(f"session {name!r} has other settings: its {differences}")
        return await self._message(session)

    async def get_session(self, request: pb.GetSessionRequest, context: Any) -> SessionMessage:
        """Serve `GetSession`."""
        session = self._registry.entry(request.name, request.uid)
        with contextlib.suppress(Damaged):  # The description says so.
            await in_time(session, session.recovered(), context)
        return await self._message(session)

    async def list_sessions(
        self, request: pb.ListSessionsRequest, context: Any
    ) -> pb.ListSessionsResponse:
        """Serve `ListSessions`. Just after a start, it waits for sessions that recover quickly."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(patience(context)):
                await self._registry.quick_ones_recovered.wait()
        entries, size = dict(self._registry.sessions), 0
        names = sorted(name for name in entries if name > request.page_token)
        page = pb.ListSessionsResponse(shard=self._shard())
        for name in names[: min(request.page_size or _PAGE, _PAGE)]:
            page.sessions.append(message := await self._message(entries[name]))
            size += message.ByteSize()
            if size > TARGET_MESSAGE_BYTES:
                break
            await asyncio.sleep(0)  # Let queries in.
        if len(page.sessions) < len(names):
            page.next_page_token = page.sessions[-1].name
        return page

    async def delete_session(
        self, request: pb.DeleteSessionRequest, _context: Any
    ) -> pb.DeleteSessionResponse:
        """Serve `DeleteSession`."""
        given = request.name, request.uid, request_id(request), request.moving
        await self._finish(self._registry.delete(*given))
        return pb.DeleteSessionResponse()

    async def reset_session(self, request: pb.ResetSessionRequest, _context: Any) -> SessionMessage:
        """Serve `ResetSession`."""
        session = self._registry.session(request.name, request.uid)
        await self._finish(session.reset(request_id(request)))
        return await self._message(session)

    async def solve_session(self, request: pb.SolveSessionRequest, _context: Any) -> SessionMessage:
        """Serve `SolveSession`."""
        session = self._registry.session(request.name, request.uid)
        ridge = request.ridge if request.HasField("ridge") else None
        await self._finish(session.solve(ridge, request_id(request)))
        return await self._message(session)

    async def checkpoint_session(
        self, request: pb.CheckpointSessionRequest, _context: Any
    ) -> SessionMessage:
        """Serve `CheckpointSession`."""
        session = self._registry.session(request.name, request.uid)
        await self._finish(session.checkpoint())
        return await self._message(session)

    async def finish_move(self, _request: pb.FinishMoveRequest, _context: Any) -> pb.Shard:
        """Serve `FinishMove`."""
        await self._finish(self._registry.placement.finish_move())
        return self._shard()

    async def _message(self, session: Session) -> SessionMessage:
        return encode_session(await describe(session, self._registry))
