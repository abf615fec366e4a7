"""The calls that read a session's published weights."""

import asyncio
import time
from collections.abc import Callable
from typing import Any

from ilstd_core.features import Rows
from ilstd_core.learning.value_function import ValueFunction
from ilstd_proto.batches import check_rows
from ilstd_proto.observations import encode_coder
from ilstd_proto.v1 import evaluator_pb2 as pb
from ilstd_proto.vectors import plain_vectors, unpack_vectors
from ilstd_server.sessions.registry import Registry

# Answering for fewer rows, and fewer bytes times signals, is quicker than handing them to a thread.
_INLINE_ROWS, _INLINE_BYTES = 16, 2**17
_WEIGHTS_A_CHUNK = 8192


class Queries:
    """They never wait for a learner, or for the threads that learners use."""

    def __init__(self, registry: Registry) -> None:
        self._registry, self._limits = registry, registry.shared.config.limits
        self._latency = registry.shared.instruments.query

    async def get_value(self, request: pb.GetValueRequest, _context: Any) -> pb.GetValueResponse:
        """Serve `GetValue`."""
        batch = pb.BatchGetValuesRequest(
            name=request.name, uid=request.uid, plain={"vectors": [request.phi]}
        )
        return pb.GetValueResponse(
            values=(await self._answer(batch, ValueFunction.values))[0].tolist()
        )

    async def batch_get_values(
        self, request: pb.BatchGetValuesRequest, _context: Any
    ) -> pb.BatchGetValuesResponse:
        """Serve `BatchGetValues`."""
        values = await self._answer(request, ValueFunction.values)
        if request.HasField("packed"):
            return pb.BatchGetValuesResponse(packed_values=values.tobytes())
        return pb.BatchGetValuesResponse(values=values.ravel().tolist())

    async def batch_get_coverage(
        self, request: pb.BatchGetCoverageRequest, _context: Any
    ) -> pb.BatchGetCoverageResponse:
        """Serve `BatchGetCoverage`."""
        counts = await self._answer(request, ValueFunction.coverage)
        return pb.BatchGetCoverageResponse(counts=counts.tolist())

    async def get_weights(self, request: pb.GetWeightsRequest, context: Any) -> None:
        """Serve `GetWeights`."""
        estimate = self._registry.session(request.name, request.uid).published.value_function
        features, weights = await asyncio.to_thread(estimate.weights)
        size = max(1, _WEIGHTS_A_CHUNK // weights.shape[1])
        for start in range(0, features.size, size):
            part = slice(start, start + size)
            await context.write(
                pb.GetWeightsResponse(
                    features=features[part].tolist(), weights=weights[part].ravel().tolist()
                )
            )

    async def get_encoder(
        self, request: pb.GetEncoderRequest, _context: Any
    ) -> pb.GetEncoderResponse:
        """Serve `GetEncoder`."""
        coder = self._registry.session(request.name, request.uid).published.value_function.coder
        return await asyncio.to_thread(encode_coder, coder, fitted=request.fitted)

    async def _answer(
        self,
        request: pb.BatchGetValuesRequest | pb.BatchGetCoverageRequest,
        ask: Callable[[ValueFunction, Rows], Any],
    ) -> Any:
        began, session = time.perf_counter(), self._registry.session(request.name, request.uid)
        settings, packed = session.settings, request.HasField("packed")
        count = request.packed.rows if packed else len(request.plain.vectors)
        check_rows(count, settings, self._limits)

        def answer() -> Any:
            if packed:
                rows = unpack_vectors("phi", request.packed, settings.width)
            else:
                rows = plain_vectors("phi", request.plain.vectors, settings.width)
            rows.check("phi", settings.width, self._limits)
            return ask(session.published.value_function, rows)

        small = count <= _INLINE_ROWS and request.ByteSize() * settings.signals <= _INLINE_BYTES
        result = answer() if small else await asyncio.to_thread(answer)
        self._latency.observe(time.perf_counter() - began)
        return result
