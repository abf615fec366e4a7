"""Reading a TLS key and certificate, and proving that gRPC clients can connect with them."""

import contextlib
import re
import ssl
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import grpc

from ilstd_core.errors import InvalidInput

# A handshake takes milliseconds. This only keeps a stuck one from holding up the start for good.
_HANDSHAKE_SECONDS = 60.0
# Enough turns for each side of a TLS 1.2 handshake, which is the longer one.
_HANDSHAKE_TURNS = 4


class Certificate(NamedTuple):
    """One that clients can connect with, in the form that each port needs."""

    pair: tuple[bytes, bytes]
    https: ssl.SSLContext
    issued: float
    """When it became valid, in seconds since 1970."""


def read_pair(certificate: Path, key: Path) -> Certificate:
    """Read a chain and its key, or raise `InvalidInput` if no client could connect."""
    pair = key.read_bytes(), certificate.read_bytes()
    https, fields = _verify(certificate, key)
    names = dict(fields.get("subjectAltName", ()))
    if not _grpc_connects(pair, names.get("DNS", "127.0.0.1").replace("*", "any")):
        raise InvalidInput(
            f"gRPC cannot complete a TLS handshake with the key in {key}: "
            "use an RSA key, or an ECDSA key on the named curve P-256 or P-384"
        )
    return Certificate(pair, https, ssl.cert_time_to_seconds(fields["notBefore"]))


def _verify(certificate: Path, key: Path) -> tuple[ssl.SSLContext, dict[str, Any]]:
    """A server's context and its certificate's fields. OpenSSL names faults; gRPC does not."""
    server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    client = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    client.check_hostname = False
    client.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # The file need not hold its root.
    try:
        server.load_cert_chain(certificate, key, password="")
        client.load_verify_locations(certificate)
    except OSError as error:
        raise InvalidInput(
            f"--tls-cert and --tls-key are not a matching PEM pair without a password: {error}"
        ) from None
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    ends = client.wrap_bio(down, up), server.wrap_bio(up, down, server_side=True)
    try:
        for end in ends * _HANDSHAKE_TURNS:
            with contextlib.suppress(ssl.SSLWantReadError):
                end.do_handshake()
    except ssl.SSLCertVerificationError as error:
        raise InvalidInput(f"clients would refuse {certificate}: {error.verify_message}") from None
    except ssl.SSLError as error:
        raise InvalidInput(f"TLS cannot use the key in {key}: {error.reason}") from None
    return server, ends[0].getpeercert() or {}


def _grpc_connects(pair: tuple[bytes, bytes], name: str) -> bool:
    """Try the pair on a server with no services, so the answer is that of the installed gRPC."""
    server = grpc.server(ThreadPoolExecutor(1), options=[("grpc.so_reuseport", 0)])
    try:
        port = server.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([pair]))
    except RuntimeError:
        return False
    server.start()
    trust = grpc.ssl_channel_credentials(pair[1])
    options = ("grpc.ssl_target_name_override", name), ("grpc.enable_http_proxy", 0)
    try:
        with grpc.secure_channel(f"127.0.0.1:{port}", trust, options) as channel:
            method: Any = channel.unary_unary("/none/None")
            call = method.future(b"", timeout=_HANDSHAKE_SECONDS)
            # A client that gets as far as doubting the name or the issuer has accepted the key.
            doubted = re.search("(?i)verif|peer certificate", call.details())
            return call.code() is grpc.StatusCode.UNIMPLEMENTED or bool(doubted)
    finally:
        server.stop(_HANDSHAKE_SECONDS).wait()
