"""The gRPC service: each call's handler, behind one check of rights and one report of errors."""

import logging
import re
import time
from collections.abc import Awaitable, Callable
from typing import Any

import grpc

from ilstd_core import errors
from ilstd_core.sharding import SHARDS_HEADER
from ilstd_proto.status import REASONS, encode_error
from ilstd_proto.v1 import evaluator_pb2
from ilstd_server.engine.registry import Registry
from ilstd_server.engine.writers import as_refusal
from ilstd_server.rpc.access import Gate
from ilstd_server.rpc.calls import parse
from ilstd_server.rpc.ingest import Ingest
from ilstd_server.rpc.management import Management
from ilstd_server.rpc.queries import Queries
from ilstd_server.rpc.transfers import Transfers

_log = logging.getLogger(__name__)
SERVICE = evaluator_pb2.DESCRIPTOR.services_by_name["EvaluatorService"]
Handler = Callable[[Any, Any], Awaitable[Any]]

_SHAPES: dict[str, Callable[..., Any]] = {
    "Ingest": grpc.stream_stream_rpc_method_handler,
    "IngestFrames": grpc.stream_stream_rpc_method_handler,
    "GetWeights": grpc.unary_stream_rpc_method_handler,
    "ExportSession": grpc.unary_stream_rpc_method_handler,
    "ImportSession": grpc.stream_unary_rpc_method_handler,
}
_WORTH_LOGGING = {"limit_exceeded", "storage_failed", "wrong_shard"}
_WORTH_LOGGING |= {"access_denied", "unauthenticated", "writer_lost", "superseded"}
_LOG_A_CAUSE_EVERY = 10.0


class Service:
    """A call `FooBar` is served by the method `foo_bar` of whichever part has one."""

    def __init__(self, registry: Registry, gate: Gate) -> None:
        self.ingest = Ingest(registry, self._explain)
        self._parts = self.ingest, Queries(registry), Management(registry), Transfers(registry)
        self._gate, self._shards = gate, str(registry.placement.count)
        self._refusals = registry.shared.instruments.refusals
        self._logged: dict[str, float] = {}

    def handler(self) -> Any:
        """What to add to a `grpc.aio.Server`."""
        handlers = {}
        for method in SERVICE.methods:
            name = re.sub("(?<=.)(?=[A-Z])", "_", method.name).lower()
            (part,) = (part for part in self._parts if hasattr(part, name))
            guarded = self._guarded(method, getattr(part, name), query=isinstance(part, Queries))
            shape = _SHAPES.get(method.name, grpc.unary_unary_rpc_method_handler)
            handlers[method.name] = shape(guarded, response_serializer=_serialised)
        return grpc.method_handlers_generic_handler(SERVICE.full_name, handlers)

    def _guarded(self, method: Any, serve: Handler, *, query: bool) -> Handler:
        kind = getattr(evaluator_pb2, method.input_type.name)

        async def guarded(request: Any, context: Any) -> Any:
            try:
                async with self._gate.admitted(context, query=query):
                    given = parse(kind, request) if isinstance(request, bytes) else request
                    return await serve(given, context)
            except Exception as error:
                if context.done() or isinstance(error, grpc.aio.BaseError):
                    return None  # The client has gone.
                status = encode_error(self._explain(method.name, as_refusal(error), context))
            return await context.abort(status.code, status.details, status.trailing_metadata)

        return guarded

    def _explain(self, call: str, error: errors.Error, context: Any) -> errors.Error:
        if isinstance(error, errors.WrongShard):
            routed_for = dict(context.invocation_metadata()).get(SHARDS_HEADER, self._shards)
            if routed_for != self._shards:
                error = errors.Unavailable(f"{error}; the proxy has another number of shards")
        cause, now = REASONS[type(error)][0].lower(), time.monotonic()
        self._refusals[cause] += 1
        if cause in _WORTH_LOGGING and now > self._logged.get(cause, 0):
            self._logged[cause] = now + _LOG_A_CAUSE_EVERY
            _log.warning("refused %s: %s", call, error)
        return error


def _serialised(response: Any) -> Any:
    """gRPC asks for this even of the None that answers a client that has gone."""
    return b"" if response is None else response.SerializeToString()
