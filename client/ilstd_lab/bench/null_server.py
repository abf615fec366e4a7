"""A gRPC server that does nothing, in a process of its own: the floor under every call."""

import asyncio
import contextlib
import subprocess
import sys
from collections.abc import Iterator
from typing import Any

import grpc

CALL, STREAM = "/Null/Call", "/Null/Stream"
_LIFETIME = 3600


@contextlib.contextmanager
def running() -> Iterator[tuple[str, int]]:
    """Start it, and give its address and process id."""
    with subprocess.Popen([sys.executable, "-P", __file__], stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout
            yield f"127.0.0.1:{int(process.stdout.readline())}", process.pid
        finally:
            process.kill()


async def _call(_request: bytes, _context: Any) -> bytes:
    return b""


async def _stream(_requests: Any, context: Any) -> None:
    while await context.read() is not grpc.aio.EOF:
        await context.write(b"")


async def _serve() -> None:
    server = grpc.aio.server()
    handlers: dict[str, Any] = {
        "Call": grpc.unary_unary_rpc_method_handler(_call),
        "Stream": grpc.stream_stream_rpc_method_handler(_stream),
    }
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("Null", handlers)])
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    print(port, flush=True)
    await server.wait_for_termination(_LIFETIME)


if __name__ == "__main__":
    asyncio.run(_serve())
