"""The HTTP port: /metrics for Prometheus, and /healthz for probes that cannot speak gRPC."""

import asyncio
import contextlib
import socket
import socketserver
import threading
from collections.abc import Iterator
from http import HTTPStatus
from typing import Any

from prometheus_client import CollectorRegistry, MetricsHandler, ProcessCollector
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector

from ilstd_server.config import split_address

_LOOP_ANSWERS_WITHIN = 5.0


class Monitoring(socketserver.ThreadingTCPServer, Collector):
    """Serves on threads of its own, so metrics come while kernels load. Make it on the loop."""

    allow_reuse_address = daemon_threads = True
    request_queue_size = 128

    def __init__(self, where: str, *collectors: Collector) -> None:
        host, port = split_address("--metrics", where)
        if host == "::" and not socket.has_dualstack_ipv6():
            host = "0.0.0.0"  # As gRPC does, so that one setting suits every machine.
        self.address_family, *_, address = socket.getaddrinfo(host, port, 0, socket.SOCK_STREAM)[0]
        metrics = CollectorRegistry(auto_describe=False)
        for collector in (ProcessCollector(registry=None), self, *collectors):
            metrics.register(collector)
        super().__init__(address, _Handler.factory(metrics))  # type: ignore[arg-type]
        self.port: int = self.socket.getsockname()[1]
        self.serving = False
        """Whether gRPC calls are being taken."""
        self._loop = asyncio.get_running_loop()
        threading.Thread(target=self.serve_forever, name="monitoring", daemon=True).start()

    def server_bind(self) -> None:
        """Take IPv4 on `[::]` too, whatever the system's default is."""
        if self.address_family == socket.AF_INET6:
            self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        super().server_bind()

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
    timeout = 30  # Frees the thread of a peer that has gone quiet.

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):  # Probes hang up as soon as they have a status.
            super().handle()

    def do_GET(self) -> None:
        path = self.path.partition("?")[0]
        if path == "/metrics":
            super().do_GET()
        elif path == "/healthz":
            self._answer(HTTPStatus.OK if self.server.healthy() else HTTPStatus.SERVICE_UNAVAILABLE)
        else:
            self._answer(HTTPStatus.NOT_FOUND)

    def log_message(self, format: str, *args: Any) -> None:
        """Say nothing: probes and scrapes would fill the log."""

    def _answer(self, status: HTTPStatus) -> None:
        body = f"{status.phrase}\n".encode()
        self.send_response(status)
        self.send_header("Content-Type", "text/plain")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
