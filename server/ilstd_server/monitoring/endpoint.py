"""The HTTP port: the page, /metrics for Prometheus, and /healthz for probes.

With a certificate it answers both HTTP and HTTPS. Anyone gets the metrics of the whole server, and
`_Handler.may_see_sessions` says who gets those of sessions, and the page's data.
"""

import asyncio
import contextlib
import ipaddress
import socket
import socketserver
import ssl
import threading
from collections.abc import Iterator
from dataclasses import replace
from http import HTTPStatus
from typing import Any, Protocol
from urllib.parse import parse_qsl

from prometheus_client import CollectorRegistry, MetricsHandler, ProcessCollector
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector

from ilstd_core.errors import AccessDenied
from ilstd_server.config import Config, split_address
from ilstd_server.monitoring import page
from ilstd_server.monitoring.history import History
from ilstd_server.monitoring.metrics import Metrics

_LOOP_ANSWERS_WITHIN = 5.0
_QUIET_SECONDS = 30.0  # Frees the thread of a peer that has gone quiet.
_TLS_HANDSHAKE = b"\x16"
# No other site may frame or embed an answer, and the page may load nothing from elsewhere.
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'; form-action 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class Access(Protocol):
    """The server's tokens and certificate."""

    has_tokens: bool

    @property
    def https(self) -> ssl.SSLContext | None:
        """What to serve TLS with, if anything."""

    def admit(self, authorization: str, *, query: bool) -> None:
        """Raise `AccessDenied` unless that header holds a token with the right."""


class Monitoring(socketserver.ThreadingTCPServer, Collector):
    """Serves on threads of its own, so metrics come while kernels load. Make it on the loop."""

    allow_reuse_address = daemon_threads = True
    request_queue_size = 128

    def __init__(
        self, config: Config, access: Access, history: History, metrics: Metrics, *more: Collector
    ) -> None:
        host, port = split_address("--metrics", config.metrics)
        self.access, self.names = access, {host.lower(), socket.gethostname().lower()}
        if host == "::" and not socket.has_dualstack_ipv6():
            host = "0.0.0.0"  # As gRPC does, so that one setting suits every machine.
        self.address_family, *_, address = socket.getaddrinfo(host, port, 0, socket.SOCK_STREAM)[0]
        shared = ProcessCollector(registry=None), self, *more
        self.whole = _registry(metrics, *shared)
        self.public = _registry(replace(metrics, most_sessions=0), *shared)
        super().__init__(address, _Handler)  # type: ignore[arg-type]
        self.is_local = _is_loopback(self.socket.getsockname()[0])
        self.port: int = self.socket.getsockname()[1]
        self.history, self.serving, self.grpc_address = history, False, config.listen
        scheme = "https" if access.https and not self.is_local else "http"
        self.url = f"{scheme}://{_reachable(config.metrics, self.port)}/"
        self._loop = asyncio.get_running_loop()
        threading.Thread(target=self.serve_forever, name="monitoring", daemon=True).start()

    def begin(self, grpc_port: int) -> None:
        """Say that gRPC calls are being taken, and record what they do."""
        self.history.start()
        self.serving, self.grpc_address = True, _reachable(self.grpc_address, grpc_port)

    def end(self) -> None:
        """Say that the server is stopping."""
        self.serving = False
        self.history.stop()

    def server_bind(self) -> None:
        """Take IPv4 on `[::]` too, whatever the system's default is."""
        if self.address_family == socket.AF_INET6:
            self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        super().server_bind()

    def finish_request(self, request: Any, client_address: Any) -> None:
        """Serve a connection, with TLS if that is what it begins with."""
        request.settimeout(_QUIET_SECONDS)
        with contextlib.suppress(ConnectionError, TimeoutError, ssl.SSLError):  # Peers hang up.
            if (https := self.access.https) and request.recv(1, socket.MSG_PEEK) == _TLS_HANDSHAKE:
                with https.wrap_socket(request, server_side=True) as secured:
                    super().finish_request(secured, client_address)
            else:
                super().finish_request(request, client_address)

    def collect(self) -> Iterator[Metric]:
        """For Prometheus."""
        yield GaugeMetricFamily("ilstd_serving", "1 while /healthz answers 200.", self.healthy())

    def healthy(self) -> bool:
        """Whether calls are being taken, by an event loop that is not stuck."""
        if not self.serving:
            return False
        answered = threading.Event()
        self._loop.call_soon_threadsafe(answered.set)
        return answered.wait(_LOOP_ANSWERS_WITHIN)


class _Handler(MetricsHandler):
    server: Monitoring

    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        try:
            if path == "/metrics":
                whole = self.may_see_sessions()
                self.registry = self.server.whole if whole else self.server.public
                super().do_GET()
            elif path == "/healthz":
                self._say(
                    HTTPStatus.OK if self.server.healthy() else HTTPStatus.SERVICE_UNAVAILABLE
                )
            elif path == "/data":
                self._send_data(dict(parse_qsl(query)))
            elif path in page.FILES:
                name, kind = page.FILES[path]
                self._send(HTTPStatus.OK, kind, page.read_file(name))
            else:
                self._say(HTTPStatus.NOT_FOUND)
        except AccessDenied as refusal:
            self._say(HTTPStatus.UNAUTHORIZED, str(refusal))

    def may_see_sessions(self) -> bool:
        """Raises `AccessDenied` for a bad token, so that a scraper's fault does not go unseen."""
        if not self.server.access.has_tokens:
            return not self._is_from_another_site()
        if not (authorization := self.headers["Authorization"]):
            return False
        if self._should_use_tls():
            raise AccessDenied("this server takes a token only over HTTPS, on the same port")
        self.server.access.admit(authorization, query=True)
        return True

    def log_message(self, format: str, *args: Any) -> None:
        """Say nothing: probes and scrapes would fill the log."""

    def end_headers(self) -> None:
        """Every answer has `_HEADERS`."""
        for name, value in _HEADERS.items():
            self.send_header(name, value)
        super().end_headers()

    def _send_data(self, asked: dict[str, str]) -> None:
        server = self.server
        if self.may_see_sessions():
            about = {"address": server.grpc_address, "serving": server.serving}
            self._send(HTTPStatus.OK, "application/json", page.data(server.history, asked, about))
        elif server.access.has_tokens:
            raise AccessDenied("this server needs a bearer token")
        else:
            self._say(
                HTTPStatus.FORBIDDEN,
                "This server has no tokens, so it shows no sessions under a name that another site "
                "could own. Open it by its IP address, or as localhost.",
            )

    def _should_use_tls(self) -> bool:
        private = isinstance(self.connection, ssl.SSLSocket) or _is_loopback(self.client_address[0])
        return bool(self.server.access.https) and not private

    def _is_from_another_site(self) -> bool:
        """A site can point its own name at this server, and a browser then lets it read answers."""
        host = self.headers.get("Host", "").lower().partition(":")[0]
        is_public_name = "." in host and not host.replace(".", "").isdecimal()
        if not is_public_name or host in self.server.names or host.endswith(".localhost"):
            return False
        # Beyond loopback a scraper may use any name. No script can remove a browser's header.
        is_browser = "Accept-Language" in self.headers
        return not isinstance(self.connection, ssl.SSLSocket) and (
            self.server.is_local or is_browser
        )

    def _say(self, status: HTTPStatus, text: str = "") -> None:
        self._send(status, "text/plain", f"{text or status.phrase}\n".encode())

    def _send(self, status: HTTPStatus, kind: str, body: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Type", f"{kind}; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def _registry(*collectors: Collector) -> CollectorRegistry:
    registry = CollectorRegistry(auto_describe=False)
    for collector in collectors:
        registry.register(collector)
    return registry


def _reachable(address: str, port: int) -> str:
    """An address to listen on as one to call, with the port that it was given."""
    host = address.rpartition(":")[0]
    return f"{'localhost' if host in ('0.0.0.0', '[::]') else host}:{port}"


def _is_loopback(host: str) -> bool:
    return ipaddress.ip_address(host.removeprefix("::ffff:")).is_loopback
