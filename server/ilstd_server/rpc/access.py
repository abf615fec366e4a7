"""Who may call, and where the server may listen."""

import asyncio
import contextlib
import hashlib
import hmac
import ipaddress
import re
import signal
import socket
import threading
import time
from collections.abc import AsyncIterator, Iterable, Sequence
from pathlib import Path
from typing import Any

import grpc

from ilstd_core.errors import AccessDenied, InvalidInput, Unauthenticated
from ilstd_server.config import Config, split_address
from ilstd_server.rpc.certificates import Certificate, read_pair
from ilstd_server.rpc.renewal import Renewable

# A renewal takes two looks. A shorter gap is prompter, but likelier to read a half-written file.
_LOOK_EVERY = 0.5


class Gate:
    """The server's tokens and certificate, kept up to date with their files.

    With no token configured, everyone has full rights. Make it on the event loop.
    """

    def __init__(self, config: Config) -> None:
        folder, self._loop = config.token_dir, asyncio.get_running_loop()
        full, query = (folder / "tokens", folder / "query-tokens") if folder else (None, None)
        self._full = _tokens("tokens", config.tokens, config.token_file, full)
        given = config.query_tokens, config.query_token_file
        self._query = _tokens("query tokens", *given, optional=query)
        self.renewable: list[Renewable[Any]] = [self._full, self._query]
        self.has_tokens = _has_tokens(config)
        self._calls: dict[asyncio.Timeout, tuple[str, bool]] = {}
        self.certificate: Renewable[Certificate] | None = None
        self.credentials: grpc.ServerCredentials | None = None
        """What to serve TLS with, if anything."""
        if config.tls_cert and config.tls_key:
            self._serve_tls(config.tls_cert, config.tls_key)
        elif config.tls_cert or config.tls_key:
            raise InvalidInput("--tls-cert and --tls-key go together")
        if any(each.files for each in self.renewable):
            signal.signal(signal.SIGHUP, signal.SIG_IGN)  # Tools that renew send this by habit.
            threading.Thread(target=self._renew, name="renewal", daemon=True).start()

    @contextlib.asynccontextmanager
    async def admitted(self, context: Any, *, query: bool) -> AsyncIterator[None]:
        """Run a call of any shape for as long as its token allows it."""
        if not self.has_tokens:
            yield
            return
        authorization = dict(context.invocation_metadata()).get("authorization", "")
        self.admit(authorization, query=query)
        try:
            async with asyncio.timeout(None) as lease:
                self._calls[lease] = authorization, query
                yield
        except TimeoutError:
            if not lease.expired():
                raise
            raise Unauthenticated("the token of this call has been revoked") from None
        finally:
            self._calls.pop(lease, None)

    def admit(self, authorization: str, *, query: bool) -> None:
        """Raise unless that header holds a token with the right."""
        scheme, _, token = authorization.partition(" ")
        offered = _digest(token if scheme.lower() == "bearer" else "")
        full, limited = _matches(offered, self._full.value), _matches(offered, self._query.value)
        if not (full or limited):
            raise Unauthenticated("this server needs a bearer token, and got none that it knows")
        if not (full or query):
            raise AccessDenied("this token may only query")

    def _serve_tls(self, certificate: Path, key: Path) -> None:
        pair = Renewable("certificate", [certificate, key], lambda: read_pair(certificate, key))
        self.renewable.append(pair)
        self.certificate, served = pair, pair.value

        def changed() -> Any:
            """gRPC asks before each handshake. None keeps what it has."""
            nonlocal served
            previous, served = served, pair.value
            if served is previous:
                return None
            return grpc.ssl_server_certificate_configuration([served.pair])

        first = grpc.ssl_server_certificate_configuration([served.pair])
        self.credentials = grpc.dynamic_ssl_server_credentials(first, changed)

    def _renew(self) -> None:
        while True:
            time.sleep(_LOOK_EVERY)
            before = self._full.value, self._query.value
            for each in self.renewable:
                each.look()
            if before != (self._full.value, self._query.value):
                self._loop.call_soon_threadsafe(self._end_revoked_calls)

    def _end_revoked_calls(self) -> None:
        for lease, (authorization, query) in list(self._calls.items()):
            try:
                self.admit(authorization, query=query)
            except AccessDenied:
                del self._calls[lease]
                lease.reschedule(0)


def _has_tokens(config: Config) -> bool:
    files = config.token_file or config.query_token_file or config.token_dir
    return bool(config.tokens or config.query_tokens or files)


def _tokens(
    what: str, fixed: Sequence[str], *required: Path | None, optional: Path | None = None
) -> Renewable[list[bytes]]:
    """A start refuses a required file that is empty. Later, an empty or absent one revokes."""
    files, is_start = [file for file in (*required, optional) if file], True

    def read() -> list[bytes]:
        digests = _digests(fixed, "the environment")
        for file in files:
            if (needed := is_start and file is not optional) or file.exists():
                lines = file.read_text(encoding="utf-8-sig", errors="replace").splitlines()
                if not (listed := [line.strip() for line in lines if line.strip()]) and needed:
                    raise InvalidInput(f"{file} holds no token")
                digests += _digests(listed, str(file))
        return digests

    held, is_start = Renewable(what, files, read), False
    return held


def _digests(tokens: Sequence[str], source: str) -> list[bytes]:
    if not all(re.fullmatch("[!-~]+", token) for token in tokens):
        raise InvalidInput(f"each token in {source} must be printable ASCII, no spaces")
    return list(map(_digest, tokens))


def _digest(token: str) -> bytes:
    """Digests have one length, so that comparing them does not even reveal a token's."""
    return hashlib.sha256(token.encode(errors="replace")).digest()


def _matches(offered: bytes, known: Iterable[bytes]) -> bool:
    return sum(hmac.compare_digest(offered, digest) for digest in known) > 0


def check_exposure(config: Config) -> None:
    """Refuse to listen beyond loopback without TLS and tokens, unless that was asked for."""
    guarded = config.tls_cert and _has_tokens(config)
    for option, address in (("--listen", config.listen), ("--metrics", config.metrics)):
        try:
            found = socket.getaddrinfo(*split_address(option, address))
        except (OSError, UnicodeError) as error:
            raise InvalidInput(f"{option} {address}: {error}") from None
        local = all(ipaddress.ip_address(entry[4][0]).is_loopback for entry in found)
        if not (local or guarded or config.insecure):
            raise InvalidInput(
                f"{option} {address} is beyond loopback: give --tls-cert, --tls-key and a token "
                "(--token-file or ILSTD_TOKEN), or accept the risk with --insecure"
            )
