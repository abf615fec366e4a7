"""Who may call, and where the server may listen."""

import hashlib
import hmac
import ipaddress
import socket
import ssl
from collections.abc import Iterable
from typing import Any

import grpc

from ilstd_core.errors import AccessDenied, InvalidInput, Unauthenticated
from ilstd_server.config import Config


class Gate:
    """Checks bearer tokens. With none configured, everyone has full rights."""

    def __init__(self, config: Config) -> None:
        self._full = [_digest(token) for token in config.tokens]
        self._query = [_digest(token) for token in config.query_tokens]

    def admit(self, context: Any, *, query: bool) -> None:
        """Refuse a call whose token does not allow it."""
        if not (self._full or self._query):
            return
        scheme, _, token = (
            dict(context.invocation_metadata()).get("authorization", "").partition(" ")
        )
        offered = _digest(token if scheme.lower() == "bearer" else "")
        full, limited = _matches(offered, self._full), _matches(offered, self._query)
        if not (full or limited):
            raise Unauthenticated("this server needs a bearer token, and got none that it knows")
        if not (full or query):
            raise AccessDenied("this token may only query")


def _digest(token: str) -> bytes:
    """Digests have one length, so that comparing them does not even reveal a token's."""
    return hashlib.sha256(token.encode(errors="replace")).digest()


def _matches(offered: bytes, known: Iterable[bytes]) -> bool:
    return sum(hmac.compare_digest(offered, digest) for digest in known) > 0


def split_address(option: str, address: str) -> tuple[str, int]:
    """The host and port of `host:port` or `[v6]:port`."""
    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal() and int(port) < 2**16):
        raise InvalidInput(f"{option} must be HOST:PORT, not {address!r}")
    return host.strip("[]"), int(port)


def check_exposure(config: Config) -> None:
    """Refuse to listen beyond loopback without TLS and tokens, unless that was asked for."""
    guarded = config.tls_cert and (config.tokens or config.query_tokens)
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


def credentials(config: Config) -> grpc.ServerCredentials | None:
    """The server's TLS credentials, if it has any."""
    if not (config.tls_cert and config.tls_key):
        if config.tls_cert or config.tls_key:
            raise InvalidInput("--tls-cert and --tls-key go together")
        return None
    pair = config.tls_key.read_bytes(), config.tls_cert.read_bytes()
    try:  # gRPC would only say that it could not bind the port.
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(config.tls_cert, config.tls_key, "")
    except OSError as error:
        raise InvalidInput(
            f"--tls-cert and --tls-key are not a matching PEM pair: {error}"
        ) from None
    return grpc.ssl_server_credentials([pair])
