"""A server's life: start, serve, and drain."""

import asyncio
import errno
import gc
import logging
import os
import signal
import socket
import sys
import time

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from ilstd_core.errors import Error
from ilstd_core.warmup import warm_up
from ilstd_proto.batches import MAX_MESSAGE_BYTES
from ilstd_server import open_files
from ilstd_server.config import Config
from ilstd_server.monitoring.endpoint import Monitoring
from ilstd_server.rpc import access
from ilstd_server.rpc.service import SERVICE, Service
from ilstd_server.sessions.checkpointer import Checkpointer
from ilstd_server.sessions.registry import Registry
from ilstd_server.sessions.resources import Resources

_log = logging.getLogger(__name__)
_OPTIONS = (
    ("grpc.so_reuseport", 0),  # Or a second server would silently share the port.
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.keepalive_time_ms", 60_000),  # Frees the streams of clients that have vanished.
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.http2.min_ping_interval_without_data_ms", 5000),
    ("grpc.server.max_pending_requests", 100_000),
    ("grpc.server.max_pending_requests_hard_limit", 100_000),
)
_GRACE_SECONDS = 5.0
# How long a worker thread may keep the interpreter from a waiting query.
_SWITCH_INTERVAL = 0.0002


def serve(config: Config) -> None:
    """Run a server until SIGTERM or SIGINT."""
    access.check_exposure(config)
    sys.setswitchinterval(_SWITCH_INTERVAL)
    asyncio.run(_serve(config))


async def _serve(config: Config) -> None:
    began, gate = time.monotonic(), access.Gate(config)
    if gate.renews:  # Tools that renew certificates send this by habit.
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
    connections = open_files.connection_limit(config.max_streams)
    registry = Registry(Resources(config))
    server, service, checker = (
        grpc.aio.server(
            options=(*_OPTIONS, ("grpc.max_allowed_incoming_connections", connections))
        ),
        Service(registry, gate),
        health.aio.HealthServicer(),
    )
    server.add_generic_rpc_handlers([service.handler()])
    health_pb2_grpc.add_HealthServicer_to_server(checker, server)
    reflection.enable_server_reflection(
        [SERVICE.full_name, health.SERVICE_NAME, reflection.SERVICE_NAME], server
    )
    try:
        monitoring = Monitoring(registry, gate)
    except OSError as error:
        raise Error(f"cannot serve metrics on {config.metrics}: {error.strerror}") from None
    port = _bind(server, config.listen, gate.credentials)

    _log.info("loading the kernels; the first start compiles them, in about half a minute")
    warm_up()
    _log.info("opening %d sessions", len(registry.shared.journal.sessions))
    await registry.open_all()
    gc.freeze()  # Or each full collection would walk all of numba, holding up queries.
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    await checker.set(SERVICE.full_name, health_pb2.HealthCheckResponse.SERVING)
    await server.start()
    monitoring.serving = True
    checkpointer = Checkpointer(registry)
    schedule = asyncio.create_task(checkpointer.run())
    _log.info(
        "serving on %s:%d, metrics on %s:%d; shard %d/%d, %d sessions from %s, ready in %.1f s",
        *(
            config.listen.rpartition(":")[0],
            port,
            config.metrics.rpartition(":")[0],
            monitoring.port,
        ),
        *(
            config.shard,
            config.shards,
            len(registry.entries),
            config.data_dir,
            time.monotonic() - began,
        ),
    )
    await stop.wait()

    _log.info("draining")
    monitoring.serving = False
    schedule.cancel()
    await checker.enter_graceful_shutdown()
    service.ingest.drain()
    await server.stop(_GRACE_SECONDS)
    await registry.shared.settle()
    checkpointer.save_all()
    await registry.shared.close()
    _log.info("stopped")


def _bind(server: grpc.aio.Server, address: str, credentials: grpc.ServerCredentials | None) -> int:
    try:
        # gRPC would log the cause in its own words, and not tell us.
        family, *_, where = socket.getaddrinfo(*access.split_address("--listen", address))[0]
        socket.create_server(where[:2], family=family).close()
    except OSError as error:
        if error.errno in (errno.EADDRINUSE, errno.EACCES):
            raise Error(f"cannot listen on {address}: {os.strerror(error.errno)}") from None
    try:
        if credentials:
            return server.add_secure_port(address, credentials)
        return server.add_insecure_port(address)
    except RuntimeError:
        raise Error(f"cannot listen on {address}") from None
