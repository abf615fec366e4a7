"""The calls that create, change and delete sessions."""

from typing import Any

from ilstd_core.errors import AlreadyExists
from ilstd_proto.settings import decode_settings
from ilstd_proto.v1 import evaluator_pb2 as pb
from ilstd_proto.v1.session_pb2 import Session
from ilstd_server.engine.registry import Registry
from ilstd_server.rpc.calls import described, patience, request_id
from ilstd_server.storage.records import Kind


class Management:
    """Each change runs to its end, whether or not its caller waits."""

    def __init__(self, registry: Registry) -> None:
        self._registry, self._finish = registry, registry.shared.finish

    async def create_session(self, request: pb.CreateSessionRequest, context: Any) -> Session:
        """Serve `CreateSession`."""
        name, settings = request.name, decode_settings(request.settings)
        creation = self._registry.create(name, settings, request.exist_ok, request_id(request))
        session, made = await self._finish(creation)
        held = await session.recovered(patience(context))
        if not made and (differences := held.differences(settings)):
            raise AlreadyExists(f"session {name!r} has other settings: its {differences}")
        return await described(session)

    async def delete_session(self, request: pb.DeleteSessionRequest, _context: Any) -> Any:
        """Serve `DeleteSession`."""
        given = request.name, request.uid, request_id(request), request.moving
        await self._finish(self._registry.delete(*given))
        return pb.DeleteSessionResponse()

    async def reset_session(self, request: pb.ResetSessionRequest, _context: Any) -> Session:
        """Serve `ResetSession`."""
        session = self._registry.session(request.name, request.uid)
        await self._finish(session.commit_once(Kind.RESET, lambda _: b"", request_id(request)))
        return await described(session)

    async def solve_session(self, request: pb.SolveSessionRequest, _context: Any) -> Session:
        """Serve `SolveSession`."""
        session, once = self._registry.session(request.name, request.uid), request_id(request)
        ridge = request.ridge if request.HasField("ridge") else None
        await self._finish(session.commit_once(Kind.SOLVE, lambda m: m.solution(ridge), once))
        return await described(session)

    async def checkpoint_session(self, request: pb.CheckpointSessionRequest, _: Any) -> Session:
        """Serve `CheckpointSession`."""
        session = self._registry.session(request.name, request.uid)
        await self._finish(session.checkpoint())
        return await described(session)

    async def finish_move(self, _request: pb.FinishMoveRequest, _context: Any) -> pb.Shard:
        """Serve `FinishMove`."""
        await self._finish(self._registry.placement.finish_move())
        return self._registry.placement.shard()
