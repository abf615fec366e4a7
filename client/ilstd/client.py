"""A server's sessions, by name."""

import contextlib
import os
import tempfile
from collections.abc import Iterable
from typing import Any, Self

from grpc_health.v1 import health_pb2, health_pb2_grpc

from ilstd.network import transfer
from ilstd.network.connection import Connection
from ilstd.network.routes import Tls, TokenSource
from ilstd.session import Session, new_request_id
from ilstd.stream import lifetime
from ilstd_core import checks
from ilstd_core.errors import InvalidInput
from ilstd_core.settings import Settings
from ilstd_core.sharding import name_on
from ilstd_core.stored import checkpoint
from ilstd_proto.sessions import decode_session
from ilstd_proto.settings import encode_settings
from ilstd_proto.v1 import evaluator_pb2 as pb


def connect(
    address: str = "127.0.0.1:50051",
    *,
    timeout: float = 30.0,
    retry_for: float | None = None,
    token: TokenSource = None,
    tls: Tls = None,
    proxy: str | None = None,
) -> "Client":
    """Make a client. It connects on first use, and again whenever it must.

    Args:
        address: The server, or the proxy in front of its shards, as host:port.
        timeout: Seconds that one attempt at a query may take.
        retry_for: Seconds to keep trying while the server is away. By default 120, or `timeout`
            if it has never answered.
        token: A bearer token, if the server needs one. It may also be the `pathlib.Path` of a file
            that holds it, or a function that returns it; these are asked again when it is refused.
        tls: True to trust the usual authorities, or those in SSL_CERT_FILE if that is set. Or the
            path or bytes of a PEM certificate to trust, or your own `grpc.ChannelCredentials`.
        proxy: An HTTP proxy to tunnel through, as a URL. By default gRPC follows the proxy
            variables, except for addresses on this machine.
    """
    return Client(Connection(address, timeout, retry_for, token, tls, proxy))


class Client:
    """From `connect`. Thread-safe. In another process, it makes a connection of its own."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_details: object) -> None:
        self._close(after_error=kind is not None)  # A second error must not hide the first.

    def create_session(self, /, name: str, *, exist_ok: bool = False, **settings: Any) -> Session:
        """Create a session or, if `exist_ok`, find one that has the same settings."""
        request = pb.CreateSessionRequest(
            name=_checked(name),
            settings=encode_settings(Settings.of(settings)),
            exist_ok=bool(exist_ok),
            request_id=new_request_id(),
        )
        return self._session(self._connection.call(request, name))

    def session(self, name: str) -> Session:
        """An existing session."""
        request = pb.GetSessionRequest(name=_checked(name))
        return self._session(self._connection.call(request, name))

    def sessions(self) -> list[Session]:
        """The sessions of every shard, in order of name."""
        shard, found = list_shard(self._connection, name_on(0, 1))
        for index in sorted(set(range(shard.count)) - {shard.index}):
            other, more = list_shard(self._connection, name_on(index, shard.count))
            if other.index == shard.index:
                break  # No proxy stands between, so there is only this shard to ask.
            found += more
        by_name = {message.name: message for message in sorted(found, key=lambda m: m.revision)}
        return [self._session(by_name[name]) for name in sorted(by_name)]

    def delete_session(self, name: str) -> None:
        """Remove a session and its data. Its writers fail with `NotFound`."""
        request = pb.DeleteSessionRequest(name=_checked(name), request_id=new_request_id())
        self._connection.call(request, name, slow=True)

    def restore_session(self, name: str, path: str | os.PathLike[str]) -> Session:
        """Create a session from a checkpoint file on this machine."""
        first = pb.ImportSessionRequest(name=_checked(name), request_id=new_request_id())
        with checkpoint.open_file(path) as file:
            return self._session(transfer.upload(self._connection, first, [file]))

    def merge_sessions(self, new_name: str, sources: Iterable[str | Session]) -> Session:
        """Create a session from the summed data of others with equal settings, and solve it.

        The sources may be on any shards, and go on unchanged.
        """
        _checked(new_name)
        given = [] if isinstance(sources, str) else list(sources)
        sessions = [self.session(s.name if isinstance(s, Session) else s) for s in given]
        if not sessions or len({session.name for session in sessions}) < len(sessions):
            raise InvalidInput("sources must list one or more sessions, each once")
        for session in sessions:
            if differences := session.settings.differences(sessions[0].settings):
                raise InvalidInput(
                    f"{session.name!r} differs from {sessions[0].name!r}: its {differences}"
                )
        first = pb.ImportSessionRequest(
            name=new_name, request_id=new_request_id(), mode="MODE_MERGE"
        )
        with contextlib.ExitStack() as opened:
            files = [opened.enter_context(tempfile.TemporaryFile()) for _ in sessions]
            for session, file in zip(sessions, files, strict=True):
                session._download(file)
            return self._session(transfer.upload(self._connection, first, files))

    def wait_until_ready(self, seconds: float) -> None:
        """Wait for the server to answer a health check, or raise `Unavailable`."""
        connection = self._connection
        request, headers = health_pb2.HealthCheckRequest(), connection.headers(name_on(0, 1))

        def check() -> None:
            stub = health_pb2_grpc.HealthStub(connection.channel)
            stub.Check(request, timeout=max(seconds, 1), metadata=headers)

        connection.retry(check, seconds)

    def close(self) -> None:
        """Close the writers that are still open, which flushes them, then the connection."""
        self._close(after_error=False)

    def _close(self, *, after_error: bool) -> None:
        # If this wait is interrupted, the connection stays open for the writers to finish.
        loss = lifetime.close_all(self._connection, only_report=after_error)
        self._connection.close()
        if loss:
            raise loss

    def _session(self, message: Any) -> Session:
        return Session(self._connection, decode_session(message))


def list_shard(connection: Connection, routed_as: str) -> tuple[pb.Shard, list[Any]]:
    """Which shard answers to a header, and the messages of all the sessions that it holds."""
    request, found = pb.ListSessionsRequest(), []
    while True:
        page = connection.call(request, routed_as)
        found += page.sessions
        if not page.next_page_token:
            return page.shard, found
        request.page_token = page.next_page_token


def _checked(name: str) -> str:
    return checks.identifier("session name", name)
