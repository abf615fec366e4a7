"""The calls that create, describe, change and delete sessions."""

import asyncio
from typing import Any

from ilstd_core.errors import InvalidInput
from ilstd_proto.batches import TARGET_MESSAGE_BYTES
from ilstd_proto.sessions import encode_session
from ilstd_proto.settings import decode_settings
from ilstd_proto.v1 import evaluator_pb2 as pb
from ilstd_proto.v1.session_pb2 import Session as SessionMessage
from ilstd_server.sessions.registry import Registry
from ilstd_server.sessions.session import Session, Unopened, describe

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

    async def create_session(
        self, request: pb.CreateSessionRequest, _context: Any
    ) -> SessionMessage:
        """Serve `CreateSession`."""
        given = (
            request.name,
            decode_settings(request.settings),
            request.exist_ok,
            request_id(request),
        )
        return self._message(await self._finish(self._registry.create(*given)))

    async def get_session(self, request: pb.GetSessionRequest, _context: Any) -> SessionMessage:
        """Serve `GetSession`."""
        return self._message(self._registry.entry(request.name, request.uid))

    async def list_sessions(
        self, request: pb.ListSessionsRequest, _context: Any
    ) -> pb.ListSessionsResponse:
        """Serve `ListSessions`."""
        entries, size = dict(self._registry.entries), 0
        names = sorted(name for name in entries if name > request.page_token)
        page = pb.ListSessionsResponse(shard=self._shard())
        for name in names[: min(request.page_size or _PAGE, _PAGE)]:
            page.sessions.append(message := self._message(entries[name]))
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
        return self._message(session)

    async def solve_session(self, request: pb.SolveSessionRequest, _context: Any) -> SessionMessage:
        """Serve `SolveSession`."""
        session = self._registry.session(request.name, request.uid)
        ridge = request.ridge if request.HasField("ridge") else None
        await self._finish(session.solve(ridge, request_id(request)))
        return self._message(session)

    async def checkpoint_session(
        self, request: pb.CheckpointSessionRequest, _context: Any
    ) -> SessionMessage:
        """Serve `CheckpointSession`."""
        session = self._registry.session(request.name, request.uid)
        await self._finish(session.checkpoint())
        return self._message(session)

    async def finish_move(self, _request: pb.FinishMoveRequest, _context: Any) -> pb.Shard:
        """Serve `FinishMove`."""
        await self._finish(self._registry.finish_move())
        return self._shard()

    def _shard(self) -> pb.Shard:
        return pb.Shard(**vars(self._registry.placement))

    def _message(self, entry: Session | Unopened) -> SessionMessage:
        return encode_session(describe(entry, self._registry.shared))
