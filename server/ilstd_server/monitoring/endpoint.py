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
from http import HTTPStatus
from importlib import resources
from typing import Any
from urllib.parse import parse_qsl

from prometheus_client import CollectorRegistry, MetricsHandler, ProcessCollector

from ilstd_core.errors import AccessDenied
from ilstd_server.backup.schedule import Backups
from ilstd_server.config import split_address
from ilstd_server.engine.registry import Registry
from ilstd_server.monitoring import page
from ilstd_server.monitoring.history import History
from ilstd_server.monitoring.metrics import Metrics
from ilstd_server.rpc.access import Gate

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
# The page's files and their types. No other path is looked for on the disk.
_FILES = {"/index.html": "text/html", "/page.css": "text/css", "/icon.svg": "image/svg+xml"}
_FILES |= dict.fromkeys(["/page.js", "/chart.js"], "text/javascript")


class Monitoring(socketserver.ThreadingTCPServer):
    """Serves on threads of its own, so metrics come while kernels load. Make it on the loop."""

    allow_reuse_address = daemon_threads = True
    request_queue_size = 128

    def __init__(self, registry: Registry, gate: Gate, backups: Backups | None) -> None:
        config, self._loop = registry.shared.config, asyncio.get_running_loop()
        host, port = split_address("--metrics", config.metrics)
        self.gate, self.names = gate, {host.lower(), socket.gethostname().lower()}
        if host == "::" and not socket.has_dualstack_ipv6():
            host = "0.0.0.0"  # As gRPC does, so that one setting suits every machine.
        self.address_family, *_, address = socket.getaddrinfo(host, port, 0, socket.SOCK_STREAM)[0]
        self.public, self.whole = CollectorRegistry(), CollectorRegistry()
        for collectors, most in ((self.public, 0), (self.whole, config.max_metric_sessions)):
            collectors.register(Metrics(registry, gate, backups, self.healthy, most))
            ProcessCollector(registry=collectors)
        super().__init__(address, _Handler)  # type: ignore[arg-type]
        host, self.port = self.socket.getsockname()[:2]
        self.is_local, self.serving, self.grpc_address = _is_loopback(host), False, config.listen
        self.history = History(registry.shared.instruments, registry.sessions)
        scheme = "https" if gate.certificate and not self.is_local else "http"
        self.url = f"{scheme}://{_reachable(config.metrics, self.port)}/"
        threading.Thread(target=self.serve_forever, name="monitoring", daemon=True).start()

    def begin(self, grpc_port: int) -> None:
        """Say that gRPC calls are being taken, and record what they do."""
        self.history.start()
        self.serving, self.grpc_address = True, _reachable(self.grpc_address, grpc_port)

    def end(self) -> None:
        """Say that the server is stopping."""
        self.serving = False
        self.history.stopping.set()

    def server_bind(self) -> None:
        """Take IPv4 on `[::]` too, whatever the system's default is."""
        if self.address_family == socket.AF_INET6:
            self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        super().server_bind()

    def finish_request(self, request: Any, client_address: Any) -> None:
        """Serve a connection, with TLS if that is what it begins with."""
        request.settimeout(_QUIET_SECONDS)
        with contextlib.suppress(ConnectionError, TimeoutError, ssl.SSLError):  # Peers hang up.
            if self.gate.certificate and request.recv(1, socket.MSG_PEEK) == _TLS_HANDSHAKE:
                with self.gate.certificate.value.https.wrap_socket(
                    request, server_side=True
                ) as secured:
                    super().finish_request(secured, client_address)
            else:
                super().finish_request(request, client_address)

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
        (path, _, query), server = self.path.partition("?"), self.server
        path = "/index.html" if path == "/" else path
        try:
            if path == "/metrics":
                self.registry = server.whole if self.may_see_sessions() else server.public
                super().do_GET()
            elif path == "/healthz":
                self._say(HTTPStatus.OK if server.healthy() else HTTPStatus.SERVICE_UNAVAILABLE)
            elif path == "/data":
                self._send_data(dict(parse_qsl(query)))
            elif path in _FILES:
                file = resources.files(__package__) / f"static{path}"
                self._send(HTTPStatus.OK, _FILES[path], file.read_bytes())
            else:
                self._say(HTTPStatus.NOT_FOUND)
        except AccessDenied as refusal:
            self._say(HTTPStatus.UNAUTHORIZED, str(refusal))

    def may_see_sessions(self) -> bool:
        """Raises `AccessDenied` for a bad token, so that a scraper's fault does not go unseen."""
        if not self.server.gate.has_tokens:
            return not self._is_from_another_site()
        if not (authorization := self.headers["Authorization"]):
            return False
        private = isinstance(self.connection, ssl.SSLSocket) or _is_loopback(self.client_address[0])
        if self.server.gate.certificate and not private:
            raise AccessDenied("this server takes a token only over HTTPS, on the same port")
        self.server.gate.admit(authorization, query=True)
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
        elif server.gate.has_tokens:
            raise AccessDenied("this server needs a bearer token")
        else:
            self._say(
                HTTPStatus.FORBIDDEN,
                "This server has no tokens, so it shows no sessions under a name that another site "
                "could own. Open it by its IP address, or as localhost.",
            )

    def _is_from_another_site(self) -> bool:
        """A site can point its own name at this server, and a browser then lets it read answers."""
        host = self.headers.get("Host", "").lower().partition(":")[0]
        is_public_name = "." in host and not host.replace(".", "").isdecimal()
        if not is_public_name or host in self.server.names or host.endswith(".localhost"):
            return False
        # Beyond loopback a scraper may use any name. No script can remove a browser's header.
        may_be_browser = self.server.is_local or "Accept-Language" in self.headers
        return may_be_browser and not isinstance(self.connection, ssl.SSLSocket)

    def _say(self, status: HTTPStatus, text: str = "") -> None:
        self._send(status, "text/plain", f"{text or status.phrase}\n".encode())

    def _send(self, status: HTTPStatus, kind: str, body: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Type", f"{kind}; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def _reachable(address: str, port: int) -> str:
    """An address to listen on as one to call, with the port that it was given."""
    host = address.rpartition(":")[0]
    return f"{'localhost' if host in ('0.0.0.0', '[::]') else host}:{port}"


def _is_loopback(host: str) -> bool:
    return ipaddress.ip_address(host.removeprefix("::ffff:")).is_loopback
