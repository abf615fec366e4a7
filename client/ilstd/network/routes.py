"""How a server is reached: its address, TLS, proxy and token."""

import ipaddress
import os
import re
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import grpc

from ilstd.threads import register_at_fork
from ilstd_core.errors import InvalidInput

Tls: TypeAlias = bool | str | os.PathLike[str] | bytes | grpc.ChannelCredentials | None
TokenSource: TypeAlias = str | os.PathLike[str] | Callable[[], str] | None

_OPTIONS = (
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.dns_min_time_between_resolutions_ms", 1000),  # A restarted server may have moved.
    ("grpc.use_local_subchannel_pool", 1),  # Or a new client would inherit an old one's backoff.
    ("grpc.keepalive_time_ms", 15_000),  # The server allows one every 5 s.
    ("grpc.keepalive_timeout_ms", 20_000),
    ("grpc.http2.ping_timeout_ms", 20_000),
    ("grpc.http2.max_pings_without_data", 0),
)
_HIGHEST_PORT = 65535
# gRPC's forms of a target: host:port, perhaps after `dns:`, `dns://RESOLVER/`, `ipv4:` or `ipv6:`.
_TARGET = re.compile(
    r"(?:(?:dns|ipv4|ipv6):(?://[^/]*/)?(?!\d+$))?(\[.*?\]|[^:]*)(?::\d+)?(?:,.*)?"
)


@dataclass(frozen=True)
class Route:
    """All that a channel is made from. Equal routes can share one."""

    address: str
    trust: bool | bytes | grpc.ChannelCredentials
    """False for plain text, True for gRPC's own authorities, or what to trust instead."""
    proxy: str | None

    def open_channel(self) -> grpc.Channel:
        """A new channel, which connects on first use."""
        options: list[tuple[str, Any]] = list(_OPTIONS)
        if self.proxy:
            options.append(("grpc.http_proxy", self.proxy))
        elif self.is_local:
            options.append(("grpc.enable_http_proxy", 0))
        if not (trust := self.trust):
            channel = grpc.insecure_channel(self.address, options)
        else:
            if not isinstance(trust, grpc.ChannelCredentials):
                trust = grpc.ssl_channel_credentials(None if trust is True else trust)
            channel = grpc.secure_channel(self.address, trust, options)
        forks.channels.add(channel)
        return channel

    @property
    def is_local(self) -> bool:
        """Whether the address plainly names this machine, which no proxy could reach."""
        target = _TARGET.fullmatch(self.address)
        host = target[1].strip("[]").rstrip(".").lower() if target else ""
        try:
            number = ipaddress.ip_address(host)
        except ValueError:
            return host.rpartition(".")[2] == "localhost"
        number = getattr(number, "ipv4_mapped", None) or number
        return number.is_loopback or number.is_unspecified

    @property
    def proxy_source(self) -> str | None:
        """What, if anything, may send this route through a proxy."""
        if self.proxy or self.is_local:
            return "the argument `proxy`" if self.proxy else None
        names = ("grpc_proxy", "https_proxy", "http_proxy")
        return next((f"the variable {name}" for name in names if os.environ.get(name)), None)


def find_route(address: str, tls: Tls, proxy: str | None) -> Route:
    """The route for the arguments of `connect`, with certificates as their files are now."""
    if not _is_address(address):
        raise InvalidInput(f"the address must be like '127.0.0.1:50051', not {address!r}")
    if proxy is not None and not (isinstance(proxy, str) and proxy.startswith("http://")):
        raise InvalidInput("proxy must be a URL like 'http://proxy.example.com:3128'")
    if tls and not isinstance(tls, bool | str | os.PathLike | bytes | grpc.ChannelCredentials):
        raise InvalidInput(f"tls must be True, a PEM certificate or its path, not {tls!r}")
    origin = "tls"
    if tls is True and not os.environ.get("GRPC_DEFAULT_SSL_ROOTS_FILE_PATH"):
        origin, tls = "SSL_CERT_FILE", os.environ.get("SSL_CERT_FILE") or True
    if isinstance(tls, str | os.PathLike):
        try:
            tls = Path(tls).read_bytes()
        except OSError as error:
            raise InvalidInput(
                f"cannot read the certificate {tls!s}, which {origin} names: {error.strerror}"
            ) from None
    if isinstance(tls, bytes) and b"BEGIN CERTIFICATE" not in tls:
        raise InvalidInput(f"{origin} must name or hold a PEM certificate")
    return Route(address, tls or False, proxy)


def _is_address(address: object) -> bool:
    """gRPC would take a mistyped one for a name, and a port over 65535 for another port."""
    if not (isinstance(address, str) and address):
        return False
    if address.startswith(("unix:", "unix-abstract:")):
        return True
    port = re.search(r":(\d+)$", address)
    mistyped = re.search(r"^(https?|grpcs?)://|\s|[:/]$", address)
    return not (mistyped or (port and int(port[1]) > _HIGHEST_PORT))


class Token:
    """A bearer token: a fixed one, or the latest from a file or a function."""

    def __init__(self, source: TokenSource) -> None:
        self.source = Path(source).absolute() if isinstance(source, os.PathLike) else source
        self.renewable = isinstance(source, os.PathLike) or callable(source)
        self.headers: tuple[tuple[str, str], ...] = ()
        self.renew()

    def renew(self) -> None:
        """Ask the source again."""
        source = self.source
        if source is None:
            return
        if isinstance(source, Path):
            try:
                listed = source.read_text("utf-8-sig", errors="replace").split()
            except OSError as error:
                raise InvalidInput(f"cannot read the token {source}: {error.strerror}") from None
            text = listed[0] if listed else ""  # A server's file lists several during a rotation.
        else:
            text = str(source() if callable(source) else source).strip()
        if not re.fullmatch("[!-~]+", text):
            raise InvalidInput("the token must be printable ASCII without spaces")
        self.headers = (("authorization", f"Bearer {text}"),)


class _Forks:
    """gRPC's channels do not survive a fork, and gRPC itself only if no thread was using it."""

    def __init__(self) -> None:
        self.generation = 0
        """How many forks lie between this process and the one that imported ilstd."""
        self.busy: set[int] = set()
        """The threads that are in a call of gRPC."""
        self.spoilt = False
        self.channels: weakref.WeakSet[grpc.Channel] = weakref.WeakSet()
        self.inherited: list[object] = []
        """Kept for ever, since destroying these would touch connections that are the parent's."""
        register_at_fork(after_in_child=self._note)

    def _note(self) -> None:
        self.generation += 1
        self.spoilt = self.spoilt or bool(self.busy)
        self.inherited += self.channels


forks = _Forks()
