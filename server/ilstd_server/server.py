"""A server's life: start, serve, and drain."""

import asyncio
import contextlib
import errno
import gc
import logging
import os
import signal
import socket
import time

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from ilstd_core.errors import Error
from ilstd_core.warmup import warm_up
from ilstd_proto.batches import MAX_MESSAGE_BYTES
from ilstd_server import process
from ilstd_server.backup.schedule import Backups
from ilstd_server.backup.source import Source
from ilstd_server.config import Config, split_address
from ilstd_server.engine.checkpointer import Checkpointer
from ilstd_server.engine.registry import Registry
from ilstd_server.engine.resources import Resources
from ilstd_server.monitoring.endpoint import Monitoring
from ilstd_server.rpc import access
from ilstd_server.rpc.service import SERVICE, Service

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
# A stop gives admitted work this long, and then checkpoints this long. The journal holds what is
# cut short, so more only spares the next start a replay. Together they fit Docker's ten seconds.
_DRAIN_SECONDS, _CHECKPOINT_SECONDS = 3.0, 4.0
# How long a job that was told to stop, and the answer to its caller, may take.
_STOP_SECONDS = 0.75


def serve(config: Config) -> None:
    """Run a server until SIGTERM or SIGINT."""
    access.check_exposure(config)
    process.tune(config.max_memory)
    asyncio.run(_serve(config))


async def _serve(config: Config) -> None:
    began, gate = time.monotonic(), access.Gate(config)
    connections = process.connection_limit(config.max_streams)
    registry = Registry(Resources(config))
    backups = Backups(config.backup_to, config, Source(registry)) if config.backup_to else None
    options = *_OPTIONS, ("grpc.max_allowed_incoming_connections", connections)
    server, service = grpc.aio.server(options=options), Service(registry, gate)
    server.add_generic_rpc_handlers([service.handler()])
    health_pb2_grpc.add_HealthServicer_to_server(checker := health.aio.HealthServicer(), server)
    services = SERVICE.full_name, health.SERVICE_NAME, reflection.SERVICE_NAME
    reflection.enable_server_reflection(services, server)
    try:
        monitoring = Monitoring(registry, gate, backups)
    except OSError as error:
        raise Error(f"cannot serve metrics on {config.metrics}: {error.strerror}") from None
    port = _bind(server, config.listen, gate.credentials)

    await registry.open()
    _log.info("loading the kernels")
    warm_up()
    gc.freeze()  # Or each full collection would walk all of numba, holding up queries.
    stop, checkpointer = asyncio.Event(), Checkpointer(registry)
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    await checker.set(SERVICE.full_name, health_pb2.HealthCheckResponse.SERVING)
    await server.start()
    monitoring.begin(port)
    background = list(map(asyncio.create_task, [registry.recover_all(), checkpointer.run()]))
    if backups:
        backups.start()
    hosts = [address.rpartition(":")[0] for address in (config.listen, config.metrics)]
    _log.info("to see inside this server, open %s", monitoring.url)
    _log.info(
        "serving on %s:%d, metrics on %s:%d; shard %d/%d, %d sessions from %s, ready in %.1f s",
        *(hosts[0], port, hosts[1], monitoring.port, config.shard, config.shards),
        *(len(registry.sessions), config.data_dir, time.monotonic() - began),
    )
    await stop.wait()

    _log.info("draining")
    deadline = time.monotonic() + _DRAIN_SECONDS + _CHECKPOINT_SECONDS + 2 * _STOP_SECONDS
    monitoring.end()
    for task in background:
        task.cancel()
    await checker.enter_graceful_shutdown()
    service.ingest.drain()
    await _drain(server, registry, checkpointer)
    if backups:
        await backups.finish(deadline - time.monotonic())
    await registry.shared.journal.close()
    _log.info("stopped")


async def _drain(server: grpc.aio.Server, registry: Registry, checkpointer: Checkpointer) -> None:
    """Finish and checkpoint what can be in the time, and stop the rest."""
    shared = registry.shared
    calls = asyncio.create_task(server.stop(_DRAIN_SECONDS + _STOP_SECONDS))
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_DRAIN_SECONDS):
            await asyncio.shield(calls)
            for session in list(registry.sessions.values()):  # Their writers may have gone.
                await session.all_learnt()
    shared.memory.closed = True
    registry.interrupt(spare_settled=True)
    await calls
    shared.start(checkpointer.save_all())
    await shared.settle(_CHECKPOINT_SECONDS)
    registry.interrupt(spare_settled=False)
    await shared.settle(_STOP_SECONDS)


def _bind(server: grpc.aio.Server, address: str, credentials: grpc.ServerCredentials | None) -> int:
    try:
        # gRPC would log the cause in its own words, and not tell us.
        family, *_, where = socket.getaddrinfo(*split_address("--listen", address))[0]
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
