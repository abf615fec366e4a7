"""A channel to a server, and calls that ride out its restarts."""

import _thread
import contextlib
import logging
import math
import os
import random
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import grpc

from ilstd import threads
from ilstd.network import causes
from ilstd.network.routes import Route, Tls, Token, TokenSource, find_route, forks
from ilstd_core import checks
from ilstd_core.errors import Error, InvalidInput, ServerTooOld, Unauthenticated, Unavailable
from ilstd_core.sharding import SESSION_HEADER, shard_of
from ilstd_proto import PROTOCOL
from ilstd_proto.status import decode_error
from ilstd_proto.v1.evaluator_pb2 import GetServerRequest
from ilstd_proto.v1.evaluator_pb2_grpc import EvaluatorServiceStub

Result = TypeVar("Result")

_log = logging.getLogger("ilstd")
_RETRY_FOR = 120.0
# Seconds between trial handshakes with a server that hangs up, each of which gRPC logs.
_PROBE_EVERY = 5.0
_JITTER = random.Random()  # Not the module's own generator, which the user may have seeded.


class _Link(NamedTuple):
    """A channel, with what it is good for."""

    route: Route
    generation: int
    channel: grpc.Channel
    stub: Any


class Connection:
    """Shared by a client's sessions and writers. Thread-safe. A copy connects by itself."""

    def __init__(
        self,
        address: str,
        timeout: float,
        retry_for: float | None,
        token: TokenSource,
        tls: Tls,
        proxy: str | None,
    ) -> None:
        self.address, self.timeout = address, checks.number("timeout", timeout, 0, 1e8, above=True)
        self._retry_for = retry_for
        if retry_for is not None and retry_for != math.inf:
            checks.number("retry_for", retry_for, 0, 1e300)
        self._tls = Path(tls).absolute() if tls and isinstance(tls, str | os.PathLike) else tls
        self.route, self.token = find_route(address, self._tls, proxy), Token(token)
        self.reached = self.closed = False
        self.shards = 1
        """How many there are, as a server last said."""
        self._new_enough: set[int] = set()
        self._link: _Link | None = None
        self._probed_at = -math.inf

    def __reduce__(self) -> tuple[Any, ...]:
        if isinstance(self._tls, grpc.ChannelCredentials):
            raise TypeError("gRPC's credentials cannot be pickled: give `tls` a PEM certificate")
        given = self.timeout, self._retry_for, self.token.source, self._tls, self.route.proxy
        return Connection, (self.address, *given)

    @property
    def retry_for(self) -> float:
        """How long to keep trying. An address that has never answered may just be mistyped."""
        if self._retry_for is None:
            return _RETRY_FOR if self.reached else self.timeout
        return self._retry_for

    @property
    def channel(self) -> grpc.Channel:
        """The channel for all calls but the writers' streams."""
        return self._open_link().channel

    def headers(self, name: str) -> tuple[tuple[str, str], ...]:
        """The metadata of a call about one session."""
        return ((SESSION_HEADER, name), *self.token.headers)

    def check(self) -> None:
        """Raise if no call can be made."""
        if self.closed:
            raise Error("the client is closed")
        if forks.spoilt:
            raise Error(
                "gRPC cannot be used in this process, which was forked while another thread was "
                "in a call: start workers with multiprocessing's 'spawn' or 'forkserver' method"
            )

    def call(self, request: Any, name: str, *, slow: bool = False) -> Any:
        """Make the call that a request is named for, about session `name`.

        A `slow` one has no deadline, as its size is unknown.
        """
        method, timeout = type(request).__name__.removesuffix("Request"), self.timeout
        if method != "GetServer" and shard_of(name, self.shards) not in self._new_enough:
            self._check_release(name)
        return self.retry(lambda: self._bound(method, name)(request, None if slow else timeout))

    def stream(self, method: str, name: str, use: Callable[[Any], Result]) -> Result:
        """Have `use` make a streaming call, from its start after each break, on a helper thread."""
        return threads.shielded(partial(self.retry, lambda: use(self._bound(method, name))))

    def retry(self, attempt: Callable[[], Result], seconds: float | None = None) -> Result:
        """Repeat `attempt` while the server is unavailable, for `seconds` or `retry_for`."""
        outage, thread, renewed = None, _thread.get_ident(), False
        while True:
            self.check()
            rights = self.token.headers
            try:
                forks.busy.add(thread)
                result = attempt()
            except grpc.RpcError as failure:
                error, patience = self.diagnose(failure)
            except BaseException as other:
                # An interrupt can leave gRPC's lock on the channel held by this thread. Any other
                # that used or closed it would then wait for ever, so it is left to be collected.
                self._link = None
                if isinstance(other, ValueError):  # gRPC's word for a channel that was closed.
                    self.check()
                raise
            else:
                self.reached = True
                return result
            finally:
                forks.busy.discard(thread)
            if isinstance(error, Unauthenticated) and self.token.headers != rights and not renewed:
                renewed = True
                continue
            if seconds is not None and patience:  # Whoever waits for a start waits for a name too.
                patience = math.inf
            outage = outage or Outage(self.retry_for if seconds is None else seconds)
            if (pause := outage.next_pause(error, patience)) is None:
                raise error
            time.sleep(pause)
            threads.stop_if_abandoned()

    def diagnose(self, failure: Any) -> tuple[Error, float]:
        """The error for a failed call, and for how many seconds another attempt may help.

        A token or a certificate that may be at fault is read again.
        """
        error = decode_error(failure, self.address)
        if isinstance(error, Unauthenticated):
            with contextlib.suppress(InvalidInput):  # Its file may be being replaced.
                self.token.renew()
        if not isinstance(error, Unavailable):
            return error, 0.0
        details, route = (failure.details() or "").partition("\n")[0], self.route
        if failure.code() is grpc.StatusCode.DEADLINE_EXCEEDED and not self.reached:
            error = Unavailable(f"{error}: it may be starting, or a firewall may drop its packets")
        if not details.startswith(("failed to connect", "errors resolving", "DNS resolution")):
            return error, math.inf
        cause = causes.cause_of(details)
        if not (cause or self.reached or route.trust) and self._is_tls_server():
            cause = causes.NEEDS_TLS
        advice, patience = cause or ("the connection failed", math.inf)
        if "certificate" in advice:
            with contextlib.suppress(InvalidInput):
                self.route = find_route(self.address, self._tls, route.proxy)
        through = f" (through the proxy in {route.proxy_source})" if route.proxy_source else ""
        error = Unavailable(f"no answer from {self.address}{through}: {advice}. gRPC: {details}")
        # What has worked before is likely to be mended, as when a server is being replaced.
        return error, math.inf if self.reached or self.route != route else patience

    def close(self) -> None:
        """Cancel the calls that are under way, and refuse others."""
        self.closed = True
        if (link := self._link) and link.generation == forks.generation:
            threads.shielded(link.channel.close)

    def _open_link(self) -> _Link:
        link = self._link
        if not (link and link[:2] == (self.route, forks.generation)):
            channel = self.route.open_channel()
            stub = EvaluatorServiceStub(channel)  # type: ignore[no-untyped-call]
            link = self._link = _Link(self.route, forks.generation, channel, stub)
        return link

    def _bound(self, method: str, name: str) -> Callable[..., Any]:
        return partial(getattr(self._open_link().stub, method), metadata=self.headers(name))

    def _check_release(self, name: str) -> None:
        """Refuse an older server, which would ignore in silence what it does not know."""
        server = self.call(GetServerRequest(), name)
        if server.protocol < PROTOCOL:
            raise ServerTooOld(
                f"the server at {self.address} is release {server.version}, which is too old for "
                "this client: upgrade the server"
            )
        self.shards = server.shard.count
        self._new_enough.add(shard_of(name, self.shards))

    def _is_tls_server(self) -> bool:
        if time.monotonic() < self._probed_at + _PROBE_EVERY:
            return False
        found = causes.speaks_tls(self.route)
        self._probed_at = -math.inf if found else time.monotonic()
        return found


class Outage:
    """Paces the attempts to get through to a server."""

    # The first pause is short, for a connection that was only cut. The longest bounds how late a
    # server's return is noticed, against how many attempts a crowd of clients makes meanwhile.
    _FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 0.5
    _WORTH_A_WARNING = 5.0
    _warned_at, _warning = 0.0, ""  # The latest, which many writers would otherwise repeat.

    def __init__(self, seconds: float) -> None:
        self._began, self._seconds = time.monotonic(), seconds
        self._pause, self._warned = self._FIRST_PAUSE, False

    def next_pause(self, error: Error, patience: float = math.inf) -> float | None:
        """The seconds until the next attempt, or None if the outage has lasted too long."""
        elapsed = time.monotonic() - self._began
        if (left := min(self._seconds, patience) - elapsed) <= 0:
            return None
        if elapsed > self._WORTH_A_WARNING and not self._warned:
            self._warned = True
            if self._began > Outage._warned_at or str(error) != Outage._warning:
                Outage._warned_at, Outage._warning = time.monotonic(), str(error)
                _log.warning("ilstd keeps trying: %s", error)
        pause, self._pause = self._pause, min(2 * self._pause, self._LONGEST_PAUSE)
        return min(pause * _JITTER.uniform(0.5, 1), left)
